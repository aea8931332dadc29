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

# The shares of her wealth that a gambler stakes on a row, and how she divides it among them.
_STAKES = np.array([0.95, 0.6, 0.2, 0.04], np.float32)
_PORTFOLIO = np.log([0.55, 0.25, 0.15, 0.05])

# In tolerances: the most of a row's error that the reference step explains.
_CAP = 2.5
# A row is an outlier if it alone uses up this share of the error that all rows may have.
_OUTLIER_SHARE = 1 / 2000
_MOST_OUTLIERS = 128


@dataclass(frozen=True, eq=False)
class Reference:
    """A step whose error is known on all rows.

    Nearby steps err on the same rows, so their difference from it needs a far smaller sample.

    Attributes:
        outliers: its worst rows, which are always evaluated and never sampled.
        capped_mean: its errors on the other rows, each capped, summed, over the number of all rows.
    """

    step: int
    outliers: np.ndarray
    capped_mean: float


@dataclass(eq=False)
class Candidates:
    """Ascending steps, with each one's log wealth and its error as last estimated."""

    steps: np.ndarray
    wealth: np.ndarray
    estimates: np.ndarray
    standard_errors: np.ndarray

    @classmethod
    def of(cls, steps: np.ndarray) -> "Candidates":
        unknown = np.full(len(steps), np.inf)
        return cls(steps, np.tile(_PORTFOLIO, (len(steps), 1)), unknown, unknown)

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, which: slice | np.ndarray) -> "Candidates":
        return Candidates(*(column[which] for column in vars(self).values()))

    def __add__(self, later: "Candidates") -> "Candidates":
        columns = zip(vars(self).values(), vars(later).values(), strict=True)
        return Candidates(*map(np.concatenate, columns))

    def total_wealth(self) -> np.ndarray:
        return np.logaddexp.reduce(self.wealth, axis=1)

    def rebalance(self) -> None:
        """Divide the wealth afresh among the stakes, since a new reference changes the odds."""
        self.wealth = self.total_wealth()[:, np.newaxis] + _PORTFOLIO


class Screen:
    """Drops candidates on seeded samples of rows, and measures those that remain."""

    def __init__(self, schedule: Schedule, meter: Meter, tolerance: float) -> None:
        self._schedule, self._meter, self._tolerance = schedule, meter, tolerance
        self._random = np.random.default_rng(0)
        self.reference: Reference | None = None

    def test(self, candidates: Candidates, rows: int, risk: float) -> Candidates:
        """Bet on `rows` more rows, and return the candidates that may still be within tolerance.

        Over all tests of a step that is within, it is dropped with probability at most `risk`.
        """
        sample = np.sort(self._random.integers(self._meter.rows, size=rows))
        with np.errstate(all="ignore"):
            draws, least = self._draws(candidates.steps, sample)
            # A gain of −1 would lose the whole stake, so it is scaled by the least possible draw.
            room = np.maximum(self._tolerance - least, 0.01 * self._tolerance)
            gains = ((draws - self._tolerance) / room).astype(np.float32)
            growth = [np.log(1 + stake * gains).sum(axis=1, dtype=float) for stake in _STAKES]
            tested = Candidates(
                candidates.steps,
                candidates.wealth + np.stack(growth, axis=1),
                draws.mean(axis=1),
                draws.std(axis=1) / math.sqrt(rows),
            )
            # NaN is an overflow in that step's outputs, which is far from within.
            return tested[tested.total_wealth() < -math.log(risk)]

    def measure(self, step: int) -> Measurement:
        """Measure a step on all rows, and make it the reference."""
        cap, rows = _CAP * self._tolerance, self._meter.rows
        threshold = max(4 * cap, _OUTLIER_SHARE * rows * self._tolerance)
        capped_sums: list[float] = []
        worst: list[tuple[float, int]] = []

        def visit(chunk: slice, errors: np.ndarray) -> None:
            capped_sums.append(np.fmin(errors, cap).sum(dtype=np.float64))
            high = np.flatnonzero(errors > threshold)
            if len(high) <= _MOST_OUTLIERS and len(worst) < 64 * _MOST_OUTLIERS:
                worst.extend(zip(errors[high].tolist(), (chunk.start + high).tolist(), strict=True))

        measurement = self._meter.measure(self._schedule.versions([step]), visit)
        outliers = np.array([row for _, row in sorted(worst)[-_MOST_OUTLIERS:]], np.int64)
        capped_mean = (math.fsum(capped_sums) - cap * len(outliers)) / rows
        self.reference = Reference(step, outliers, capped_mean)
        return measurement

    def _draws(self, steps: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Unbiased estimates of each step's error, one a sampled row, and the least they can be."""
        reference = self.reference
        if reference is None:
            errors = self._meter.row_errors(self._schedule.versions(steps), sample)
            return errors, np.zeros((1, 1), errors.dtype)
        cap, outliers = _CAP * self._tolerance, reference.outliers
        place = int(np.searchsorted(steps, reference.step))
        versions = self._schedule.versions(np.insert(steps, place, reference.step))
        errors = self._meter.row_errors(versions, np.concatenate([sample, outliers]))
        control = np.fmin(errors[place, : len(sample)], cap)
        sampled, on_outliers = np.hsplit(np.delete(errors, place, axis=0), [len(sample)])
        known = reference.capped_mean + on_outliers.sum(axis=1, keepdims=True) / self._meter.rows
        return known + np.where(np.isin(sample, outliers), 0, sampled - control), known - cap
