"""Few pieces that stay within a tube φ ± η, in Numba.

Each piece starts where the last one ended, and runs as far as any line from there stays inside.
On a convex or concave arc no function has fewer.
"""

import numpy as np

from pylann.kernels.jit import jit

_NARROWING = 2 ** (-1 / 16)


@jit()
def _follow(z: np.ndarray, phi: np.ndarray, width: float, side: float, corners: np.ndarray) -> int:
    """`follow_tube` from its lower or its upper side."""
    start, height, pieces = 0, phi[0] + side * width, 0
    corners[0, 0], corners[0, 1] = z[0], height
    while start < len(z) - 1 and pieces < len(corners) - 1:
        least, most, end = -np.inf, np.inf, start
        while end < len(z) - 1:
            rise, inverse = phi[end + 1] - height, 1 / (z[end + 1] - z[start])
            below, above = (rise - width) * inverse, (rise + width) * inverse
            if below > most or above < least:  # Turn as far as can be toward where it went.
                least, most = (most, most) if below > most else (least, least)
                break
            least, most, end = max(least, below), min(most, above), end + 1
        slope = (least + most) / 2
        start, height, pieces = end, height + slope * (z[end] - z[start]), pieces + 1
        corners[pieces, 0], corners[pieces, 1] = z[start], height
    return pieces + (start < len(z) - 1)


@jit()
def follow_tube(z: np.ndarray, phi: np.ndarray, width: float, corners: np.ndarray) -> int:
    """Write the ends of the pieces to `corners`, (most pieces + 1, 2), and return their number.

    That is one too many if they do not fit.
    """
    from_below = _follow(z, phi, width, -1.0, corners)
    from_above = _follow(z, phi, width, 1.0, corners)
    return _follow(z, phi, width, -1.0, corners) if from_below < from_above else from_above


def narrowest_tubes(z: np.ndarray, phi: np.ndarray, least: float, widths: np.ndarray) -> None:
    """Write to `widths[k − 1]` about the least η, from `least`, that k pieces can keep to."""
    widths[:] = np.inf
    _narrow(z, phi, max(np.ptp(phi), least), least, np.empty((len(widths) + 1, 2)), widths)


@jit()
def _narrow(
    z: np.ndarray,
    phi: np.ndarray,
    width: float,
    least: float,
    corners: np.ndarray,
    widths: np.ndarray,
) -> None:
    while width >= least:
        pieces = follow_tube(z, phi, width, corners)
        if pieces > len(widths):
            break
        widths[pieces - 1] = width
        width *= _NARROWING
