"""Fitted pieces: least squares with free knots, handed out by their effect on the outputs."""

import numpy as np

from pylann.activations import Activation
from pylann.activations.shape import inflections_among, within_floats
from pylann.kernels import Kernels, run_tasks
from pylann.lann.pieces import PieceTable
from pylann.lann.refine.grid import Histogram

MOST_PIECES = 128
# A curve such as the sine needs about ten for each period.
MOST_WAVY_PIECES = 1024

_FIRST_PIECES = 4
# A gain falls as the fifth power of the pieces, so this works about half as far again ahead.
_LOOK_AHEAD = 8
# Below this share of φ's mean square, a drop in the error is rounding.
_LEAST_GAIN = 1e-14
# Knots added one at a time find this many arcs between inflections, and miss some of many more.
_MOST_ARCS = 40
_TASK_NEURONS = 64
# The KDE counts as so many rows, or as much as the rows themselves where those are few.
_SMOOTHED_ROWS, _FEW_ROWS = 10, 300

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
        limit, self._origin = MOST_PIECES, 0.0
        if activation.inflections is None:
            limit = min(max(limit, len(edges) // 2), MOST_WAVY_PIECES)
            self._origin = edges[len(edges) // 2]  # Far from 0, sums of z² would lose their digits.
        self.most_pieces = min(most_pieces or limit, limit)
        self._edges = np.stack([edges - self._origin, within_floats(activation.function, edges)], 1)
        nodes, shares = np.polynomial.legendre.leggauss(3)
        z = edges[:-1, np.newaxis] + np.outer(np.diff(edges), (nodes + 1) / 2)
        z, phi = z - self._origin, within_floats(activation.function, z)
        terms = np.stack([np.ones_like(z), z, z * z, phi, z * phi, phi * phi], axis=1)
        self._moments = terms @ (shares / 2)
        self._importance = weights.sum(axis=1)
        self._weights = weights / self._importance[:, np.newaxis]
        self._rounding = _LEAST_GAIN * (self._weights @ self._moments[:, 5])
        self._knots = np.empty((self.neurons, 0), np.int64)
        self._values = np.empty((self.neurons, 0))
        self._errors = np.empty((self.neurons, 0))
        self._leaps = np.zeros(self.neurons, np.int64)
        self._fit(0.0, min(self.most_pieces, most_pieces or _FIRST_PIECES, 4 * _FIRST_PIECES))
        if activation.inflections is None:
            bends = inflections_among(activation, edges)
            self._seed(np.unique(np.searchsorted(edges, (bends[:-1] + bends[1:]) / 2)))

    def extend(self, gain: float) -> None:
        reached = int((~np.isnan(self._errors)).sum(axis=1).max())
        self._fit(gain / _LOOK_AHEAD, min(self.most_pieces, 2 * reached))

    def table(self, neurons: np.ndarray, rounds: np.ndarray) -> PieceTable:
        sizes = self._pieces[neurons, rounds]
        starts = neurons * self._knots.shape[1] + _FIRST_KNOT[sizes]
        lower = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        edges = self._edges[:, 0] + self._origin
        z0, z1 = edges[self._knots.take(lower)], edges[self._knots.take(lower + 1)]
        y0, y1 = self._values.take(lower), self._values.take(lower + 1)
        slopes = (y1 - y0) / (z1 - z0)
        # The knot nearer 0 gives the intercept with less cancellation.
        intercepts = np.where(abs(z0) < abs(z1), y0 - slopes * z0, y1 - slopes * z1)
        return PieceTable.from_sizes(sizes, np.stack([z0, slopes, intercepts], axis=1))

    def _seed(self, crests: np.ndarray) -> None:
        """Let each neuron that spans many arcs leap from one piece to a knot at each crest."""
        below = np.cumsum(self._weights, axis=1)[:, crests - 1]
        for neuron, is_spanned in enumerate((below > 1e-3) & (below < 1 - 1e-3)):
            if _MOST_ARCS < (pieces := int(is_spanned.sum()) + 1) < self.most_pieces:
                self._make_room(min(pieces + 3, self.most_pieces))
                knots = np.insert(self._knots[neuron, :2], 1, crests[is_spanned])
                self._knots[neuron, _FIRST_KNOT[pieces] : _FIRST_KNOT[pieces + 1]] = knots
                # The kernel takes these fits as made, and goes on from the last of them.
                self._errors[neuron, 1:pieces], self._leaps[neuron] = np.inf, pieces
        self._fit(np.inf, 0)

    def _make_room(self, room: int) -> None:
        if room > self._errors.shape[1]:
            more = (0, 0), (0, _FIRST_KNOT[room + 1] - self._knots.shape[1])
            self._knots, self._values = np.pad(self._knots, more), np.pad(self._values, more)
            unknown = np.full((self.neurons, room - self._errors.shape[1]), np.nan)
            self._errors = np.hstack([self._errors, unknown])

    def _fit(self, least_gain: float, room: int) -> None:
        from pylann.kernels.numba_only.knots import add_fits

        self._make_room(room)
        least_gains = np.maximum(least_gain / self._importance, self._rounding / 4)

        def fit(index: int, worker: int) -> None:
            some = slice(index * _TASK_NEURONS, (index + 1) * _TASK_NEURONS)
            state = (self._weights, least_gains, self._knots, self._values, self._errors)
            add_fits(self._edges, self._moments, *(array[some] for array in state))

        run_tasks(fit, -(-self.neurons // _TASK_NEURONS), self._threads)
        self._rank()

    def _rank(self) -> None:
        """A round adds one piece, or two where that gains more for each: an S needs both bends."""
        beyond = np.inf if self._errors.shape[1] == self.most_pieces else np.nan
        errors = np.hstack([self._errors, np.full((self.neurons, 2), beyond)])
        with np.errstate(invalid="ignore"):
            one, two = errors[:, :-2] - errors[:, 1:-1], (errors[:, :-2] - errors[:, 2:]) / 2
        best = np.maximum(one, two)
        best[best <= self._rounding[:, np.newaxis]] = 0
        jump = np.where(best > 0, 1 + (two > one), 0)
        seeded = np.flatnonzero(self._leaps)
        jump[seeded, 0] = leaps = self._leaps[seeded]
        # Whatever the leap itself gains, the way to all closer fits leads through it.
        drops = errors[seeded, 0] - errors[seeded, leaps]
        best[seeded, 0] = np.maximum(drops / leaps, self._rounding[seeded])
        everyone, pieces = np.arange(self.neurons), [np.ones(self.neurons, np.int64)]
        while (added := jump[everyone, pieces[-1] - 1]).any():
            pieces.append(pieces[-1] + added)
        self._pieces = np.stack(pieces, axis=1)
        self.gains = np.take_along_axis(best, self._pieces - 1, 1) * self._importance[:, np.newaxis]
