"""Users' data, as rows that can be read again and in any order."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pylann.columns import Opened
from pylann.data.streams import is_stream, open_stream
from pylann.errors import PylannError
from pylann.frames import by_name, frame_rows
from pylann.inputs import real_array, require_same_axes, shaped_as_rows
from pylann.kernels import Array, Arrays
from pylann.network import Network, row_chunks

DEFAULT_MEMORY = 512 * 2**20

_HOST = Arrays()
_SAMPLE_VALUES = 2**18
_LEAST_SAMPLE, _MOST_SAMPLE = 256, 8192
_TYPICAL_ROWS, _EXTREME_ROWS = 45, 16  # A prime number in all, which fits no wrong shape.


@dataclass(frozen=True)
class Rows:
    """At least one row of a network's inputs. Any thread may read them.

    Attributes:
        source: an array with rows along its first axis, of any real type and layout.
        dtype, rounded_to: the types of float that the network computes in, and rounds its rows to.
        held_bytes: the part of the caller's `memory` that these rows take up.
        subtract, divide: a number, or one for each input: rows are (source − subtract) / divide.
        columns: the data's names for the inputs, if it has any.
        notes: in words, what else the data's file holds.
        arrays: the back end on whose device `source` may lie.
        order: for each row, the one of `source` that stands in its place; by default itself.
    """

    source: np.ndarray
    dtype: np.dtype = field(default=np.dtype(np.float64))
    held_bytes: int = 0
    subtract: np.ndarray | None = None
    divide: np.ndarray | None = None
    rounded_to: str | None = None
    columns: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    arrays: Arrays = _HOST
    order: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, which: slice | np.ndarray) -> np.ndarray:
        """A (rows, inputs) matrix that BLAS can take. It may hold NaN: see `require_finite`."""
        return _HOST.matrix(self.as_given(which), self.rounded_to, self.dtype)

    def among(self, arrays: Arrays, which: slice | np.ndarray) -> Array:
        """The same matrix among a back end's arrays."""
        return arrays.matrix(self._taken(which), self.rounded_to, self.dtype)

    def as_given(self, which: slice | np.ndarray) -> np.ndarray:
        """Some rows in their own shape, and in their own type unless they are rescaled."""
        return self.arrays.get(self._taken(which))

    def _taken(self, which: slice | np.ndarray) -> Array:
        block = self.arrays.take(self.source, which if self.order is None else self.order[which])
        if self.subtract is None and self.divide is None:
            return block
        exact = np.promote_types(block.dtype, self.dtype)  # Rounding first could lose an offset.
        block = block.astype(exact, order="C")
        flat = block.reshape(len(block), math.prod(block.shape[1:]))
        if self.subtract is not None:
            flat -= self.subtract.astype(exact)
        if self.divide is not None:
            flat /= self.divide.astype(exact)
        return block

    def fitted_to(self, network: Network) -> Self:
        """These rows as inputs to `network`, whose number and axes they must have."""
        shaped_as_rows(self.source, network.widths[0])
        require_same_axes(network.inputs.shape, tuple(self.source.shape[1:]))
        return replace(self, dtype=network.dtype, rounded_to=network.inputs.rounded_to)

    def resampled(self, random: np.random.Generator) -> Self:
        """As many rows, drawn with replacement. Nothing is copied."""
        return replace(self, order=np.sort(random.integers(len(self), size=len(self))))

    def sample(self) -> np.ndarray:
        """The numbers of all rows, or of as many as can be looked at in a moment."""
        count = _SAMPLE_VALUES // math.prod(self.source.shape[1:])
        return sample_indices(len(self), min(max(count, _LEAST_SAMPLE), _MOST_SAMPLE))

    def typical_and_extreme(self) -> np.ndarray:
        """A few rows as given, to check a model on: some typical, and some extreme."""
        sample = self.sample()
        values = self[sample]
        self.require_finite(sample, values)
        with np.errstate(all="ignore"):
            distances = abs(values - values.mean(axis=0))
            distances = np.nan_to_num(distances / distances.mean(axis=0)).max(axis=1)
        ends = [values.argmin() // values.shape[1], values.argmax() // values.shape[1]]
        extreme = np.resize([*ends, *np.argsort(-distances)[:_EXTREME_ROWS]], _EXTREME_ROWS)
        typical = np.linspace(0, len(sample) - 1, _TYPICAL_ROWS).astype(int)
        return self.as_given(sample[np.concatenate([typical, extreme])])

    def require_finite(self, which: slice | np.ndarray, values: np.ndarray | None = None) -> None:
        """Raise an error that names the first of these rows with NaN or infinity."""
        bad = np.flatnonzero(~np.isfinite(self[which] if values is None else values).all(axis=1))
        if len(bad):
            if not isinstance(which, slice):  # An earlier one may have been passed over.
                for chunk in row_chunks(which[bad[0]] + 1, math.prod(self.source.shape[1:])):
                    self.require_finite(chunk)
                return
            raise PylannError(
                f"row {which.start + bad[0]} of the data (counting from 0) has NaN, infinity "
                f"or a value too large for {self.rounded_to or self.dtype}"
            )


def sample_indices(total: int, count: int) -> np.ndarray:
    """`count` different numbers below `total`, or all of them: ascending, and always the same."""
    if count >= total:
        return np.arange(total)
    return np.sort(np.random.default_rng(0).choice(total, count, replace=False))


@contextmanager
def open_rows(
    data: Any, network: Network, memory: int = DEFAULT_MEMORY, arrays: Arrays = _HOST
) -> Iterator[Rows]:
    """The rows of `data` as inputs to `network`."""
    with open_data(data, network.widths[0], network.inputs.names, memory, arrays) as rows:
        yield rows.fitted_to(network)


@contextmanager
def open_data(
    data: Any, inputs: int, names: Sequence[str] | None, memory: int, arrays: Arrays = _HOST
) -> Iterator[Rows]:
    """The rows of `data`, each of `inputs` values. A table's columns are matched with `names`.

    An array is used in place. What comes in pieces is read once: into half of `memory` at most,
    and else into a temporary file.
    """
    if isinstance(data, Rows):
        yield data
        return
    if (on_device := arrays.on_device(data)) is not None:
        yield Rows(shaped_as_rows(on_device, inputs), arrays=arrays)
        return
    with _open_array(data, inputs, names, memory // 2) as opened:
        array = real_array(opened.array, "the data")
        if array.size == 0:
            raise PylannError("the data has no rows")
        yield Rows(
            shaped_as_rows(array, inputs),
            held_bytes=opened.held_bytes,
            columns=opened.columns,
            notes=opened.notes,
        )


def has_columns(data: Any) -> bool:
    """Whether `data` is a table in memory: a DataFrame, or a structured array."""
    return hasattr(data, "columns") or bool(getattr(getattr(data, "dtype", None), "names", None))


def _open_array(
    data: Any, inputs: int, names: Sequence[str] | None, memory: int
) -> AbstractContextManager[Opened]:
    if isinstance(data, Mapping):
        if len(data) != 1:
            raise PylannError(f"the data has several parts: pass one of {list(data)[:20]}")
        (data,) = data.values()
    if isinstance(data, np.ndarray) and not has_columns(data):
        return nullcontext(Opened(data))
    from pylann.data.files import DataFile, open_array

    if isinstance(data, str | os.PathLike | DataFile):
        file = data if isinstance(data, DataFile) else DataFile(os.fspath(data))
        return open_array(file, inputs, names, memory)
    if has_columns(data):
        return nullcontext(frame_rows(data, inputs, names))
    data = by_name(data, names)
    return (
        open_stream(data, inputs, names, memory) if is_stream(data) else nullcontext(Opened(data))
    )
