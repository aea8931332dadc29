"""A table's chosen columns as numbers, a block at a time."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import Any, TextIO

import numpy as np

from pylann.data.tables.endings import Ending
from pylann.data.tables.numerals import (
    EITHER,
    MARKS,
    is_missing,
    looks_numeric,
    numbers,
    shown_mark,
)
from pylann.data.tables.table import COMMENT, Gaps, Row, Table, lines_of, split
from pylann.errors import PylannError

_BLOCK_CHARACTERS = 2**18
_BLOCK_VALUES = 2**15
_SAMPLE_CELLS = 2000
_SWAP_POINT_AND_COMMA = bytes.maketrans(b".,", b",.")
_SAY_MARK = "--decimal point or --decimal comma (in Python, pass a DataFrame or an array)"


class NumberReader:
    """One pass over a table. NumPy parses what it can, and the rest is read cell by cell.

    Args:
        decimal: "point" or "comma", where the user said which.
        all_rows: whether the user said that no row is a summary.
    """

    def __init__(
        self,
        table: Table,
        columns: Sequence[int],
        decimal: str | None = None,
        all_rows: bool = False,
    ) -> None:
        self._table, self._columns = table, list(columns)
        self._wanted = sorted(set(columns))
        in_order = self._wanted == self._columns
        self._order = slice(None) if in_order else np.searchsorted(self._wanted, columns)
        self._record = _record(table, self._wanted)
        self._stated = decimal is not None
        self._mark = MARKS[decimal] if decimal else None  # None while all numbers are whole.
        self._gaps = Gaps(table.separator)
        self.ending = Ending(table, columns, all_rows)
        self._notes: list[str] = []

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out and what was assumed, once all blocks are read."""
        commas = ["numbers read with decimal commas"] if self._mark == "," else []
        return (*self._table.above, *self._gaps.notes(), *self._notes, *commas)

    def blocks(self, trim: bool = True) -> Iterator[np.ndarray]:
        """Finite numbers in float64 (rows, columns). `trim` leaves out a summary and a footer."""
        table = self._table
        with table.body() as file:
            line, unread = yield from self._plain_blocks(file)
            lines = chain((text + "\n" for text in unread), lines_of(file, table.path))
            rows = split(table.path, lines, table.separator, line, self._gaps)
            last: deque[Row] = deque()
            size = max(1, _BLOCK_VALUES // table.width)
            while some := list(islice(rows, size)):
                self._settle_mark(iter(some))
                last += some
                if len(last) > self.ending.most_rows:
                    yield self._block(
                        [last.popleft() for _ in range(len(last) - self.ending.most_rows)]
                    )
        kept = list(last)
        if trim:
            kept, notes = self.ending.trimmed(kept, self._mark or ".", self._stated)
            self._notes += notes
        if kept:
            yield self._block(kept)

    def _plain_blocks(self, file: TextIO) -> Generator[np.ndarray, None, tuple[int, list[str]]]:
        """Returns the lines that were fetched but not parsed, and the number of the first."""
        table, padding = self._table, self._table.separator + " \t"
        line, lines, has_gaps = table.first_line, [], False
        while text := file.read(_BLOCK_CHARACTERS):
            text += next(lines_of(file, table.path), "")
            lines += text.removesuffix("\n").split("\n")
            filled = (i for i in range(len(lines))[::-1] if lines[i].lstrip(self._gaps.padding))
            cut = next(islice(filled, self.ending.most_rows - 1, None), 0)
            # A long run of empty lines must not pile up here.
            if len(lines) - cut > _BLOCK_CHARACTERS:
                break
            rows = some = lines[:cut]
            # NumPy fails on an empty row, so lines need sifting only then, or for comments.
            has_gaps = has_gaps or "#" in text or not (some and some[0].strip())
            block = None if has_gaps else self._parsed(rows)
            if block is None:
                rows = [s for s in some if s.lstrip(padding) and not s.startswith(COMMENT)]
                has_gaps = has_gaps or len(rows) < len(some)
                block = self._parsed(rows) if rows and has_gaps else None
            if rows:
                if self._mark is None and (block is None or _shows_mark(block, rows)):
                    self._settle_mark(
                        split(table.path, some, table.separator, line, Gaps(table.separator))
                    )
                    block = self._parsed(rows) if self._mark == "," else block
                if block is None:
                    break
                self.ending.add(block)
                yield block
            if len(rows) < len(some):
                for place, one in enumerate(some, line):
                    self._gaps.holds(place, one)
            line, lines = line + cut, lines[cut:]
        return line, lines

    def _parsed(self, rows: list[str]) -> np.ndarray | None:
        """The lines' numbers, if each is one row and NumPy takes its spelling."""
        table = self._table
        separator = table.separator.strip(" ") or None
        if self._mark == ",":
            rows = "\n".join(rows).encode().translate(_SWAP_POINT_AND_COMMA).decode().split("\n")
            separator = "." if separator == "," else separator
        try:
            records = np.loadtxt(rows, self._record, None, separator, ndmin=1, quotechar='"')
        except ValueError:
            return None
        if len(records) < len(rows) or rows[-1].count('"') % 2:
            return None
        if table.stored_width > table.width and np.any(records["padding"] != ""):
            return None
        shape, strides = (len(rows), len(self._wanted)), (self._record.itemsize, 8)
        block = np.ndarray(shape, np.float64, records, 0, strides)[:, self._order]
        return block if np.isfinite(block).all() else None

    def _settle_mark(self, rows: Iterator[Row]) -> None:
        """Take the decimal mark from these rows, if it is still open and any has one."""
        if self._mark:
            return
        doubtful: list[tuple[int, int, str]] = []
        has_whole, bare = set(), False
        for line, cells in rows:
            text = "".join(cells)
            if "." not in text and "," not in text:
                bare |= any(map(str.isdigit, cells))
                continue
            for column in self._columns:
                cell = cells[column] if column < len(cells) else ""
                if cell.lstrip("-").isdigit():
                    has_whole.add(column)
                elif EITHER.fullmatch(cell):
                    doubtful.append((line, column, cell))
                elif mark := shown_mark(cell):
                    self._mark = mark
                    return
            if len(doubtful) > _SAMPLE_CELLS:
                break
        if not doubtful:
            return
        line, column, cell = doubtful[0]
        # Semicolons go with decimal commas. A column that has 980 beside 1.450 may be all whole.
        usual, separator = "," if self._table.separator == ";" else ".", self._table.separator
        mixed = separator != "," and any(bare or column in has_whole for _, column, _ in doubtful)
        if usual not in cell or mixed:
            raise self._error(line, column, cell)
        self._mark = usual
        if separator != ",":
            self._notes.append(f"{cell} on line {line} read as a fraction, not as thousands")

    def _block(self, rows: list[Row]) -> np.ndarray:
        block = np.array([self._numbers(row) for row in rows])
        self.ending.add(block)
        return block

    def _numbers(self, row: Row) -> np.ndarray:
        cells = self._table.cells(row)
        values = numbers([cells[i] for i in self._columns], self._mark or ".", self._stated)
        if not (finite := np.isfinite(values)).all():
            column = self._columns[finite.argmin()]
            raise self._error(row[0], column, cells[column])
        return values

    def _error(self, line: int, column: int, cell: str) -> PylannError:
        header = self._table.header
        name = repr(header[column]) if header else f"{column} (counting from 0)"
        problem = f"has {cell[:40]!r}, not a finite number" if cell else "is empty"
        if EITHER.fullmatch(cell):
            problem = (
                f"has {cell}, which may be a fraction or thousands: say which with {_SAY_MARK}"
            )
        elif looks_numeric(cell) and (shown_mark(cell) or self._mark) != self._mark:
            mark = "comma" if self._mark == "," else "point"
            problem = f"has {cell[:40]!r}: write it with a decimal {mark}, like the other numbers"
        elif header and line == self._table.first_line and _is_word(cell):
            problem += ". If the row holds units, put each in brackets"
        return self._table.error(line, f"column {name} {problem}")


def _record(table: Table, wanted: list[int]) -> np.dtype:
    """A row's type. Unlike `usecols`, fields of no size still make NumPy count each row's cells."""
    is_wanted = np.zeros(table.width, bool)
    is_wanted[wanted] = True
    runs = [(taken, len(list(run))) for taken, run in groupby(is_wanted.tolist())]
    fields: list[Any] = []
    for taken, length in runs:
        fields += [("", "f8", (length,))] if taken else [("", "U0")] * length
    if table.stored_width > table.width:
        fields.append(("padding", "U1", (table.stored_width - table.width,)))
    return np.dtype(fields)


def _shows_mark(block: np.ndarray, rows: list[str]) -> bool:
    text = "".join(rows)
    return "." in text and (".000" in text or bool((block != np.rint(block)).any()))


def _is_word(cell: str) -> bool:
    return not (looks_numeric(cell) or is_missing(cell) or any(map(str.isdigit, cell[:-1])))
