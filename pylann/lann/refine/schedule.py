"""Which neurons get a piece at which step: the loop of a build, without its stopping test.

The order does not depend on the network's error, so it can run ahead of any measurement.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np

from pylann.activations import Activation
from pylann.kernels import Kernels
from pylann.lann.pieces import PieceTable, Versions, exact_lines
from pylann.lann.refine.statistics import ActivationStatistics


class Refinements(Protocol):
    """Ever closer functions for each neuron of a layer. Round 0 is where a neuron starts.

    Attributes:
        gains: (neurons, rounds): what each next round gains; 0 once a neuron has no more, and NaN
            where that is not worked out yet. The first is known from the start.
    """

    neurons: int
    most_pieces: int
    gains: np.ndarray

    def extend(self, gain: float) -> None:
        """Work out more rounds, now that the schedule has come down to this gain."""

    def table(self, neurons: np.ndarray, rounds: np.ndarray) -> PieceTable:
        """Each of these neurons' function after that many of its rounds."""


class KeptExactly:
    """A layer that is piecewise linear already. It meets `Refinements`, and never changes."""

    def __init__(self, activation: Activation, neurons: int) -> None:
        self._lines = exact_lines(activation)
        self.neurons, self.most_pieces = neurons, len(self._lines)
        self.gains = np.zeros((neurons, 1))

    def extend(self, gain: float) -> None:
        """There is nothing more."""

    def table(self, neurons: np.ndarray, rounds: np.ndarray) -> PieceTable:
        sizes = np.full(len(neurons), self.most_pieces)
        return PieceTable.from_sizes(sizes, np.tile(self._lines, (len(neurons), 1)))


class Schedule:
    """Steps 0, 1, 2, …: each refines the `per_step` neurons of greatest gain, by default 1%.

    Args:
        layers: one for each of the statistics' groups of sites.

    Attributes:
        batch: how many steps' functions fit in memory at once.
        steps_a_round: how many steps it takes to refine each function once.
    """

    def __init__(
        self,
        kernels: Kernels,
        layers: Sequence[Refinements],
        per_step: int | None,
        statistics: ActivationStatistics,
    ) -> None:
        self._kernels, self._layers = kernels, layers
        self._statistics, self.groups = statistics, statistics.groups
        places = sorted((site, i) for i, group in enumerate(self.groups) for site in group)
        self._layer_of_site = [layer for _, layer in places]
        # Neurons are numbered through all layers.
        self._firsts = np.cumsum([0, *(layer.neurons for layer in layers)])
        neurons = int(self._firsts[-1])
        per_step = max(1, min(neurons, per_step or -(-neurons // 100)))
        most_pieces = max((layer.most_pieces for layer in layers), default=1)
        self.batch = max(16, min(2048, 2**20 // (per_step * most_pieces)))
        self._rounds, self._gains = np.zeros(neurons, np.int32), np.zeros((neurons, 1))
        for layer in range(len(layers)):
            self._copy_gains(layer)
        self.steps_a_round = max(1.0, np.count_nonzero(self._gains[:, 0] > 0) / per_step)
        self._taken = np.full((1, per_step), -1, np.int32)
        self._kept_steps = range(0)
        self._kept: list[Versions] = []

    def extend(self, steps: int) -> int:
        """Work out the first `steps` steps, and return how many of them exist."""
        parts, count = [self._taken], len(self._taken)
        while count < steps and len(parts[-1]):
            self._look_ahead(parts[-1][-1])
            taken = np.empty((min(steps - count, self.batch), self._taken.shape[1]), np.int32)
            parts.append(taken[: self._kernels.take_greatest(self._gains, self._rounds, taken)])
            count += len(parts[-1])
        if count > len(self._taken):
            self._taken = np.concatenate(parts)
        return min(steps, count)

    def _look_ahead(self, taken: np.ndarray) -> None:
        """Have the next gain worked out for each neuron of the last step."""
        taken = taken[taken >= 0]
        for neuron in taken[np.isnan(self._gains[taken, self._rounds[taken]])]:
            layer, done = (
                int(np.searchsorted(self._firsts[1:], neuron, "right")),
                self._rounds[neuron],
            )
            won = self._gains[neuron, done - 1]
            while math.isnan(self._gains[neuron, done]):
                self._layers[layer].extend(won)
                self._copy_gains(layer)
                won /= 2

    def _copy_gains(self, layer: int) -> None:
        own = self._layers[layer].gains
        if (more := own.shape[1] - self._gains.shape[1]) > 0:
            self._gains = np.hstack([self._gains, np.zeros((len(self._gains), more))])
        self._gains[self._firsts[layer] : self._firsts[layer + 1], : own.shape[1]] = own

    def tables(self, step: int) -> tuple[PieceTable, ...]:
        """Every site at one step: function j is neuron j's, unless they all share one."""
        return tuple(layer.table for layer in self._tabulate(np.array([step])))

    def pieces(self, step: int) -> tuple[np.ndarray, ...]:
        """Each site's functions' k at one step, as C counts them."""
        return self._statistics.pieces(self.tables(step))

    def versions(self, steps: Sequence[int] | np.ndarray) -> list[Versions]:
        """Every site at these ascending steps, which `extend` has reached.

        A search returns to the same stretch of steps many times, so the last one is kept.
        """
        steps = np.asarray(steps)
        if steps[0] < self._kept_steps.start or steps[-1] >= self._kept_steps.stop:
            stretch = range(steps[0], steps[-1] + 1)
            if not 1 < len(stretch) <= min(self.batch, 64 * len(steps)):
                return self._tabulate(steps)
            self._kept_steps, self._kept = stretch, self._tabulate(np.array(stretch))
        columns = steps - self._kept_steps.start
        return [Versions(layer.table, layer.which.take(columns, axis=1)) for layer in self._kept]

    def _tabulate(self, steps: np.ndarray) -> list[Versions]:
        """Equal functions are listed once: by neuron, and then by the first step that has them."""
        neurons, count, first = len(self._rounds), len(steps), steps[0] + 1
        earlier = np.bincount(self._taken[:first].ravel() + 1, minlength=neurons + 1)[1:]
        later = self._taken[first : steps[-1] + 1]
        columns = np.searchsorted(steps, first + np.arange(len(later)))
        # A place is a neuron and one of `steps`, as an index into all layers' `which`.
        changes = np.sort((later * np.int64(count) + columns[:, np.newaxis])[later >= 0])
        places = np.union1d(changes, np.arange(neurons + 1) * count)
        owners = places[:-1] // count
        rounds = earlier[owners] + changes.searchsorted(places[:-1], "right")
        rounds -= changes.searchsorted(owners * count)
        lasting, layers = np.diff(places), []
        bounds = pairwise(owners.searchsorted(self._firsts))
        for layer, neuron, (start, end) in zip(self._layers, self._firsts, bounds, strict=False):
            table = layer.table(owners[start:end] - neuron, rounds[start:end])
            which = np.arange(end - start, dtype=np.int32).repeat(lasting[start:end])
            layers.append(Versions(table, which.reshape(-1, count)))
        return [layers[layer] for layer in self._layer_of_site]
