import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pylann
from pylann import activations
from pylann.experiments.moons import moons_network, two_moons
from pylann.lann.verify import relu
from tests.lann.handmade import lann_of, random_lann, random_network

SEEDS = st.integers(0, 10**6)
HIDDEN = st.lists(st.integers(1, 6), max_size=4)


def points_in(low, high, inputs):
    """Random points, many of them on the box's faces and corners."""
    share = np.random.default_rng(0).uniform(-0.3, 1.3, (2000, inputs)).clip(0, 1)
    return low + share * (np.subtract(high, low))


def pre_activations(network, x, functions):
    layers = []
    for weights, bias, function in zip(network.weights, network.biases, functions, strict=False):
        layers.append(x @ weights.T + bias)
        x = function(layers[-1])
    return layers


def in_float64(lann):
    network = lann.network
    weights = [matrix.astype(np.float64) for matrix in network.weights]
    return replace(lann, model=pylann.Network(weights, network.biases, network.activations))


def worst_error(outputs, expected):
    return abs(outputs - expected).max() / abs(expected).max()


@given(SEEDS, HIDDEN)
def test_the_relu_network_equals_the_lann_everywhere(seed, hidden):
    lann = random_lann([3, *hidden, 2], seed)
    relus = lann.to_relu()
    assert relus.activations == ("relu",) * len(hidden)
    for size in (1, 30, 1e4):
        x = points_in(-size, size, 3)
        np.testing.assert_allclose(relus(x), lann(x), atol=1e-12 * size)


@given(SEEDS, HIDDEN, st.sampled_from([0, 0.01, 1, 100]))
def test_with_bounds_it_equals_the_lann_between_them(seed, hidden, width):
    lann = random_lann([3, *hidden, 2], seed)
    low = np.array([-0.5, 0, 2])
    high = low + np.multiply(width, [1, 0, 2])
    x = points_in(low, high, 3)
    np.testing.assert_allclose(lann.to_relu(low, high)(x), lann(x), atol=1e-10)


@given(SEEDS, HIDDEN)
def test_with_bounds_it_has_the_regions_of_the_lann(seed, hidden):
    lann = random_lann([2, *hidden, 2], seed)
    # A breakpoint between two flat pieces bends nothing, and gets no unit.
    neurons = [table[j] for table in lann.tables for j in range(len(table))]
    idle = any(0 in np.diff(neuron.slopes) for neuron in neurons)
    relus = lann.to_relu(-2, 2)
    twin = lann_of(relus, [[([0.0], [0.0, 1.0], 0.0)] * width for width in relus.widths[1:-1]])
    theirs, ours = twin.count_regions(-2, 2), lann.count_regions(-2, 2)
    assert theirs <= ours if idle else theirs == ours


def test_one_unit_switches_for_each_breakpoint_in_reach_and_the_others_stay_on():
    network = pylann.Network([np.ones((4, 1)), np.ones((1, 4))], [None, None], "tanh")
    curve, line = ([-1.0, 1.0, 9.0], [0.1, 1.0, 0.2, 0.1], 0.0), ([], [0.5], 1.0)
    ramp, constant = ([0.0], [0.0, 2.0], 1.0), ([], [0.0], 3.0)
    relus = lann_of(network, [[curve, line, ramp, constant]]).to_relu(-2, 2)
    (z,) = pre_activations(relus, points_in(-2, 2, 1), [abs])
    always_on, ever_on = (z > 0).all(axis=0), (z > 0).any(axis=0)
    assert (always_on.sum(), (ever_on & ~always_on).sum(), (~ever_on).sum()) == (2, 3, 0)


def test_a_layer_of_constants_still_gives_a_network():
    lann = lann_of(random_network([2, 2, 1]), [[([], [0.0], 3.0)] * 2])
    np.testing.assert_allclose(lann.to_relu()([[1, 2]]), lann([[1, 2]]))


def test_a_network_of_relus_comes_back_as_it_was():
    network = random_network([3, 5, 4, 2], "relu", dtype=np.float32, head="softmax")
    relus = pylann.build(network, points_in(-1, 1, 3), 0.1).to_relu()
    assert (relus.head, relus.dtype) == ("softmax", np.float32)
    for ours, theirs in zip(
        relus.weights + relus.biases, network.weights + network.biases, strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("method", ["tangent", "fitted"])
@pytest.mark.parametrize("activation", [*activations.kinds(), "elu(2)", "hardtanh(0, 6)"])
def test_every_activation_keeps_float32_accuracy(activation, method):
    network = random_network([3, 16, 16, 2], activation, dtype=np.float32)
    lann = pylann.build(network, points_in(-3, 3, 3), 0.01, method=method)
    x = points_in(-10, 10, 3).astype(np.float32)
    for relus in lann.to_relu(), lann.to_relu(-10, 10):
        # A sine's many kinks cancel each other, which can take float64.
        assert relus.dtype == np.float32 or activation == "sin"
        assert worst_error(relus(x), in_float64(lann)(x)) < 5e-6


@pytest.mark.parametrize("activation", ["tanh", "softplus", "gelu"])
def test_bounds_on_a_deep_network_cost_no_accuracy(activation):
    network = random_network([3, *[32] * 12, 2], activation, dtype=np.float32)
    network = pylann.Network([0.6 * w for w in network.weights], network.biases, activation)
    x = points_in(-1, 1, 3).astype(np.float32)
    lann = pylann.build(network, x, 0.05, relative=True)
    assert worst_error(lann.to_relu(-1, 1)(x), in_float64(lann)(x)) < 2e-5
    assert lann.to_relu(-1, 1, dtype="float32").dtype == np.float32


@pytest.mark.parametrize("activation", ["tanh", "softplus"])
@pytest.mark.parametrize(("middle", "half_width"), [(0, 1e4), (0, 1e9), (1e5, 1e6)])
def test_generous_bounds_cost_no_accuracy_on_the_data(activation, middle, half_width):
    network = random_network([3, 16, 16, 2], activation, dtype=np.float32)
    first = network.biases[0] - middle * network.weights[0].sum(axis=1)
    network = pylann.Network(network.weights, [first, *network.biases[1:]], activation)
    x = points_in(middle - 3, middle + 3, 3)
    lann = pylann.build(network, x, 0.05)
    relus = lann.to_relu(middle - half_width, middle + half_width)
    assert worst_error(relus(x), in_float64(lann)(x)) < 1e-5


def test_bounds_too_wide_even_for_float64_are_refused():
    leaky = ([0.0], [0.5, 1.0], 0.0)
    # Each layer takes the difference of two equal neurons, which the bounds cannot see.
    weights = [np.ones((2, 1)), *[[[100, -99]] * 2] * 20, [[1, 0]]]
    lann = lann_of(pylann.Network(weights, [None] * 22, "tanh"), [[leaky] * 2] * 21)
    assert worst_error(lann.to_relu()([-1, 0.3]), lann([-1, 0.3])) < 1e-10
    with pytest.raises(pylann.PylannError, match="even in float64"):
        lann.to_relu(-1, 1)


@pytest.mark.parametrize("bias", [-3000, 3000])
def test_a_saturated_neuron_costs_no_accuracy(bias):
    weights = [np.float32([[1], [1]]), np.float32([[1, 1]])]
    x = points_in(-2, 2, 1).astype(np.float32)
    lann = pylann.build(pylann.Network(weights, [[bias, 0], None], "tanh"), x, 0.01)
    assert worst_error(lann.to_relu()(x), in_float64(lann)(x)) < 1e-6


def test_float64_keeps_its_digits_far_from_the_data():
    x = two_moons()[0]
    lann = pylann.build(moons_network(), x)
    assert worst_error(lann.to_relu()(x), in_float64(lann)(x)) < 1e-5
    assert worst_error(lann.to_relu(dtype="float64")(1e4 * x), in_float64(lann)(1e4 * x)) < 1e-10


@given(SEEDS, HIDDEN, st.sampled_from([0, 0.1, 5]))
def test_bounds_hold_and_are_reached_in_the_first_layer(seed, hidden, half_width):
    lann = random_lann([3, *hidden, 2], seed)
    functions = [
        lambda z, table=table: np.column_stack([table[j](z[:, j]) for j in range(len(table))])
        for table in lann.tables
    ]
    x = points_in(1 - half_width, 1 + half_width, 3)
    layers = pre_activations(lann.network, x, [*functions, abs])
    bounds = lann.bounds(1 - half_width, 1 + half_width)
    for z, (low, high) in zip(layers, bounds, strict=True):
        assert (low - 1e-12 <= z).all()
        assert (z <= high + 1e-12).all()
    np.testing.assert_allclose(bounds[0], [layers[0].min(axis=0), layers[0].max(axis=0)])


def test_straight_neurons_do_not_loosen_the_bounds():
    lann = random_lann([2, *[8] * 10, 1], most=0)
    outputs = lann([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    np.testing.assert_allclose(lann.bounds(-1, 1)[-1].ravel(), [outputs.min(), outputs.max()])


def test_the_table_lists_every_piece_with_all_its_digits(tmp_path):
    network = pylann.Network([np.ones((2, 1)), [[1, 1]], [[1]]], [None] * 3, "tanh")
    layers = [[([], [1 / 3], 1.0), ([2.0], [0.0, -1.0], 0.5)], [([], [1.0], 0.0)]]
    lann_of(network, layers).to_csv(tmp_path / "pieces.csv")
    with open(tmp_path / "pieces.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            ["layer", "neuron", "piece", "lower", "upper", "slope", "intercept"],
            ["0", "0", "0", "-inf", "inf", "0.3333333333333333", "1.0"],
            ["0", "1", "0", "-inf", "2.0", "0.0", "0.5"],
            ["0", "1", "1", "2.0", "inf", "-1.0", "2.5"],
            ["1", "0", "0", "-inf", "inf", "1.0", "0.0"],
        ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"low": 0}, "both low and high"),
        ({"low": 1, "high": 0}, "low is above high"),
        ({"low": [0, 0], "high": 1}, "one number or 3"),
        ({"low": -np.inf, "high": 1}, "low must be finite"),
        ({"dtype": "float16"}, "dtype must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(pylann.PylannError, match=message):
        random_lann([3, 4, 1]).to_relu(**arguments)


def test_a_network_too_large_to_hold_is_refused(monkeypatch):
    monkeypatch.setattr(relu, "MAX_WEIGHTS", 10)
    with pytest.raises(pylann.PylannError, match="the limit is 10"):
        random_lann([3, 9, 1]).to_relu()
