"""Pieces for a proof: each neuron stays within φ ± η over the whole range that it may reach."""

import numpy as np

from pylann.activations import Activation
from pylann.kernels import run_tasks
from pylann.kernels.numba_only.tubes import follow_tube, narrowest_tubes
from pylann.lann.pieces import PieceTable, exact_lines
from pylann.lann.refine.fitted import lines_through

MOST_PIECES = 256

_POINTS, _FINE_POINTS = 2048, 2**15


class Tubes:
    """A layer's functions, for (2, neurons) `ranges` of its pre-activations."""

    def __init__(self, curve: Activation, ranges: np.ndarray, threads: int) -> None:
        self._curve, self._neurons = curve, ranges.shape[1]
        if curve.kinks:
            return
        # A piece's error is the same everywhere if the knots' density is √|φ″|.
        low, high = ranges + np.array([[-1], [1]]) * 1e-6 * (1 + abs(ranges))
        fine = np.sinh(np.linspace(np.arcsinh(low.min()), np.arcsinh(high.max()), _FINE_POINTS))
        bent = np.sqrt(abs(np.diff(curve.slope(fine))) * np.diff(fine))
        measure = np.append(0, np.cumsum(bent + bent.mean() / 8 + 1e-12))
        first, last = np.interp([low, high], fine, measure)
        self._z = np.interp(np.linspace(first, last, _POINTS, axis=1).copy(), measure, fine)
        self._phi = curve.function(self._z)
        self._widths = np.empty((self._neurons, MOST_PIECES))

        def measure_one(j: int, worker: int) -> None:
            least = 1e-12 * (1 + abs(self._phi[j]).max())
            narrowest_tubes(self._z[j], self._phi[j], least, self._widths[j])

        run_tasks(measure_one, self._neurons, threads)

    def table(self, prices: np.ndarray) -> PieceTable:
        """The functions of least k + price·η, for each neuron's price."""
        if self._curve.kinks:
            lines = exact_lines(self._curve)
            return PieceTable.from_sizes(np.array([len(lines)]), lines).repeated(self._neurons)
        costs = np.arange(MOST_PIECES) + (prices[:, np.newaxis] + 1e-300) * self._widths
        corners, functions = np.empty((MOST_PIECES + 1, 2)), []
        for z, phi, widths, best in zip(
            self._z, self._phi, self._widths, costs.argmin(axis=1), strict=True
        ):
            x, y = corners[: follow_tube(z, phi, widths[best], corners) + 1].T
            functions.append(lines_through(x[:-1], y[:-1], x[1:], y[1:]))
        return PieceTable.from_sizes(np.array(list(map(len, functions))), np.vstack(functions))
