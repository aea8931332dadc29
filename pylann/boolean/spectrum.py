"""Pairs of rows at every Hamming distance, from a table's Walsh spectrum.

Let g be +1, -1 and 0 on the rows that are 0, 1 and unknown, and W[k] the sum of its squared Walsh
coefficients of weight k. By the MacWilliams identity, the agreeing pairs at distance d outnumber
the differing ones by the sum of K_d(k) W[k] / 2**(N + 1), where K is the Krawtchouk polynomial.
The work is N 2**N, whatever d is. The transform within a word is one popcount a coefficient,
and across words it is matrix products, on integers that floats hold exactly.
"""

from functools import cache
from math import comb

import numpy as np

from pylann.boolean import bits
from pylann.boolean.counts import Batch
from pylann.kernels import run_tasks, single_threaded_blas

# A task has 2**16 coefficients, which stay in cache.
_TASK_BITS = 16
_FLOAT32_BITS, _FLOAT64_BITS = 24, 53
# With more inputs, the Krawtchouk sums may overflow int64.
_INT64_INPUTS = 20


def pairs_by_distance(batch: Batch, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The differing and the known pairs, at distances 1 to N, each (functions, N) integers."""
    words, care, inputs, _ = batch
    krawtchouk = _krawtchouk(inputs)

    def surplus(signs: np.ndarray) -> np.ndarray:
        return _energies(signs, care, inputs, threads) @ krawtchouk >> (inputs + 1)

    with single_threaded_blas():
        if care is None:
            known = np.broadcast_to(krawtchouk[0] << inputs >> 1, (len(words), inputs))
        else:
            known = surplus(np.broadcast_to(np.uint64(0), words.shape))
        return (known - surplus(words)) >> 1, known


def _energies(words: np.ndarray, care: np.ndarray | None, inputs: int, threads: int) -> np.ndarray:
    """W, as (functions, N + 1)."""
    energies = np.zeros((len(words), inputs + 1), np.int64 if inputs <= _INT64_INPUTS else object)
    if words.shape[1] > 1 << _TASK_BITS:
        for function, out in enumerate(energies):
            _add_long(words[function], None if care is None else care[function], out, threads)
        return energies
    patterns = _patterns(inputs).reshape(1 << max(inputs - _TASK_BITS, 0), -1, 1)
    height = 1 << max(_TASK_BITS - inputs, 0)
    tasks = [(top, part) for top in range(0, len(words), height) for part in range(len(patterns))]

    def weigh(task: int, worker: int) -> np.ndarray:
        top, part = tasks[task]
        cared = None if care is None else care[top : top + height, None]
        sums = _word_sums(words[top : top + height, None], cared, patterns[part], inputs)
        return _weigh_squares(_transform(sums, words.shape[1], 1).reshape(len(sums), -1))

    for (top, part), found in zip(tasks, run_tasks(weigh, len(tasks), threads), strict=True):
        energies[top : top + height, part.bit_count() :][:, : found.shape[1]] += found
    return energies


def _add_long(words: np.ndarray, care: np.ndarray | None, out: np.ndarray, threads: int) -> None:
    """Add W of one long table to `out`, a 64th of its spectrum at a time: rows, then columns."""
    inputs, length = len(out) - 1, 1 << _TASK_BITS
    height = len(words) // length
    width = length // height
    dtype = np.float32 if inputs <= _FLOAT32_BITS else np.float64
    halfway = np.empty((height, length), np.float32)

    def weigh_columns(part: int, worker: int) -> np.ndarray:
        columns = halfway[:, part * width : (part + 1) * width].astype(dtype)
        return _weigh_squares(_transform(columns, height, width).reshape(1, -1))[0]

    for number, pattern in enumerate(_patterns(inputs)):

        def transform_row(row: int, worker: int, pattern: np.ndarray = pattern) -> None:
            span = slice(row * length, (row + 1) * length)
            sums = _word_sums(words[span], None if care is None else care[span], pattern, inputs)
            halfway[row] = _transform(sums, length, 1).ravel()

        run_tasks(transform_row, height, threads)
        for part, found in enumerate(run_tasks(weigh_columns, height, threads)):
            out[number.bit_count() + part.bit_count() :][: len(found)] += found


def _word_sums(
    words: np.ndarray, care: np.ndarray | None, patterns: np.ndarray, inputs: int
) -> np.ndarray:
    """The sum over each word's rows of g times a Walsh function."""
    flipped = words ^ patterns
    if care is not None:
        flipped &= care
    known = np.bitwise_count(bits.full_word(inputs) if care is None else care)
    negative = np.bitwise_count(flipped)
    return (known - negative - negative).view(np.int8).astype(np.float32)


def _transform(values: np.ndarray, length: int, stride: int) -> np.ndarray:
    """The Walsh-Hadamard transform over `length` values that lie `stride` apart."""
    while length > 1:
        radix = length if length <= 32 else 16
        matrix = _hadamard(radix, values.dtype)
        if stride == 1:
            values = values.reshape(-1, radix) @ matrix
        else:
            values = matrix @ values.reshape(-1, radix, stride)
        length, stride = length // radix, stride * radix
    return values


def _weigh_squares(values: np.ndarray) -> np.ndarray:
    """The exact sums of squares of (functions, 2**n) integers, by the weight of their index."""
    sums = _weigh(np.square(values, dtype=np.float64))
    if sums.max() < 2**_FLOAT64_BITS:
        return sums.astype(np.int64)
    high, low = np.divmod(values.astype(np.float64), 2**16)
    parts = [_weigh(a * b).astype(np.int64) for a, b in [(high, high), (high, low), (low, low)]]
    return (parts[0].astype(object) << 32) + (parts[1].astype(object) << 17) + parts[2]


def _weigh(values: np.ndarray) -> np.ndarray:
    """(functions, 2**n) summed into (functions, n + 1) by the weight of the index."""
    functions, size = values.shape
    low = min(size, 256)
    sums = values.reshape(-1, low) @ _weights(low)
    if size == low:
        return sums
    sums = _weights(size // low).T @ sums.reshape(functions, size // low, -1)
    total = np.zeros((functions, size.bit_length()))
    for weight in range(sums.shape[1]):
        total[:, weight : weight + sums.shape[2]] += sums[:, weight]
    return total


def _odd_overlaps(size: int) -> np.ndarray:
    return np.bitwise_count(np.arange(size)[:, None] & np.arange(size)) & 1


@cache
def _hadamard(size: int, dtype: np.dtype) -> np.ndarray:
    return 1 - 2 * _odd_overlaps(size).astype(dtype)


@cache
def _patterns(inputs: int) -> np.ndarray:
    """The Walsh functions of the inputs within a word, packed."""
    return bits.pack(_odd_overlaps(1 << min(inputs, bits.WORD_INPUTS)))


@cache
def _weights(size: int) -> np.ndarray:
    """(size, log2 size + 1): a 1 at each index's weight."""
    return np.eye(size.bit_length())[np.bitwise_count(np.arange(size))]


@cache
def _krawtchouk(inputs: int) -> np.ndarray:
    """K_d(k) at [k, d - 1]."""
    table = [
        [
            sum((-1) ** j * comb(k, j) * comb(inputs - k, d - j) for j in range(d + 1))
            for d in range(1, inputs + 1)
        ]
        for k in range(inputs + 1)
    ]
    return np.array(table, np.int64 if inputs <= _INT64_INPUTS else object)
