"""Arrays on one GPU, as torch tensors. All work goes to the calling thread's current stream."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from pylann.errors import PylannError
from pylann.kernels.arrays import Array, Arrays
from pylann.kernels.cuda.packing import packed_on_device
from pylann.kernels.cuda.precision import without_tf32
from pylann.kernels.threads import Result

_DLPACK_CUDA = 2
_verdicts: ContextVar[list[Array] | None] = ContextVar("verdicts", default=None)


class Gpu(Arrays):
    """A device, with the extension that holds its kernels. Only `get` and `fetch` wait for it."""

    library = torch
    scale, least_tasks, task_words = 32, 1, 2**26  # One launch takes the largest truth table.

    def __init__(self, extension: ModuleType, device: torch.device, architecture: str) -> None:
        self.extension, self.device, self.architecture = extension, device, architecture

    @contextmanager
    def in_use(self, products: bool = True) -> Iterator[None]:
        try:
            with torch.autocast(self.device.type, enabled=False):
                yield
        except RuntimeError as error:
            _report_lack_of_memory(error)
            raise

    def run(self, task: Callable[[int, int], Result], count: int, threads: int) -> list[Result]:
        """All tasks are queued before the host waits for any of their checks."""
        verdicts: list[Array] = []
        outside = _verdicts.set(verdicts)
        try:
            results = super().run(task, count, 1)
        finally:
            _verdicts.reset(outside)
        if verdicts and not self.get(torch.stack(verdicts).all()):
            super().run(task, count, 1)  # Now each check waits, and one will raise.
        return results

    def run_then(
        self, task: Callable[..., Any], finish: Callable[..., Result], count: int, threads: int
    ) -> list[Result]:
        found = self.run(task, count, threads)
        return self.run(lambda index, _: finish(index, *map(self.get, found[index])), count, 1)

    def holds(self, verdict: Any) -> bool:
        if (verdicts := _verdicts.get()) is None:
            return bool(self.get(verdict))
        verdicts.append(verdict)
        return True

    def threads(self, wanted: int) -> int:
        return 1  # Another thread would be on another stream.

    def stream(self) -> int:
        return torch.cuda.current_stream(self.device).cuda_stream

    def empty(self, shape: Any, dtype: Any) -> Array:
        try:
            return torch.empty(shape, dtype=_torch_type(dtype), device=self.device)
        except RuntimeError as error:
            _report_lack_of_memory(error)
            raise

    def zeros(self, shape: Any, dtype: Any) -> Array:
        return self.empty(shape, dtype).zero_()

    def put(self, array: Array, dtype: Any = None) -> Array:
        if isinstance(array, torch.Tensor):
            wanted = array.dtype if dtype is None else _torch_type(dtype)
            return array.to(self.device, wanted).contiguous()
        array = super().put(array, dtype)
        tensor = self.empty(array.shape, array.dtype)
        self._call("send", array, tensor)
        return tensor

    def get(self, array: Array) -> Any:
        if not isinstance(array, torch.Tensor):
            return array
        array = array.float() if array.dtype == torch.bfloat16 else array
        host = np.empty(array.shape, str(array.dtype).removeprefix("torch."))
        self.fetch(self.put(array), host)
        return host

    def fetch(self, tensor: Array, host: np.ndarray) -> None:
        """Copy a tensor into its twin on the host, once all that is queued has been done."""
        self._call("fetch", tensor, host)

    def on_device(self, data: Any) -> Array | None:
        if not isinstance(data, torch.Tensor):
            if not hasattr(data, "__dlpack__") or data.__dlpack_device__()[0] != _DLPACK_CUDA:
                return None
            if any(stride < 0 for stride in getattr(data, "strides", ())):
                data = data.copy()  # torch has no reversed views.
            data = torch.from_dlpack(data)  # The current stream now waits for the array's own.
        plain = data.layout == torch.strided and not (data.is_complex() or data.is_quantized)
        return data.detach() if data.is_cuda and plain and data.numel() else None

    def take(self, array: Array, rows: slice | np.ndarray) -> Array:
        if isinstance(rows, slice) or isinstance(array, np.ndarray):
            return array[rows]
        # On a GPU, torch cannot gather unsigned integers of more than a byte.
        signed = array.view(getattr(torch, f"int{8 * array.itemsize}"))
        return signed[self.put(rows).to(array.device)].view(array.dtype)

    def matrix(self, block: Array, rounded_to: str | None, dtype: Any) -> Array:
        if isinstance(block, np.ndarray):
            return self.put(super().matrix(block, rounded_to, dtype))
        block = block.to(getattr(torch, rounded_to)) if rounded_to else block
        return self.put(block, dtype).reshape(len(block), -1)

    def columns(self, table: Array, some: slice, dtype: Any) -> tuple[Array, int]:
        if isinstance(table, np.ndarray):  # No more than these columns is sent.
            return np.require(table[:, some], dtype, ("C", "A")), 0
        return self.put(table[:, some], dtype), 0

    def changing_rows(self, table: Array) -> None:
        return None  # The host would have to wait for the answer.

    def packed_truth_values(self, values: Any, axis: int) -> tuple[Array, int, Any] | None:
        return packed_on_device(self, values, axis)

    def affine(self, weights: Array, values: Array, bias: Array, out: Array | None) -> Array:
        with without_tf32():
            return torch.mm(weights, values, out=out).add_(bias)

    def count_in_rows(self, mask: Array) -> Array:
        return mask.sum(axis=1)

    def sorted_columns(self, table: Array) -> Array:
        return self.put(self.put(table).T, np.float64).sort().values

    def launch(self, kernel: str, *arguments: Any, written: Sequence[Array] = ()) -> None:
        """Queue a kernel. Host arrays are sent first, and those in `written` are fetched after."""
        sent = {id(each): self.put(each) for each in arguments if isinstance(each, np.ndarray)}
        self._call(kernel, *(sent.get(id(each), each) for each in arguments))
        for array in written:
            if id(array) in sent:
                self.fetch(sent[id(array)], array)

    def _call(self, method: str, *arguments: Any) -> None:
        # torch reuses freed memory only later in the same stream, so none need outlive this call.
        exported = [to_dlpack(a) if isinstance(a, torch.Tensor) else a for a in arguments]
        try:
            queue = self.extension.Queue(self.device.index or 0, self.stream(), self._scratch)
            getattr(queue, method)(*exported)
        except RuntimeError as error:
            _report_lack_of_memory(error)
            raise PylannError(f"CUDA failed in {method}: {error}") from error

    def _scratch(self, size: int) -> Any:
        return to_dlpack(self.empty(size, np.uint8))


@cache
def _torch_type(dtype: Any) -> torch.dtype:
    """torch does little with uint64, and the kernels take int64 for it."""
    return getattr(torch, np.dtype(dtype).name.replace("uint64", "int64"))


def _report_lack_of_memory(error: RuntimeError) -> None:
    """torch's allocator, the CUDA runtime and cuBLAS each have an error of their own for it."""
    if "out of memory" in str(error) or "CUBLAS_STATUS_ALLOC_FAILED" in str(error):
        raise PylannError(
            'the GPU is out of memory: free some, keep the data on the host, or use backend="cpp"'
        ) from error
