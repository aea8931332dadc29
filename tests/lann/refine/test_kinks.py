"""With fitted pieces, a ReLU starts straight and gets its kink only if the output needs it."""

import numpy as np
import pytest

import pylann
from pylann import Network
from tests.networks import random_network, random_rows

Z = np.linspace(-1, 1, 2001)


def fitted(network, x, *tolerance, **options):
    return pylann.build(network, x, *tolerance, method="fitted", **options)


def test_a_straight_relu_is_its_line_of_least_squares():
    # On [−1, 1] that is z/2 + 1/4, whose mean error is 1/8.
    lann = fitted(Network([[[1.0]], [[1.0]]], [None, None], "relu"), Z, 0.2)
    neuron = lann.neuron(0, 0)
    assert (*neuron.slopes, *neuron.intercepts, lann.error) == pytest.approx(
        (0.5, 0.25, 0.125), 0.03
    )
    assert (lann.breakpoints, lann.complexity) == (0, 0)


def test_only_the_kinks_that_matter_are_counted():
    # Large, small, feeding nothing, always on, and never on.
    network = Network([[[1.0]] * 5, [[1, 1e-3, 0, 1, 1]]], [[0, 0.1, 0.2, 2, -2], None], "relu")
    assert pylann.build(network, Z, 0.01).pieces[0].tolist() == [2, 2, 2, 1, 1]
    assert fitted(network, Z, 0.01).pieces[0].tolist() == [2, 1, 1, 1, 1]
    assert fitted(network, Z, 1e-5).pieces[0].tolist() == [2, 2, 1, 1, 1]


def test_the_report_of_tangents_points_to_fitted_pieces():
    network = Network([[[1.0]], [[1.0]]], [None, None], "relu")
    assert "--method fitted" in pylann.build(network, Z, 0.01)._repr_html_()
    assert "--method fitted" not in fitted(network, Z, 0.01)._repr_html_()


def test_a_hardtanh_gets_first_the_kink_that_more_rows_pass():
    network, z = Network([[[1.0]], [[1.0]]], [None, None], "hardtanh"), np.linspace(-1.1, 4, 999)
    assert fitted(network, z, 0.01).neuron(0, 0).breakpoints.tolist() == [1]
    assert fitted(network, z, 1e-9).neuron(0, 0).breakpoints.tolist() == [-1, 1]


@pytest.mark.parametrize("share", ["neuron", "layer", "model"])
@pytest.mark.parametrize("name", ["relu", "leaky_relu(0.2)", "hardtanh(0, 1)", abs])
def test_all_kinks_give_the_network_itself(name, share):
    network, x = random_network((3, 8, 8, 2), name, dtype=np.float64), random_rows(500, 3)
    lann = fitted(network, x, 1e-12, share=share)
    np.testing.assert_allclose(lann(x), network(x), atol=1e-12)
    assert lann.breakpoints <= pylann.build(network, x, 0.1, share=share).breakpoints


def test_rescaling_relus_moves_nothing():
    network, x = random_network((3, 30, 2), "relu", dtype=np.float64), random_rows(500, 3)
    scales = 10.0 ** np.random.default_rng(0).integers(-4, 4, 30)
    weights = [network.weights[0] * scales[:, np.newaxis], network.weights[1] / scales]
    other = Network(weights, [network.biases[0] * scales, network.biases[1]], "relu")
    ours, theirs = (fitted(each, x, 0.2).pieces[0] for each in (network, other))
    assert 30 < ours.sum() < 55
    np.testing.assert_array_equal(ours, theirs)


def test_a_rare_kink_that_matters_is_not_left_for_last():
    # The last unit fires on 10 rows of 50,000, which the sample of gradients mostly misses.
    x, small = random_rows(50_000, 4), random_network((4, 30, 1), "relu", gain=0.5)
    weights = [np.vstack([small.weights[0], [1, 0, 0, 0]]), np.append(small.weights[1], 1e4)[None]]
    network = Network(weights, [np.append(small.biases[0], -np.sort(x[:, 0])[-11]), None], "relu")
    for seed in range(4):
        assert fitted(network, np.random.default_rng(seed).permutation(x), 0.05).breakpoints < 10


def test_a_budget_may_be_below_the_number_of_relus():
    lann = fitted(random_network((3, 30, 2), "relu"), random_rows(500, 3), breakpoints=7)
    assert lann.breakpoints == 7


def test_a_convolution_needs_only_some_of_its_relus():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn, x = torch.nn, torch.randn(64, 1, 6, 6)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 1, 3), nn.Flatten())
    model[2].weight.data[:, 1:3] *= 1e-4
    lann = fitted(model, x, 1e-3)
    assert lann.pieces[0].tolist() == [2, 1, 1, 2]
    assert (lann.apply()(x) - model(x)).abs().mean().item() == pytest.approx(lann.error, rel=0.01)
