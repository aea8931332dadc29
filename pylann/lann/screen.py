"""Showing from a sample of rows that a step's error is above the tolerance.

Each step has a gambler, who bets on random rows that its error is too high. If it is not, no
bet has a positive expectation, and by Ville's inequality her wealth ever reaches 1/α with
probability at most α. That holds for any distribution of errors, however heavy its tail.
"""

import math
from dataclasses import dataclass

import numpy as np

from pylann.lann.meter import Measurement, Meter
from pylann.lann.schedule import Schedule

# A bet is (cap, stake): the most of a row's error, in tolerances, that the reference step explains,
# and the share of wealth put on each row. A low cap wins fast on steps far above the tolerance;
# a high cap and a small stake cope with noise. The gambler divides her wealth among all of them.
_CAPS = (1.4, 3.0)
_BETS = ((0, 0.95), (0, 0.5), (1, 0.9), (1, 0.3), (1, 0.06))
_PORTFOLIO = np.log([0.35, 0.2, 0.25, 0.12, 0.08])

# A row is an outlier if it alone uses up this share of the error that all rows may have.
_OUTLIER_SHARE = 1 / 2000
_MOST_OUTLIERS = 128


@dataclass(frozen=True, eq=False)
class Reference:
    """A step whose error is known on all rows.

    Nearby steps err on the same rows, so their difference from it needs a far smaller sample.

    Attributes:
        outliers: its worst rows, which are always evaluated and never sampled.
        capped_means: for each cap, the sum of its capped errors on the other rows, over all rows.
    """

    step: int
    outliers: np.ndarray
    capped_means: np.ndarray


# Steps under test, in ascending order. `seen` counts the rows that each has been tested on.
_CANDIDATE = np.dtype(
    [
        ("step", np.int64),
        ("seen", np.int64),
        ("estimate", np.float64),
        ("standard_error", np.float64),
        ("log_wealth", np.float64, len(_BETS)),
    ]
)


def new_candidates(first: int, end: int) -> np.ndarray:
    """These steps, with nothing known of them yet."""
    candidates = np.zeros(end - first, _CANDIDATE)
    candidates["step"] = np.arange(first, end)
    candidates["standard_error"] = np.inf
    candidates["log_wealth"] = _PORTFOLIO
    return candidates


def rebalance(candidates: np.ndarray) -> None:
    """Divide the wealth afresh among the bets, since a new reference changes the odds."""
    candidates["log_wealth"] = _total_wealth(candidates)[:, np.newaxis] + _PORTFOLIO


def not_ruled_out(candidates: np.ndarray, risk: float) -> np.ndarray:
    """Over all its tests, a step within the tolerance is lost here with probability ≤ `risk`."""
    # NaN comes of an overflow in that step's outputs, which is far from within.
    return candidates[_total_wealth(candidates) < -math.log(risk)]


def _total_wealth(candidates: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.logaddexp.reduce(candidates["log_wealth"], axis=1)


class Screen:
    """Drops candidates on seeded samples of rows, and measures those that remain."""

    def __init__(self, schedule: Schedule, meter: Meter, tolerance: float) -> None:
        self._schedule, self._meter, self._tolerance = schedule, meter, tolerance
        self._random = np.random.default_rng(0)
        self.reference: Reference | None = None

    def test(self, candidates: np.ndarray, rows: int) -> np.ndarray:
        """The candidates after bets on `rows` more rows, with estimates from those rows alone."""
        sample = np.sort(self._random.integers(self._meter.rows, size=rows))
        tested = candidates.copy()
        with np.errstate(all="ignore"):
            draws, least = self._draws(tested["step"], sample)
            # Scaled so that the least possible draw loses no more than the stake.
            room = np.maximum(self._tolerance - least, 0.01 * self._tolerance)
            gains = ((draws - self._tolerance) / room).astype(np.float32, copy=False)
            for bet, (cap, stake) in enumerate(_BETS):
                growth = np.log(1 + stake * gains[min(cap, len(gains) - 1)])
                tested["log_wealth"][:, bet] += growth.sum(axis=1)
            tested["estimate"] = draws[-1].mean(axis=1)
            tested["standard_error"] = draws[-1].std(axis=1) / math.sqrt(rows)
        tested["seen"] += rows
        return tested

    def measure(self, step: int) -> Measurement:
        """Measure a step on all rows, and make it the reference."""
        caps, rows = np.multiply(_CAPS, self._tolerance), self._meter.rows
        threshold = max(4 * caps[-1], _OUTLIER_SHARE * rows * self._tolerance)
        capped_sums: list[np.ndarray] = []
        worst: list[tuple[float, int]] = []

        def visit(chunk: slice, errors: np.ndarray) -> None:
            capped_sums.append(np.fmin(errors, caps[:, np.newaxis]).sum(axis=1))
            high = np.flatnonzero(errors > threshold)
            if len(high) <= _MOST_OUTLIERS and len(worst) < 64 * _MOST_OUTLIERS:
                worst.extend(zip(errors[high].tolist(), (chunk.start + high).tolist(), strict=True))

        measurement = self._meter.measure(self._schedule.versions([step]), visit)
        outliers = np.array([row for _, row in sorted(worst)[-_MOST_OUTLIERS:]], np.int64)
        capped_means = (np.sum(capped_sums, axis=0) - caps * len(outliers)) / rows
        self.reference = Reference(step, outliers, capped_means)
        return measurement

    def _draws(self, steps: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(caps, steps, rows): unbiased estimates of each step's error; and their floor."""
        reference, meter = self.reference, self._meter
        if reference is None:
            errors = meter.row_errors(self._schedule.versions(steps), sample)
            return errors[np.newaxis], np.zeros(1, errors.dtype)
        place = int(np.searchsorted(steps, reference.step))
        versions = self._schedule.versions(np.insert(steps, place, reference.step))
        errors = meter.row_errors(versions, np.concatenate([sample, reference.outliers]))
        caps = np.multiply(_CAPS, self._tolerance).astype(errors.dtype).reshape(-1, 1, 1)
        control = np.fmin(errors[place, : len(sample)], caps)
        sampled, on_outliers = np.hsplit(np.delete(errors, place, axis=0), [len(sample)])
        known = reference.capped_means.astype(errors.dtype).reshape(-1, 1, 1)
        known = known + on_outliers.sum(axis=1, keepdims=True) / meter.rows
        differences = sampled - control
        differences[:, :, np.isin(sample, reference.outliers)] = 0
        return known + differences, known - caps
