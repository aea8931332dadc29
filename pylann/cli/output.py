"""What subcommands put out: JSON, aligned text, and files."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import click
import numpy as np

from pylann.errors import PylannError
from pylann.files import printable


def check_destinations(destinations: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Refuse, before any work, a path that cannot be written or that would lose a file."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in destinations:
        if path is None:
            continue
        real = os.path.realpath(path)
        if real in taken:
            raise PylannError(f"writing {path} would replace an input, or another result")
        if os.path.isdir(real) or not os.path.isdir(os.path.dirname(real)):
            raise PylannError(f"cannot write {path}: it is a folder, or its folder is missing")
        taken.add(real)


def print_json(value: Any) -> None:
    """One strict JSON value: arrays become lists, and NaN and infinity become null."""
    click.echo(json.dumps(_plain(value), allow_nan=False))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Rows in aligned columns, with floats to six significant digits."""
    cells = [
        [f"{cell:.6g}" if isinstance(cell, float) else printable(str(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
