"""How much a neuron's error matters at the outputs, depending on its pre-activation."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pylann.data.rows import sample_indices
from pylann.lann.forward.protocol import Forward, Gradients
from pylann.lann.refine.grid import Grid
from pylann.lann.refine.statistics import ActivationStatistics

_MOST_SAMPLES = 4096  # of one neuron in one batch
_BANDS = 16
# A band's mean is drawn toward the neuron's, as if by so many more rows. It is drawn harder where
# the data has few samples, since new rows will then matter in other places.
_PRIOR_ROWS, _FEW_SAMPLES = 4, 5000
# Where there are no bands, each sample also weighs this share of the neuron's mean.
_PRIOR_SHARE = 0.1
# A neuron may matter only on rows that the sample missed.
_LEAST_SHARE = 1e-10


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """A layer's (neurons, bands) cost of a squared error, in bands of its pre-activation."""

    grid: Grid
    by_band: np.ndarray

    def at(self, z: np.ndarray) -> np.ndarray:
        """(neurons, len(z)), interpolated between the bands' middles."""
        position = np.clip(_BANDS * self.grid.band(z) - 0.5, 0, _BANDS - 1)
        lower = np.minimum(position.astype(np.int64), _BANDS - 2)
        share = position - lower
        return self.by_band[:, lower] * (1 - share) + self.by_band[:, lower + 1] * share


def sensitivities(
    f: Forward, scales: np.ndarray, statistics: ActivationStatistics
) -> list[Sensitivity | np.ndarray]:
    """Each site's, by backpropagation on a seeded sample of rows. A shared site has one.

    Random signs on the outputs give each |∂f/∂h|² in one backward pass. A row's error is about the
    root of the sum of all neurons' squared effects, so each row's squares are divided by that root:
    what is wanted is a small mean of |g − f|, not of its square. That is left out where sites
    differ in their samples, which then cannot be matched.

    A site with kinks gets (neurons, pieces, 3): the means of the cost times 1, z and z², with
    samples on other pieces as 0.
    """

    def add_up(found: Gradients) -> list[np.ndarray]:
        matched = len({z.shape[1] for z, _ in found}) == 1
        sampled = []
        for z, gradient in found:
            if z.shape[1] > _MOST_SAMPLES:
                some = sample_indices(z.shape[1], _MOST_SAMPLES)
                z, gradient = z[:, some], gradient[:, some]
            costs = gradient.astype(np.float64)
            sampled.append((z, np.square(costs, out=costs)))
        shares = 1 / np.sqrt(sum(map(_effects, statistics.grids, sampled))) if matched else 1
        for _, costs in sampled:
            costs *= shares
            if not np.isfinite(costs.sum()):
                np.nan_to_num(costs, copy=False, posinf=0)
        return [
            (_kinked_sums if grid.activation.kinks else _band_sums)(grid, *each, statistics.shared)
            for grid, each in zip(statistics.grids, sampled, strict=True)
        ]

    with np.errstate(all="ignore"):
        blocks = f.map_gradients((scales.min() / scales).astype(f.dtype), add_up)
    by_site = [np.sum(site, axis=0) for site in zip(*blocks, strict=True)]
    totals = [sums.sum(axis=2, keepdims=True) for sums in by_site]
    seen = [np.maximum(counts[..., 0], 1) for counts, _ in totals]
    # The mean of z² where there are kinks, whose errors scale with z; and else 1.
    sizes = [
        np.where(t[0, ..., -1], t[0, ..., -1] / n, 1) for t, n in zip(totals, seen, strict=True)
    ]
    means = [costs[..., 0] / n for (_, costs), n in zip(totals, seen, strict=True)]
    greatest = max((mean * size).max() for mean, size in zip(means, sizes, strict=True))
    results: list[Sensitivity | np.ndarray] = []
    for site, ((counts, costs), grid) in enumerate(zip(by_site, statistics.grids, strict=True)):
        # Where a neuron's branch was not taken, it may matter as much as any.
        mean = np.where(totals[site][0, ..., 0] > 0, means[site], greatest)
        least = _LEAST_SHARE * (greatest or 1) / sizes[site]
        if grid.activation.kinks:
            usual = (_PRIOR_SHARE * mean + least)[..., np.newaxis]
            missed = (mean + least)[..., np.newaxis] * _rare_rows(statistics, site, seen[site])
            results.append((costs + usual * counts) / seen[site][..., np.newaxis] + missed)
        else:
            prior = _PRIOR_ROWS * max(1, _FEW_SAMPLES / statistics.samples(site))
            bands = (costs[..., 0] + prior * mean) / (counts[..., 0] + prior)
            results.append(Sensitivity(grid, bands + least))
    return results


def _rare_rows(statistics: ActivationStatistics, site: int, seen: np.ndarray) -> np.ndarray:
    """(functions, pieces, 3): the means of 1, z and z² over a few made-up samples on each piece.

    A piece that few rows reach may have none in the sample, and yet matter. Its rows are taken to
    thin out exponentially from the kink, as far as their greatest z.
    """
    counts, ranges = statistics.by_function(site), statistics.ranges[site]
    low, high = ([ranges[0].min()], [ranges[1].max()]) if statistics.shared else ranges
    kinks = np.clip(statistics.grids[site].activation.kinks or (), np.c_[low], np.c_[high])
    starts, ends = np.c_[kinks[:, :1], kinks], np.c_[low, kinks[:, 1:], high]
    depths = (ends - starts) / (2 + np.log1p(counts))
    powers = [np.ones_like(depths), starts + depths, (starts + depths) ** 2 + depths**2]
    shares = np.minimum(counts / statistics.samples(site), _PRIOR_ROWS / seen)
    return np.stack(powers, axis=2) * shares[..., np.newaxis]


def _effects(grid: Grid, found: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """For each sample, the sum of a site's squared effects. A ReLU's error scales with its z."""
    z, squares = found
    return z.var(axis=1, dtype=np.float64) @ squares if grid.activation.kinks else squares.sum(0)


def _band_sums(grid: Grid, z: np.ndarray, costs: np.ndarray, shared: bool) -> np.ndarray:
    """(2, functions, bands, 1): the samples in each band, and the sum of their costs."""
    functions = 1 if shared else len(z)
    bands = np.minimum((_BANDS * grid.band(z)).astype(np.int64), _BANDS - 1)
    bands += _BANDS * np.arange(functions)[:, np.newaxis]
    sums = [np.bincount(bands.ravel(), w, _BANDS * functions) for w in (None, costs.ravel())]
    return np.reshape(sums, (2, functions, _BANDS, 1))


def _kinked_sums(grid: Grid, z: np.ndarray, costs: np.ndarray, shared: bool) -> np.ndarray:
    """(2, functions, pieces, 3): sums of 1, z and z² on each piece, plain and with costs."""
    above: list[Any] = [True, *(z > kink for kink in grid.activation.kinks or ()), False]
    z, sums = z.astype(np.float64), []
    for from_here, from_next in pairwise(above):
        on = (from_here ^ from_next).astype(np.float64)
        z_on = z * on
        plain = [on.sum(axis=1), z_on.sum(axis=1), np.vecdot(z_on, z_on)]
        costly = [np.vecdot(costs, on), np.vecdot(costs, z_on), np.vecdot(costs * z_on, z_on)]
        sums.append([plain, costly])
    by_neuron = np.transpose(sums, (1, 3, 0, 2))
    return by_neuron.sum(axis=1, keepdims=True) if shared else by_neuron
