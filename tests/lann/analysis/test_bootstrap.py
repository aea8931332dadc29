import pickle

import numpy as np
import pytest

import pylann
from pylann import PylannError
from pylann.experiments.moons import moons_network, two_moons
from tests.networks import random_network, random_rows

NETWORK, X = random_network((4, 40, 40, 3)), random_rows(400, 4)


@pytest.mark.parametrize("method", ["tangent", "fitted"])
def test_the_standard_error_is_that_of_builds_on_new_data(method):
    options = {"tolerance": 0.03, "method": method, "threads": 1}
    others = [pylann.complexity(NETWORK, random_rows(400, 4, s), **options) for s in range(25)]
    found = pylann.bootstrap(NETWORK, X, resamples=30, **options)
    assert found.complexity == pylann.complexity(NETWORK, X, **options)
    assert 0.55 < found.standard_error / np.std(others, ddof=1) < 1.8


def test_the_interval_is_students():
    found = pylann.bootstrap(NETWORK, X, 0.2, resamples=5)
    reach = 2.7764 * np.std(found.samples, ddof=1)  # t with 4 degrees of freedom, from a table
    assert reach > 0
    assert found.interval == pytest.approx((found.complexity - reach, found.complexity + reach))
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


def test_the_seed_alone_decides_the_draws():
    def samples(data, **options):
        return pylann.bootstrap(NETWORK, data, 0.05, 3, **options).samples.tolist()

    assert samples(X, threads=1) == samples(iter(np.split(X, 8)), threads=3) != samples(X, seed=1)


def test_a_model_that_must_be_told_its_activation_and_a_budget():
    state = {f"{i}.weight": matrix for i, matrix in enumerate(NETWORK.weights)}
    found = pylann.bootstrap(state, X, resamples=3, activation="tanh", breakpoints=50)
    assert found.lann.breakpoints == 50
    assert found.samples == pytest.approx(found.complexity, rel=0.05)


def test_tokens_are_resampled_by_row_however_they_are_batched():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn, tokens = torch.nn, torch.randint(200, (40, 3))
    model = nn.Sequential(nn.Embedding(200, 8), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2))
    forms = tokens, list(tokens.split(20)), torch.utils.data.TensorDataset(tokens)
    found, *others = (pylann.bootstrap(model, data, 0.001, resamples=5) for data in forms)
    assert found.complexity is None
    assert found.interval[0] < found.lann.breakpoints < found.interval[1]
    for other in others:
        assert other.samples == pytest.approx(found.samples, rel=0.1)


def test_batches_whose_parts_differ_in_length_are_resampled_whole():
    torch = pytest.importorskip("torch")

    class Pairs(torch.nn.Linear):
        def forward(self, x, context):
            return super().forward(torch.tanh(x + context.mean()))

    torch.manual_seed(0)
    model, batches = Pairs(4, 1), [(torch.randn(3, 4), torch.randn(7)) for _ in range(8)]
    assert pylann.bootstrap(model, batches, 0.002, resamples=4).standard_error > 0
    with pytest.raises(PylannError, match="batch by batch"):
        pylann.bootstrap(model, batches[:7], 0.01)


def test_an_error_that_dips_gets_whole_builds():
    x, random = two_moons()[0], np.random.default_rng(0)
    draws = [x[np.sort(random.integers(1000, size=1000))] for _ in range(3)]
    expected = [pylann.complexity(moons_network(), rows, 0.1, method="fitted") for rows in draws]
    found = pylann.bootstrap(moons_network(), x, 0.1, 3, method="fitted")
    assert found.samples == pytest.approx(expected)


def test_one_resample_is_too_few():
    with pytest.raises(PylannError, match="resamples must be"):
        pylann.bootstrap(NETWORK, X, 0.1, resamples=1)
