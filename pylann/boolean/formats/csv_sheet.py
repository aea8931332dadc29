"""The layout of a truth table in CSV, and its cells as codes."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from pylann.boolean.formats.contents import lines_left_out
from pylann.boolean.formats.cubes import FREE, ONE, ZERO
from pylann.data.tables.delimited import open_table
from pylann.data.tables.table import MAX_LINE, Table
from pylann.errors import PylannError
from pylann.files import FilePath

# Beside the cubes' own codes: -1, a blank cell, and anything else.
MINUS, BLANK, _INVALID = range(4, 7)
_WORDS = {
    **dict.fromkeys(["false", "f", "no", "n", "low", "l", "off"], ZERO),
    **dict.fromkeys(["true", "t", "yes", "y", "high", "h", "on"], ONE),
    **dict.fromkeys(["-", "–", "—", "x", "×", "*", "?"], FREE),
    **dict.fromkeys(["", "|", "na", "n/a", "nan"], BLANK),
}
_NUMBERS: dict[float, int] = {0: ZERO, 1: ONE, -1: MINUS}
_BITS = re.compile(r"[-01xX*?](?: *[-01xX*?])+")
_RULE = re.compile(r"(?=.*[-=~_]{3})[-=~_+|:\s]+")
_REMARKS = {"comment", "comments", "description", "note", "notes", "remark", "remarks", "m"}
_ROW_LABELS = {"unnamed: 0", "#", "row", "index", "id", "no", "nr", "minterm", "dec", "decimal"}
SAMPLE_ROWS = 16


class Column(NamedTuple):
    """One input or output: a column of the file, or one place of a column with several bits."""

    source: int
    name: str


@dataclass(frozen=True)
class Sheet:
    """A table, of whose rows the first `start` turned out to be a header."""

    table: Table
    header: Sequence[str]
    start: int
    notes: tuple[str, ...]

    def skipped(self, rows: int) -> tuple[str, ...]:
        """Texts about the lines left out. Counting lines is quicker than looking into each."""
        with self.table.body() as file:
            dense = sum(1 for _ in file) == self.start + rows
        return (*(self.table.above if dense else self.table.skipped), *self.notes)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        return islice(self.table.rows(), self.start, None)

    def row(self, index: int) -> tuple[int, list[str]]:
        return next(islice(self.rows(), index, None))

    def column(self, source: int) -> str:
        name = self.header[source]
        return f"column {name!r}" if name else f"column {source} (counting from 0)"

    def reject(self, wrong: np.ndarray, columns: Sequence[Column], problem: str) -> None:
        """Refuse the first cell that is marked in `wrong`, which is (rows, columns)."""
        if wrong.any():
            row, index = divmod(int(wrong.argmax()), wrong.shape[1])
            (line, cells), source = self.row(row), columns[index].source
            cell = cells[source][:40]
            raise self.table.error(line, f"{cell!r} in {self.column(source)} {problem}")


def open_sheet(path: FilePath) -> Sheet:
    """Find the table in a file, and its header even where that is spelled like values."""
    if not os.path.isfile(path):
        raise PylannError(f"{os.fspath(path)} is not a regular file: save the table in one first")
    table = _without_heading(open_table(path, _is_value))
    rows = list(islice(table.rows(), SAMPLE_ROWS))
    header, notes, start = table.header or (), [], 0
    for line, cells in rows[:-1][:2]:  # A row of groups, such as Inputs and Output, may come first.
        if not _are_names(cells, header, {c for _, row in rows[start + 1 :] for c in row}):
            break
        if header:
            notes.append(f"the line above line {line} left out as a heading")
        header, start = tuple(cells), start + 1
    return Sheet(table, header or [""] * table.width, start, tuple(notes))


def _without_heading(table: Table) -> Table:
    """The table from its second line, if the first is a rule, or is `a b c f` above `011 1`."""
    with table.body() as file:
        first, second = file.readline(MAX_LINE), file.readline(MAX_LINE)
    rest = replace(table, first_line=table.first_line + 1)
    if _RULE.fullmatch(first) and second.strip():
        return replace(rest, above=(*table.above, *lines_left_out([table.first_line], "a rule")))
    names, widths = first.split(), list(map(len, second.split()))
    fits = table.width == len(widths) < len(names) == sum(widths)
    if fits and not table.header and all(map(str.isidentifier, names)):
        words = iter(names)
        return replace(rest, header=tuple(" ".join(islice(words, n)) for n in widths))
    return table


def _is_value(cell: str) -> bool:
    """Whether a cell is meant as data, even if it is mistyped. x1 is a name, and --- a rule."""
    return _code(cell) not in (BLANK, _INVALID) or bool(re.fullmatch(r"[- ]*\d[-\dxX ]*", cell))


def _are_numbered(cells: Sequence[str]) -> bool:
    """Whether the numbers among the cells run 0, 1, 2, ..., as pandas names columns."""
    numbers = [cell for cell in cells if cell.isdecimal()]
    least = 2 if cells[0] == "0" else 3  # A Karnaugh map has 0, 1 after a name.
    return len(numbers) >= least and numbers == [str(column) for column in range(len(numbers))]


def _are_names(cells: list[str], above: Sequence[str], below: set[str]) -> bool:
    """Whether a row is a header in the spelling of values, as x, y, f or pandas' 0, 1, 2."""
    names = [cell for cell in cells if cell not in ("", "|")]
    unlike = set(names) - below
    if len(set(names)) < len(names):
        return False
    if any(name[0].isdigit() for name in names):
        return (
            not above and _are_numbered(names) and any(_code(c) != FREE for c in unlike - {*"01"})
        )
    return len(unlike) == len(names) if above else 2 * len(unlike) > len(names)


def holds_labels(header: Sequence[str], source: int, cells: Sequence[str]) -> bool:
    """Whether a column numbers the rows or remarks on them, by its name and its first cells."""
    name, first, headed = header[source].lower().rstrip("."), not source, any(header)
    distinct = len(set(cells)) == len(cells)
    values = all(_code(cell) != _INVALID or _BITS.fullmatch(cell) for cell in cells)
    if name in _REMARKS:
        return not values or not any(cells)
    if name in _ROW_LABELS:
        return distinct
    if first and not name and [*cells] == ["0", "1"][: len(cells)]:
        return headed  # pandas' index of a table with a row or two.
    return first and distinct and not values and len(cells) > 2 + bool(name)


def bits_in(cells: Sequence[str]) -> int:
    """How many values each cell of a column holds: 3 for 011 or 0 1 1, and as a rule 1."""
    first = next((cell for cell in cells if cell != "-1"), "")  # That may be one value or two.
    return len(first.replace(" ", "")) if _BITS.fullmatch(first) else 1


def places_in(source: int, name: str, width: int) -> list[Column]:
    """A column's inputs or outputs, named by the words or letters of its name where they fit."""
    if width == 1 or not name:
        return [Column(source, name)] * width
    numbered = [f"{name}.{place + 1}" for place in range(width)]
    letters = list(name) if name.isalpha() and name.lower() not in ("in", "out") else []
    names = next(names for names in (name.split(), letters, numbered) if len(names) == width)
    return [Column(source, place) for place in names]


@lru_cache(maxsize=256)
def _code(cell: str) -> int:
    try:
        number = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        number = math.nan
    return _NUMBERS.get(number, _WORDS.get(cell.lower(), _INVALID))


def read_codes(sheet: Sheet, widths: dict[int, int]) -> np.ndarray:
    """(rows, inputs and outputs) of uint8, from the columns that hold that many values each."""
    sources, total = list(widths), sum(widths.values())
    plain = total == len(sources)
    if plain and (codes := _coded_grid(sheet.table)) is not None:
        return codes[sheet.start :].take(sources, axis=1)
    if plain and not any(sheet.row(0)[1][source].isalpha() for source in sources):
        with suppress(PylannError):  # A later cell is no number.
            blocks = [_coded_numbers(block) for block in sheet.table.numbers(sources)]
            return np.concatenate(blocks)[sheet.start :]
    coded = bytearray()
    for _, cells in sheet.rows():
        if plain:
            coded.extend(map(_code, map(cells.__getitem__, sources)))
            continue
        for source, width in widths.items():
            cell = cells[source]
            places = [cell] * width if width == 1 or not cell else cell.replace(" ", "")
            coded.extend(map(_code, places) if len(places) == width else [_INVALID] * width)
    return np.frombuffer(coded, np.uint8).reshape(-1, total)


def _coded_grid(table: Table) -> np.ndarray | None:
    """All columns' codes, if every cell is one 0 or 1, as in most large tables."""
    with table.body() as file:
        first = file.readline(MAX_LINE)
        if first.replace("1", "0") != table.separator.join("0" * table.width) + "\n":
            return None
        text = (first + file.read()).rstrip("\n").encode("ascii", "replace") + b"\n"
    if len(text) % len(first):
        return None
    grid = np.frombuffer(text, np.uint8).reshape(-1, len(first))
    codes = grid[:, ::2] - np.uint8(ord("0"))
    return codes if codes.max() <= ONE and (grid[:, 1::2] == grid[0, 1::2]).all() else None


def _coded_numbers(numbers: np.ndarray) -> np.ndarray:
    codes = np.full(numbers.shape, _INVALID, np.uint8)
    for number, code in _NUMBERS.items():
        codes -= (numbers == number) * np.uint8(_INVALID - code)
    return codes


def require_values(sheet: Sheet, codes: np.ndarray, columns: Sequence[Column]) -> None:
    """Refuse the first cell that is no truth value."""
    wrong = codes == _INVALID
    if wrong.any():
        row, index = divmod(int(wrong.argmax()), wrong.shape[1])
        problem = "is not 0, 1, or - for a don't-care"
        if (
            _BITS.fullmatch(cell := sheet.row(row)[1][columns[index].source])
            or _code(cell) != _INVALID
        ):
            problem = "has another number of bits than the first row: are leading zeros lost?"
        elif wrong[:, index].sum() > 1:
            problem += ": to leave the column out, name it notes"
        sheet.reject(wrong, columns, problem)
    sheet.reject(codes[:, :1] == BLANK, columns, "is no input: write 0, 1 or -")
