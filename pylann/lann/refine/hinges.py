"""g with each neuron as a line plus hinges, a form in which a breakpoint can move or go.

A neuron is a line plus Σ bend·relu(side·(z − knot)). A hinge opens away from the neuron's mean,
which keeps it unlike the line. The numbers that a fit may change make one vector: all levels, all
slopes, all bends, all knots, and then any changes to the weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pylann.kernels.numba_only.hinges import hinge_sums
from pylann.lann.forward.gradients import Chain, Pass
from pylann.lann.pieces import PieceTable

# Inputs that vary less than this are not magnified to make up for it, so weights stay modest.
_LEAST_VARIANCE = 1e-2
# A direction counts from this share of that variance, or of a gradient of 10 tolerances a unit.
_LEAST_SHARE, _USUAL_GRADIENT = 1e-4, 10


class Directions(NamedTuple):
    """The ways in which a layer may change: [W, b] moves by `sums.T @ V @ [inputs, offsets]`."""

    sums: np.ndarray
    inputs: np.ndarray
    offsets: np.ndarray

    @property
    def size(self) -> int:
        """The number of entries in V."""
        return len(self.sums) * len(self.inputs)


@dataclass(frozen=True, eq=False)
class Hinged:
    """g, whose hidden neurons are numbered through all layers.

    Attributes:
        lines: (2, neurons): the level of each one's line at its mean, and its slope.
        means, spreads: (neurons,): of the pre-activations, when the fit began.
        owners, sides, bends, knots: (hinges,).
    """

    weights: Sequence[np.ndarray]
    biases: Sequence[np.ndarray]
    lines: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    owners: np.ndarray
    sides: np.ndarray
    bends: np.ndarray
    knots: np.ndarray

    @classmethod
    def of(cls, g: Chain, x: np.ndarray) -> "Hinged":
        """From continuous pieces, which are to be fitted on rows like the (inputs, rows) of `x`."""
        z = np.concatenate(g.run(x, slopes=False).sums[:-1])
        means, tables = z.mean(axis=1), [t for t in g.functions if isinstance(t, PieceTable)]
        sizes = np.concatenate([table.sizes for table in tables])
        knots, slopes, intercepts = np.vstack([table.lines for table in tables]).T
        owners = np.repeat(np.arange(len(sizes)), sizes)
        sides = np.where(knots >= means[owners], 1.0, -1.0)
        middle = np.cumsum(sizes) - 1 - np.bincount(owners, sides > 0).astype(np.int64)
        lines = np.stack([slopes[middle] * means + intercepts[middle], slopes[middle]])
        hinges = (a[knots > -np.inf] for a in (owners, sides, np.diff(slopes, prepend=0), knots))
        return cls(g.weights, g.biases, lines, means, z.std(axis=1) + 1e-6, *hinges)

    @cached_property
    def tables(self) -> tuple[PieceTable, ...]:
        """The pieces of each layer."""
        neurons, left = len(self.means), self.bends * (self.sides < 0)
        slopes = self.lines[1] - np.bincount(self.owners, left, neurons)
        intercepts = self.lines[0] - self.lines[1] * self.means
        intercepts += np.bincount(self.owners, left * self.knots, neurons)
        # Each neuron's first piece, and then what each hinge adds to the piece before it.
        firsts = np.stack([np.full(neurons, -np.inf), slopes, intercepts], axis=1)
        changes = np.vstack(
            [firsts, np.stack([self.knots, self.bends, -self.bends * self.knots], 1)]
        )
        owners = np.append(np.arange(neurons), self.owners)
        lines, sizes = changes[np.lexsort([changes[:, 0], owners])], np.bincount(owners)
        starts = np.append(0, np.cumsum(sizes))
        for rank in range(1, sizes.max()):
            at = starts[:-1][sizes > rank] + rank
            lines[at, 1:] += lines[at - 1, 1:]
        return tuple(
            PieceTable(starts[a : b + 1] - starts[a], lines[starts[a] : starts[b]])
            for a, b in self._layers
        )

    @cached_property
    def chain(self) -> Chain:
        """g in float32, which is quick, and enough to fit by."""
        layers = ([a.astype(np.float32) for a in each] for each in (self.weights, self.biases))
        tables = [PieceTable(each.starts, each.lines.astype(np.float32)) for each in self.tables]
        return Chain(next(layers), next(layers), tables)

    @property
    def stiffness(self) -> np.ndarray:
        """For the vector up to the weights: the square of how much a unit changes its neuron."""
        squares = self.spreads**2
        of_owners = squares[self.owners]
        return np.concatenate([np.ones_like(squares), squares, of_owners, 1 / of_owners])

    def without(self, hinges: Sequence[int]) -> "Hinged":
        """The same, less some hinges."""
        names = ("owners", "sides", "bends", "knots")
        kept: dict[str, Any] = {name: np.delete(getattr(self, name), hinges) for name in names}
        return replace(self, **kept)

    def moved(self, step: np.ndarray, directions: Sequence[Directions]) -> "Hinged":
        """The same, with `step` added to its vector."""
        sizes = [self.lines.size, len(self.bends), len(self.knots), *(d.size for d in directions)]
        lines, bends, knots, *changes = np.split(step, np.cumsum(sizes)[:-1])
        weights, biases = list(self.weights), list(self.biases)
        for layer, (each, change) in enumerate(zip(directions, changes, strict=True)):
            change = each.sums.T @ change.reshape(len(each.sums), len(each.inputs))
            weights[layer] = weights[layer] + change @ each.inputs
            biases[layer] = biases[layer] + change @ each.offsets
        lines, bends, knots = (
            self.lines + lines.reshape(2, -1),
            self.bends + bends,
            self.knots + knots,
        )
        return replace(self, weights=weights, biases=biases, lines=lines, bends=bends, knots=knots)

    def spread_out(self, widths: Sequence[int]) -> "Hinged":
        """The same function with a neuron for each hinge, whose weights can then go their own way.

        The lines of a layer add up to one affine map, which a few straight neurons carry past the
        hinges. A layer that would need more neurons than its width stays as it is.
        """
        weights, biases = list(self.weights), list(self.biases)
        owners, layers, first = self.owners.copy(), [], 0
        for layer, ((a, b), width) in enumerate(zip(self._layers, widths, strict=True)):
            hinges = np.flatnonzero((a <= self.owners) & (self.owners < b))
            own, (before, after) = self.owners[hinges] - a, weights[layer : layer + 2]
            neurons = np.vstack([self.lines, self.means, self.spreads])[:, a:b]
            if len(hinges) + min(before.shape[1], len(after)) <= width:
                levels, slopes, means, _ = neurons
                biases[layer + 1] = biases[layer + 1] + after @ (
                    levels + slopes * (biases[layer] - means)
                )
                into, out_of = np.eye(before.shape[1]), (after * slopes) @ before
                if len(after) < len(into):
                    sizes = np.linalg.norm(out_of, axis=1) + 1e-30
                    into, out_of = out_of / sizes[:, np.newaxis], np.diag(sizes)
                weights[layer] = np.vstack([before[own], into])
                biases[layer] = np.pad(biases[layer][own], (0, len(into)))
                weights[layer + 1] = np.hstack([after[:, own], out_of])
                carriers = np.tile([[0], [1], [0], [1]], len(into))
                neurons = np.hstack([neurons[:, own] * [[0], [0], [1], [1]], carriers])
                own = np.arange(len(own))
            owners[hinges], first = first + own, first + neurons.shape[1]
            layers.append(neurons)
        *lines, means, spreads = np.hstack(layers)
        kept = self.sides, self.bends, self.knots
        return Hinged(weights, biases, np.array(lines), means, spreads, owners, *kept)

    def directions(self, x: np.ndarray, by_outputs: np.ndarray, most: int) -> list[Directions]:
        """For each layer, the changes that do most on the rows of `x`: `most` in all.

        Straight neurons repeat each other. So a layer's inputs, and the gradients by its sums, span
        only about as many directions as there are hinges before it and after it. A unit along any
        of them moves a hidden layer's sums by about 1, and the outputs by their whole spread.
        """
        found, layers = self.chain.run(x), []
        gradients = self.chain.gradients(found, by_outputs)[1]
        for inputs, by_sums in zip(found.inputs, gradients, strict=True):
            means = inputs.mean(axis=1, dtype=np.float64)
            variances, ins = _principal(inputs - means[:, np.newaxis])
            ins = np.vstack([0 * means, ins / np.sqrt(variances + _LEAST_VARIANCE)[:, np.newaxis]])
            effects, outs = _principal(by_sums.astype(np.float64) / _USUAL_GRADIENT)
            if by_sums is by_outputs:
                effects, outs = effects + 1, outs * found.sums[-1].std(axis=1).max()
            shares = np.append(1, variances / (variances + _LEAST_VARIANCE))
            parts = (a.astype(np.float32) for a in (outs, ins, np.append(1, -ins[1:] @ means)))
            layers.append((effects, shares, *parts))
        least = _LEAST_SHARE
        while True:
            kept = [
                Directions(outs[effects > least], ins[shares > least], offsets[shares > least])
                for effects, shares, outs, ins, offsets in layers
            ]
            if sum(each.size for each in kept) <= most:
                return kept
            least *= 1.1

    def jacobian(
        self, found: Pass, by_outputs: np.ndarray, directions: Sequence[Directions]
    ) -> np.ndarray:
        """(vector, rows): the gradient of each row's Σ `by_outputs`·outputs."""
        by_values, z, by_sums = self._backward(found, by_outputs)
        knots, sides, rises = self._hinge_facts[..., np.newaxis]
        beyond = sides * (z[self.owners] - knots)
        by_hinges = by_values[self.owners] * (beyond > 0)
        parts = [by_values, by_values * z, by_hinges * beyond, by_hinges * rises]
        for each, by_sum, inputs in zip(directions, by_sums, found.inputs, strict=False):
            along = each.inputs @ inputs + each.offsets[:, np.newaxis]
            parts.append(((each.sums @ by_sum)[:, np.newaxis] * along).reshape(-1, z.shape[1]))
        return np.concatenate(parts)

    def gradient(
        self, found: Pass, by_outputs: np.ndarray, directions: Sequence[Directions]
    ) -> np.ndarray:
        """The sum of `jacobian` over the rows, for far less work."""
        by_values, z, by_sums = self._backward(found, by_outputs)
        ones, (knots, sides, rises) = np.ones(z.shape[1], z.dtype), self._hinge_facts
        by_bends, by_levels = hinge_sums(z, by_values, self.owners, knots, sides)
        parts = [by_values @ ones, np.vecdot(by_values, z), by_bends, by_levels * rises]
        for each, by_sum, inputs in zip(directions, by_sums, found.inputs, strict=False):
            along = by_sum @ inputs.T @ each.inputs.T + np.outer(by_sum @ ones, each.offsets)
            parts.append((each.sums @ along).ravel())
        return np.concatenate(parts, dtype=np.float64)

    def _backward(
        self, found: Pass, by_outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """The gradients by all neurons' values, their z less its mean, and those by each z."""
        by_inputs, by_sums = self.chain.gradients(found, by_outputs)
        z = np.concatenate(found.sums[:-1])
        z -= self.means.astype(z.dtype)[:, np.newaxis]
        return np.concatenate(by_inputs[1:]), z, by_sums

    @cached_property
    def _hinge_facts(self) -> np.ndarray:
        """(3, hinges): the knot less the mean, the side, and the rise for a unit of the knot."""
        facts = [self.knots - self.means[self.owners], self.sides, -self.sides * self.bends]
        return np.array(facts, np.float32)

    @property
    def _layers(self) -> list[tuple[int, int]]:
        """Where each hidden layer's neurons begin and end."""
        return list(pairwise(np.cumsum([0, *map(len, self.biases[:-1])]).tolist()))


def _principal(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns' mean squares along their principal axes, and those axes as rows."""
    squares, axes = np.linalg.eigh(values @ values.T / values.shape[1])
    return squares.clip(0), axes.T
