"""Truth tables in CSV: a column for each input, then one for each output."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import numpy as np

from pylann.errors import PylannError, whole_number
from pylann.files import FilePath
from pylann.readers.bits import MAX_INPUTS
from pylann.readers.cubes import FREE, ONE, ZERO, fill_tables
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
_ONLY_OUTPUT = {"f", "y", "out", "output", "result", "value", "label", "class", "target"}


def read_csv(path: FilePath, outputs: int | None = None) -> Outputs:
    """`outputs` is the number of output columns, which is otherwise found from the table."""
    table = _open(path)
    header = table.header or [""] * table.width
    numbered = table.header and header[0] in ("", "Unnamed: 0")  # As pandas saves its index.
    columns = list(range(bool(numbered), table.width))
    if outputs is not None:
        outputs = whole_number(outputs, "outputs", 1, len(columns))
    codes = _codes(table, columns)

    dividers = [i for i in range(len(columns)) if header[columns[i]] in ("", "|")]
    if dividers := [i for i in dividers if (codes[:, i] == _EMPTY).all()]:
        if outputs is None and len(dividers) == 1 and dividers[0]:
            outputs = len(columns) - dividers[0] - 1
        codes, columns = np.delete(codes, dividers, axis=1), np.delete(columns, dividers).tolist()
    if len(columns) <= (outputs or 1):
        raise table.error(table.first_line, "a row needs at least one input and one output")
    _reject(table, codes == _INVALID, columns, "is not 0, 1, or - for a don't-care")
    if (minus := codes == _MINUS).any():
        _reject(table, minus & (codes == ZERO).any(), columns, "is unclear beside 0: write 0 or -")
        codes[minus] = ZERO

    names = [header[column] for column in columns]
    inputs = len(columns) - (outputs or _count_outputs(table, codes, names))
    require_size(path, table.first_line, inputs, len(columns) - inputs)
    _reject(table, codes[:, :inputs] == _EMPTY, columns, "is no input: write 0, 1 or -")
    # An output's don't-care lists nothing, so that a row may still be given its value elsewhere.
    tables = fill_tables(path, codes, inputs, "fr", lambda row: _row(table, row)[0])
    labels = (names[:inputs], names[inputs:]) if table.header else (None, None)
    return Outputs(inputs, len(columns) - inputs, tables, *labels)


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
            coded.extend(map(_code, cells[columns[0] :]))
        return np.frombuffer(coded, np.uint8).reshape(-1, len(columns))


def _row(table: Table, index: int) -> tuple[int, list[str]]:
    return next(islice(table.rows(), index, None))


def _reject(table: Table, wrong: np.ndarray, columns: Sequence[int], problem: str) -> None:
    if wrong.any():
        row, index = divmod(int(wrong.argmax()), wrong.shape[1])
        (line, cells), column = _row(table, row), columns[index]
        name = repr(table.header[column]) if table.header else f"{column} (counting from 0)"
        raise table.error(line, f"{cells[column][:40]!r} in column {name} {problem}")


def _count_outputs(table: Table, codes: np.ndarray, names: list[str]) -> int:
    """How many columns are outputs, where the table leaves no real doubt."""
    width = len(names)
    fewest = _fewest_inputs(codes)
    if fewest >= width - 1:
        return 1
    last, before = names[-1].lower(), names[-2].lower()
    named = last in _ONLY_OUTPUT and before + last not in ("ef", "xy")
    complete = fewest >= 2 and len(_distinct(codes[:, :fewest])) == 1 << fewest
    if complete and not named and (codes[:, :fewest] <= ONE).all():
        return width - fewest
    if named and not complete:
        return 1
    raise PylannError(
        f"{table.path}: the first {fewest} column(s) settle the other {width - fewest}, so it is "
        "unclear where the inputs end: give the number of outputs (--outputs, or outputs=)"
    )


def _fewest_inputs(codes: np.ndarray) -> int:
    """The fewest leading columns that tell apart all rows that differ before the last column."""
    rows = _distinct(codes[:, : min(codes.shape[1] - 1, MAX_INPUTS + 1)])
    rows = rows.view(np.uint8).reshape(len(rows), -1)
    # In sorted order, the rows that share the longest start are neighbours.
    return int((rows[1:] != rows[:-1]).argmax(axis=1).max(initial=0)) + 1


def _distinct(codes: np.ndarray) -> np.ndarray:
    """The distinct rows, sorted, each as one item."""
    return np.unique(np.ascontiguousarray(codes).view(f"V{codes.shape[1]}").ravel())
