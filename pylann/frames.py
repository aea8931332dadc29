"""A DataFrame, a Series or a structured array as a network's inputs, matched by name."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from pylann.columns import Columns, Opened
from pylann.errors import PylannError
from pylann.inputs import real_array


def frame_rows(frame: Any, inputs: int, names: Sequence[str] | None) -> Opened:
    """The inputs' columns of a pandas or polars DataFrame, or of a structured array."""
    structured = isinstance(frame, np.ndarray)
    labels = list(frame.dtype.names if structured else frame.columns)
    # Beside inputs that are named in words, numbers are no names.
    in_words = names and not all(name.lstrip("-").isdecimal() for name in names)
    nameless = in_words and all(isinstance(label, Integral) for label in labels)
    header = None if nameless else [str(label) for label in labels]
    columns = Columns(header, len(labels), in_file=False)
    choice = columns.choose(inputs, names)
    array = _frame_array(frame, labels, choice.positions)
    columns.require_no_counter(choice, array)
    return Opened(array, 0, choice.columns, choice.notes)


def by_name(values: Any, names: Sequence[str] | None) -> Any:
    """A DataFrame's columns, or a Series that is one row, in the order of `names`, if any."""
    if names and hasattr(values, "columns"):
        return frame_rows(values, len(names), names).array
    if names and len(names) > 1 and hasattr(values, "iloc"):
        return frame_rows(values.to_frame().T, len(names), names).array[0]
    return values


def _frame_array(frame: Any, labels: list[Any], positions: list[int]) -> np.ndarray:
    if not isinstance(frame, np.ndarray) and positions == list(range(len(labels))):
        with suppress(PylannError):  # Column by column, the error has a name.
            return real_array(frame, "the data")  # Often a view.
    parts = []
    for position in positions:
        column = frame.iloc[:, position] if hasattr(frame, "iloc") else frame[labels[position]]
        parts.append(real_array(column, f"column {labels[position]!r}"))
        if parts[-1].shape != (parts[-1].size,) and parts[-1].ndim:
            raise PylannError(f"column {labels[position]!r} must hold one number for each row")
    return np.column_stack(parts)
