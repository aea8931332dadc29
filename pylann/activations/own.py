"""Any function of one value as an activation: one from the table if it fits, else an own curve."""

import copy
import sys
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from pylann.activations.entries import OWN, Activation, Curve, activation_named, library_of
from pylann.activations.recognition import (
    ASCENDING,
    IDENTITY,
    OVERFLOW,
    POINTS,
    Recognised,
    as_line,
    straight_runs,
    stretched,
    unstretched,
)
from pylann.errors import PylannError, UnsupportedModel

_FINGERPRINT = np.sinh(np.linspace(-9, 9, 64) + 0.05)


def recognise(function: Curve) -> Recognised | None:
    """What activation a function of each value is.

    Args:
        function: from a float64 NumPy vector to another.

    Returns:
        A named activation between two affine maps, or else an own curve. None if it is affine.

    Raises:
        UnsupportedModel: if it is not finite and continuous on the real line.

    Examples:
        >>> from pylann.activations import recognise
        >>> recognise(lambda x: 2 * np.sin(30 * x))
        Recognised(curve=Activation('sin'), before=(30.0, 0.0), after=(2.0, 0.0))
    """
    on_arrays = partial(_on_any_array, function)
    with np.errstate(all="ignore"):
        values = on_arrays(POINTS)
        if as_line(values):
            return None
        found = unstretched(values) or stretched(on_arrays, values)
        return found or Recognised(_own_curve(function, _name_of(function)))


def as_curve(given: Any) -> Activation:
    """The activation of a name, a torch module, or a function of arrays or of tensors."""
    if isinstance(given, Activation):
        return given
    if not callable(given):
        return activation_named(given)
    if isinstance(given, type):
        raise PylannError(f"give an instance as the activation, such as {given.__name__}()")
    found = recognise(function := _on_vectors(given))
    if found is None:
        raise UnsupportedModel("the activation is affine: merge the layers around it")
    if found.before == found.after == IDENTITY and not found.curve.is_own:
        return found.curve
    with np.errstate(all="ignore"):
        return _own_curve(function, _name_of(given))


def _name_of(function: Any) -> str:
    """A function's name, or a module's class. A lambda's or a method's says nothing."""
    name = getattr(function, "__name__", type(function).__name__)
    is_telling = name.isidentifier() and not isinstance(function, partial | MethodType)
    return name if is_telling else ""


def _on_vectors(given: Any) -> Curve:
    """`given` as a function of float64 NumPy vectors, once it is seen to treat each value alone."""
    torch, forms = sys.modules.get("torch"), [given]
    if torch is not None and isinstance(given, torch.nn.Module):
        forms = [partial(_through_torch, copy.deepcopy(given).cpu().double().eval())]
    elif torch is not None:
        forms.append(partial(_through_torch, given))
    z, failures = np.linspace(-2, 3, 7), []
    for form in forms:
        try:
            together, apart = _on_any_array(form, z), [_on_any_array(form, x[None]) for x in z]
        except Exception as error:  # It is the user's code, and may want the other kind of array.
            failures.append(error)
            continue
        if np.allclose(together, np.ravel(apart), equal_nan=True):
            return form
        raise UnsupportedModel("an activation must be the same function of each value alone")
    raise UnsupportedModel(
        "an activation must take a vector of any length, as a NumPy array or a torch tensor, and "
        f"return one like it: {'; '.join(dict.fromkeys(map(str, failures)))}"
    ) from failures[-1]


def _through_torch(function: Curve, z: np.ndarray) -> np.ndarray:
    import torch

    with torch.no_grad():
        return function(torch.from_numpy(z)).numpy()


def _on_any_array(function: Curve, z: Any) -> Any:
    """A function of float64 vectors, on an array or tensor of any shape and type of float."""
    if library_of(z) is not np:
        values = _on_any_array(function, z.detach().cpu().double().numpy())
        return library_of(z).from_numpy(values).to(z.device, z.dtype).as_subclass(type(z))
    with np.errstate(all="ignore"):
        # It gets a copy, since it may work in place.
        return np.asarray(function(z.astype(np.float64).ravel()), z.dtype).reshape(z.shape)


def _own_curve(function: Curve, name: str) -> Activation:
    kind = f"{OWN} {name}".strip()
    on_arrays = partial(_on_any_array, function)
    values = on_arrays(POINTS)
    _require_curve(on_arrays, values[ASCENDING], name or "the function")
    kinks, slopes = straight_runs(values) or (None, None)
    slope = partial(_slope_between, kinks, slopes) if kinks else partial(_differences, function)
    fingerprint = tuple(on_arrays(_FINGERPRINT).tolist())
    return Activation(
        on_arrays, partial(_on_any_array, slope), None, kinks, kind=kind, fingerprint=fingerprint
    )


def _differences(function: Curve, z: np.ndarray) -> np.ndarray:
    step = 1e-6 * np.maximum(abs(z), 1)
    return (np.asarray(function(z + step)) - function(z - step)) / (2 * step)


def _slope_between(kinks: Any, slopes: Any, z: np.ndarray) -> np.ndarray:
    return slopes[np.searchsorted(kinks, z)]


def _require_curve(function: Curve, values: np.ndarray, name: str) -> None:
    x, finite = POINTS[ASCENDING], np.isfinite(values)
    # A curve may grow until it overflows, as exp does.
    sizes, zero = np.where(finite, abs(values), 0), np.searchsorted(x, 0)
    outward = (np.maximum.accumulate(side) for side in (sizes[zero - 1 :: -1], sizes[zero:]))
    overflowed = np.concatenate([next(outward)[::-1], next(outward)]) > 1e100
    faults = x[~finite & ~overflowed & (abs(x) < OVERFLOW)]
    if len(faults):
        at = min(faults, key=lambda z: abs(abs(z) - 1))
        raise UnsupportedModel(f"{name} is not finite at {at:.3g}, so it is no activation")

    # Halve each interval toward its greater change. Only a jump or a pole survives that.
    some = finite & (abs(x) < OVERFLOW)
    low, high, first, last = x[some][:-1], x[some][1:], values[some][:-1], values[some][1:]
    for _ in range(40):
        middle = (low + high) / 2
        between = function(middle)
        left = abs(between - first) > abs(last - between)
        low, first = np.where(left, low, middle), np.where(left, first, between)
        high, last = np.where(left, middle, high), np.where(left, between, last)
    usual = np.median(abs(np.diff(values[some]))) + np.median(sizes[some])
    jumps = ~(abs(last - first) <= 1e-4 * (np.minimum(abs(first), abs(last)) + usual) + 1e-9)
    if jumps.any():
        at = round(min(low[jumps], key=abs), 6) + 0.0
        raise UnsupportedModel(f"{name} is not continuous at {at:.3g}, so it is no activation")
