"""The families of functions that Franco, Jerez and Bravo (2005) train networks on."""

import math
from numbers import Real

import numpy as np

from pylann.boolean import bits
from pylann.errors import PylannError, whole_number

# A family takes a byte for each value.
MAX_VALUES = 2**32
_CHUNK = 2**20


def symmetric_functions(inputs: int) -> np.ndarray:
    """Every Boolean function that depends only on how many of its inputs are 1.

    Args:
        inputs: N, at most 15.

    Returns:
        A uint8 array of (2**(N + 1), 2**N), with a truth table in each row. Bit k of a function's
        index is its value where k inputs are 1.

    Examples:
        >>> from pylann.boolean import symmetric_functions
        >>> symmetric_functions(2)[0b110]
        array([0, 1, 1, 1], dtype=uint8)
    """
    inputs = whole_number(inputs, "inputs", 0, 15)
    by_weight = np.arange(2 << inputs)[:, None] >> np.arange(inputs + 1) & 1
    return by_weight.astype(np.uint8).take(np.bitwise_count(np.arange(1 << inputs)), axis=1)


def quasi_random_functions(
    inputs: int, complexity: float, count: int = 1, seed: int = 0
) -> np.ndarray:
    """Random Boolean functions of a chosen complexity (Franco et al. 2005).

    Each keeps every 1 of parity with probability q = 1 - sqrt(1 - C), so that C1 averages q and
    C2 averages q(1 - q).

    Args:
        inputs: N, at least 2.
        complexity: the expected C, from 0 to 1.
        count: how many functions to draw.
        seed: with the same seed, a larger `count` begins with the same functions.

    Returns:
        A uint8 array of (count, 2**N), with a truth table in each row.

    Examples:
        >>> from pylann.boolean import quasi_random_functions
        >>> quasi_random_functions(3, complexity=1.0)
        array([[0, 1, 1, 0, 1, 0, 0, 1]], dtype=uint8)
    """
    inputs = whole_number(inputs, "inputs", 2, bits.MAX_INPUTS)
    count = whole_number(count, "count", 0, MAX_VALUES >> inputs)
    if not (isinstance(complexity, Real) and 0 <= float(complexity) <= 1):
        raise PylannError(f"complexity must be a number from 0 to 1, not {complexity!r}")
    keep = 1 - math.sqrt(1 - complexity)
    random = np.random.default_rng(whole_number(seed, "seed"))
    # Parity is 1 in just one of rows 2i and 2i + 1: the second where i's own parity is even.
    pairs = np.empty((count << (inputs - 1), 2), np.uint8)
    for first in range(0, len(pairs), _CHUNK):
        chunk = pairs[first : first + _CHUNK]
        index = np.arange(first, first + len(chunk), dtype=np.uint32) % np.uint32(1 << (inputs - 1))
        kept, odd = random.random(len(chunk)) < keep, np.bitwise_count(index) & 1
        chunk[:, 0], chunk[:, 1] = kept & odd, kept > odd
    return pairs.reshape(count, 1 << inputs)
