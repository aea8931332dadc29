"""What the readers of files share: their result, and the file's text."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from pylann.boolean.bits import MAX_INPUTS
from pylann.boolean.circuits.netlist import MAX_OUTPUTS
from pylann.data.text import line_error, open_text
from pylann.errors import PylannError
from pylann.files import FilePath

MAX_FILE_BYTES = 2**30

_COMMENT = re.compile(r"#.*")
_COMMENT_LINE = re.compile(r"\n[^\S\n]*#")

# A table's words, and those of its known rows unless all are known.
Packed = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Outputs:
    """The functions in a file. A table is built only when `tables` reaches it.

    `left_out` has a short text for each kind of line or column that no table comes from.
    """

    inputs: int
    count: int
    tables: Iterator[Packed]
    input_names: Sequence[str] | None = None
    names: Sequence[str] | None = None
    left_out: tuple[str, ...] = ()


@contextmanager
def at_line(path: FilePath, line: int) -> Iterator[None]:
    """Put the file and line before the message of an error that knows neither."""
    try:
        yield
    except PylannError as error:
        raise line_error(path, line, str(error)) from None


def lines_left_out(lines: Sequence[int], what: str) -> list[str]:
    """A text such as "lines 1-3, 7 left out as comments", or none. The lines must be in order."""
    runs: list[list[int]] = []
    for line in lines:
        if runs and runs[-1][1] == line - 1:
            runs[-1][1] = line
        else:
            runs.append([line, line])
    spans = [f"{first}-{last}" if last > first else str(first) for first, last in runs[:8]]
    if more := sum(last - first + 1 for first, last in runs[8:]):
        spans[-1] += f" and {more:,} more"
    noun = "line" if len(lines) == 1 else "lines"
    return [f"{noun} {', '.join(spans)} left out as {what}"] if lines else []


def require_table_size(path: FilePath, line: int, inputs: int, outputs: int) -> None:
    """Refuse more inputs than a truth table can have, or too many outputs."""
    for what, count, most in ("inputs", inputs, MAX_INPUTS), ("outputs", outputs, MAX_OUTPUTS):
        if count > most:
            raise line_error(path, line, f"{count:,} {what}, but the limit is {most:,}")


def read_text(path: FilePath, limit: int = MAX_FILE_BYTES) -> str:
    """The whole file, with "\\n" for every kind of line end."""
    if os.path.getsize(path) <= limit:
        with open_text(path) as file:
            text = file.read() if os.path.isfile(path) else file.read(limit + 1)
        if len(text) <= limit:
            return text
    size = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
    raise PylannError(f"{os.fspath(path)} is over the limit of {size}")


def read_uncommented(path: FilePath, limit: int = MAX_FILE_BYTES) -> tuple[str, list[str]]:
    """The file without # comments, and a text about those. A line end is put first, so that each
    line follows as many as its number."""
    text = "\n" + read_text(path, limit)
    if "#" not in text:
        return text, []
    return _COMMENT.sub("", text), lines_left_out(lines_of(_COMMENT_LINE, text, 0), "comments")


def read_lines(path: FilePath, limit: int) -> tuple[list[tuple[int, str]], list[str]]:
    """Each filled line's number and text, without # comments; and a text about those."""
    text, left_out = read_uncommented(path, limit)
    return filled_lines(text, 0), left_out


def filled_lines(text: str, first: int) -> list[tuple[int, str]]:
    return [pair for pair in enumerate(map(str.strip, text.split("\n")), first) if pair[1]]


def lines_of(pattern: re.Pattern[str], text: str, line: int) -> list[int]:
    """The lines that match, in a text that starts on `line`. A match begins with a line end."""
    lines, done = [], 0
    for match in pattern.finditer(text):
        line += text.count("\n", done, match.start() + 1)
        lines.append(line)
        done = match.start() + 1
    return lines
