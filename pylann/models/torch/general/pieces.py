"""A table of piecewise-linear functions (Eq. 3) as a torch module."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor

# The values that a thread takes at a time, which keeps the bisection's many temporaries small. With
# fewer, torch's threads wait for each other too often on a busy machine.
_CHUNK = 2**20


class Pieces(torch.nn.Module):
    """One piecewise-linear function for each channel, or one for all, in plain torch operations.

    Args:
        starts, lines: function v has the pieces `lines[starts[v]:starts[v + 1]]`, each a lower
            breakpoint, a slope and an intercept. A piece includes its upper breakpoint.

    Attributes:
        lower, slopes, intercepts: buffers of (functions, width), where the width is a power of two
            and the spare pieces begin at +∞. They never have less precision than float32.
    """

    lower: Tensor
    slopes: Tensor
    intercepts: Tensor

    def __init__(self, starts: np.ndarray, lines: np.ndarray) -> None:
        super().__init__()
        sizes = np.diff(starts)
        self.functions, self.width = len(sizes), 1 << (int(sizes.max()) - 1).bit_length()
        is_used = np.arange(self.width) < sizes[:, np.newaxis]
        for column, name in enumerate(("lower", "slopes", "intercepts")):
            table = np.full(is_used.shape, np.inf if name == "lower" else 0.0)
            table[is_used] = lines[starts[0] : starts[-1], column]
            self.register_buffer(name, torch.from_numpy(table))

    def forward(self, z: Tensor, axis: int | None = -1) -> Tensor:
        """Apply function v to channel v along `axis`, which a single function does not need."""
        if _is_eager_on_cpu(z) and z.numel() > 2 * (size := _CHUNK * torch.get_num_threads()):
            rows_are_channels = self.functions > 1 and axis is not None and axis % z.dim() == 0
            if len(z) > 1 and not rows_are_channels:
                chunks = z.split(max(1, size * len(z) // z.numel()))
                return torch.cat([self._evaluate(chunk, axis) for chunk in chunks])
        return self._evaluate(z, axis)

    def _evaluate(self, z: Tensor, axis: int | None) -> Tensor:
        x = z.to(torch.promote_types(z.dtype, torch.float32))
        tables = self.lower, self.slopes, self.intercepts
        lower, slopes, intercepts = (table.to(x.dtype).flatten() for table in tables)
        piece = torch.arange(self.functions, dtype=torch.int32, device=z.device) * self.width
        if self.functions == 1:
            piece = piece[0]
        elif axis is None:
            raise ValueError(f"{self.functions} functions need an axis of channels")
        else:
            piece = piece.reshape([-1] + [1] * (z.dim() - 1 - axis % z.dim()))
        step = self.width // 2
        while step:  # A bisection, since ONNX has no searchsorted.
            piece = piece + (x > _at(lower[step:], piece)).to(torch.int32) * step
            step //= 2
        return (_at(slopes, piece) * x + _at(intercepts, piece)).to(z.dtype)

    def extra_repr(self) -> str:
        return f"functions={self.functions}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def convert(table: Tensor) -> Tensor:
            moved = fn(table)
            return table.to(moved.device, torch.float32) if moved.itemsize < 4 else moved

        return super()._apply(convert, recurse)


def _is_eager_on_cpu(z: Tensor) -> bool:
    """A recorded graph must not depend on the size of the batch that it was recorded with."""
    is_recording = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not is_recording and type(z) is Tensor and z.device.type == "cpu"


def _at(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index.reshape(-1)).reshape(index.shape)
