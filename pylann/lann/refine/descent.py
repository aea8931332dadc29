"""Moving all of g's knots and heights together, and taking hinges out where that costs least.

Both use the Gauss–Newton matrix of the loss. It is dear, and gradients are cheap, so it comes from
a few of the rows, and then steers many steps of L-BFGS on more of them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pylann.kernels import run_tasks
from pylann.lann.refine.hinges import Directions, Hinged

MOST_REFITTED = 1024

_BLOCK_ROWS = 1024
# Fewer neurons get more rows in a block: on small arrays, threads only wait for each other.
_BLOCK_NEURONS = 192
# For each number that is fitted. With fewer, a fit follows its rows and not f.
_ROWS, _MATRIX_ROWS = 16, 3
# Of the matrix's own diagonal, and of a number's stiffness: one that does little must not run off.
_DAMPING, _RESTRAINT = 1e-4, 0.3
_STEPS, _BACKTRACKS = 16, 8


class Sample(NamedTuple):
    """Rows to fit, in float32: (inputs, rows), and f's (outputs, rows) on them."""

    x: np.ndarray
    y: np.ndarray


class Loss(NamedTuple):
    """The sum of (e² + 1/4)^(power/2), for e = (g − f) / `scale`."""

    power: float
    scale: float = 1.0

    def terms(self, outputs: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The sum; its gradient by the outputs; and a positive curvature for each."""
        errors = (outputs - y) / self.scale
        squares = errors * errors + 0.25
        weights = squares ** (self.power / 2 - 1)
        total = (weights * squares).sum(dtype=np.float64) / self.power
        curvatures = weights * (max(self.power - 1, 0.5) / self.scale**2)
        return total, weights * errors / self.scale, curvatures


def rows_for(numbers: int) -> int:
    """How many rows it takes to fit so many numbers."""
    return max(4, math.ceil(_ROWS * numbers / _BLOCK_ROWS)) * _BLOCK_ROWS


class Descent:
    """Lowers `loss` on the first rows of a sample, near one version of g.

    Attributes:
        size: how many numbers it moves.
    """

    def __init__(self, g: Hinged, sample: Sample, loss: Loss, refit: bool, threads: int) -> None:
        self._g, self._loss, self._threads = g, loss, threads
        self._directions: Sequence[Directions] = ()
        if refit:
            x = sample.x[:, :_BLOCK_ROWS]
            signs = _signs(len(sample.y), x.shape[1]) / loss.scale
            self._directions = g.directions(x, signs, MOST_REFITTED)
        stiffness = np.append(g.stiffness, np.ones(sum(d.size for d in self._directions)))
        self.size = len(stiffness)
        self._sample = Sample(*(values[:, : rows_for(self.size)] for values in sample))
        matrix = self._gauss_newton(max(2 * _BLOCK_ROWS, _MATRIX_ROWS * self.size))
        matrix[np.diag_indices(self.size)] *= 1 + _DAMPING
        matrix[np.diag_indices(self.size)] += _RESTRAINT * self._sample.x.shape[1] * stiffness
        try:
            root = _inverse_root(matrix)
        except np.linalg.LinAlgError:  # It overflowed, and nothing will move.
            root = np.zeros_like(matrix)
        self._inverse = root.T @ root

    def lowered(self) -> Hinged:
        """g after some steps of L-BFGS."""
        position, history = np.zeros(len(self._inverse)), list[tuple[np.ndarray, np.ndarray]]()
        (value, gradient), scale = self._value_and_gradient(position), 1.0
        for _ in range(_STEPS):
            direction, shares = -gradient, []
            for step, change in reversed(history):
                shares.append(step @ direction / (step @ change))
                direction = direction - shares[-1] * change
            direction = scale * (self._inverse @ direction)
            for (step, change), share in zip(history, reversed(shares), strict=True):
                direction += (share - change @ direction / (step @ change)) * step
            for _ in range(_BACKTRACKS):
                new_value, new_gradient = self._value_and_gradient(position + direction)
                if new_value < value:
                    break
                direction /= 4
            else:
                break
            change = new_gradient - gradient
            if direction @ change > 0:
                history.append((direction, change))
                scale = min(1.0, direction @ change / (change @ self._inverse @ change))
            position, value, gradient = position + direction, new_value, new_gradient
        return self._g.moved(position, self._directions)

    def pruned(self, count: int) -> Hinged:
        """g less so many hinges, by the optimal brain surgeon of Hassibi and Stork (1993).

        A hinge goes when its bend becomes 0 while its knot stays. In turn, the one goes whose loss
        the other numbers can best make up for.
        """
        g, step, gone = self._g, np.zeros(len(self._inverse)), list[int]()
        bends = g.lines.size + np.arange(len(g.bends))
        knots = bends + len(bends)
        # With some numbers held, the inverse is less `held.T @ held`. a, b, c are its 2 × 2 blocks.
        held = np.zeros((2 * count, len(step)))
        a, b, c = (self._inverse[i, j] for i, j in [(bends, bends), (bends, knots), (knots, knots)])
        for turn in range(count):
            bend = g.bends + step[bends]
            costs = np.nan_to_num(bend**2 / a + (step[knots] - bend * b / a) ** 2 / (c - b * b / a))
            costs[gone] = np.inf
            gone.append(hinge := int(abs(costs).argmin()))
            changes = (bends[hinge], -g.bends[hinge]), (knots[hinge], 0)
            for row, (place, wanted) in enumerate(changes, 2 * turn):
                column = self._inverse[place] - held[:row, place] @ held[:row]
                if column[place] > 0:
                    step += (wanted - step[place]) / column[place] * column
                    held[row] = new = column / np.sqrt(column[place])
                    a, b, c = a - new[bends] ** 2, b - new[bends] * new[knots], c - new[knots] ** 2
        # All that took g as linear in its numbers, so the whole step may go too far.
        trials = [g.moved(share * step, self._directions).without(gone) for share in (0, 0.5, 1)]
        return min(trials, key=self._value)

    def _value(self, g: Hinged) -> float:
        chain = g.chain
        return sum(self._map(lambda x, y: self._loss.terms(chain(x), y)[0], self._sample))

    def _value_and_gradient(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        g = self._g.moved(position, self._directions)
        chain = g.chain

        def add_up(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            found = chain.run(x)
            value, by_outputs, _ = self._loss.terms(found.sums[-1], y)
            return np.append(value, g.gradient(found, by_outputs, self._directions))

        total = np.sum(list(self._map(add_up, self._sample)), axis=0)
        return total[0] if np.isfinite(total).all() else np.inf, total[1:]

    def _gauss_newton(self, rows: int) -> np.ndarray:
        """An estimate from at most so many rows, which are drawn in proportion to their curvature.

        Random signs give the sum over all outputs, on average, from one backward pass.
        """
        g, chain = self._g, self._g.chain
        curvatures = np.hstack(
            list(self._map(lambda x, y: self._loss.terms(chain(x), y)[2], self._sample))
        )
        chances = np.nan_to_num(curvatures.sum(axis=0, dtype=np.float64), posinf=0) + 1e-30
        chances = np.minimum(rows * (chances + chances.mean()) / (2 * chances.sum()), 1)
        drawn = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
        roots = np.sqrt(curvatures[:, drawn] / chances[drawn]).astype(np.float32)

        def product(x: np.ndarray, by_outputs: np.ndarray) -> np.ndarray:
            jacobian = g.jacobian(chain.run(x), by_outputs, self._directions)
            return jacobian @ jacobian.T

        matrix = np.zeros((self.size, self.size))
        arrays = self._sample.x[:, drawn], roots * _signs(*roots.shape)
        for part in self._map(product, arrays, is_large=True):
            matrix += part
        return matrix

    def _map(
        self, term: Callable[..., Any], arrays: Sequence[np.ndarray], is_large: bool = False
    ) -> Iterator[Any]:
        """`term` on each block of columns, in their order, so that threads do not change a sum.

        Few results are held at once if each `is_large`.
        """
        size = _BLOCK_ROWS * (
            1 if is_large else min(max(_BLOCK_NEURONS // len(self._g.means), 1), 4)
        )

        def run_block(first: int, index: int, worker: int) -> Any:
            some = slice((first + index) * size, (first + index + 1) * size)
            with np.errstate(all="ignore"):
                return term(*(values[:, some] for values in arrays))

        blocks = -(-arrays[0].shape[1] // size)
        for first in range(0, blocks, at_once := self._threads if is_large else max(blocks, 1)):
            count = min(at_once, blocks - first)
            yield from run_tasks(partial(run_block, first), count, self._threads)


def _signs(outputs: int, rows: int) -> np.ndarray:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (outputs, rows))


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The inverse of the Cholesky factor, by halves: that is all products, and Ctrl-C ends it."""
    half = len(matrix) // 2
    if half < 32:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    first = _inverse_root(matrix[:half, :half])
    below = matrix[half:, :half] @ first.T
    second = _inverse_root(matrix[half:, half:] - below @ below.T)
    return np.block([[first, np.zeros_like(below.T)], [-second @ below @ first, second]])
