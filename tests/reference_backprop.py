"""The sweep's training, stated plainly in float64."""

from itertools import pairwise

import numpy as np


def layers_of(widths, weights):
    """Views of a flat vector: for each layer (units, inputs + 1), with the biases last."""
    sizes = [(inputs + 1) * units for inputs, units in pairwise(widths)]
    parts = np.split(weights, np.cumsum(sizes)[:-1])
    return [part.reshape(units, -1) for part, units in zip(parts, widths[1:], strict=True)]


def all_inputs(count, bipolar=False):
    ones = np.arange(2**count)[:, None] >> np.arange(count)[::-1] & 1
    return 2.0 * ones - 1 if bipolar else 1.0 * ones


def signals(widths, weights, x):
    """The input, and then each layer's outputs."""
    found = [x]
    for layer in layers_of(widths, weights):
        z = found[-1] @ layer[:, :-1].T + layer[:, -1]
        found.append((1 + np.tanh(z / 2)) / 2)
    return found


def gradient(widths, weights, x, target):
    """Of half the squared error on one row."""
    *below, output = signals(widths, weights, x)
    delta = (output - target) * output * (1 - output)
    parts = []
    for layer, signal in zip(layers_of(widths, weights)[::-1], below[::-1], strict=True):
        parts.insert(0, np.outer(delta, np.append(signal, 1)).ravel())
        delta = delta @ layer[:, :-1] * signal * (1 - signal)
    return np.concatenate(parts)


def train(widths, weights, table, training, validation, epochs, rate, momentum, bipolar):
    """The best epoch's weights, that epoch, the last training error, and the best outputs."""
    x = all_inputs(widths[0], bipolar)
    weights, velocity = weights.astype(float), 0
    history = []
    for _ in range(epochs):
        for row in training:
            velocity = momentum * velocity - rate * gradient(widths, weights, x[row], table[row])
            weights = weights + velocity
        outputs = signals(widths, weights, x)[-1][:, 0]
        history.append((np.mean((outputs - table)[validation] ** 2), weights, outputs))
    best = np.argmin([error for error, _, _ in history])
    train_error = np.mean((outputs - table)[training] ** 2)
    return history[best][1], best + 1, train_error, history[best][2]
