"""CSV and TSV as people save them: any common separator, title rows, a header or none."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from statistics import multimode

import numpy as np

from pylann.errors import PylannError
from pylann.files import FilePath

MAX_LINE = 2**24  # characters

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 2**15
_BLOCK_VALUES = 2**19
_NUMBER = re.compile(r"[-+−]?([.,]?\d[\d.,'\s]*(e[-+]?\d+)?|inf|nan?)|n/a|true|false", re.I)
_COMMENT = re.compile(r"#(\s|$)")  # Not "#N/A", which is a spreadsheet's cell.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_TOTAL = re.compile(
    rb'[\r\n]"?((?:grand )?totals?|sum|average|mean):?"?[,;\t|][^\r\n]*[\s,;]*\Z', re.I
)
_SWAP_POINT_AND_COMMA = str.maketrans(".,", ",.")

Row = tuple[int, list[str]]


def looks_numeric(cell: str) -> bool:
    """Whether a cell was meant as a number, even one that cannot be read."""
    return _NUMBER.fullmatch(cell) is not None


@dataclass(frozen=True)
class Table:
    """Where the table lies in a file. Its cells are read on demand.

    Attributes:
        header: each column's name, or None where the file has no header.
        width: the number of columns, without empty ones at the end.
        first_line: the line, counting from 1, on which the first row of data starts.
        stored_width: the number of cells in that row, with empty ones at the end.
    """

    path: str
    separator: str
    header: tuple[str, ...] | None
    width: int
    first_line: int
    stored_width: int
    decimal_comma: bool

    def rows(self) -> Iterator[Row]:
        """Each row's line and its `width` cells, stripped. Blank rows and comments are skipped."""
        with _open(self.path) as file:
            lines = islice(file, self.first_line - 1, None)
            for line, cells in _split(self.path, lines, self.separator, self.first_line):
                if _COMMENT.match(cells[0]):
                    continue
                if len(cells) < self.width or any(cells[self.width :]):
                    found = max(_filled_width(cells), min(len(cells), self.width))
                    raise self.error(line, f"{found} cell(s), but the table has {self.width}")
                yield line, cells[: self.width]

    def numbers(self, columns: Sequence[int]) -> Iterator[np.ndarray]:
        """Those columns' finite numbers, in float64 blocks of (rows, columns)."""
        self._require_no_total()
        size, done = max(1, _BLOCK_VALUES // self.width), 0
        try:
            for block in self._plain_blocks(columns, size):
                done += len(block)
                yield block
        except ValueError:  # Cell by cell is slower, but takes more spellings and knows its line.
            rows = islice(self.rows(), done, None)
            while some := [self._row_of_numbers(row, columns) for row in islice(rows, size)]:
                yield np.array(some)

    def error(self, line: int, problem: str) -> PylannError:
        """An error that names the file and the line."""
        return PylannError(f"{self.path}, line {line}: {problem}")

    def _require_no_total(self) -> None:
        with open(self.path, "rb") as file:
            file.seek(max(0, os.path.getsize(self.path) - _SAMPLE_CHARACTERS))
            if total := _TOTAL.search(file.read()):
                label = total[1].decode()
                raise PylannError(
                    f"{self.path} ends in a {label!r} row, which is no data: delete it"
                )

    def _plain_blocks(self, columns: Sequence[int], size: int) -> Iterator[np.ndarray]:
        wanted = sorted(set(columns))
        order = slice(None) if wanted == list(columns) else np.searchsorted(wanted, columns)
        # Unlike `usecols`, fields of no size still make NumPy count each row's cells.
        kinds = np.full(self.stored_width, "U0")
        kinds[wanted] = "f8"
        record = np.dtype([("", kind) for kind in kinds])
        blank = self.separator + ' \t\n"'
        with _open(self.path) as file:
            lines: Iterator[str] = (
                line
                for line in islice(file, self.first_line - 1, None)
                if line.lstrip(blank) and not (line[0] == "#" and _COMMENT.match(line))
            )
            if self.decimal_comma:
                lines = (line.translate(_SWAP_POINT_AND_COMMA) for line in lines)
            delimiter = self.separator.strip(" ") or None
            for first in lines:
                rest = chain([first], lines)
                records = np.loadtxt(
                    rest, record, None, delimiter, ndmin=1, max_rows=size, quotechar='"'
                )
                block = np.frombuffer(records, np.float64).reshape(len(records), -1)
                if not np.isfinite(block).all():
                    raise ValueError
                yield block[:, order]

    def _row_of_numbers(self, row: Row, columns: Sequence[int]) -> np.ndarray:
        line, cells = row
        numbers = np.array([self._number(cells[column]) for column in columns])
        if not (finite := np.isfinite(numbers)).all():
            column = columns[finite.argmin()]
            name = repr(self.header[column]) if self.header else f"{column} (counting from 0)"
            cell = cells[column]
            problem = f"has {cell[:40]!r}, not a finite number" if cell else "is empty"
            if looks_numeric(cell) and re.search(r"[.,'\s]", cell):
                mark = "comma" if self.decimal_comma else "point"
                problem += f": write it with a decimal {mark} and no thousands separator"
            raise self.error(line, f"column {name} {problem}")
        return numbers

    def _number(self, cell: str) -> float:
        text = cell.translate(_SWAP_POINT_AND_COMMA) if self.decimal_comma else cell
        try:
            return float(text.replace("−", "-").replace("_", " "))
        except ValueError:
            return {"true": 1.0, "false": 0.0}.get(text.lower(), np.nan)


def open_table(
    path: FilePath, is_value: Callable[[str], bool] = looks_numeric, header: bool | None = None
) -> Table:
    """Find the table in a file, from its first lines.

    Args:
        is_value: whether a stripped cell is data, and so no part of a title or header.
        header: True where the header's names look like data, False where the first row of data
            looks like a header.
    """
    name = os.fspath(path)
    separator, rows, counts = _best_split(name, _first_lines(name), is_value)
    start = 0 if header is False else _first_data_row(rows, counts)
    if header or (header is None and _is_pandas_header(rows[start:])):
        start += _column_names(rows[:start], rows[start:]) is None
    data = [row for row in rows[start:] if not _COMMENT.match(row[1][0])]
    if not data:
        raise PylannError(f"{name} has no rows of data")
    stored_width = _usual_width(data)
    names = _column_names(rows[:start], data)
    if header is None and names is None and is_value is looks_numeric:
        _require_no_hidden_header(name, data)
    filled = max(_filled_width(cells) for cells in [names or [], *(cells for _, cells in data)])
    width = min(stored_width, filled)
    return Table(
        name,
        separator,
        tuple([*names, *[""] * width][:width]) if names else None,
        width,
        data[0][0],
        stored_width,
        _has_decimal_comma(data, separator),
    )


@contextmanager
def _open(path: str) -> Iterator[Iterator[str]]:
    """The file's lines. None is read beyond the limit."""

    def lines() -> Iterator[str]:
        while line := file.readline(MAX_LINE + 1):
            if len(line) > MAX_LINE:
                raise PylannError(f"{path} has a line of over {MAX_LINE:,} characters")
            yield line

    with open(path, encoding="utf-8-sig", errors="replace") as file:
        yield lines()


def _first_lines(path: str) -> list[str]:
    lines: list[str] = []
    size = 0
    with _open(path) as file:
        for line in islice(file, _SAMPLE_LINES):
            if "\0" in line[:64] or line.count("\0") > 8:
                raise PylannError(f"{path} is binary or UTF-16: save it as CSV in UTF-8")
            lines.append(line)
            size += len(line)
            if size > _SAMPLE_CHARACTERS and (len(lines) >= 8 or size > MAX_LINE):
                break
    return lines


def _split(path: str, lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that are not blank."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise PylannError(f"{path}, line {line}: a quote is not closed ({error})") from error


def _best_split(
    path: str, lines: list[str], is_value: Callable[[str], bool]
) -> tuple[str, list[Row], list[int]]:
    """The separator, the rows that it gives, and the number of values in each."""
    text = "".join(lines)
    # Commas also stand inside numbers, and spaces inside anything, so they are tried last.
    for separator in [*(mark for mark in "\t;|, " if mark in text), None]:
        try:
            rows = list(_split(path, lines, separator or ";"))
        except PylannError:  # With the wrong separator, a whole line is one oversized cell.
            continue
        counts = [0 if _COMMENT.match(row[0]) else sum(map(is_value, row)) for _, row in rows]
        widths = [len(row) for (_, row), count in zip(rows, counts, strict=True) if count]
        splits = sum(width > 1 for width in widths)
        if widths and (separator is None or 2 * splits >= len(widths)):
            return separator or ";", rows, counts
    where = f" in its first {len(lines)} lines" * (len(lines) >= _SAMPLE_LINES)
    raise PylannError(f"{path} has no rows of data{where}")


def _first_data_row(rows: list[Row], counts: list[int]) -> int:
    usual = max(multimode(count for count in counts if count))
    start = next(index for index, count in enumerate(counts) if count >= usual)
    # A row with a few bad cells, or with empty ones, is data too, and must not vanish as a title.
    while start and 2 * counts[start - 1] >= min(usual, sum(map(bool, rows[start - 1][1])) + 1):
        start -= 1
    return start


def _usual_width(rows: list[Row]) -> int:
    return max(multimode(len(cells) for _, cells in rows))


def _filled_width(cells: Sequence[str]) -> int:
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1]), 0)


def _is_pandas_header(rows: list[Row]) -> bool:
    """Whether the first row is 0, 1, 2, ..., as pandas names columns, and unlike the others."""
    first, *others = (cells for _, cells in rows)
    indexed = not first[0]
    numbered = [i for i, cell in enumerate(first) if looks_numeric(cell)]
    if not others or [first[i] for i in numbered] != [str(i) for i in range(len(numbered))]:
        return False
    whole = [_has_whole_number(others, column) for column in numbered]
    if len(numbered) > 2:  # Enough to allow a target beside them, with a name or whole numbers.
        return indexed or len(numbered) >= 16 or not all(whole)
    return len(first) - indexed == len(numbered) and (indexed or not any(whole))


def _has_whole_number(rows: list[list[str]], column: int) -> bool:
    return any(cells[column].lstrip("-").isdigit() for cells in rows if column < len(cells))


def _require_no_hidden_header(path: str, data: list[Row]) -> None:
    """Refuse a first row that may as well be a header of numbers, such as wavelengths."""
    first, *others = (cells for _, cells in data)
    if not others:
        return
    where, ask = f"{path}, line {data[0][0]}", "say with --header or --no-header if it is a header"
    for column, (cell, *below) in enumerate(zip(first, *others, strict=False)):
        if cell and not looks_numeric(cell) and all(map(looks_numeric, below)):
            raise PylannError(f"{where}: column {column} (from 0) has {cell[:40]!r}: {ask}")
    whole = {column: float(cell) for column, cell in enumerate(first) if cell.isdecimal()}
    rising = len(whole) > 2 and all(a < b for a, b in pairwise(whole.values()))
    if rising and not any(_has_whole_number(others, column) for column in whole):
        raise PylannError(f"{where}: only this row has whole numbers, and they rise: {ask}")


def _column_names(above: list[Row], data: list[Row]) -> list[str] | None:
    """The row just above the data that names the most columns; others are groups or units."""
    stored_width = _usual_width(data)
    width = min(stored_width, max(_filled_width(cells) for _, cells in data))
    adjacent = [cells for i, (line, cells) in enumerate(above[::-1]) if line + i == above[-1][0]]
    rows = [cells[cells[0] == "#" and len(cells) > width :] for cells in adjacent[::-1]]
    rows = [cells for cells in rows if len(cells) >= width and _filled_width(cells) <= stored_width]
    if not rows:
        return None
    names = rows[-1] if width == 1 else max(rows, key=lambda cells: len(set(cells) - {""}))
    if 2 * sum(map(bool, names)) < width:
        return None
    return [_COMMENT.sub("", names[0]).strip(), *names[1:]]


def _has_decimal_comma(data: list[Row], separator: str) -> bool:
    """Whether numbers have commas that cannot be, or beside semicolons are not, thousands."""
    numbers = [cell for _, cells in data for cell in cells if "," in cell and looks_numeric(cell)]
    if separator == "," or any(cell.rfind(".") > cell.rfind(",") for cell in numbers):
        return False
    return any(separator == ";" or not _THOUSANDS.fullmatch(cell) for cell in numbers)
