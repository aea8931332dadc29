"""The rows of a table in a text file, once it is known where they start."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TextIO

import numpy as np

from pylann.data.tables.numerals import looks_numeric
from pylann.data.text import line_error, open_text
from pylann.errors import PylannError

MAX_LINE = 2**24  # characters
COMMENT = ("# ", "#\t", "#\n")  # Not "#N/A", which is a spreadsheet's cell.
_MISSING_VALUE = '""'  # in a table of one column, where a blank line would not show it

Row = tuple[int, list[str]]  # The line on which it starts, counting from 1, and its cells.


@dataclass(frozen=True)
class Table:
    """Where the table lies in a file. Its cells are read on demand.

    Attributes:
        header: each column's name, or None where the file has no header.
        width: the number of columns, without empty ones at the end.
        first_line: the line, counting from 1, on which the first row of data starts.
        stored_width: the number of cells in a row, with empty ones at the end.
        above: what the report says about the lines above the data.
    """

    path: str
    encoding: str
    separator: str
    header: tuple[str, ...] | None
    width: int
    first_line: int
    stored_width: int
    above: tuple[str, ...]

    @cached_property
    def skipped(self) -> tuple[str, ...]:
        """Short texts about the lines that are neither the header nor among the `rows`."""
        gaps = Gaps(self.separator)
        with self.body() as file:
            for line, text in enumerate(lines_of(file, self.path), self.first_line):
                gaps.holds(line, text)
        return (*self.above, *gaps.notes())

    @contextmanager
    def body(self) -> Iterator[TextIO]:
        """The file, from the first row of data."""
        with open_text(self.path, self.encoding) as file:
            for _ in islice(lines_of(file, self.path), self.first_line - 1):
                pass
            yield file

    def rows(self) -> Iterator[Row]:
        """Each row's line and its `width` cells, stripped. Empty rows and comments are skipped."""
        with self.body() as file:
            lines, gaps = lines_of(file, self.path), Gaps(self.separator)
            for row in split(self.path, lines, self.separator, self.first_line, gaps):
                yield row[0], self.cells(row)

    def numbers(self, columns: Sequence[int]) -> Iterator[np.ndarray]:
        """Those columns' finite numbers in all `rows`, in float64 blocks of (rows, columns)."""
        from pylann.data.tables.numbers import NumberReader

        return NumberReader(self, columns).blocks(trim=False)

    def cells(self, row: Row) -> list[str]:
        """The row's `width` cells, if that is how many it has."""
        line, cells = row
        if len(cells) < self.width or any(cells[self.width :]):
            found = max(filled_width(cells), min(len(cells), self.width))
            raise self.error(line, f"{found} cell(s), but the table has {self.width}")
        return cells[: self.width]

    def error(self, line: int, problem: str) -> PylannError:
        """An error that names the file and the line."""
        return line_error(self.path, line, problem)


class Gaps:
    """A tally of the comments and empty rows among a table's rows."""

    def __init__(self, separator: str) -> None:
        self.padding = separator + ' \t\n"'
        self._found: dict[str, tuple[int, int]] = {}
        self._blank = (0, 0)

    def holds(self, line: int, text: str) -> bool:
        """Whether the line is such a gap. Lines must come in their order."""
        if not text.strip():  # It counts only if more follows.
            self._blank = (self._blank[0] or line, self._blank[1] + 1)
            return True
        if self._blank[1]:
            self._count("empty", *self._blank)
            self._blank = (0, 0)
        if not text.lstrip(self.padding) and text.strip() != _MISSING_VALUE:
            self._count("empty", line, 1)
        elif text.startswith(COMMENT) or text == "#":
            self._count("comment", line, 1)
        else:
            return False
        return True

    def notes(self) -> list[str]:
        """What the report says about them."""
        return [
            f"{count:,} {kind} line(s) left out, from line {first}"
            for kind, (first, count) in self._found.items()
        ]

    def _count(self, kind: str, line: int, more: int) -> None:
        first, count = self._found.get(kind, (line, 0))
        self._found[kind] = (first, count + more)


def lines_of(file: TextIO, path: str) -> Iterator[str]:
    """The file's lines. None is read beyond the limit."""
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise PylannError(f"{path} has a line of over {MAX_LINE:,} characters")
        yield line


def split(
    path: str, lines: Iterable[str], separator: str, line: int = 1, gaps: Gaps | None = None
) -> Iterator[Row]:
    """The rows that have a cell, without the `gaps`. The first of `lines` has the number `line`."""
    start, text = 0, ""

    def feed() -> Iterator[str]:
        nonlocal start, text
        for number, text in enumerate(lines, line):
            # Within a quoted cell, no line is a gap.
            if start or not (gaps and gaps.holds(number, text)):
                start = start or number
                yield text.strip() + "\n" if separator == " " else text

    try:
        for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True):
            if "\n" in "".join(cells) and any(_holds_rows(c, separator, len(cells)) for c in cells):
                raise csv.Error("it runs on over other rows")
            if any(cells := [cell.strip() for cell in cells]) or text.strip() == _MISSING_VALUE:
                yield start, cells
            start = 0
    except csv.Error as error:
        raise line_error(path, start, f"a quote is not closed ({error})") from error


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    parts = re.split(f"[{separator}\n]", cell)
    runs_on = "\n" in cell and cell.count(separator) >= width - 1
    return runs_on and any(looks_numeric(part.strip()) for part in parts)


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells, without empty ones at the end."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1]), 0)


def left_out(rows: Sequence[Row], kind: str) -> list[str]:
    """A note that these rows were left out, which quotes the first."""
    if not rows:
        return []
    first, last = rows[0][0], rows[-1][0]
    where = f"line {first}" if first == last else f"lines {first} to {last}"
    return [f"{where} left out as {kind}: {quoted(rows[0][1])}"]


def quoted(cells: Sequence[str]) -> str:
    """The start of a row, for a message."""
    text = " ".join(filter(None, cells[:40]))
    return repr(text if len(text) <= 40 else text[:37] + "...")
