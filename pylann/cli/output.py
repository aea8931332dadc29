"""What subcommands print: JSON, and aligned text."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click

from pylann.files import json_ready
from pylann.wording import printable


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
