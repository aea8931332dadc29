"""Numba twin of csrc/cpu/knots.cpp.

`curve` has a row for each edge: z, φ, and the running sums. `sides[0, i]` is the quadratic for all
that lies left of knot i, and `sides[1, i]` for all that lies right of it.
"""

from typing import Any

import numpy as np

from pylann.kernels.jit import jit
from pylann.kernels.protocol.knots import ROUNDING

__all__ = ["add_fits"]

Quadratic = tuple[float, float, float]

_FREE_END = 1e-11
_TRIALS, _SWEEPS, _REACH = 8, 8, 2


@jit()
def _add_up(moments: np.ndarray, weights: np.ndarray, curve: np.ndarray) -> tuple[int, int]:
    """Fill in the running sums, and return the edges between which the weight lies."""
    first, last = 0, len(weights)
    while first + 1 < last and weights[first] == 0:
        first += 1
    while first + 1 < last and weights[last - 1] == 0:
        last -= 1
    middle = min(max(len(weights) // 2, first), last)
    for m in range(6):
        curve[middle, 2 + m] = 0
        for cell in range(middle, last):
            curve[cell + 1, 2 + m] = curve[cell, 2 + m] + weights[cell] * moments[m, cell]
        for cell in range(middle - 1, first - 1, -1):
            curve[cell, 2 + m] = curve[cell + 1, 2 + m] - weights[cell] * moments[m, cell]
    return first, last


@jit(forceinline=True)
def _carry(curve: np.ndarray, cost: np.ndarray, start: int, end: int) -> Quadratic:
    sign = 1.0 if end > start else -1.0
    z0, phi0 = curve[start, 0], curve[start, 1]
    inverse, rise = 1 / (curve[end, 0] - z0), curve[end, 1] - phi0
    w = sign * (curve[end, 2] - curve[start, 2])
    z = sign * (curve[end, 3] - curve[start, 3])
    zz = sign * (curve[end, 4] - curve[start, 4])
    phi = sign * (curve[end, 5] - curve[start, 5])
    z_phi = sign * (curve[end, 6] - curve[start, 6])
    phi_phi = sign * (curve[end, 7] - curve[start, 7])
    offset, v = z - z0 * w, phi - phi0 * w
    u, uu = offset * inverse, (zz - z0 * (z + offset)) * inverse * inverse
    vv, uv = phi_phi - phi0 * (phi + v), (z_phi - z0 * phi - phi0 * offset) * inverse
    at_end = rise * uu - uv
    at_start, coupling = cost[1] + (rise * u - v - at_end), u - uu
    share = 1 / (cost[0] + max(w - u - coupling, 0.0))
    return (
        max(uu - coupling * coupling * share, 0.0) + _FREE_END,
        at_end - coupling * at_start * share,
        cost[2] + (rise * (at_end - uv) + vv) - at_start * at_start * share,
    )


@jit(forceinline=True)
def _cost_between(
    curve: np.ndarray, fit: np.ndarray, sides: np.ndarray, low: int, edge: int, high: int
) -> float:
    left = _carry(curve, sides[0, low], fit[low], edge)
    right = _carry(curve, sides[1, high], fit[high], edge)
    return left[2] + right[2] - (left[1] + right[1]) ** 2 / (left[0] + right[0])


@jit()
def _downhill(curve: np.ndarray, fit: np.ndarray, sides: np.ndarray, i: int) -> int:
    edge, first, heading = int(fit[i]), fit[i] - _TRIALS // 2, 0
    least = _cost_between(curve, fit, sides, i - 1, edge, i + 1)
    while True:
        start = edge
        for trial in range(max(first, fit[i - 1] + 1), min(first + _TRIALS, fit[i + 1])):
            if trial != start:
                cost = _cost_between(curve, fit, sides, i - 1, trial, i + 1)
                if cost < least:
                    least, edge = cost, trial
        rim = (edge == first + _TRIALS - 1) - (edge == first)
        if edge == start or rim == 0 or rim == -heading:
            return edge
        heading, first = rim, first + rim * (_TRIALS - 1)


@jit()
def _loosen_around(is_loose: np.ndarray, i: int, knots: int) -> None:
    for near in range(max(i - _REACH, 0), min(i + _REACH + 1, knots)):
        is_loose[near] = True


@jit()
def _settle(curve: np.ndarray, fit: np.ndarray, sides: np.ndarray, is_loose: np.ndarray) -> None:
    """Sweep to and fro, renewing the costs behind each knot, until none moves."""
    for sweep in range(_SWEEPS + 1):
        side, moved = sweep % 2, False
        for done in range(1, len(fit)):
            i, before = (len(fit) - 1 - done, len(fit) - done) if side else (done, done - 1)
            if is_loose[i] and sweep < _SWEEPS and done < len(fit) - 1:
                edge = _downhill(curve, fit, sides, i)
                if edge != fit[i]:
                    fit[i], moved = edge, True
                    _loosen_around(is_loose, i, len(fit))
                is_loose[i] = False
            cost = _carry(curve, sides[side, before], fit[before], int(fit[i]))
            sides[side, i, 0], sides[side, i, 1], sides[side, i, 2] = cost
        if sweep and not moved:
            break
    for i in range(len(fit)):
        is_loose[i] = False


@jit()
def _add_knot(
    curve: np.ndarray, fit: np.ndarray, sides: np.ndarray, is_loose: np.ndarray, more: np.ndarray
) -> bool:
    """Fill `more` with `fit` and the best of a few knots in each piece, if an edge is left."""
    least, place, edge = np.inf, 0, 0
    for i in range(1, len(fit)):
        inside = fit[i] - fit[i - 1] - 1
        for t in range(min(_TRIALS, inside)):
            trial = fit[i - 1] + 1 + max(inside, _TRIALS) * (2 * t + 1) // (2 * _TRIALS)
            cost = _cost_between(curve, fit, sides, i - 1, trial, i)
            if cost < least:
                least, place, edge = cost, i, trial
    if place == 0:
        return False
    for i in range(len(fit), -1, -1):
        more[i] = edge if i == place else fit[i - (i > place)]
        for term in range(3 * (i > place)):
            sides[1, i, term] = sides[1, i - 1, term]
    for i in range(place, max(place - _REACH, 0), -1):
        right = _carry(curve, sides[1, i + 1], more[i + 1], int(more[i]))
        sides[1, i, 0], sides[1, i, 1], sides[1, i, 2] = right
    _loosen_around(is_loose, place, len(more))
    _settle(curve, more, sides, is_loose)
    return True


@jit()
def _write(curve: np.ndarray, fit: np.ndarray, sides: np.ndarray, values: np.ndarray) -> float:
    for i in range(len(fit)):
        a, b = sides[0, i, 0] + sides[1, i, 0], sides[0, i, 1] + sides[1, i, 1]
        values[i] = curve[fit[i], 1] - b / (a - _FREE_END)
    whole = sides[0, len(fit) - 1]
    return whole[2] - whole[1] ** 2 / whole[0]


@jit()
def _first_unknown(values: np.ndarray) -> int:
    known = 0
    while known < len(values) and not np.isnan(values[known]):
        known += 1
    return known


def add_fits(edges: np.ndarray, *arguments: Any) -> None:
    """Numba is slow to compile code that makes arrays, so the scratch space is made here."""
    curve, knots = np.empty((edges.shape[1], 8)), arguments[-1].shape[1] + 1
    curve[:, :2] = edges.T
    _add_fits(curve, np.zeros((2, knots, 3)), np.zeros(knots, bool), *arguments)


@jit()
def _add_fits(
    curve: np.ndarray,
    sides: np.ndarray,
    is_loose: np.ndarray,
    moments: np.ndarray,
    most_pieces: int,
    weights: np.ndarray,
    least_gains: np.ndarray,
    knots: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
    pieces: np.ndarray,
    gains: np.ndarray,
) -> None:
    room = errors.shape[1]
    for j in range(len(weights)):
        error, done, made = errors[j], _first_unknown(gains[j]), _first_unknown(errors[j])
        if done == room or (done and gains[j, done - 1] < least_gains[j]):
            continue
        first, last = _add_up(moments, weights[j], curve)
        knots[j, 0], knots[j, 1] = first, last
        is_new, made = made == 0, max(made, 1)
        start = made * (made + 1) // 2 - 1
        fit = knots[j, start : start + made + 1]
        for term in range(3):
            sides[0, 0, term] = sides[1, made, term] = _FREE_END * (term == 0)
        _settle(curve, fit, sides, is_loose)
        if is_new:
            error[0] = _write(curve, fit, sides, values[j])
        noise = max(ROUNDING * (curve[last, 7] - curve[first, 7]), 0.0)
        for now in range(done, room):
            k = pieces[j, now]
            if min(k + 2, most_pieces) > room:
                break
            while made < min(k + 2, room):
                start, error[made] = start + made + 1, error[made - 1]
                more = knots[j, start : start + made + 2]
                if _add_knot(curve, fit, sides, is_loose, more):
                    fit = more
                    error[made] = min(error[made], _write(curve, fit, sides, values[j, start:]))
                made += 1
            one = error[k - 1] - error[k] if k < room else 0.0
            two = (error[k - 1] - error[k + 1]) / 2 if k + 1 < room else 0.0
            if not max(one, two) > noise:
                for later in range(now, room):
                    gains[j, later], pieces[j, later] = 0, k
                break
            gains[j, now], pieces[j, now + 1] = max(one, two), k + 1 + (two > one)
            if max(one, two) < least_gains[j]:
                break
