"""For an activation that is piecewise linear already: a straight line, then its kinks in turn."""

import numpy as np

from pylann.activations import Activation
from pylann.lann.pieces import PieceTable, exact_lines

# Keeps a fit at the activation itself wherever its samples leave it open.
_RIDGE = 1e-12


class Kinks:
    """Each neuron's least-squares fits with 0, 1, 2, … of the kinks. It meets `Refinements`.

    A fit is a + b·z + Σ bend·relu(z − kink). The last one is the activation, on all pieces that the
    data reaches. Each earlier one lacks the kink that the other terms can best make up for.

    Args:
        moments: (neurons, pieces, 3): on each piece, the sums of 1, z and z², each sample weighted
            by what a squared error there costs at the outputs.
        reached: (neurons, pieces): whether any row of the data lies on it.
    """

    def __init__(
        self, activation: Activation, moments: np.ndarray, reached: np.ndarray, most: int | None
    ) -> None:
        lines, (self.neurons, pieces) = exact_lines(activation), reached.shape
        self._kinks, self.most_pieces = lines[1:, 0], min(most or pieces, pieces)
        # A kink is needed where there are rows on both sides.
        below, above = reached.cumsum(axis=1), reached[:, ::-1].cumsum(axis=1)[:, ::-1]
        is_needed = (below[:, :-1] > 0) & (above[:, 1:] > 0)
        terms = np.hstack([lines[reached.argmax(axis=1), :0:-1], np.diff(lines[:, 1]) * is_needed])

        # Each term's intercept and slope on each piece.
        is_on = np.arange(pieces) > np.arange(-2, pieces - 1)[:, np.newaxis]
        own = np.vstack([np.eye(2), np.stack([-self._kinks, np.ones(pieces - 1)], axis=1)])
        basis = is_on[..., np.newaxis] * own[:, np.newaxis]
        gram = np.einsum(
            "apx,npxy,bpy->nab", basis, moments[..., [[0, 1], [1, 2]]], basis, optimize=True
        )
        squares = gram.diagonal(axis1=1, axis2=2)
        squares = np.maximum(squares, _RIDGE * squares.max(axis=1, keepdims=True) + 1e-100)
        inverse = np.linalg.inv(gram + _RIDGE * squares[..., np.newaxis] * np.eye(pieces + 1))

        each, fits, gains = np.arange(self.neurons), [terms], [np.zeros(self.neurons)]
        is_left = np.ones_like(is_needed)
        for _ in self._kinks:
            with np.errstate(all="ignore"):
                costs = abs(terms**2 / inverse.diagonal(axis1=1, axis2=2))[:, 2:]
            kink = np.where(is_left, costs, np.inf).argmin(axis=1)
            is_left[each, kink], column = False, inverse[each, 2 + kink]
            shares = column / column[each, 2 + kink, np.newaxis]
            terms = terms - terms[each, 2 + kink, np.newaxis] * shares
            terms[:, 2:] *= is_left
            inverse = inverse - shares[..., np.newaxis] * column[:, np.newaxis]
            fits.insert(0, terms)
            gains.insert(0, costs[each, kink])
        self._fits, self.gains = np.stack(fits, axis=1), np.stack(gains, axis=1)
        self.gains[:, self.most_pieces - 1 :] = 0

    def extend(self, gain: float) -> None:
        """All rounds are known."""

    def table(self, neurons: np.ndarray, rounds: np.ndarray) -> PieceTable:
        terms = self._fits[neurons, rounds]
        slopes = terms[:, 1:].cumsum(axis=1)
        intercepts = np.hstack([terms[:, :1], -terms[:, 2:] * self._kinks]).cumsum(axis=1)
        lower = np.broadcast_to(np.append(-np.inf, self._kinks), slopes.shape)
        is_piece = (terms[:, 1:] != 0) | (lower == -np.inf)
        lines = np.stack([lower, slopes, intercepts], axis=2)[is_piece]
        return PieceTable.from_sizes(is_piece.sum(axis=1), lines)
