from functools import reduce
from math import comb
from operator import iadd

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pylann import PylannError, boolean
from pylann.boolean import TruthTable
from tests.circuits import evaluate, random_graph, tribes, written


@pytest.mark.parametrize(("inputs", "samples"), [(1, 5), (40, 100), (150, 700)])
def test_a_circuit_is_sampled_as_its_plain_evaluation_is(tmp_path, backend, inputs, samples):
    graph = random_graph(inputs, 90, 2, window=20)
    circuits = boolean.read(written(tmp_path, graph))
    settings = {"exact": False, "samples": samples, "seed": 3, "backend": backend}
    measured = boolean.complexity(circuits, **settings, threads=1)
    assert measured == boolean.complexity(circuits, **settings, threads=3)
    assert_allclose(boolean.activities(circuits, **settings).mean(axis=1), measured.c1)
    words = np.random.PCG64(3).random_raw((-(-samples // 64), inputs)).T.copy()
    rows = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little").T[:samples]
    neighbours = (rows[:, None] ^ np.eye(inputs, dtype=np.uint8)).reshape(-1, inputs)
    differ = evaluate(graph, neighbours).reshape(2, samples, -1) != evaluate(graph, rows)[..., None]
    s = differ.sum(axis=2)
    assert_array_equal(measured.differing_pairs, [s.sum(axis=1), (s * (inputs - s)).sum(axis=1)])


def test_a_function_and_its_circuit_get_the_same_samples():
    def function(x):
        return x.reshape(len(x), -1, 3).all(axis=2).any(axis=1)

    settings = {"samples": 13_000, "seed": 1}
    estimated = boolean.estimate(function, 36, **settings)
    measured = boolean.complexity(boolean.formula(tribes(36)), **settings)
    assert estimated == measured != boolean.estimate(function, 36, samples=13_000)
    assert estimated.c2_error == pytest.approx(measured.c2_error)


def coverage(draws, name, value):
    return np.mean(
        [abs(getattr(d, name) - value) <= 1.96 * getattr(d, f"{name}_error") for d in draws]
    )


def test_intervals_cover_the_exact_value_as_often_as_they_claim():
    f = boolean.formula(tribes(18))
    truth = boolean.complexity(f)
    draws = [boolean.complexity(f, exact=False, samples=4000, seed=seed) for seed in range(400)]
    for name in "c1", "c2", "total":
        assert 0.92 <= coverage(draws, name, getattr(truth, name)) <= 0.98
    shares = [boolean.activities(f, exact=False, samples=1000, seed=seed) for seed in range(100)]
    assert 0.93 <= np.mean([abs(a - truth.c1) <= 1.96 * a.error for a in shares]) <= 0.97


def test_intervals_cover_the_exact_value_with_dont_cares(tmp_path):
    random = np.random.default_rng(0)
    rows = [
        f"{''.join(random.permutation(list('0011------')))}{'-' * 30} {'1-'[i % 2]}"
        for i in range(24)
    ]
    (tmp_path / "t.pla").write_text("\n".join([".i 40", ".o 1", *rows]))
    (f,) = boolean.read(tmp_path / "t.pla")
    truth, influences = boolean.complexity(f), boolean.activities(f)
    assert truth.known_pairs[0] < 0.7 * (40 << 39)
    draws = [boolean.complexity(f, exact=False, samples=2000, seed=seed) for seed in range(200)]
    for name in "c1", "c2", "total":
        assert 0.91 <= coverage(draws, name, getattr(truth, name)) <= 0.99
    shares = boolean.activities(f, exact=False, samples=50_000)
    assert (abs(shares - influences) <= 4 * shares.error).all()
    assert not shares.error[10:].any()


@pytest.mark.parametrize("inputs", [8, 10, 12, 40])
def test_an_event_that_is_rarely_seen_stays_within_the_error(inputs):
    f = boolean.formula(" & ".join(f"x{i}" for i in range(inputs)))
    draws = [boolean.complexity(f, exact=False, samples=1000, seed=seed) for seed in range(100)]
    for name in "c1", "c2":
        assert coverage(draws, name, 2.0 ** (1 - inputs)) >= 0.92
    assert boolean.activities(f, exact=False, samples=1000).error.min() > 0


def test_the_estimate_of_a_wide_majority_is_within_its_error():
    measured = boolean.estimate(lambda x: x.sum(axis=1) > 100, 201, samples=2000)
    assert abs(measured.c1 - comb(200, 100) / 2**200) < 3 * measured.c1_error < 0.02
    assert "exact=False" in repr(measured)


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x: ~x[:, 1], "1010"),
        (lambda x: ~x[:, 0] | x[:, 1], "1101"),
        (lambda x: (~x).all(axis=1), "1000"),
        (lambda x: (~x).sum(axis=1) > 0, "1110"),
        (lambda x: ~(x.sum(axis=1) > 1), "1110"),
        (lambda x: x[:, :1], "0011"),
        (lambda x: ~(x[:, 0] * x[:, 1]), "1110"),
        (lambda x: np.invert(x).any(axis=1), "1110"),
        (lambda x: (~np.stack([x[:, 0], x[:, 1]])).any(axis=0), "1110"),
        (lambda x: ~(2 * x[:, 0] - 1) == 0, "1100"),
        (lambda x: sum([x[:, 0]] * 200) > 150, "0011"),
        (lambda x: np.einsum("ij->i", x, dtype=np.int8) % 2, "0110"),
        (lambda x: (x[:, 1] << 9) > 0, "0101"),
        (lambda x: x @ np.array([100, 100], np.int8) > 150, "0001"),
        (lambda x: x.dot(np.array([100, 100], np.int8)) > 150, "0001"),
        (lambda x: np.einsum("ij->i", np.tile(x, 100)) > 150, "0001"),
    ],
)
def test_a_function_may_be_written_as_people_do(function, values):
    assert TruthTable.from_function(function, 2) == TruthTable(values)


@pytest.mark.parametrize("ending", ["Sigmoid", "Tanh", "two classes", "logits"])
def test_a_torch_module_is_read_by_its_ending_and_left_as_it_was(ending):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 2 if ending == "two classes" else 1).double()
    with torch.no_grad():
        layer.weight[:], layer.bias[:] = 0, 0
        layer.weight[-1], layer.bias[-1] = 0.1, -0.15
    module = torch.nn.Sequential(
        torch.nn.Dropout(), layer, getattr(torch.nn, ending, torch.nn.Identity)()
    )
    threshold = 0 if ending == "logits" else None
    assert TruthTable.from_function(module, 3, threshold) == TruthTable("00010111")
    assert boolean.estimate(module, 3, threshold=threshold).c1 == pytest.approx(0.5, abs=0.02)
    assert module[0].training
    with pytest.raises(PylannError, match="rows of 4 inputs"):
        boolean.estimate(module, 4)
    if ending == "logits":
        with pytest.raises(PylannError, match="threshold=0 for logits"):
            boolean.estimate(module, 3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: boolean.estimate("a & b", 2), "boolean.formula"),
        (lambda: boolean.estimate(lambda x: x, 2), "one value for each"),
        (lambda: boolean.estimate(lambda x: x[:, 0], 0), "inputs"),
        (lambda: boolean.estimate(lambda x: x[:, 0] * np.nan, 2, threshold=0), "nan"),
        (lambda: boolean.estimate(lambda x: ~(x.sum(axis=1) % 2), 2), "== 0"),
        (lambda: boolean.estimate(lambda x: reduce(iadd, x.T.copy()) > 150, 300), "overflows"),
        (lambda: boolean.sbox(np.ma.array([1, 2], mask=[0, 1])), "whole numbers"),
        (lambda: boolean.complexity(boolean.formula("a"), samples=0), "samples"),
        (lambda: boolean.complexity(boolean.formula("a"), seed=-1), "seed"),
        (lambda: boolean.complexity(boolean.formula("a"), exact="no"), "exact"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(PylannError, match=cause):
        call()
