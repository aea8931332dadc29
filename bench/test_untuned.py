"""LANN builds in shapes and settings other than the paper's."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

import pylann
from bench.limits import fastest_forward_pass
from bench.mnist import mnist_case
from pylann.kernels import instruction_sets
from tests.networks import random_network, random_rows

# name: (widths, activation, gain, rows, tolerance)
SHAPES = {
    "a million rows": ((16, 64, 64, 4), "tanh", 2, 10**6, 0.05),
    "1 input": ((1, 100, 100, 1), "tanh", 2, 60_000, 0.02),
    "3,072 inputs": ((3072, 200, 200, 200, 10), "tanh", 2, 20_000, 0.05),
    "width 3": ((8, 3, 3, 3, 2), "tanh", 2, 10**6, 0.02),
    "width 17": ((8, 17, 17, 17, 2), "tanh", 2, 200_000, 0.02),
    "width 2,048": ((64, 2048, 2048, 10), "tanh", 2, 30_000, 0.05),
    "20 layers": ((32, *[64] * 20, 10), "tanh", 1.2, 60_000, 0.05),
    "1,000 outputs": ((64, 100, 100, 1000), "tanh", 2, 60_000, 0.05),
    **{
        name: ((784, 100, 100, 100, 10), name, 2, 60_000, 0.05)
        for name in ("softplus", "elu", "silu", "gelu", "relu")
    },
}

# name: (rows, dtype, options), on L3M100T
SETTINGS = {
    "100 rows": (100, np.float32, {}),
    "5,000 rows": (5000, np.float32, {}),
    "float64": (None, np.float64, {}),
    "tolerance 1": (None, np.float32, {"tolerance": 1}),
    "tolerance 0.01": (None, np.float32, {"tolerance": 0.01}),
    "tolerance 0.001, fitted": (None, np.float32, {"tolerance": 0.001, "method": "fitted"}),
    "grid of 2,000": (None, np.float32, {"grid_size": 2000}),
}


@pytest.fixture
def race_a_build(race):
    def run(network, x, **options):
        rivals = {"one forward pass": fastest_forward_pass(network, x)}
        lann, others = race(lambda: pylann.build(network, x, **options), rivals, rounds=2)
        error = abs(lann(x) - others["one forward pass"]).mean()
        assert error == pytest.approx(lann.error, rel=1e-2, abs=1e-5)

    return run


@pytest.mark.parametrize("name", SHAPES)
def test_build_with(race_a_build, quick, name):
    widths, activation, gain, rows, tolerance = SHAPES[name]
    if quick and name != "width 3":
        pytest.skip("one shape is enough")
    network, x = (
        random_network(widths, activation, gain),
        random_rows(999 if quick else rows, widths[0]),
    )
    race_a_build(network, x, tolerance=tolerance)


@pytest.mark.parametrize("name", SETTINGS)
def test_build_l3m100t_with(race_a_build, quick, name):
    rows, dtype, options = SETTINGS[name]
    if quick and name != "float64":
        pytest.skip("one setting is enough")
    single, x = mnist_case("L3M100T", quick)
    network = pylann.Network([w.astype(dtype) for w in single.weights], single.biases, "tanh")
    race_a_build(network, x[:rows].astype(dtype, copy=False), **{"tolerance": 0.1, **options})


@pytest.mark.parametrize("instruction_set", instruction_sets())
def test_build_l3m100t_on_one_thread(race_a_build, quick, monkeypatch, request, instruction_set):
    monkeypatch.setenv("PYLANN_ISA", instruction_set)
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    case = mnist_case("L3M100T", quick)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        race_a_build(*case, tolerance=0.1, threads=1)


def test_numbas_first_call(race, quick, tmp_path_factory):
    if quick:
        pytest.skip("compiling takes seconds")

    def demo(cache):
        command = [sys.executable, "-m", "pylann", "demo", "--backend", "numba", "--json"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        return subprocess.run(command, env=environment, capture_output=True, check=True).stdout

    kept = tmp_path_factory.mktemp("kept")
    rivals = {"`pylann demo` with an empty cache": lambda: demo(tmp_path_factory.mktemp("empty"))}
    cached, others = race(lambda: demo(kept), rivals, rounds=2, patience=1)
    assert [cached] == list(others.values())
