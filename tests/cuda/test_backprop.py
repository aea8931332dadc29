"""Each way in which the trainer holds a network, beside the plain float64 trainer."""

from itertools import pairwise

import numpy as np
import pytest

from pylann import boolean, kernels
from tests import reference_backprop as reference

SHAPES = {
    "a warp": (8, 5, 1),
    "two neurons a lane": (5, 50, 1),
    "several warps": (8, 500, 1),
    "a second layer of 5": (8, 250, 5, 1),
    "a second layer of 10": (3, 40, 10, 1),
    "a second layer of 25": (7, 130, 25, 1),
    "many inputs": (9, 70, 1),
    "shared memory": (4, 33, 3, 40, 1),
    "raised shared memory": (3, 150, 40, 1),
    "device memory": (3, 270, 35, 1),
}


def train(widths, bipolar, epochs):
    """Two networks' inputs, and the results of training them."""
    random, size = np.random.default_rng(0), 2 ** widths[0]
    parameters = sum((inputs + 1) * neurons for inputs, neurons in pairwise(widths))
    weights = random.uniform(-0.5, 0.5, (2, parameters)).astype(np.float32)
    data = [random.integers(2, size=(2, size), dtype=np.uint8)]
    data += [random.integers(size, size=(2, rows), dtype=np.int32) for rows in (5, 3)]
    results = [weights.copy(), np.zeros(2, np.int32), np.zeros(2, "f4"), np.zeros((2, size), "f4")]
    kernels.select("cuda").kernels.train_networks(
        np.int32(widths), results[0], *data, epochs, 0.2, 0.3, bipolar, *results[1:], np.uint8([0])
    )
    return [weights, *data], results


@pytest.mark.parametrize("bipolar", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_weight_follows_the_plain_trainer(gpu, shape, bipolar):
    inputs, results = train(SHAPES[shape], bipolar, epochs=4)
    for network, own in enumerate(zip(*inputs, strict=True)):
        settings = {"epochs": 4, "rate": 0.2, "momentum": 0.3, "bipolar": bipolar}
        expected = reference.train(SHAPES[shape], *own, **settings)
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_allclose(ours[network], theirs, rtol=0, atol=2e-5)


@pytest.mark.parametrize("widths", [(4, 70, 3, 1), (4, 5, 3, 2, 1)], ids=str)
def test_how_the_epochs_fall_into_launches_changes_nothing(gpu, monkeypatch, widths):
    results = []
    for seconds in (0, 1000):
        monkeypatch.setattr("pylann.kernels.cuda.launches._LAUNCH_SECONDS", seconds)
        results.append(train(widths, False, epochs=12)[1])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_sweeps_mean_accuracy_is_within_its_standard_error_of_the_cpus(gpu):
    functions, options = (
        boolean.symmetric_functions(5)[::3],
        {"repeats": 1, "epochs": 25, "rate": 1},
    )
    ours, theirs = (
        boolean.sweep(functions, [(5,), (9, 3)], backend=backend, **options).generalization[..., 0]
        for backend in ("cuda", "auto")
    )
    standard_errors = theirs.std(axis=1) / np.sqrt(len(functions))
    assert (abs(ours.mean(axis=1) - theirs.mean(axis=1)) < standard_errors).all()
