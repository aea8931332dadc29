"""Each function's sequence of ever closer pieces, by the method that the user chose."""

from typing import Any

import numpy as np

from pylann.errors import PylannError
from pylann.kernels import thread_count
from pylann.lann.forward.protocol import Forward
from pylann.lann.options import Options
from pylann.lann.refine.fitted import Fits, sharpened
from pylann.lann.refine.grid import Grid, Histogram
from pylann.lann.refine.kinks import Kinks
from pylann.lann.refine.schedule import KeptExactly, Refinements
from pylann.lann.refine.sensitivity import sensitivities
from pylann.lann.refine.statistics import ActivationStatistics
from pylann.lann.refine.tangents import Tangents

_TASK_BINS = 2**15


def refinements_by(
    options: Options, f: Forward, statistics: ActivationStatistics, scales: np.ndarray
) -> list[Refinements]:
    """One for each group of sites. `scales` are what each output's error is divided by."""
    is_fitted = options.method != "tangent" and f.sites
    effects: list[Any] = sensitivities(f, scales, statistics) if is_fitted else []
    threads, most = max(f.workers, f.threads_in_batch), options.max_pieces
    found: list[Refinements] = []
    for group in statistics.groups:
        grid, total, weights = statistics.grids[group[0]], 0.0, np.zeros(1)
        curve, histograms = grid.activation, list(map(statistics.by_function, group))
        if curve.kinks and effects:
            moments = [effects[site] * statistics.samples(site) / f.rows for site in group]
            found.append(Kinks(curve, np.sum(moments, 0), np.any(histograms, 0), most))
            continue
        if curve.kinks:
            found.append(KeptExactly(curve, len(histograms[0])))
            if most and found[-1].most_pieces > most:
                raise PylannError(f"{curve.name} is kept exactly, and has over {most} piece(s)")
            continue
        points, edges = grid.points(histograms[0].tails), grid.edges(histograms[0].tails)
        for site, histogram in zip(group, histograms, strict=True):
            own, samples = _cell_weights(f, grid, histogram, threads), statistics.samples(site)
            if effects:
                own = sharpened(own, histogram) * effects[site].at(points)
            # A function's error counts once for each of its samples in a row.
            weights, total = weights + own * (samples / f.rows), total + samples / f.rows
        if effects:
            kernels = f.backend.host_kernels
            found.append(Fits(kernels, thread_count(options.threads), curve, edges, weights, most))
        else:
            found.append(
                Tangents(f.backend, threads, curve, points, weights / total, most_pieces=most)
            )
    return found


def _cell_weights(f: Forward, grid: Grid, histogram: Histogram, threads: int) -> np.ndarray:
    neurons, bins = histogram.counts.shape
    size = max(1, _TASK_BINS * f.backend.arrays.scale // bins)

    def weigh(index: int, worker: int) -> np.ndarray:
        return grid.weights(f.backend.kernels, histogram[index * size : (index + 1) * size])

    return np.vstack(f.backend.arrays.run(weigh, -(-neurons // size), threads))
