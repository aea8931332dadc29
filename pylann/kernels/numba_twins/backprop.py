"""Numba twin of csrc/cpu/backprop.cpp.

A network takes `span` lanes of every vector: one if it is small, and all if it is large. Neuron j
of a hidden layer is in the network's lane j % span, of the layer's vector j // span.

`signals` has the inputs and then each layer's outputs, each followed by the input of the biases.
`weights` has a run of vectors, one for each signal below, for each vector of the first layer and
then for each neuron of the later ones.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pylann.kernels.jit import jit
from pylann.kernels.numba_twins import simd
from pylann.kernels.numba_twins.simd import LANES, splat, swap_lanes, vectors
from pylann.kernels.protocol.backprop import parameter_count

__all__ = ["networks_per_batch", "train_networks"]

# These functions allocate no arrays, so they can do without reference counts.
_inline = jit(_nrt=False, forceinline=True)

_BATCH_WORK = 3e8
# A network with more parameters than this for each of its lanes takes more lanes.
_PARAMETERS_PER_LANE = 128
_TARGET_BIT = 1 << 20
# Numba cannot flush subnormal numbers, which are slow. Adding this keeps velocities above them.
_FLOOR = 1e-30


class _Group(NamedTuple):
    """The networks that share the lanes. The arrays are of vectors, except the first two."""

    widths: np.ndarray
    sizes: np.ndarray  # Each layer's signals, with that of the biases.
    span: int
    selectors: np.ndarray  # Vector i is 1 in lane i of each network, and 0 in the others.
    present: np.ndarray  # For each signal, 1 in the lanes that hold a neuron.
    signals: np.ndarray
    deltas: np.ndarray  # For each signal, -rate * dE/dz.
    weights: np.ndarray
    velocities: np.ndarray
    off: float  # What is fed for an input of 0.
    stop: np.ndarray


def networks_per_batch(widths: np.ndarray, row_passes: int) -> int:
    group = LANES // _span(widths)
    work = (parameter_count(widths) + 100) * max(1, row_passes)
    return group * int(np.clip(_BATCH_WORK / work / group, 1, 64))


def _span(widths: np.ndarray) -> int:
    """It decides the order of additions, so it may depend on the architecture alone."""
    return min(LANES, 1 << (parameter_count(widths) // _PARAMETERS_PER_LANE).bit_length())


@_inline
def _logistic(z: Any) -> Any:
    """As in csrc/cpu/backprop_math.hpp."""
    rounder = 1.5 * 2**23 + 127
    exponent = simd.clamp(z, 40) * -1.44269504
    whole = exponent + rounder
    r = exponent - (whole - rounder)
    even, odd = r * r + 25.039127, r * 8.677846
    return (even - odd) / (simd.as_exponent(whole) * (even + odd) + (even - odd))


@_inline
def _total(values: Any, span: int) -> Any:
    """In each lane, the sum over its network's lanes."""
    if span > 1:
        values += swap_lanes(values, 1)
    if span > 2:
        values += swap_lanes(values, 2)
    if span > 4:
        values += swap_lanes(values, 4)
    if span > 8:
        values += swap_lanes(values, 8)
    return values


@_inline
def _dot(group: _Group, at: int, below: int, size: int) -> Any:
    weights, signals = vectors(group.weights), vectors(group.signals)
    z = splat(0)
    for i in range(size):
        z += weights[at + i] * signals[below + i]
    return z


@_inline
def _forward(group: _Group, example: Any) -> Any:
    """The output, in the first lane of each network."""
    signals, present, selectors = (
        vectors(group.signals),
        vectors(group.present),
        vectors(group.selectors),
    )
    inputs, span = group.widths[0], group.span
    for i in range(inputs):
        signals[i] = simd.has_bits(example, 1 << (inputs - 1 - i)) * (1 - group.off) + group.off
    at, below = 0, inputs + 1
    for j in range(below, below + group.sizes[1] - 1):
        signals[j] = _logistic(_dot(group, at, 0, inputs + 1)) * present[j]
        at += inputs + 1
    for layer in range(2, len(group.widths)):
        size = group.sizes[layer - 1]
        for j in range(group.sizes[layer] - 1):
            z = splat(0)
            for lane in range(min(span, group.widths[layer] - j * span)):
                z += _total(_dot(group, at, below, size), span) * selectors[lane]
                at += size
            signals[below + size + j] = _logistic(z) * present[below + size + j]
        below += size
    return signals[below]


@_inline
def _update(group: _Group, at: int, push: Any, momentum: float) -> None:
    weights, velocities = vectors(group.weights), vectors(group.velocities)
    velocity = velocities[at] * momentum + (push + _FLOOR)
    velocities[at] = velocity
    weights[at] += velocity


@_inline
def _backward(group: _Group, output_delta: Any, momentum: float) -> None:
    signals, deltas, selectors = (
        vectors(group.signals),
        vectors(group.deltas),
        vectors(group.selectors),
    )
    weights, span = vectors(group.weights), group.span
    start, above = len(group.weights), len(group.signals) - 2
    deltas[above] = output_delta
    for layer in range(len(group.widths) - 1, 1, -1):
        size, neurons = group.sizes[layer - 1], group.widths[layer]
        start, below = start - size * neurons, above - size
        at = start
        for j in range(group.sizes[layer] - 1):
            for lane in range(min(span, neurons - j * span)):
                sent = _total(deltas[above + j] * selectors[lane], span)
                for i in range(below, above):
                    deltas[i] = sent * weights[at + i - below] + (
                        splat(0) if at == start else deltas[i]
                    )
                    _update(group, at + i - below, sent * signals[i], momentum)
                at += size
        for i in range(below, above):
            deltas[i] = deltas[i] * (signals[i] - signals[i] * signals[i])
        above = below
    for j in range(group.sizes[1] - 1):
        delta = deltas[above + j]
        for i in range(above):
            _update(group, j * above + i, delta * signals[i], momentum)


@jit(_nrt=False)
def _run_rows(
    group: _Group, examples: np.ndarray, outputs: np.ndarray, rate: float, momentum: float
) -> None:
    """Write the examples' outputs. With a rate, learn from each."""
    for row in range(len(examples)):
        if group.stop[0]:
            break
        example = vectors(examples)[row]
        y = vectors(outputs)[row] = _forward(group, example)
        if rate:
            error = simd.has_bits(example, _TARGET_BIT) - y
            _backward(group, error * rate * (y - y * y), momentum)


@jit(_nrt=False)
def _mean_squared_error(examples: np.ndarray, outputs: np.ndarray, lane: int) -> float:
    total = 0.0
    for row in range(len(examples)):
        total += (np.float64(outputs[row, lane]) - (examples[row, lane] >= _TARGET_BIT)) ** 2
    return total / len(examples)


@jit(_nrt=False)
def _train(
    group: _Group,
    training: np.ndarray,
    validation: np.ndarray,
    outputs: np.ndarray,
    epochs: int,
    rate: float,
    momentum: float,
    best: np.ndarray,
    best_epoch: np.ndarray,
    least_error: np.ndarray,
) -> None:
    for epoch in range(1, epochs + 1):
        if group.stop[0]:
            break
        _run_rows(group, training, outputs, rate, momentum)
        _run_rows(group, validation, outputs, 0.0, 0.0)
        for network in range(len(best_epoch)):
            first = network * group.span
            error = _mean_squared_error(validation, outputs, first)
            if error < least_error[network]:
                least_error[network], best_epoch[network] = error, epoch
                for i in range(len(best)):
                    for lane in range(first, first + group.span):
                        best[i, lane] = group.weights[i, lane]


def _lay_out(widths: np.ndarray, bipolar: bool, stop: np.ndarray) -> tuple[_Group, np.ndarray]:
    """An empty group, and (vectors, span): each weight's index in the protocol, or -1."""
    span = _span(widths)

    def in_lanes(indices: np.ndarray) -> np.ndarray:
        """(rows, n) as (rows, vectors, span), filled up with -1."""
        filled = np.full((len(indices), -(-indices.shape[1] // span) * span), -1, np.int32)
        filled[:, : indices.shape[1]] = indices
        return filled.reshape(len(indices), -1, span)

    blocks, is_present, start = [], [np.ones((widths[0] + 1, span), bool)], 0
    for inputs, neurons in pairwise(widths.tolist()):
        indices = start + np.arange(neurons * (inputs + 1), dtype=np.int32).reshape(neurons, -1)
        if start == 0:
            blocks.append(in_lanes(indices.T).swapaxes(0, 1))
        else:
            blocks.append(np.hstack([in_lanes(indices[:, :-1]), in_lanes(indices[:, -1:])]))
        is_present += [in_lanes(np.zeros((1, count)))[0] == 0 for count in (neurons, 1)]
        start += indices.size
    order = np.concatenate([block.reshape(-1, span) for block in blocks])
    sizes = np.array([widths[0], *-(-widths[1:] // span)]) + 1
    selectors, (present, signals, deltas) = simd.zeros(span), simd.zeros(3, sizes.sum())
    selectors[:] = np.tile(np.eye(span), LANES // span)
    present[:] = signals[:] = np.tile(np.concatenate(is_present), LANES // span)
    weights, velocities = simd.zeros(2, len(order))
    arrays = selectors, present, signals, deltas, weights, velocities
    return _Group(widths, sizes, span, *arrays, -1.0 if bipolar else 0.0, stop), order


def _examples(tables: np.ndarray, rows: np.ndarray, span: int) -> np.ndarray:
    """(rows, LANES): each network's row numbers, with their targets in `_TARGET_BIT`."""
    examples = simd.zeros(rows.shape[1]).view(np.int32)
    marked = rows + np.int32(_TARGET_BIT) * np.take_along_axis(tables, rows, axis=1)
    examples.reshape(len(examples), -1, span)[:, : len(rows)] = marked.T[..., None]
    return examples


def train_networks(
    widths: np.ndarray,
    weights: np.ndarray,
    tables: np.ndarray,
    training: np.ndarray,
    validation: np.ndarray,
    epochs: int,
    rate: float,
    momentum: float,
    bipolar: bool,
    best_epoch: np.ndarray,
    train_error: np.ndarray,
    outputs: np.ndarray,
    stop: np.ndarray,
) -> None:
    group, order = _lay_out(widths, bipolar, stop)
    span, is_weight = group.span, order >= 0
    by_network = group.weights.reshape(len(order), -1, span).swapaxes(0, 1)
    all_rows, found = simd.zeros(2, tables.shape[1])
    all_rows = all_rows.view(np.int32)
    all_rows[:] = np.arange(len(all_rows))[:, None]
    best_epoch[:] = 1
    for first in range(0, len(weights), len(by_network)):
        part = slice(first, first + len(by_network))
        count = len(weights[part])
        group.weights[:] = group.velocities[:] = 0
        by_network[:count, is_weight] = weights[part, order[is_weight]]
        best, least_error = group.weights.copy(), np.full(count, np.inf)
        seen, unseen = (_examples(tables[part], r[part], span) for r in (training, validation))
        _train(
            *(group, seen, unseen, found, epochs, float(rate), float(momentum)),
            *(best, best_epoch[part], least_error),
        )
        _run_rows(group, seen, found, 0.0, 0.0)
        train_error[part] = [_mean_squared_error(seen, found, n * span) for n in range(count)]
        group.weights[:] = best
        weights[part, order[is_weight]] = by_network[:count, is_weight]
        _run_rows(group, all_rows, found, 0.0, 0.0)
        outputs[part] = found[:, : count * span : span].T
