"""The protocol of the lann kernels."""

from typing import Protocol


class LannKernels(Protocol):
    pass
