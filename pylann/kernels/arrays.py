"""Where a back end keeps its working arrays, and the few operations that differ with that."""

from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import numpy as np

from pylann.kernels.threads import single_threaded_blas

# A NumPy array, or on a GPU a torch tensor. Drivers use only what the two have in common.
Array = Any


class Arrays:
    """NumPy arrays on the host. `pylann.kernels.cuda.gpu.Gpu` is the other kind.

    Attributes:
        library: numpy or torch, for the functions that both have.
        queued: whether work is only queued, so that reading any result means a wait for it.
        scale: how many times more work than a CPU thread it should get at once.
    """

    library: ModuleType = np
    queued = False
    scale = 1

    def in_use(self) -> AbstractContextManager[None]:
        """The context in which to compute on these arrays."""
        return single_threaded_blas()

    def threads(self, wanted: int) -> int:
        """How many threads may share these arrays."""
        return wanted

    def empty(self, shape: Any, dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, shape: Any, dtype: Any) -> Array:
        return np.zeros(shape, dtype)

    def put(self, array: Array, dtype: Any = None) -> Array:
        """`array` here and C-contiguous. It is copied only if need be."""
        return np.asarray(array, dtype, order="C")

    def get(self, array: Array) -> Any:
        """`array` on the host. It is copied only if need be."""
        return array

    def resident(self, data: Any) -> Array | None:
        """A user's array of real numbers, if it is on a GPU and can be used there."""
        return None

    def affine(self, weights: Array, values: Array, bias: Array, out: Array | None) -> Array:
        """weights @ values + bias, with `bias` a column."""
        z = np.matmul(weights, values, out=out)
        z += bias
        return z

    def count_in_rows(self, mask: Array) -> Array:
        """How many are true in each row of one chunk."""
        return mask.sum(axis=1, dtype=np.uint16)

    def sorted_columns(self, table: Array) -> Array:
        """(columns, rows) float64: a copy of each column, in ascending order."""
        columns = table.T.astype(np.float64, "C")
        columns.sort()
        return columns
