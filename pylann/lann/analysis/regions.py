"""The exact linear regions (Definition 2) of a LANN within a window."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from pylann.errors import PylannError, whole_number
from pylann.kernels import run_tasks, thread_count
from pylann.kernels.numba_only import subdivision
from pylann.lann.analysis.windows import Window
from pylann.lann.pieces import PieceTable
from pylann.lann.result import LANN
from pylann.network import Network
from pylann.progress import progress_bar

# Threads meet after each round, to share out the polygons that are left and to notice Ctrl-C. The
# first rounds are short, since they have few polygons to share.
_FIRST_BUDGET, _BUDGET = 2**15, 2**25
_CUTS_A_ROUND = 2**15
_HEADROOM = 32
_LARGEST_PRE_ACTIVATION = 1e-3 / subdivision.MARGIN


def count(
    lann: LANN, window: Window, limit: int, threads: int | None, progress: bool | None
) -> int:
    """The number of activation patterns that hold on more than a border."""
    return 1 + sum(len(batch) for batch in _cuts(lann, window, limit, threads, progress))


def borders(
    lann: LANN, window: Window, limit: int, threads: int | None, progress: bool | None
) -> np.ndarray:
    """The segments that divide a rectangle into its regions: (regions − 1, 2 ends, 2)."""
    cuts = np.concatenate([np.empty((0, 2, 2)), *_cuts(lann, window, limit, threads, progress)])
    anchor, scale = _frame(window)
    return anchor + scale * cuts


def _cuts(
    lann: LANN, window: Window, limit: int, threads: int | None, progress: bool | None
) -> Iterator[np.ndarray]:
    """Batches of the cuts that `subdivision.subdivide` makes."""
    limit, threads = whole_number(limit, "limit", 1), thread_count(threads)
    network, tables = lann.layers, lann.neuron_tables()
    if not tables:
        return
    layers = _hidden_layers(network, tables)
    # Each polygon goes with its place in a stack: higher ones are smaller, and are finished first.
    polygons = [(0, _first_polygon(network, window))]
    regions, budget = 1, _FIRST_BUDGET
    with progress_bar("Counting", None, "regions", progress) as advance:
        while polygons:
            portions = [polygons[first::threads] for first in range(min(threads, len(polygons)))]
            results = run_tasks(
                partial(_subdivide, layers, portions, budget), len(portions), threads
            )
            polygons = sorted(
                (polygon for left, _ in results for polygon in left), key=lambda c: c[0]
            )
            budget = min(2 * budget, _BUDGET)
            for _, cuts in results:
                regions += len(cuts)
                advance(len(cuts))
                yield cuts
            if regions > limit:
                raise PylannError(
                    f"there are more than {limit:,} regions here: look at a smaller part, "
                    "build with a larger tolerance, or raise limit"
                )


def _hidden_layers(network: Network, tables: Sequence[PieceTable]) -> subdivision.Layers:
    widths = network.widths[1:-1]
    firsts = np.cumsum([0, *widths, 0])
    outgoing = np.zeros((firsts[-1], max(widths[1:], default=0)))
    for first, weights in zip(firsts, network.weights[1:-1], strict=False):
        outgoing[first : first + weights.shape[1], : len(weights)] = weights.T
    return subdivision.Layers(
        firsts,
        np.cumsum(np.concatenate([[0], *(table.sizes for table in tables)])),
        np.concatenate([table.lines for table in tables], dtype=np.float64),
        np.concatenate(network.biases[:-1], dtype=np.float64),
        outgoing,
    )


def _subdivide(
    layers: subdivision.Layers,
    portions: list[list[tuple[int, np.ndarray]]],
    budget: int,
    index: int,
    worker: int,
) -> tuple[list[tuple[int, np.ndarray]], np.ndarray]:
    """One thread's round: the polygons that it leaves, and its cuts."""
    polygons = [polygon for _, polygon in portions[index]]
    corners = max(int(polygon[subdivision.HEADER, subdivision.CORNERS]) for polygon in polygons)
    # An odd width keeps a polygon's rows from competing for the same sets of the cache.
    width = max(np.diff(layers.firsts).max(), 2 * corners + _HEADROOM) | 1
    stack = np.empty((len(polygons) + _HEADROOM, subdivision.ROWS, width))
    for slot, polygon in zip(stack, polygons, strict=False):
        slot[:, : polygon.shape[1]] = polygon[:, :width]
    cuts = np.empty((_CUTS_A_ROUND, 2, 2))
    height, made = subdivision.subdivide(layers, stack, len(polygons), cuts, budget)
    return list(enumerate(stack[:height])), cuts[:made]


def _frame(window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Polygons measure from the window's point nearest 0, in units of its sides."""
    return np.clip(0, window.low, window.high), window.high - window.low


def _first_polygon(network: Network, window: Window) -> np.ndarray:
    """The whole window. A line becomes a rectangle in which nothing depends on y."""
    anchor, scale = _frame(window)
    axes = len(scale)
    low, basis = np.zeros(2), np.zeros((3, len(window.origin)))
    low[:axes] = (window.low - anchor) / scale
    high = np.ones(2)
    high[:axes] = (window.high - anchor) / scale
    basis[:axes] = scale[:, np.newaxis] * window.directions
    basis[2] = window.origin + anchor @ window.directions
    weights = network.weights[0].T.astype(np.float64)
    squares = basis**2 @ weights**2
    planes = np.vstack([basis @ weights, squares[0] + squares[1], squares[2]])
    if (largest := abs(planes[:3]).max()) > _LARGEST_PRE_ACTIVATION:
        raise PylannError(
            f"pre-activations reach {largest:.0e} here, and past {_LARGEST_PRE_ACTIVATION:.0e} "
            "rounding hides regions: look at a smaller part"
        )
    return subdivision.rectangle(low, high, planes)
