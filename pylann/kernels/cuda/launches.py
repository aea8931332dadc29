"""The kernels' protocol, on a GPU.

Any array may be on the GPU or on the host. A call returns without waiting unless it has to write
to a host array, and so what the protocol returns as a float is here an array with no axes.
"""

from typing import Any

import numpy as np

from pylann.kernels.arrays import Array
from pylann.kernels.cuda.gpu import Gpu


class CudaKernels:
    """It meets `Kernels`, which names and explains the arguments."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu

    def summarize_columns(self, *arguments: Any) -> None:
        self._fill_last("summarize_columns", arguments)

    def bin_columns(self, *arguments: Any) -> None:
        self._fill_last("bin_columns", arguments)

    def gaussian_sums(self, *arguments: Any) -> None:
        self._fill_last("gaussian_sums", arguments)

    def bin_neurons(self, *arguments: Any) -> Array:
        return self._fill_last_and_find("bin_neurons", arguments, np.float32)

    def spill(self, *arguments: Any) -> None:
        self._fill_last("spill", arguments)

    def next_tangents(self, *arguments: Any) -> None:
        *_, joined, _, gains = arguments
        self._gpu.launch("next_tangents", *arguments, written=[joined, gains])

    def piecewise(self, *arguments: Any) -> None:
        self._fill_last("piecewise", arguments)

    def row_errors(self, *arguments: Any) -> Array:
        return self._fill_last_and_find("row_errors", arguments, f"f{arguments[0].itemsize}")

    def count_pairs(self, *arguments: Any) -> None:
        self._fill_last("count_pairs", arguments)

    def count_flips(self, *arguments: Any) -> None:
        self._fill_last("count_flips", arguments)

    def _fill_last(self, kernel: str, arguments: tuple[Any, ...]) -> None:
        self._gpu.launch(kernel, *arguments, written=arguments[-1:])

    def _fill_last_and_find(self, kernel: str, arguments: tuple[Any, ...], dtype: Any) -> Array:
        on_host = isinstance(arguments[-1], np.ndarray)
        largest = np.zeros((), dtype) if on_host else self._gpu.empty((), dtype)
        self._gpu.launch(kernel, *arguments, largest, written=[arguments[-1], largest])
        return largest[()] if on_host else largest
