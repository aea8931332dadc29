"""Lists of cubes, as .pla and CSV files hold them, filled into packed truth tables.

A cube stands for every row that has its inputs, where an input may be free.
"""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cache
from typing import Self

import numpy as np

from pylann.boolean import bits
from pylann.boolean.formats.contents import Packed
from pylann.data.text import line_error
from pylann.errors import PylannError
from pylann.files import FilePath

# What a cube says of an input or an output.
ZERO, ONE, FREE, NOTHING = range(4)

# A cube that covers 2**9 words or more is worth a NumPy call of its own.
_WIDE = 9
_CHUNK_WORDS = 2**18


class Cubes:
    """The input parts of cubes, from their (cubes, inputs) codes."""

    def __init__(self, codes: np.ndarray) -> None:
        self.inputs = codes.shape[1]
        self.ones, self.free = row_numbers(codes == ONE), row_numbers(codes == FREE)

    def leading(self, inputs: int) -> Self:
        """The same cubes, with only their first inputs."""
        part, dropped = copy(self), self.inputs - inputs
        part.inputs, part.ones, part.free = inputs, self.ones >> dropped, self.free >> dropped
        return part

    def covering(self, row: int) -> np.ndarray:
        """Which cubes cover a row."""
        return np.uint32(row) & ~self.free == self.ones

    def union(self, chosen: np.ndarray) -> np.ndarray:
        """The packed table of the rows that the chosen cubes cover."""
        table = np.zeros(bits.word_count(self.inputs), np.uint64)
        index = np.flatnonzero(chosen)
        ones, free = self.ones[index], self.free[index]
        masks = _masks().take((free & 63) << 6 | ones & 63)
        firsts, frees = ones >> bits.WORD_INPUTS, free >> bits.WORD_INPUTS
        spans = np.bitwise_count(frees)
        for span in np.flatnonzero(np.bincount(spans)).tolist():
            group = np.flatnonzero(spans == span)
            if span >= _WIDE:
                for cube in group:
                    _words_of(table, int(firsts[cube]), int(frees[cube]))[...] |= masks[cube]
                continue
            for start in range(0, len(group), _CHUNK_WORDS >> span):
                some = group[start : start + (_CHUNK_WORDS >> span)]
                words = _expand(firsts[some], frees[some], span)
                np.bitwise_or.at(table, words.ravel(), np.tile(masks[some], len(words)))
        return table


def fill_tables(
    path: FilePath,
    codes: np.ndarray,
    inputs: int,
    listed: str,
    line_of: Callable[[int], int],
    hint: str = "",
) -> Iterator[Packed]:
    """Each output's table, from (cubes, inputs + outputs) codes.

    `listed` names the sets that the cubes list, as Espresso does: f for the rows that are 1, r for
    those that are 0, and d for don't-cares, which override both. With f and r, other rows are
    don't-cares; with one of the two, they belong to the other. `hint` ends the message about a
    row that is both 0 and 1.
    """
    cubes, full = Cubes(codes[:, :inputs]), bits.full_word(inputs)
    for output in range(inputs, codes.shape[1]):
        said = np.ascontiguousarray(codes[:, output])
        care = None
        if "f" not in listed:
            values = cubes.union(said == ZERO)
            values ^= full
        else:
            values = cubes.union(said == ONE)
            if "r" in listed:
                care = cubes.union(said == ZERO)
                if (row := _first_common_row(values, care)) is not None:
                    lines = [line_of((cubes.covering(row) & (said == v)).argmax()) for v in (0, 1)]
                    where = f" of row {row:0{inputs}b}"
                    raise contradiction(path, output - inputs, where, lines[0], lines[1], hint)
                care |= values
        if "d" in listed and (said == FREE).any():
            known = cubes.union(said == FREE)
            known ^= full
            care = known if care is None else np.bitwise_and(care, known, out=care)
        yield values, care


def contradiction(
    path: FilePath, output: int, where: str, zero: int, one: int, hint: str = ""
) -> PylannError:
    """The error for a row that is 0 on one line and 1 on another."""
    problem = f"output {output} (counting from 0){where} is 0 on line {zero} and 1 on line {one}"
    return line_error(path, max(zero, one), problem + hint)


def row_numbers(digits: np.ndarray) -> np.ndarray:
    """(cubes, inputs) of bits as numbers, the first input on top."""
    padded = np.zeros((len(digits), 32), bool)
    padded[:, 32 - digits.shape[1] :] = digits
    return np.packbits(padded).view(">u4").astype(np.uint32)


@cache
def _masks() -> np.ndarray:
    """The rows of one word that a cube covers, at 64 * (its free bits) + (its ones)."""
    row = np.arange(64)
    return bits.pack((row & ~row[:, None, None] == row[:, None]).reshape(-1, 64)).ravel()


def _words_of(table: np.ndarray, first: int, free: int) -> np.ndarray:
    """A view of the words whose index is `first` with any of the bits of `free` set."""
    strides = [table.itemsize << bit for bit in range(free.bit_length())[::-1] if free >> bit & 1]
    return np.ndarray([2] * len(strides), table.dtype, table, first * table.itemsize, strides)


def _expand(firsts: np.ndarray, frees: np.ndarray, span: int) -> np.ndarray:
    """The (2**span, cubes) indices of the words of cubes that have `span` free bits each."""
    words = np.empty((1 << span, len(firsts)), np.intp)
    words[0] = firsts
    for bit in range(span):
        lowest = frees & -frees
        np.bitwise_or(words[: 1 << bit], lowest, out=words[1 << bit : 2 << bit])
        frees = frees ^ lowest
    return words


def _first_common_row(a: np.ndarray, b: np.ndarray) -> int | None:
    for start in range(0, len(a), _CHUNK_WORDS):
        common = a[start : start + _CHUNK_WORDS] & b[start : start + _CHUNK_WORDS]
        if common.any():
            word = int(np.flatnonzero(common)[0])
            return 64 * (start + word) + int(common[word]).bit_length() - 1
    return None
