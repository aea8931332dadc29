"""How far C would move on other data of the same kind and size."""

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from pylann.errors import PylannError, whole_number
from pylann.lann.build import Until, add_pieces, stop_rule
from pylann.lann.description import bootstrap_lines, report_lines
from pylann.lann.forward.error import ErrorEvaluator, Errors, Measurement
from pylann.lann.forward.opening import open_model
from pylann.lann.options import Options, with_options
from pylann.lann.refine.schedule import Schedule
from pylann.lann.result import LANN
from pylann.lann.stopping.search import Stop
from pylann.network import Network
from pylann.notebook import html_tables
from pylann.progress import progress_bar

MOST_RESAMPLES = 10_000

# With fewer steps, the error is too far from a power of their number.
_LEAST_STEPS = 24
# In logarithms: over what stretch of steps that power is measured, and how far it is trusted.
_STRETCH, _REACH = 0.15, 0.1
# Once the error has come within a factor of the last, it may rise again only by this little.
_NEAR, _MOST_RISE, _DIP_ROWS = 1.5, 1.05, 256


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The complexity C with its sampling error: the result of `bootstrap`.

    For a model that has no C, such as one of tokens, the samples, the standard error and the
    interval are those of the number of breakpoints.

    Attributes:
        lann: the build on all rows.
        samples: (resamples,): C on each resample.

    Examples:
        >>> import numpy as np, pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
        >>> pylann.bootstrap(net, np.linspace(-3, 3, 601), 0.1, resamples=5)
        Bootstrap(complexity=1.09861 ± 0, 95% interval 1.09861 to 1.09861, 5 resamples)
    """

    lann: LANN
    samples: np.ndarray

    @property
    def complexity(self) -> float | None:
        """C on all rows, as `build` gives it."""
        return self.lann.complexity

    @property
    def standard_error(self) -> float:
        """The standard deviation of the samples."""
        return float((self.samples - self.samples[0]).std(ddof=1))

    @property
    def interval(self) -> tuple[float, float]:
        """An approximate 95% interval for C, by Student's t. It is too short where C jumps."""
        from scipy.special import stdtrit

        reach = float(stdtrit(len(self.samples) - 1, 0.975)) * self.standard_error
        return max(_measure(self.lann) - reach, 0.0), _measure(self.lann) + reach

    def __repr__(self) -> str:
        name = "breakpoints" if self.complexity is None else "complexity"
        low, high = self.interval
        return (
            f"Bootstrap({name}={_measure(self.lann):.6g} ± {self.standard_error:.2g}, 95% interval "
            f"{low:.6g} to {high:.6g}, {len(self.samples)} resamples)"
        )

    def _repr_html_(self) -> str:
        return html_tables("Bootstrap", [*report_lines(self.lann), *bootstrap_lines(self)])


@with_options
def bootstrap(
    model: Any,
    data: Any,
    tolerance: float | None = None,
    resamples: int = 20,
    seed: int = 0,
    **options: Any,
) -> Bootstrap:
    """Measure the complexity C, and how far it would move on other data of the same kind and size.

    It builds again on rows that are drawn from `data` with replacement. That says nothing of how C
    varies from one training run to the next, which takes several seeds.

    Args:
        model: anything that `build` takes.
        data: anything that `build` takes. The rows must be independent of each other.
        tolerance: the mean error to reach, as for `build`.
        resamples: how many times to draw.
        seed: the same seed gives the same draws.
        {options}

    Returns:
        C, with its standard error and a 95% interval.

    Examples:
        >>> import pylann
        >>> from pylann.experiments.moons import moons_network, two_moons
        >>> found = pylann.bootstrap(moons_network(), two_moons()[0], 0.1, resamples=5)
        >>> found.interval[0] < found.complexity < found.interval[1]
        True
    """
    resamples = whole_number(resamples, "resamples", 2, MOST_RESAMPLES)
    random, chosen = np.random.default_rng(whole_number(seed, "the seed")), Options(**options)
    stop = _NearbyStops(stop_rule(tolerance, chosen), chosen.method != "joint")
    with open_model(model, data, chosen, only_dense=chosen.method == "joint") as (model, rows):
        if isinstance(model, Network):  # It is read.
            chosen = replace(chosen, activation=None, layers=None, input_shape=None)
        draws = (rows.resampled(random) for _ in range(resamples))
        first, samples = next(draws), []  # Data that cannot be resampled is refused at once.
        lann, quiet = add_pieces(model, rows, chosen, stop.first), replace(chosen, progress=False)
        with progress_bar("Resampling", resamples, "builds", chosen.progress) as advance:
            for draw in chain([first], draws):
                try:
                    samples.append(_measure(add_pieces(model, draw, quiet, stop.next)))
                except PylannError as error:
                    raise type(error)(f"on one resample of the rows, {error}") from error
                advance(1)
    return Bootstrap(lann, np.array(samples))


def _measure(lann: LANN) -> float:
    return float(lann.breakpoints if lann.complexity is None else lann.complexity)


class _NearbyStops:
    """A resample stops near the first build, and needs no search.

    Its error at that build's step says where, if the error falls as a power of the steps. Where it
    does not, each resample gets the search of an ordinary build.
    """

    def __init__(self, until: Until, may_estimate: bool) -> None:
        self._until, self._may_estimate, self._power = until, may_estimate, 0.0

    def first(self, schedule: Schedule, errors: Errors) -> Stop:
        self._stop = stop = self._until(schedule, errors)
        steps = np.round(stop.step * np.exp([-_STRETCH, _STRETCH])).astype(int)
        is_plain = self._may_estimate and stop.tolerance and stop.step >= _LEAST_STEPS
        if is_plain and schedule.extend(steps[1] + 1) > steps[1] and _falls(schedule, errors, stop):
            before, after = (errors.measure(schedule.versions([step])).error for step in steps)
            if 0 < after < before < math.inf:
                self._power = math.log(before / after) / math.log(steps[1] / steps[0])
        return stop

    def next(self, schedule: Schedule, errors: Errors) -> Stop:
        step, _, tolerance = self._stop
        if not tolerance:
            return self._until(schedule, errors)
        for _ in range(3 if self._power > 0.5 else 0):
            if schedule.extend(step + 1) <= step:
                break
            error = errors.measure(schedule.versions([step])).error
            shift = math.log(min(max(error / tolerance, 0.25), 4)) / self._power
            step = schedule.extend(round(step * math.exp(shift)) + 1) - 1
            if abs(shift) <= _REACH:
                return Stop(step, Measurement(math.nan, math.nan), tolerance)
        return self._until(schedule, errors)


def _falls(schedule: Schedule, errors: Errors, stop: Stop) -> bool:
    """Whether the error falls so steadily that no other rows would stop at an early dip in it."""
    if not isinstance(errors, ErrorEvaluator):  # Only a dense chain's stop looks for the first.
        return True
    blocks = np.array_split(np.arange(stop.step + 1), 1 + stop.step // schedule.batch)
    found = np.concatenate([errors.estimate(schedule.versions(b), _DIP_ROWS)[0] for b in blocks])
    least = np.minimum.accumulate(found)
    return bool((found <= _MOST_RISE * least)[least < _NEAR * found[-1]].all())
