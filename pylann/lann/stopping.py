"""Finding the first step whose error on all rows is within the tolerance (Algorithm 2).

The error is not monotone, so every earlier step must be ruled out.
"""

import itertools

import numpy as np

from pylann.errors import ToleranceNotReached
from pylann.lann.meter import Measurement, Meter
from pylann.lann.schedule import Schedule
from pylann.lann.screen import Candidates, Screen
from pylann.progress import Advance

Stop = tuple[int, Measurement]

# The chance, over the samples, that the screened search passes the step where it should stop.
RISK = 1e-6

_BLOCK_STEPS = 256
_WALK_ROWS = (16, 48)
_SAMPLE_VALUES = 2**20


def exhaustive_stop(schedule: Schedule, meter: Meter, tolerance: float, advance: Advance) -> Stop:
    """Algorithm 2 as the paper has it: measure every step on all rows."""
    step, least = 0, np.inf
    while schedule.extend(step + 1) > step:
        measurement = meter.measure(schedule.versions([step]))
        if measurement.error <= tolerance:
            return step, measurement
        step, least = step + 1, min(least, measurement.error)
        advance(1)
    raise _not_reached(tolerance, least)


def screened_stop(schedule: Schedule, meter: Meter, tolerance: float, advance: Advance) -> Stop:
    """The same step, with nearly all the others ruled out on samples of rows."""
    search = _Search(schedule, meter, tolerance, advance)
    start = 0
    for attempt in itertools.count(1):
        # A step can be tested in several attempts, so their risks add up to RISK.
        risk = RISK / (attempt * (attempt + 1))
        # Where samples mislead, walking ever further keeps the attempts few.
        candidates, end = search.walk(start, 4 ** min(attempt - 1, 8), risk)
        if end == start:
            break
        if stop := search.settle(candidates, risk):
            return stop
        start = end
    raise _not_reached(tolerance, search.least_error(start))


class _Search:
    def __init__(
        self, schedule: Schedule, meter: Meter, tolerance: float, advance: Advance
    ) -> None:
        self._schedule, self._meter, self._tolerance = schedule, meter, tolerance
        self._screen, self._advance = Screen(schedule, meter, tolerance), advance
        self._least = np.inf
        widths = meter.passes.network.widths
        self._most_rows = max(64, 4 * _SAMPLE_VALUES // (widths[1] + widths[-1]))

    def walk(self, start: int, least_steps: int, risk: float) -> tuple[Candidates, int]:
        """Test steps from `start` on a few rows each, up to one that is likely to be within.

        Returns those that remain, and the first step that was not reached.
        """
        found, batch, end = Candidates.of(np.arange(0)), self._schedule.batch, start
        while len(found) < batch // 2:
            first, end = end, self._schedule.extend(end + min(_BLOCK_STEPS, batch // 2))
            if first == end:
                break
            block, done = Candidates.of(np.arange(first, end)), False
            for rows in _WALK_ROWS:
                block = self._screen.test(block, rows, risk) if len(block) else block
                likely = block.estimates + 2 * block.standard_errors <= self._tolerance
                likely &= block.steps >= start + least_steps - 1
                if done := bool(likely.any()):
                    block = block[: likely.argmax() + 1]
                    end = int(block.steps[-1]) + 1
            found += block
            self._advance(end - first)
            if done:
                break
        return found, end

    def settle(self, candidates: Candidates, risk: float) -> Stop | None:
        """The first of the candidates that is within the tolerance, if any is."""
        stop, rows, sampled, total = None, 64, 0, self._meter.rows
        while len(candidates):
            within = np.flatnonzero(candidates.estimates <= self._tolerance)
            is_dear = len(candidates) * rows > total // 4
            is_paired = self._screen.reference is not None and sampled > 0
            if sampled >= total:
                chosen = 0
            elif len(within) and (is_dear or is_paired or len(candidates) == 1):
                chosen = int(within[0])
            elif is_dear and self._screen.reference is None:
                chosen = int(candidates.estimates.argmin())
            else:
                chosen = None
            if chosen is not None:
                step = int(candidates.steps[chosen])
                measurement = self._measure(step)
                if measurement.error <= self._tolerance:
                    stop, candidates = (step, measurement), candidates[:chosen]
                else:
                    candidates = candidates[candidates.steps != step]
                candidates.rebalance()
            if len(candidates) and sampled < total:
                most = min(self._most_rows, _SAMPLE_VALUES // len(candidates))
                if total <= min(most, 4 * rows):
                    candidates, sampled = self._within_on_all_rows(candidates), total
                else:
                    candidates = self._screen.test(candidates, min(rows, most), risk)
                    sampled, rows = sampled + min(rows, most), min(2 * rows, self._most_rows)
            self._advance(0)
        return stop

    def least_error(self, steps: int) -> float:
        """The least error measured, once the last step and the best of a spread are among them."""
        spread = np.unique(np.linspace(0, steps - 1, min(64, self._schedule.batch)).astype(int))
        rows = np.unique(np.linspace(0, self._meter.rows - 1, 512).astype(int))
        errors = self._meter.row_errors(self._schedule.versions(spread), rows).mean(axis=1)
        for step in {steps - 1, int(spread[np.nan_to_num(errors, nan=np.inf).argmin()])}:
            self._measure(step)
        return self._least

    def _measure(self, step: int) -> Measurement:
        measurement = self._screen.measure(step)
        self._least = min(self._least, measurement.error)
        return measurement

    def _within_on_all_rows(self, candidates: Candidates) -> Candidates:
        versions = self._schedule.versions(candidates.steps)
        errors = self._meter.row_errors(versions, np.arange(self._meter.rows))
        # Products of another shape round differently, so close calls go to a true measurement.
        return candidates[errors.mean(axis=1, dtype=np.float64) <= 1.001 * self._tolerance]


def _not_reached(tolerance: float, least: float) -> ToleranceNotReached:
    return ToleranceNotReached(
        f"no piece is left to add, and the least error reached is {least:.4g}, above the "
        f"tolerance of {tolerance:.4g}: raise the tolerance or grid_size, or use relative=True "
        "(--relative) if the outputs are large"
    )
