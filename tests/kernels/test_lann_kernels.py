"""The LANN kernels alone: against NumPy, and with arguments that could crash them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import ndtr

from pylann import kernels
from pylann.lann.refine.density import unpack
from tests.kernels.arguments import count_refusals, valid_calls

on_cpp = pytest.mark.skipif(not kernels.instruction_sets(), reason="no C++ kernels")


@pytest.fixture
def compiled(backend):
    return kernels.select(backend).kernels


@given(
    sizes=st.lists(st.sampled_from([1, 2, 5, 40, 300]), min_size=1, max_size=4),
    rows=st.integers(1, 150),
    versions=st.integers(1, 4),
    shared=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_piecewise_picks_the_piece_that_holds_z(compiled, sizes, rows, versions, shared, dtype):
    random = np.random.default_rng(rows)
    # Whole numbers make every product exact, and put many values on a breakpoint.
    functions = [random.integers(-99, 99, (size, 3)).astype(dtype) for size in sizes]
    for lines in functions:
        lines[:, 0].sort()
    which = random.integers(len(sizes), size=(3, versions), dtype=np.int32)
    z = random.integers(-99, 99, (3, 1 if shared else versions, rows)).astype(dtype)
    out = np.empty((3, versions * rows), dtype)
    compiled.piecewise(z.reshape(3, -1), np.cumsum([0, *sizes]), np.vstack(functions), which, out)
    for neuron, version in np.ndindex(which.shape):
        lines, at = functions[which[neuron, version]], z[neuron, 0 if shared else version]
        _, slopes, intercepts = lines[np.searchsorted(lines[1:, 0], at)].T
        found = out[neuron].reshape(versions, rows)[version]
        np.testing.assert_array_equal(found, slopes * at + intercepts)


@given(arrays(np.float32, st.tuples(st.integers(1, 3), st.integers(1, 300))))
def test_any_floats_are_binned_once_each(compiled, z):
    packed = np.zeros((len(z), 20 + 2 * 6), np.uint64)
    largest = compiled.bin_neurons(z, z[:, ::-1].copy(), -1.0, 10.0, 20, 2, 1.1, packed)
    assert (unpack(packed)[0].sum(axis=1) == z.shape[1]).all()
    np.testing.assert_equal(largest, abs(z).max())


@given(
    edges=st.sampled_from([1, 7, 33, 199]),
    bandwidth=st.sampled_from([0.3, 3.9, 4.0, 11.0, 500.0]),
    places=st.lists(st.sampled_from([0.0, 0.5, 1.0]) | st.floats(0, 1), min_size=1, max_size=9),
)
def test_spill_is_the_mass_that_a_gaussian_carries_across(compiled, edges, bandwidth, places):
    centres, flow = np.array([places]) * (edges + 1), np.empty((1, edges), np.float32)
    counts = np.arange(len(places))[np.newaxis] + 1.0
    compiled.spill(centres, counts, np.array([bandwidth]), flow)
    above = centres.T - np.arange(1, edges + 1)
    crossed = counts @ (ndtr(above / bandwidth) - (above >= 0))
    is_clear = (abs(above) > 1e-5).all(axis=0)  # A bin on an edge may count for either side.
    np.testing.assert_allclose(flow[:, is_clear], crossed[:, is_clear], atol=7e-5 * counts.sum())


@given(arrays(float, (5, 4), elements=st.sampled_from([0, 1, 2, 3, 4, 5.0])), st.integers(1, 5))
def test_each_step_takes_the_neurons_of_greatest_next_gain(backend, gains, per_step):
    rounds, taken = np.zeros(5, np.int32), np.empty((30, per_step), np.int32)
    steps = kernels.select(backend).host_kernels.take_greatest(gains, rounds, taken)
    waiting, expected = [[*row, 0] for row in gains], []
    while ready := [neuron for neuron in range(5) if waiting[neuron][0] > 0]:
        best = sorted(ready, key=lambda neuron: -waiting[neuron][0])[:per_step]
        expected.append(best + [-1] * (per_step - len(best)))
        for neuron in best:
            del waiting[neuron][0]
    assert taken[:steps].tolist() == expected
    assert rounds.tolist() == [5 - len(left) for left in waiting]


def test_steps_end_where_a_next_gain_is_unknown(backend):
    gains = np.array([[9, 8, np.nan], [1, 1, np.nan]])
    rounds, taken = np.zeros(2, np.int32), np.empty((9, 1), np.int32)
    assert kernels.select(backend).host_kernels.take_greatest(gains, rounds, taken) == 2
    assert rounds.tolist() == [2, 0]


@on_cpp
@pytest.mark.parametrize("name", list(valid_calls()))
def test_cpp_refuses_or_survives_any_argument(name):
    assert count_refusals(getattr(kernels.select("cpp").kernels, name), name) >= 10
