"""Gaussian kernel density estimates."""

import math
from typing import Any

import numpy as np

from pylann.errors import PylannError
from pylann.inputs import real_array
from pylann.kernels import Array, Backend, run_tasks, select, thread_count
from pylann.kernels.protocol.lann import COUNT_SHIFT, MAX_BINNED_ROWS, MAX_COLUMN_BINS, OFFSET_STEPS

# A bin's samples stand at their centroid, which errs by at most 1 / (8 · 14²) = 0.064% of the peak.
_BINS_PER_BANDWIDTH = 14
# In bandwidths. Past the first the kernel is below 3e-7 of its peak, past the second below 1e-297.
_BINNED_REACH, _EXACT_REACH = 5.5, 37.0
_TILE_COLUMNS = 32
_TASK_TERMS = 2**23
# Fewer samples than this are done before another thread would wake.
_LEAST_SHARED = 2**16


def silverman_bandwidth(spread: np.ndarray, count: float) -> np.ndarray:
    """Silverman's rule in one dimension, from the standard deviation of `count` samples."""
    return spread * (0.75 * count) ** -0.2


def unpack(packed: np.ndarray) -> np.ndarray:
    """(2, …): the counts and the sums of offsets in a kernel's histogram."""
    entries, both = packed.view(np.int64), np.empty((2, *packed.shape), np.int64)
    np.right_shift(entries, COUNT_SHIFT, out=both[0])
    np.bitwise_and(entries, (1 << COUNT_SHIFT) - 1, out=both[1])
    return both


def kde(
    samples: Any,
    points: Any,
    bandwidth: Any = None,
    *,
    exact: bool = False,
    backend: str = "auto",
    threads: int | None = None,
) -> np.ndarray:
    """The Gaussian kernel density of each column of `samples`, at `points`.

    Args:
        samples: (n,) or (n, m).
        points: (p,), in any order.
        bandwidth: the kernel's standard deviation, one or one for each column. By default
            Silverman's, σ·(0.75 n)^(−1/5).
        exact: sum over every sample. By default samples are binned first, which is far faster and
            within 0.1% of the peak density.
        backend: which kernels to run: "auto", "cuda", "cpp" or "numba".
        threads: how many CPU threads to use; by default all cores.

    Returns:
        (p,) or (p, m) float64.

    Examples:
        >>> import pylann
        >>> pylann.kde([0.0], [0.0, 1.0], bandwidth=1).round(4)
        array([0.3989, 0.242 ])
    """
    chosen = select(backend)
    arrays, threads = chosen.arrays, chosen.arrays.threads(thread_count(threads))
    given: Array = arrays.on_device(samples)
    given = real_array(samples, "the samples") if given is None else given
    if given.ndim not in (1, 2) or 0 in given.shape:
        raise PylannError(f"the samples must be (n,) or (n, m) and not empty, not {given.shape}")
    at = np.atleast_1d(real_array(points, "the points")).astype(np.float64)
    if at.ndim != 1 or not np.isfinite(at).all():
        raise PylannError("the points must be a vector of finite numbers")
    single = given.itemsize <= 2 or given.dtype in (np.float32, arrays.library.float32)
    dtype = np.float32 if single else np.float64
    table = given.reshape(len(given), -1)
    bandwidths = None if bandwidth is None else _checked_bandwidths(bandwidth, table.shape[1])
    densities = np.empty((len(at), table.shape[1]))
    width = 1 if isinstance(table, np.ndarray) and table.flags.f_contiguous else _TILE_COLUMNS
    tiles = -(-table.shape[1] // width)
    if math.prod(table.shape) < _LEAST_SHARED and not exact:
        threads = 1

    def estimate(index: int, worker: int) -> None:
        columns = slice(index * width, min((index + 1) * width, table.shape[1]))
        values, first = arrays.columns(table, columns, dtype)
        tile = _Tile(chosen, values, first, columns, max(1, threads // tiles))
        own = None if bandwidths is None else bandwidths[columns]
        densities[:, columns] = tile.densities(at, own, exact).T

    if len(at):
        with arrays.in_use(products=False):
            run_tasks(estimate, tiles, threads)
    return densities.reshape(len(at), *given.shape[1:])


def _checked_bandwidths(bandwidth: Any, columns: int) -> np.ndarray:
    given = real_array(bandwidth, "the bandwidth").astype(np.float64)
    if given.shape not in ((), (columns,)) or not (np.isfinite(given) & (given > 0)).all():
        raise PylannError("the bandwidth must be a number above 0, or one for each column")
    return np.broadcast_to(given, columns)


class _Tile:
    """A few columns of samples, which stay in cache between the two passes over them."""

    def __init__(
        self, backend: Backend, values: Array, first: int, columns: slice, threads: int
    ) -> None:
        self.kernels, self.arrays = backend.kernels, backend.arrays
        self.values, self.first, self.threads = values, first, threads
        self.number, self.width = columns.start, columns.stop - columns.start

    def densities(self, points: np.ndarray, bandwidths: Any, exact: bool) -> np.ndarray:
        rows = len(self.values)
        least, greatest, spread = self._summary()
        if bandwidths is None:
            if not (least < greatest).all():
                raise PylannError(
                    f"column {self.number + np.argmin(least < greatest)} of the samples is "
                    "constant, so it has no bandwidth of its own: give one"
                )
            bandwidths = silverman_bandwidth(spread, rows)
        # Samples out of every point's reach pile up in the end bins, where they add nothing.
        margin = (_BINNED_REACH + 1) * bandwidths
        low = np.clip(points.min() - margin, least, greatest)
        high = np.clip(points.max() + margin, least, greatest)
        scale = _BINS_PER_BANDWIDTH / bandwidths
        bins = ((high - low) * scale).max() + 2
        if exact or bins > min(rows, MAX_COLUMN_BINS):
            centres = self.arrays.sorted_columns(
                self.values[:, self.first : self.first + self.width]
            )
            centres -= self.arrays.put(low[:, np.newaxis])
            centres /= self.arrays.put(bandwidths[:, np.newaxis])
            weights = self.arrays.library.ones_like(centres)
        else:
            centres, weights = self._binned(low, scale, int(bins))
        targets = (points - low[:, np.newaxis]) / bandwidths[:, np.newaxis]
        sums = self._sums(centres, weights, targets, _EXACT_REACH if exact else _BINNED_REACH)
        return sums / (rows * math.sqrt(2 * math.pi) * bandwidths[:, np.newaxis])

    def _blocks(self) -> list[tuple[Array, int]]:
        """Blocks of rows, each with how many of its rows are laid side by side as one.

        The kernels' lanes run across columns, so a narrow table is folded into a wider one.
        """
        size = MAX_BINNED_ROWS // max(1, self.width // self.arrays.scale)
        fold = max(1, _TILE_COLUMNS // self.values.shape[1])
        whole = len(self.values) // fold * fold
        size = size // fold * fold
        blocks = [(self.values[i : min(i + size, whole)], fold) for i in range(0, whole, size)]
        return blocks + [(self.values[whole:], 1)] * (whole < len(self.values))

    def _summary(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each column's least and greatest value, and its standard deviation."""
        blocks = self._blocks()

        def summarize(index: int, worker: int) -> np.ndarray:
            block, fold = blocks[index]
            folded = block.reshape(len(block) // fold, -1)
            parts = np.empty((6, fold * self.width))
            self.kernels.summarize_columns(folded, self.first, parts[:4])
            parts[4] = self.arrays.get(folded[0, self.first : self.first + parts.shape[1]])
            parts[5] = len(folded)
            return parts.reshape(6, fold, self.width)

        parts = np.concatenate(run_tasks(summarize, len(blocks), self.threads), axis=1)
        if not np.isfinite(parts).all():
            self._refuse()
        least, greatest, sums, squares, origins, counts = parts
        means = origins - origins[0] + sums / counts
        between = counts * (means - np.average(means, axis=0, weights=counts)) ** 2
        scatter = np.maximum(squares - sums**2 / counts + between, 0).sum(axis=0)
        return least.min(0), greatest.max(0), np.sqrt(scatter / max(len(self.values) - 1, 1))

    def _refuse(self) -> None:
        values = self.arrays.get(self.values[:, self.first : self.first + self.width])
        bad = np.argwhere(~np.isfinite(values))
        if len(bad):
            raise PylannError(f"row {bad[0, 0]} of the samples (counting from 0) is not finite")
        raise PylannError("the samples are too large to square: scale them down")

    def _binned(self, low: np.ndarray, scale: np.ndarray, bins: int) -> tuple[np.ndarray, ...]:
        """Each bin's centroid, in bandwidths above `low`, and its count."""
        blocks = self._blocks()
        totals = np.zeros((min(self.threads, len(blocks)), 2, self.width, bins), np.int64)

        def add(index: int, worker: int) -> None:
            block, fold = blocks[index]
            packed = np.zeros((self.width, bins), np.uint64)
            folded = block.reshape(len(block) // fold, -1)
            self.kernels.bin_columns(
                folded, self.first, np.tile(low, fold), np.tile(scale, fold), packed
            )
            totals[worker] += unpack(packed)

        run_tasks(add, len(blocks), self.threads)
        counts, offsets = totals.sum(axis=0).astype(np.float64)
        centres = np.arange(bins) + (offsets / np.maximum(counts, 1) + 0.5) / OFFSET_STEPS
        return centres / _BINS_PER_BANDWIDTH, counts

    def _sums(self, centres: Array, weights: Array, points: np.ndarray, reach: float) -> np.ndarray:
        size = max(1, _TASK_TERMS * self.arrays.scale // math.prod(centres.shape))

        def add_up(index: int, worker: int) -> np.ndarray:
            some = np.ascontiguousarray(points[:, index * size : (index + 1) * size])
            sums = np.empty_like(some)
            self.kernels.gaussian_sums(centres, weights, some, reach, sums)
            return sums

        return np.hstack(run_tasks(add_up, -(-points.shape[1] // size), self.threads))
