"""What every back end provides.

Kernels take plain C-contiguous arrays, make no decisions, run serially and release the GIL.
Those of CUDA also take arrays that are on the GPU: see pylann/kernels/cuda/launches.py.
"""

from typing import Protocol

from pylann.kernels.protocol.backprop import BackpropKernels
from pylann.kernels.protocol.circuit import CircuitKernels
from pylann.kernels.protocol.hamming import HammingKernels
from pylann.kernels.protocol.knots import KnotKernels
from pylann.kernels.protocol.lann import LannKernels


class Kernels(LannKernels, KnotKernels, HammingKernels, CircuitKernels, BackpropKernels, Protocol):
    """All the hot loops. A back end is a module with these functions."""
