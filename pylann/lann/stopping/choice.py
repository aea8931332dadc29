"""When to stop sampling, and which steps to measure on all rows. A poor choice costs only time."""

import numpy as np

from pylann.lann.forward.comparison import Costs

# In standard errors: how far from the tolerance an estimate must be to count as on that side.
_CLEAR = 1.5
# A pass is made once it costs no more than so many tests: with all candidates, or the nearest.
_TESTS_FOR_ALL, _TESTS_FOR_NEAREST = 3, 8
# How much dearer a pass may get for taking more steps than one.
_SURCHARGE = 0.8


def seem_within(candidates: np.ndarray, tolerance: float, margin: float = _CLEAR) -> np.ndarray:
    """Which estimates, raised by so many standard errors, are within the tolerance."""
    errors = candidates["standard_error"]
    raised = candidates["estimate"] + margin * np.where(errors < np.inf, errors, 0)
    return np.where(errors < np.inf, raised <= tolerance, margin < 0)


def worth_measuring(
    candidates: np.ndarray, tolerance: float, costs: Costs, rows: int, total: int, passes: int
) -> np.ndarray:
    """The places of those to measure now; none, if a test on `rows` of `total` is a better buy.

    `passes` counts those that the search has made so far.
    """
    test, places = costs.of(len(candidates), rows), np.arange(len(candidates))
    if costs.of(len(candidates), total) <= _TESTS_FOR_ALL * test:
        return places
    if np.isinf(candidates["standard_error"]).all():
        return places[:0]
    is_tired, likely = candidates["seen"][0] > total, seem_within(candidates, tolerance)
    end = int(likely.argmax()) + 1 if likely.any() else len(candidates)
    near = np.flatnonzero(seem_within(candidates[:end], tolerance, -_CLEAR))
    if not len(near):
        return places[: int(is_tired)]
    size = 1 + int((_SURCHARGE * costs.first + costs.call / total) / costs.further)
    # While the stop could be almost anywhere, an early pass is only the samples' reference.
    size = size if len(near) <= 2 * size or passes > 1 else 1
    within = seem_within(candidates[near], tolerance, 0)
    end = min(len(near), int(within.argmax()) + 1 + size // 3) if within.any() else len(near)
    nearest = near[max(0, end - size) :][:size]
    is_cheap = costs.of(len(nearest), total) <= _TESTS_FOR_NEAREST * test
    return nearest if is_cheap or is_tired or likely[near[0]] else places[:0]
