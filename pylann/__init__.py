"""Measure how complex a neural network or a Boolean function is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pylann.errors import PylannError, ToleranceNotReached, UnsupportedModel
from pylann.version import __version__

if TYPE_CHECKING:
    from pylann.data.box import sample_box
    from pylann.kernels import backends
    from pylann.lann.analysis.ablation import Ablation, ablation
    from pylann.lann.analysis.bootstrap import Bootstrap, bootstrap
    from pylann.lann.analysis.propagation import ErrorPropagation, error_propagation
    from pylann.lann.analysis.tolerance import ToleranceCurve, suggest_tolerance, tolerance_curve
    from pylann.lann.build import build, complexity
    from pylann.lann.certified import build_certified
    from pylann.lann.refine.density import kde
    from pylann.lann.refine.tangents import next_tangent_point
    from pylann.lann.result import LANN, load
    from pylann.lann.verify.certificate import Certificate, OutputRange
    from pylann.lann.verify.proofs import output_range
    from pylann.models.dispatch import as_network
    from pylann.network import Network

__all__ = [
    "LANN",
    "Ablation",
    "Bootstrap",
    "Certificate",
    "ErrorPropagation",
    "Network",
    "OutputRange",
    "PylannError",
    "ToleranceCurve",
    "ToleranceNotReached",
    "UnsupportedModel",
    "__version__",
    "ablation",
    "as_network",
    "backends",
    "bootstrap",
    "build",
    "build_certified",
    "complexity",
    "error_propagation",
    "kde",
    "load",
    "next_tangent_point",
    "output_range",
    "sample_box",
    "suggest_tolerance",
    "tolerance_curve",
]

# Each name loads on first use, so that a program or command pays only for what it calls.
_HOMES = {
    "kernels": ("backends",),
    "lann.analysis.ablation": ("Ablation", "ablation"),
    "lann.analysis.bootstrap": ("Bootstrap", "bootstrap"),
    "lann.build": ("build", "complexity"),
    "lann.analysis.tolerance": ("ToleranceCurve", "suggest_tolerance", "tolerance_curve"),
    "lann.refine.density": ("kde",),
    "lann.analysis.propagation": ("ErrorPropagation", "error_propagation"),
    "lann.result": ("LANN", "load"),
    "lann.refine.tangents": ("next_tangent_point",),
    "lann.verify.certificate": ("Certificate", "OutputRange"),
    "lann.verify.proofs": ("output_range",),
    "lann.certified": ("build_certified",),
    "network": ("Network",),
    "data.box": ("sample_box",),
    "models.dispatch": ("as_network",),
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
