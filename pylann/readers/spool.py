"""Keeping data that can be read only once: in memory while it fits, else in a temporary file."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

Held = tuple[np.ndarray, int]  # An array, and how many bytes of memory it takes up.


@contextmanager
def spooled(blocks: Iterable[Any], memory: int) -> Iterator[Held]:
    """The bytes of contiguous `blocks` as one array, and how many of them are held in memory."""
    held = bytearray()
    file = None
    with ExitStack() as cleanup:
        for piece in blocks:
            block = memoryview(piece)
            if file is None and len(held) + block.nbytes > memory:
                import tempfile

                # It has no name, so it is gone even if the process is killed.
                file = cleanup.enter_context(tempfile.TemporaryFile(prefix="pylann-"))
                file.write(held)
                held = bytearray()
            if file is None:
                held += block
            else:
                file.write(block)
        if file is None:
            yield np.frombuffer(held, np.uint8), len(held)
        else:
            file.flush()
            yield np.asarray(np.memmap(file, np.uint8, "r")), 0


@contextmanager
def as_matrix(
    blocks: Iterator[np.ndarray], width: int, dtype: np.dtype, memory: int
) -> Iterator[Held]:
    """Blocks of rows as one (rows, width) matrix, on disk if it is over `memory`."""

    def packed(block: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(block, dtype)

    with spooled(map(packed, blocks), memory) as (raw, held):
        yield raw.view(dtype).reshape(-1, width), held
