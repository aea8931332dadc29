"""LANN builds, densities and the tangent search, beside their peers and the machine's limit."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from KDEpy import FFTKDE
from scipy.stats import gaussian_kde

import pylann
from bench.limits import fastest_forward_pass
from bench.mnist import MNIST_NETWORKS, mnist_case
from pylann.experiments.moons import moons_network, two_moons
from tests import reference
from tests.networks import random_network, random_rows

CPU_BACKENDS = [name for name in pylann.backends() if name != "cuda"]


@pytest.mark.parametrize("name", MNIST_NETWORKS)
def test_build_on_mnist(race, quick, name):
    network, x = mnist_case(name, quick)
    pylann.build(network, x[:100], 0.5, backend="numba")
    rivals = {
        "one forward pass": fastest_forward_pass(network, x),
        "Numba": lambda: pylann.build(network, x, 0.1, backend="numba"),
    }
    lann, others = race(lambda: pylann.build(network, x, 0.1), rivals, rounds=5)
    assert abs(lann(x) - others["one forward pass"]).mean() == pytest.approx(lann.error, rel=1e-3)
    assert others["Numba"].breakpoints == pytest.approx(lann.breakpoints, rel=0.02)


def test_build_on_two_moons(race, quick):
    network, x, tolerance = moons_network(), two_moons()[0], 3 if quick else 0.1
    rivals = {
        "plain NumPy": lambda: reference.build(
            network.weights, network.biases, "tanh", x, tolerance
        )
    }
    lann, others = race(lambda: pylann.build(network, x, tolerance), rivals)
    assert lann.complexity == pytest.approx(others["plain NumPy"].complexity, rel=0.01)


@pytest.mark.parametrize("name", MNIST_NETWORKS)
def test_build_as_the_reference_does(race, request, name):
    if not request.config.getoption("--reference-rows"):
        pytest.skip("takes minutes: give --reference-rows")
    network, x = mnist_case(name, False)
    x = x[: request.config.getoption("--reference-rows")]
    arguments = (network.weights, network.biases, network.activations, x, 0.1)
    rivals = {"plain NumPy": lambda: reference.build(*arguments)}
    lann, others = race(lambda: pylann.build(network, x, 0.1), rivals, rounds=3)
    assert lann.breakpoints == pytest.approx(others["plain NumPy"].breakpoints, rel=0.02)


def test_build_on_ten_times_the_rows(race, quick):
    network, x = mnist_case("L3M100T", quick)
    many = np.tile(x, (10, 1))
    rivals = {"a tenth of the rows": lambda: pylann.build(network, x, 0.1)}
    lann, others = race(lambda: pylann.build(network, many, 0.1), rivals, rounds=3)
    assert lann.complexity == pytest.approx(others["a tenth of the rows"].complexity, rel=0.05)


def test_build_on_a_thousand_rows(race, quick):
    """Six builds each, since the search for the stop has luck."""
    network, x = mnist_case("L3M100T", quick)

    def builds(rows):
        starts = range(1 if quick else 6)
        return [pylann.build(network, x[i:][:rows], 0.1).complexity for i in starts]

    few, others = race(lambda: builds(1000), {"all rows": lambda: builds(None)}, rounds=4)
    assert few == pytest.approx(others["all rows"], rel=0.05)


def test_build_on_wide_layers(race, quick):
    """Five draws of the rows, likewise."""
    network = random_network((256, 1536, 1536, 10))
    rows = random_rows(300 if quick else 100_000, 256)
    draws = np.split(rows, 1 if quick else 5)
    lanns, others = race(
        lambda: [pylann.build(network, x, 1 if quick else 0.05) for x in draws],
        {"one forward pass": fastest_forward_pass(network, draws[0])},
        rounds=2,
        scale={"one forward pass": len(draws)},
    )
    error = abs(lanns[0](draws[0]) - others["one forward pass"]).mean()
    assert error == pytest.approx(lanns[0].error, rel=1e-3)


@pytest.mark.parametrize("megabytes", [64, 512])
def test_memory_of_a_build(record, quick, megabytes):
    network, x = random_network((8, 200, 200, 1)), random_rows(5000 if quick else 2_000_000, 8)
    tracemalloc.start()
    lann = pylann.build(network, x, 0.05, memory=megabytes * 2**20)
    peak = tracemalloc.get_traced_memory()[1] - 4 * len(x)
    tracemalloc.stop()
    assert lann.error <= 0.05
    record("`memory`", peak / 2**20, megabytes, "MB")


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_evaluate_a_lann(race, quick, backend):
    network, x = mnist_case("L3M100T", quick)
    lann = pylann.build(network, x, 0.1)
    rivals = {"one forward pass": fastest_forward_pass(network, x)}
    outputs, others = race(lambda: lann(x, backend=backend), rivals)
    assert abs(outputs - others["one forward pass"]).mean() == pytest.approx(lann.error, rel=1e-3)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize("shape", [(60_000, 300), (1000, 1), (10**7, 1)], ids=str)
def test_kde(race, quick, backend, shape):
    samples = np.tanh(random_rows(min(shape[0], 2000) if quick else shape[0], shape[1]))
    points = np.linspace(-1.01, 1.01, 200)
    # KDEpy gets contiguous columns and its bandwidths for nothing.
    columns = np.ascontiguousarray(samples.T, float)
    bandwidths = columns.std(axis=1, ddof=1) * (0.75 * len(samples)) ** -0.2

    def by_kdepy():
        pairs = zip(columns, bandwidths, strict=True)
        return np.stack([FFTKDE(bw=h).fit(column).evaluate(points) for column, h in pairs], axis=1)

    rivals = {"KDEpy's FFTKDE": by_kdepy, "reading the samples": samples.max}
    found, others = race(
        lambda: pylann.kde(samples, points, backend=backend),
        rivals,
        calls=1 + 50_000 // samples.size,
    )
    np.testing.assert_allclose(found, others["KDEpy's FFTKDE"], atol=0.02 * found.max())
    exact = gaussian_kde(columns[0], "silverman")(points[::40])
    np.testing.assert_allclose(found[::40, 0], exact, atol=1e-3 * found.max())


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_next_tangent_point(race, backend):
    grid, weights = reference.cells("tanh", 2 * random_rows(1000, 1)[:, 0], largest=10)
    arguments = ("tanh", [0.0, -1.0], grid, weights)
    found, others = race(
        lambda: pylann.next_tangent_point(*arguments, backend=backend),
        {"plain NumPy": lambda: reference.next_tangents(*arguments)},
        calls=3,
    )
    assert found == pytest.approx((others["plain NumPy"][0][-1], others["plain NumPy"][1]))


@pytest.mark.parametrize("command", ["import", "info", "demo"])
def test_start_up(race, command):
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True).returncode

    rivals = {"`import numpy`": lambda: run("-c", "import numpy")}
    words = ("-c", "import pylann") if command == "import" else ("-m", "pylann", command)
    assert race(lambda: run(*words), rivals) == (0, {"`import numpy`": 0})
