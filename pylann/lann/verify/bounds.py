"""Proved bounds on f, on g, or on g − f, over many boxes of inputs at once.

Each value is enclosed twice, and the better bound counts. An interval suits neurons that saturate,
but widens with every layer. A zonotope, centre + spans·ε ± noise with ε in [−1, 1] for each input,
passes straight neurons without loss. Its noise is the sum of the gaps that bent neurons leave,
each times its coefficient, which is found by substituting backward.

Rounding. A sum of n products, in any order, is off by at most n·2⁻⁵³ times the sum of their sizes.
So what a layer's products lose, forward or backward, is at most a small share of |W|·size + |b|,
where `size` bounds all terms of the layer's inputs. That is added to the noise, and to the next
gaps, through which it reaches later layers like any other gap.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pylann.activations import Activation
from pylann.errors import PylannError, UnsupportedModel
from pylann.kernels import single_threaded_blas
from pylann.kernels.numba_only import enclosure
from pylann.lann.analysis.windows import box
from pylann.lann.pieces import PieceTable
from pylann.network import Network

# tests/lann/verify/test_curves.py holds every named activation to this, and to its `cuts`.
ACCURACY = 2.0**-45
MOST_PERIODS = 2**12
# Underflow loses under 2⁻¹⁰⁷⁴ a product, so under `_TINY` in all, while sizes stay below `_HUGE`.
_TINY, _HUGE = 1e-150, 1e150
MOST_WEIGHT = 1e100
_MOST_POINTS = 2**22
_CHUNK_VALUES = 2**19
_LAYER_BOXES, _LAYER_WORK = 1024, 2**30


def cuts(curve: Activation) -> np.ndarray:
    """Ascending points between which φ′ is monotone. Beyond the ends nothing is known."""
    if curve.is_own:
        raise UnsupportedModel(
            f"nothing can be proved of the {curve.name}, which is known only by its values: a "
            "proof needs a named activation"
        )
    if curve.period:
        return curve.period / 2 * np.arange(-2 * MOST_PERIODS, 2 * MOST_PERIODS + 1)
    # The others only keep the tangents of a wide range close to the curve.
    others = [] if curve.kinks else np.array([-8, -3, -1.5, 1.5, 3, 8]) / curve.squash
    return np.unique([-np.inf, 0, np.inf, *(curve.kinks or curve.inflections or ()), *others])


class _Neurons:
    """A hidden layer's ℓ and φ. Either may be absent, and is then 0."""

    def __init__(self, width: int, table: PieceTable | None, curve: Activation | None) -> None:
        self._is_curve_alone, self._curve = table is None, curve
        self._table = table or PieceTable(np.arange(width + 1), np.zeros((width, 3)))
        self._knots = np.ascontiguousarray(self._table.lines[:, 0])
        self._cuts = cuts(curve) if curve else np.array([-np.inf, np.inf])
        self._cut_slopes, self._accuracy = np.zeros(len(self._cuts)), 0.0
        if curve:
            self._cut_slopes[1:-1] = curve.slope(self._cuts[1:-1])
            self._accuracy = ACCURACY * (1 + abs(curve.function(np.zeros(1))[0]))

    def enclose(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """(6, boxes, tracks, neurons): the kernel's rows, for ranges of that shape."""
        boxes, tracks, width = low.shape
        ends, count, points = np.empty((boxes, width), np.int64), 12 * boxes * width, np.empty(0)
        while count > len(points):
            if count > _MOST_POINTS and boxes > 1:  # As a sine has over a wide range.
                halves = map(self.enclose, np.array_split(low, 2), np.array_split(high, 2))
                return np.concatenate(list(halves), axis=1)
            points, pieces = np.empty(count), np.empty(count, np.int64)
            count = enclosure.place_points(
                low, high, self._table.starts, self._knots, self._cuts, points, pieces, ends
            )
        points, curve = points[:count], self._curve
        values, slopes = (
            (curve.function(points), curve.slope(points)) if curve else [0 * points] * 2
        )
        if self._is_curve_alone:  # 0 − (−φ)
            values, slopes = -values, -slopes
        out = np.empty((len(enclosure.ROWS), boxes, 2, width))
        curve_facts = (self._cuts, self._cut_slopes, self._accuracy)
        found = (points, pieces, ends, values, slopes)
        enclosure.enclose(low, high, self._table.lines, *curve_facts, *found, out)
        if self._is_curve_alone:
            out[enclosure.SLOPE] = out[enclosure.CROSS]
            return out[:, :, 1:]
        return out[:, :, :tracks]


class _Passed(NamedTuple):
    """What a hidden layer leaves for the later ones. Each is (boxes, …)."""

    slopes: np.ndarray
    cross: np.ndarray | None
    gaps: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True, eq=False)
class Bounds:
    """What holds on each box. NaN has become infinity.

    Attributes:
        layers: for each layer, (2, boxes, values): the lower and the upper bounds.
        spans: (boxes, free inputs, outputs): the linear part of the outputs.
    """

    layers: list[np.ndarray]
    spans: np.ndarray
    _passed: Sequence[_Passed]
    _coefficients: Sequence[np.ndarray]

    def blame(self, outputs: np.ndarray) -> np.ndarray:
        """(boxes, free inputs): how much of one output's noise in each box is due to each input."""
        total = np.zeros(self.spans.shape[:2])
        for passed, by_output in zip(self._passed[::-1], self._coefficients, strict=True):
            boxes = np.arange(len(outputs)) % len(by_output)
            noise = by_output[boxes, outputs] * passed.gaps
            noise = noise.reshape(len(noise), -1, passed.shares.shape[2]).sum(axis=1)
            total += np.vecdot(passed.shares, noise[:, np.newaxis])
        return total


class Bounder:
    """Bounds f; or g, which is `stand_in` with `tables` for its activations; or with both, g − f.

    Args:
        free: the inputs that vary. In all boxes, the others must be one number each.

    Attributes:
        work: about how many multiplications a box takes.
        chunk: how many boxes to bound at a time.
    """

    def __init__(
        self, f: Network | None, g: Network | None, tables: Sequence[PieceTable], free: np.ndarray
    ) -> None:
        network = f or g
        assert network
        self.free, self._tracks = free, 2 if f and g else 1
        self._layers = _side_by_side(f, g) if f and g else _affine(network)
        self._sizes = [(abs(weights), abs(bias)) for weights, bias in self._layers]
        if max(weights.max() for weights, _ in self._sizes) > MOST_WEIGHT:
            raise PylannError(f"nothing can be proved with weights beyond ±{MOST_WEIGHT:g}")
        self._neurons = [
            _Neurons(width, tables[i] if g else None, f.curves[i] if f else None)
            for i, width in enumerate(network.widths[1:-1])
        ]
        widths = np.array([len(bias) for _, bias in self._layers])
        # Twice what any sum here can lose, which leaves room for rounding the slack itself.
        self._share = (network.widths[0] + int(widths.sum()) + 16) * 2.0**-51
        products = np.cumsum(widths[:-1] * widths[1:])
        backward = widths[2:] @ products[:-1] if len(widths) > 2 else 0
        forward = (len(free) + 8) * (widths[0] + (products[-1] if len(products) else 0))
        self.work = int(backward + forward + 4096 * (widths.sum() // self._tracks + len(free) + 8))
        values = max((len(free) + 32) * widths.max(), widths.max() * widths[2:].max(initial=0))
        self.chunk = int(np.clip(_CHUNK_VALUES // values, 1, 1024))

    def __call__(self, low: np.ndarray, high: np.ndarray) -> Bounds:
        """The bounds on the (boxes, inputs) boxes from `low` to `high`."""
        with np.errstate(all="ignore"):
            return self._propagate(low, high)

    def _propagate(self, low: np.ndarray, high: np.ndarray) -> Bounds:
        share, boxes, layers, passed = self._share, len(low), [], list[_Passed]()
        centre, size = (low + high) / 2, np.maximum(abs(low), abs(high))
        spans = (high - low)[:, self.free, np.newaxis] / 2 * self._layers[0][0].T[self.free]
        usual = abs(spans).sum(axis=2, keepdims=True)
        usual /= usual.sum(axis=1, keepdims=True) + _TINY
        for layer, (weights, bias) in enumerate(self._layers):
            weight_sizes, bias_sizes = self._sizes[layer]
            centre = centre @ weights.T + bias
            spans = _times(spans, weights.T) if layer else spans
            size = np.where(size < _HUGE, size, np.nan)
            rounding = share * (size @ weight_sizes.T + bias_sizes) + _TINY
            noise, coefficients = self._noise(layer, passed)
            noise += rounding
            lengths = abs(spans)
            reach = (lengths.sum(axis=1) + noise) * (1 + share)

            middle, radius = (low + high) / 2, (high - low) / 2
            radius = (radius + share * (abs(middle) + radius)) @ weight_sizes.T
            middle, radius = middle @ weights.T + bias, radius + (share * bias_sizes + _TINY)
            # Adding 0 times a centre makes NaN of one that has overflowed.
            reach, radius = reach + 0 * centre, radius + 0 * middle
            low = np.fmax(np.fmax(centre - reach, middle - radius), -np.inf)
            high = np.fmin(np.fmin(centre + reach, middle + radius), np.inf)
            layers.append(np.stack([low, high]))
            if layer == len(self._neurons):
                break

            by_track = (boxes, self._tracks, -1)
            found = self._neurons[layer].enclose(low.reshape(by_track), high.reshape(by_track))
            slopes, cross, offsets, gaps, low, high = found.reshape(len(found), boxes, -1)
            width = found.shape[3]
            cross = cross[:, width:] if self._tracks == 2 else None
            steepness = abs(slopes), None if cross is None else abs(cross)
            size = _through(abs(centre) + reach, *steepness) + abs(offsets) + gaps
            gaps = gaps + _through(rounding, *steepness) + share * size + _TINY
            shares = lengths[..., :width] + usual * noise[:, np.newaxis, :width]
            passed.append(_Passed(slopes, cross, gaps, shares / reach[:, np.newaxis, :width]))
            centre = _through(centre, slopes, cross) + offsets
            spans = _through(spans, slopes[:, None], None if cross is None else cross[:, None])
        return Bounds(layers, spans, passed, coefficients)

    def _noise(self, layer: int, passed: Sequence[_Passed]) -> tuple[Any, list[np.ndarray]]:
        """Σ |coefficient|·gap for each value of a layer; and each |coefficient|, last first."""
        if not passed:
            return 0.0, []
        coefficients, sizes = self._layers[layer][0][np.newaxis], [self._sizes[layer][0][None]]
        noise = passed[-1].gaps @ sizes[0][0].T
        for earlier in range(layer - 1, 0, -1):
            slopes, cross = passed[earlier][:2]
            by_input = coefficients * slopes[:, np.newaxis]
            if cross is not None:
                width = cross.shape[1]
                by_input[..., :width] += coefficients[..., width:] * cross[:, np.newaxis]
            coefficients = _times(by_input, self._layers[earlier][0])
            sizes.append(abs(coefficients))
            noise += (sizes[-1] @ passed[earlier - 1].gaps[..., np.newaxis])[..., 0]
        return noise, sizes


def _affine(network: Network) -> list[tuple[np.ndarray, np.ndarray]]:
    pairs = zip(network.weights, network.biases, strict=True)
    return [(weights.astype(np.float64), bias.astype(np.float64)) for weights, bias in pairs]


def _side_by_side(f: Network, g: Network) -> list[tuple[np.ndarray, np.ndarray]]:
    """The layers from ℓ and ℓ − φ to the next u and δ. The last gives δ alone."""
    layers = []
    for (ours, our_bias), (theirs, their_bias) in zip(_affine(g), _affine(f), strict=True):
        weights = np.block([[ours, 0 * theirs], [ours - theirs, theirs]])
        layers.append((weights, np.append(our_bias, our_bias - their_bias)))
    layers[0] = layers[0][0][:, : f.widths[0]].copy(), layers[0][1]
    layers[-1] = layers[-1][0][f.widths[-1] :], layers[-1][1][f.widths[-1] :]
    return layers


def _through(values: np.ndarray, slopes: np.ndarray, cross: np.ndarray | None) -> np.ndarray:
    """The linear part of the neurons' enclosures, applied along the last axis."""
    result = values * slopes
    if cross is not None:
        result[..., cross.shape[-1] :] += values[..., : cross.shape[-1]] * cross
    return result


def _times(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`stack @ matrix` as one product."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:-1], matrix.shape[1])


def layer_bounds(
    network: Network, tables: Sequence[PieceTable] | None, low: Any, high: Any
) -> tuple[np.ndarray, ...]:
    """One (2, neurons) array a layer, of g or else of f. A box of few inputs is first cut up."""
    low, high = box(low, high, network.widths[0], network.inputs.names)
    free = np.flatnonzero(low < high)
    bounder = (
        Bounder(network, None, (), free) if tables is None else Bounder(None, network, tables, free)
    )
    parts = np.stack([low, high])[:, np.newaxis]
    halvings = int(math.log2(max(1, min(_LAYER_BOXES, _LAYER_WORK // bounder.work))))
    for axis in np.resize(free, halvings) if 0 < len(free) <= halvings else ():
        parts = halved(parts, np.full(parts.shape[1], axis))
    with single_threaded_blas():
        chunks = np.array_split(parts, -(-parts.shape[1] // bounder.chunk), axis=1)
        found = [bounder(*chunk).layers for chunk in chunks]
    joined = (np.concatenate(layer, axis=1) for layer in zip(*found, strict=True))
    return tuple(np.stack([lows.min(axis=0), highs.max(axis=0)]) for lows, highs in joined)


def halved(boxes: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The lower halves of (2, boxes, inputs) boxes, each along its axis, then the upper ones."""
    each, halves = np.arange(len(axes)), np.tile(boxes, (1, 2, 1))
    halves[1, each, axes] = halves[0, len(axes) + each, axes] = boxes[:, each, axes].mean(axis=0)
    return halves
