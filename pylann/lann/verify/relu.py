"""A LANN as a network of ReLUs.

A neuron becomes a constant plus a sum of hinges, height · relu(±(z − knot)). Where the neuron is
flat, its hinges cancel, which costs digits in proportion to |z|. So they all open away from its
flattest piece: there, where a saturated neuron spends its time, they are off.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pylann.errors import PylannError
from pylann.files import EXPORT_NOTE, FilePath
from pylann.lann.analysis.windows import box
from pylann.lann.forward.evaluation import outputs
from pylann.lann.pieces import Neuron, PieceTable
from pylann.lann.summary import DataSummary
from pylann.network import Network

MAX_WEIGHTS = 2**28

# A unit that stays on starts this share of the bounds' size beyond them, clear of rounding.
_SLACK = 2**-10
_FAR = 2**10  # Hinges that cancel at such a z leave float32 four digits.
_ACCURACY = 1e-5  # Of the largest output nearby.


class _Relus(Network):
    """Its ONNX file says that it is a result and no model, so that `--export` may replace it."""

    def to_onnx(self, path: FilePath, *, head: bool = True, note: str = EXPORT_NOTE) -> None:
        super().to_onnx(path, head=head, note=note)


class _Hinges(NamedTuple):
    """A layer's units. Neuron j is `constants[j]` plus the hinges whose owner is j."""

    constants: np.ndarray
    owners: np.ndarray
    knots: np.ndarray
    signs: np.ndarray
    heights: np.ndarray


def to_relu(
    network: Network,
    tables: Sequence[PieceTable],
    data: DataSummary | None,
    low: Any,
    high: Any,
    dtype: Any,
) -> Network:
    """See `LANN.to_relu`."""
    if dtype is not None and dtype not in (np.float32, np.float64, float, "float32", "float64"):
        raise PylannError(f'dtype must be "float32" or "float64", not {dtype!r}')
    if (low is None) != (high is None):
        raise PylannError("give both low and high, or neither")
    layers = [[table[j] for j in range(len(table))] for table in tables]
    if dtype is None and data and data.largest > _FAR and not _is_all_relu(network):
        dtype = np.float64
    if low is not None:
        from pylann.lann.verify.bounds import layer_bounds  # Only bounds need Numba.

        low, high = box(low, high, network.widths[0], network.inputs.names)
        if data:
            data.require_overlap(low, high)
        ranges = zip(layers, layer_bounds(network, tables, low, high), strict=False)
        layers = [list(map(_cropped, neurons, *ends)) for neurons, ends in ranges]
    hinges = [_layer_hinges(neurons) for neurons in layers]
    relus = _assemble(network, hinges, network.dtype if dtype is None else dtype)
    if low is None or (dtype is not None and relus.dtype == np.float32):
        return relus

    # The units that stay on grow with the box and with depth, until digits are lost.
    parts = (low, high), _working_part(network, low, high)
    shares = np.random.default_rng(0).random((64, network.widths[0]))
    x = np.vstack([a + shares * (b - a) for a, b in parts])
    exact = outputs(network.in_float64(), tables, x, "auto", 1)
    # Far outputs would hide a loss in the working part, so each has its own scale. There all
    # outputs may be 0, and a unit of one neuron stands in for them.
    scales = np.maximum(abs(exact).reshape(2, -1).max(axis=1), [0, abs(network.weights[-1]).max()])

    def is_accurate(candidate: Network) -> bool:
        errors = abs(candidate(x) - exact).reshape(2, -1).max(axis=1)
        return bool((errors <= _ACCURACY * scales).all())

    if is_accurate(relus) or is_accurate(relus := _assemble(network, hinges, np.float64)):
        return relus
    raise PylannError(
        "within these bounds the network of ReLUs would lose its accuracy, even in float64: "
        "narrow them, or leave them out"
    )


def _is_all_relu(network: Network) -> bool:
    return all(len(curve.kinks or ()) == 1 for curve in network.curves)


def _working_part(network: Network, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The ends of the part of a box where the first layer is nearest 0, as it is on real data."""
    weights = network.weights[0].astype(np.float64)
    centre = np.linalg.lstsq(weights, -network.biases[0])[0].clip(low, high)
    with np.errstate(divide="ignore"):
        reach = 1 / abs(weights).max(axis=0)
    return np.clip([centre - reach, centre + reach], low, high)


def _assemble(network: Network, hinges: Sequence[_Hinges], dtype: Any) -> Network:
    widths = [network.widths[0], *(len(layer.owners) for layer in hinges), network.widths[-1]]
    if (size := np.dot(widths[:-1], widths[1:])) > MAX_WEIGHTS:
        raise PylannError(
            f"the network of ReLUs would have {size:,} weights, and the limit is {MAX_WEIGHTS:,}: "
            "build with a larger tolerance, or take the table of pieces"
        )

    weights, biases = [], []
    for matrix, bias, before, after in zip(
        network.weights, network.biases, [None, *hinges], [*hinges, None], strict=True
    ):
        if before is not None:
            bias = bias + matrix @ before.constants
            matrix = matrix[:, before.owners] * before.heights
        matrix = matrix.astype(dtype)
        if after is not None:
            bias = after.signs * (bias[after.owners] - after.knots)
            matrix = matrix[after.owners]
            matrix *= after.signs[:, np.newaxis].astype(dtype)
        weights.append(matrix)
        biases.append(bias)
    relus = _Relus.__new__(_Relus)
    vars(relus).update(vars(network.replaced(weights=weights, biases=biases, activations="relu")))
    return relus


def _cropped(neuron: Neuron, low: float, high: float) -> Neuron:
    """The same function between the bounds, with only the pieces there, and with a flat one.

    A function with a flat piece takes one hinge a breakpoint. If there is none between the bounds
    it is put beyond one of them, and the hinge that starts there is always on.
    """
    slack = _SLACK * (max(abs(low), abs(high)) or 1)
    neuron = neuron.between(low, high)
    knots, slopes, intercepts = neuron.breakpoints, neuron.slopes, neuron.intercepts
    if not slopes.all():
        return neuron
    # That hinge is large throughout, so take the end where it does less harm.
    at_low = abs(slopes[0]) * (1 + abs(low)) <= abs(slopes[-1]) * (1 + abs(high))
    end = low - slack if at_low else high + slack
    level = neuron(end)
    knot, piece = (0, 0) if at_low else (len(knots), len(slopes))
    return Neuron(
        np.insert(knots, knot, end),
        np.insert(slopes, piece, 0),
        np.insert(intercepts, piece, level),
    )


def _layer_hinges(neurons: Sequence[Neuron]) -> _Hinges:
    constants, hinges = zip(*map(_hinges, neurons), strict=True)
    owners = np.repeat(np.arange(len(neurons)), [len(rows) for rows in hinges])
    if len(owners) == 0:  # Every neuron is constant, but a layer needs a unit: relu(0 · z).
        return _Hinges(np.array(constants), np.zeros(1, np.int64), *np.zeros((3, 1)))
    return _Hinges(np.array(constants), owners, *np.vstack(hinges).T)


def _hinges(neuron: Neuron) -> tuple[float, np.ndarray]:
    """The constant, and a row for each hinge: its knot, sign and height.

    Two hinges open both ways from the pivot, a breakpoint next to the flattest piece, and give the
    pieces on its two sides. Each other breakpoint adds its change of slope, further out.
    """
    knots, slopes = neuron.breakpoints, neuron.slopes
    if len(knots) == 0:
        knots, slopes = np.zeros(1), np.repeat(slopes, 2)
    pivot = min(int(abs(slopes).argmin()), len(knots) - 1)
    bends = np.diff(slopes)
    rows = np.column_stack(
        [
            np.insert(knots, pivot, knots[pivot]),
            np.where(np.arange(len(slopes)) <= pivot, -1, 1),
            [*bends[:pivot], -slopes[pivot], slopes[pivot + 1], *bends[pivot + 1 :]],
        ]
    )
    return float(neuron(knots[pivot])), rows[rows[:, 2] != 0]
