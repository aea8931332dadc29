"""The screened search stops where measuring every step would."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pylann
from pylann import Network
from pylann.lann.forward.error import ErrorEvaluator
from pylann.lann.stopping.screen import Screen, new_candidates, not_ruled_out
from tests.lann.building import before_the_stop
from tests.networks import random_network, random_rows


@pytest.fixture
def passes(monkeypatch):
    """A list that gets an entry for each pass over all rows."""
    measure, calls = ErrorEvaluator.measure_each, []
    monkeypatch.setattr(
        ErrorEvaluator, "measure_each", lambda *given: calls.append(1) or measure(*given)
    )
    return calls


def sorted_by_class(network, x):
    return x[np.argsort(network(x).argmax(axis=1), kind="stable")]


def with_extreme_rows(count, factor):
    def spoil(network, x):
        x[np.random.default_rng(2).choice(len(x), count, replace=False)] *= factor
        return x

    return spoil


DATA = {
    "plain": lambda network, x: x,
    "sorted by class": sorted_by_class,
    "one extreme row": with_extreme_rows(1, 1e6),
    "a few extreme rows": with_extreme_rows(12, 3000),
    "a heavy tail": with_extreme_rows(300, 40),
    "mostly one row": lambda network, x: np.where(np.arange(len(x))[:, None] % 9, x[0], x),
}


@pytest.mark.parametrize("kind", DATA)
def test_the_default_stops_at_the_exhaustive_step(backend, kind):
    network = random_network((5, 16, 12, 3))
    x = DATA[kind](network, random_rows(20_000, 5))
    for tolerance in (0.2, 0.04):
        screened, exhaustive = (
            pylann.build(network, x, tolerance, exhaustive=flag, backend=backend)
            for flag in (False, True)
        )
        assert (screened.steps, screened.error) == (exhaustive.steps, exhaustive.error)


@given(
    hidden=st.lists(st.integers(1, 12), min_size=1, max_size=3),
    activation=st.sampled_from(["tanh", "sigmoid", "silu", "softplus"]),
    rows=st.sampled_from([2, 90, 1500, 9000]),
    seed=st.integers(0, 1000),
    place=st.floats(0, 1),
)
def test_a_tolerance_that_a_step_just_meets_is_not_passed(hidden, activation, rows, seed, place):
    network, x = random_network((3, *hidden, 2), activation, seed=seed), random_rows(rows, 3)
    with before_the_stop(network, x) as (schedule, evaluator):
        steps = range(schedule.extend(60))
        errors = np.array([evaluator.measure(schedule.versions([s])).error for s in steps])
    tolerance = errors[int(place * (len(errors) - 1))]
    assert pylann.build(network, x, tolerance).steps == np.argmax(errors <= tolerance)


def test_the_rounding_of_large_outputs_does_not_move_the_stop():
    plain, x = random_network((10, 100, 1), gain=1.5), random_rows(1000, 10)
    network = plain.replaced(biases=[plain.biases[0], plain.biases[1] + np.float32(3000)])
    with before_the_stop(network, x) as (schedule, evaluator):
        assert evaluator.f.dtype == np.float32
        steps = range(schedule.extend(2500))
        errors = np.array([evaluator.measure(schedule.versions([s])).error for s in steps])
    for tolerance in np.minimum.accumulate(errors)[1300::100]:
        assert pylann.build(network, x, tolerance).steps == np.argmax(errors <= tolerance)


def test_a_tolerance_below_the_rounding_takes_few_passes(passes):
    network, x = random_network((10, 100, 100, 3), "relu"), random_rows(2000, 10)
    lann = pylann.build(network, x, 1e-8, method="fitted", neurons_per_step=1)
    assert lann.error == 0
    assert 0 < len(passes) < lann.steps / 5


def test_bad_rows_where_a_fixed_seed_would_look_first_do_not_move_the_stop():
    network, x = random_network((3, 8, 2)), random_rows(5000, 3) / 20
    x[np.random.default_rng(0).integers(len(x), size=16)] *= 100
    with before_the_stop(network, x) as (schedule, evaluator):
        schedule.extend(11)
        errors = [evaluator.measure(schedule.versions([s])).error for s in range(11)]
    for tolerance in errors:
        assert pylann.build(network, x, tolerance).steps == np.argmax(np.array(errors) <= tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_seed_follows_every_row_and_their_order_but_not_threads_or_memory(backend, dtype):
    # The two outputs cancel in a plain sum.
    weights = [np.array(w, dtype) for w in ([[1], [2]], [[1, 2], [-1, -2]])]
    network, x = Network(weights, [None, None], "tanh"), random_rows(1100, 1, dtype=dtype)

    def seed(rows, **options):
        with before_the_stop(network, rows, backend=backend, **options) as (_, evaluator):
            return evaluator.seed()

    assert seed(x, threads=1) == seed(x, threads=3) == seed(x, memory=2**20)
    swapped, changed = x.copy(), x.copy()
    swapped[[701, 702]], changed[-1] = x[[702, 701]], 0
    assert len({seed(x), seed(swapped), seed(changed)}) == 3


def test_the_rows_drawn_do_not_depend_on_the_threads():
    network, x = random_network((2, 4, 1)), random_rows(200_000, 2)

    def estimate(threads):
        with before_the_stop(network, x, threads=threads, memory=2**24) as (schedule, evaluator):
            screen = Screen(schedule, evaluator, 0.1)
            screen.measure([0])
            return screen.test(new_candidates(0, 1), 64)["estimate"]

    assert estimate(1) == estimate(3)


@pytest.mark.parametrize("kind", ["plain", "a few extreme rows"])
def test_few_steps_are_measured_on_all_rows(passes, kind):
    network = random_network((5, 40, 40, 6))
    lann = pylann.build(network, DATA[kind](network, random_rows(30_000, 5)), 0.05)
    assert 0 < len(passes) < lann.steps / 20


@pytest.mark.parametrize(("paired", "memory"), [(False, 2**29), (True, 2**29), (True, 2**20)])
def test_a_step_at_the_tolerance_is_dropped_no_more_often_than_the_risk(paired, memory):
    network = random_network((5, 16, 1))
    x = DATA["a heavy tail"](network, random_rows(9001, 5))
    with before_the_stop(network, x, memory=memory) as (schedule, evaluator):
        schedule.extend(70)
        error = evaluator.measure(schedule.versions([60])).error

        def share_dropped(tolerance):
            screen, dropped = Screen(schedule, evaluator, tolerance), 0
            if paired:
                screen.measure([50])
            for _ in range(100):
                tested = screen.test(screen.test(new_candidates(60, 61), 32), 500)
                dropped += not len(not_ruled_out(tested, risk=0.1))
            return dropped / 100

        screen = Screen(schedule, evaluator, error)
        screen.measure([50])
        (tested,) = screen.test(new_candidates(60, 61), 100_000)
        assert abs(tested["estimate"] - error) < min(4 * tested["standard_error"], 0.03 * error)
        assert share_dropped(error) <= 0.1
        assert share_dropped(error / 3) >= 0.9


@pytest.mark.parametrize(("activation", "tolerance"), [("relu", 1e-9), ("tanh", 1e39)])
def test_a_tolerance_outside_the_floats_range_is_met_at_the_start(activation, tolerance):
    network = random_network((4, 300, 300, 3) if activation == "relu" else (4, 3, 1), activation)
    assert pylann.build(network, random_rows(3000, 4), tolerance).steps == 0


@pytest.mark.parametrize("steps", [[0, 1, 2], [7, 7, 7], list(range(5, 90, 4))])
def test_versions_measured_together_have_their_own_errors(backend, steps):
    network, x = random_network((3, 120, 9, 2)), random_rows(300, 3)
    with before_the_stop(network, x, backend=backend) as (schedule, evaluator):
        schedule.extend(90)
        together = evaluator.row_errors(schedule.versions(steps), np.arange(300)).mean(axis=1)
        alone = [evaluator.measure(schedule.versions([step])).error for step in steps]
    np.testing.assert_allclose(together, alone, rtol=1e-5)
