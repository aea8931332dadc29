"""Estimates for functions with too many inputs to count, from random rows and their neighbours.

If s of a row's N neighbours differ from it, then s of the N pairs that it forms with them differ,
and s(N - s) of the N(N - 1)/2 pairs that they form with each other. With don't-cares the number
of known pairs varies too, so each estimate is a ratio of sums, with the delta method's error.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pylann.boolean.bits import unpack
from pylann.boolean.counts import Statistic
from pylann.errors import whole_number
from pylann.kernels import run_tasks

# respond(rows, outputs, first, count): these outputs on the packed (inputs, words) rows, and then
# with each of `count` inputs from `first` flipped in turn. The result is (kinds, outputs,
# 1 + count, words), where the kinds are the values and, with don't-cares, where they are known.
Respond = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]

SAMPLES, MAX_SAMPLES = 10_000, 10**9
# An error allows for so many more samples, each as far from the estimate as a sample can be. So it
# covers events too rare to be seen, as Agresti and Coull's interval does for a proportion.
_UNSEEN = 2
_FLIPS = 64
# The most rows, and values in all, that a Python function gets in one call.
_CALL_ROWS, _CALL_VALUES = 2**12, 2**22


class Sampling(NamedTuple):
    samples: int
    seed: int

    def checked(self) -> "Sampling":
        samples = whole_number(self.samples, "samples", 1, MAX_SAMPLES)
        return Sampling(samples, whole_number(self.seed, "seed"))


def sample(
    statistic: Statistic,
    respond: Respond,
    reach: np.ndarray,
    sampling: Sampling,
    span: int,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The (outputs, 2, terms) counts among the samples, and the errors of their shares.

    For "pairs", a third error is that of the two shares' sum.

    Args:
        reach: (outputs, inputs), whether an input can change an output.
        span: how many words of rows to respond to at once. It does not change the rows.
    """
    (outputs, inputs), random = reach.shape, np.random.PCG64(sampling.seed)
    sums = np.zeros(1)
    for done in range(0, sampling.samples, 64 * span):
        size = min(sampling.samples - done, 64 * span)
        rows = random.random_raw((-(-size // 64), inputs)).T.copy()
        base = respond(rows, np.arange(outputs), 0, 0)[:, :, 0]
        used = np.full(rows.shape[1], ~np.uint64(0))
        used[-1] >>= np.uint64(-size % 64)
        known = np.broadcast_to(used, base[0].shape) if len(base) == 1 else base[1] & used
        if statistic == "ones":
            sums = sums + np.stack([_ones(base[0] & known), _ones(known)], 1)[..., None]
        elif statistic == "flips":
            sums = sums + _flips(respond, reach, rows, known, threads)
        else:
            sums = sums + _pairs(respond, reach, rows, known, len(base), size, threads)
    with np.errstate(invalid="ignore", divide="ignore"):
        if statistic == "pairs":
            counts, errors = _pair_errors(sums, reach.sum(axis=1), inputs)
            return np.frompyfunc(int, 1, 1)(counts), errors
        share = sums[:, 0] / sums[:, 1]
        squares = sums[:, 0] * (1 - share) + _UNSEEN * np.maximum(share, 1 - share) ** 2
        return sums, np.sqrt(squares) / sums[:, 1] * (reach if statistic == "flips" else 1)


def sample_function(
    packed: Callable[[np.ndarray], np.ndarray], inputs: int, sampling: Sampling
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of a function from (inputs, rows) int8 to packed values, as `sample` gives them."""

    def respond(rows: np.ndarray, outputs: np.ndarray, first: int, count: int) -> np.ndarray:
        columns = unpack(rows).view(np.int8)
        values = [packed(columns)]
        for column in columns[first : first + count]:
            column ^= 1
            values.append(packed(columns))
            column ^= 1
        return np.array(values)[None, None]

    span = min(_CALL_ROWS, _CALL_VALUES // inputs) // 64
    return sample("pairs", respond, np.ones((1, inputs), bool), sampling, span, threads=1)


def _each_change(
    respond: Respond,
    reach: np.ndarray,
    rows: np.ndarray,
    threads: int,
    add: Callable[[int, slice, np.ndarray], None],
) -> None:
    """Call add(output, inputs, changes) where some inputs reach an output.

    The changes are (kinds, inputs, words): the rows on which flipping an input gives a known row
    of another value and, with don't-cares, those on which it changes whether the row is known.
    """
    inputs = reach.shape[1]
    count = max(min(-(-inputs // threads), _FLIPS), 1)

    def flip_some(task: int, worker: int) -> None:
        some = slice(task * count, min((task + 1) * count, inputs))
        outputs = np.flatnonzero(reach[:, some].any(axis=1))
        found = respond(rows, outputs, some.start, some.stop - some.start)
        for index, output in enumerate(outputs.tolist()):
            changes = found[:, index, 1:] ^ found[:, index, :1]
            if len(found) > 1:
                changes[0] &= found[1, index, 1:]
            add(output, some, changes)

    run_tasks(flip_some, -(-inputs // count), threads)


def _flips(
    respond: Respond, reach: np.ndarray, rows: np.ndarray, known: np.ndarray, threads: int
) -> np.ndarray:
    """(outputs, 2, inputs): the differing and the known pairs across each input."""
    counts = np.zeros((len(reach), 2, reach.shape[1]))

    def add(output: int, inputs: slice, changes: np.ndarray) -> None:
        counts[output, : len(changes), inputs] = _ones(changes & known[output])

    _each_change(respond, reach, rows, threads, add)
    counts[:, 1] = _ones(known)[:, None] - counts[:, 1]
    return counts


def _pairs(
    respond: Respond,
    reach: np.ndarray,
    rows: np.ndarray,
    known: np.ndarray,
    kinds: int,
    size: int,
    threads: int,
) -> np.ndarray:
    """(outputs, 5, 5): the sums of products of a sample's four counts of pairs, and of 1."""
    inputs, lock = reach.shape[1], threading.Lock()
    neighbours = np.zeros((len(reach), kinds, size), np.int32)

    def add(output: int, _: slice, changes: np.ndarray) -> None:
        changed = unpack(changes).sum(axis=1, dtype=np.uint8)[:, :size]
        with lock:
            neighbours[output] += changed

    _each_change(respond, reach, rows, threads, add)
    products = np.empty((len(reach), 5, 5))
    for output, (s, *turned) in enumerate(neighbours):
        if turned:
            own, weights = unpack(known[output])[:size], np.ones(size)
            n = np.where(own, inputs - turned[0], turned[0]).astype(float)
        else:  # Samples with the same s are alike.
            weights = np.bincount(s).astype(float)
            s, own, n = np.arange(len(weights)), np.ones(1), np.full(len(weights), float(inputs))
        x = np.array([own * s, s * (n - s), own * n, n * (n - 1) / 2, np.ones(len(s))])
        products[output] = np.einsum("is,js->ij", x * weights, x)
    return products


def _pair_errors(
    products: np.ndarray, supports: np.ndarray, inputs: int
) -> tuple[np.ndarray, np.ndarray]:
    counts = products[:, 4, :4].reshape(-1, 2, 2)
    known = counts[:, 1].copy()
    known[:, inputs:] = 1  # Too few inputs for a pair give a share of 0.
    shares = counts[:, 0] / known
    # To first order, a sample moves C1, C2 and their sum by these multiples of its four counts.
    slopes = np.concatenate([np.eye(2) / known[:, None], np.eye(2) * -(shares / known)[:, None]], 2)
    slopes = np.concatenate([slopes, slopes.sum(axis=1, keepdims=True)], 1)
    variances = np.einsum("oti,oij,otj->ot", slopes, products[:, :4, :4], slopes)
    s = np.minimum(supports, inputs // 2)
    usual = shares * [inputs, inputs * (inputs - 1) / 2]
    farthest = np.maximum(np.stack([supports, s * (inputs - s)], 1) - usual, usual) / known
    farthest = np.concatenate([farthest, farthest.sum(axis=1, keepdims=True)], 1)
    return counts, np.sqrt(np.maximum(variances, 0) + _UNSEEN * farthest**2)


def _ones(words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(words).sum(axis=-1)
