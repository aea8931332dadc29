"""Branch and bound for the extremes of f, or of g − f, over a box of inputs.

An *end* is the greatest value of an output, or of its negative: there are two for each output.
Each has a value that is `attained` at a point, and a proved `bound`. The search closes the gap.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pylann.kernels import run_tasks, single_threaded_blas
from pylann.lann.forward.gradients import Chain
from pylann.lann.pieces import PieceTable
from pylann.lann.verify.bounds import Bounder, halved
from pylann.network import Network, row_chunks
from pylann.progress import Advance

MOST_BOXES = 2**26

# The default budget, in the multiplications of `Bounder.work`: some seconds.
_USUAL_WORK = 3 * 2**36
# With more inputs, halving one of them does ever less; and at last next to nothing.
_USUAL_INPUTS, _MOST_SPLIT_INPUTS = 8, 64
# A round takes about as long as this much work, however few boxes it has.
_ROUND_WORK = 2**24
# Up to so many inputs, the corners of the boxes find the extremes. Past it they need an ascent.
_FEW_INPUTS = 3
_ASCENT_WORK, _ASCENT_STEPS = 2**27, 32

# From what each end has attained, the bound that would do for it, and a scale for the distance.
Goal = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def attained_ranges(attained: np.ndarray) -> np.ndarray:
    """(outputs,): from each one's least to its greatest value, for the (ends,) that were found."""
    return attained.reshape(2, -1).sum(axis=0)


class Problem:
    """f, or with `stand_in` and its `tables` g − f, on the box from `low` to `high`."""

    def __init__(
        self,
        f: Network,
        low: np.ndarray,
        high: np.ndarray,
        stand_in: Network | None = None,
        tables: Sequence[PieceTable] = (),
    ) -> None:
        self.low, self.high, self.outputs = low, high, f.widths[-1]
        self.free = np.flatnonzero(low < high)
        self.widths = (high - low)[self.free]
        self.bounder = Bounder(f, stand_in, tables, self.free)
        self._terms = [(-1 if stand_in else 1, Chain.of(f))]
        self._terms += [(1, Chain.of(stand_in, tables))] if stand_in else []
        self._row_work = sum(matrix.size + 32 * len(matrix) for matrix in f.weights)

    @property
    def usual_budget(self) -> int:
        """How many boxes to bound, unless the user says."""
        share = min(1, _USUAL_INPUTS / max(len(self.free), 1)) ** 2
        share *= len(self.free) <= _MOST_SPLIT_INPUTS
        return min(max(1, int(share * _USUAL_WORK / self.bounder.work)), MOST_BOXES // 16)

    def rounding(self, x: np.ndarray) -> np.ndarray:
        """(ends,): how near a bound can come to the values around these rows, for its slack."""
        least, greatest = self.bounder(x, x).layers[-1]
        return np.tile(4 * (greatest - least).max(axis=0), 2)

    def inputs(self, points: np.ndarray) -> np.ndarray:
        """(…, inputs) from (…, free inputs)."""
        full = np.broadcast_to(self.low, (*points.shape[:-1], len(self.low))).copy()
        full[..., self.free] = points
        return full

    def ends(self, x: np.ndarray) -> np.ndarray:
        """(rows, ends): the outputs on the (rows, inputs) of `x`, then their negatives."""
        with np.errstate(all="ignore"):
            y = np.sum([sign * chain(x.T) for sign, chain in self._terms], axis=0)
        return np.fmax(np.vstack([y, -y]).T, -np.inf)

    def sample(self, rows: int, random: np.random.Generator, beyond: float = 0.05) -> np.ndarray:
        """(rows, inputs), uniform over a box that is wider by `beyond`, and then held to this one.

        That puts some on the faces, where extremes often are.
        """
        shares = random.uniform(-beyond, 1 + beyond, (rows, len(self.low)))
        return (self.low + shares * (self.high - self.low)).clip(self.low, self.high)

    def peaks(self, work: int) -> np.ndarray:
        """Points uphill from the best of a seeded sample for each end, for about so much work."""
        rows, count = work // self._row_work, 2 * self.outputs
        x = self.sample(min(max(rows, 16), 2**22 // len(self.low), 2**17), np.random.default_rng(0))
        values = np.vstack([self.ends(x[some]) for some in row_chunks(len(x), 1024)])
        each = np.clip(rows // (_ASCENT_STEPS * count), 1, min(len(x), 256))
        best = np.argsort(-values, axis=0, kind="stable")[:each].ravel()
        return self.climb(x[best], np.tile(np.arange(count), each))

    def climb(self, x: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Each row of `x` moved uphill for its end. A stride that does not rise is halved."""
        toward = np.hstack([np.eye(self.outputs), -np.eye(self.outputs)])[:, ends]
        low, high = self.low[:, np.newaxis], self.high[:, np.newaxis]
        best, values, strides = x.T.copy(), np.full(len(x), -np.inf), np.full(len(x), 1 / 16)
        trial, directions = best, np.zeros_like(best)
        with np.errstate(all="ignore"):
            for _ in range(_ASCENT_STEPS):
                runs = [(sign, chain, chain.run(trial)) for sign, chain in self._terms]
                found = (toward * sum(sign * run.sums[-1] for sign, _, run in runs)).sum(axis=0)
                slope = sum(sign * chain.gradients(run, toward)[0][0] for sign, chain, run in runs)
                is_better = found > values
                best[:, is_better], values[is_better] = trial[:, is_better], found[is_better]
                directions[:, is_better] = np.nan_to_num(np.sign(slope))[:, is_better]
                strides *= np.where(is_better, 1.25, 0.5)
                trial = (best + strides * directions * (high - low)).clip(low, high)
        return best.T


@dataclass
class Extremes:
    """The state of a search.

    Attributes:
        bound, attained: (ends,).
        where: (ends, inputs): the points that attain them.
        boxes: how many were bounded.
        is_done: whether every bound met its goal, or came as near as rounding allows.
    """

    bound: np.ndarray
    attained: np.ndarray
    where: np.ndarray
    boxes: int = 0
    is_done: bool = False

    def consider(self, x: np.ndarray, values: np.ndarray) -> None:
        """Keep any of these rows that attains more."""
        best = values.argmax(axis=0)
        is_better = values.max(axis=0) > self.attained
        self.attained[is_better] = values.max(axis=0)[is_better]
        self.where[is_better] = x[best[is_better]]


def search(
    problem: Problem,
    goal: Goal,
    budget: int,
    threads: int,
    advance: Advance,
    refute: bool = False,
) -> Extremes:
    """Halve the worst boxes until the goal is met, or `budget` boxes have been bounded.

    Rounds and chunks do not depend on `threads`, so neither does the result. With `refute` it also
    ends once a point lies above the goal.
    """
    count, chunk = 2 * problem.outputs, problem.bounder.chunk
    nothing = np.full(count, -np.inf)
    found = Extremes(nothing, nothing.copy(), np.tile(problem.low, (count, 1)))
    new = np.stack([problem.low, problem.high])[:, np.newaxis, problem.free]
    inherited = np.full((1, count), np.inf)
    # The boxes that are still open, their bounds, and the input along which to halve each.
    boxes, bounds, axes = new[:, :0], inherited[:0], np.empty(0, np.int64)

    def examine(index: int, worker: int) -> tuple[np.ndarray, ...]:
        some = slice(index * size, (index + 1) * size)
        result = _examine(problem, new[:, some], inherited[some], wanted, scale)
        advance(len(result[0]))
        return result

    with single_threaded_blas():
        x = problem.sample(64, np.random.default_rng(0))
        if len(problem.free) > _FEW_INPUTS:
            x = problem.peaks(_ASCENT_WORK)
        found.consider(x, problem.ends(x))
        wanted, scale = goal(found.attained)
        rounding = problem.rounding(np.unique(found.where, axis=0)[:chunk])
        while len(inherited) and not (refute and (found.attained > goal(found.attained)[0]).any()):
            tasks = -(-len(inherited) // chunk)
            size = -(-len(inherited) // tasks)
            results = zip(*run_tasks(examine, tasks, threads), strict=True)
            new_bounds, new_axes, x, values = map(np.concatenate, results)
            found.boxes += len(x)
            found.consider(x, values)
            wanted, scale = goal(found.attained)
            with np.errstate(invalid="ignore"):
                wanted = np.fmax(wanted, found.attained + rounding)

            boxes, bounds = np.hstack([boxes, new]), np.vstack([bounds, new_bounds])
            axes, excess = np.append(axes, new_axes), _excess(bounds, wanted, scale).max(axis=1)
            is_open = (excess > 0) & (axes >= 0)
            found.bound = np.maximum(found.bound, bounds[~is_open].max(axis=0, initial=-np.inf))
            # Small rounds keep to the worst boxes, and large ones spare sorting them again.
            quota = min(max(chunk, int(is_open.sum()) // 4), (budget - found.boxes) // 2)
            worst = np.flatnonzero(is_open)
            if quota < len(worst):
                worst = worst[np.argpartition(-excess[worst], quota)[:quota]]
            new, inherited = halved(boxes[:, worst], axes[worst]), np.tile(bounds[worst], (2, 1))
            room = min(_ROUND_WORK // problem.bounder.work, budget - found.boxes)
            while 0 < 2 * len(inherited) <= room:
                widest = ((new[1] - new[0]) / problem.widths).argmax(axis=1)
                new, inherited = halved(new, widest), np.tile(inherited, (2, 1))
            is_open[worst] = False
            boxes, bounds, axes = boxes[:, is_open], bounds[is_open], axes[is_open]
        work = found.boxes * problem.bounder.work // 64
        if len(bounds) and not refute and work > _ASCENT_WORK:
            found.consider(x := problem.peaks(work), problem.ends(x))  # The budget has run out.
    found.bound = np.vstack([found.bound, found.attained, bounds, inherited]).max(axis=0)
    found.is_done = bool((found.bound <= wanted).all())
    return found


def _excess(bounds: np.ndarray, wanted: np.ndarray, scale: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(bounds > wanted, np.fmin((bounds - wanted) / scale, np.inf), 0)


def _examine(
    problem: Problem,
    boxes: np.ndarray,
    inherited: np.ndarray,
    wanted: np.ndarray,
    scale: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Each box's bounds, the input to halve or −1, and its best corner with the values there."""
    found = problem.bounder(*problem.inputs(boxes))
    least, greatest = found.layers[-1]
    bounds = np.minimum(np.hstack([greatest, -least]), inherited)
    is_negative, outputs = np.divmod(_excess(bounds, wanted, scale).argmax(axis=1), problem.outputs)
    rises = (found.spans[np.arange(len(outputs)), :, outputs] > 0) ^ (is_negative > 0)[:, None]
    x = problem.inputs(np.where(rises, boxes[1], boxes[0]))

    middle = boxes.mean(axis=0)
    with np.errstate(all="ignore"):
        blame = found.blame(outputs)
    is_known = np.isfinite(blame).all(axis=1, keepdims=True) & blame.any(axis=1, keepdims=True)
    blame = np.where(is_known, blame, (boxes[1] - boxes[0]) / problem.widths)
    blame[(middle <= boxes[0]) | (middle >= boxes[1])] = -2
    axes = np.column_stack([np.full(len(blame), -1), blame]).argmax(axis=1) - 1
    return bounds, axes, x, problem.ends(x)
