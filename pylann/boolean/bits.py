"""The layout of a packed truth table: row r is bit r % 64 of word r // 64."""

import numpy as np

from pylann.errors import PylannError

MAX_INPUTS = 32
WORD_INPUTS = 6

_STORED_WORD = np.dtype("<u8")


def require_measurable(inputs: int) -> None:
    """Refuse a table that is too large, before any memory is taken for it."""
    if inputs > MAX_INPUTS:
        raise PylannError(f"a truth table may have at most {MAX_INPUTS} inputs, not {inputs:,}")


def inputs_of(rows: int) -> int:
    """N, for a table of 2**N rows."""
    if rows < 1 or rows & (rows - 1):
        raise PylannError(f"a truth table has 2**N values for N inputs, but this has {rows:,}")
    inputs = rows.bit_length() - 1
    require_measurable(inputs)
    return inputs


def word_count(inputs: int) -> int:
    return 1 << max(inputs - WORD_INPUTS, 0)


def full_word(inputs: int) -> np.uint64:
    """A word with a 1 in each row that the table has."""
    return np.uint64((1 << (1 << min(inputs, WORD_INPUTS))) - 1)


def count_rows(words: np.ndarray) -> int:
    """The number of rows that are 1."""
    return int(np.bitwise_count(words).sum(dtype=np.int64))


def pack(bits: np.ndarray) -> np.ndarray:
    """(functions, rows) of booleans or 0/1 as (functions, words); rows is a power of two."""
    functions, rows = bits.shape
    if rows < 8:
        return np.packbits(bits, axis=1, bitorder="little").astype(np.uint64)
    packed = np.packbits(bits, bitorder="little")
    if rows < 64:
        return packed.view(f"<u{rows // 8}").astype(np.uint64)[:, None]
    return np.ndarray((functions, rows // 64), _STORED_WORD, packed)


def unpack(words: np.ndarray, inputs: int | None = None) -> np.ndarray:
    """(..., words) as (..., 2**inputs) of uint8; by default all their bits."""
    as_bytes = words.astype(_STORED_WORD, copy=False).view(np.uint8)
    return np.unpackbits(as_bytes, -1, None if inputs is None else 1 << inputs, "little")
