"""Truth tables in CSV: a column for each input, then one for each output."""

import os
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np

from pylann.boolean import bits
from pylann.boolean.formats.contents import Outputs, Packed, require_table_size
from pylann.boolean.formats.csv_outputs import complete_inputs, count_inputs, may_count_rows
from pylann.boolean.formats.csv_sheet import (
    BLANK,
    MINUS,
    SAMPLE_ROWS,
    Sheet,
    bits_in,
    holds_labels,
    open_sheet,
    places_in,
    read_codes,
    require_values,
)
from pylann.boolean.formats.cubes import ONE, ZERO, Cubes, fill_tables
from pylann.errors import PylannError, whole_number
from pylann.files import FilePath

_SAY_OUTPUTS = (
    "give their names, or how many there are at the right, with --outputs or boolean.read's "
    "outputs="
)
_SAY_UNKNOWN = (
    "if the missing or blank rows are 0, give --unknown 0 or boolean.read's unknown=0 (or 1, or "
    "dont-care)"
)


def read_csv(
    path: FilePath, outputs: int | str | Sequence[str] | None = None, unknown: str | None = None
) -> Outputs:
    """The functions of a CSV table.

    Args:
        outputs: the output columns' names, or their number at the right.
        unknown: what missing rows and blank outputs are: "0", "1" or "dont-care".
    """
    name, sheet = os.fspath(path), open_sheet(path)
    sample = list(zip(*(cells for _, cells in islice(sheet.rows(), SAMPLE_ROWS)), strict=True))
    count, named = None, []
    if isinstance(outputs, str | list | tuple):
        named = _columns_named(name, sheet.header, outputs)
    elif outputs is not None:
        count = whole_number(outputs, "outputs", 1)
    others = [source for source in range(len(sample)) if source not in named]
    labels = [s for s in others if holds_labels(sheet.header, s, sample[s])]
    widths = {s: bits_in(sample[s]) for s in others + named if s not in labels}
    columns = [c for s, width in widths.items() for c in places_in(s, sheet.header[s], width)]
    first_line = sheet.row(0)[0]
    beside = f", beside the labels in {sheet.column(labels[0])}" if labels else ""
    too_few = sheet.table.error(
        first_line, f"a row needs at least one input and one output{beside}"
    )
    if len(columns) < 2:
        raise too_few
    codes = read_codes(sheet, widths)
    left_out = [
        *sheet.skipped(len(codes)),
        *(f"{sheet.column(s)} left out as labels or remarks" for s in labels),
    ]

    unnamed = [i for i, column in enumerate(columns) if column.name in ("", "|")]
    dividers = [i for i in unnamed if (codes[:, i] == BLANK).all()]
    if dividers:
        codes = np.delete(codes, dividers, axis=1)
        columns = [column for i, column in enumerate(columns) if i not in dividers]
    if named:
        count = sum(widths[source] for source in named)
    if len(columns) <= (count or 1):
        raise too_few
    require_values(sheet, codes, columns)
    minus, zero = codes == MINUS, codes == ZERO
    codes[minus] = ZERO

    names = [column.name for column in columns]
    # Where one cell ends and the next begins. A row in a single cell may be split anywhere.
    edges = [i for i in range(1, len(columns)) if columns[i - 1].source != columns[i].source]
    inner = {place - i for i, place in enumerate(dividers)} - {0, len(columns)}
    inputs = len(columns) - count if count else _evident_inputs(codes, names, inner or edges)
    if inputs is None or (not count and 0 in labels and _may_be_an_input(sheet, codes, inputs)):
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
    require_table_size(path, first_line, inputs, len(columns) - inputs)
    sheet.reject(codes[:, :inputs] == BLANK, columns, "is no input: write 0, 1 or -")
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


def _evident_inputs(codes: np.ndarray, names: list[str], borders: Collection[int]) -> int | None:
    """The number of inputs, by the table's one inner border or else by its values."""
    return min(borders) if len(borders) == 1 else count_inputs(codes, names)


def _may_be_an_input(sheet: Sheet, codes: np.ndarray, inputs: int) -> bool:
    """Labels that outnumber the inputs' combinations may be the true input, written in decimal."""
    is_index = any(sheet.header) and sheet.header[0].lower() in ("", "unnamed: 0", "id")
    return inputs > 0 and len(codes) > 1 << inputs and not is_index


def _tables(
    path: str, sheet: Sheet, codes: np.ndarray, inputs: int, names: list[str], unknown: str | None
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
            unlisted = cubes.union(said != BLANK)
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
