"""Fitted pieces: least squares with free knots, handed out by their effect on the outputs."""

import numpy as np

from pylann.activations import Activation
from pylann.activations.shape import inflections_among, within_floats
from pylann.kernels import Kernels, run_tasks
from pylann.kernels.protocol.knots import ROUNDING
from pylann.lann.pieces import PieceTable
from pylann.lann.refine.grid import Histogram

MOST_PIECES = 128
# A curve such as the sine needs about ten for each period.
MOST_WAVY_PIECES = 1024

_FIRST_ROOM = 16
# A gain falls as the fifth power of the pieces, so this works about half as far again ahead.
_LOOK_AHEAD = 8
# Knots added one at a time find this many arcs between inflections, and miss some of many more.
_MOST_ARCS = 40
_TASK_KNOTS = 2**15
# The KDE counts as so many rows, or as much as the rows themselves where those are few.
_SMOOTHED_ROWS, _FEW_ROWS = 10, 300

# Gauss–Legendre's three points in a cell, and their shares of its weight.
_NODES, _SHARES = 0.5 + 0.15**0.5 * np.array([[-1], [0], [1]]), np.array([5, 8, 5]) / 18

# A neuron's fits are listed from 1 piece up, each with one knot more than it has pieces.
_FIRST_KNOT = np.cumsum(np.arange(MOST_WAVY_PIECES + 2)) - 1


def sharpened(weights: np.ndarray, histogram: Histogram) -> np.ndarray:
    """Each cell's share of the rows themselves, with the KDE's `weights` as some rows more.

    Smoothing moves a saturated neuron's mass onto the bend of its curve, and a fit would spend
    pieces there. But it keeps a fit to few rows from following them too closely.
    """
    rows = histogram.in_cells(weights.shape[1] - 2 * histogram.tails + 2)
    count = histogram.counts[0].sum()
    smoothed = max(_SMOOTHED_ROWS, _FEW_ROWS**2 / count)
    return (rows + smoothed * weights) / (count + smoothed)


class Fits:
    """Each neuron's best fits with 1, 2, 3, … pieces. It meets `Refinements`.

    Args:
        edges: (cells + 1,) in pre-activation space. A cell's weight is spread evenly over it.
        weights: (neurons, cells): how much a squared error in that cell costs at the outputs.
        most_pieces: for any one neuron.
    """

    def __init__(
        self,
        kernels: Kernels,
        threads: int,
        activation: Activation,
        edges: np.ndarray,
        weights: np.ndarray,
        most_pieces: int | None = None,
    ) -> None:
        self._kernels, self._threads, self.neurons = kernels, threads, len(weights)
        limit, origin = MOST_PIECES, 0.0
        if activation.inflections is None:
            limit = min(max(limit, len(edges) // 2), MOST_WAVY_PIECES)
            origin = edges[len(edges) // 2]  # Far from 0, sums of z² would lose their digits.
        self.most_pieces = min(most_pieces or limit, limit)
        z = np.append(edges, edges[:-1] + np.diff(edges) * _NODES)
        z, phi = z - origin, within_floats(activation.function, z)
        self._z, self._edges = edges, np.array([z[: len(edges)], phi[: len(edges)]])
        z, phi = z[len(edges) :].reshape(3, -1), phi[len(edges) :].reshape(3, -1)
        self._moments = _SHARES @ np.array([np.ones_like(z), z, z * z, phi, z * phi, phi * phi])
        self._importance = weights.sum(axis=1)
        self._weights = np.divide(weights, self._importance[:, np.newaxis], order="C")
        self._knots = np.empty((self.neurons, 0), np.int32)
        self._values, self._errors = np.empty((2, self.neurons, 0))
        self._pieces = np.ones((self.neurons, 1), np.int32)
        self._gains = np.full((self.neurons, 1), np.nan)
        self._make_room(_FIRST_ROOM)
        self._add_fits(np.inf)
        if activation.inflections is None:
            bends = inflections_among(activation, edges)
            self._seed(np.unique(np.searchsorted(edges, (bends[:-1] + bends[1:]) / 2)))

    def extend(self, gain: float) -> None:
        if not np.isnan(self._errors[:, -2:]).all():
            self._make_room(2 * self._errors.shape[1])
        self._add_fits(gain / _LOOK_AHEAD)

    def table(self, neurons: np.ndarray, rounds: np.ndarray) -> PieceTable:
        sizes = self._pieces[neurons, rounds]
        starts = neurons * self._knots.shape[1] + _FIRST_KNOT[sizes]
        lower = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        z0, z1 = self._z[self._knots.take(lower)], self._z[self._knots.take(lower + 1)]
        y0, y1 = self._values.take(lower), self._values.take(lower + 1)
        return PieceTable.from_sizes(sizes, lines_through(z0, y0, z1, y1))

    def _seed(self, crests: np.ndarray) -> None:
        """Let each neuron that spans many arcs leap from one piece to a knot at each crest."""
        below = np.cumsum(self._weights, axis=1)[:, crests - 1]
        is_spanned = (below > 1e-3) & (below < 1 - 1e-3)
        arcs = is_spanned.sum(axis=1) + 1
        seeded = np.flatnonzero((arcs > _MOST_ARCS) & (arcs < self.most_pieces))
        if len(seeded) == 0:
            return
        arcs = arcs[seeded]
        self._make_room(arcs.max() + 3)
        for neuron, pieces in zip(seeded, arcs, strict=True):
            knots = np.insert(self._knots[neuron, :2], 1, crests[is_spanned[neuron]])
            self._knots[neuron, _FIRST_KNOT[pieces] : _FIRST_KNOT[pieces + 1]] = knots
            # The kernel takes these fits as made, and goes on from the last of them.
            self._errors[neuron, 1:pieces] = np.inf
        self._gains[seeded], self._pieces[seeded, 1] = np.nan, arcs + 1
        self._gains[seeded, 0] = np.inf
        self._add_fits(np.inf)
        # Whatever the leap itself gains, the way to all closer fits leads through it.
        drops = self._errors[seeded, 0] - self._errors[seeded, arcs]
        noise = ROUNDING * (self._weights[seeded] @ self._moments[5])
        self._gains[seeded, 0] = np.maximum(drops / arcs, noise)
        self.gains = self._gains * self._importance[:, np.newaxis]

    def _make_room(self, pieces: int) -> None:
        if (pieces := min(pieces, self.most_pieces)) > self._errors.shape[1]:
            self._knots = _widened(self._knots, _FIRST_KNOT[pieces + 1], 0)
            self._values = _widened(self._values, _FIRST_KNOT[pieces + 1], 0)
            self._errors = _widened(self._errors, pieces, np.nan)
            # A neuron that has no more rounds stays so.
            self._pieces = _widened(self._pieces, pieces, self._pieces[:, -1:])
            self._gains = _widened(self._gains, pieces, self._gains[:, -1:])

    def _add_fits(self, least_gain: float) -> None:
        least_gains = least_gain / self._importance
        fits = self._knots, self._values, self._errors, self._pieces, self._gains
        size = max(1, _TASK_KNOTS // self._knots.shape[1])

        def fit(index: int, worker: int) -> None:
            some = slice(index * size, (index + 1) * size)
            arrays = (array[some] for array in (self._weights, least_gains, *fits))
            self._kernels.add_fits(self._edges, self._moments, self.most_pieces, *arrays)

        run_tasks(fit, -(-self.neurons // size), self._threads)
        self.gains = self._gains * self._importance[:, np.newaxis]


def lines_through(z0: np.ndarray, y0: np.ndarray, z1: np.ndarray, y1: np.ndarray) -> np.ndarray:
    """A `PieceTable`'s lines, for pieces that each run from (z0, y0) to (z1, y1)."""
    slopes = (y1 - y0) / (z1 - z0)
    # The end nearer 0 gives the intercept with less cancellation.
    intercepts = np.where(abs(z0) < abs(z1), y0 - slopes * z0, y1 - slopes * z1)
    return np.stack([z0, slopes, intercepts], axis=1)


def _widened(array: np.ndarray, columns: int, fill: float | np.ndarray) -> np.ndarray:
    wider = np.full((len(array), columns), fill, array.dtype)
    wider[:, : array.shape[1]] = array
    return wider
