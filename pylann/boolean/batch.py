"""Whatever users pass as one Boolean function or many, in the one form that the kernels take."""

import math
from typing import Any, NamedTuple

import numpy as np

from pylann.boolean.packing import as_values, pack_values
from pylann.boolean.table import TruthTable, split_mask
from pylann.errors import PylannError, whole_number
from pylann.readers import bits


class Batch(NamedTuple):
    """Packed tables of one size.

    Attributes:
        words: (functions, words).
        care: the same shape, or None if every row is known.
        shape: how the caller arranged the functions; () for a single one.
    """

    words: np.ndarray
    care: np.ndarray | None
    inputs: int
    shape: tuple[int, ...]


def as_batch(functions: Any, axis: int = -1, threads: int | None = None) -> Batch:
    """A table, a list of tables, or an array whose `axis` runs over rows."""
    if not isinstance(functions, np.ndarray):
        functions = _unwrapped(functions)
        if isinstance(functions, TruthTable):
            care = functions.care_words
            return Batch(
                functions.words[None], None if care is None else care[None], functions.inputs, ()
            )
        if isinstance(functions, list | tuple) and functions and _is_object(functions):
            return _stacked([_as_table(function) for function in functions])
    values = as_values(functions)
    if axis != -1 or values.ndim == 0:
        if values.ndim == 0:
            raise PylannError("a truth table must be a sequence, not a single value")
        axis = whole_number(axis, "axis", -values.ndim, values.ndim - 1)
        values = np.moveaxis(values, axis, -1)
    shape, rows = values.shape[:-1], values.shape[-1]
    inputs = bits.inputs_of(rows)
    values, known = split_mask(values.reshape(math.prod(shape), rows))
    care = None if known is None else pack_values(known, threads)
    return Batch(pack_values(values, threads), care, inputs, shape)


def _unwrapped(function: Any) -> Any:
    """The values inside CANA's and boolforge's objects and their drop-ins; else `function`."""
    if isinstance(function, TruthTable | list | tuple):
        return function
    if hasattr(function, "c_sensitivity"):
        return function.outputs
    if hasattr(function, "get_average_sensitivity"):
        return function.f
    return function


def _is_object(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether the items are functions that NumPy could not stack without loss."""
    first = items[0]
    if isinstance(first, int | float | np.generic):
        return False
    return any(
        isinstance(item, TruthTable | np.ma.MaskedArray) or _unwrapped(item) is not item
        for item in (items if not isinstance(first, str) or len(first) > 1 else ())
    )


def _as_table(function: Any) -> TruthTable:
    return function if isinstance(function, TruthTable) else TruthTable(_unwrapped(function))


def _stacked(tables: list[TruthTable]) -> Batch:
    inputs = tables[0].inputs
    if other := next((table for table in tables if table.inputs != inputs), None):
        raise PylannError(
            f"the functions of a batch must have one number of inputs, not {inputs} and "
            f"{other.inputs}: pass them one at a time"
        )
    words = np.array([table.words for table in tables])
    care = None
    if any(table.care_words is not None for table in tables):
        care = np.full_like(words, bits.full_word(inputs))
        for row, table in zip(care, tables, strict=True):
            if table.care_words is not None:
                row[:] = table.care_words
    return Batch(words, care, inputs, (len(tables),))
