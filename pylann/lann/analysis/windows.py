"""The line or rectangle of the input space in which regions are counted or drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pylann.errors import PylannError
from pylann.frames import by_name
from pylann.inputs import real_array

_LARGEST = 1e30  # Leaves room for the squares of pre-activations and of their slopes.


@dataclass(frozen=True, eq=False)
class Window:
    """The inputs `origin + u @ directions`, for u from `low` to `high`.

    Attributes:
        origin: (inputs,).
        directions: (axes, inputs), for at most two axes.
        low, high: (axes,), with low below high.
    """

    origin: np.ndarray
    directions: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(
        cls,
        inputs: int,
        low: Any = None,
        high: Any = None,
        origin: Any = None,
        directions: Any = None,
        start: Any = None,
        end: Any = None,
        names: Sequence[str] | None = None,
    ) -> "Window":
        """The window that the arguments of `LANN.count_regions` describe."""
        origin, directions, start, end = (
            by_name(value, names) for value in (origin, directions, start, end)
        )
        given = [value is not None for value in (low, high, origin, directions, start, end)]
        if given == [False] * 4 + [True] * 2:
            start, end = vector(start, "start", inputs), vector(end, "end", inputs)
            return cls(start, (end - start)[np.newaxis], np.zeros(1), np.ones(1))
        if given not in ([True] * 2 + [False] * 4, [True] * 4 + [False] * 2):
            raise PylannError(
                "say where to look: low and high for a box, those two with origin and directions "
                "for a slice, or start and end for a path"
            )
        if directions is None:
            low, high = box(low, high, inputs, names)
            free = _free_axes(low, high)
            axes = (free[:, np.newaxis] == np.arange(inputs)).astype(np.float64)
            return cls(np.where(low < high, 0, low), axes, low[free], high[free])
        directions = _finite(directions, "directions")
        if directions.size not in (inputs, 2 * inputs) or (
            directions.size > inputs and len(directions) != 2
        ):
            raise PylannError(
                f"directions must be one or two rows of {inputs} input(s), "
                f"not of shape {directions.shape}"
            )
        directions = directions.reshape(-1, inputs)
        low, high = box(low, high, len(directions))
        free = _free_axes(low, high)
        origin = vector(origin, "origin", inputs) + np.where(low < high, 0, low) @ directions
        return cls(origin, directions[free], low[free], high[free])


def box(
    low: Any, high: Any, size: int, names: Sequence[str] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Checked bounds, each of shape (size,). A Series is matched with the inputs' `names`."""
    low, high = vector(by_name(low, names), "low", size), vector(by_name(high, names), "high", size)
    if (low > high).any():
        at = np.argmax(low > high)
        raise PylannError(f"low is above high at position {at}: {low[at]:g} > {high[at]:g}")
    return low, high


def vector(values: Any, name: str, size: int) -> np.ndarray:
    """`size` numbers in any shape, or one number for all, as (size,) float64."""
    array = _finite(values, name).ravel()
    if len(array) not in (1, size):
        raise PylannError(f"{name} must be one number or {size}, but has {len(array)}")
    return np.resize(array, size)


def _finite(values: Any, name: str) -> np.ndarray:
    array = real_array(values, name).astype(np.float64)
    if not (abs(array) <= _LARGEST).all():
        raise PylannError(f"{name} must be finite, and within ±{_LARGEST:g}")
    return array


def _free_axes(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    free = np.flatnonzero(low < high)
    if len(free) > 2:
        raise PylannError(
            f"regions are found in one or two dimensions, and this box has {len(free)}: hold the "
            "other inputs fixed with low = high, or give origin and directions, or start and end"
        )
    return free
