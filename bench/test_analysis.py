"""The analyses of a LANN, beside a build and beside one forward pass."""

import numpy as np
import pytest

import pylann
from bench.limits import fastest_forward_pass
from bench.mnist import mnist_case
from pylann.experiments.moons import moons_network, two_moons


@pytest.mark.parametrize("name", ["L3M100T", "L6M100T", "two moons"])
def test_tolerance_curve(race, quick, name):
    moons = name == "two moons"
    network, x = (moons_network(), two_moons()[0]) if moons else mnist_case(name, quick)
    rivals = {"one build": lambda: pylann.build(network, x, 0.1)}
    curve, others = race(lambda: pylann.tolerance_curve(network, x), rivals, rounds=3)
    assert curve.complexity_at(0.1) == pytest.approx(others["one build"].complexity, rel=0.03)


def test_amplification(race, quick):
    network, x = mnist_case("L3M100T", quick)
    lann = pylann.build(network, x, 0.1)
    found, _ = race(lann.amplification, {"one forward pass": fastest_forward_pass(network, x)})
    propagation = pylann.error_propagation(lann, x)
    total = sum(map(np.dot, found, propagation.own))
    assert total == pytest.approx(propagation.predicted, rel=1e-2)


def test_error_propagation(race, quick):
    network, x = mnist_case("L3M100T", quick)
    lann = pylann.build(network, x, 0.1)
    rivals = {"one forward pass": fastest_forward_pass(network, x)}
    found, others = race(lambda: pylann.error_propagation(lann, x), rivals, rounds=3)
    expected = abs(lann(x) - others["one forward pass"]).mean()
    assert found.measured == pytest.approx(expected, rel=1e-3)


def test_ablation(race, quick):
    network, x = mnist_case("L3M100T", quick)
    x, name = x[:10_000], "a forward pass for each of 30 trials"
    found, others = race(
        lambda: pylann.ablation(network, x, fractions=1, repeats=10),
        {name: fastest_forward_pass(network, x)},
        rounds=3,
        scale={name: 30},
    )
    # With the last hidden layer silent, the output biases choose the label.
    expected = np.mean(others[name].argmax(axis=1) != network.biases[-1].argmax())
    assert found.flipped[-1].mean() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("method", ["tangent", "fitted"])
@pytest.mark.parametrize("name", ["two moons", "L3M100T"])
def test_bootstrap(race, record, quick, name, method):
    """Beside a build on each of 20 separate data sets, which is what it stands in for."""
    count = 2 if quick else 20
    if name == "two moons":
        network, sets = moons_network(), [two_moons(seed=seed)[0] for seed in range(count)]
    else:
        network, x = mnist_case(name, quick)
        sets = np.split(np.random.default_rng(0).permutation(x), count)
    found, others = race(
        lambda: pylann.bootstrap(network, sets[1], 0.1, count, method=method),
        {"20 builds": lambda: [pylann.complexity(network, x, 0.1, method=method) for x in sets]},
        rounds=3,
    )
    record("their deviation", found.standard_error, np.std(others["20 builds"], ddof=1), "of C")
