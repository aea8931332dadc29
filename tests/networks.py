"""Small seeded networks and data for the tests."""

from itertools import pairwise

import numpy as np

from pylann import Network


def random_network(widths, activations="tanh", gain=2.0, seed=0, dtype=np.float32):
    """Weights large enough to bend every activation, as training makes them."""
    random = np.random.default_rng(seed)
    weights = [
        random.normal(0, gain / np.sqrt(a), (b, a)).astype(dtype) for a, b in pairwise(widths)
    ]
    return Network(weights, [random.normal(0, 0.5, b) for b in widths[1:]], activations)


def random_rows(rows, inputs, seed=1, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=(rows, inputs)).astype(dtype)


def plain_outputs(lann, x):
    """g(x) in float64, from what `lann.neuron` shows."""
    network, values = lann.network, np.asarray(x, np.float64)
    for layer, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        values = values @ weight.T + bias
        if layer < len(network.activations):
            for index, z in enumerate(values.T):
                neuron = lann.neuron(layer, index)
                piece = np.searchsorted(neuron.breakpoints, z)
                z[:] = neuron.slopes[piece] * z + neuron.intercepts[piece]
    return values
