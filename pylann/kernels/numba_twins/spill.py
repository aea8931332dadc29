"""Numba twin of csrc/cpu/spill.cpp."""

from typing import Any

import numpy as np

from pylann.kernels.jit import jit
from pylann.kernels.numba_twins.density import clamp, f32, i32
from pylann.kernels.protocol.lann import SPILL_REACH, WIDE_BANDWIDTH

__all__ = ["spill"]

_FUSED = {"contract"}


@jit(inline="always", fastmath=_FUSED)
def _crossing_share(distance: Any) -> Any:
    u = abs(distance)
    tail = f32(-7.96010681e-06) + u * (f32(7.69856456e-07) + u * f32(-2.34268978e-08))
    tail = f32(-0.00127790426) + u * (f32(0.000601191714) + u * (f32(-8.08621735e-06) + u * tail))
    tail = f32(0.957603335) + u * (f32(-0.0477557071) + u * (f32(-0.0178464632) + u * tail))
    for _ in range(4):
        tail *= tail
    return np.copysign(tail, distance) if u < f32(SPILL_REACH) else f32(0)


@jit(fastmath=_FUSED)
def _each_bin(centres: np.ndarray, counts: np.ndarray, bandwidth: float, flow: np.ndarray) -> None:
    edges, reach, inverse = float(len(flow)), SPILL_REACH * bandwidth, f32(1 / bandwidth)
    for b, centre in enumerate(centres):
        count = f32(counts[b])
        if count == 0:
            continue
        begin = int(clamp(centre - reach, 0.0, edges))
        across = flow[begin : int(clamp(centre + reach, 0.0, edges))]
        cell = int(clamp(centre, 0.0, edges))
        fraction = f32(centre - cell)
        for e in range(len(across)):
            distance = f32(i32(begin + e + 1 - cell)) - fraction
            across[e] += count * _crossing_share(distance * inverse)


@jit(fastmath=_FUSED)
def _half_cells(
    centres: np.ndarray, counts: np.ndarray, bandwidth: float, flow: np.ndarray
) -> None:
    edges, inverse = len(flow), f32(1 / bandwidth)
    masses = np.zeros(2 * edges + 4, f32)
    for b, count in enumerate(counts):
        centre = clamp(centres[b], 0.0, edges + 1.0)
        cell = min(int(centre), edges)
        t = centre - cell
        low, high = count * (1 - t) * (1 - 2 * t), count * t * (2 * t - 1)
        masses[2 * cell] += low
        masses[2 * cell + 1] += count * 4 * t * (1 - t)
        masses[2 * cell + 2] += high
        if cell > 0:
            flow[cell - 1] -= low / 2
        if cell < edges:
            flow[cell] += high / 2
    from_end, from_middle = np.empty(2 * edges + 1, f32), np.empty(2 * edges + 1, f32)
    for d in range(2 * edges + 1):
        from_end[d] = _crossing_share(f32(i32(d - edges)) * inverse)
        from_middle[d] = _crossing_share((f32(i32(d - edges)) - f32(0.5)) * inverse)
    from_end[edges] = 0
    for cell in range(edges + 2):
        end, middle = masses[2 * cell], masses[2 * cell + 1]
        ends, middles = from_end[edges + 1 - cell :], from_middle[edges + 1 - cell :]
        for e in range(edges):
            flow[e] += end * ends[e] + middle * middles[e]


@jit()
def spill(
    centres: np.ndarray, counts: np.ndarray, bandwidths: np.ndarray, flow: np.ndarray
) -> None:
    flow.fill(0)
    for j, bandwidth in enumerate(bandwidths):
        if bandwidth >= WIDE_BANDWIDTH:
            _half_cells(centres[j], counts[j], bandwidth, flow[j])
        elif bandwidth > 0:
            _each_bin(centres[j], counts[j], bandwidth, flow[j])
