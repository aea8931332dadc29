"""The plot of an architecture sweep."""

from typing import TYPE_CHECKING, Any

from pylann.plot.canvas import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pylann.boolean import SweepResult

_MARKERS = "os^vD<>"


def generalization(
    result: "SweepResult", architectures: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw each architecture's generalisation against the complexity C, and return the axes.

    Functions are grouped by C to the nearest 0.1, and the bars are standard errors
    (Franco et al. 2005, Figures 1 to 3).

    Args:
        result: what `pylann.boolean.sweep` returns.
        architectures: those to draw, written as for `sweep`; by default all.
        ax: matplotlib axes to draw on; by default those of a new figure.

    Examples:
        >>> import pylann
        >>> from pylann.boolean import sweep, symmetric_functions
        >>> result = sweep(symmetric_functions(4), [(3,), (6, 2)], repeats=1, epochs=5)
        >>> pylann.plot.generalization(result).get_legend_handles_labels()[1]
        ['4-3-1', '4-6-2-1']
    """
    from pylann.boolean.sweeps.settings import as_architectures

    names = [summary["architecture"] for summary in result.by_architecture()]
    if architectures is not None:
        chosen = as_architectures(architectures, result.inputs)
        names = [names[result.index(architecture)] for architecture in chosen]
    summaries = result.by_level()
    ax = axes_or_new(ax)
    for number, name in enumerate(names):
        points = [summary for summary in summaries if summary["architecture"] == name]
        ax.errorbar(
            [point["level"] for point in points],
            [point["generalization"] for point in points],
            [point["generalization_se"] for point in points],
            label=f"{result.inputs}-{name}-1",
            marker=_MARKERS[number % len(_MARKERS)],
            markersize=4,
            linewidth=1.2,
            capsize=2,
        )
    ax.set(xlabel="complexity C", ylabel="generalisation (test accuracy)")
    ax.legend(frameon=False, fontsize="small")
    return ax
