"""The kernel of fitted pieces: against dense least squares, and each back end against Numba."""

from itertools import combinations

import numpy as np
import pytest

from pylann import kernels
from pylann.activations import activation_named
from pylann.lann.refine.fitted import Fits
from tests import reference
from tests.conftest import CPU_BACKENDS

pytestmark = pytest.mark.parametrize("backend", CPU_BACKENDS, indirect=True)

EDGES = np.linspace(-4, 5, 19)
FINE = (EDGES[:-1, np.newaxis] + 0.5 * (np.arange(100) + 0.5) / 100).ravel()


def fits_of(backend, name, edges, weights, most=None, gains=(0, 0, 0)):
    fits = Fits(kernels.select(backend).kernels, 1, activation_named(name), edges, weights, most)
    for gain in gains:
        fits.extend(gain)
    return fits


def first_rounds(fits, neuron, count):
    return fits.table(np.full(count, neuron), np.arange(count))


def least_squares(name, knots, weights):
    """The least weighted mean squared error with these knots, on a fine grid."""
    basis = np.stack([FINE**0, FINE, *(np.maximum(FINE - knot, 0) for knot in knots)], axis=1)
    root = np.sqrt(np.repeat(weights, 100) / 100)
    return np.linalg.lstsq(basis * root[:, None], reference.CURVES[name][0](FINE) * root)[1][0]


def error_of(neuron, name, weights):
    return np.repeat(weights, 100) / 100 @ (neuron(FINE) - reference.CURVES[name][0](FINE)) ** 2


def bells(neurons, edges):
    """Weights of all sizes, around random middles, with none far from them."""
    middles, widths, sizes = np.random.default_rng(0).uniform(-1, 1, (3, neurons, 1))
    distances = abs(edges[1:] - 2 * middles) / (1.3 + widths)
    return np.exp(20 * sizes - distances**2) * (distances < 2.5)


@pytest.mark.parametrize("name", ["tanh", "softplus", "gelu"])
def test_fits_are_least_squares_with_knots_at_rest(backend, name):
    all_weights = 7 * np.random.default_rng(0).dirichlet(np.full(18, 3), 3)
    fits = fits_of(backend, name, EDGES, all_weights)
    for j, weights in enumerate(all_weights):
        table = first_rounds(fits, j, 4)
        errors = [error_of(table[i], name, weights) for i in range(4)]
        for error, knots in zip(errors, (table[i].breakpoints for i in range(4)), strict=True):
            assert error == pytest.approx(least_squares(name, knots, weights), 0.01)
            for move in (*np.eye(len(knots)), *-np.eye(len(knots))):
                if (np.diff(knots + move / 2, prepend=EDGES[0], append=EDGES[-1]) > 0).all():
                    assert error <= 1.01 * least_squares(name, knots + move / 2, weights)
        assert fits.gains[j, :3] == pytest.approx(-np.diff(errors) / np.diff(table.sizes), 0.02)


def test_an_s_gets_the_best_pair_of_knots_in_one_round(backend):
    weights = np.exp(-((EDGES[1:] - 0.25) ** 2) / 8)
    neuron = first_rounds(fits_of(backend, "tanh", EDGES, weights[np.newaxis]), 0, 2)[1]
    best = min(combinations(EDGES[1:-1], 2), key=lambda two: least_squares("tanh", two, weights))
    assert neuron.breakpoints.tolist() == list(best)


@pytest.mark.parametrize(("most", "reached"), [(None, 18), (17, 17), (5, 5), (2, 2), (1, 1)])
def test_rounds_end_at_a_knot_on_every_edge_or_at_the_most_pieces(backend, most, reached):
    fits = fits_of(backend, "softplus", EDGES, np.ones((1, 18)), most)
    rounds = np.count_nonzero(fits.gains[0])
    assert first_rounds(fits, 0, rounds + 1).sizes[-1] == reached


def test_rounds_do_not_depend_on_how_far_ahead_they_are_worked_out(backend):
    edges = np.linspace(-6, 6, 201)
    at_once, slowly = (
        fits_of(backend, "tanh", edges, bells(9, edges), 40, gains)
        for gains in ([0, 0, 0], [*np.logspace(9, -20, 30), 0, 0])
    )
    np.testing.assert_allclose(at_once.gains[:, :12], slowly.gains[:, :12], 1e-4)


@pytest.mark.parametrize("name", ["tanh", "gelu", "sin"])
def test_each_instruction_set_finds_the_knots_that_numba_does(backend, name):
    edges = np.linspace(-6, 6, 301)
    ours, twin = (fits_of(each, name, edges, bells(20, edges), 16) for each in (backend, "numba"))
    for neuron in range(20):
        found, expected = first_rounds(ours, neuron, 6), first_rounds(twin, neuron, 6)
        np.testing.assert_allclose(found.lines, expected.lines, atol=1e-6)
    np.testing.assert_allclose(ours.gains[:, :6], twin.gains[:, :6], 1e-4)
