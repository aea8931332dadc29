"""LANNs whose pieces a test chooses."""

import numpy as np

import pylann
from pylann.lann.pieces import PieceTable


def lann_of(network, layers):
    """`layers` gives each neuron as (breakpoints, slopes, the first piece's intercept)."""
    tables = []
    for neurons in layers:
        lines = []
        for breakpoints, slopes, intercept in neurons:
            drops = np.cumsum(np.diff(slopes) * breakpoints)
            intercepts = intercept - np.append(0, drops)
            lines.append(np.column_stack([np.append(-np.inf, breakpoints), slopes, intercepts]))
        tables.append(PieceTable.from_sizes(np.array(list(map(len, lines))), np.vstack(lines)))
    return pylann.LANN(
        model=network,
        pieces=tuple(table.sizes for table in tables),
        error=0.0,
        max_error=0.0,
        method="tangent",
        tolerance=0.1,
        relative=False,
        steps=0,
        rows=1,
        error_scales=np.ones(network.widths[-1]),
        mean_slopes=tuple(np.ones(len(table)) for table in tables),
        tables=tuple(tables),
    )


def random_network(widths, activation="tanh", seed=0, dtype=np.float64, **options):
    random = np.random.default_rng(seed)
    shapes = list(zip(widths[1:], widths, strict=False))
    weights = [(random.normal(size=shape) * 2 / shape[1] ** 0.5).astype(dtype) for shape in shapes]
    biases = [random.normal(size=width) / 2 for width in widths[1:]]
    return pylann.Network(weights, biases, activation, **options)


def random_lann(widths, seed=0, dtype=np.float64, most=3):
    """Neurons of any shape, with up to `most` breakpoints: some flat, some a single line."""
    random = np.random.default_rng(seed)

    def neuron():
        count = random.integers(most + 1)
        slopes = random.normal(size=count + 1) * (random.random(count + 1) < 0.8)
        return np.sort(random.normal(size=count)), slopes, random.normal()

    layers = [[neuron() for _ in range(width)] for width in widths[1:-1]]
    return lann_of(random_network(widths, seed=seed, dtype=dtype), layers)
