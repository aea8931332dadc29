"""Measure how complex a neural network or a Boolean function is."""

from pylann.errors import PylannError, ToleranceNotReached, UnsupportedModel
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
from pylann.version import __version__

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
