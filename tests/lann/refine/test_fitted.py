import numpy as np
import pytest

import pylann
from pylann import Network, ToleranceNotReached
from pylann.experiments.moons import moons_network, two_moons
from tests import reference
from tests.networks import plain_outputs, random_network, random_rows
from tests.test_processes import python


@pytest.mark.parametrize("activations", [*reference.CURVES, ("relu", "tanh")])
def test_fitted_pieces_are_fewer_continuous_and_meet_the_tolerance(backend, activations):
    network, x = random_network((4, 12, 8, 3), activations), random_rows(2000, 4)
    tangent, fitted = (
        pylann.build(network, x, 0.01, method=method, backend=backend)
        for method in ("tangent", "fitted")
    )
    assert (fitted.method, fitted.error <= 0.01) == ("fitted", True)
    assert fitted.error == pytest.approx(abs(plain_outputs(fitted, x) - network(x)).mean(), 1e-3)
    assert fitted.breakpoints < 0.8 * tangent.breakpoints
    for neuron in (fitted.neuron(1, index) for index in range(8)):
        jumps = np.diff(neuron.slopes) * neuron.breakpoints + np.diff(neuron.intercepts)
        np.testing.assert_allclose(jumps, 0, atol=1e-9)
        assert (np.diff(neuron.breakpoints) > 0).all()


def test_two_moons_needs_under_half_the_breakpoints_and_holds_on_new_rows():
    network, x = moons_network(), two_moons()[0]
    fitted = pylann.build(network, x, method="fitted")
    assert fitted.breakpoints <= pylann.build(network, x).breakpoints / 2
    assert fitted.error_on(two_moons(20_000, seed=1)[0]) <= 1.05 * fitted.error


def test_a_neuron_that_does_not_move_the_output_gets_no_pieces():
    network = Network([[[3.0], [3.0]], [[1.0, 0.0]]], [None, None], "tanh")
    lann = pylann.build(network, random_rows(500, 1), 0.01, method="fitted")
    assert (lann.pieces[0][0] > 3, lann.pieces[0][1]) == (True, 1)


def test_the_stop_depends_on_neither_screening_nor_threads():
    network, x = random_network((5, 70, 9, 2)), random_rows(9000, 5)
    first, second = (
        pylann.build(network, x, 0.05, method="fitted", exhaustive=threads == 1, threads=threads)
        for threads in (1, 3)
    )
    assert (first.steps, first.error) == (second.steps, second.error)


@pytest.mark.parametrize("activation", ["tanh", "silu"])
@pytest.mark.parametrize("rows", [1, 3, 800])
def test_constant_and_saturated_neurons_and_few_rows_are_ordinary(activation, rows):
    first = np.array([[0, 0], [0, 0], [3000, -2000], [1, 1]])
    network = Network([first, [[1, 1, 0.01, 1]]], [[0, 50, 0, 0], None], activation)
    x = random_rows(rows, 2)
    lann = pylann.build(network, x, 0.01, method="fitted")
    assert lann.pieces[0][:2].tolist() == [1, 1]
    assert abs(plain_outputs(lann, x) - network(x)).mean() <= 0.01


def test_an_unreachable_tolerance_ends():
    with pytest.raises(ToleranceNotReached):
        pylann.build(random_network((2, 5, 1)), random_rows(5000, 2), 1e-12, method="fitted")


def test_pieces_from_few_rows_hold_on_new_ones():
    new = two_moons(5000, seed=99)[0]
    builds = (
        pylann.build(moons_network(), two_moons(200, seed=seed)[0], 0.01, method="fitted")
        for seed in range(6)
    )
    assert np.mean([lann.error_on(new) for lann in builds]) < 0.013


@pytest.mark.skipif("cpp" not in pylann.backends(), reason="no C++ kernels")
def test_a_fitted_build_loads_neither_numba_nor_scipy():
    result = python("""
import sys, pylann
from tests.networks import random_network, random_rows
network = random_network((2, 4, 4, 4, 1), ["tanh", "relu", "sin"])
lann = pylann.build(network, random_rows(200, 2), 0.05, method="fitted")
print(lann.breakpoints > 0, {"numba", "scipy"} & set(sys.modules))
""")
    assert result.stdout == "True set()\n", result.stderr
