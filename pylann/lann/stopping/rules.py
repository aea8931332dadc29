"""When a build ends: at a tolerance, at a budget of breakpoints, or when no piece is left."""

import bisect
import sys

from pylann.errors import PylannError
from pylann.lann.counting import count_breakpoints
from pylann.lann.forward.error import ErrorEvaluator, Errors
from pylann.lann.options import Options
from pylann.lann.refine.schedule import Schedule
from pylann.lann.stopping.search import Stop, exhaustive_stop, screened_stop
from pylann.lann.stopping.secant import secant_stop
from pylann.progress import progress_bar

PAPER_TOLERANCE = 0.1

_JOINT_SURPLUS = 4


def find_stop(
    tolerance: float | None, options: Options, schedule: Schedule, errors: Errors
) -> Stop:
    """The stop that the user asked for."""
    if tolerance is None and (options.breakpoints is not None or options.max_pieces):
        step = _last_within_budget(options, schedule)
        return Stop(step, errors.measure(schedule.versions([step])), None)
    if tolerance is None and (spread := errors.spread()) < 2 * PAPER_TOLERANCE:
        advice = f", such as {spread / 20:.1g}, or use relative=True (--relative)"
        raise PylannError(
            f"the outputs' spread on this data is only {spread:.3g}, so the default tolerance of "
            f"{PAPER_TOLERANCE} would say nothing: give a tolerance{advice if spread else ''}"
        )
    tolerance = tolerance or PAPER_TOLERANCE
    with progress_bar("Adding pieces", None, "steps", options.progress) as advance:
        if options.exhaustive:
            return exhaustive_stop(schedule, errors, tolerance, advance)
        if isinstance(errors, ErrorEvaluator):  # It can measure many steps on a few rows each.
            return screened_stop(schedule, errors, tolerance, advance)
        return secant_stop(schedule, errors, tolerance, advance)


def _last_within_budget(options: Options, schedule: Schedule) -> int:
    if options.breakpoints is None:
        return schedule.extend(sys.maxsize) - 1

    def breakpoints(step: int) -> int:
        by_site = [(k - 1).sum() for k in schedule.pieces(step)]
        return count_breakpoints(schedule.groups, by_site)

    budget, least = options.breakpoints, breakpoints(0)
    if options.method == "joint":  # It starts from more, and takes the others out.
        budget = _JOINT_SURPLUS * (budget + 1)
    if least > budget:
        raise PylannError(
            f"the activations that are kept exactly already have {least:,} breakpoints: allow at "
            "least that many, or use the fitted method"
        )
    # Each step adds a breakpoint at least. Going ever further spares working out too many.
    steps = 1
    while breakpoints(steps - 1) <= budget:
        if steps == (steps := schedule.extend(steps + steps // 2 + 1)):
            break
    return bisect.bisect_right(range(steps), budget, key=breakpoints) - 1
