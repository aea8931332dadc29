import math
import pickle
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pylann
from pylann import Network, PylannError, activations
from pylann.lann.pieces import PieceTable
from pylann.lann.verify.bounds import ACCURACY, Bounder, _Neurons
from tests.lann.handmade import lann_of, random_lann, random_network
from tests.lann.verify.exact import LONG, climbed, errors, f_sums, g_sums, points_in

pytestmark = pytest.mark.filterwarnings("ignore:after .* the gap is")

NAMES = [*activations.kinds(), "softplus(5)", "elu(2)", "leaky_relu(-1)", "hardtanh(0, 6)"]
TANH = Network([[[1.0]], [[1.0]]], [None, None], "tanh")


@st.composite
def cases(draw):
    """A LANN, close to its network or not at all, and a box from a point up to the limit."""
    seed, inputs = draw(st.integers(0, 10**6)), draw(st.integers(1, 4))
    random = np.random.default_rng(seed)
    widths = [inputs, *draw(st.lists(st.integers(1, 7), max_size=4)), draw(st.integers(1, 3))]
    names = [draw(st.sampled_from(NAMES)) for _ in widths[2:]]
    network = random_network(widths, names, seed, draw(st.sampled_from([np.float32, np.float64])))
    gain = draw(st.sampled_from([1e-3, 0.5, 1, 1, 30]))
    network = network.replaced(weights=[gain * matrix for matrix in network.weights])
    kind = draw(st.sampled_from(["tangent", "fitted", "any", "torn", "refitted"]))
    if kind in ("tangent", "fitted"):
        pieces = draw(st.sampled_from([3, 12]))
        lann = pylann.build(
            network, random.normal(size=(64, inputs)), method=kind, max_pieces=pieces
        )
    else:
        lann = replace(random_lann(widths, seed), model=network)
    if kind == "torn":
        lines = [t.lines + random.normal(size=t.lines.shape) * [0, 0, 1] for t in lann.tables]
        tables = map(PieceTable, (table.starts for table in lann.tables), lines)
        lann = replace(lann, tables=tuple(tables))
    if kind == "refitted":
        lann = replace(lann, refitted=random_network(widths, names, seed + 1))
    middle = random.normal(size=inputs) * draw(st.sampled_from([0, 1, 1, 1e3, 1e12]))
    half = draw(st.sampled_from([0, 1e-15, 1e-8, 1e-3, 0.3, 3, 1e4, 1e15, 1e29]))
    half = half * random.random(inputs) * (random.random(inputs) < 0.9)
    return lann, middle - half, middle + half


@given(cases())
@settings(max_examples=300)
def test_no_layer_of_f_of_g_or_of_their_difference_breaks_its_bounds(case):
    lann, low, high = case
    x, free = points_in(low, high, 100), np.flatnonzero(low < high)
    f, g = f_sums(lann.network, x), g_sums(lann, x)
    both = [np.hstack([u, u - z]) for u, z in zip(g, f, strict=True)]
    for networks, layers in {
        (lann.network, None): f,
        (None, lann.layers): g,
        (lann.network, lann.layers): [*both[:-1], g[-1] - f[-1]],
    }.items():
        found = Bounder(*networks, lann.tables, free)(low[np.newaxis], high[np.newaxis])
        for values, (least, greatest) in zip(layers, found.layers, strict=True):
            assert (least <= values).all()
            assert (values <= greatest).all()


@given(cases(), st.sampled_from([1, 30, 400]))
@settings(max_examples=120)
def test_no_point_breaks_a_certificate(case, boxes):
    lann, low, high = case
    found = lann.certify(low, high, gap=1e-9, max_boxes=boxes)
    x = np.vstack([found.witness, points_in(low, high, 100)])
    assert (errors(lann, climbed(lambda x: errors(lann, x), x, low, high)) <= found.bound).all()
    assert found.boxes <= boxes
    assert ((low <= found.witness) & (found.witness <= high)).all()


@given(cases(), st.sampled_from([1, 30, 400]))
@settings(max_examples=120)
def test_no_point_breaks_a_range(case, boxes):
    (lann, low, high), outputs = case, lambda x: f_sums(case[0].network, x)[-1]
    found = pylann.output_range(lann.network, low, high, 1e-13, max_boxes=boxes)
    x = np.vstack([found.argmin, found.argmax, points_in(low, high, 100)])
    values = outputs(climbed(lambda x: np.hstack([outputs(x), -outputs(x)]), x, low, high))
    assert ((found.low <= values) & (values <= found.high)).all()


@given(cases())
def test_no_point_breaks_the_bounds_of_a_lann(case):
    lann, low, high = case
    pairs = zip(g_sums(lann, points_in(low, high)), lann.bounds(low, high), strict=True)
    assert all(((least <= z) & (z <= greatest)).all() for z, (least, greatest) in pairs)


@pytest.mark.parametrize("name", NAMES)
def test_with_two_inputs_a_bound_is_within_its_gap_of_a_dense_grid(name):
    network = random_network([2, 6, 5, 2], name, seed=3)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 401)] * 2), axis=-1).reshape(-1, 2)
    found, values = pylann.output_range(network, -1, 1), network(grid)
    assert found.gap <= 1e-6
    np.testing.assert_allclose([found.low, found.high], [values.min(0), values.max(0)], atol=0.02)
    np.testing.assert_allclose(network(found.argmin).diagonal(), found.low, atol=1.1e-6)
    np.testing.assert_allclose(network(found.argmax).diagonal(), found.greatest)

    lann = pylann.build(network, grid[::50], 0.02, method="fitted")
    proof, worst = lann.certify(-1, 1), abs(lann(grid) - values).max(axis=0)
    assert (worst <= proof.bound).all()
    assert (proof.bound <= np.maximum(1.01 * proof.attained, 1e-8)).all()
    np.testing.assert_allclose(errors(lann, proof.witness).diagonal(), proof.attained, atol=1e-12)


def test_the_largest_error_of_a_chord_is_found_and_proved():
    # tanh z − z/2 turns where cosh² z = 2.
    turn = math.acosh(math.sqrt(2))
    found = lann_of(TANH, [[([], [0.5], 0.0)]]).certify(0, 1.5, gap=1e-9)
    assert found.bound == pytest.approx(math.tanh(turn) - turn / 2, rel=1e-8)
    assert found.witness == pytest.approx(turn, abs=1e-4)


def test_a_spike_that_no_sample_meets_is_found():
    # Two steep steps, a billionth apart.
    spike = Network([[[1e10], [1e10]], [[1.0, -1.0]]], [[-0.3e10, -0.3e10 - 10], None], "tanh")
    found = pylann.output_range(spike, 0, 1, 1e-3)
    assert found.greatest == pytest.approx(2 * math.tanh(5), abs=1e-3)


def test_a_certificate_is_of_the_outputs_that_the_lann_gives_even_if_it_was_built_centred():
    network, x = random_network([1, 6, 3]), np.linspace(-1, 1, 4001)[:, np.newaxis]
    lann = pylann.build(network, x, 0.05, output="centered", method="fitted")
    np.testing.assert_allclose(lann.certify(-1, 1).bound, errors(lann, x).max(axis=0), rtol=0.015)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_default_gap_suits_any_units(unit):
    network = random_network([2, 8, 1])
    scaled = Network(
        [network.weights[0], unit * network.weights[1]], [network.biases[0], None], "tanh"
    )
    found = pylann.output_range(scaled, -1, 1)
    assert found.gap <= 1e-6 * (found.high - found.low)
    assert found.boxes < 5000


def test_a_gap_below_rounding_ends_at_once_and_says_so():
    with pytest.warns(UserWarning, match="rounding allows no less"):
        assert pylann.output_range(random_network([2, 8, 1]), -1, 1, 1e-30).boxes < 5000


def test_values_that_overflow_prove_nothing():
    steep = Network([[[1.0]] * 8, [[1e99] * 4 + [-1e99] * 4]], [None, None], "leaky_relu(1e200)")
    found = pylann.output_range(steep, -1e10, -1e10)
    assert found.low <= 0 <= found.high
    with pytest.raises(PylannError, match="weights beyond"):
        pylann.output_range(Network([[[1e300]]], [None]), 0, 5e-324)


def test_a_sum_that_overflows_is_not_taken_for_infinite():
    network, x = Network([[[1.0]], [[1e99]]], [None] * 2, "leaky_relu(1e200)"), np.array([[-1e10]])
    assert Bounder(network, None, (), np.arange(0))(x, x).layers[-1][1] > -np.inf


def test_a_gap_is_not_lost_when_its_coefficient_underflows():
    weights, curves = [[[1.0]], [[1e-170]], [[1e-170]]], ["leaky_relu(1e200)", "leaky_relu(1)"]
    bounder = Bounder(Network(weights, [None] * 3, curves), None, (), np.arange(1))
    least, greatest = bounder(np.array([[-1e50]]), np.array([[1e50]])).layers[-1]
    assert least <= -1e-90 < 0 <= greatest


@pytest.mark.parametrize("part", ["function", "slope"])
def test_an_activation_that_gives_nan_inside_a_range_proves_nothing(part):
    exact = activations.activation_named("tanh")
    holed = {part: lambda z: np.where(abs(z - 0.5) < 0.01, np.nan, getattr(exact, part)(z))}
    network = TANH.replaced(curves=(replace(exact, **holed),))
    found = Bounder(network, None, (), np.arange(1))(np.array([[0.25]]), np.array([[0.75]]))
    assert found.layers[-1].ravel().tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_digits_that_the_first_layer_loses_are_missing_from_the_later_ones_too(depth):
    # 0.1·x − 10¹¹ is about 5, and its fifth decimal is rounding. ReLUs pass it on as it is.
    network = Network([[[0.1]], *[[[1.0]]] * depth], [[-1e11], *[None] * depth], "relu")
    x = 1e12 + np.arange(40.0, 60.0)[:, np.newaxis]
    least, greatest = Bounder(network, None, (), np.arange(0))(x, x).layers[-1][..., 0].tolist()
    for low, row, high in zip(least, x.ravel().tolist(), greatest, strict=True):
        assert low <= Fraction(0.1) * Fraction(row) - 10**11 <= high < low + 0.01


def test_an_activation_may_be_as_far_off_as_is_assumed():
    exact = activations.activation_named("tanh")
    off = replace(exact, function=lambda z: np.tanh(z) + 0.9 * ACCURACY)
    network, x = TANH.replaced(curves=(off,)), np.array([[0.01]])
    least, greatest = Bounder(network, None, (), np.arange(0))(x, x).layers[-1]
    assert least <= np.tanh(LONG(0.01)) <= greatest < np.tanh(0.01) + 10 * ACCURACY


@pytest.mark.parametrize("seed", range(20))
def test_pieces_that_cancel_keep_their_slack(seed):
    # Steep lines far from 0 lose most digits, though their values are small.
    random = np.random.default_rng(seed)
    middle, slopes = random.uniform(1, 2) * 1e3, random.uniform(1, 2, 2) * [1e6, -1e6]
    lann = lann_of(TANH, [[([middle], slopes, -slopes[0] * middle)]])
    ends = np.array([[middle - 1e-9], [middle + 1e-9]])
    least, greatest = _Neurons(1, lann.tables[0], None).enclose(*ends[:, None, None])[-2:].ravel()
    values = g_sums(lann, np.vstack([ends, [middle]]))[-1]
    assert least <= values.min() <= values.max() <= greatest


def test_threads_do_not_change_a_proof():
    lann = pylann.build(random_network([4, 40, 40, 2]), points_in(-np.ones(4), np.ones(4)), 0.05)
    one, three = (vars(lann.certify(-1, 1, max_boxes=3000, threads=n)) for n in (1, 3))
    np.testing.assert_equal(one, pickle.loads(pickle.dumps(three)))


def test_a_budget_that_runs_out_gives_a_warning_and_a_range_that_holds():
    network = random_network([3, 20, 20, 1])
    with pytest.warns(UserWarning, match="after 3 box"):
        wide = pylann.output_range(network, -1, 1, max_boxes=3)
    tight = pylann.output_range(network, -1, 1)
    assert wide.low < tight.low < tight.high < wide.high


def test_a_sine_beyond_its_cuts_is_not_proved():
    wave = TANH.replaced(activations="sin")
    assert pylann.output_range(wave, 1e6, 1e6 + 1).high == np.inf


def test_progress_is_shown_when_asked_for(capsys):
    pylann.output_range(TANH, -1, 1, progress=True)
    assert "Proving" in capsys.readouterr().err


def test_a_live_model_is_checked_inside_the_box():
    torch = pytest.importorskip("torch")

    class Switch(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(x) * (2 if x.min() > 100 else 1)

    model = Switch(torch.nn.Linear(1, 2), torch.nn.Softplus(), torch.nn.Linear(2, 1))
    with pytest.raises(pylann.UnsupportedModel):
        pylann.output_range(model, 200, 300)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (TANH, {"low": 2}, "low is above high"),
        (TANH, {"low": np.nan}, "low must be finite"),
        (TANH, {"gap": 0}, "the gap must be"),
        (TANH, {"max_boxes": 0}, "max_boxes must be"),
        (TANH.replaced(head="sigmoid"), {}, "ends in sigmoid.*head=False"),
        (TANH.replaced(activations=lambda z: z + np.sin(z) ** 2), {}, "needs a named activation"),
    ],
)
def test_what_cannot_be_proved_is_named(model, arguments, message):
    with pytest.raises(PylannError, match=message):
        pylann.output_range(model, **{"low": 0, "high": 1} | arguments)
