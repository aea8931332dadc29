"""Fitted pieces beside the paper's tangents: breakpoints, time, and the error on new rows."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import pylann
from bench.mnist import MNIST_NETWORKS, images, mnist_case, sample_file, trained
from pylann.experiments.moons import moons_network, two_moons


def required(name):
    return sample_file(name) or pytest.skip(f"{name} is not in PYLANN_SAMPLES")


def cifar():
    required("data/cifar10_4000.npz")
    (x, labels), (new, _) = images("cifar10_4000.npz"), images("cifar10_4000.npz", "test")
    network = trained("CIFAR", (200,) * 3, "tanh", 2 * x - 1, labels, epochs=20, rate=3e-4)
    return network, 2 * x - 1, 2 * new - 1


def process_surrogate():
    scaler = json.loads(required("models/idaes_sco2_info.json").read_text())["input_scaler"]
    offset, factor = (list(scaler[name].values()) for name in ("offset", "factor"))
    table = np.loadtxt(required("models/idaes_sco2_500_points.csv"), delimiter=",", skiprows=1)
    network = pylann.as_network(required("models/idaes_sco2_tanh_4x20.keras"))
    return network, (table[:, :2] - offset) / factor, pylann.sample_box([0, 0], [1, 1], 20_000)


def physics_informed():
    network = pylann.as_network(required("models/pinn_sigmoid_5x5.pt"), "sigmoid")
    return network, *(pylann.sample_box([0, 0], [2, 1], 10_000, seed) for seed in (0, 1))


OTHERS = {
    "CIFAR": cifar,
    "two moons": lambda: (moons_network(), two_moons()[0], two_moons(20_000, seed=1)[0]),
    "process surrogate": process_surrogate,
    "physics-informed": physics_informed,
}


@pytest.mark.parametrize("name", [*MNIST_NETWORKS, *OTHERS])
def test_fitted(race, record, quick, name):
    if quick and name != "two moons":
        pytest.skip("one network is enough")
    is_mnist = name in MNIST_NETWORKS
    network, x, new = (
        (*mnist_case(name, quick), images(part="test")[0]) if is_mnist else OTHERS[name]()
    )
    relative = name in ("process surrogate", "physics-informed")

    def build(method):
        return pylann.build(network, x, 0.01 if relative else 0.1, relative=relative, method=method)

    fitted, others = race(lambda: build("fitted"), {"tangents": lambda: build("tangent")}, rounds=3)
    assert max(fitted.error, others["tangents"].error) <= fitted.tolerance
    record("tangents", fitted.breakpoints, others["tangents"].breakpoints, "breakpoints")
    record("held-out rows", fitted.error, fitted.error_on(new), "error")


def test_cold_command(race, tmp_path_factory):
    """`pylann measure` in a new process, with nothing in Numba's cache."""
    model = required("models/idaes_sco2_tanh_4x20.keras")

    def measure(method):
        words = ["measure", model, "--box", "0:1", "--tolerance", "0.01", "--method", method]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("empty"))}
        command = [sys.executable, "-m", "pylann", *words, "--json"]
        printed = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
        return json.loads(printed)["breakpoints"]

    fitted, others = race(lambda: measure("fitted"), {"tangents": lambda: measure("tangent")})
    assert fitted < others["tangents"]


@pytest.mark.parametrize("method", ["tangent", "fitted"])
def test_few_rows(record, quick, method):
    new, seeds = two_moons(20_000, seed=99)[0], range(1 if quick else 20)
    builds = [
        pylann.build(moons_network(), two_moons(200, seed=s)[0], 0.01, method=method) for s in seeds
    ]
    record("held-out rows", 0.01, np.mean([lann.error_on(new) for lann in builds]), "error")


@pytest.mark.parametrize("labels", ["real", "random"])
def test_relus_that_are_needed(record, quick, labels):
    x, y = (array[: 200 if quick else 4000] for array in images())
    y = y if labels == "real" else np.random.default_rng(0).permutation(y)
    network = trained(f"ReLU-{labels}", (100,) * 3, "relu", x, y, epochs=2 if quick else 150)
    assert quick or (network(x).argmax(axis=1) == y).mean() > 0.99
    needed, switching = (
        pylann.build(network, x, 0.1, relative=True, output="centered", method=method)
        for method in ("fitted", "tangent")
    )
    record("those that switch", needed.breakpoints, switching.breakpoints, "ReLUs")
