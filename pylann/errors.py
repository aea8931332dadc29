"""The errors that pylann raises, and the checks of plain arguments that raise them."""

import math
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType


class PylannError(ValueError):
    """Something is wrong with the input. The message says what, and what to do.

    pylann's other errors derive from this one, which is a `ValueError`.

    Examples:
        >>> import pylann
        >>> pylann.sample_box(0, 1, rows=0)
        Traceback (most recent call last):
        pylann.errors.PylannError: rows must be a whole number of at least 1, not 0
    """


class UnsupportedModel(PylannError):
    """The model cannot be read or run, or is no dense chain where one is needed.

    Examples:
        >>> import pylann
        >>> pylann.as_network(object())  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        pylann.errors.UnsupportedModel: ...
    """


class CannotCall(UnsupportedModel):
    """The model does not run on the data, or it is not clear which of its outputs is meant."""


class ToleranceNotReached(PylannError):
    """No piece is left to add, and the error is still above the tolerance.

    The message gives the least error that was reached.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [None, None], "tanh")
        >>> pylann.build(net, [-2, -1, 0.5, 2], tolerance=1e-9, grid_size=8)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        pylann.errors.ToleranceNotReached: no piece is left to add, ...
    """


def whole_number(value: object, name: str, least: int = 0, most: int | None = None) -> int:
    """`value` as an int, if it is one within the bounds."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    bounds = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    raise PylannError(f"{name} must be a whole number {bounds}, not {value!r}")


def positive_number(value: object, name: str) -> float:
    """`value` as a float, if it is finite and above 0."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf:
        return float(value)
    raise PylannError(f"{name} must be a finite number above 0, not {value!r}")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """An optional dependency, or an error that says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise PylannError(
            f"{purpose} needs {module.partition('.')[0]}: "
            f'run pip install ".[{extra}]" in your clone of pylann'
        ) from error
