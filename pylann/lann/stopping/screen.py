"""Showing from a sample of rows that a step's error is above the tolerance.

Each step has a gambler, who bets on random rows that its error is too high. If it is not, no
bet has a positive expectation, and by Ville's inequality her wealth ever reaches 1/α with
probability at most α. That holds for any distribution of errors, however heavy its tail. It
needs each step to keep one wealth through the whole search, and the seed to change with the data:
under a fixed seed, some order of the rows would win every bet.

Once a step has been measured on all rows, it is the reference: rows are drawn in proportion to its
errors, and each draw is divided by its probability. Nearby steps err on the same rows, so their
draws hardly vary, and rows with extreme errors are not missed.
"""

import math
from collections.abc import Sequence

import numpy as np

from pylann.lann.forward.error import ErrorEvaluator
from pylann.lann.refine.schedule import Schedule

# The shares of her wealth that a gambler stakes on a row, and how she divides it among them.
_STAKES = (0.97, 0.6, 0.2, 0.05)
_PORTFOLIO = np.log([0.55, 0.25, 0.13, 0.07])

# In tolerances: what is added to every row's weight, so that any row can be drawn.
_LEAST_WEIGHT = 0.04
# No row weighs more than this share of the error that all rows may have together.
_GREATEST_SHARE = 1 / 16
_MOST_GROUPS = 2**21

# Steps under test, in ascending order. `seen` counts the rows behind each estimate.
_CANDIDATE = np.dtype(
    [
        ("step", np.int64),
        ("seen", np.int64),
        ("estimate", np.float64),
        ("standard_error", np.float64),
        ("is_measured", np.bool_),
        ("log_wealth", np.float64, len(_STAKES)),
    ],
    align=True,
)


def new_candidates(first: int, end: int) -> np.ndarray:
    """These steps, with nothing known of them yet."""
    candidates = np.zeros(end - first, _CANDIDATE)
    candidates["step"] = np.arange(first, end)
    candidates["standard_error"] = np.inf
    candidates["log_wealth"] = _PORTFOLIO
    return candidates


def rebalance(candidates: np.ndarray) -> None:
    """Divide the wealth afresh among the stakes, since a new reference changes the odds."""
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

    def __init__(self, schedule: Schedule, evaluator: ErrorEvaluator, tolerance: float) -> None:
        self._schedule, self._evaluator, self._tolerance = schedule, evaluator, tolerance
        self._random = np.random.default_rng(evaluator.seed())
        # Where a weight for each row would not fit in memory, neighbouring rows share one.
        # The threads have no say in this, or they would change the draws.
        groups = max(2**12, min(_MOST_GROUPS, evaluator.f.batches.memory // 256))
        self._group_rows = -(-evaluator.rows // groups)
        self._bounds: np.ndarray | None = None

    def test(self, candidates: np.ndarray, rows: int) -> np.ndarray:
        """The candidates after bets on `rows` more rows, which also improve their estimates."""
        sample, factors = self._draw(rows)
        tested = candidates.copy()
        errors = self._evaluator.row_errors(self._schedule.versions(tested["step"]), sample)
        with np.errstate(all="ignore"):
            draws = (errors * (factors / self._tolerance)).astype(np.float32)
            for bet, stake in enumerate(_STAKES):
                tested["log_wealth"][:, bet] += np.log(1 - stake + stake * draws).sum(axis=1)
            means = self._tolerance * draws.mean(axis=1, dtype=np.float64)
            variances = self._tolerance**2 * draws.var(axis=1, dtype=np.float64) / rows
            # Rows count equally, since a sample that missed the rare large errors looks precise.
            old = np.where(tested["standard_error"] < np.inf, tested["seen"], 0)
            share = old / (old + rows)
            before = np.nan_to_num(share * tested["standard_error"])
            tested["estimate"] = np.nan_to_num(share * tested["estimate"]) + (1 - share) * means
            tested["standard_error"] = np.sqrt(before**2 + (1 - share) ** 2 * variances)
        tested["seen"] = old + rows
        return tested

    def measure(self, steps: Sequence[int] | np.ndarray) -> tuple[list[float], float]:
        """`measure_each` of some steps, which together become the reference."""
        size, parts = self._group_rows, []

        def visit(batch: slice, errors: np.ndarray) -> None:
            relative = errors.mean(axis=0) / np.float64(self._tolerance)
            weights = np.fmin(relative, _GREATEST_SHARE * self._evaluator.rows) + _LEAST_WEIGHT
            groups = np.arange(batch.start, batch.stop) // size
            parts.append((batch.start, np.bincount(groups - groups[0], weights)))

        measured = self._evaluator.measure_each(self._schedule.versions(steps), visit)
        self._bounds = np.zeros(-(-self._evaluator.rows // size) + 1)
        for row, sums in sorted(parts, key=lambda part: part[0]):
            self._bounds[1 + row // size :][: len(sums)] += sums
        np.cumsum(self._bounds, out=self._bounds)
        return measured

    def _draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Ascending rows, and the factor that makes each one's error estimate the mean of all."""
        rows, size, bounds = self._evaluator.rows, self._group_rows, self._bounds
        if bounds is None:
            return np.sort(self._random.integers(rows, size=count)), np.ones(count)
        places = np.sort(self._random.random(count)) * bounds[-1]
        groups = np.searchsorted(bounds[1:-1], places, side="right")
        members = np.minimum(size, rows - groups * size)
        probabilities = (bounds[groups + 1] - bounds[groups]) / bounds[-1] / members
        return groups * size + self._random.integers(members), 1 / (rows * probabilities)
