"""C and the error along one build, and the tolerances at which they are stable (Appendix A.2)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pylann.errors import PylannError, positive_number, whole_number
from pylann.lann.analysis.smoothing import smoothed_gain, stable_span
from pylann.lann.build import add_pieces
from pylann.lann.counting import count_breakpoints, count_complexity
from pylann.lann.forward.error import Errors, Measurement
from pylann.lann.options import Options, with_options
from pylann.lann.refine.schedule import Schedule
from pylann.lann.stopping.rules import PAPER_TOLERANCE
from pylann.lann.stopping.search import Stop
from pylann.notebook import html_tables
from pylann.progress import progress_bar

# Each measured step is this much later than the one before: finer would be lost in the sample.
_STEP_GROWTH = 1 / 32
_BLOCK_STEPS = 16
_BLOCK_VALUES = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class ToleranceCurve:
    """The complexity C and the error along one build: the result of `tolerance_curve`.

    Each array has one value for each of `steps`. The gain and the stable range are those of Hu et
    al. (2020), Appendix A.2.

    Attributes:
        steps: the steps of the build that were measured, from 0.
        complexity: C, exactly. It is NaN for a model that has none.
        breakpoints: their number, exactly.
        error: the mean error on `rows` rows.
        standard_error: how far that is likely to be from the mean on all rows; 0 if those are all.
        gain: k, by how much one step lowers the smoothed error.
        gain_change: a, by how much the gain falls in one step.
        stable_range: the least and greatest tolerance between which k²/a is stable, or None.
        rows: how many rows the error was measured on.
        method: how the pieces were placed, as for `build`.
        relative: whether errors are in units of each output's spread.

    Examples:
        >>> import numpy as np, pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
        >>> curve = pylann.tolerance_curve(net, np.linspace(-3, 3, 601))
        >>> round(curve.complexity_at(0.1), 4)
        1.0986
    """

    steps: np.ndarray
    complexity: np.ndarray
    breakpoints: np.ndarray
    error: np.ndarray
    standard_error: np.ndarray
    gain: np.ndarray
    gain_change: np.ndarray
    stable_range: tuple[float, float] | None
    rows: int
    method: str
    relative: bool

    @property
    def remaining_gain(self) -> np.ndarray:
        """k²/a: twice the error that later steps would remove if a stayed as it is."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.gain**2 / self.gain_change

    @property
    def tolerance(self) -> np.ndarray:
        """The least error so far: the least tolerance at which a build has stopped by each step."""
        return np.fmin.accumulate(self.error)

    @property
    def stops(self) -> np.ndarray:
        """The indices at which a build could stop: those whose error is the least so far."""
        return np.flatnonzero(self.error == self.tolerance)

    @property
    def suggested_tolerance(self) -> float | None:
        """The greatest round tolerance in the stable range, or None if there is no such range."""
        return _round_within(*self.stable_range) if self.stable_range else None

    def complexity_at(self, tolerance: float) -> float:
        """Read C off the curve.

        Args:
            tolerance: a mean error.

        Returns:
            C at the first measured step that is within `tolerance`. Below the curve's end no step
            is, and the result is NaN, without a warning. To reach further, give `tolerance_curve`
            a smaller tolerance.
        """
        within = self.error <= positive_number(tolerance, "the tolerance")
        return float(self.complexity[within.argmax()]) if within.any() else math.nan

    def __repr__(self) -> str:
        return (
            f"ToleranceCurve({self.steps[-1]} steps down to an error of {self.tolerance[-1]:.3g} "
            f"on {self.rows} rows, {self._verdict()})"
        )

    def _repr_html_(self) -> str:
        facts = [(name, getattr(self, name)) for name in ("method", "relative", "rows")]
        stops = self.stops
        shown = stops[np.linspace(0, len(stops) - 1, min(12, len(stops)), dtype=int)]
        names = ("tolerance", "complexity", "breakpoints")
        columns = {name: getattr(self, name)[shown] for name in names}
        return html_tables(f"ToleranceCurve: {self._verdict()}", facts, columns)

    def _verdict(self) -> str:
        if not self.stable_range:
            return "no stable range"
        low, high = self.stable_range
        return f"stable from {high:.3g} to {low:.3g}, suggested {self.suggested_tolerance:g}"


@with_options
def tolerance_curve(
    model: Any,
    data: Any,
    tolerance: float | None = None,
    *,
    rows: int | None = None,
    **options: Any,
) -> ToleranceCurve:
    """Measure the complexity C at every tolerance down to a given one, from one build.

    Args:
        model: anything that `build` takes.
        data: anything that `build` takes. The pieces come from all of it.
        tolerance: where the curve ends, unless the pieces run out first. By default 0.025, or an
            80th of the outputs' spread if that is less.
        rows: how many rows to measure the error on, at steps about 3% apart. By default one row in
            32, from 512 to 2,048; for a model that is no dense chain, one batch in 16. With
            `exhaustive`, all rows at every step.
        {options}

    Returns:
        The curve, which also suggests a tolerance as in Appendix A.2 of Hu et al. (2020).

    Examples:
        >>> import numpy as np, pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
        >>> curve = pylann.tolerance_curve(net, np.linspace(-3, 3, 601), 0.1, exhaustive=True)
        >>> curve.breakpoints, curve.error.round(2)
        (array([0, 1, 2]), array([0.73, 0.39, 0.04]))
    """
    if tolerance is not None:
        tolerance = positive_number(tolerance, "the tolerance")
    if rows is not None:
        rows = whole_number(rows, "rows", 2)
    chosen, walk = Options(**options), _Walk(tolerance, rows)
    if chosen.breakpoints is not None:
        raise PylannError("a curve ends at a tolerance, not at a budget of breakpoints")
    if chosen.method == "joint":
        raise PylannError("a joint fit is made for one tolerance, and has no curve: use fitted")
    lann = add_pieces(model, data, chosen, partial(walk.run, chosen))
    steps, error, standard_error, pieces = walk.columns
    # Of an activation that is kept exactly, C counts only the pieces that the data reaches.
    by_layer = (pieces - pieces[-1] + np.array([(k - 1).sum() for k in lann.pieces], np.int64)).T
    breakpoints = np.zeros_like(steps) + count_breakpoints(lann.groups, list(by_layer))
    complexity = count_complexity(lann.structure, lann.share, list(by_layer))
    gain, gain_change = smoothed_gain(steps, error)
    per_neuron = breakpoints / max(1, count_breakpoints(lann.groups, list(map(len, lann.pieces))))
    return ToleranceCurve(
        steps=steps,
        complexity=np.zeros(len(steps)) + (np.nan if complexity is None else complexity),
        breakpoints=breakpoints,
        error=error,
        standard_error=standard_error,
        gain=gain,
        gain_change=gain_change,
        stable_range=stable_span(per_neuron, error, gain, gain_change, walk.spread / 2),
        rows=walk.rows,
        method=lann.method,
        relative=lann.relative,
    )


def suggest_tolerance(*curves: ToleranceCurve) -> float:
    """Choose one tolerance for several networks: the greatest round one at which all are stable.

    Args:
        curves: results of `tolerance_curve`, one for each network that is to be compared.

    Returns:
        A number such as 0.1 or 0.05, to give to `build` for every one of them.

    Raises:
        PylannError: if there is none. The message says which curve is the cause.

    Examples:
        >>> import pylann
        >>> from pylann.experiments.moons import moons_network, two_moons
        >>> curve = pylann.tolerance_curve(moons_network(), two_moons()[0])
        >>> curve.stable_range[0] <= pylann.suggest_tolerance(curve) <= curve.stable_range[1]
        True
    """
    if len(curves) == 1 and isinstance(curves[0], list | tuple):
        curves = tuple(curves[0])
    if not curves or not all(isinstance(curve, ToleranceCurve) for curve in curves):
        raise PylannError("give one or more results of tolerance_curve")
    if len({(curve.method, curve.relative) for curve in curves}) > 1:
        raise PylannError("the curves differ in method or in relative, so they are not comparable")
    ranges = []
    for number, curve in enumerate(curves):
        if curve.stable_range is None:
            raise PylannError(
                f"curve {number} (counting from 0) has no stable range down to an error of "
                f"{curve.tolerance[-1]:.3g}: give tolerance_curve a smaller tolerance"
            )
        ranges.append(curve.stable_range)
    lows, highs = np.transpose(ranges)
    if lows.max() > highs.min():
        raise PylannError(
            f"no tolerance is stable for all: curve {highs.argmin()} (counting from 0) needs at "
            f"most {highs.min():.3g}, and curve {lows.argmax()} is stable only down to "
            f"{lows.max():.3g}. Give tolerance_curve a smaller tolerance, or relative=True"
        )
    return _round_within(float(lows.max()), float(highs.min()))


def _blocks(schedule: Schedule, growth: float, rows: int) -> Iterator[np.ndarray]:
    """The steps to measure, a few at a time, up to the last that exists."""
    step = 0
    while True:
        steps = []
        for _ in range(max(1, min(_BLOCK_STEPS, _BLOCK_VALUES // rows))):
            steps.append(step)
            step += max(1, round(step * growth))
        existing = schedule.extend(step + 1)
        if existing <= step:
            yield np.unique(np.minimum([*steps, step], existing - 1))
            return
        yield np.array(steps)


class _Walk:
    """A build's stop that measures steps on the way.

    Attributes:
        columns: the steps, their errors and standard errors, and Σ k as (steps, sites).
    """

    def __init__(self, tolerance: float | None, rows: int | None) -> None:
        self._tolerance, self.rows, self.spread = tolerance, rows or 0, math.nan
        self.columns: list[np.ndarray] = []

    def run(self, options: Options, schedule: Schedule, evaluator: Errors) -> Stop:
        self.spread, total = evaluator.spread(), evaluator.rows
        tolerance = self._tolerance or min(PAPER_TOLERANCE, self.spread / 20) / 4
        wanted = min(total, self.rows or (total if options.exhaustive else evaluator.usual_sample))
        blocks = []
        with progress_bar("Measuring steps", None, "steps", options.progress) as advance:
            for steps in _blocks(schedule, 0 if options.exhaustive else _STEP_GROWTH, wanted):
                sites = schedule.versions(steps)
                error, standard_error, self.rows = evaluator.estimate(sites, wanted)
                pieces = np.array([v.table.sizes[v.which].sum(axis=0) for v in sites], np.int64)
                within = np.flatnonzero(error <= tolerance)
                end = within[0] + 1 if len(within) else len(steps)
                columns = (steps, error, standard_error, pieces.reshape(len(sites), len(steps)).T)
                blocks.append([column[:end] for column in columns])
                advance(len(steps))
                if len(within):
                    break
        self.columns = [np.concatenate(column) for column in zip(*blocks, strict=True)]
        return Stop(int(self.columns[0][-1]), Measurement(self.columns[1][-1], math.nan), tolerance)


def _round_within(low: float, high: float) -> float:
    """The greatest of 1, 2 or 5 times a power of ten in the range; failing that, a short number."""
    power = math.floor(math.log10(high))
    plain = (float(f"{digit}e{power}") for digit in (5, 2, 1))
    short = (float(f"{int(high / 10.0 ** (power - n))}e{power - n}") for n in range(4))
    return next((value for value in (*plain, *short) if low <= value <= high), high)
