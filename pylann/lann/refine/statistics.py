"""The one pass that runs the network itself, and what it leaves for the rest of a build."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pylann.kernels import Array, run_tasks
from pylann.kernels.protocol.lann import MAX_BINNED_ROWS
from pylann.lann.counting import sharing_sites
from pylann.lann.forward.protocol import Forward
from pylann.lann.options import Options
from pylann.lann.pieces import PieceTable
from pylann.lann.refine.density import unpack
from pylann.lann.refine.grid import Grid, Histogram, histogram_width
from pylann.progress import progress_bar

_TASK_VALUES = 2**17
_MOST_AT_ONCE = MAX_BINNED_ROWS // 2

Distribution = Histogram | np.ndarray


@dataclass(frozen=True, eq=False)
class ActivationStatistics:
    """Where the values lie at each site.

    Attributes:
        distributions: for a curved activation a `Histogram`; for one that is piecewise linear
            already, the (neurons, pieces) counts of samples.
        groups: the sites that share their functions.
        shared: whether all neurons of a site do.
        largest: the largest size of any neuron's pre-activation.
        keeps_kinks: whether an activation that is piecewise linear already stays as it is.
        ranges: for each site of such an activation, the (2, neurons) least and greatest z.
    """

    grids: list[Grid]
    distributions: list[Distribution]
    groups: list[list[int]]
    shared: bool
    largest: float
    keeps_kinks: bool
    ranges: dict[int, np.ndarray]

    def samples(self, site: int) -> float:
        """How many values each function of a site was given."""
        found = self.by_function(site)
        return float((found.counts if isinstance(found, Histogram) else found)[0].sum())

    def by_function(self, site: int) -> Any:
        """A site's distribution with one row for each of its functions."""
        found = self.distributions[site]
        if not self.shared:
            return found
        if not isinstance(found, Histogram):
            return found.sum(axis=0, keepdims=True)
        counts = found.counts.sum(axis=0, keepdims=True)
        means = (found.counts * found.centres).sum(axis=0) / np.maximum(counts, 1)
        return Histogram(counts, np.where(counts > 0, means, found.centres[:1]), found.tails)

    def pieces(self, tables: Sequence[PieceTable]) -> tuple[np.ndarray, ...]:
        """Each function's k. Of an activation that is kept exactly, those that the data reaches."""
        pieces = [table.sizes for table in tables]
        for group in self.groups if self.keeps_kinks else ():
            if not isinstance(self.distributions[group[0]], Histogram):
                reached = np.count_nonzero(np.sum(list(map(self.by_function, group)), 0), axis=1)
                for site in group:
                    pieces[site] = reached
        return tuple(pieces)

    def mean_slopes(self) -> tuple[np.ndarray, ...]:
        """E|φ′| over the samples, for each neuron of each site."""
        means = []
        for grid, found in zip(self.grids, self.distributions, strict=True):
            if isinstance(found, Histogram):
                counts, z = found.counts, grid.pre_activations(found)
            else:
                counts, z = found, np.append(grid.activation.kinks or (), np.inf)
            means.append(np.vecdot(counts, abs(grid.activation.slope(z))) / counts[0].sum())
        return tuple(means)


def activation_statistics(f: Forward, options: Options) -> ActivationStatistics:
    """Run the network on all rows, binning every neuron's values on the way."""
    with progress_bar("Running the network", f.rows, "rows", options.progress) as advance:
        largest = None
        while largest is None:  # A late batch may take a branch with new sites.
            groups = sharing_sites(f.sites, options.share)
            grids = _grids(f, groups, options.grid_size)
            tallies = [(_Curved if g.activation.kinks is None else _Kinked)(f, g) for g in grids]
            largest = f.observe(tallies, advance)
    found = run_tasks(lambda site, _: tallies[site].result(largest), len(tallies), f.workers)
    shared, keeps_kinks = options.share != "neuron", options.method == "tangent"
    ranges = {site: t.ranges() for site, t in enumerate(tallies) if isinstance(t, _Kinked)}
    return ActivationStatistics(grids, found, groups, shared, largest, keeps_kinks, ranges)


def _grids(f: Forward, groups: list[list[int]], size: int) -> list[Grid]:
    curves = [site.curve for site in f.sites]
    samples = f.pre_activations() if any(map(Grid.needs_sample, curves)) else None
    grids: dict[int, Grid] = {}
    for group in groups:
        z = np.concatenate([samples[site].ravel() for site in group]) if samples else None
        grids |= dict.fromkeys(group, Grid.for_site(curves[group[0]], size, z))
    return [grids[site] for site in range(len(curves))]


class _Curved:
    """Each worker's histogram of a site, unpacked before its counts can overflow."""

    def __init__(self, f: Forward, grid: Grid) -> None:
        self._kernels, self._arrays, self._grid = f.backend.kernels, f.backend.arrays, grid
        self._threads, self.limit = f.threads_in_batch, grid.reach
        self._packed: dict[int, Array] = {}
        self._held = [0] * f.workers
        self._totals: list[Any] = [0] * f.workers

    def add(self, z: Array, outputs: Array | None, worker: int) -> Any:
        if z.shape[1] > _MOST_AT_ONCE:
            starts = range(0, z.shape[1], _MOST_AT_ONCE)
            parts = (self._arrays.put(z[:, start : start + _MOST_AT_ONCE]) for start in starts)
            return np.max([float(self.add(part, None, worker)) for part in parts])
        if self._held[worker] + z.shape[1] >= MAX_BINNED_ROWS:
            self._totals[worker] += self._unpacked([worker])
        if worker not in self._packed:
            shape = (len(z), histogram_width(self._grid.size))
            self._packed[worker] = self._arrays.zeros(shape, np.uint64)
        self._held[worker] += z.shape[1]
        if outputs is not None:
            return self._grid.add_samples(self._kernels, z, outputs, self._packed[worker])
        size = max(1, _TASK_VALUES * self._arrays.scale // z.shape[1])

        def add_some(index: int, _: int) -> Any:
            some, curve = slice(index * size, (index + 1) * size), self._grid.activation
            values = curve.function(z[some]) if curve.output_range else None
            packed = self._packed[worker][some]
            return self._grid.add_samples(self._kernels, z[some], values, packed)

        reaches = self._arrays.run(add_some, -(-len(z) // size), self._threads)
        return np.max(list(map(self._arrays.get, reaches)))

    def result(self, largest: float) -> Distribution:
        workers = list(self._packed)
        together = [workers] if sum(self._held) < MAX_BINNED_ROWS else [[w] for w in workers]
        totals = self._unpacked(together[0])
        for more in (*map(self._unpacked, together[1:]), *filter(np.ndim, self._totals)):
            totals += more
        return self._grid.histogram(totals[0], totals[1], largest)

    def _unpacked(self, workers: list[int]) -> np.ndarray:
        packed = self._packed.pop(workers[0])
        for worker in workers[1:]:
            packed += self._packed.pop(worker)
        for worker in workers:
            self._held[worker] = 0
        return unpack(self._arrays.get(packed))


class _Kinked:
    """The samples above each kink of a piecewise-linear activation, and each neuron's range."""

    def __init__(self, f: Forward, grid: Grid) -> None:
        self._kinks, self._arrays = grid.activation.kinks or (), f.backend.arrays
        self._above: list[Any] = [0] * f.workers
        self._sizes: dict[int, Array] = {}
        self._samples, self.limit = [0] * f.workers, grid.reach

    def add(self, z: Array, outputs: Array | None, worker: int) -> Any:
        arrays = self._arrays
        counts = [arrays.put(arrays.count_in_rows(z > kink), np.int64) for kink in self._kinks]
        self._above[worker] += arrays.library.stack(counts, 1)
        self._samples[worker] += z.shape[1]
        library = arrays.library
        sizes = library.stack([-library.amin(z, 1), library.amax(z, 1)])
        self._sizes[worker] = library.maximum(self._sizes.get(worker, sizes), sizes)
        return sizes.max()

    def ranges(self) -> np.ndarray:
        """(2, neurons): the least and the greatest z."""
        return np.max(list(map(self._arrays.get, self._sizes.values())), axis=0) * [[-1.0], [1.0]]

    def result(self, largest: float) -> Distribution:
        return -np.diff(self._arrays.get(sum(self._above)), prepend=sum(self._samples), append=0)
