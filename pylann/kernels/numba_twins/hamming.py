"""Numba twin of csrc/cpu/hamming.cpp.

Each step is one plain loop over a block of words, which LLVM vectorises. A block is part of a
large table or several small ones, so sums are kept for each word until the block is done.
"""

from typing import Any

import numpy as np
from numba import int64, uint64
from numba.extending import intrinsic

from pylann.jit import jit

__all__ = ["count_flips", "count_pairs"]

_BLOCK = 128
_WORD_INPUTS = 6
_PLANES = 6  # Enough for a tally of 32.


def _count_ones(context: Any, word: Any) -> Any:
    return int64(uint64), lambda context, builder, signature, words: builder.ctpop(words[0])


_ones: Any = intrinsic(_count_ones)


@jit()
def _lower_rows(bit: int) -> np.uint64:
    """The rows of a word whose number has a 0 at `bit`."""
    return ~np.uint64(0) // np.uint64((1 << (1 << bit)) + 1)


@jit()
def _across(table: np.ndarray, first: int, size: int, bit: int, out: np.ndarray) -> None:
    """The neighbours of a block's rows across one bit of the row's number."""
    if bit < _WORD_INPUTS:
        shift, lower = np.uint64(1 << bit), _lower_rows(bit)
        for i in range(size):
            rows = table[np.uint64(first + i)]
            out[i] = ((rows >> shift) & lower) | ((rows & lower) << shift)
        return
    step = 1 << (bit - _WORD_INPUTS)
    run = min(step, size)
    if run < 16:
        for i in range(size):
            out[i] = table[np.uint64((first + i) ^ step)]
        return
    for begin in range(0, size, run):
        source = (first + begin) ^ step
        for i in range(run):
            out[np.uint64(begin + i)] = table[np.uint64(source + i)]


@jit()
def _tally(terms: np.ndarray, count: int, size: int, planes: np.ndarray) -> int:
    """Add the first `count` terms bit by bit into `planes`, and return how many planes that fills.

    The carries of each round go after its terms, and are the terms of the next.
    """
    depth = first = 0
    while count:
        total, last, carries = planes[depth], terms[first + count - 1], first + count
        for i in range(size):
            total[i] = last[i] if count % 2 else np.uint64(0)
        for pair in range(count // 2):
            a, b = terms[first + 2 * pair], terms[first + 2 * pair + 1]
            carry = terms[carries + pair]
            for i in range(size):
                carry[i] = (a[i] & b[i]) | ((a[i] ^ b[i]) & total[i])
                total[i] ^= a[i] ^ b[i]
        depth, first, count = depth + 1, carries, count // 2
    return depth


@jit()
def _add_common(a: np.ndarray, b: np.ndarray, size: int, weight: int, sums: np.ndarray) -> None:
    for i in range(size):
        sums[i] += _ones(a[i] & b[i]) << weight


@jit()
def _add_dot(a: np.ndarray, b: np.ndarray, size: int, sums: np.ndarray) -> None:
    """Add the products of two tallies."""
    for j in range(len(a)):
        for k in range(len(b)):
            _add_common(a[j], b[k], size, j + k, sums)


@jit()
def _add_pairs(a: np.ndarray, size: int, total: np.ndarray, pairs: np.ndarray) -> None:
    """Add each number n of a tally to `total`, and n(n - 1)/2 to `pairs`."""
    for j in range(len(a)):
        plane = a[j]
        for i in range(size):
            ones = _ones(plane[i]) << j
            total[i] += ones
            pairs[i] += ((ones << j) - ones) >> 1
        for k in range(j):
            _add_common(plane, a[k], size, j + k, pairs)


@jit()
def _collect(sums: np.ndarray, first: int, size: int, words: int, totals: np.ndarray) -> None:
    """Add each word's sum to its function's total."""
    run = min(size, words)
    function = first // words
    for begin in range(0, size, run):
        total = 0
        for i in range(run):
            total += sums[np.uint64(begin + i)]
        totals[function] += total
        function += 1


@jit()
def _blocks(functions: int, words: int, start: int, stop: int) -> np.ndarray:
    """The first word of each block, in the tables laid end to end."""
    if words < _BLOCK:
        return np.arange(0, functions * (stop - start), _BLOCK)
    firsts = np.arange(functions * ((stop - start) // _BLOCK)) * _BLOCK
    return firsts + start + firsts // max(stop - start, 1) * (words - stop + start)


@jit()
def _full_pairs(values: np.ndarray, inputs: int, start: int, stop: int, counts: np.ndarray) -> None:
    functions, words = values.shape
    table = values.reshape(-1)
    terms = np.empty((2 * inputs, _BLOCK), np.uint64)
    differing = np.empty((_PLANES, _BLOCK), np.uint64)
    total, pairs = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64)
    for first in _blocks(functions, words, start, stop):
        size = min(_BLOCK, len(table) - first)
        centres = table[first:]
        for bit in range(inputs):
            term = terms[bit]
            _across(table, first, size, bit, term)
            for i in range(size):
                term[i] ^= centres[i]
        depth = _tally(terms, inputs, size, differing)
        for i in range(size):
            total[i] = pairs[i] = 0
        _add_pairs(differing[:depth], size, total, pairs)
        for i in range(size):
            pairs[i] = (inputs - 1) * total[i] - 2 * pairs[i]  # s (N - s), from s (s - 1) / 2
        _collect(total, first, size, words, counts[:, 0, 0])
        _collect(pairs, first, size, words, counts[:, 0, 1])
    rows = (stop - start) * min(1 << inputs, 64)
    for function in range(functions):
        counts[function, 1, 0] = rows * inputs
        counts[function, 1, 1] = rows * inputs * (inputs - 1) // 2


@jit()
def _partial_pairs(
    values: np.ndarray, care: np.ndarray, inputs: int, start: int, stop: int, counts: np.ndarray
) -> None:
    functions, words = values.shape
    table, cared = values.reshape(-1), care.reshape(-1)
    unlike = np.empty((2 * inputs, _BLOCK), np.uint64)
    near = np.empty((2 * inputs, _BLOCK), np.uint64)
    differing = np.empty((_PLANES, _BLOCK), np.uint64)
    known = np.empty((_PLANES, _BLOCK), np.uint64)
    agreeing = np.empty((_PLANES, _BLOCK), np.uint64)
    borrow = np.empty(_BLOCK, np.uint64)
    sums = np.empty((5, _BLOCK), np.int64)
    for first in _blocks(functions, words, start, stop):
        size = min(_BLOCK, len(table) - first)
        centres = table[first:]
        for bit in range(inputs):
            term, cares = unlike[bit], near[bit]
            _across(table, first, size, bit, term)
            _across(cared, first, size, bit, cares)
            for i in range(size):
                term[i] = (term[i] ^ centres[i]) & cares[i]
        depth = _tally(unlike, inputs, size, differing)
        _tally(near, inputs, size, known)
        borrow.fill(0)
        for k in range(depth):
            a, b, difference = known[k], differing[k], agreeing[k]
            for i in range(size):
                difference[i] = a[i] ^ b[i] ^ borrow[i]
                borrow[i] = (~a[i] & b[i]) | (~(a[i] ^ b[i]) & borrow[i])
        sums.fill(0)
        for k in range(depth):
            _add_common(differing[k], cared[first:], size, k, sums[0])
            _add_common(known[k], cared[first:], size, k, sums[2])
        _add_dot(differing[:depth], agreeing[:depth], size, sums[1])
        _add_pairs(known[:depth], size, sums[4], sums[3])
        for term in range(4):
            _collect(sums[term], first, size, words, counts[:, term // 2, term % 2])


@jit()
def _flips(
    values: np.ndarray,
    care: np.ndarray | None,
    inputs: int,
    start: int,
    stop: int,
    counts: np.ndarray,
) -> None:
    functions, words = values.shape
    table = values.reshape(-1)
    other, both = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint64)
    sums = np.empty(_BLOCK, np.int64)
    in_table = ~np.uint64(0) >> np.uint64(64 - min(1 << inputs, 64))
    for first in _blocks(functions, words, start, stop):
        size = min(_BLOCK, len(table) - first)
        centres = table[first:]
        for bit in range(inputs):
            step = (1 << bit) >> _WORD_INPUTS
            if step >= _BLOCK and first & step:
                continue
            # `both` marks the lower row of each known pair.
            lower = in_table if step else in_table & _lower_rows(bit)
            if care is None:
                both.fill(lower)
            else:
                cared = care.reshape(-1)[first:]
                _across(care.reshape(-1), first, size, bit, both)
                for i in range(size):
                    both[i] &= cared[i] & lower
            if 0 < step < _BLOCK:
                for i in range(size):
                    both[i] = np.uint64(0) if i & step else both[i]
            _across(table, first, size, bit, other)
            for i in range(size):
                sums[i] = _ones((centres[i] ^ other[i]) & both[i])
            _collect(sums, first, size, words, counts[:, 0, inputs - 1 - bit])
            for i in range(size):
                sums[i] = _ones(both[i])
            _collect(sums, first, size, words, counts[:, 1, inputs - 1 - bit])


def count_pairs(
    values: np.ndarray,
    care: np.ndarray | None,
    inputs: int,
    start: int,
    stop: int,
    counts: np.ndarray,
) -> None:
    counts.fill(0)
    if care is not None:
        _partial_pairs(values, care, inputs, start, stop, counts)
    else:
        _full_pairs(values, inputs, start, stop, counts)


def count_flips(
    values: np.ndarray,
    care: np.ndarray | None,
    inputs: int,
    start: int,
    stop: int,
    counts: np.ndarray,
) -> None:
    counts.fill(0)
    _flips(values, care, inputs, start, stop, counts)
