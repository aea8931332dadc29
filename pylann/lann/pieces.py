"""Piecewise-linear functions (Eq. 3), alone and in the tables that the kernels take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pylann.activations import Activation


@dataclass(frozen=True, eq=False)
class Neuron:
    """One neuron's function of its pre-activation z, with k pieces.

    Piece i is `slopes[i] * z + intercepts[i]`, for z above `breakpoints[i - 1]` and up to
    `breakpoints[i]`. The outer pieces have no end.

    Attributes:
        breakpoints: (k − 1,), ascending.
        slopes: (k,), one for each piece.
        intercepts: (k,), the value of each piece's line at 0.
    """

    breakpoints: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray

    def __call__(self, z: Any) -> np.ndarray:
        piece = np.searchsorted(self.breakpoints, z)
        return self.slopes[piece] * z + self.intercepts[piece]

    def between(self, low: float, high: float) -> "Neuron":
        """The same function above `low` and up to `high`, with only the pieces there."""
        last = np.searchsorted(self.breakpoints, high)
        first = np.searchsorted(self.breakpoints[:last], low, "right")
        pieces = slice(first, last + 1)
        return Neuron(self.breakpoints[first:last], self.slopes[pieces], self.intercepts[pieces])


@dataclass(frozen=True, eq=False)
class PieceTable:
    """Many functions: function v has the pieces `lines[starts[v]:starts[v + 1]]`.

    A line is a piece's lower breakpoint (−inf for a function's first), slope and intercept.
    """

    starts: np.ndarray
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, function: int) -> Neuron:
        lower, slopes, intercepts = self.lines[self.starts[function] : self.starts[function + 1]].T
        return Neuron(lower[1:].copy(), slopes.copy(), intercepts.copy())

    @property
    def sizes(self) -> np.ndarray:
        """Each function's number of pieces."""
        return self.starts[1:] - self.starts[:-1]

    def repeated(self, times: int) -> "PieceTable":
        """All the functions, so many times over."""
        if times == 1:
            return self
        return self.from_sizes(np.tile(self.sizes, times), np.tile(self.lines, (times, 1)))

    @classmethod
    def joined(cls, tables: Sequence["PieceTable"]) -> "PieceTable":
        """The functions of all the tables, in their order."""
        sizes = np.concatenate([table.sizes for table in tables])
        return cls.from_sizes(sizes, np.concatenate([table.lines for table in tables]))

    @classmethod
    def from_sizes(cls, sizes: np.ndarray, lines: np.ndarray) -> "PieceTable":
        """Cut `lines` into functions, and open each one's first piece toward −inf."""
        starts = np.zeros(len(sizes) + 1, np.int64)
        np.cumsum(sizes, out=starts[1:])
        lines[starts[:-1], 0] = -np.inf
        return cls(starts, lines)


class Versions(NamedTuple):
    """A layer at ascending steps: `which[neuron, step]` is a function of `table`.

    A neuron never returns to an earlier function.
    """

    table: PieceTable
    which: np.ndarray

    @classmethod
    def only(cls, table: PieceTable) -> "Versions":
        """A single version, in which neuron j has function j."""
        return cls(table, np.arange(len(table), dtype=np.int32)[:, np.newaxis])


def exact_lines(activation: Activation) -> np.ndarray:
    """The lines of an activation that is piecewise linear already."""
    kinks = np.array(activation.kinks)
    ends = np.append(kinks, kinks[-1])
    slopes = activation.slope(np.append(kinks, np.inf))
    intercepts = activation.function(ends) - slopes * ends
    return np.stack([np.append(-np.inf, kinks), slopes, intercepts], axis=1)
