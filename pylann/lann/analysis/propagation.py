"""How the neurons' errors add up on their way to the outputs (Theorem 1, Figure 4)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pylann.errors import PylannError
from pylann.kernels import Array
from pylann.lann.analysis.activity import slope_sums
from pylann.lann.forward.dense import DenseChain, centred, open_chain
from pylann.lann.forward.protocol import StandIn
from pylann.lann.result import LANN
from pylann.notebook import html_tables


@dataclass(frozen=True, eq=False, repr=False)
class ErrorPropagation:
    """A LANN's error layer by layer, as measured and as predicted: from `error_propagation`.

    The prediction is Theorem 1 of Hu et al. (2020). Each tuple has an array of (neurons,) for each
    hidden layer.

    Attributes:
        predicted: the LANN's mean error by Eq. 17. It is relative if the LANN is.
        measured: its mean error on the data (Eq. 8).
        own: each neuron's own error: the mean gap between its pieces and its activation, on the
            network's pre-activations.
        accumulated: the mean gap between each neuron's outputs in the LANN and in the network.
        predicted_accumulated: that gap by Eq. 18, without its remainder.

    Examples:
        >>> import pylann
        >>> net, x = pylann.Network([[[1.0]], [[2.0]]], [None, None], "tanh"), [-2, -1, 1, 2]
        >>> [layer.shape for layer in pylann.error_propagation(pylann.build(net, x), x).own]
        [(1,)]
    """

    predicted: float
    measured: float
    own: tuple[np.ndarray, ...]
    accumulated: tuple[np.ndarray, ...]
    predicted_accumulated: tuple[np.ndarray, ...]

    def __repr__(self) -> str:
        means = ", ".join(f"{layer.mean():.3g}" for layer in self.accumulated)
        return (
            f"ErrorPropagation(predicted={self.predicted:.4g}, measured={self.measured:.4g}, "
            f"mean accumulated by layer=[{means}])"
        )

    def _repr_html_(self) -> str:
        errors = [("predicted error", self.predicted), ("measured error", self.measured)]
        means = {
            f"mean {name.replace('_', ' ')}": [layer.mean() for layer in getattr(self, name)]
            for name in ("own", "accumulated", "predicted_accumulated")
        }
        return html_tables("ErrorPropagation", errors, {"layer": range(len(self.own)), **means})


def error_propagation(
    lann: LANN, data: Any, *, backend: str = "auto", threads: int | None = None
) -> ErrorPropagation:
    """Run a LANN and its network side by side, and compare them layer by layer.

    The prediction adds absolute values where real errors partly cancel, so in a wide network it is
    far above the measurement. With one neuron, the two agree.

    Args:
        lann: what `build` returns for a network of fully connected layers.
        data: (rows, inputs), or anything else that `build` takes.
        backend: which kernels to run: "auto", "cuda", "cpp" or "numba".
        threads: how many CPU threads to use; by default all cores.

    Returns:
        The measured and the predicted errors.

    Examples:
        >>> import numpy as np, pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
        >>> x = np.linspace(-3, 3, 601)
        >>> found = pylann.error_propagation(pylann.build(net, x, tolerance=0.2), x)
        >>> round(found.predicted, 4) == round(found.measured, 4)
        True
    """
    if not isinstance(lann, LANN):
        raise PylannError(f"expected a LANN, from pylann.build, not a {type(lann).__name__}")
    if lann.refitted:
        raise PylannError("with refitted weights, g's neurons no longer stand for f's one by one")
    network = centred(lann.network) if lann.output == "centered" else lann.network
    with open_chain(network, data, backend, threads) as f:
        *hidden, outputs = f.batches.means(partial(_sums, f, StandIn.of(f, lann.tables)))
    own, accumulated, slopes = (tuple(means[kind] for means in hidden) for kind in range(3))
    predicted, arriving = [], np.zeros(len(lann.network.biases[0]))
    for errors, slope, weights in zip(own, slopes, network.weights[1:], strict=True):
        predicted.append(errors + slope * arriving)  # Eq. 16 and 18
        arriving = abs(weights) @ predicted[-1]

    def mean_error(by_output: np.ndarray) -> float:
        return float((by_output / lann.error_scales).sum() / np.isfinite(lann.error_scales).sum())

    return ErrorPropagation(
        mean_error(arriving), mean_error(outputs), own, accumulated, tuple(predicted)
    )


def _sums(f: DenseChain, g: StandIn, batch: int, worker: int) -> list[Array]:
    """Over a batch's rows: each site's e, |r| and |φ′|, and then the outputs' |g − f|."""
    state, library, in_f, sums = f.start(batch), f.batches.arrays.library, [], []

    def visit(site: int, z: Array, exact: Array) -> None:
        own = abs(g.pieces(site, z, library.empty_like(z)) - exact).sum(axis=1)
        in_f.append((exact, own, slope_sums(f.sites[site].curve, z, exact)))

    def at_site(site: int, z: Array) -> Array:
        (exact, own, slopes), outputs = in_f[site], g.pieces(site, z, library.empty_like(z))
        sums.append(library.stack([own, abs(outputs - exact).sum(axis=1), slopes]))
        return outputs

    targets = 1 * f.run_f(batch, state, worker, visit)  # A copy, since g's run overwrites it.
    gaps = abs(f.run(state, at_site, worker) - targets).sum(axis=1)
    return [*sums, gaps]
