"""The LANN kernels alone: against NumPy, and with arguments that could crash them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pylann import kernels
from pylann.kernels.protocol.lann import ABSENT
from pylann.lann.density import unpack

on_cpp = pytest.mark.skipif(not kernels.instruction_sets(), reason="no C++ kernels")


@pytest.fixture
def cpu_kernels(backend):
    if backend not in ("cpp", "numba"):
        pytest.skip("these arrays are on the host")
    return kernels.select(backend).kernels


@given(
    sizes=st.lists(st.sampled_from([1, 2, 5, 40, 300]), min_size=1, max_size=4),
    rows=st.integers(1, 150),
    versions=st.integers(1, 4),
    shared=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_piecewise_picks_the_piece_that_holds_z(cpu_kernels, sizes, rows, versions, shared, dtype):
    random = np.random.default_rng(rows)
    # Whole numbers make every product exact, and put many values on a breakpoint.
    functions = [random.integers(-99, 99, (size, 3)).astype(dtype) for size in sizes]
    for lines in functions:
        lines[:, 0].sort()
    which = random.integers(len(sizes), size=(3, versions), dtype=np.int32)
    z = random.integers(-99, 99, (3, 1 if shared else versions, rows)).astype(dtype)
    out = np.empty((3, versions * rows), dtype)
    cpu_kernels.piecewise(
        z.reshape(3, -1), np.cumsum([0, *sizes]), np.vstack(functions), which, out
    )
    for neuron, version in np.ndindex(which.shape):
        lines, at = functions[which[neuron, version]], z[neuron, 0 if shared else version]
        _, slopes, intercepts = lines[np.searchsorted(lines[1:, 0], at)].T
        found = out[neuron].reshape(versions, rows)[version]
        np.testing.assert_array_equal(found, slopes * at + intercepts)


@given(arrays(np.float32, st.tuples(st.integers(1, 3), st.integers(1, 300))))
def test_any_floats_are_binned_once_each(cpu_kernels, z):
    packed = np.zeros((len(z), 20 + 2 * 6), np.uint64)
    largest = cpu_kernels.bin_neurons(z, z[:, ::-1].copy(), -1.0, 10.0, 20, 2, 1.1, packed)
    assert (unpack(packed)[0].sum(axis=1) == z.shape[1]).all()
    np.testing.assert_equal(largest, abs(z).max())


def valid_calls():
    real, double = np.ones((2, 6), np.float32), np.ones((2, 6))
    bins = np.zeros((2, 12), np.uint64)
    joined = np.array([[0] + 5 * [ABSENT]] * 2, np.int32)
    which, lines = np.zeros((2, 2), np.int32), np.ones((2, 3), np.float32)
    return {
        "summarize_columns": [real, 1, np.ones((4, 5))],
        "bin_columns": [real, 4, np.ones(2), np.ones(2), bins],
        "gaussian_sums": [double, double.copy(), double.copy(), 5.0, double.copy()],
        "bin_neurons": [real, real.copy(), -1.0, 4.0, 8, 1, 1.0, bins],
        "spill": [double, double.copy(), np.ones(2), real.copy()],
        "next_tangents": [np.ones((4, 6)).cumsum(1), 1, 4, double, joined, 1, np.ones((2, 9))],
        "piecewise": [real, np.array([0, 2]), lines, which, real.copy()],
        "row_errors": [real, np.ones((2, 3), np.float32), real[0, :2].copy(), lines],
    }


def spoiled(value):
    if not isinstance(value, np.ndarray):
        return [-1, -(2**31), 0, 2**31 - 1, np.nan, np.inf]
    extremes = [np.nan, np.inf, -1e30] if value.dtype.kind == "f" else [-1, 2**31 - 1, 7]
    filled = [np.full(value.shape, extreme).astype(value.dtype) for extreme in extremes]
    resized = [value[:0], value[..., :0], value[:-1], value[..., :-1], np.tile(value, 2)]
    return [*filled, *map(np.array, resized), value.ravel(), value[np.newaxis], value.astype("i1")]


@on_cpp
@pytest.mark.parametrize("name", list(valid_calls()))
def test_cpp_refuses_or_survives_any_argument(name):
    kernel, refused = getattr(kernels.select("cpp").kernels, name), 0
    kernel(*valid_calls()[name])
    for place, value in enumerate(valid_calls()[name]):
        for other in spoiled(value):
            arguments = valid_calls()[name]
            arguments[place] = other
            try:
                kernel(*arguments)
            except (TypeError, ValueError):
                refused += 1
    assert refused >= 10
