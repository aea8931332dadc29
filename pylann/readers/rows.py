"""Users' data, as rows that can be read again and in any order."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from pylann.errors import PylannError
from pylann.network import Network, real_array, shaped_as_rows

DEFAULT_MEMORY = 512 * 2**20


@dataclass(frozen=True)
class Rows:
    """At least one row of a network's inputs. Any thread may read them.

    Attributes:
        source: an array with rows along its first axis, of any real type and layout.
        dtype: the type of float that the network computes in.
        held_bytes: the part of the caller's `memory` that these rows take up.
    """

    source: np.ndarray
    dtype: np.dtype
    held_bytes: int = 0

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, which: slice | np.ndarray) -> np.ndarray:
        """A (rows, inputs) matrix that BLAS can take. It may hold NaN: see `require_finite`."""
        block = self.source[which]
        with np.errstate(over="ignore"):
            return np.require(block, self.dtype, "CAE").reshape(len(block), -1)

    def require_finite(self, chunk: slice) -> None:
        """Raise an error that names the first row of `chunk` with NaN or infinity."""
        bad = np.flatnonzero(~np.isfinite(self[chunk]).all(axis=1))
        if len(bad):
            raise PylannError(
                f"row {chunk.start + bad[0]} of the data (counting from 0) has NaN, infinity "
                f"or a value too large for {self.dtype}"
            )


@contextmanager
def open_rows(data: Any, network: Network, memory: int = DEFAULT_MEMORY) -> Iterator[Rows]:
    """The rows of `data` as inputs to `network`. `Rows` pass through as they are."""
    if isinstance(data, Rows):
        yield data
        return
    array = real_array(data, "the data")
    if array.size == 0:
        raise PylannError("the data has no rows")
    yield Rows(shaped_as_rows(array, network.widths[0]), network.dtype)
