"""The protocol of the hamming kernels."""

from typing import Protocol


class HammingKernels(Protocol):
    pass
