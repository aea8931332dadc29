"""Truth tables in CSV: a column for each input, then one for each output."""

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

from pylann.boolean import bits
from pylann.boolean.formats.contents import Outputs, Packed, lines_left_out, require_size
from pylann.boolean.formats.csv_outputs import complete_inputs, count_inputs, may_count_rows
from pylann.boolean.formats.cubes import FREE, ONE, ZERO, Cubes, fill_tables
from pylann.data.tables.delimited import open_table
from pylann.data.tables.table import MAX_LINE, Table
from pylann.errors import PylannError, whole_number
from pylann.files import FilePath

# Beside the cubes' own codes: -1, a blank cell, and anything else.
_MINUS, _BLANK, _INVALID = range(4, 7)
_WORDS = {
    **dict.fromkeys(["false", "f", "no", "n", "low", "l", "off"], ZERO),
    **dict.fromkeys(["true", "t", "yes", "y", "high", "h", "on"], ONE),
    **dict.fromkeys(["-", "–", "—", "x", "×", "*", "?"], FREE),
    **dict.fromkeys(["", "|", "na", "n/a", "nan"], _BLANK),
}
_NUMBERS: dict[float, int] = {0: ZERO, 1: ONE, -1: _MINUS}
_BITS = re.compile(r"[-01xX*?](?: *[-01xX*?])+")
_RULE = re.compile(r"(?=.*[-=~_]{3})[-=~_+|:\s]+")
_REMARKS = {"comment", "comments", "description", "note", "notes", "remark", "remarks", "m"}
_ROW_LABELS = {"unnamed: 0", "#", "row", "index", "id", "no", "nr", "minterm", "dec", "decimal"}
_SAMPLE_ROWS = 16

_SAY_OUTPUTS = (
    "give their names, or how many there are at the right, with --outputs or boolean.read's "
    "outputs="
)
_SAY_UNKNOWN = (
    "if the missing or blank rows are 0, give --unknown 0 or boolean.read's unknown=0 (or 1, or "
    "dont-care)"
)


class _Column(NamedTuple):
    """One input or output: a column of the file, or one place of a column with several bits."""

    source: int
    name: str


@dataclass(frozen=True)
class _Sheet:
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

    def reject(self, wrong: np.ndarray, columns: Sequence[_Column], problem: str) -> None:
        """Refuse the first cell that is marked in `wrong`, which is (rows, columns)."""
        if wrong.any():
            row, index = divmod(int(wrong.argmax()), wrong.shape[1])
            (line, cells), source = self.row(row), columns[index].source
            cell = cells[source][:40]
            raise self.table.error(line, f"{cell!r} in {self.column(source)} {problem}")


def read_csv(
    path: FilePath, outputs: int | str | Sequence[str] | None = None, unknown: str | None = None
) -> Outputs:
    """The functions of a CSV table.

    Args:
        outputs: the output columns' names, or their number at the right.
        unknown: what missing rows and blank outputs are: "0", "1" or "dont-care".
    """
    name, sheet = os.fspath(path), _open(path)
    sample = list(zip(*(cells for _, cells in islice(sheet.rows(), _SAMPLE_ROWS)), strict=True))
    count, named = None, []
    if isinstance(outputs, str | list | tuple):
        named = _columns_named(name, sheet.header, outputs)
    elif outputs is not None:
        count = whole_number(outputs, "outputs", 1)
    others = [source for source in range(len(sample)) if source not in named]
    labels = [s for s in others if _holds_labels(sheet.header, s, sample[s])]
    widths = {s: _bits_in(sample[s]) for s in others + named if s not in labels}
    columns = [c for s, width in widths.items() for c in _places(s, sheet.header[s], width)]
    first_line = sheet.row(0)[0]
    beside = f", beside the labels in {sheet.column(labels[0])}" if labels else ""
    too_few = sheet.table.error(
        first_line, f"a row needs at least one input and one output{beside}"
    )
    if len(columns) < 2:
        raise too_few
    codes = _codes(sheet, widths)
    left_out = [
        *sheet.skipped(len(codes)),
        *(f"{sheet.column(s)} left out as labels or remarks" for s in labels),
    ]

    unnamed = [i for i, column in enumerate(columns) if column.name in ("", "|")]
    dividers = [i for i in unnamed if (codes[:, i] == _BLANK).all()]
    if dividers:
        codes = np.delete(codes, dividers, axis=1)
        columns = [column for i, column in enumerate(columns) if i not in dividers]
    if named:
        count = sum(widths[source] for source in named)
    if len(columns) <= (count or 1):
        raise too_few
    _require_values(sheet, codes, columns)
    minus, zero = codes == _MINUS, codes == ZERO
    codes[minus] = ZERO

    names = [column.name for column in columns]
    # Where one cell ends and the next begins. A row in a single cell may be split anywhere.
    edges = [i for i in range(1, len(columns)) if columns[i - 1].source != columns[i].source]
    inner = {place - i for i, place in enumerate(dividers)} - {0, len(columns)}
    if count:
        inputs: int | None = len(columns) - count
    elif len(stated := inner or edges) == 1:
        inputs = min(stated)
    else:
        inputs = count_inputs(codes, names)
    # Labels that outnumber the inputs' combinations may be the true input, written in decimal.
    if not count and inputs and 0 in labels and len(codes) > 1 << inputs:
        is_index = any(sheet.header) and sheet.header[0].lower() in ("", "unnamed: 0", "id")
        inputs = inputs if is_index else None
    if inputs is None:
        one_value = not (zero[:, -1].any() and (codes[:, -1] == ONE).any())
        more = f"; and {_SAY_UNKNOWN}" if one_value and unknown is None else ""
        raise PylannError(f"{name}: it is unclear which columns are outputs: {_SAY_OUTPUTS}{more}")
    if edges and inputs not in edges:
        raise PylannError(
            f"{name}: {sheet.column(columns[inputs].source)} would hold both inputs and outputs: "
            "give the number of output bits, with --outputs or boolean.read's outputs="
        )
    if may_count_rows(codes[:, :inputs], names):
        raise PylannError(
            f"{name}: column {names[0]!r} may count the two rows: name it row to leave it out or, "
            "if it is an input, swap the rows"
        )
    require_size(path, first_line, inputs, len(columns) - inputs)
    sheet.reject(codes[:, :inputs] == _BLANK, columns, "is no input: write 0, 1 or -")
    for side in slice(inputs), slice(inputs, None):
        if zero[:, side].any():
            sheet.reject(minus[:, side], columns[side], "is unclear beside 0: write 0 or -")
    if named and (fewer := complete_inputs(codes)) and fewer < inputs:
        raise PylannError(
            f"{name}: column {names[fewer]!r} follows from the inputs before it: name it as an "
            "output too or, if it is an input, put the outputs at the right and give their number"
        )
    tables = _tables(name, sheet, codes, inputs, names, unknown)
    left, right = (names[:inputs], names[inputs:]) if any(sheet.header) else (None, None)
    return Outputs(inputs, len(columns) - inputs, tables, left, right, tuple(left_out))


def _tables(
    path: str, sheet: _Sheet, codes: np.ndarray, inputs: int, names: list[str], unknown: str | None
) -> Iterator[Packed]:
    # An output's don't-care lists nothing, so that a row may still be given its value elsewhere.
    hint = f"; if other columns are the outputs, {_SAY_OUTPUTS}"
    tables = fill_tables(path, codes, inputs, "fr", lambda row: sheet.row(row)[0], hint)
    cubes = None
    for output, (values, care) in enumerate(tables):
        assert care is not None
        said = codes[:, inputs + output]
        found = [value for value in (ZERO, ONE) if (said == value).any()]
        if unknown in ("0", "1") or (unknown is None and len(found) < 2):
            cubes = cubes or Cubes(codes[:, :inputs])
            unlisted = cubes.union(said != _BLANK)
            unlisted ^= bits.full_word(inputs)
            if unknown is None and unlisted.any():
                label = repr(names[inputs + output] or output)
                has = (
                    f"is {found[0]} wherever it is known"
                    if found
                    else "has no 0 or 1 (x is a don't-care)"
                )
                raise PylannError(f"{path}: output {label} {has}: {_SAY_UNKNOWN}")
            care |= unlisted
            if unknown == "1":
                values |= unlisted
        yield values, care


def _open(path: FilePath) -> _Sheet:
    if not os.path.isfile(path):
        raise PylannError(f"{os.fspath(path)} is not a regular file: save the table in one first")
    table = _without_heading(open_table(path, _is_value))
    rows = list(islice(table.rows(), _SAMPLE_ROWS))
    header, notes, start = table.header or (), [], 0
    for line, cells in rows[:-1][:2]:  # A row of groups, such as Inputs and Output, may come first.
        if not _are_names(cells, header, {c for _, row in rows[start + 1 :] for c in row}):
            break
        if header:
            notes.append(f"the line above line {line} left out as a heading")
        header, start = tuple(cells), start + 1
    return _Sheet(table, header or [""] * table.width, start, tuple(notes))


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
    return _code(cell) not in (_BLANK, _INVALID) or bool(re.fullmatch(r"[- ]*\d[-\dxX ]*", cell))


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


def _holds_labels(header: Sequence[str], source: int, cells: Sequence[str]) -> bool:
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


def _bits_in(cells: Sequence[str]) -> int:
    """How many values each cell of a column holds: 3 for 011 or 0 1 1, and as a rule 1."""
    first = next((cell for cell in cells if cell != "-1"), "")  # That may be one value or two.
    return len(first.replace(" ", "")) if _BITS.fullmatch(first) else 1


def _places(source: int, name: str, width: int) -> list[_Column]:
    """A column's inputs or outputs, named by the words or letters of its name where they fit."""
    if width == 1 or not name:
        return [_Column(source, name)] * width
    numbered = [f"{name}.{place + 1}" for place in range(width)]
    letters = list(name) if name.isalpha() and name.lower() not in ("in", "out") else []
    names = next(names for names in (name.split(), letters, numbered) if len(names) == width)
    return [_Column(source, place) for place in names]


def _columns_named(path: str, header: Sequence[str], wanted: str | Sequence[str]) -> list[int]:
    if isinstance(wanted, str):
        wanted = [wanted] if wanted in header else [name.strip() for name in wanted.split(",")]
    for name in wanted:
        if header.count(name) != 1:
            known = f"its columns are {', '.join(map(repr, header[:40]))}"
            raise PylannError(
                f"{path} has {header.count(name)} columns named {name!r}: "
                + (known if any(header) else "it has no header, so give the number of outputs")
            )
    return [header.index(name) for name in dict.fromkeys(wanted)]


@lru_cache(maxsize=256)
def _code(cell: str) -> int:
    try:
        number = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        number = math.nan
    return _NUMBERS.get(number, _WORDS.get(cell.lower(), _INVALID))


def _codes(sheet: _Sheet, widths: dict[int, int]) -> np.ndarray:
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


def _require_values(sheet: _Sheet, codes: np.ndarray, columns: Sequence[_Column]) -> None:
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
    sheet.reject(codes[:, :1] == _BLANK, columns, "is no input: write 0, 1 or -")
