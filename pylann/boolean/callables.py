"""A user's vectorised function or torch module, called on rows of 0 and 1."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from pylann.boolean.packing import as_values, pack_values
from pylann.errors import PylannError

_RESULT = "the function's result"
_GROWING = {np.add, np.subtract, np.multiply, np.power, np.left_shift, np.matmul, np.vecdot}
_SUMMING = {np.dot, np.einsum, np.inner, np.tensordot}


class _Bits(np.ndarray):
    """Rows of int8 that behave as 0 and 1 should. In NumPy's own int8, `~` would turn them into
    -1 and -2, and a sum of 128 columns would wrap around. Here whole numbers grow to int64."""

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        only_bits = all(isinstance(x, _Bits) and x.dtype == np.int8 for x in args)
        out = options.get("out", ())
        if out:
            options["out"] = tuple(map(_plain, out))
        operands = list(map(_plain, args))
        if method == "__call__" and ufunc is np.invert and only_bits:
            ufunc, operands = np.bitwise_xor, [*operands, 1]
        elif method == "__call__" and ufunc in _GROWING and "dtype" not in options:
            operands = operands if only_bits and ufunc is np.multiply else _widened(operands)
            if out and out[0].dtype == np.int8:
                wide = ufunc(*operands)
                if (wide != wide.astype(np.int8)).any():
                    raise PylannError("the function overflows int8 in place: use x.astype(int)")
        result = getattr(ufunc, method)(*operands, **options)
        return out[0] if len(out) == 1 else _as_bits(result)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        args = tuple(_widened(args)) if func in _SUMMING and "dtype" not in kwargs else args
        return _as_bits(super().__array_function__(func, types, args, kwargs))

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other, out)


def _plain(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, _Bits) else x


def _as_bits(x: Any) -> Any:
    return x.view(_Bits) if type(x) is np.ndarray and x.dtype == np.int8 else x


def _widened(operands: Sequence[Any]) -> list[Any]:
    """With int64 for int8, unless floats take part, whose precision that would change."""
    types = [getattr(x, "dtype", None) for x in operands]
    if any(getattr(dtype, "kind", None) == "f" for dtype in types):
        return list(operands)
    pairs = zip(operands, types, strict=True)
    return [x.astype(np.int64) if dtype == np.int8 else x for x, dtype in pairs]


def _takes_one_argument(function: Any) -> bool:
    try:
        # A decorator may supply arguments, so the signature that counts is its own.
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some compiled functions have none.
        return True
    try:
        signature.bind(None)
    except TypeError:
        return False
    return True


@contextmanager
def calling(function: Any, threshold: float | None) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Yield a function from (inputs, rows) int8 to the packed values of `function` on them."""
    if not callable(function):
        advice = "; boolean.formula reads an expression" if isinstance(function, str) else ""
        raise PylannError(f"function must be callable, not {type(function).__name__}{advice}")
    if not _takes_one_argument(function):
        raise PylannError(
            "the function must take one argument, an array of (rows, inputs), as in "
            "`lambda x: x[:, 0] & x[:, 1]`"
        )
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
