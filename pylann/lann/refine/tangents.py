"""The paper's pieces: tangents, added greedily (Algorithm 1)."""

from typing import Any

import numpy as np

from pylann.activations import Activation, activation_named
from pylann.activations.shape import inflections_among, within_floats
from pylann.errors import PylannError
from pylann.inputs import real_array
from pylann.kernels import Backend, run_tasks, select
from pylann.kernels.protocol.lann import ABSENT
from pylann.lann.options import MOST_GRID_SIZE
from pylann.lann.pieces import PieceTable
from pylann.lann.refine.grid import MOST_PRE_ACTIVATION

_TASK_PAIRS = 2**22


class Tangents:
    """The order in which each neuron of a layer takes its tangents. It meets `Refinements`.

    A neuron's order does not depend on any other, so all are worked out together, some rounds
    ahead of need. On a curve whose inflections are many or unknown, a neuron starts in the middle
    of its weights, and not at 0.

    Args:
        points: (P,) candidates, which are also where the error is weighed.
        weights: (neurons, P).
        given: tangents that every neuron starts with, beside the one at 0.
        rounds: how many to work out at once.
        most_pieces: for any one neuron.
    """

    joined: np.ndarray
    _bends: list[int]

    def __init__(
        self,
        backend: Backend,
        threads: int,
        activation: Activation,
        points: np.ndarray,
        weights: np.ndarray,
        given: Any = (),
        rounds: int = 8,
        most_pieces: int | None = None,
    ) -> None:
        self._backend, self._threads, self._rounds = backend, threads, 0
        self._cap, bends = most_pieces, activation.inflections
        if bends is None:
            held = weights.any(axis=0)
            points, weights = points[held], weights[:, held]
            found = inflections_among(activation, _finer(points))
            self._lay_out(activation, points, weights, found)
            self._search_between(np.searchsorted(self.points, found))
            return
        self._lay_out(activation, points, weights, np.concatenate([[0.0], bends, given]))
        self._bends = np.searchsorted(self.points, bends).tolist() or self._bends
        self.joined[:, np.searchsorted(self.points, [0.0, *given])] = 0
        self._search(rounds)

    def _lay_out(
        self, activation: Activation, points: np.ndarray, weights: np.ndarray, more: np.ndarray
    ) -> None:
        self.points = z = np.unique(np.concatenate([points, more]))
        self.neurons, self.most_pieces, self._bends = len(weights), len(z), [-1, -1]
        values, slopes = within_floats(activation.function, z), within_floats(activation.slope, z)
        self._curve = np.stack([z, values, slopes, values - slopes * z])
        self._weights = np.zeros((self.neurons, self.most_pieces))
        self._weights[:, np.searchsorted(z, points)] = weights
        self.joined = np.full(self._weights.shape, ABSENT, np.int32)
        self.gains = np.full((self.neurons, 1), np.nan)

    def extend(self, gain: float) -> None:
        self._search(self._rounds)

    def _next_gains(self, rounds: int) -> np.ndarray:
        gains = np.empty((self.neurons, rounds))
        pairs = _TASK_PAIRS * self._backend.arrays.scale
        size = max(1, min(pairs // self.most_pieces**2, -(-self.neurons // self._threads)))
        lower, upper = self._bends

        def search(index: int, worker: int) -> None:
            some = slice(index * size, (index + 1) * size)
            weights, joined = self._weights[some], self.joined[some]
            self._backend.kernels.next_tangents(
                self._curve, lower, upper, weights, joined, self._rounds + 1, gains[some]
            )

        run_tasks(search, -(-self.neurons // size), self._threads)
        return gains

    def _search(self, rounds: int) -> None:
        gains = self._next_gains(rounds)
        self._rounds += rounds
        self.gains = np.hstack([self.gains[:, :-1], gains, self.gains[:, -1:]])
        if self._cap and self._cap < self.most_pieces:
            # The round that brings a neuron its first tangent too many, and all after it.
            too_many = np.partition(self.joined, self._cap, axis=1)[:, self._cap, np.newaxis]
            self.gains[np.arange(1, self._rounds + 2) >= too_many] = 0

    def _search_between(self, bends: np.ndarray) -> None:
        """All rounds at once, on a curve with any number of inflections.

        Neighbouring tangents meet only if no inflection lies between them. So the search runs as
        if each inflection had its tangent. These are then ranked among the others by their own
        gain, but no later than any tangent beyond them.
        """
        places, everyone = np.arange(self.most_pieces), np.arange(self.neurons)
        starts = _first_tangents(self._weights, bends)
        self.joined[:, bends] = self.joined[everyone, starts] = 0
        falling = np.minimum.accumulate(self._next_gains(self.most_pieces), axis=1)
        by_round = np.pad(falling, ((0, 0), (1, 0)))
        gains = np.take_along_axis(by_round, self.joined.clip(max=self.most_pieces), axis=1)
        for side in (1, -1):
            last, outward = starts.copy(), bends[::side]
            for bend in outward:
                some = np.flatnonzero(side * (bend - starts) > 0)
                gains[some, bend], last[some] = (
                    self._outer_gains(some, last[some], bend, side),
                    bend,
                )
            beyond = np.maximum.accumulate(gains[:, ::-side], axis=1)[:, ::-side]
            is_past = side * (bends - starts[:, np.newaxis]) > 0
            gains[:, bends] = np.where(is_past, beyond[:, bends], gains[:, bends])
        gains[everyone, starts] = np.inf
        order = np.lexsort((abs(places - starts[:, np.newaxis]), -gains))
        np.put_along_axis(self.joined, order, places, axis=1)
        self.gains = np.pad(np.take_along_axis(gains, order[:, 1:], axis=1), ((0, 0), (0, 1)))
        self.gains[:, (self._cap or self.most_pieces) - 1 :] = 0

    def _outer_gains(self, neurons: np.ndarray, last: np.ndarray, new: int, side: int) -> Any:
        """What these neurons gain from a tangent at `new`, beyond their outermost at `last`."""
        z, values, slopes, intercepts = self._curve
        olds, which = np.unique(last, return_inverse=True)
        joints = _joints(*(self._curve[:, olds], self._curve[:, [new]])[::side])
        misses = abs(np.outer(slopes[olds], z) + intercepts[olds, np.newaxis] - values)
        misses -= abs(slopes[new] * z + intercepts[new] - values)
        misses *= side * (z - joints[:, np.newaxis]) > 0
        return np.vecdot(self._weights[neurons], misses[which]).clip(min=0)

    def table(self, neurons: np.ndarray, rounds: np.ndarray) -> PieceTable:
        present = self.joined[neurons] <= rounds[:, np.newaxis]
        function, candidate = np.divmod(np.flatnonzero(present), self.most_pieces)
        chosen = self._curve.take(candidate, axis=1)
        lines = np.stack([chosen[0], chosen[2], chosen[3]], axis=1)
        lines[1:, 0] = _joints(chosen[:, :-1], chosen[:, 1:])
        return PieceTable.from_sizes(np.bincount(function), lines)


def _joints(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Neighbours join where they cross, clamped between their points, or midway if parallel."""
    turn, joints = left[2] - right[2], (left[0] + right[0]) / 2
    with np.errstate(over="ignore"):
        np.divide(right[3] - left[3], turn, out=joints, where=turn != 0)
    return np.minimum(np.maximum(joints, left[0]), right[0])


def _finer(points: np.ndarray) -> np.ndarray:
    """Enough points to show each inflection, also in the wide cells of the tails."""
    return np.union1d(points, np.linspace(points[0], points[-1], 2**14))


def _first_tangents(weights: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """Each neuron's median, or the nearest inflection if that is within its quartiles."""
    below = np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True)
    medians = (below < 0.5).sum(axis=1)
    if len(bends) == 0:
        return medians
    distances = abs(below[:, bends] - 0.5)
    return np.where(distances.min(axis=1) < 0.25, bends[distances.argmin(axis=1)], medians)


def next_tangent_point(
    activation: str, tangents: Any, grid: Any, weights: Any, *, backend: str = "auto"
) -> tuple[float, float]:
    """The tangent that most lowers one neuron's expected error: Algorithm 1 of Hu et al. (2020).

    Args:
        activation: its name.
        tangents: the pre-activations at which the neuron has tangents. It always has one at 0.
        grid: (p,) pre-activations: the candidates, and where the error is weighed.
        weights: (p,) the probability of each.
        backend: which kernels to run: "auto", "cuda", "cpp" or "numba".

    Returns:
        The point and its gain, or (NaN, 0) if no tangent gains anything. A point beyond an
        inflection that has no tangent yet brings that one too, and has half their joint gain.

    Examples:
        >>> import pylann
        >>> point, gain = pylann.next_tangent_point("tanh", [0], [1, 2], [0.5, 0.5])
        >>> point, round(gain, 4)
        (2.0, 0.5713)
    """
    curve = activation_named(activation)
    if curve.kinks is not None:
        raise PylannError(f"{curve.name} is piecewise linear already, and takes no tangents")
    if curve.inflections is None:
        raise PylannError(f"Algorithm 1 takes up to three inflections, and {curve.name} has more")
    given, candidates, mass = (
        _vector(values, name)
        for name, values in (("tangents", tangents), ("grid", grid), ("weights", weights))
    )
    if len(mass) != len(candidates) or len(mass) == 0 or (mass < 0).any():
        raise PylannError("the grid needs at least one point, and a weight of 0 or more for each")
    points, place = np.unique(candidates, return_inverse=True)
    merged = np.bincount(place, mass)[np.newaxis]
    search = Tangents(select(backend), 1, curve, points, merged, given, rounds=1)
    gain = float(search.gains[0, 0])
    return float(max(search.points[search.joined[0] == 1], key=abs, default=np.nan)), gain


def _vector(values: Any, name: str) -> np.ndarray:
    vector = np.atleast_1d(real_array(values, f"the {name}")).astype(np.float64)
    most = 2 * MOST_GRID_SIZE
    if vector.ndim != 1 or len(vector) > most or not (abs(vector) < MOST_PRE_ACTIVATION).all():
        raise PylannError(
            f"the {name} must be a vector of up to {most:,} finite numbers, "
            f"each below {MOST_PRE_ACTIVATION:.0e} in size"
        )
    return vector
