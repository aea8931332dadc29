"""The protocol of the backprop kernels."""

from typing import Protocol


class BackpropKernels(Protocol):
    pass
