import json
from functools import cache

import numpy as np
import pytest

import pylann
from pylann import Network, PylannError, activations
from pylann.lann.forward.gradients import Chain
from pylann.lann.refine import joint
from pylann.lann.refine.hinges import Hinged
from tests.lann.handmade import random_lann, random_network
from tests.lann.verify.exact import errors, g_sums

NETWORK = random_network([2, 12, 12, 2], seed=1)
X, NEW = (pylann.sample_box([-1, -1], 1, 4000, seed) for seed in (0, 1))


@cache
def built(method, refit=False):
    return pylann.build(NETWORK, X, 0.02, method=method, refit_weights=refit)


def test_joint_needs_far_fewer_breakpoints_and_refitted_weights_fewer_still():
    fitted, alone, refitted = built("fitted"), built("joint"), built("joint", True)
    assert refitted.breakpoints < alone.breakpoints < fitted.breakpoints / 2
    assert alone.refitted is None
    assert refitted.network.weights[0] is NETWORK.weights[0]


@pytest.mark.parametrize("refit", [False, True])
def test_the_error_is_true_and_holds_on_new_rows(refit):
    lann = built("joint", refit)
    assert lann.error == pytest.approx(errors(lann, X).mean()) == lann.error_on(X)
    assert lann.max_error == pytest.approx(errors(lann, X).max())
    assert lann.error <= 0.02
    assert errors(lann, NEW).mean() < 0.021


def test_few_rows_are_not_learned_by_heart():
    lann = pylann.build(NETWORK, X[:100], 0.02, method="joint")
    assert lann.error_on(NEW) < 0.03


@pytest.mark.parametrize("rows", [20, 80])
def test_few_rows_still_get_a_joint_fit(rows):
    fitted, joint = (pylann.build(NETWORK, X[:rows], 0.02, method=m) for m in ("fitted", "joint"))
    assert joint.breakpoints < 0.7 * fitted.breakpoints


def test_everything_that_runs_g_has_the_refitted_weights(tmp_path):
    lann, x = built("joint", True), NEW[:50]
    expected = g_sums(lann, x)[-1].astype(float)
    lann.save(tmp_path / "g")
    matrices, offsets = lann.affine(x)
    results = [lann(x), pylann.load(tmp_path / "g")(x), lann.to_relu()(x), lann.to_relu(-1, 1)(x)]
    for result in [*results, np.vecdot(matrices, x[:, np.newaxis]) + offsets]:
        np.testing.assert_allclose(result, expected, atol=1e-9)
    assert lann.count_regions(-1, 1) >= len(np.unique(lann.pattern(NEW), axis=0)) > 20
    lann.to_json(tmp_path / "g.json")
    content = json.loads((tmp_path / "g.json").read_text())
    assert content["weights"][1] == lann.refitted.weights[1].tolist()
    torch = pytest.importorskip("torch")
    np.testing.assert_allclose(lann.apply()(torch.tensor(x)).detach(), expected, atol=1e-9)


def test_what_needs_the_original_weights_is_refused(tmp_path):
    with pytest.raises(PylannError, match="to_json"):
        built("joint", True).to_csv(tmp_path / "pieces.csv")
    with pytest.raises(PylannError, match="refitted weights"):
        pylann.error_propagation(built("joint", True), X)


def test_two_neurons_that_cancel_need_no_breakpoint():
    network = Network([[[1.0], [1.0]], [[1.0, -1.0]]], [None, None], "relu")
    assert pylann.build(network, np.linspace(-1, 1, 99), 1e-3, method="joint").breakpoints == 0


@pytest.mark.parametrize("refit", [False, True])
def test_a_budget_is_kept_with_less_error_than_fitted_pieces(refit):
    fitted = pylann.build(NETWORK, X, breakpoints=10, method="fitted")
    lann = pylann.build(NETWORK, X, breakpoints=10, method="joint", refit_weights=refit)
    assert (lann.breakpoints, lann.tolerance) == (10, None)
    assert lann.error_on(NEW) < fitted.error / 1.5


@pytest.mark.parametrize("name", activations.kinds())
def test_every_activation(name):
    network = random_network([1, 5, 1], name, dtype=np.float32)
    options = {"relative": True, "max_pieces": 8}
    lann = pylann.build(network, X[:, 0], 0.03, method="joint", refit_weights=True, **options)
    assert (
        lann.breakpoints
        <= pylann.build(network, X[:, 0], 0.03, method="fitted", **options).breakpoints
    )
    assert max(lann.pieces[0]) <= 8
    assert errors(lann, X[:, :1]).mean() / lann.error_scales[0] <= 0.03 * (1 + 1e-3)


def test_the_users_units_do_not_matter():
    first, middle, last = NETWORK.weights
    biases = [
        NETWORK.biases[0] - first @ [300, 0],
        NETWORK.biases[1],
        NETWORK.biases[2] * 1e6 + 1e9,
    ]
    scaled = Network([first / [1e5, 1], middle, last * 1e6], biases, "tanh")
    lann = pylann.build(scaled, (X + np.array([300, 0])) * [1e5, 1], 2e4, method="joint")
    assert lann.breakpoints < 1.3 * built("joint").breakpoints


@pytest.mark.parametrize("rows", [1, 3])
def test_a_row_or_two_will_do(rows):
    assert pylann.build(NETWORK, X[:rows], 1e-3, method="joint", refit_weights=True).error <= 1e-3


def test_centred_outputs_are_fitted_as_they_are_measured():
    lann = pylann.build(NETWORK, X, 0.03, method="joint", refit_weights=True, output="centered")
    differences = lann(X) - NETWORK(X)
    centred = abs(differences - differences.mean(axis=1, keepdims=True)).mean()
    assert lann.error == pytest.approx(centred) == lann.error_on(X)


def test_threads_do_not_change_the_result():
    for threads in (1, 3):
        lann = pylann.build(NETWORK, X, 0.02, method="joint", threads=threads)
        np.testing.assert_array_equal(lann.tables[1].lines, built("joint").tables[1].lines)


@pytest.mark.parametrize("seed", range(5))
def test_hinges_are_the_same_function_and_know_their_gradient(seed):
    lann, x = random_lann([2, 9, 9, 2], seed, most=1), np.ascontiguousarray(X[:500].T)
    g = Hinged.of(Chain.of(lann.network, lann.tables), x)
    for form in (g, g.spread_out([9, 9]), g.spread_out([1, 30])):
        np.testing.assert_allclose(Chain(form.weights, form.biases, form.tables)(x).T, lann(x.T))

    x, ones = x.astype(np.float32), np.ones((2, 500), np.float32)
    directions = g.directions(x, ones, 40)
    gradient = g.gradient(found := g.chain.run(x), ones, directions)
    np.testing.assert_allclose(
        g.jacobian(found, ones, directions).sum(axis=1), gradient, 1e-3, 1e-4 * abs(gradient).max()
    )
    step = 1e-7 * np.random.default_rng(0).normal(size=len(gradient))
    ends = [g.moved(sign * step, directions) for sign in (1, -1)]
    after, before = (Chain(end.weights, end.biases, end.tables)(x.astype(float)) for end in ends)
    assert (after - before).sum() / 2 == pytest.approx(gradient @ step, rel=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fitted", "refit_weights": True}, 'add method="joint"'),
        ({"method": "joint", "share": "layer"}, "shares none"),
    ],
)
def test_options_that_do_not_go_together_are_named(options, message):
    with pytest.raises(PylannError, match=message):
        pylann.build(NETWORK, X, 0.1, **options)


def test_what_is_too_large_or_no_chain_is_refused(monkeypatch):
    with pytest.raises(PylannError, match="has no curve"):
        pylann.tolerance_curve(NETWORK, X, method="joint")
    monkeypatch.setattr(joint, "MOST_PARTS", 30)
    with pytest.raises(PylannError, match="would start from 24 and"):
        pylann.build(NETWORK, X, 0.02, method="joint")
    nn = pytest.importorskip("torch").nn
    model = nn.Sequential(nn.Linear(2, 4), nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 1))
    with pytest.raises(pylann.UnsupportedModel):
        pylann.build(model, X, 0.02, method="joint")


def test_the_command_takes_the_method_and_draws_it(cli, tmp_path):
    pytest.importorskip("onnx")
    NETWORK.to_onnx(path := tmp_path / "a.onnx")
    np.save(data := tmp_path / "x.npy", X)
    options = ["--method", "joint", "--refit-weights", "--tolerance", "0.02", "--json"]
    found = json.loads(cli("measure", path, data, *options, "--plot", tmp_path / "a.png").stdout)
    assert (found["breakpoints"], found["refit_weights"]) == (
        built("joint", True).breakpoints,
        True,
    )
