"""Pictures of a LANN's neurons and layers."""

from collections.abc import Sequence
from itertools import chain, cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.data.rows import open_rows, sample_indices
from pylann.errors import PylannError, whole_number
from pylann.lann.analysis.ablation import Ablation
from pylann.lann.analysis.bootstrap import Bootstrap
from pylann.lann.analysis.propagation import ErrorPropagation
from pylann.lann.refine.density import kde
from pylann.lann.result import LANN
from pylann.network import Network
from pylann.plot.canvas import axes_or_new, label_plainly, require_result
from pylann.plot.series import MARKERS, by_label, draw_seeds, lann_of, styled
from pylann.wording import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DENSITY_ROWS = 10_000
_FULL_BAR = 0.85


def neuron(lann: LANN, layer: int, index: int, data: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw one neuron's activation, pieces and density of pre-activations, and return the axes.

    Args:
        lann: what `pylann.build` returns.
        layer: the number of the hidden layer, from 0.
        index: the number of the neuron in it, from 0.
        data: the rows for the density, which uses 10,000 at most and is drawn to no scale.
        ax: matplotlib axes to draw on; by default those of a new figure.

    Examples:
        >>> import numpy as np, pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [None, None], "tanh")
        >>> x = np.linspace(-3, 3, 601)
        >>> pylann.plot.neuron(pylann.build(net, x), 0, 0, x).get_title()
        'Layer 0, neuron 0: 3 pieces'
    """
    require_result(lann, LANN, "build")
    if lann.refitted:
        raise PylannError("with refitted weights, a neuron's pieces no longer follow its curve")
    function = lann.neuron(layer, index)
    layer %= len(lann.pieces)
    index %= lann.sites[layer].neurons
    samples = _pre_activations(lann.network, layer, index, data)
    seen = np.concatenate([np.quantile(samples, [0.001, 0.999]), function.breakpoints, [-1, 1]])
    margin = 0.08 * np.ptp(seen)
    z = np.union1d(np.linspace(seen.min() - margin, seen.max() + margin, 400), function.breakpoints)
    name = lann.network.activations[layer]
    exact = lann.network.curves[layer].function(z)
    # A constant neuron has no bandwidth of its own.
    density = kde(samples, z, None if samples.std() > margin / 20 else margin / 20)
    floor, height = exact.min() - 0.1 * np.ptp(exact), 1.2 * np.ptp(exact)

    ax = axes_or_new(ax)
    top = floor + 0.45 * height * density / density.max()
    ax.fill_between(z, floor, top, color="C0", alpha=0.25, linewidth=0, label="density")
    ax.plot(z, exact, color="0.6", linewidth=3, label=name)
    ax.plot(z, function(z), color="C3", linewidth=1.2, label="pieces")
    ax.plot(function.breakpoints, function(function.breakpoints), "o", color="C3", markersize=4)
    ax.set_title(f"Layer {layer}, neuron {index}: {counted(len(function.slopes), 'piece')}")
    ax.set(xlim=z[[0, -1]], ylim=(floor, floor + height), xlabel="pre-activation", ylabel="output")
    ax.legend(loc="upper left", frameon=False)
    return ax


def pieces(
    lann: Any, *, scale: int | None = None, ax: "Axes | None" = None, **style: Any
) -> "Axes":
    """Draw how many pieces the neurons of each layer have, and return the axes.

    One LANN gets a bar for each number of pieces, as wide as the neurons that have it are many.
    Several get a line for each label, through the layers' means. Seeds are drawn as their mean, in
    a band of one standard deviation to each side.

    Args:
        lann: what `pylann.build` or `pylann.bootstrap` returns, a list of those for several seeds,
            or a dict from labels to either.
        scale: how many neurons make a bar as wide as its layer; by default those of the widest.
        ax: matplotlib axes to draw on; by default those of a new figure.
        style: keywords for matplotlib's `barh`, or with lines for its `plot`.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1.0], [-1.0]], [[1.0, -1.0]]], [None, None], "relu")
        >>> pylann.plot.pieces(pylann.build(net, [-1, 1])).get_title()
        '2 breakpoints'
    """
    groups = {label: list(map(lann_of, seeds)) for label, seeds in by_label(lann).items()}
    lanns = list(chain(*groups.values()))
    ax = axes_or_new(ax)
    if isinstance(lann, LANN | Bootstrap):
        _draw_bars(ax, lanns[0], scale if scale is None else whole_number(scale, "scale", 1), style)
    elif scale is not None:
        raise PylannError("scale is for the bars of one LANN, and several are drawn as lines")
    else:
        for (label, seeds), marker in zip(groups.items(), cycle(MARKERS)):
            means = [[counts.mean() for counts in seed.pieces] for seed in seeds]
            if len(set(map(len, means))) > 1:
                raise PylannError("seeds of one network have the same layers: label these apart")
            line = styled(style, marker=marker, markersize=4, linewidth=1.2)
            draw_seeds(ax, range(len(means[0])), means, label, line)
        ax.set(ylabel="mean pieces of a neuron")
    return _with_layer_ticks(ax, max(len(each.pieces) for each in lanns))


def amplification(lann: LANN, *, ax: "Axes | None" = None) -> "Axes":
    """Draw how much each neuron's error is magnified at the output, and return the axes.

    A dot is a neuron's amplification coefficient, and the line joins the layers' means
    (Hu et al. 2020, Eq. 20 and Figure 3).

    Args:
        lann: what `pylann.build` returns.
        ax: matplotlib axes to draw on; by default those of a new figure.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1.0]], [[3.0]]], [None, None], "tanh")
        >>> pylann.plot.amplification(pylann.build(net, [-1, 1])).lines[0].get_ydata()
        array([3.])
    """
    require_result(lann, LANN, "build")
    ax = _by_layer(axes_or_new(ax), lann.amplification())
    ax.set(ylabel="amplification", title="How much an error is magnified")
    return ax


def accumulated_error(propagation: ErrorPropagation, *, ax: "Axes | None" = None) -> "Axes":
    """Draw how the error builds up from layer to layer, and return the axes.

    A dot is the mean gap between a neuron's outputs in the LANN and in the network. The lines join
    the layers' means, as measured and as predicted (Hu et al. 2020, Theorem 1 and Figure 4).

    Args:
        propagation: what `pylann.error_propagation` returns.
        ax: matplotlib axes to draw on; by default those of a new figure.

    Examples:
        >>> import pylann
        >>> net, x = pylann.Network([[[1.0]]] * 3, [None] * 3, "tanh"), [-2, -1, 0.5, 2]
        >>> ax = pylann.plot.accumulated_error(pylann.error_propagation(pylann.build(net, x), x))
        >>> [line.get_label() for line in ax.lines]
        ['mean', 'predicted mean']
    """
    require_result(propagation, ErrorPropagation, "error_propagation")
    ax = _by_layer(axes_or_new(ax), propagation.accumulated)
    predicted = [layer.mean() for layer in propagation.predicted_accumulated]
    ax.plot(predicted, "s--", color="0.4", markersize=4, label="predicted mean")
    ax.set(ylabel="accumulated error")
    ax.legend(frameon=False)
    return ax


def flipped_labels(ablation: Ablation, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the fraction of labels that change as neurons are ablated, and return the axes.

    Each layer has a line of means, with standard deviations (Hu et al. 2020, Figure 5).

    Args:
        ablation: what `pylann.ablation` returns.
        ax: matplotlib axes to draw on; by default those of a new figure.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [None, None], "tanh")
        >>> pylann.plot.flipped_labels(pylann.ablation(net, [-1, 1], 1.0)).lines[0].get_xydata()
        array([[100.,  50.]])
    """
    require_result(ablation, Ablation, "ablation")
    ax = axes_or_new(ax)
    for layer, flipped in enumerate(100 * ablation.flipped):
        x, means, spreads = 100 * ablation.fractions, flipped.mean(axis=1), flipped.std(axis=1)
        ax.errorbar(x, means, spreads, marker="o", markersize=4, capsize=2, label=f"layer {layer}")
    ax.set(xlabel="neurons ablated (%)", ylabel="labels flipped (%)")
    if len(ablation.flipped):
        ax.legend(frameon=False)
    return ax


def _draw_bars(ax: "Axes", lann: LANN, scale: int | None, style: dict[str, Any]) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    ax.locator_params(axis="y", integer=True, min_n_ticks=1)
    ax.set(ylabel="pieces of a neuron", title=f"{lann.breakpoints:,} breakpoints")
    if not lann.pieces:
        return
    # A shared function counts for each neuron that uses it.
    pairs = zip(lann.pieces, lann.sites, strict=True)
    layers = [np.bincount(np.broadcast_to(counts, site.neurons)) for counts, site in pairs]
    scale = scale or int(max(neurons.max() for neurons in layers))
    for layer, neurons in enumerate(layers):
        values = np.flatnonzero(neurons)
        widths = _FULL_BAR * neurons[values] / scale
        color = {} if style.keys() & {"color", "facecolor", "fc"} else {"color": f"C{layer}"}
        ax.barh(values, widths, left=layer - widths / 2, **{"alpha": 0.8, **color, **style})
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.18 * (high - low))  # Room for the scale.
    unit = 10 ** (len(str(scale)) - 1)
    unit *= max(digit for digit in (1, 2, 5) if digit * unit <= scale)
    text = counted(unit, "neuron")
    width = _FULL_BAR * unit / scale
    ruler = AnchoredSizeBar(ax.transData, width, text, "upper right", 0.5, sep=3, frameon=False)
    ax.add_artist(ruler)


def _pre_activations(network: Network, layer: int, index: int, data: Any) -> np.ndarray:
    cut = Network(
        [*network.weights[:layer], network.weights[layer][[index]]],
        [*network.biases[:layer], network.biases[layer][[index]]],
        network.curves[:layer],
    )
    with open_rows(data, network) as rows:
        return cut(rows[sample_indices(len(rows), _DENSITY_ROWS)])[:, 0]


def _by_layer(ax: "Axes", layers: Sequence[np.ndarray]) -> "Axes":
    for layer, values in enumerate(layers):
        places = layer + np.linspace(-0.35, 0.35, len(values) + 2)[1:-1]
        ax.scatter(places, values, s=7, color=f"C{layer}", alpha=0.6, linewidths=0)
    ax.plot([values.mean() for values in layers], "o-", color="black", markersize=4, label="mean")
    if any(values.any() for values in layers):
        # Neurons that training has switched off would flatten all the others.
        floor = 1e-3 * min(values.mean() for values in layers if values.any())
        ax.set_yscale("log")
        label_plainly(ax.yaxis)
        if min(values.min() for values in layers) < floor:
            ax.set_ylim(bottom=floor)
    return _with_layer_ticks(ax, len(layers))


def _with_layer_ticks(ax: "Axes", layers: int) -> "Axes":
    ax.set(xticks=range(0, layers, 1 + layers // 12), xlabel="hidden layer")
    ax.set_xlim(-0.5, max(layers, 1) - 0.5)
    return ax
