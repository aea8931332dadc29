import json

import numpy as np
import pytest

import pylann
from pylann import Network, PylannError, activations
from tests.lann.handmade import random_network
from tests.lann.verify.exact import climbed, errors, points_in

TANH = Network([[[1.0]], [[1.0]]], [None, None], "tanh")


def require_proved(lann, low, high, wanted):
    low, high = (np.resize(end, lann.network.widths[0]).astype(float) for end in (low, high))
    x = climbed(lambda x: errors(lann, x), points_in(low, high, 2000), low, high)
    assert (errors(lann, x) <= lann.certificate.bound).all()
    assert (lann.certificate.bound <= wanted).all()


@pytest.mark.parametrize("name", activations.kinds())
def test_every_named_activation_is_built_to_its_bound(name):
    network = random_network([1, 4, 3, 1], name, dtype=np.float32)
    lann = pylann.build_certified(network, -1, 1, 0.02)
    require_proved(lann, -1, 1, 0.02)
    assert lann([0.5]).dtype == lann.to_relu().dtype == np.float64


def test_one_curve_gets_the_fewest_pieces_that_any_function_could_have():
    # On a concave arc the best k pieces err by (∫√|φ″| / 4k)², as k grows.
    z = np.linspace(0.5, 3, 10_001)
    length = np.trapezoid(np.sqrt(2 * np.tanh(z) / np.cosh(z) ** 2), z)
    lann = pylann.build_certified(TANH, 0.5, 3, 1.05 * (length / 4 / 10) ** 2)
    assert lann.breakpoints == 9


@pytest.mark.parametrize(("inputs", "refit"), [(2, False), (2, True), (6, False), (80, False)])
def test_each_output_meets_its_own_bound(inputs, refit):
    network, half = random_network([inputs, 8, 6, 2]), 1 / inputs
    lann = pylann.build_certified(
        network, -half, half, [0.1, 0.01], refit_weights=refit, max_boxes=2000
    )
    require_proved(lann, -half, half, [0.1, 0.01])
    assert (lann.certificate.bound / [0.1, 0.01]).max() > 0.5
    assert lann.max_error <= lann.certificate.bound.max()


def test_a_relative_bound_is_a_share_of_the_true_range():
    network = Network([[[1.0]], [[100.0], [0.01]]], [None, [5, 5]], "tanh")
    lann = pylann.build_certified(network, -2, 1, 0.01, relative=True)
    wanted = 0.01 * np.array([100, 0.01]) * (np.tanh(1) + np.tanh(2))
    require_proved(lann, -2, 1, wanted)
    assert (lann.certificate.attained > wanted / 2).all()


@pytest.mark.parametrize(
    ("widths", "low", "high"),
    [([2, 3], -1, 1), ([2, 4, 1], 0.5, 0.5), ([2, 4, 1], [0, -1], [0, 1]), ([1, 3, 1], -1e6, 1e6)],
)
def test_odd_networks_and_boxes(widths, low, high):
    require_proved(pylann.build_certified(random_network(widths), low, high, 0.01), low, high, 0.01)


def test_threads_do_not_change_the_result():
    network = random_network([2, 5, 1])
    one, two = (pylann.build_certified(network, -1, 1, 0.03, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.tables[0].lines, two.tables[0].lines)


def test_the_certificate_is_saved(tmp_path):
    lann = pylann.build_certified(random_network([2, 4, 2]), [-1, 0], 1, 0.1)
    lann.save(tmp_path / "proved")
    loaded = pylann.load(tmp_path / "proved")
    np.testing.assert_equal(vars(loaded.certificate), vars(lann.certificate))
    assert repr(loaded) == repr(lann)


def test_a_proof_that_fails_gives_the_bound_that_it_reached():
    with pytest.raises(
        pylann.ToleranceNotReached, match=r"best bound on output 0 is \d\.\d+e-0[56]"
    ):
        pylann.build_certified(TANH, -3, 3, 1e-9)
    with pytest.raises(pylann.ToleranceNotReached, match="raise max_boxes"):
        pylann.build_certified(random_network([5, *[30] * 6, 1]), -1, 1, 1e-3, max_boxes=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_error": 0}, "above 0"),
        ({"max_error": [1, 2]}, "one number or 1"),
        ({"max_error": np.nan}, "must be finite"),
        ({"max_error": 0.1, "relative": True, "high": 0}, "output 0 is constant"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(PylannError, match=message):
        pylann.build_certified(TANH, **{"low": 0, "high": 1} | arguments)


def test_the_command_proves_saves_and_reports(cli, tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    random_network([2, 4, 2]).to_onnx("a.onnx")
    words = ["measure", "a.onnx", "--box", "0:1,-1:1", "--max-error", "0.1,0.02"]
    found = json.loads(cli(*words, "--json", "--save", "a.lann").stdout)["certificate"]
    require_proved(lann := pylann.load("a.lann"), [0, -1], 1, [0.1, 0.02])
    assert (found["bound"], found["low"]) == (lann.certificate.bound.tolist(), [0, -1])
    (line,) = (line for line in cli(*words).stdout.splitlines() if line.startswith("proved error"))
    shown = [float(word.rstrip(",")) for word in line.split()[2:4]]
    assert (lann.certificate.bound <= shown).all()
    assert shown == pytest.approx(found["bound"], rel=1e-3)
    for more in (["--tolerance", "1"], ["--divide", "2"], ["--method", "tangent"]):
        assert f"{more[0]} does not go with --max-error" in cli(*words, *more).stderr
    assert "give --box" in cli("measure", "a.onnx", "x.npy", "--max-error", "1").stderr


@pytest.mark.parametrize(
    ("name", "activation", "high", "most"),
    [("pinn_sigmoid_5x5.pt", "sigmoid", [2, 1], 15), ("idaes_sco2_tanh_4x20.keras", None, 1, 25)],
)
def test_real_surrogates_need_few_breakpoints(samples, name, activation, high, most):
    path = samples / "models" / name
    lann = pylann.build_certified(path, 0, high, 0.01, relative=True, activation=activation)
    found = pylann.output_range(lann.network, 0, high)
    require_proved(lann, 0, high, 0.01 * (found.high - found.low))
    assert lann.breakpoints <= most
