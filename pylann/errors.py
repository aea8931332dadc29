"""The errors that pylann raises, and the checks of plain arguments that raise them."""

import math
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType


class PylannError(ValueError):
    """Something is wrong with the input. The message says what, and what to do."""


class UnsupportedModel(PylannError):
    """The model is not a chain of affine maps and supported activations."""


class ToleranceNotReached(PylannError):
    """No neuron gains from another piece, and the error is still above the tolerance."""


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
