"""Numba twin of csrc/cpu/density.cpp; csrc/common/density.hpp explains the approximations."""

import math
from typing import Any

import numpy as np

from pylann.kernels.jit import jit
from pylann.kernels.protocol.lann import COUNT_SHIFT, OFFSET_STEPS, TAIL_GROWTH

__all__ = ["bin_columns", "bin_neurons", "gaussian_sums", "summarize_columns"]

# Numba widens to 64 bits unless told otherwise, which would halve the lanes.
f32: Any = np.float32
i32: Any = np.int32

_ONE_SAMPLE = np.uint64(1 << COUNT_SHIFT)
_TAILS_PER_OCTAVE = 1 / math.log2(TAIL_GROWTH)
_FUSED = {"contract"}


@jit()
def summarize_columns(samples: np.ndarray, first: int, summary: np.ndarray) -> None:
    end = first + summary.shape[1]
    origin = samples[0, first:end].astype(np.float64)
    least, greatest = origin.copy(), origin.copy()
    total, squares = np.zeros_like(origin), np.zeros_like(origin)
    for i in range(len(samples)):
        row = samples[i, first:end]
        for j in range(len(row)):
            value = row[j]
            least[j] = value if value < least[j] else least[j]
            greatest[j] = value if value > greatest[j] else greatest[j]
        for j in range(len(row)):
            offset = row[j] - origin[j]
            total[j] += offset
            squares[j] += offset * offset
    for j in range(len(origin)):
        summary[0, j], summary[1, j] = least[j], greatest[j]
        summary[2, j], summary[3, j] = total[j], squares[j]


@jit(inline="always")
def clamp(value: Any, low: Any, high: Any) -> Any:
    value = value if value > low else low
    return value if value < high else high


@jit()
def bin_columns(
    samples: np.ndarray, first: int, low: np.ndarray, scale: np.ndarray, histogram: np.ndarray
) -> None:
    bins, entries = histogram.shape[1], histogram.reshape(-1)
    starts = np.arange(len(low)) % len(histogram) * bins
    places, offsets = np.empty(len(low), np.uint64), np.empty(len(low), np.uint32)
    for i in range(len(samples)):
        row = samples[i, first : first + len(low)]
        for j in range(len(row)):
            position = clamp((row[j] - low[j]) * scale[j], 0.0, bins - 0.5 / OFFSET_STEPS)
            places[j] = starts[j] + i32(position)
            offsets[j] = i32((position - i32(position)) * OFFSET_STEPS)
        for j in range(len(row)):
            entries[places[j]] += _ONE_SAMPLE + offsets[j]


@jit(fastmath={"contract", "reassoc"})
def _bell_sum(centres: np.ndarray, weights: np.ndarray, point: float) -> float:
    total = 0.0
    for b in range(len(centres)):
        x = (point - centres[b]) ** 2 * (-0.5 / 1024)
        value = (((x * (1 / 40320) + 1 / 5040) * x + 1 / 720) * x + 1 / 120) * x + 1 / 24
        value = (((value * x + 1 / 6) * x + 0.5) * x + 1) * x + 1
        for _ in range(10):
            value *= value
        total += weights[b] * value
    return total


@jit()
def gaussian_sums(
    centres: np.ndarray, weights: np.ndarray, points: np.ndarray, reach: float, sums: np.ndarray
) -> None:
    for j in range(len(sums)):
        for p, point in enumerate(points[j]):
            begin = np.searchsorted(centres[j], point - reach)
            end = np.searchsorted(centres[j], point + reach, side="right")
            sums[j, p] = _bell_sum(centres[j, begin:end], weights[j, begin:end], point)


@jit(inline="always", fastmath=_FUSED)
def _rough_log2(bits: Any) -> Any:
    m = f32(i32(bits & 0x7FFFFF)) * f32(2.0**-23)
    high = f32(-0.277337223) + m * (f32(0.121468526) + m * f32(-0.025790712))
    fit = m * (f32(1.44253476) + m * (f32(-0.718033203) + m * (f32(0.457156131) + m * high)))
    return f32(i32((bits >> 23) - 127)) + fit


@jit(fastmath=_FUSED)
def bin_neurons(
    z: np.ndarray,
    outputs: np.ndarray,
    low: float,
    scale: float,
    bins: int,
    end_bins: int,
    tail_edge: float,
    histogram: np.ndarray,
) -> float:
    rows = z.shape[1]
    zero, one, steps = f32(0), f32(1), f32(OFFSET_STEPS)
    first, last, inverse_edge = f32(end_bins), f32(bins - end_bins), one / f32(tail_edge)
    last_tail = f32((histogram.shape[1] - bins) // 2 - 1)
    places, offsets = np.empty(rows, np.uint32), np.empty(rows, np.uint32)
    largest = i32(0)
    for j in range(len(z)):
        z_row, output_row, entries = z[j], outputs[j], histogram[j]
        for i in range(rows):
            value = f32(z_row[i])
            largest = max(largest, i32(f32(abs(value)).view(i32)))
            ratio = f32(abs(value * inverse_edge))
            octaves = _rough_log2(ratio.view(i32))
            tail = i32(clamp(octaves * f32(_TAILS_PER_OCTAVE), zero, last_tail))
            position = (f32(output_row[i]) - f32(low)) * f32(scale)
            inner = i32(clamp(position, first, last - one))
            start = (last if value > zero else zero) if ratio > one else f32(inner)
            most = (first if ratio > one else one) * steps - one
            places[i] = i32(bins + 2 * tail + (value > zero)) if ratio > one else inner
            offsets[i] = i32(clamp((position - start) * steps, zero, most))
        for i in range(rows):
            entries[places[i]] += _ONE_SAMPLE + offsets[i]
    return i32(largest).view(f32)
