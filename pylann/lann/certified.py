"""Building a LANN to a proved error.

Tubes around each activation are narrowed until the proof passes. With few inputs a proof is tight
and cheap, so a joint fit then takes breakpoints out for as long as it still passes.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pylann.errors import PylannError, ToleranceNotReached
from pylann.kernels import single_threaded_blas, thread_count
from pylann.lann.analysis.windows import vector
from pylann.lann.forward.error import ErrorEvaluator
from pylann.lann.forward.gradients import Chain
from pylann.lann.forward.opening import open_dense
from pylann.lann.options import Options
from pylann.lann.refine.descent import Loss
from pylann.lann.refine.hinges import Hinged
from pylann.lann.refine.joint import MOST_PARTS, Fit, JointFit, sample_size
from pylann.lann.refine.statistics import activation_statistics
from pylann.lann.refine.tubes import MOST_PIECES, Tubes
from pylann.lann.result import LANN
from pylann.lann.summary import summarise
from pylann.lann.verify.bounds import layer_bounds
from pylann.lann.verify.certificate import Certificate
from pylann.lann.verify.proofs import budget_of, certificate_of, read_on_box
from pylann.lann.verify.search import Problem, attained_ranges, search
from pylann.network import Network, row_chunks
from pylann.progress import Advance, progress_bar

_MOST_JOINT_INPUTS = 4
_ROWS = 4096
_MANY_BREAKPOINTS = 500
# Trials of tubes: the first few have a share of the budget, and only find the scale.
_PILOTS, _PILOT_SHARE, _TRIALS, _MOST_TRIALS = 4, 16, 7, 16
# A bound that has to be this close to the largest error is still quick to prove.
_MARGIN = 1.004
_LEAST_HARD_ROWS = 1024


def build_certified(
    model: Any,
    low: Any,
    high: Any,
    max_error: Any,
    *,
    relative: bool = False,
    refit_weights: bool = False,
    activation: str | Sequence[str] | None = None,
    layers: Sequence[str] | None = None,
    input_shape: Sequence[int] | None = None,
    max_boxes: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> LANN:
    """A LANN of few breakpoints that is proved to be within `max_error` on a whole box of inputs.

    Args:
        model: a dense chain, in any form that `as_network` takes.
        low: the lower end of the box: a number for each input, or one for all.
        high: its upper end, in the same form.
        max_error: the most that |g − f| may be: one number, or one for each output.
        relative: `max_error` is a share of each output's range over the box.
        refit_weights: move the weights too. That is done where at most four inputs vary.
        activation: for a source that does not name it, as for `as_network`.
        layers: the layers to use, as for `as_network`.
        input_shape: the shape of one row, where the model leaves it open.
        max_boxes: how many parts of the box each proof may bound; by default some seconds' worth.
        threads: how many CPU threads to use; by default all cores.
        progress: whether to show a progress bar; by default for long work on a terminal.

    Returns:
        A `LANN` in float64, with the proof's result in `certificate`.

    Raises:
        ToleranceNotReached: if no proof passed. The message gives the bound that was reached.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
        >>> lann = pylann.build_certified(net, -3, 3, max_error=0.1)
        >>> lann.breakpoints, bool(lann.certificate.bound[0] <= 0.1)
        (2, True)
    """
    f, low, high = read_on_box(model, low, high, activation, layers, input_shape)
    wanted = vector(max_error, "max_error", f.widths[-1])
    if (wanted < 1e-100).any():
        raise PylannError(f"max_error must be above 0, and at least 1e-100, not {wanted.min():g}")
    problem, threads = Problem(f, low, high), thread_count(threads)
    with progress_bar("Proving", None, "boxes", progress) as advance, single_threaded_blas():
        if relative:
            wanted = wanted * _ranges(problem, threads, advance)
        builder = _Builder(f, problem, wanted, max_boxes, threads, advance)
        builder.narrow_tubes()
        if len(problem.free) <= _MOST_JOINT_INPUTS:
            for looseness in (8, 1):  # A start from half the breakpoints is quicker, if it passes.
                if builder.fit_jointly(looseness, bool(refit_weights)):
                    break
    assert builder.best
    x = problem.sample(_ROWS, np.random.default_rng(0), beyond=0)
    return _described(f, *builder.best, x, Options(threads=threads, progress=False))


def _described(
    f: Network, fit: Fit, certificate: Certificate, x: np.ndarray, options: Options
) -> LANN:
    """The result, with the errors and the data summary of a sample of the box."""
    with open_dense(f, x, options) as chain:
        statistics, errors = activation_statistics(chain, options), ErrorEvaluator(chain)
        return LANN(
            model=f,
            **fit.measured_by(errors),
            method="certified",
            tolerance=None,
            relative=False,
            steps=0,
            rows=len(x),
            error_scales=errors.scales,
            mean_slopes=statistics.mean_slopes(),
            data=summarise(chain, statistics.largest),
            certificate=certificate,
        )


def _ranges(problem: Problem, threads: int, advance: Advance) -> np.ndarray:
    """Between outputs that were found, so that a share of it is no more than of the true range."""

    def goal(best: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranges = np.tile(attained_ranges(best), 2)
        return best + 1e-3 * ranges, ranges

    found = search(problem, goal, 1 + problem.usual_budget // 64, threads, advance)
    ranges = attained_ranges(found.attained)
    if (is_constant := ~(ranges > 1e-12 * abs(found.attained[: problem.outputs]))).any():
        raise PylannError(
            f"output {is_constant.argmax()} is constant on this box, so a share of its range has "
            "no meaning: give max_error in the outputs' units"
        )
    return ranges


class _Builder:
    """Tries candidates for g, and keeps as `best` the one of fewest breakpoints that is proved."""

    def __init__(
        self,
        f: Network,
        problem: Problem,
        wanted: np.ndarray,
        max_boxes: int | None,
        threads: int,
        advance: Advance,
    ) -> None:
        self._f, self._box, self._wanted = f, (problem.low, problem.high), wanted
        self._max_boxes, self._threads, self._advance = max_boxes, threads, advance
        self._on_f, self._random = problem, np.random.default_rng(0)
        self.best: tuple[Fit, Certificate] | None = None
        ranges = layer_bounds(f, None, *self._box)[:-1]
        if not all(np.isfinite(each).all() for each in ranges):
            raise ToleranceNotReached("the box is too large for any bound to be proved: narrow it")
        self._tubes = [Tubes(*layer, threads) for layer in zip(f.curves, ranges, strict=True)]
        if len(problem.free) <= _MOST_JOINT_INPUTS:
            self._effects = _sampled_effects(f, problem.sample(_ROWS, self._random))
        else:
            self._effects = _bounded_effects(f, ranges)
        self._prices = 100 / wanted / len(wanted)

    def narrow_tubes(self) -> None:
        """Set each output's price of an error so that the proof just passes."""
        closest, tried = None, set()
        for trial in range(_MOST_TRIALS):
            fit = self._in_tubes(self._prices)
            full = budget_of(problem := self._problem(fit), self._max_boxes)
            # Once a proof has passed, the effort is in proportion to what is left to save.
            share = min(1, fit.breakpoints / _MANY_BREAKPOINTS) if self.best else 1
            budget = math.ceil(full * (1 / _PILOT_SHARE if trial < _PILOTS else share)) or 1
            if (key := (*(table.lines.tobytes() for table in fit.tables), budget)) not in tried:
                certificate = self._prove(problem, fit, budget, is_final=False)
            elif trial >= _PILOTS and (self.best or self._excess(certificate) > 2):
                break
            tried.add(key)
            excess = self._excess(certificate)
            closest = min(closest or certificate, certificate, key=self._excess)
            is_cramped = certificate.boxes + 1 >= budget < full and trial < _PILOTS
            if self.best and (trial + 1 >= _TRIALS or (0.96 < excess <= 1 and not is_cramped)):
                return
            # A tube's width falls as its price to the power of 2/3.
            balance = np.clip(np.fmin(certificate.bound / self._wanted, excess) / excess, 0.25, 1)
            change = np.clip(excess / 0.98 ** max(1, trial - _PILOTS), 0.01, 100) ** 1.5
            self._prices = np.minimum(self._prices * change * balance / balance.mean(), 1e200)
        if not self.best:
            raise _not_reached(closest, self._wanted)

    def fit_jointly(self, looseness: float, refit_weights: bool) -> bool:
        """Fit to the largest error, from tubes at a lower price, and say whether any fit passed.

        The first rows of the sample are the points where the error was worst so far.
        """
        assert self.best
        room = min(self.best[0].breakpoints, MOST_PARTS - sum(self._f.widths[1:-1]))
        prices = self._prices / looseness
        for _ in range(16):
            if (start := self._in_tubes(prices)).breakpoints <= room:
                break
            prices = prices / 1.25
        if not 0 < start.breakpoints <= room:
            return False
        x = self._on_f.sample(rows := sample_size(self._f, start), self._random)
        hard = slice(max(_LEAST_HARD_ROWS, 2 * start.breakpoints))
        joint = JointFit(self._f, self._f, x, self._wanted / _MARGIN, Loss(8), self._threads)

        def keep_in_mind(x: np.ndarray) -> None:
            for values, new in zip(joint.sample, joint.sampled(x), strict=True):
                values[:, hard] = np.hstack([new, values[:, hard]])[:, hard]

        def error(g: Hinged) -> float:
            x = self._on_f.sample(rows, self._random)
            problem = self._problem(joint.restored(g, True))
            errors = np.vstack([problem.ends(x[some]) for some in row_chunks(rows, 1024)])
            errors /= np.tile(self._wanted, 2)
            best = np.argsort(-errors.max(axis=1), kind="stable")[: hard.stop // 4]
            keep_in_mind(problem.climb(x[best], errors[best].argmax(axis=1)))
            worst = float(abs(g.chain(joint.sample.x[:, hard]) - joint.sample.y[:, hard]).max())
            joint.loss = Loss(8, max(worst, 1))
            return worst

        def confirm(fit: Fit) -> bool:
            budget = budget_of(problem := self._problem(fit), self._max_boxes)
            certificate = self._prove(problem, fit, budget, is_final=True)
            keep_in_mind(certificate.witness)
            return bool((certificate.bound <= self._wanted).all())

        g = joint.hinged(start.tables)
        return joint.fewest(g, error, confirm, refit_weights, lambda _: None) is not None

    def _prove(self, problem: Problem, fit: Fit, budget: int, is_final: bool) -> Certificate:
        """A final proof only passes or fails. Any other finds how far it is from passing."""
        wanted = np.tile(self._wanted, 2)

        def goal(best: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return wanted * (1 if is_final else max(_MARGIN * (best / wanted).max(), 0.05)), wanted

        found = search(problem, goal, budget, self._threads, self._advance, refute=is_final)
        certificate = certificate_of(problem, found)
        is_fewer = not self.best or fit.breakpoints < self.best[0].breakpoints
        if is_fewer and (certificate.bound <= self._wanted).all():
            self.best = fit, certificate
        return certificate

    def _excess(self, certificate: Certificate) -> float:
        """How many times too large the worst bound is."""
        return float(np.clip((certificate.bound / self._wanted).max(), 1e-100, 1e100))

    def _problem(self, fit: Fit) -> Problem:
        return Problem(self._f, *self._box, fit.refitted or self._f, fit.tables)

    def _in_tubes(self, prices: np.ndarray) -> Fit:
        pairs = zip(self._tubes, self._effects, strict=True)
        return Fit(tuple(tubes.table(prices @ effects) for tubes, effects in pairs))


def _sampled_effects(f: Network, x: np.ndarray) -> list[np.ndarray]:
    """For each layer, (outputs, neurons): the largest |∂f/∂h| on the rows, and a little more."""
    chain, outputs = Chain.of(f), np.eye(f.widths[-1])
    found = chain.run(x.T)
    by_output = [
        [abs(g).max(axis=1) for g in chain.gradients(found, output[:, np.newaxis])[0][1:]]
        for output in outputs
    ]
    return [np.array(layer) + np.mean(layer) / 100 for layer in zip(*by_output, strict=True)]


def _bounded_effects(f: Network, ranges: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The same as a loose proof sees it: with each slope anywhere that its range allows."""
    effects, middle, radius = list[np.ndarray](), f.weights[-1], 0 * f.weights[-1]
    for weights, curve, ends in reversed(list(zip(f.weights, f.curves, ranges, strict=False))):
        effects.insert(0, abs(middle) + radius)
        slopes = curve.slope(np.linspace(ends[0], ends[1], 257))
        mean, half = (slopes.max(axis=0) + slopes.min(axis=0)) / 2, np.ptp(slopes, axis=0) / 2
        radius = (radius * abs(mean) + effects[0] * half) @ abs(weights)
        middle = middle * mean @ weights
    return effects


def _not_reached(closest: Certificate | None, wanted: np.ndarray) -> ToleranceNotReached:
    assert closest
    j = int((closest.bound / wanted).argmax())
    advice = "raise max_error or narrow the box"
    if closest.attained[j] <= wanted[j]:
        advice += ", or raise max_boxes if few inputs vary"
    return ToleranceNotReached(
        f"no proof passed, with up to {MOST_PIECES} pieces a neuron. The best bound on output {j} "
        f"is {closest.bound[j]:.4g}, where {wanted[j]:.4g} was asked and the largest error found "
        f"is {closest.attained[j]:.4g}: {advice}"
    )
