"""Arguments for the LANN kernels: valid ones, and ones that could crash them."""

import numpy as np

from pylann.kernels.protocol.lann import ABSENT


def valid_calls():
    real, double = np.ones((2, 6), np.float32), np.ones((2, 6))
    bins = np.zeros((2, 12), np.uint64)
    joined = np.array([[0] + 5 * [ABSENT]] * 2, np.int32)
    which, lines = np.zeros((2, 2), np.int32), np.ones((2, 3), np.float32)
    # One neuron starts afresh, and the other from its fit with two pieces.
    knots, errors = np.int32([[0, 6, 0, 3, 6, 0, 0, 0, 0]] * 2), np.full((2, 3), np.nan)
    errors[1, :2] = 2, 1
    fits = [knots, np.ones((2, 9)), errors, np.ones((2, 3), np.int32), np.full((2, 3), np.nan)]
    cells = [np.arange(14.0).reshape(2, 7), np.ones((6, 6))]
    return {
        "add_fits": [*cells, 3, double, np.zeros(2), *fits],
        "summarize_columns": [real, 1, np.ones((4, 5))],
        "bin_columns": [real, 4, np.ones(2), np.ones(2), bins],
        "gaussian_sums": [double, double.copy(), double.copy(), 5.0, double.copy()],
        "bin_neurons": [real, real.copy(), -1.0, 4.0, 8, 1, 1.0, bins],
        "spill": [double, double.copy(), np.ones(2), real.copy()],
        "next_tangents": [np.ones((4, 6)).cumsum(1), 1, 4, double, joined, 1, np.ones((2, 9))],
        "take_greatest": [double, which[0].copy(), which.copy()],
        "chain_errors": [
            *(np.array([2, 2]), np.ones(24, np.float32), np.array([0, 2]), lines, which),
            *(real, real.copy(), real[0, :2].copy(), real.copy()),
        ],
        "piecewise": [real, np.array([0, 2]), lines, which, real.copy()],
        "row_errors": [real, np.ones((2, 3), np.float32), real[0, :2].copy(), lines],
    }


def spoiled(value):
    if not isinstance(value, np.ndarray):
        return [-1, -(2**31), 0, 2**31 - 1, np.nan, np.inf]
    extremes = [np.nan, np.inf, -1e30] if value.dtype.kind == "f" else [-1, 2**31 - 1, 7]
    filled = [np.full(value.shape, extreme).astype(value.dtype) for extreme in extremes]
    resized = [value[:0], value[..., :0], value[:-1], value[..., :-1], np.tile(value, 2)]
    mistyped = np.ones(value.shape, "i1")
    return [*filled, *map(np.array, resized), value.ravel(), value[np.newaxis], mistyped]


def count_refusals(kernel, name):
    """Call `kernel` with each argument spoiled in each way."""
    refused = 0
    kernel(*valid_calls()[name])
    for place, value in enumerate(valid_calls()[name]):
        for other in spoiled(value):
            arguments = valid_calls()[name]
            arguments[place] = other
            try:
                kernel(*arguments)
            except (TypeError, ValueError):
                refused += 1
    return refused
