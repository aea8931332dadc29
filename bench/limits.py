"""The machine's limit for a LANN build: one forward pass, as fast as NumPy or torch can do it."""

import timeit
from functools import partial

import numpy as np
import torch


def fastest_forward_pass(network, x):
    """The quickest of both libraries at several sizes of chunk, as a function of nothing."""
    weights = [torch.tensor(array) for array in network.weights]
    biases = [torch.tensor(array) for array in network.biases]
    curves = [
        getattr(torch, name, None) or getattr(torch.nn.functional, name)
        for name in network.activations
    ]

    def by_torch(chunk):
        values = torch.from_numpy(chunk)
        for weight, bias, curve in zip(weights, biases, curves, strict=False):
            values = curve(torch.addmm(bias, values, weight.T))
        return torch.addmm(biases[-1], values, weights[-1].T).numpy()

    def in_chunks(forward, size):
        return np.vstack([forward(x[start : start + size]) for start in range(0, len(x), size)])

    trials = [partial(in_chunks, f, size) for f in (by_torch, network) for size in (1024, 8192)]
    np.testing.assert_allclose(trials[0](), trials[-1](), rtol=1e-2, atol=1e-2)
    return min(trials, key=lambda trial: min(timeit.repeat(trial, number=1, repeat=2)))
