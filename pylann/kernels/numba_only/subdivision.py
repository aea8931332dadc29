"""Cutting convex polygons along the breakpoints of a LANN, depth first, in Numba.

Within a polygon, every earlier layer keeps one piece a neuron, so each pre-activation of its
layer is a plane a·x + b·y + c. A neuron is *open* while one of its breakpoints crosses the polygon.
Once it is settled, its share is added to the planes of the next layer.

A polygon is a table with the rows below. It holds all that its subdivision needs, so any thread may
take it, and the result does not depend on which one does.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pylann.kernels.jit import jit

# The first row holds three numbers.
HEADER, LAYER, OPEN, CORNERS = 0, 0, 1, 2
# One column a corner: its place, and the line a·x + b·y + c = 0 from there to the next corner.
X, Y, EDGE_A, EDGE_B, EDGE_C = range(1, 6)
# One column an open neuron: its plane; the size of the terms that were summed into (a, b) and into
# c, which sets their rounding error; and the first and last of the lines that it may still take.
A, B, C, SIZE_AB, SIZE_C, NEURON, FIRST, LAST = range(6, 14)
# One column a neuron of the next layer: the sums so far. The sizes are sums of squares.
NEXT_A, NEXT_B, NEXT_C, NEXT_SIZE_AB, NEXT_SIZE_C = range(14, 19)
ROWS = 19

# A corner lies on a line if it misses it by less than this share of the terms involved.
MARGIN = 1e-12


class Layers(NamedTuple):
    """The hidden layers, with their neurons numbered from 0 across all of them.

    Attributes:
        firsts: each layer's first neuron; then their total, twice, for an empty layer at the end.
        starts, lines: all neurons' functions, as in a `PieceTable`.
        biases: one a neuron.
        outgoing: one row a neuron, of its weights into the next hidden layer.
    """

    firsts: np.ndarray
    starts: np.ndarray
    lines: np.ndarray
    biases: np.ndarray
    outgoing: np.ndarray


def rectangle(low: np.ndarray, high: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """The polygon to start from. `planes` is (5, neurons): the first layer's `NEXT_` rows."""
    (left, bottom), (right, top) = low, high
    polygon = np.zeros((ROWS, max(4, planes.shape[1])))
    polygon[HEADER, [LAYER, OPEN, CORNERS]] = -1, 0, 4
    polygon[X : EDGE_C + 1, :4] = [
        [left, right, right, left],
        [bottom, bottom, top, top],
        [0, 1, 0, 1],
        [1, 0, 1, 0],
        [-bottom, -right, -top, -left],
    ]
    polygon[NEXT_A:, : planes.shape[1]] = planes
    return polygon


@jit()
def subdivide(
    layers: Layers, stack: np.ndarray, height: int, cuts: np.ndarray, budget: int
) -> tuple[int, int]:
    """Work on the polygons `stack[:height]` from the top; return the new height and the cuts made.

    Each cut adds one region, and its two ends are written to `cuts`, (n, 2, 2). The call ends
    early after about `budget` operations, or when `stack` or `cuts` has no room left.
    """
    firsts, starts, lines, biases, outgoing = layers
    spare = len(stack) - 1
    made: Any = np.int64(0)  # For a literal 0, Numba would compile `_cut` a second time.
    while 0 < height < spare and made < len(cuts) and budget > 0:
        top = height - 1
        if 2 * stack[top, HEADER, CORNERS] > stack.shape[2]:
            break
        if stack[top, HEADER, OPEN] == 0:
            _enter_next_layer(stack, top, firsts, starts, biases)
        layer = int(stack[top, HEADER, LAYER])
        next_width = firsts[layer + 2] - firsts[layer + 1]
        budget -= 200 + int(stack[top, HEADER, OPEN]) * (20 + next_width)
        _settle_neurons(stack, top, lines, outgoing, next_width)
        if stack[top, HEADER, OPEN] > 0:
            _cut(stack, top, spare, lines, next_width, cuts, made)
            height += 1
            made += 1
        elif next_width == 0:
            height -= 1
    return height, made


@jit(forceinline=True)
def _enter_next_layer(
    stack: np.ndarray, polygon: int, firsts: np.ndarray, starts: np.ndarray, biases: np.ndarray
) -> None:
    layer = int(stack[polygon, HEADER, LAYER]) + 1
    first, following = firsts[layer], firsts[layer + 1]
    stack[polygon, HEADER, LAYER], stack[polygon, HEADER, OPEN] = layer, following - first
    for j in range(following - first):
        neuron = first + j
        stack[polygon, A, j] = stack[polygon, NEXT_A, j]
        stack[polygon, B, j] = stack[polygon, NEXT_B, j]
        stack[polygon, C, j] = stack[polygon, NEXT_C, j] + biases[neuron]
        stack[polygon, SIZE_AB, j] = math.sqrt(stack[polygon, NEXT_SIZE_AB, j])
        stack[polygon, SIZE_C, j] = math.sqrt(stack[polygon, NEXT_SIZE_C, j] + biases[neuron] ** 2)
        stack[polygon, NEURON, j] = neuron
        stack[polygon, FIRST, j], stack[polygon, LAST, j] = starts[neuron], starts[neuron + 1] - 1
    for row in range(NEXT_A, ROWS):
        for j in range(firsts[layer + 2] - following):
            stack[polygon, row, j] = 0


@jit()
def _value_at(stack: np.ndarray, polygon: int, j: int, corner: int) -> tuple[float, float]:
    """Open neuron j's pre-activation at a corner, less and plus the margin."""
    x, y = stack[polygon, X, corner], stack[polygon, Y, corner]
    z = stack[polygon, A, j] * x + stack[polygon, B, j] * y + stack[polygon, C, j]
    margin = MARGIN * (stack[polygon, SIZE_AB, j] * (abs(x) + abs(y)) + stack[polygon, SIZE_C, j])
    return z - margin, z + margin


@jit(forceinline=True)
def _settle_neurons(
    stack: np.ndarray, polygon: int, lines: np.ndarray, outgoing: np.ndarray, next_width: int
) -> None:
    """Narrow each open neuron to the pieces that the polygon reaches; close those left with one."""
    still_open = 0
    for j in range(int(stack[polygon, HEADER, OPEN])):
        least, greatest = np.inf, -np.inf
        for corner in range(int(stack[polygon, HEADER, CORNERS])):
            at_least, at_most = _value_at(stack, polygon, j, corner)
            least, greatest = min(least, at_most), max(greatest, at_least)
        first, last = int(stack[polygon, FIRST, j]), int(stack[polygon, LAST, j])
        while first < last and lines[last, 0] >= greatest:
            last -= 1
        while first < last and lines[first + 1, 0] <= least:
            first += 1
        if first < last:
            for row in range(A, FIRST):
                stack[polygon, row, still_open] = stack[polygon, row, j]
            stack[polygon, FIRST, still_open], stack[polygon, LAST, still_open] = first, last
            still_open += 1
        elif next_width:
            _add_share(stack, polygon, j, lines[first, 1], lines[first, 2], outgoing, next_width)
    stack[polygon, HEADER, OPEN] = still_open


@jit()
def _add_share(
    stack: np.ndarray,
    polygon: int,
    j: int,
    slope: float,
    intercept: float,
    outgoing: np.ndarray,
    next_width: int,
) -> None:
    neuron = int(stack[polygon, NEURON, j])
    a, b = slope * stack[polygon, A, j], slope * stack[polygon, B, j]
    c = slope * stack[polygon, C, j] + intercept
    size_ab = (slope * stack[polygon, SIZE_AB, j]) ** 2
    size_c = (slope * stack[polygon, SIZE_C, j]) ** 2 + intercept**2
    for k in range(next_width):
        weight = outgoing[neuron, k]
        stack[polygon, NEXT_A, k] += weight * a
        stack[polygon, NEXT_B, k] += weight * b
        stack[polygon, NEXT_C, k] += weight * c
        stack[polygon, NEXT_SIZE_AB, k] += weight * weight * size_ab
        stack[polygon, NEXT_SIZE_C, k] += weight * weight * size_c


@jit(forceinline=True)
def _cut(
    stack: np.ndarray,
    below: int,
    whole: int,
    lines: np.ndarray,
    next_width: int,
    cuts: np.ndarray,
    made: int,
) -> None:
    """Split a polygon at its last open neuron's middle breakpoint. The upper part goes on top.

    `whole` is a free polygon, which keeps the corners meanwhile.
    """
    above = below + 1
    still_open, corners = int(stack[below, HEADER, OPEN]), int(stack[below, HEADER, CORNERS])
    for target, first, end, columns in (
        (whole, X, A, corners),
        (above, HEADER, X, CORNERS),
        (above, A, NEXT_A, still_open),
        (above, NEXT_A, ROWS, next_width),
    ):
        for column in range(columns):
            for row in range(first, end):
                stack[target, row, column] = stack[below, row, column]
    j = still_open - 1
    line = int(stack[below, FIRST, j] + stack[below, LAST, j] + 1) // 2
    stack[below, LAST, j], stack[above, FIRST, j] = line - 1, line
    a, b, c = stack[below, A, j], stack[below, B, j], stack[below, C, j] - lines[line, 0]

    # The spare polygon's row A takes each corner's side: −1, 0 on the line, or 1.
    for corner in range(corners):
        at_least, at_most = _value_at(stack, below, j, corner)
        stack[whole, A, corner] = int(at_least > lines[line, 0]) - int(at_most < lines[line, 0])
    for part, sign in ((below, -1), (above, 1)):
        kept = leaving = 0
        for corner in range(corners):
            side = sign * stack[whole, A, corner]
            next_side = sign * stack[whole, A, corner + 1 if corner + 1 < corners else 0]
            for crosses in (False, True):
                if not (side * next_side < 0 if crosses else side >= 0):
                    continue
                for row in range(X, A):
                    stack[part, row, kept] = stack[whole, row, corner]
                if crosses:
                    _slide_onto_line(stack, part, kept, a, b, c)
                if next_side < 0 and (crosses or side == 0):
                    stack[part, EDGE_A, kept], stack[part, EDGE_B, kept] = a, b
                    stack[part, EDGE_C, kept], leaving = c, kept
                kept += 1
        stack[part, HEADER, CORNERS] = kept
        # Each part starts its new edge at its own end of the cut.
        cuts[made, part - below, 0] = stack[part, X, leaving]
        cuts[made, part - below, 1] = stack[part, Y, leaving]


@jit()
def _slide_onto_line(
    stack: np.ndarray, polygon: int, corner: int, a: float, b: float, c: float
) -> None:
    """Move a corner along its edge to where a·x + b·y + c = 0.

    It sets out from the edge's point nearest 0: its own place may be far off, in a large box.
    """
    edge_a, edge_b = stack[polygon, EDGE_A, corner], stack[polygon, EDGE_B, corner]
    reach = -stack[polygon, EDGE_C, corner] / (edge_a**2 + edge_b**2)
    x, y = reach * edge_a, reach * edge_b
    along = (a * x + b * y + c) / (a * edge_b - b * edge_a)
    stack[polygon, X, corner], stack[polygon, Y, corner] = x - along * edge_b, y + along * edge_a
