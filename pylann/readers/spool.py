"""Keeping data that can be read only once: in memory while it fits, else in a temporary file."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

_MOST_HELD = 2**32

Held = tuple[np.ndarray, int]  # An array, and how many bytes of memory it takes up.


@contextmanager
def spooled(blocks: Iterable[Any], memory: int) -> Iterator[Held]:
    """The bytes of contiguous `blocks` as one array, and how many of them are held in memory."""
    # Pages cost nothing until they are written, and one large array gets huge ones.
    held, used = np.empty(min(memory, _MOST_HELD), np.uint8), 0
    file = None
    with ExitStack() as cleanup:
        for piece in blocks:
            block = np.frombuffer(piece, np.uint8)
            if file is None and used + len(block) > len(held):
                import tempfile

                # It has no name, so it is gone even if the process is killed.
                file = cleanup.enter_context(tempfile.TemporaryFile(prefix="pylann-"))
                file.write(held[:used].data)
                held = np.empty(0, np.uint8)
            if file is None:
                held[used : used + len(block)] = block
                used += len(block)
            else:
                file.write(block.data)
        if file is None:
            yield held[:used], used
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
