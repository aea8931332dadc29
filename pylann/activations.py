"""The activation functions. A new one is one entry in `_TABLE`."""

import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from pylann.errors import PylannError, UnsupportedModel

Curve = Callable[[Any], Any]


@dataclass(frozen=True)
class Activation:
    """A function φ, with what the LANN method needs to know of it.

    Attributes:
        function: φ, for an array or tensor of at least one dimension. It keeps the type of float.
        slope: φ′, from the left where there is a kink.
        inflections: where the curvature changes sign, apart from 0.
        kinks: the breakpoints of a φ that is piecewise linear already; None for a curve.
        squash: s, such that tanh(s·z) is the bounded curve whose output range is cut into cells.
        output_range: set where φ is that curve, stretched onto this range.
        kind, parameters: the entry in the table, and its arguments.
    """

    function: Curve
    slope: Curve
    inflections: tuple[float, ...] = ()
    kinks: tuple[float, ...] | None = None
    squash: float = 0.5
    output_range: tuple[float, float] | None = None
    kind: str = ""
    parameters: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        """Such as "tanh" or "leaky_relu(0.2)". Default parameters are left out."""
        if self.parameters == _defaults(self.kind):
            return self.kind
        return f"{self.kind}({', '.join(map(repr, self.parameters))})"


def library_of(z: Any) -> Any:
    """torch for a tensor, which is what the CUDA back end computes on; otherwise NumPy."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(z, torch.Tensor) else np


def _exp(z: Any) -> Any:
    return library_of(z).exp(z)


def _tanh(z: Any) -> Any:
    return library_of(z).tanh(z)


def _sigmoid(z: Any) -> Any:
    if library_of(z) is not np:
        return z.sigmoid()
    result = -z
    with np.errstate(over="ignore"):
        np.exp(result, out=result)
    result += 1
    return np.divide(1, result, out=result)


def _sigmoid_slope(z: Any) -> Any:
    small = _exp(-abs(z))
    return small / (1 + small) ** 2


def _step(z: Any, at: float = 0.0) -> Any:
    return (z > at).astype(z.dtype) if library_of(z) is np else (z > at).to(z.dtype)


def _normal_cdf(z: Any) -> Any:
    if (library := library_of(z)) is not np:
        return library.special.ndtr(z)
    from scipy.special import ndtr

    return ndtr(z)


def _softplus(beta: float = 1.0) -> Activation:
    if beta <= 0:
        raise PylannError(f"softplus needs a beta above 0, not {beta}")

    def softplus(z: Any) -> Any:
        return z.clip(min=0) + library_of(z).log(1 + _exp(-beta * abs(z))) / beta

    return Activation(softplus, lambda z: _sigmoid(beta * z), squash=beta / 2)


def _elu(alpha: float = 1.0) -> Activation:
    return Activation(
        lambda z: z.clip(min=0) + alpha * (_exp(z.clip(max=0)) - 1),
        lambda z: library_of(z).where(z > 0, 1, alpha * _exp(z.clip(max=0))),
    )


def _silu() -> Activation:
    inflection = 2.39935728051547  # z·tanh(z/2) = 2
    return Activation(
        lambda z: z * _sigmoid(z),
        lambda z: _sigmoid(z) + z * _sigmoid_slope(z),
        inflections=(-inflection, inflection),
    )


def _gelu() -> Activation:
    return Activation(
        lambda z: z * _normal_cdf(z),
        lambda z: _normal_cdf(z) + z * _exp(-z * z / 2) / math.sqrt(2 * math.pi),
        inflections=(-math.sqrt(2), math.sqrt(2)),
    )


def _gelu_tanh() -> Activation:
    linear = 2 * math.sqrt(2 / math.pi)
    cubic = 0.044715 * linear
    inflection = 1.41850400879083

    def logit(z: Any) -> Any:
        return z * (linear + cubic * z * z)

    return Activation(
        lambda z: z * _sigmoid(logit(z)),
        lambda z: _sigmoid(logit(z)) + z * _sigmoid_slope(logit(z)) * (linear + 3 * cubic * z * z),
        inflections=(-inflection, inflection),
    )


def _leaky_relu(slope: float = 0.01) -> Activation:
    return Activation(
        lambda z: z.clip(min=0) + slope * z.clip(max=0),
        lambda z: _step(z) + slope * (1 - _step(z)),
        kinks=(0.0,),
    )


def _hardtanh(low: float = -1.0, high: float = 1.0) -> Activation:
    if low >= high:
        raise PylannError(f"hardtanh needs its low end below its high end, not {low} and {high}")
    return Activation(
        lambda z: z.clip(low, high),
        lambda z: _step(z, low) - _step(z, high),
        kinks=(low, high),
    )


_TABLE: dict[str, Callable[..., Activation]] = {
    "tanh": lambda: Activation(
        _tanh, lambda z: 4 * _sigmoid_slope(2 * z), squash=1.0, output_range=(-1.0, 1.0)
    ),
    "sigmoid": lambda: Activation(_sigmoid, _sigmoid_slope, output_range=(0.0, 1.0)),
    "softplus": _softplus,
    "elu": _elu,
    "silu": _silu,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "relu": lambda: Activation(lambda z: z.clip(min=0), _step, kinks=(0.0,)),
    "leaky_relu": _leaky_relu,
    "hardtanh": _hardtanh,
}
_ALIASES = {"logistic": "sigmoid", "swish": "silu", "leakyrelu": "leaky_relu"}
_SYNTAX = re.compile(r"([\w-]+)\s*(?:\((.*)\))?")


def _defaults(kind: str) -> tuple[float, ...]:
    return _TABLE[kind].__defaults__ or ()


def activation_named(name: str) -> Activation:
    """The activation of a name such as "tanh", "SiLU" or "hardtanh(0, 6)"."""
    if not isinstance(name, str):
        raise PylannError(f'an activation is given by its name, such as "tanh", not as {name!r}')
    return _parse(name)


@lru_cache(maxsize=256)
def _parse(name: str) -> Activation:
    match = _SYNTAX.fullmatch(name.strip().lower())
    kind = match[1].replace("-", "_") if match else ""
    kind = _ALIASES.get(kind, kind)
    if not match or kind not in _TABLE:
        raise UnsupportedModel(f"unknown activation {name!r}: choose from {', '.join(_TABLE)}")
    defaults = _defaults(kind)
    try:
        parameters = tuple(map(float, match[2].split(","))) if match[2] else defaults
    except ValueError:
        parameters = (math.nan,)
    if len(parameters) != len(defaults) or not all(map(math.isfinite, parameters)):
        raise PylannError(f"cannot read {name!r}: {kind} takes {len(defaults)} finite parameter(s)")
    return replace(_TABLE[kind](*parameters), kind=kind, parameters=parameters)
