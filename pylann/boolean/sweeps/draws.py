"""What is random in a run: its split of the rows and its first weights.

Both are read from SHAKE-128 of the run's name. That stream is fixed by a standard, unlike those of
NumPy's generators, so a run is the same on every machine and in every release. Stores rely on it.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from pylann.boolean import bits
from pylann.boolean.counts import Batch


def fingerprints(functions: Batch) -> np.ndarray:
    """(functions,) of 32 hexadecimal digits, which depend only on the inputs and known rows."""
    words, care, inputs, _ = functions
    if care is None:
        care = np.broadcast_to(bits.full_word(inputs), words.shape)
    contents = np.concatenate([words & care, care], axis=1, dtype="<u8")
    # One word with no known row in the table's second half also spells a table of fewer inputs.
    is_ambiguous = np.zeros(len(words), bool)
    if inputs <= bits.WORD_INPUTS:
        is_ambiguous = care[:, 0] >> np.uint64(1 << inputs >> 1) == 0
    digests = (
        hashlib.shake_128(content.tobytes() + (bytes([inputs]) if marked else b"")).hexdigest(16)
        for content, marked in zip(contents, is_ambiguous, strict=True)
    )
    return np.fromiter(digests, "S32", len(words))


def copy_numbers(keys: np.ndarray) -> np.ndarray:
    """For each key, how often it has occurred before."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    copies = np.empty(len(keys), np.int64)
    copies[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return copies


def shuffled_rows(runs: Sequence[str], inputs: int, care: np.ndarray | None) -> np.ndarray:
    """(runs, 2**inputs): the known rows in a random order, and then the don't-cares."""
    # A sort key is the don't-care flag, then random bits, then the row itself.
    row_mask = np.uint64((1 << inputs) - 1)
    keys = _stream(runs, "rows", 1 << inputs, "<u8") >> np.uint64(1) & ~row_mask
    keys |= np.arange(1 << inputs, dtype=np.uint64)
    if care is not None:
        keys[bits.unpack(care, inputs) == 0] |= np.uint64(1 << 63)
    keys.sort()
    return (keys & row_mask).astype(np.int32)


def first_weights(runs: Sequence[str], architecture: str, count: int, scale: float) -> np.ndarray:
    """(runs, count) of float32, uniform in ±scale."""
    weights = _stream(runs, architecture, count, "<i4").astype(np.float32)
    weights *= np.float32(scale / 2**31)
    return weights


def _stream(runs: Sequence[str], purpose: str, count: int, dtype: str) -> np.ndarray:
    size = count * np.dtype(dtype).itemsize
    streams = (hashlib.shake_128(f"{run} {purpose}".encode()).digest(size) for run in runs)
    return np.frombuffer(b"".join(streams), dtype).reshape(len(runs), count)
