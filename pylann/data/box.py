"""Data for a model that has none."""

from typing import Any

import numpy as np

from pylann.errors import PylannError, whole_number
from pylann.inputs import real_array

MAX_BOX_VALUES = 2**28


def sample_box(low: Any, high: Any, rows: int, seed: int = 0) -> np.ndarray:
    """Draw points uniformly from a box, to measure a model that comes without data.

    Args:
        low: the box's lower corner, (inputs,).
        high: its upper corner, (inputs,). One of the two may be a single number for all inputs.
        rows: how many points to draw.
        seed: the same seed gives the same points.

    Returns:
        A float64 array of (rows, inputs).

    Examples:
        >>> import pylann
        >>> pylann.sample_box([0, 0], [2, 1], rows=1000).shape
        (1000, 2)
    """
    rows, seed = whole_number(rows, "rows", 1), whole_number(seed, "the seed")
    low, high = (real_array(end, "a bound").astype(np.float64).ravel() for end in (low, high))
    if 0 in (low.size, high.size) or (low.size != high.size and 1 not in (low.size, high.size)):
        raise PylannError(f"the box has {low.size} lower bound(s) but {high.size} upper bound(s)")
    low, high = np.broadcast_arrays(low, high)
    with np.errstate(over="ignore", invalid="ignore"):
        valid = np.isfinite(high - low) & (low <= high)
    if not valid.all():
        i = valid.argmin()
        raise PylannError(
            f"input {i} needs finite bounds with the lower one first, not {low[i]} and {high[i]}"
        )
    if rows * low.size > MAX_BOX_VALUES:
        raise PylannError(
            f"a box of {low.size} input(s) takes {MAX_BOX_VALUES // low.size:,} rows at most"
        )
    return np.random.default_rng(seed).uniform(low, high, (rows, low.size))
