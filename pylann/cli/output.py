"""What subcommands put out: JSON, aligned text, and files."""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

import click

from pylann.errors import PylannError
from pylann.files import (
    LANN_FILE,
    ONNX_EXPORT,
    PICTURE,
    PIECES_JSON,
    TABLE,
    json_ready,
    printable,
    require_replaceable,
)

_RESULTS = {
    ".npz": LANN_FILE,
    ".onnx": ONNX_EXPORT,
    ".csv": TABLE,
    ".json": PIECES_JSON,
    ".png": PICTURE,
}


def check_destinations(
    destinations: Iterable[str | None], inputs: Iterable[str | None], kind: str = ""
) -> None:
    """Refuse, before any work, a path that cannot be written or that would lose a file.

    Args:
        kind: the usual suffix of what will be written. Without it, any result may be replaced.
    """
    paths = [path for path in destinations if path is not None]
    check_paths(paths, inputs)
    for path in paths:
        require_replaceable(path, _RESULTS[kind] if kind else b"|".join(_RESULTS.values()))


def check_paths(paths: Iterable[str], others: Iterable[str | None]) -> None:
    """Refuse a path that cannot be a file, or that is another name for one of the others."""
    taken = {_identity(path) for path in others if path}
    for path in paths:
        if (identity := _identity(path)) in taken:
            raise PylannError(f"writing {path} would replace an input, or another result")
        real = os.path.realpath(path)
        if os.path.isdir(real) or not os.path.isdir(os.path.dirname(real)):
            raise PylannError(f"cannot write {path}: it is a folder, or its folder is missing")
        taken.add(identity)


def _identity(path: str) -> object:
    if os.path.isfile(path) and (found := os.stat(path)).st_ino:
        return found.st_dev, found.st_ino
    return os.path.realpath(path)


def print_json(value: Any) -> None:
    """One strict JSON value."""
    click.echo(json.dumps(json_ready(value), allow_nan=False))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Rows in aligned columns, with floats to six significant digits."""
    cells = [
        [f"{cell:.6g}" if isinstance(cell, float) else printable(str(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
