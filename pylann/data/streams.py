"""Data that comes in pieces: loaders, data sets, generators, and arrays that stay on disk."""

import copy
import math
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from pylann.columns import Opened
from pylann.data.spool import as_matrix
from pylann.errors import PylannError
from pylann.frames import by_name, frame_rows
from pylann.inputs import real_array, require_same_axes, shaped_as_rows
from pylann.isolation import random_state_kept
from pylann.network import row_chunks

INPUT_KEYS = ("x", "input", "inputs", "features", "image", "images", "pixel_values", "obs", "data")
TARGET_KEYS = ("y", "label", "labels", "target", "targets", "id", "idx", "index", "weight")


def is_stream(data: Any) -> bool:
    """Whether `data` is to be read piece by piece, rather than taken as one array."""
    if isinstance(data, list | tuple):
        first = data[0] if data else None
        if isinstance(first, list | tuple) and first:
            first = first[0]
        return isinstance(first, Mapping) or len(getattr(first, "shape", ())) > 0
    if is_lazy_array(data):
        return True
    if hasattr(data, "__array__") or isinstance(data, str | bytes | range | memoryview):
        return False
    return isinstance(data, Iterable) or hasattr(data, "__getitem__")


@contextmanager
def open_stream(
    data: Any, inputs: int, names: Sequence[str] | None, memory: int
) -> Iterator[Opened]:
    """One pass over `data`, kept in the type and shape of its first batch."""
    with random_state_kept(data), closing(_batches(data, inputs, names)) as batches:
        first = next(batches, Opened(np.empty((0, inputs))))
        shape, dtype, others = first.array.shape[1:], first.array.dtype, []

        def alike(any_type: bool) -> Iterator[np.ndarray]:
            for batch in batches:
                require_same_axes(shape, batch.array.shape[1:])
                if batch.array.dtype != dtype and not any_type:
                    others.append(batch.array)
                    return
                yield batch.array

        with ExitStack() as on_failure:
            blocks = chain([first.array], alike(any_type=False))
            array, held = on_failure.enter_context(as_matrix(blocks, inputs, dtype, memory))
            if others:  # float64 holds them all.
                done = (array[chunk] for chunk in row_chunks(len(array), inputs))
                blocks = chain(done, others, alike(any_type=True))
                wider = as_matrix(blocks, inputs, np.dtype(np.float64), memory - held)
                array, more = on_failure.enter_context(wider)
                held += more
            cleanup = on_failure.pop_all()
    with cleanup:
        yield replace(first, array=array.reshape(-1, *shape), held_bytes=held)


def _batches(data: Any, inputs: int, names: Sequence[str] | None) -> Generator[Opened, None, None]:
    """Arrays with rows along their first axis. DataFrames are matched with the first by name."""
    loader = _is_torch(data, "DataLoader")
    from_torch = loader or _is_torch(data, "Dataset")
    if isinstance(data, tuple) and len(data) == 2 and _is_batch(data[0], inputs):
        raise PylannError("the data looks like (x, y): pass x alone")
    collated = loader and data.collate_fn is sys.modules["torch.utils.data"].default_collate
    for number, item in enumerate(items_of(data)):
        if collated and isinstance(item, list | tuple) and isinstance(item[0], list | tuple):
            item = (item[0],)
        x = _input_of(item, inputs, from_torch)
        if isinstance(x, list | tuple) and x is not item:
            if collated:
                x = _stacked(x)
            elif not number and _is_square_of_tensors(x, inputs):
                raise PylannError(
                    f"a batch is a list of {inputs} tensors of {inputs} numbers, which may be its "
                    "rows or its columns: pass the DataLoader itself, or stack them into one tensor"
                )
        batch = Opened(x)
        if hasattr(batch.array, "columns"):
            batch = frame_rows(batch.array, inputs, names)
            names = batch.columns or names
        x = real_array(by_name(batch.array, names), "the data")
        if x.size == inputs and not (loader and data.batch_sampler is not None):
            x = x if x.ndim > 1 and len(x) == 1 else x.reshape(1, *x.shape or (1,))
        elif loader and x.ndim == 1:  # A batch of single numbers is never one row.
            x = x[:, np.newaxis]
        if x.size:
            yield Opened(shaped_as_rows(x, inputs), 0, batch.columns, batch.notes)


def _stacked(collated: Any) -> np.ndarray:
    """A batch of lists, which torch turns into a list with one tensor for each place."""
    if not isinstance(collated, list | tuple):
        return real_array(collated, "the data")
    return real_array([_stacked(part) for part in collated], "the data").swapaxes(0, 1)


def _is_square_of_tensors(parts: Sequence[Any], inputs: int) -> bool:
    square = len(parts) == inputs > 1
    return square and all(hasattr(part, "detach") and part.shape == (inputs,) for part in parts)


def _is_torch(data: Any, kind: str) -> bool:
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(data, getattr(module, kind))


def is_lazy_array(data: Any) -> bool:
    """An array that is dense, or in memory, only a slice at a time."""
    package = type(data).__module__.partition(".")[0]
    return hasattr(data, "tocsr") or (
        package in ("h5py", "zarr", "dask") and hasattr(data, "dtype")
    )


def _is_batch(value: Any, inputs: int) -> bool:
    return math.prod(getattr(value, "shape", ())) > inputs


def items_of(data: Any) -> Iterable[Any]:
    """What a stream yields. A loader that is in the middle of an epoch is not disturbed."""
    if is_lazy_array(data):
        sparse = hasattr(data, "tocsr")
        data = data.tocsr() if sparse else data
        chunks = row_chunks(data.shape[0], max(1, math.prod(data.shape[1:])))
        return (data[chunk].toarray() if sparse else data[chunk] for chunk in chunks)
    if _is_torch(data, "DataLoader"):
        # A copy with workers of its own: persistent ones may be in the middle of an epoch.
        data = copy.copy(data)
        vars(data).update(_iterator=None, persistent_workers=False)
    elif type(data).__name__ == "TensorDataset" and _is_torch(data, "TensorDataset"):
        x = data.tensors[0]
        return (x[chunk] for chunk in row_chunks(len(x), max(1, math.prod(x.shape[1:]))))
    elif not isinstance(data, Iterable) and hasattr(data, "__len__"):
        return map(data.__getitem__, range(len(data)))  # It may never raise IndexError.
    return data


def _input_of(item: Any, inputs: int, from_torch: bool) -> Any:
    """The x of `x`, `(x, y)` or a dict. torch makes [x, y] of a pair; else a list may be rows."""
    if isinstance(item, Mapping):
        return item[_input_key(item, inputs)]
    if not isinstance(item, list | tuple) or not item:
        return item
    first = item[0]
    if isinstance(first, Mapping):
        return first[_input_key(first, inputs)]
    is_pair = len(item) == 2 and (from_torch or isinstance(item, tuple))
    if np.ndim(first) == 0:  # A row of numbers, unless it is (x, y) for one input.
        return first if inputs == 1 and is_pair else item
    if isinstance(item, tuple):
        return first
    if all(isinstance(row, list) for row in item):
        return item
    return item if not from_torch and all(np.shape(row) == (inputs,) for row in item) else first


def _input_key(item: Mapping[Any, Any], inputs: int) -> Any:
    keys = [key for key in item if str(key).lower() in INPUT_KEYS]
    others = [] if keys else [key for key in item if str(key).lower() not in TARGET_KEYS]
    shapes = {key: np.shape(item[key]) for key in others}
    for row_axes in (slice(1, None), slice(None)):
        keys = keys or [key for key in shapes if math.prod(shapes[key][row_axes]) == inputs]
    if len(keys) != 1:
        raise PylannError(
            f"cannot tell which of {list(item)} holds the {inputs} input(s): "
            "pass (batch[key] for batch in data)"
        )
    return keys[0]
