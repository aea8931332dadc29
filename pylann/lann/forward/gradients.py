"""A dense chain run with its gradients, for the searches and fits that follow them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pylann.activations import Activation
from pylann.kernels import select
from pylann.lann.pieces import PieceTable, Versions
from pylann.network import Network


class Pass(NamedTuple):
    """One run. Each array is (values, rows).

    Attributes:
        inputs, sums: what enters and what leaves each affine layer. The last sums are the outputs.
        slopes: each hidden layer's, if they were asked for.
    """

    inputs: list[np.ndarray]
    sums: list[np.ndarray]
    slopes: list[np.ndarray]


class Chain(NamedTuple):
    """Affine layers on the host, with curves or pieces between them."""

    weights: Sequence[np.ndarray]
    biases: Sequence[np.ndarray]
    functions: Sequence[Activation | PieceTable]

    @classmethod
    def of(cls, network: Network, tables: Sequence[PieceTable] | None = None) -> "Chain":
        """f, or with `tables` g, in float64."""
        weights = [matrix.astype(np.float64, copy=False) for matrix in network.weights]
        biases = [bias.astype(np.float64) for bias in network.biases]
        return cls(weights, biases, network.curves if tables is None else tables)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(outputs, rows), for the (inputs, rows) of `x`."""
        return self.run(x, slopes=False).sums[-1]

    def run(self, x: np.ndarray, slopes: bool = True) -> Pass:
        """All that happens to the (inputs, rows) of `x`."""
        found = Pass([x], [], [])
        for layer, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            z = weights @ found.inputs[-1]
            z += bias[:, np.newaxis]
            found.sums.append(z)
            if layer < len(self.functions):
                found.inputs.append(_evaluate(self.functions[layer], z, False))
                found.slopes.extend([_evaluate(self.functions[layer], z, True)] if slopes else [])
        return found

    def gradients(self, found: Pass, by_outputs: np.ndarray) -> tuple[list[np.ndarray], ...]:
        """The gradients of each row's Σ `by_outputs`·outputs by `found.inputs` and `found.sums`."""
        by_inputs, by_sums = [self.weights[-1].T @ by_outputs], [by_outputs]
        for weights, slopes in zip(self.weights[-2::-1], found.slopes[::-1], strict=True):
            by_sums.insert(0, by_inputs[0] * slopes)
            by_inputs.insert(0, weights.T @ by_sums[0])
        return by_inputs, by_sums


def _evaluate(function: Activation | PieceTable, z: np.ndarray, slope: bool) -> np.ndarray:
    if isinstance(function, Activation):
        return function.slope(z) if slope else function.function(z)
    table, which = Versions.only(function)
    lines = table.lines
    if slope:  # A level piece at the height of each slope.
        lines = lines.take([0, 1, 1], axis=1)
        lines[:, 1] = 0
    select().kernels.piecewise(z, table.starts, lines, which, out := np.empty_like(z))
    return out
