"""The one loop of a joint fit that is no matrix product, in Numba."""

import numpy as np

from pylann.kernels.jit import jit


@jit(fastmath={"reassoc", "contract"})
def hinge_sums(
    z: np.ndarray, gradients: np.ndarray, owners: np.ndarray, knots: np.ndarray, sides: np.ndarray
) -> np.ndarray:
    """(2, hinges): over the rows where a hinge is on, Σ gradient·|z − knot|, and Σ gradient.

    Args:
        z, gradients: (neurons, rows) float32.
        owners, knots, sides: (hinges,). A hinge is on where side·(z − knot) > 0.
    """
    sums = np.empty((2, len(owners)), np.float32)
    for hinge, neuron in enumerate(owners):
        knot, side = knots[hinge], sides[hinge]
        weighted = plain = zero = np.float32(0)
        for row in range(z.shape[1]):
            beyond, gradient = side * (z[neuron, row] - knot), gradients[neuron, row]
            gradient = gradient if beyond > zero else zero
            weighted += gradient * beyond
            plain += gradient
        sums[0, hinge], sums[1, hinge] = weighted, plain
    return sums
