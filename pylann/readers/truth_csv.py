"""Truth tables in CSV: a column for each input, then one for each output."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import numpy as np

from pylann.errors import PylannError, whole_number
from pylann.files import FilePath
from pylann.readers.bits import MAX_INPUTS
from pylann.readers.cubes import FREE, ONE, ZERO, fill_tables, row_numbers
from pylann.readers.delimited import Table, open_table
from pylann.readers.truth_tables import Outputs, require_size

# Beside the cubes' own codes: -1, an empty cell, and anything else.
_MINUS, _EMPTY, _INVALID = range(4, 7)
_WORDS = {
    **dict.fromkeys(["false", "f", "no"], ZERO),
    **dict.fromkeys(["true", "t", "yes"], ONE),
    **dict.fromkeys(["-", "–", "x", "*", "?"], FREE),
    **dict.fromkeys(["", "|"], _EMPTY),
}
_NUMBERS: dict[float, int] = {0: ZERO, 1: ONE, -1: _MINUS}
_REMARKS = {"comment", "comments", "description", "note", "notes", "remark", "remarks"}
_ONLY_OUTPUT = {"f", "y", "out", "output", "result", "value", "label", "class", "target"}


def read_csv(path: FilePath, outputs: int | str | Sequence[str] | None = None) -> Outputs:
    """`outputs` names the output columns or counts them at the right, or else they are found."""
    table = _open(path)
    header = table.header or [""] * table.width
    columns = [c for c, name in enumerate(header) if name.lower() not in _REMARKS]
    if table.header and header[0] in ("", "Unnamed: 0"):  # As pandas saves its index.
        columns = columns[1:]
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
    _reject(table, codes == _INVALID, columns, "is not 0, 1, or - for a don't-care")
    if (minus := codes == _MINUS).any():
        _reject(table, minus & (codes == ZERO).any(), columns, "is unclear beside 0: write 0 or -")
        codes[minus] = ZERO

    names = [header[column] for column in columns]
    count = count or _count_outputs(codes, names)
    inputs = len(columns) - count if count else _fewest_inputs(codes)
    require_size(path, table.first_line, inputs, len(columns) - inputs)
    _reject(table, codes[:, :inputs] == _EMPTY, columns, "is no input: write 0, 1 or -")
    if not count:
        raise PylannError(
            f"{table.path}: it is unclear which columns are outputs: give their names, or how "
            "many there are at the right, with --outputs or outputs="
        )
    # An output's don't-care lists nothing, so that a row may still be given its value elsewhere.
    tables = fill_tables(path, codes, inputs, "fr", lambda row: _row(table, row)[0])
    labels = (names[:inputs], names[inputs:]) if table.header else (None, None)
    return Outputs(inputs, count, tables, *labels)


def _columns_named(table: Table, wanted: str | Sequence[str]) -> list[int]:
    names = [name.strip() for name in wanted.split(",")] if isinstance(wanted, str) else wanted
    header = table.header or ()
    for name in names:
        if header.count(name) != 1:
            raise PylannError(f"{table.path} has {header.count(name)} columns named {name!r}")
    return [header.index(name) for name in names]


@lru_cache(maxsize=256)
def _code(cell: str) -> int:
    try:
        return _NUMBERS.get(float(cell.replace(",", ".").replace("−", "-")), _INVALID)
    except ValueError:
        return _WORDS.get(cell.lower(), _INVALID)


def _is_value(cell: str) -> bool:
    return _code(cell) not in (_EMPTY, _INVALID)


def _open(path: FilePath) -> Table:
    table = open_table(path, _is_value)
    first, *second = ["".join(cells) for _, cells in islice(table.rows(), 2)]
    # Names such as x and f are also spellings of values.
    if table.header is None and second and first.isalpha() and not second[0].isalpha():
        return open_table(path, _is_value, header=True)
    return table


def _codes(table: Table, columns: Sequence[int]) -> np.ndarray:
    """(rows, columns) of uint8."""
    try:
        blocks = []
        for numbers in table.numbers(columns):
            blocks.append(np.full(numbers.shape, _INVALID, np.uint8))
            for number, code in _NUMBERS.items():
                blocks[-1] -= (numbers == number) * np.uint8(_INVALID - code)
        return np.concatenate(blocks)
    except PylannError:  # Not every cell is a number.
        coded = bytearray()
        for _, cells in table.rows():
            coded.extend([_code(cells[column]) for column in columns])
        return np.frombuffer(coded, np.uint8).reshape(-1, len(columns))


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
    if not named and len(first) > 1 and first in _ONLY_OUTPUT:
        return None
    fewest = _fewest_inputs(codes)
    if _is_complete(codes[:, :fewest]):
        count = len(names) - fewest
        return count if count == 1 or not named else None
    if named:
        return 1
    mirrored = codes[:, ::-1]  # In case the outputs come first.
    if len(codes).bit_count() == 1 and _is_complete(mirrored[:, : len(codes).bit_length() - 1]):
        return None
    return 1 if fewest == len(names) - 1 else None


def _is_complete(codes: np.ndarray) -> bool:
    """Whether two or more columns run through all their combinations."""
    rows, width = codes.shape
    if width < 2 or rows < 1 << width or codes.max() > ONE:
        return False
    return bool(np.bincount(row_numbers(codes), minlength=1 << width).all())


def _fewest_inputs(codes: np.ndarray) -> int:
    """The fewest leading columns that tell apart all rows that differ before the last column."""
    leading = codes[:, : min(codes.shape[1] - 1, MAX_INPUTS + 1)]
    rows = leading[np.lexsort(leading.T[::-1])]
    # In sorted order, the rows that share the longest start are neighbours.
    return int((rows[1:] != rows[:-1]).argmax(axis=1).max(initial=0)) + 1
