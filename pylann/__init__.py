"""Measure how complex a neural network or a Boolean function is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pylann.errors import PylannError, ToleranceNotReached, UnsupportedModel
from pylann.version import __version__

if TYPE_CHECKING:
    from pylann.kernels import backends
    from pylann.lann.ablation import Ablation, ablation
    from pylann.lann.construction import build, complexity
    from pylann.lann.curve import ToleranceCurve, suggest_tolerance, tolerance_curve
    from pylann.lann.density import kde
    from pylann.lann.propagation import ErrorPropagation, error_propagation
    from pylann.lann.result import LANN, load
    from pylann.lann.tangents import next_tangent_point
    from pylann.network import Network
    from pylann.readers.box import sample_box
    from pylann.readers.models import as_network

__all__ = [
    "LANN",
    "Ablation",
    "ErrorPropagation",
    "Network",
    "PylannError",
    "ToleranceCurve",
    "ToleranceNotReached",
    "UnsupportedModel",
    "__version__",
    "ablation",
    "as_network",
    "backends",
    "build",
    "complexity",
    "error_propagation",
    "kde",
    "load",
    "next_tangent_point",
    "sample_box",
    "suggest_tolerance",
    "tolerance_curve",
]

# Each name loads on first use, so that a program or command pays only for what it calls.
_HOMES = {
    "kernels": ("backends",),
    "lann.ablation": ("Ablation", "ablation"),
    "lann.construction": ("build", "complexity"),
    "lann.curve": ("ToleranceCurve", "suggest_tolerance", "tolerance_curve"),
    "lann.density": ("kde",),
    "lann.propagation": ("ErrorPropagation", "error_propagation"),
    "lann.result": ("LANN", "load"),
    "lann.tangents": ("next_tangent_point",),
    "network": ("Network",),
    "readers.box": ("sample_box",),
    "readers.models": ("as_network",),
}


def _load(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"pylann.{module}"), name)
            return globals()[name]
    if name in ("boolean", "dropin", "plot", "training"):
        return import_module(f"pylann.{name}")
    raise AttributeError(f"module 'pylann' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Type checkers should still report a misspelt name.
    __getattr__ = _load
