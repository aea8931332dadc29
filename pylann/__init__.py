"""Measure how complex a neural network or a Boolean function is."""

from pylann.errors import PylannError, ToleranceNotReached, UnsupportedModel
from pylann.kernels import backends
from pylann.lann.construction import build, complexity
from pylann.lann.density import kde
from pylann.lann.result import LANN, load
from pylann.lann.tangents import next_tangent_point
from pylann.network import Network
from pylann.readers.models import as_network
from pylann.version import __version__

__all__ = [
    "LANN",
    "Network",
    "PylannError",
    "ToleranceNotReached",
    "UnsupportedModel",
    "__version__",
    "as_network",
    "backends",
    "build",
    "complexity",
    "kde",
    "load",
    "next_tangent_point",
]
