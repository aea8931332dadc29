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
    """The result of `error_propagation`: Theorem 1 of Hu et al. (2020) beside the measurement.

    Each tuple has one array a hidden layer.

    Attributes:
        predicted, measured: the LANN's error, by Eq. 17 and by Eq. 8. Relative if the LANN is.
        own: each neuron's E[e] = E|ℓ(z) − φ(z)|, on the network's own pre-activations.
        accumulated: each neuron's measured E|r|: the gap between its outputs in g and in f.
        predicted_accumulated: E|r| by Eq. 18, without its remainder.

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
    """Run a LANN and its network side by side on `data`, and compare them layer by layer.

    Args:
        lann: a result of `build`.
        data, backend, threads: as for `build`.

    Returns:
        An `ErrorPropagation`. Its prediction adds absolute values where real errors partly cancel,
        so in a wide network it is far above the measurement. With one neuron, the two agree:

    >>> from pylann import Network, build
    >>> net, x = Network([[[1.0]], [[2.0]]], [None, None], "tanh"), np.linspace(-3, 3, 601)
    >>> found = error_propagation(build(net, x, tolerance=0.2), x)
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
        return float((by_output / lann.units).sum() / np.isfinite(lann.units).sum())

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
