"""Encloses each neuron between two parallel lines, over a range of its pre-activation.

u is g's pre-activation, and δ = u − z its distance from f's. With δ within c ± r, and v = u − c,

    ℓ(u) − φ(z) = q(v) + φ′(ξ)·(δ − c),  where q(v) = ℓ(v + c) − φ(v) and |ξ − v| ≤ r.

`place_points` cuts the range of v into segments on which ℓ is straight and φ′ is monotone. The
caller evaluates φ and φ′ there, so that no activation is written twice. On a segment q is convex or
concave, and lies between its chord and its two end tangents. `enclose` collects those extremes.

Ranges are (boxes, tracks, neurons): track 0 is u, and track 1 is δ, which is 0 if it is absent.
"""

import numpy as np

from pylann.kernels.jit import jit

# The rows of an enclosure: value = SLOPE·(own track) + CROSS·u + OFFSET ± GAP, and within
# LEAST and GREATEST.
SLOPE, CROSS, OFFSET, GAP, LEAST, GREATEST = ROWS = range(6)

# Past this, or at a NaN, nothing is proved. So no product overflows.
_LARGEST = 1e100
# No result below has passed through as many as 32 roundings, each of 2⁻⁵³ of its largest term.
_ROUNDING = 2.0**-48


@jit(forceinline=True)
def _shift(low: np.ndarray, high: np.ndarray, box: int, j: int) -> tuple[float, float]:
    """c and r."""
    if low.shape[1] == 1:
        return 0.0, 0.0
    c = (low[box, 1, j] + high[box, 1, j]) / 2
    return c, (high[box, 1, j] - low[box, 1, j]) / 2 * (1 + _ROUNDING) + _ROUNDING * abs(c)


@jit(forceinline=True)
def _count_below(values: np.ndarray, first: int, end: int, limit: float) -> int:
    """The place of the first of `values[first:end]`, which ascend, that is at least `limit`."""
    size = end - first
    while size > 1:
        half = size // 2
        first += half * (values[first + half - 1] < limit)
        size -= half
    return first + (values[first] < limit) if size else first


@jit()
def place_points(
    low: np.ndarray,
    high: np.ndarray,
    starts: np.ndarray,
    knots: np.ndarray,
    cuts: np.ndarray,
    points: np.ndarray,
    pieces: np.ndarray,
    ends: np.ndarray,
) -> int:
    """List each neuron's points, and return how many there are, even if they did not fit.

    A neuron's first two points enclose ξ. The others ascend over v, with the middle of each
    segment among them, since that is near where q turns. One that cannot be proved has none.

    Args:
        starts, knots: a `PieceTable`'s starts, and its pieces' lower breakpoints.
        cuts: ascending. φ′ is monotone between neighbours, and unknown beyond the first and last.
        points, pieces: written: each point, and the piece of the segment that ends there.
        ends: (boxes, neurons), written: where each neuron's points end.
    """
    at, room = 0, len(points)
    for box in range(low.shape[0]):
        for j in range(low.shape[2]):
            c, r = _shift(low, high, box, j)
            v, top = low[box, 0, j] - c, high[box, 0, j] - c
            size = abs(v) + abs(top) + abs(c) + r
            r += _ROUNDING * size
            if size < _LARGEST and cuts[0] < v - r and top + r < cuts[-1]:
                piece = _count_below(knots, starts[j] + 1, starts[j + 1], low[box, 0, j]) - 1
                cut = _count_below(cuts, 0, len(cuts), v)
                if at + 3 <= room:
                    points[at], points[at + 1], points[at + 2] = v - r, top + r, v
                at += 3
                while True:
                    is_last = piece + 1 == starts[j + 1] or knots[piece + 1] >= high[box, 0, j]
                    end = top if is_last else knots[piece + 1] - c
                    is_cut = cuts[cut] < end
                    end = cuts[cut] if is_cut else end
                    if at + 2 <= room:
                        points[at], points[at + 1] = (v + end) / 2, end
                        pieces[at] = pieces[at + 1] = piece
                    at, v = at + 2, end
                    if is_cut:
                        cut += 1
                    elif is_last:
                        break
                    else:
                        piece += 1
            ends[box, j] = at
    return at


@jit(forceinline=True)
def _widened(
    found: tuple[float, float], y0: float, y1: float, p0: float, p1: float, width: float
) -> tuple[float, float]:
    """`found`, with the extremes of a convex or concave arc of these end values and end slopes."""
    turn = y0
    if (p0 > 0) != (p1 > 0):  # The height at which the two tangents cross.
        share = p1 / (p1 - p0)
        turn = share * (y0 + p0 * width) + (1 - share) * y1
    return min(found[0], y0, y1, turn), max(found[1], y0, y1, turn)


@jit(forceinline=True)
def _write(
    out: np.ndarray,
    at: tuple[int, int, int],
    slope: float,
    cross: float,
    offset: float,
    band: tuple[float, float],
    gap: float,
    interval: tuple[float, float],
    margin: float,
) -> None:
    box, track, j = at
    out[SLOPE, box, track, j], out[CROSS, box, track, j] = slope, cross
    out[OFFSET, box, track, j] = offset + (band[0] + band[1]) / 2
    out[GAP, box, track, j] = gap + (band[1] - band[0]) / 2
    out[LEAST, box, track, j] = interval[0] - margin
    out[GREATEST, box, track, j] = interval[1] + margin


@jit()
def enclose(
    low: np.ndarray,
    high: np.ndarray,
    lines: np.ndarray,
    cuts: np.ndarray,
    cut_slopes: np.ndarray,
    accuracy: float,
    points: np.ndarray,
    pieces: np.ndarray,
    ends: np.ndarray,
    values: np.ndarray,
    slopes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Enclose ℓ(u) in track 0 of `out`, and ℓ(u) − φ(z) in track 1.

    Args:
        cut_slopes, values, slopes: φ′ at the cuts; φ and φ′ at the points.
        accuracy: those are off by at most this times 1 + |φ| + |φ′|, and 1 + |φ′|.
        out: (rows, boxes, 2, neurons). NaN where nothing is proved.
    """
    end = 0
    for box in range(low.shape[0]):
        for j in range(low.shape[2]):
            first, end = end + 2, ends[box, j]
            if end < first:
                for row in range(len(out)):
                    out[row, box, 0, j] = out[row, box, 1, j] = np.nan
                continue
            c, r = _shift(low, high, box, j)
            # φ′ has its extremes at the ends of ξ's range, or at a cut.
            d0, d1 = slopes[first - 2], slopes[first - 1]
            flattest, steepest, seen = min(d0, d1), max(d0, d1), d0 + d1
            cut = _count_below(cuts, 0, len(cuts), points[first - 2])
            while cuts[cut] <= points[first - 1]:
                flattest, steepest = min(flattest, cut_slopes[cut]), max(steepest, cut_slopes[cut])
                cut += 1

            # Any slopes would be sound. Those of the chords leave the least gap on one arc.
            v0, v1, p0, p1 = points[first], points[end - 1], pieces[first + 1], pieces[end - 1]
            k, a = lines[p0, 1], lines[p0, 1] - slopes[first]
            if v1 - v0 > 2.0**-30 * (1 + abs(v0) + abs(c)):
                if p0 != p1:
                    rise = lines[p1, 1] * (v1 + c) + lines[p1, 2] - k * (v0 + c) - lines[p0, 2]
                    k = rise / (v1 - v0)
                a = k - (values[end - 1] - values[first]) / (v1 - v0)

            l_range = l_band = q_range = q_band = (np.inf, -np.inf)
            l_size = phi_size = 0.0
            for i in range(first + 1, end):
                slope, intercept = lines[pieces[i], 1], lines[pieces[i], 2]
                x0, x1 = points[i - 1], points[i]
                l0, l1 = slope * (x0 + c) + intercept, slope * (x1 + c) + intercept
                l_range = _widened(l_range, l0, l1, 0.0, 0.0, 0.0)
                l_band = _widened(l_band, l0 - k * x0, l1 - k * x1, 0.0, 0.0, 0.0)
                q0, q1 = l0 - values[i - 1], l1 - values[i]
                d0, d1 = slope - slopes[i - 1], slope - slopes[i]
                q_range = _widened(q_range, q0, q1, d0, d1, x1 - x0)
                q_band = _widened(q_band, q0 - a * x0, q1 - a * x1, d0 - a, d1 - a, x1 - x0)
                l_size = max(l_size, abs(slope) * (abs(x0) + abs(x1) + abs(c)) + abs(intercept))
                phi_size = max(phi_size, abs(values[i - 1]), abs(values[i]))
                seen += q0 + q1 + d0 + d1  # min and max would drop a NaN.

            poison, far = 0 * seen, abs(v0) + abs(v1) + abs(c)
            slack = _ROUNDING * l_size + poison
            gap = slack + _ROUNDING * abs(k) * far
            _write(out, (box, 0, j), k, 0.0, -k * c, l_band, gap, l_range, slack)

            if q_range[1] - q_range[0] <= q_band[1] - q_band[0]:  # As over many knots.
                a, q_band = 0.0, q_range
            most, s = max(-flattest, steepest), (flattest + steepest) / 2
            slack += (accuracy + _ROUNDING) * (phi_size + (1 + most) * (1 + far + r))
            gap = slack + _ROUNDING * abs(a) * far + (steepest - flattest) / 2 * r
            _write(out, (box, 1, j), s, a, -(a + s) * c, q_band, gap, q_range, slack + most * r)
