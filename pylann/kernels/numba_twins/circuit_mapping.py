"""Numba twin of csrc/cpu/circuit_mapping.cpp. A cut is three leaves and then its table."""

from typing import Any

import numpy as np

from pylann.kernels.jit import jit

__all__ = ["map_gates"]

_KEPT = 2
_VARIABLES = 0b10101010, 0b11001100, 0b11110000


@jit(inline="always")
def _merge(leaves: Any, more: Any, depths: np.ndarray) -> tuple[Any, bool]:
    """The leaves of both cuts, deepest first, and whether there are at most three."""
    a, b, c = leaves[0], leaves[1], leaves[2]
    for leaf in more[0], more[1], more[2]:
        if leaf and leaf != a and leaf != b and leaf != c:
            if c:
                return (a, b, c), False
            if (depths[leaf], leaf) > (depths[a], a):
                a, b, c = leaf, a, b
            elif (depths[leaf], leaf) > (depths[b], b):
                b, c = leaf, b
            else:
                c = leaf
    return (a, b, c), True


@jit(inline="always")
def _column(leaf: int, leaves: Any) -> int:
    place = 0 if leaf == leaves[0] else 1 if leaf == leaves[1] else 2
    return _VARIABLES[place] if leaf else 0


@jit()
def _table_on(cut: Any, leaves: Any) -> int:
    a, b, c, table = _column(cut[0], leaves), _column(cut[1], leaves), _column(cut[2], leaves), 0
    for row in range(8):
        if cut[3] >> row & 1:
            table |= (a if row & 1 else ~a) & (b if row & 2 else ~b) & (c if row & 4 else ~c)
    return table


@jit(inline="always")
def _cut(cuts: np.ndarray, node: int, which: int) -> tuple[int, int, int, int]:
    if which:
        kept = 4 * (_KEPT * node + which - 1)
        return int(cuts[kept]), int(cuts[kept + 1]), int(cuts[kept + 2]), int(cuts[kept + 3])
    return node, 0, 0, _VARIABLES[0]


@jit()
def map_gates(gates: np.ndarray, lookups: np.ndarray) -> None:
    nodes = len(lookups)
    cuts = np.zeros(nodes * _KEPT * 4, np.int64)
    counts, depths, readers = np.zeros(nodes, np.int8), np.zeros(nodes, np.int32), np.zeros(nodes)
    flows, ranked = np.zeros(nodes), np.empty(_KEPT + 1)
    best = np.empty((_KEPT + 1, 5), np.int64)  # Leaves, and the two cuts that they come from.
    for literal in gates.ravel():
        readers[literal >> 1] += 1
    for gate in range(len(gates)):
        left, right, node, count = gates[gate, 0], gates[gate, 1], nodes - len(gates) + gate, 0
        for i in range(counts[left >> 1] + 1):
            for j in range(counts[right >> 1] + 1):
                (a, b, c), new = _merge(_cut(cuts, left >> 1, i), _cut(cuts, right >> 1, j), depths)
                for old in range(count):
                    new &= (best[old, 0], best[old, 1], best[old, 2]) != (a, b, c)
                if not new:
                    continue
                flow, place = 1 + flows[a] + flows[b] + flows[c], count
                while place and flow < ranked[place - 1]:
                    for field in range(5):
                        best[place, field] = best[place - 1, field]
                    ranked[place] = ranked[place - 1]
                    place -= 1
                best[place, 0], best[place, 1], best[place, 2] = a, b, c
                best[place, 3], best[place, 4], ranked[place] = i, j, flow
                count = min(count + 1, _KEPT)
        for place in range(count):
            leaves, kept = (
                (best[place, 0], best[place, 1], best[place, 2]),
                4 * (_KEPT * node + place),
            )
            table = _table_on(_cut(cuts, left >> 1, best[place, 3]), leaves) ^ -(left & 1)
            table &= _table_on(_cut(cuts, right >> 1, best[place, 4]), leaves) ^ -(right & 1)
            cuts[kept], cuts[kept + 1], cuts[kept + 2] = leaves
            cuts[kept + 3] = table & 255
        counts[node], depths[node] = count, depths[best[0, 0]] + 1
        flows[node] = ranked[0] / max(readers[node], 1)
        for field in range(4):
            lookups[node, field] = cuts[4 * _KEPT * node + field]
