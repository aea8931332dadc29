"""Truth tables in CSV: a column for each input, then one for each output."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np

from pylann.errors import PylannError, whole_number
from pylann.files import FilePath
from pylann.readers.bits import MAX_INPUTS
from pylann.readers.cubes import FREE, ONE, ZERO, fill_tables, row_numbers
from pylann.readers.delimited import Table, looks_numeric, open_table
from pylann.readers.truth_tables import Outputs, require_size

# Beside the cubes' own codes: -1, an empty cell, and anything else.
_MINUS, _EMPTY, _INVALID = range(4, 7)
_WORDS = {
    **dict.fromkeys(["false", "f", "no", "n", "low", "l", "off"], ZERO),
    **dict.fromkeys(["true", "t", "yes", "y", "high", "h", "on"], ONE),
    **dict.fromkeys(["-", "–", "—", "x", "×", "*", "?"], FREE),
    **dict.fromkeys(["", "|", "na", "n/a", "nan"], _EMPTY),
}
_NUMBERS: dict[float, int] = {0: ZERO, 1: ONE, -1: _MINUS}
_REMARKS = {"comment", "comments", "description", "note", "notes", "remark", "remarks"}
_ONLY_OUTPUT = {"f", "y", "out", "output", "result", "value", "label", "class", "target"}
_ROW_LABELS = {"", "unnamed: 0", "#", "row", "index", "id", "no", "m", "minterm", "dec", "decimal"}
_SAMPLE_ROWS = 16


def read_csv(path: FilePath, outputs: int | str | Sequence[str] | None = None) -> Outputs:
    """`outputs` names the output columns or counts them at the right, or else they are found."""
    table = _open(path)
    header = table.header or [""] * table.width
    columns = _value_columns(table, header)
    named = []
    if isinstance(outputs, str | list | tuple):
        named = _columns_named(table, outputs)
        columns, outputs = [c for c in columns if c not in named] + named, len(named)
    count = None if outputs is None else whole_number(outputs, "outputs", 1)
    too_few = table.error(table.first_line, "a row needs at least one input and one output")
    if not columns:
        raise too_few
    codes = _codes(table, columns)

    dividers = [i for i in range(len(columns)) if header[columns[i]] in ("", "|")]
    if dividers := [i for i in dividers if (codes[:, i] == _EMPTY).all()]:
        if count is None and len(dividers) == 1 and dividers[0]:
            count = len(columns) - dividers[0] - 1
        codes, columns = np.delete(codes, dividers, axis=1), np.delete(columns, dividers).tolist()
    if len(columns) <= (count or 1):
        raise too_few
    _reject(table, codes == _INVALID, columns, "is not 0, 1, or - for a don't-care, one to a cell")
    minus, zero = codes == _MINUS, codes == ZERO
    codes[minus] = ZERO

    names = [header[column] for column in columns]
    count = count or _count_outputs(codes, names)
    inputs = len(columns) - count if count else _fewest_inputs(codes)
    require_size(path, table.first_line, inputs, len(columns) - inputs)
    _reject(table, codes[:, :inputs] == _EMPTY, columns, "is no input: write 0, 1 or -")
    for side in slice(inputs), slice(inputs, None):
        if zero[:, side].any():
            _reject(table, minus[:, side], columns[side], "is unclear beside 0: write 0 or -")
    if named and (fewest := _fewest_inputs(codes)) < inputs and _is_complete(codes[:, :fewest]):
        raise PylannError(
            f"{table.path}: column {names[fewest]!r} follows from the inputs before it: name it as "
            "an output too or, if it is an input, give the number of outputs at the right"
        )
    if not count:
        raise PylannError(
            f"{table.path}: it is unclear which columns are outputs: give their names, or how "
            "many there are at the right, with --outputs or outputs="
        )
    # An output's don't-care lists nothing, so that a row may still be given its value elsewhere.
    tables = fill_tables(path, codes, inputs, "fr", lambda row: _row(table, row)[0])
    labels = (names[:inputs], names[inputs:]) if table.header else (None, None)
    return Outputs(inputs, count, tables, *labels)


def _open(path: FilePath) -> Table:
    if not os.path.isfile(path):
        raise PylannError(f"{os.fspath(path)} is not a regular file: save the table in one first")
    table = _with_damaged_rows(open_table(path, _is_value))
    (_, first), *rest = islice(table.rows(), _SAMPLE_ROWS)
    if rest and _are_names(first, table.header, {cell for _, cells in rest for cell in cells}):
        return replace(table, header=tuple(first), first_line=rest[0][0])
    return table


def _is_value(cell: str) -> bool:
    return _code(cell) not in (_EMPTY, _INVALID)


def _with_damaged_rows(table: Table) -> Table:
    """The table with any rows under its header that have some values, but passed for units."""
    with suppress(PylannError):  # A line of another width is no row.
        while table.header and table.first_line > 1:
            longer = replace(table, first_line=table.first_line - 1)
            line, cells = _row(longer, 0)
            if line != longer.first_line:  # A comment or an empty line, which may be the header.
                break
            if tuple(cells) == table.header or not any(map(looks_numeric, cells)):
                break
            table = longer
    return table


def _are_names(cells: list[str], above: Sequence[str] | None, below: set[str]) -> bool:
    """Whether a row is a header in the spelling of values, as x, y, f or pandas' 0, 1, 2."""
    if len(cells) > 2 and cells == [str(column) for column in range(len(cells))]:
        return True
    names = [cell for cell in cells if cell not in ("", "|")]
    if len(set(names)) < len(names) or any(map(looks_numeric, names)):
        return False
    unlike = len(set(names) - below)
    return unlike == len(names) if above else 2 * unlike > len(names)


def _value_columns(table: Table, header: Sequence[str]) -> list[int]:
    """The columns other than remarks and the rows' numbers."""
    sample = zip(*(cells for _, cells in islice(table.rows(), _SAMPLE_ROWS)), strict=True)
    columns = []
    for column, cells in enumerate(sample):
        name = header[column].lower().rstrip(".")
        if table.header and name in _ROW_LABELS and (name or not column):
            skipped = len(set(cells)) == len(cells)
        else:
            skipped = name in _REMARKS or (not column and _count_up(cells))
        if not skipped:
            columns.append(column)
    return columns


def _count_up(cells: Sequence[str]) -> bool:
    """Whether the cells run 0, 1, 2, ... or 1, 2, 3, ..., or so after an m for minterm."""
    numbers = [re.sub("^m", "", cell) for cell in cells]
    counted = [str(number) for number in range(len(cells) + 1)]
    return len(cells) > 3 and numbers in (counted[:-1], counted[1:])


def _columns_named(table: Table, wanted: str | Sequence[str]) -> list[int]:
    header = table.header or ()
    if isinstance(wanted, str):
        wanted = [wanted] if wanted in header else [name.strip() for name in wanted.split(",")]
    for name in wanted:
        if header.count(name) != 1:
            known = f"its columns are {', '.join(map(repr, header[:40]))}"
            raise PylannError(
                f"{table.path} has {header.count(name)} columns named {name!r}: "
                + (known if header else "it has no header, so give the number of outputs")
            )
    return [header.index(name) for name in wanted]


@lru_cache(maxsize=256)
def _code(cell: str) -> int:
    try:
        number = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        number = math.nan
    return _NUMBERS.get(number, _WORDS.get(cell.lower(), _INVALID))


def _codes(table: Table, columns: Sequence[int]) -> np.ndarray:
    """(rows, columns) of uint8."""
    _, first = _row(table, 0)
    if not any(first[column].isalpha() for column in columns):
        with suppress(PylannError):  # A later cell is no number.
            return np.concatenate([_coded_numbers(block) for block in table.numbers(columns)])
    coded = bytearray()
    for _, cells in table.rows():
        coded.extend(map(_code, map(cells.__getitem__, columns)))
    return np.frombuffer(coded, np.uint8).reshape(-1, len(columns))


def _coded_numbers(numbers: np.ndarray) -> np.ndarray:
    codes = np.full(numbers.shape, _INVALID, np.uint8)
    for number, code in _NUMBERS.items():
        codes -= (numbers == number) * np.uint8(_INVALID - code)
    return codes


def _row(table: Table, index: int) -> tuple[int, list[str]]:
    return next(islice(table.rows(), index, None))


def _reject(table: Table, wrong: np.ndarray, columns: Sequence[int], problem: str) -> None:
    if wrong.any():
        row, index = divmod(int(wrong.argmax()), wrong.shape[1])
        (line, cells), column = _row(table, row), columns[index]
        name = repr(table.header[column]) if table.header else f"{column} (counting from 0)"
        raise table.error(line, f"{cells[column][:40]!r} in column {name} {problem}")


def _count_outputs(codes: np.ndarray, names: list[str]) -> int | None:
    """How many columns at the right are outputs, unless the table leaves real doubt."""
    first, before, last = (names[column].lower() for column in (0, -2, -1))
    named = last in _ONLY_OUTPUT and before + last not in ("ef", "xy")
    if not named and first in _ONLY_OUTPUT:
        return None
    fewest = _fewest_inputs(codes)
    if _is_complete(codes[:, :fewest]):
        count = len(names) - fewest
        return count if count == 1 or not named else None
    # Leading columns that are nearly complete, but for lost rows or a mistyped one, may be inputs.
    width = (len(codes) - 1).bit_length()
    if width < len(names) - 1 and _combinations(codes[:, :width]) >= max(len(codes) - 1 + named, 3):
        return None
    if named:
        return 1
    mirrored = codes[:, ::-1]  # In case the outputs come first.
    if len(codes).bit_count() == 1 and _is_complete(mirrored[:, : len(codes).bit_length() - 1]):
        return None
    return 1 if fewest == len(names) - 1 else None


def _is_complete(codes: np.ndarray) -> bool:
    """Whether two or more columns run through all their combinations."""
    rows, width = codes.shape
    return 4 <= 1 << width <= rows and _combinations(codes) == 1 << width


def _combinations(codes: np.ndarray) -> int:
    """The number of different rows, or 0 if a cell is neither 0 nor 1."""
    if codes.max(initial=0) > ONE:
        return 0
    return int(np.count_nonzero(np.bincount(row_numbers(codes))))


def _fewest_inputs(codes: np.ndarray) -> int:
    """The fewest leading columns that tell apart all rows that differ before the last column."""
    leading = codes[:, : min(codes.shape[1] - 1, MAX_INPUTS + 1)]
    rows = leading[np.lexsort(leading.T[::-1])]
    # In sorted order, the rows that share the longest start are neighbours.
    return int((rows[1:] != rows[:-1]).argmax(axis=1).max(initial=0)) + 1
