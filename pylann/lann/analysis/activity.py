"""Each hidden neuron's mean behaviour on data, from one forward pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pylann.activations import Activation, library_of
from pylann.kernels import Array
from pylann.lann.forward.opening import open_dense
from pylann.lann.options import Options

# From an activation, (neurons, rows) pre-activations and outputs, to each neuron's sum over rows.
RowSum = Callable[[Activation, np.ndarray, np.ndarray], np.ndarray]


def slope_sums(activation: Activation, z: Array, outputs: Array) -> Array:
    """Σ |φ′(z)|, for Eq. 16 and 24."""
    if activation.output_range is None:
        return abs(activation.slope(z)).sum(axis=1)
    # The slope of a stretched tanh follows from its output, which saves an exponential.
    low, high = activation.output_range
    products = library_of(z).linalg.vecdot(outputs - low, high - outputs)
    return products * (2 * activation.squash / (high - low))


def excursion_sums(activation: Activation, z: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Σ |φ(z) − φ(0)|: how far a neuron strays from its linear regime (Section 6.4.1)."""
    distances = outputs - activation.function(np.zeros(1, z.dtype))
    return np.abs(distances, out=distances).sum(axis=1)


def neuron_means(model: Any, data: Any, row_sum: RowSum) -> list[np.ndarray]:
    """For each hidden layer, (neurons,): `row_sum` over all rows, divided by their number."""
    with open_dense(model, data, Options()) as f:

        def run_batch(batch: int, worker: int) -> list[np.ndarray]:
            sums = []

            def visit(site: int, z: np.ndarray, outputs: np.ndarray) -> None:
                sums.append(row_sum(f.sites[site].curve, z, outputs))

            f.run_f(batch, f.start(batch), worker, visit)
            return sums

        return f.batches.means(run_batch)
