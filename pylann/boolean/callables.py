"""A user's vectorised function or torch module, called on rows of 0 and 1."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from pylann.boolean.packing import as_values, pack_values
from pylann.errors import PylannError

_RESULT = "the function's result"


class _Bits(np.ndarray):
    """Rows of int8, on which `~` is NOT. NumPy's would turn 0 and 1 into -1 and -2."""

    def __invert__(self) -> Any:
        return self ^ np.int8(1) if self.dtype == np.int8 else super().__invert__()


@contextmanager
def calling(function: Any, threshold: float | None) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Yield a function from (inputs, rows) int8 to the packed values of `function` on them."""
    if not callable(function):
        advice = "; boolean.formula reads an expression" if isinstance(function, str) else ""
        raise PylannError(f"function must be callable, not {type(function).__name__}{advice}")
    if threshold is not None and not (isinstance(threshold, Real) and np.isfinite(threshold)):
        raise PylannError(f"threshold must be a finite number, not {threshold!r}")
    falses: set[int] = set()

    def packed(columns: np.ndarray) -> np.ndarray:
        rows = columns.T.view(_Bits)
        rows.flags.writeable = False
        values = as_values(function(rows), _RESULT)
        if values.shape not in ((len(rows),), (len(rows), 1)):
            raise PylannError(
                f"the function must return one value for each of the {len(rows):,} rows "
                f"that it gets, not an array of shape {values.shape}"
            )
        if np.ma.is_masked(values):
            raise PylannError(f"{_RESULT} may not have masked values")
        values = np.asarray(values).reshape(1, -1)
        if threshold is not None and not np.isnan(values).any():
            values = values > threshold
        try:
            return pack_values(values, 1, _RESULT, falses)[0]
        except PylannError as error:
            advice = ""
            if values.dtype.kind == "f" and not np.isnan(values).any():
                advice = ": give threshold=0 for logits, or threshold=0.5 for probabilities"
            elif values.min() == -2:
                advice = ": for NOT of a sum or product, write `== 0` in place of `~`"
            raise PylannError(f"{error}{advice}") from None

    torch = sys.modules.get("torch")
    if torch and isinstance(function, torch.nn.Module):
        from pylann.boolean.torch_module import deciding

        with deciding(function, threshold is None) as function:
            yield packed
    else:
        yield packed
