"""The two questions that the search answers: a network's range, and a LANN's largest error."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pylann.data.box import sample_box
from pylann.data.rows import Rows
from pylann.errors import PylannError, positive_number, whole_number
from pylann.kernels import thread_count
from pylann.lann.analysis.windows import box
from pylann.lann.verify.certificate import Certificate, OutputRange
from pylann.lann.verify.search import MOST_BOXES, Extremes, Goal, Problem, attained_ranges, search
from pylann.models.dispatch import read_model
from pylann.models.folding import dense_chain_needed
from pylann.network import Network
from pylann.progress import progress_bar

_USUAL_GAP = 1e-6
_CHECKED_ROWS = 256


def output_range(
    model: Any,
    low: Any,
    high: Any,
    gap: float | None = None,
    *,
    head: bool = True,
    activation: str | Sequence[str] | None = None,
    layers: Sequence[str] | None = None,
    input_shape: Sequence[int] | None = None,
    max_boxes: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> OutputRange:
    """The least and greatest value of each output of a dense chain over a box, with a proof.

    Args:
        model: a dense chain, in any form that `as_network` takes.
        low: the lower end of the box: a number for each input, or one for all.
        high: its upper end, in the same form.
        gap: how far a proved end may lie beyond a value that was found, in the outputs' units.
            By default 10⁻⁶, or that share of a range below 1, or as little as rounding allows.
        head: a model with a head, such as a softmax, is refused unless this is False. The range
            is then that of the outputs before it.
        activation: for a source that does not name it, as for `as_network`.
        layers: the layers to use, as for `as_network`.
        input_shape: the shape of one row, where the model leaves it open.
        max_boxes: how many parts of the box to bound at most; by default some seconds' worth. If
            that does not close the gap there is a warning, and the ends are still proved.
        threads: how many CPU threads to use; by default all cores.
        progress: whether to show a progress bar; by default for long work on a terminal.

    Returns:
        An `OutputRange`, with the proved ends and the inputs that come nearest to them.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1.0]], [[2.0]]], [[0.0], [0.0]], "silu")
        >>> found = pylann.output_range(net, -4, 1)
        >>> found.low.round(4), found.high.round(4)
        (array([-0.5569]), array([1.4621]))
    """
    gap = None if gap is None else positive_number(gap, "the gap")
    network, low, high = read_on_box(model, low, high, activation, layers, input_shape)
    require_no_head(network, head)
    problem = Problem(network, low, high)

    def goal(best: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gaps = np.tile(_USUAL_GAP * attained_ranges(best).clip(1e-200, 1), 2)
        gaps = np.full(len(best), gap) if gap else gaps
        return best + gaps, gaps

    found = _search_as_asked(problem, goal, max_boxes, threads, progress)
    (high, low), (greatest, least) = np.split(found.bound, 2), np.split(found.attained, 2)
    argmax, argmin = np.split(found.where, 2)
    result = OutputRange(-low, high, -least, greatest, argmin, argmax, found.boxes)
    if not found.is_done or not result.gap <= (gap or 1e300) * (1 + 1e-6):
        cause = "rounding allows no less" if found.is_done else "raise max_boxes or the gap"
        warnings.warn(
            f"after {found.boxes:,} box(es) the gap is {result.gap:.3g}. The range is proved, but "
            f"may be that much too wide: {cause if result.gap < np.inf else 'narrow the box'}",
            stacklevel=2,
        )
    return result


@dense_chain_needed()
def read_on_box(
    model: Any, low: Any, high: Any, *reading: Any
) -> tuple[Network, np.ndarray, np.ndarray]:
    """The network in float64, checked against the model on points of the box; and that box."""
    source = read_model(model, *reading)
    network = source.network()
    low, high = box(low, high, network.widths[0], network.inputs.names)
    network = source.network(Rows(sample_box(low, high, _CHECKED_ROWS))).in_float64()
    return network.replaced(inputs=replace(network.inputs, rounded_to=None)), low, high


def certify(
    problem: Problem, gap: float, max_boxes: int | None, threads: int | None, progress: bool | None
) -> Certificate:
    """See `LANN.certify`."""
    gap = positive_number(gap, "the gap")

    def goal(best: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wanted = np.tile((1 + gap) * best.reshape(2, -1).max(axis=0) + 1e-200, 2)
        return wanted, wanted

    return certificate_of(problem, _search_as_asked(problem, goal, max_boxes, threads, progress))


def certificate_of(problem: Problem, found: Extremes) -> Certificate:
    """The worse of each output's two ends."""
    bound, attained = found.bound.reshape(2, -1), found.attained.reshape(2, -1)
    witness = found.where[np.arange(problem.outputs) + problem.outputs * attained.argmax(axis=0)]
    ends = problem.low, problem.high
    return Certificate(bound.max(axis=0), abs(attained).max(axis=0), witness, *ends, found.boxes)


def _search_as_asked(
    problem: Problem, goal: Goal, max_boxes: int | None, threads: int | None, progress: bool | None
) -> Extremes:
    """A search with the user's budget, threads and progress bar."""
    budget = budget_of(problem, max_boxes)
    with progress_bar("Proving", budget, "boxes", progress) as advance:
        return search(problem, goal, budget, thread_count(threads), advance)


def budget_of(problem: Problem, max_boxes: int | None) -> int:
    """The user's budget, or else the usual one."""
    if max_boxes is None:
        return problem.usual_budget
    return whole_number(max_boxes, "max_boxes", 1, MOST_BOXES)


def require_no_head(network: Network, head: bool) -> None:
    """Outputs before a head must not pass for the model's own."""
    if head and network.head:
        raise PylannError(
            f"the model ends in {network.head}, which this cannot include: pass head=False for the "
            "outputs before it"
        )
