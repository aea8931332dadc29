"""A user's data as batches for any torch module, which can be read again and in any order."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import DataLoader, Dataset, default_collate

from pylann.data.rows import Rows, open_data, sample_indices
from pylann.data.streams import is_lazy_array, is_stream, items_of
from pylann.errors import PylannError
from pylann.inputs import ANY_WIDTH
from pylann.isolation import random_state_kept
from pylann.lann.forward.general.calls import Caller
from pylann.lann.forward.general.shelf import Shelf
from pylann.wording import listed

_DATASET_ROWS = 32
_LEAST_RESAMPLED = 8


class Columns:
    """Data with all its rows at hand: one array, or a tuple or dict of them. It is cut at will."""

    is_for_a_module = True

    def __init__(
        self, parts: Any, order: np.ndarray | None = None, notes: tuple[str, ...] = ()
    ) -> None:
        self.parts, self.size, self._order, self.notes = parts, 1, order, notes
        lengths = {len(part) for part in tree_leaves(parts)}
        if len(lengths) != 1 or not (rows := lengths.pop()):
            raise PylannError("the data has no rows, or its parts differ in their number of rows")
        self.rows = rows

    def __len__(self) -> int:
        return -(-self.rows // self.size)

    def __getitem__(self, batch: int) -> Any:
        return self.take(slice(batch * self.size, (batch + 1) * self.size))

    def take(self, rows: slice | np.ndarray) -> Any:
        """Any rows, as one batch."""
        rows = rows if self._order is None else self._order[rows]

        def part_of(part: Any) -> torch.Tensor:
            return _as_tensor(part.as_given(rows) if isinstance(part, Rows) else part[rows])

        return tree_map(part_of, self.parts)

    def sample(self, rows: int) -> "Columns":
        """A fixed sample of so many rows."""
        return Columns(self.take(sample_indices(self.rows, rows)))

    def resampled(self, random: np.random.Generator) -> "Columns":
        """As many rows, drawn with replacement."""
        return Columns(self.parts, np.sort(random.integers(self.rows, size=self.rows)))


class Batches:
    """Data that came in batches of the user's own making, which may differ in shape."""

    is_for_a_module = True

    def __init__(self, items: Iterable[Any], memory: int) -> None:
        self._shelf, self._memory, self._rows = Shelf(memory), memory, list[int]()
        self._by_row = True
        for item in items:
            item = tree_map(_as_tensor, dict(item) if isinstance(item, Mapping) else item)
            tensors = list(filter(torch.is_tensor, tree_leaves(item)))
            if not any(tensor.ndim for tensor in tensors):
                raise PylannError(
                    f"a batch of the data must hold tensors or arrays, and this is {item!r:.60}"
                )
            if rows := next(len(tensor) for tensor in tensors if tensor.ndim):
                self._shelf.put(len(self._rows), item, sum(map(_bytes_of, tensors)))
                self._rows.append(rows)
                self._by_row &= all(len(tensor) == rows for tensor in tensors if tensor.ndim)
        self.rows = sum(self._rows)
        if not self.rows:
            raise PylannError("the data has no rows")

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, batch: int) -> Any:
        return self._shelf.get(batch)

    def sample(self, rows: int) -> "Batches":
        """Evenly spaced batches with about so many rows."""
        return Batches(map(self.__getitem__, spaced(len(self), rows / self.rows)), self._memory)

    def resampled(self, random: np.random.Generator) -> "Batches":
        """As many rows, drawn with replacement; or whole batches, if they cannot be cut by row."""
        if self._by_row:
            drawn = np.sort(random.integers(self.rows, size=self.rows))
            starts = np.cumsum([0, *self._rows[:-1]])
            parts = np.split(drawn, np.searchsorted(drawn, starts[1:]))
            cut = (_rows_of(self[i], part - starts[i]) for i, part in enumerate(parts))
            return Batches(cut, self._memory)
        if len(self) < _LEAST_RESAMPLED:
            raise PylannError(
                "the parts of these batches differ in length, so they are resampled batch by "
                f"batch. That takes {_LEAST_RESAMPLED} at least, and there are {len(self)}"
            )
        chosen = random.integers(len(self), size=len(self)).tolist()
        return Batches(map(self.__getitem__, chosen), self._memory)


ModelData = Columns | Batches


def spaced(count: int, share: float) -> list[int]:
    """That share of the numbers below `count`, evenly spaced; at least one."""
    chosen = min(count, max(1, round(share * count)))
    return [int((index + 0.5) * count / chosen) for index in range(chosen)]


@contextmanager
def open_data_for(
    model: torch.nn.Module, data: Any, names: Sequence[str] | None, memory: int
) -> Iterator[ModelData]:
    """`data` as batches for `model`. A table is matched with `names`, or with its arguments."""
    arguments = Caller.of(model).inputs
    names = names or Caller.of(model).columns
    if isinstance(data, str | os.PathLike) and (arrays := arrays_called(data, *arguments)):
        data = arrays
    if isinstance(data, Columns | Batches):
        yield data
    elif isinstance(data, Mapping):
        yield Columns({key: _sliceable(part) for key, part in data.items()})
    elif isinstance(data, tuple) and all(hasattr(part, "shape") for part in data):
        yield Columns(tuple(map(_sliceable, data)))
    elif torch.is_tensor(data) or is_lazy_array(data):
        yield Columns(_sliceable(data))
    elif is_stream(data) and not isinstance(data, Rows):
        with random_state_kept(data):
            batches = Batches(_batches_of(data), memory // 4)
        yield batches
    else:
        with open_data(data, ANY_WIDTH, names, memory // 2) as rows:
            yield Columns(replace(rows, dtype=np.dtype(np.float32)))


def arrays_called(
    path: Any, required: Sequence[str], optional: Sequence[str] = ()
) -> Columns | None:
    """The arrays of an .npz file, if it has several of a model's arguments and all it requires."""
    if not os.fspath(path).lower().endswith(".npz"):
        return None
    from pylann.data.files import DataFile
    from pylann.limits import reading

    with reading(os.fspath(path), "a file of data"), np.load(path) as archive:
        arguments = [*required, *(name for name in optional if name in archive)]
        if len(arguments) < 2 or not set(arguments) <= set(archive):
            return None
        others = [name for name in archive if name not in arguments]
    found = {}
    for name in arguments:
        with open_data(DataFile(os.fspath(path), name), ANY_WIDTH, None, 0) as rows:
            found[name] = np.array(rows.source)
    notes = (f"arrays left out, as no input of the model: {listed(others)}",) if others else ()
    return Columns(found, notes=notes)


def _batches_of(data: Any) -> Iterator[Any]:
    """A Dataset holds single rows, which are joined while they have one shape."""
    if isinstance(data, DataLoader) or not isinstance(data, Dataset):
        yield from items_of(data)
        return
    waiting: list[Any] = []
    rows = data if isinstance(data, Iterable) else map(data.__getitem__, range(len(data)))  # type: ignore[arg-type]
    for row in rows:
        if waiting and (len(waiting) == _DATASET_ROWS or _shapes(row) != _shapes(waiting[0])):
            yield default_collate(waiting)
            waiting = []
        waiting.append(row)
    if waiting:
        yield default_collate(waiting)


def _rows_of(batch: Any, rows: np.ndarray) -> Any:
    chosen = torch.from_numpy(rows)
    return tree_map(
        lambda part: (
            part.index_select(0, chosen.to(part.device))
            if torch.is_tensor(part) and part.ndim
            else part
        ),
        batch,
    )


def _bytes_of(tensor: torch.Tensor) -> int:
    if tensor.layout == torch.strided:
        return tensor.nbytes
    return tensor._nnz() * (tensor.itemsize + 8 * tensor.ndim)


def _shapes(row: Any) -> list[Any]:
    return [getattr(leaf, "shape", None) for leaf in tree_leaves(row)]


def _sliceable(part: Any) -> Any:
    if torch.is_tensor(part) or is_lazy_array(part):
        return part.tocsr() if hasattr(part, "tocsr") else part
    try:
        array = np.asarray(part)
    except ValueError:
        array = np.empty(0, object)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise PylannError(
            "each part of the data must be a regular array of numbers, with a row for each "
            "example: pad rows of differing length, or pass them in batches"
        )
    return array


def _as_tensor(value: Any) -> Any:
    """An own copy, since a loader may use its buffers again and a model may change its input."""
    value = value.toarray() if hasattr(value, "toarray") else value
    if torch.is_tensor(value):
        with torch.inference_mode(False):
            return value.detach().clone()
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    return value
