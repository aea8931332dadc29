"""The whole screened search, on tables of errors whose first step within 1 is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from pylann import ToleranceNotReached
from pylann.lann.forward.comparison import Costs
from pylann.lann.forward.error import Measurement
from pylann.lann.stopping import choice
from pylann.lann.stopping import search as stopping
from pylann.lann.stopping.screen import Screen

ROWS = 1000


class Table:
    """Both the schedule and the evaluator of (steps, rows) errors."""

    batch, costs = 64, Costs(first=10, further=4, call=100)
    f = SimpleNamespace(
        batches=SimpleNamespace(memory=2**29, size=ROWS), network=SimpleNamespace(widths=(1, 1, 1))
    )

    def __init__(self, errors, seed=0):
        self.errors, self.rows, self.seed = errors, errors.shape[1], lambda: seed

    def rounding(self):
        return 0.0

    def extend(self, steps):
        return min(steps, len(self.errors))

    def versions(self, steps):
        return np.asarray(steps)

    def row_errors(self, steps, rows):
        return self.errors[np.ix_(steps, rows)]

    def measure_each(self, steps, visit):
        visit(slice(0, self.rows), self.errors[steps])
        return list(self.errors[steps].mean(axis=1)), self.errors[steps].max()

    def measure(self, steps):
        return Measurement(self.errors[steps].mean(), self.errors[steps].max())

    def stop(self):
        return stopping.screened_stop(self, self, 1.0, lambda steps: None)[0]


def uneven(mean, bad_rows, seed):
    """One step's errors, all of them in a few rows."""
    bad = np.random.default_rng(seed).permutation(ROWS) < bad_rows
    return bad * mean * ROWS / bad_rows


def misleading(decoys):
    """Steps that look within on a sample and are not, the stop, and steps well within."""
    steps = [uneven(1.5, 4, seed) for seed in range(decoys)]
    return np.array([*steps, uneven(1, 900, decoys), *np.full((5, ROWS), 0.5)])


@pytest.mark.parametrize("decoys", [3, 30])
def test_the_stop_is_passed_no_more_often_than_the_risk(monkeypatch, decoys):
    monkeypatch.setattr(stopping, "RISK", 0.2)
    # The longer it samples, the more chances the search has to go wrong.
    monkeypatch.setattr(choice, "_TESTS_FOR_ALL", 0)
    monkeypatch.setattr(choice, "_TESTS_FOR_NEAREST", 0)
    errors = misleading(decoys)
    stops = np.array([Table(errors, seed).stop() for seed in range(200)])
    assert stops.min() == decoys
    assert 0 < np.mean(stops > decoys) <= 0.2


def test_a_step_that_a_walk_cuts_off_keeps_its_wealth(monkeypatch):
    test, wealth = Screen.test, {}

    def checked(screen, candidates, rows):
        tested = test(screen, candidates, rows)
        for before, after in zip(candidates, tested, strict=True):
            held = np.exp(before["log_wealth"]).sum()
            assert held == pytest.approx(wealth.get(before["step"], 1), rel=1e-6, abs=0)
            wealth[before["step"]] = np.exp(after["log_wealth"]).sum()
        return tested

    monkeypatch.setattr(Screen, "test", checked)
    assert Table(misleading(30)).stop() == 30


def test_the_only_step_within_is_found_though_samples_rule_it_out(monkeypatch):
    monkeypatch.setattr(stopping, "RISK", 0.9)
    errors = np.full((100, ROWS), 3.0)
    errors[41] = uneven(1, 500, 0)
    assert {Table(errors, seed).stop() for seed in range(40)} == {41}


def test_a_failure_says_whether_it_rests_on_samples(monkeypatch):
    table = Table(np.full((100, ROWS), 3.0))
    with pytest.raises(ToleranceNotReached, match="least error reached is 3,") as proved:
        table.stop()
    assert "samples" not in str(proved.value)
    monkeypatch.setattr(stopping, "_PROOF_WORK", 1000)
    with pytest.raises(ToleranceNotReached, match=r"once in 10,000 builds; exhaustive=True"):
        table.stop()
