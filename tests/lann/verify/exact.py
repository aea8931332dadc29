"""f and g in long double, and the activations to any precision. It shares no code with pylann."""

import mpmath
import numpy as np

LONG = np.longdouble


def _curves(m):
    """Each activation by its definition, for `m` with exp, tanh, log1p, erfc, sin, sqrt and pi."""

    def above(z, end=0):
        return np.maximum(z, end) if isinstance(z, np.ndarray) else max(z, m.number(end))

    def clip(z, low, high):
        return -above(-above(z, low), -high)

    def sigmoid(z):
        return (1 + m.tanh(z / 2)) / 2 if isinstance(z, np.ndarray) else 1 / (1 + m.exp(-z))

    def softplus(z, beta=1):
        return above(z) + m.log1p(m.exp(-beta * abs(z))) / beta

    def gelu_tanh(z):
        return z * sigmoid(2 * m.sqrt(2 / m.pi) * (z + m.number("0.044715") * z**3))

    return {
        "tanh": m.tanh,
        "sigmoid": sigmoid,
        "softplus": softplus,
        "elu": lambda z, alpha=1: above(z) + alpha * (m.exp(-above(-z)) - 1),
        "silu": lambda z: z * sigmoid(z),
        "gelu": lambda z: z * m.erfc(-z / m.sqrt(m.number(2))) / 2,
        "gelu_tanh": gelu_tanh,
        "quick_gelu": lambda z: z * sigmoid(m.number("1.702") * z),
        "mish": lambda z: z * m.tanh(softplus(z)),
        "hardswish": lambda z: z * clip(z + 3, 0, 6) / 6,
        "softsign": lambda z: z / (1 + abs(z)),
        "sin": m.sin,
        "relu": above,
        "leaky_relu": lambda z, slope=0.01: above(z) - slope * above(-z),
        "hardtanh": lambda z, low=-1, high=1: clip(z, low, high),
    }


class _Long:
    exp, tanh, log1p, sin, sqrt, number = np.exp, np.tanh, np.log1p, np.sin, np.sqrt, LONG
    pi = 4 * np.arctan(LONG(1))

    @staticmethod
    def erfc(z):
        """1 − erf, by its series of positive terms. From 7 on, erf is 1 in long double."""
        x = z.clip(-7, 7)
        total = term = x
        for n in range(1, 160):
            term = term * 2 * x * x / (2 * n + 1)
            total = total + term
        erf = 2 / np.sqrt(_Long.pi) * np.exp(-x * x) * total
        return 1 - np.where(abs(z) < 7, erf, np.sign(z))


class _Any:
    exp, tanh, log1p, sin = map(staticmethod, (mpmath.exp, mpmath.tanh, mpmath.log1p, mpmath.sin))
    sqrt, erfc, number, pi = (
        staticmethod(mpmath.sqrt),
        staticmethod(mpmath.erfc),
        mpmath.mpf,
        mpmath.pi,
    )


IN_LONG_DOUBLE, TO_ANY_PRECISION = _curves(_Long), _curves(_Any)


def _sums(network, functions, x):
    values, layers = np.asarray(x, LONG), []
    for weights, bias, function in zip(
        network.weights, network.biases, [*functions, abs], strict=True
    ):
        layers.append(values @ weights.astype(LONG).T + bias.astype(LONG))
        values = function(layers[-1])
    return layers


def f_sums(network, x):
    """Each layer's pre-activations in f, with the outputs last."""
    curves = [lambda z, c=c: IN_LONG_DOUBLE[c.kind](z, *c.parameters) for c in network.curves]
    return _sums(network, curves, x)


def g_sums(lann, x):
    """The same in g."""

    def pieces(z, layer):
        for j, column in enumerate(result := z.T.copy()):
            neuron = lann.neuron(layer, j)
            piece = (column[:, np.newaxis] > neuron.breakpoints).sum(axis=1)
            column[:] = neuron.slopes[piece] * column + neuron.intercepts[piece]
        return result.T

    functions = [lambda z, layer=layer: pieces(z, layer) for layer in range(len(lann.tables))]
    return _sums(lann.refitted or lann.network, functions, x)


def errors(lann, x):
    """(rows, outputs): |g − f|."""
    return abs(g_sums(lann, x)[-1] - f_sums(lann.network, x)[-1])


def points_in(low, high, rows=300, seed=0):
    """On the box's corners and faces, inside it, and near 0 at every scale."""
    random, shape = np.random.default_rng(seed), (rows, len(low))
    spread = low + random.uniform(-0.5, 1.5, shape) * (high - low)
    small = random.normal(size=shape) * 10 ** random.uniform(-3, 3, (rows, 1))
    return np.vstack([spread, small]).clip(low, high)


def climbed(function, x, low, high, rounds=6):
    """`x`, and points that a random search from its best rows finds for each column of values."""
    random, found = np.random.default_rng(0), [x]
    for done in range(rounds):
        best = np.repeat(x[function(x).argmax(axis=0)], 20, axis=0)
        steps = random.normal(size=best.shape) * (high - low) / 10 / 6**done
        found.append(x := np.vstack([best[::20], (best + steps).clip(low, high)]))
    return np.vstack(found)
