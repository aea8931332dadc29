"""The kernels' protocol, on a GPU.

Any array may be on the GPU or on the host. A call returns without waiting unless it has to write
to a host array, and so what the protocol returns as a float is here an array with no axes.
"""

import threading
import time
from typing import Any

import numpy as np

from pylann.kernels.arrays import Array
from pylann.kernels.cuda.gpu import Gpu
from pylann.kernels.protocol.backprop import parameter_count

# Enough blocks to fill a large GPU several times, within this many floats of weights and outputs.
_BATCH_NETWORKS, _BATCH_FLOATS = 4096, 2**25
# Training looks at its stop flag about this often.
_LAUNCH_SECONDS = 0.1
# A batch fills the GPU. Other threads prepare theirs meanwhile, and take none of its memory.
_one_batch = threading.Lock()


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

    def networks_per_batch(self, widths: np.ndarray, row_passes: int) -> int:
        parameters = parameter_count(widths)
        return max(1, min(_BATCH_NETWORKS, _BATCH_FLOATS // (parameters + 2 ** int(widths[0] + 1))))

    def train_networks(
        self,
        widths: np.ndarray,
        weights: np.ndarray,
        tables: np.ndarray,
        training: np.ndarray,
        validation: np.ndarray,
        epochs: int,
        rate: float,
        momentum: float,
        bipolar: bool,
        best_epoch: np.ndarray,
        train_error: np.ndarray,
        outputs: np.ndarray,
        stop: np.ndarray,
    ) -> None:
        """These arrays are on the host. How the epochs fall into launches changes no result."""
        gpu, results = self._gpu, (weights, best_epoch, train_error, outputs)
        with _one_batch, gpu.in_use():
            best, *found = (gpu.zeros(each.shape, each.dtype) for each in results)
            data = map(gpu.put, (tables, training, validation))
            batch = (widths.tolist(), best, *data, epochs, rate, momentum, bipolar, *found)
            least_error = gpu.zeros(len(weights), np.float64)
            state = (gpu.put(weights), gpu.zeros(weights.shape, np.float32), least_error)
            done, stride = 0, 1
            while done < epochs and not stop[0]:
                started, last = time.perf_counter(), min(done + stride, epochs)
                gpu.launch("train_epochs", *batch, *state, done + 1, last)
                gpu.get(least_error)
                fitting = int(stride * _LAUNCH_SECONDS / (time.perf_counter() - started))
                done, stride = last, max(1, min(8 * stride, fitting))
            for result, on_gpu in zip(results, (best, *found), strict=True):
                gpu.fetch(on_gpu, result)

    def _fill_last(self, kernel: str, arguments: tuple[Any, ...]) -> None:
        self._gpu.launch(kernel, *arguments, written=arguments[-1:])

    def _fill_last_and_find(self, kernel: str, arguments: tuple[Any, ...], dtype: Any) -> Array:
        on_host = isinstance(arguments[-1], np.ndarray)
        largest = np.zeros((), dtype) if on_host else self._gpu.empty((), dtype)
        self._gpu.launch(kernel, *arguments, largest, written=[arguments[-1], largest])
        return largest[()] if on_host else largest
