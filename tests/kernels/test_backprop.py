import threading
import time
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pylann import kernels
from tests import reference_backprop as reference


def make_batch(widths, networks, rows=None, scale=0.5, seed=0):
    random = np.random.default_rng(seed)
    size = 2 ** widths[0]
    rows = rows or min(size // 2, 24)
    parameters = sum((inputs + 1) * neurons for inputs, neurons in pairwise(widths))
    order = random.permuted(np.tile(np.arange(size, dtype=np.int32), (networks, 1)), axis=1)
    return {
        "widths": np.array(widths, np.int32),
        "weights": random.uniform(-scale, scale, (networks, parameters)).astype(np.float32),
        "tables": random.integers(0, 2, (networks, size), np.uint8),
        "training": order[:, :rows].copy(),
        "validation": order[:, rows : rows + 37].copy(),
    }


def train(backend, batch, **changes):
    networks, size = batch["tables"].shape
    arguments = batch | {
        "weights": batch["weights"].copy(),
        "epochs": 3,
        "rate": 0.05,
        "momentum": 0.3,
        "bipolar": False,
        "best_epoch": np.zeros(networks, np.int32),
        "train_error": np.zeros(networks, np.float32),
        "outputs": np.zeros((networks, size), np.float32),
        "stop": np.zeros(1, np.uint8),
    }
    kernels.select(backend).kernels.train_networks(**arguments | changes)
    return [arguments[name] for name in ("weights", "best_epoch", "train_error", "outputs")]


def assert_follows_reference(backend, batch, tolerance=5e-6, **changes):
    settings = {"epochs": 3, "rate": 0.05, "momentum": 0.3, "bipolar": False} | changes
    widths, *arrays = batch.values()
    found = train(backend, batch, **settings)
    for network, inputs in enumerate(zip(*arrays, strict=True)):
        expected = reference.train(widths, *inputs, **settings)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours[network], theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize("bipolar", [False, True])
@pytest.mark.parametrize(
    "widths",
    [(8, 5, 1), (8, 50, 1), (8, 250, 10, 1), (5, 3, 37, 1), (6, 17, 9, 33, 1), (12, 16, 1)],
    ids=str,
)
def test_every_weight_follows_the_plain_trainer(backend, widths, bipolar):
    assert_follows_reference(backend, make_batch(widths, 3), bipolar=bipolar)


@given(
    inputs=st.integers(1, 6),
    hidden=st.lists(st.integers(1, 70), min_size=1, max_size=3),
    rows=st.integers(1, 9),
    momentum=st.sampled_from([0, 0.3, 0.9]),
    bipolar=st.booleans(),
)
def test_any_shape_follows_the_plain_trainer(backend, inputs, hidden, rows, momentum, bipolar):
    # With few rows, some inputs are never 1, and others only in the first or the last row.
    batch = make_batch((inputs, *hidden, 1), 1, min(rows, 2**inputs - 1))
    assert_follows_reference(backend, batch, momentum=momentum, bipolar=bipolar)


@pytest.mark.parametrize("rows", [1, 2, 4, 5, 16, 17, 32, 33, 70])
def test_a_wide_network_is_scored_on_any_number_of_rows(backend, rows):
    batch = make_batch((7, 60, 3, 1), 1, rows)
    assert_follows_reference(backend, batch, epochs=1, bipolar=rows % 4 == 2)


@pytest.mark.parametrize("width", [12, 60])
def test_the_best_epoch_is_kept_while_training_goes_on(backend, width):
    batch = make_batch((6, width, 1), 4)
    assert ((train(backend, batch, epochs=40, rate=0.5)[1] - 1) % 39 > 0).any()
    assert_follows_reference(backend, batch, 5e-5, epochs=40, rate=0.5)


@pytest.mark.parametrize("width", [9, 50])
def test_saturated_neurons_stay_finite_and_right(backend, width):
    assert_follows_reference(backend, make_batch((6, width, 1), 2, scale=300), 2e-3, epochs=1)


@pytest.mark.parametrize("width", [3, 70])
def test_a_tie_goes_to_the_first_epoch(backend, width):
    assert train(backend, make_batch((4, width, 1), 2), rate=1e-20)[1].tolist() == [1, 1]


def test_one_step_is_torchs_gradient(backend):
    torch = pytest.importorskip("torch")
    widths = (5, 7, 4, 1)
    batch = make_batch(widths, 1, rows=1, scale=1)
    flat = torch.tensor(batch["weights"][0], dtype=torch.float64, requires_grad=True)
    row = batch["training"][0, 0]
    signal = torch.tensor(reference.all_inputs(5)[row])
    for layer, neurons in zip(flat.split([42, 32, 5]), widths[1:], strict=True):
        layer = layer.reshape(neurons, -1)
        signal = torch.sigmoid(layer[:, :-1] @ signal + layer[:, -1])
    ((signal - int(batch["tables"][0, row])) ** 2 / 2).sum().backward()
    moved = train(backend, batch, epochs=1, rate=100.0)[0] - batch["weights"]
    np.testing.assert_allclose(moved[0] / -100, flat.grad, rtol=1e-5, atol=1e-8)


def test_the_logistic_is_accurate_everywhere(backend):
    # With no learning and a silent hidden neuron, the output is the logistic of its bias.
    z = np.linspace(-120, 120, 601, dtype=np.float32) ** 3 / 120**2
    batch = make_batch((1, 1, 1), len(z))
    batch["weights"][:] = 0
    batch["weights"][:, -1] = z
    outputs = train(backend, batch, epochs=1, rate=0.0)[3][:, 0]
    np.testing.assert_allclose(outputs, 1 / (1 + np.exp(-z.astype(float))), rtol=0, atol=2.5e-7)


@pytest.mark.parametrize("hidden", [(1,), (5,), (15,), (38,), (22, 3), (6, 7, 5), (60, 4)], ids=str)
def test_a_network_does_not_depend_on_its_neighbours(backend, hidden):
    # The size of a batch decides how many lanes a narrow network takes.
    batch, settings = make_batch((6, *hidden, 1), 19), {"epochs": 2, "rate": 2}
    together = train(backend, batch, **settings)
    for first, end in pairwise([0, 1, 3, 6, 11, 19]):
        few = {name: a if name == "widths" else a[first:end] for name, a in batch.items()}
        for ours, theirs in zip(train(backend, few, **settings), together, strict=True):
            np.testing.assert_array_equal(ours, theirs[first:end])


@pytest.mark.parametrize("width", [5, 50])
def test_the_stop_flag_ends_a_run_of_hours(backend, width):
    batch, stop = make_batch((8, width, 1), 2), np.zeros(1, np.uint8)
    worker = threading.Thread(
        target=train, args=(backend, batch), kwargs={"epochs": 10**9, "stop": stop}, daemon=True
    )
    worker.start()
    time.sleep(0.05)
    assert worker.is_alive()
    stop[0] = 1
    worker.join(60)
    assert not worker.is_alive()


def test_subnormal_numbers_work_again_after_training(backend):
    train(backend, make_batch((4, 3, 1), 1))
    assert (np.float32([1e-38]) / np.float32(4)).view(np.int32) != 0


@pytest.mark.skipif(not kernels.instruction_sets(), reason="needs the C++ kernels")
@pytest.mark.parametrize(
    "changes",
    [
        {"widths": np.array([4, 1], np.int32)},
        {"widths": np.array([4, -3, 1], np.int32)},
        {"widths": np.array([40, 3, 1], np.int32)},
        {"widths": np.array([4, 4, 1], np.int32)},
        {"widths": np.array([], np.int32)},
        {"training": np.full((2, 4), 16, np.int32)},
        {"validation": np.full((2, 4), -1, np.int32)},
        {"training": np.zeros((2, 0), np.int32)},
        {"tables": np.zeros((1, 16), np.uint8)},
        {"outputs": np.zeros((2, 15), np.float32)},
        {"best_epoch": np.zeros(1, np.int32)},
        {"train_error": np.zeros(2)},
        {"stop": np.zeros(0, np.uint8)},
        {"epochs": 0},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_the_binding_refuses_what_does_not_fit(changes):
    with pytest.raises((ValueError, TypeError)):
        train("cpp", make_batch((4, 3, 1), 2), **changes)
