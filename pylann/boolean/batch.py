"""Whatever users pass as one Boolean function or many, in the one form that the kernels take."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from pylann.boolean import bits
from pylann.boolean.circuits.circuit import Circuit, Function
from pylann.boolean.counts import Batch
from pylann.boolean.packing import WORDS, as_values, pack_values
from pylann.boolean.table import TruthTable, split_mask
from pylann.errors import PylannError, whole_number


def as_functions(given: Any, axis: int = -1) -> list[Function] | None:
    """The functions of a circuit, a network, or a list that is no array; else None."""
    if isinstance(given, (np.ndarray, TruthTable)):
        return None
    if isinstance(given, Circuit):
        return [given]
    if hasattr(given, "Nnodes"):  # CANA's network
        given = given.nodes
    elif hasattr(given, "indegrees"):  # boolforge's
        given = given.F
    if not (isinstance(given, (list, tuple)) and _holds_objects(given)):
        return None
    if axis not in (-1, 1):
        raise PylannError(f"each item of this list is a function, so axis cannot be {axis}")
    return [f if isinstance(f, Function) else TruthTable(_unwrapped(f)) for f in given]


def as_batch(functions: Any, axis: int = -1, threads: int | None = None) -> Batch:
    """A table, or an array whose `axis` runs over rows: what `as_functions` does not take."""
    if isinstance(functions, TruthTable):
        care = None if functions.care_words is None else functions.care_words[None]
        return Batch(functions.words[None], care, functions.inputs, ())
    if not isinstance(functions, (list, tuple)) and type(functions) is not np.ndarray:
        if axis == -1 and any(isinstance(name, str) for name in getattr(functions, "columns", ())):
            raise PylannError(
                "it is unclear where this data frame's functions are: pass its output column, or "
                "frame.to_numpy().T if each column is a function, or frame.to_numpy() if each "
                "row is"
            )
        functions = _unwrapped(functions)
    values = as_values(functions)
    if axis != -1:
        values = np.moveaxis(values, whole_number(axis, "axis", -values.ndim, values.ndim - 1), -1)
    shape, rows = values.shape[:-1], values.shape[-1]
    if rows == 1 and values.size > 1:
        raise PylannError(
            f"this would be {values.size:,} functions of no inputs: "
            "if each column is a truth table, pass the transpose, array.T"
        )
    inputs = bits.inputs_of(rows)
    values, known = split_mask(values.reshape(-1, rows))
    care = None if known is None else pack_values(known, threads)
    return Batch(pack_values(values, threads), care, inputs, shape)


def _unwrapped(function: Any) -> Any:
    """The values inside CANA's and boolforge's objects and their drop-ins; else `function`."""
    if hasattr(function, "c_sensitivity"):
        return function.outputs
    if hasattr(function, "get_average_sensitivity"):
        return function.f
    return function


def _holds_objects(items: Sequence[Any]) -> bool:
    """Whether the items are functions that NumPy could not stack without loss."""
    if not items or isinstance(items[0], (int, float, np.number, np.bool_)):
        return False
    if isinstance(items[0], str) and items[0] in WORDS:
        return False
    one_of_each = dict(zip(map(type, items), items, strict=True)).values()
    return any(
        isinstance(item, (TruthTable, Circuit, np.ma.MaskedArray))
        or _unwrapped(item) is not item
        or (isinstance(item, (list, tuple)) and np.ma.MaskedArray in map(type, item))
        for item in one_of_each
    ) or (all(map(_is_sequence, one_of_each)) and len(set(map(len, items))) > 1)


def _is_sequence(item: Any) -> bool:
    return isinstance(item, Sized) and getattr(item, "ndim", 1) > 0


def stacked(tables: Sequence[TruthTable]) -> Batch:
    """Tables that have one number of inputs."""
    if len(tables) == 1:
        return as_batch(tables[0])._replace(shape=(1,))
    inputs = tables[0].inputs
    words = np.array([table.words for table in tables])
    care = None
    if any(table.care_words is not None for table in tables):
        care = np.full_like(words, bits.full_word(inputs))
        for row, table in zip(care, tables, strict=True):
            if table.care_words is not None:
                row[:] = table.care_words
    return Batch(words, care, inputs, (len(tables),))
