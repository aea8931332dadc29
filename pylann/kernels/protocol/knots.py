"""The protocol of the kernel for fitted pieces: continuous least squares with free knots.

Knots lie on the edges of cells. The unknown at a knot is the fit's height above φ there. The least
cost of everything on one side of a knot is a quadratic in that height, and is carried from knot to
knot, so the exact cost of moving or adding one knot takes constant time. Each fit is the one before
with a knot added and those near it slid downhill. That is a local optimum, but starting from a
dynamic programme instead saves no breakpoints on trained networks.
"""

from typing import Protocol

import numpy as np

# Below this share of φ's mean square, a drop in the error is rounding. csrc/cpu/knots.cpp has the
# same value.
ROUNDING = 1e-14


class KnotKernels(Protocol):
    def add_fits(
        self,
        edges: np.ndarray,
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
        """Work out each of m neurons' rounds, up to the first that gains under its `least_gains`.

        A round adds one piece, or two where that gains more for each: an S needs both bends. A
        neuron also stops where the arrays' `room`, in pieces, is too small for its next round.
        Arrays are float64 unless stated.

        Args:
            edges: (2, cells + 1): z and φ(z).
            moments: (6, cells): each cell's means of 1, z, z², φ, zφ and φ².
            most_pieces: for any one neuron; at least `room`.
            weights: (m, cells), each row adding up to 1.
            least_gains: (m,).
            knots, values: (m, room · (room + 3) / 2), int32 and float64, updated: each fit's knots
                as edges, and its values there, from the fit with one piece up.
            errors: (m, room), updated: each fit's mean squared error, or NaN if it has not been
                made. The kernel goes on from the last fit before the first NaN.
            pieces: (m, room) int32, updated: how many the neuron has before each round.
            gains: (m, room), updated: each round's drop in the error for each piece that it adds;
                0 once there are no more rounds, and NaN where they are not worked out.
        """
