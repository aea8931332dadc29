"""Measure how complex a neural network or a Boolean function is."""

from pylann.errors import PylannError, ToleranceNotReached, UnsupportedModel
from pylann.kernels import backends
from pylann.network import Network
from pylann.readers.models import as_network
from pylann.version import __version__

__all__ = [
    "Network",
    "PylannError",
    "ToleranceNotReached",
    "UnsupportedModel",
    "__version__",
    "as_network",
    "backends",
]
