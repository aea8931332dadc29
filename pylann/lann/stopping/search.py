"""Finding the first step whose error on all rows is within the tolerance.

The error is not monotone, so every earlier step must be ruled out.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from pylann.errors import ToleranceNotReached
from pylann.lann.forward.error import ErrorEvaluator, Errors, Measurement
from pylann.lann.refine.schedule import Schedule
from pylann.lann.stopping.choice import seem_within, worth_measuring
from pylann.lann.stopping.screen import Screen, new_candidates, not_ruled_out, rebalance
from pylann.progress import Advance


class Stop(NamedTuple):
    """The step at which a build ends, its error, and the tolerance that this meets."""

    step: int
    measurement: Measurement
    tolerance: float | None


# The chance, over the samples, that the screened search passes the step where it should stop.
RISK = 1e-4

_BLOCK_STEPS = 256
# The rows of the first test, and of the next. Each further one doubles them.
_WALK_ROWS, _LEAST_ROWS = 32, 128
_SAMPLE_VALUES = 2**20
# A step that misses the tolerance by less than this factor is measured alone.
_CLOSE_CALL = 1.0001
# How many times its estimate the rounding may be, in a second search.
_WORST_ROUNDING = 16
# The multiplications that may go into proving that no step is within: a few seconds of one core.
_PROOF_WORK = 2**36


def exhaustive_stop(
    schedule: Schedule, evaluator: Errors, tolerance: float, advance: Advance
) -> Stop:
    """As the paper has it: measure every step on all rows."""
    step, least = 0, np.inf
    while schedule.extend(step + 1) > step:
        measurement = evaluator.measure(schedule.versions([step]))
        if measurement.error <= tolerance:
            return Stop(step, measurement, tolerance)
        step, least = step + 1, min(least, measurement.error)
        advance(1)
    raise not_reached(tolerance, least)


def screened_stop(
    schedule: Schedule, evaluator: ErrorEvaluator, tolerance: float, advance: Advance
) -> Stop:
    """The same step, with nearly all the others ruled out on samples of rows."""
    rounding = evaluator.rounding()
    # Over many rows it mostly averages out, but not if the tolerance is as small as it.
    for slack in (rounding / math.sqrt(evaluator.rows), _WORST_ROUNDING * rounding):
        search, start = _Search(schedule, evaluator, tolerance, slack, advance), 0
        for attempt in itertools.count():
            # Where samples mislead, walking ever further keeps the attempts few.
            candidates, end = search.walk(start, 16 ** min(attempt, 4))
            if end == start:
                break
            if stop := search.settle(candidates):
                return stop
            start = end
        if search.least_error(start) > tolerance:
            return search.without_chance(start)
    # A step is within, and yet samples ruled it out twice.
    return exhaustive_stop(schedule, evaluator, tolerance, advance)


class _Search:
    """Steps that run together, or on a sample, round differently from a step alone on all rows.

    So they are ruled out only if they miss the tolerance by more than `slack`.
    """

    def __init__(
        self,
        schedule: Schedule,
        evaluator: ErrorEvaluator,
        tolerance: float,
        slack: float,
        advance: Advance,
    ) -> None:
        self._schedule, self._evaluator, self._tolerance = schedule, evaluator, tolerance
        self._limit, self._passes = _CLOSE_CALL * tolerance + slack, 0
        self._screen, self._advance = Screen(schedule, evaluator, self._limit), advance
        self._measurements: dict[int, Measurement] = {}
        # Steps below `_tested` have a wealth. Those that a walk cut off wait with it for the next.
        self._tested, self._waiting = 0, new_candidates(0, 0)
        widths = evaluator.f.network.widths
        self._most_rows = max(64, 4 * _SAMPLE_VALUES // (widths[1] + widths[-1]))
        fitting = _SAMPLE_VALUES // evaluator.f.batches.size
        self._most_together = max(1, min(schedule.batch, fitting))

    def walk(self, start: int, least_steps: int) -> tuple[np.ndarray, int]:
        """Test steps from `start` on a few rows each, up to one that is likely to be within.

        Returns those that remain, and the first step that was not reached.
        """
        found, half, end = new_candidates(0, 0), self._schedule.batch // 2, start
        while len(found) < half:
            first, end = end, self._schedule.extend(end + min(_BLOCK_STEPS, half))
            if first == end:
                break
            block = not_ruled_out(self._screen.test(self._candidates_below(end), _WALK_ROWS), RISK)
            likely = seem_within(block, self._limit)
            likely &= block["step"] >= start + least_steps - 1
            if done := bool(likely.any()):
                block, cut_off = np.split(block, [likely.argmax() + 1])
                self._waiting = np.concatenate([cut_off, self._waiting])
                end = int(block["step"][-1]) + 1
            found = np.concatenate([found, block])
            self._advance(end - first)
            if done:
                break
        return found, end

    def _candidates_below(self, end: int) -> np.ndarray:
        """Take the steps that wait, and those that are new."""
        waiting, self._waiting = np.split(self._waiting, [(self._waiting["step"] < end).sum()])
        rebalance(waiting)
        first, self._tested = self._tested, max(self._tested, end)
        return np.concatenate([waiting, new_candidates(first, self._tested)])

    def settle(self, candidates: np.ndarray) -> Stop | None:
        """The first of the candidates that is within the tolerance, if any is."""
        costs, total, rows = self._evaluator.costs, self._evaluator.rows, _LEAST_ROWS
        while len(candidates):
            if candidates["is_measured"][0]:
                step, candidates = int(candidates["step"][0]), candidates[1:]
                if (measurement := self._measure(step)).error <= self._tolerance:
                    return Stop(step, measurement, self._tolerance)
                continue
            # Those after one that seems to be within can wait.
            is_open = ~np.logical_or.accumulate(candidates["is_measured"])
            unsure = candidates[: is_open.sum()]
            rows = min(rows, self._most_rows, max(_WALK_ROWS, _SAMPLE_VALUES // len(unsure)))
            chosen = worth_measuring(unsure, self._limit, costs, rows, total, self._passes)
            if len(chosen := chosen[: self._most_together]):
                unsure[chosen] = self._measured(unsure[chosen])
                # The estimates that led here are suspect, and the odds have changed.
                candidates["standard_error"] = np.inf
                rebalance(candidates)
                rows = max(_LEAST_ROWS, rows // 2)
            else:
                unsure[:] = self._screen.test(unsure, rows)
                rows *= 2
            candidates = not_ruled_out(candidates, RISK)
            self._advance(0)
        return None

    def _measured(self, candidates: np.ndarray) -> np.ndarray:
        """The candidates after a pass over all rows."""
        steps, self._passes = candidates["step"].tolist(), self._passes + 1
        if len(steps) == 1:
            errors, most = [self._measure(steps[0]).error], self._tolerance
        else:
            errors, most = self._screen.measure(steps)[0], self._limit
        candidates["is_measured"] = True
        candidates["log_wealth"][np.array(errors) > most] = np.inf
        return candidates

    def least_error(self, steps: int) -> float:
        """The least error measured, once the last step and the best of a spread are among them."""
        spread = np.unique(np.linspace(0, steps - 1, 32).astype(int))
        rows = np.unique(np.linspace(0, self._evaluator.rows - 1, 512).astype(int))
        # Steps this far apart share no functions, so they do not fit in memory together.
        errors = [
            self._evaluator.row_errors(self._schedule.versions([s]), rows).mean() for s in spread
        ]
        for step in {steps - 1, int(spread[np.nan_to_num(errors, nan=np.inf).argmin()])}:
            self._measure(step)
        return self._least

    def without_chance(self, steps: int) -> Stop:
        """Once samples have ruled out every step: prove them right, or find the stop they passed.

        No error is negative, so a step is out once some rows have more than all may have together.
        """
        total, row_work = self._evaluator.rows, self._evaluator.costs.first
        needed = total * self._tolerance / self._least
        by_chance = not_reached(self._tolerance, self._least, sampled=True)
        if steps * needed * row_work > _PROOF_WORK:
            raise by_chance
        stride = -(-total // min(max(8, math.ceil(needed / 2)), _SAMPLE_VALUES // _BLOCK_STEPS))
        work, size = 0.0, min(_BLOCK_STEPS, self._schedule.batch)
        for first in range(0, steps, size):
            block = np.arange(first, min(first + size, steps))
            sums = np.zeros(len(block))
            for offset in range(stride):
                rows = np.arange(offset, total, stride)
                if (work := work + len(block) * len(rows) * row_work) > _PROOF_WORK:
                    raise by_chance
                errors = self._evaluator.row_errors(self._schedule.versions(block), rows)
                sums += errors.sum(axis=1, dtype=np.float64)
                left = sums <= self._limit * total
                block, sums = block[left], sums[left]
                if not len(block):
                    break
            for step in block.tolist():
                if (measurement := self._measure(step)).error <= self._tolerance:
                    return Stop(step, measurement, self._tolerance)
            self._advance(0)
        raise not_reached(self._tolerance, self._least)

    def _measure(self, step: int) -> Measurement:
        """One step alone, as the exhaustive search would measure it."""
        if step not in self._measurements:
            (error,), largest = self._screen.measure([step])
            self._measurements[step] = Measurement(error, largest)
        return self._measurements[step]

    @property
    def _least(self) -> float:
        return min(measurement.error for measurement in self._measurements.values())


def not_reached(tolerance: float, least: float, sampled: bool = False) -> ToleranceNotReached:
    """The error for a build that has run out of pieces."""
    doubt = (
        f". Most steps were ruled out on samples, which miss one that is within at most once in "
        f"{1 / RISK:,.0f} builds; exhaustive=True (--exhaustive) measures them all"
    )
    return ToleranceNotReached(
        f"no piece is left to add, and the least error reached is {least:.4g}, above the "
        f"tolerance of {tolerance:.4g}: raise the tolerance or max_pieces, raise grid_size with "
        "the tangent method, or use relative=True (--relative) if the outputs are large"
        + doubt
        * sampled
    )
