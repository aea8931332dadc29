"""Several networks side by side, each with its seeds."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.lann.analysis.bootstrap import Bootstrap
from pylann.lann.analysis.tolerance import ToleranceCurve
from pylann.lann.result import LANN
from pylann.plot.canvas import as_text, axes_or_new, label_plainly, panels
from pylann.plot.curves import tolerance_curve
from pylann.plot.series import (
    by_label,
    lann_of,
    mean_and_deviation,
    plus_minus,
    require_alike,
    styled,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NAMES = {"complexity": "complexity C", "breakpoints": "breakpoints", "error": "mean error"}
_COLOURS = 10  # matplotlib has so many, and more curves than that cannot be told apart.
_SPAN = 4  # The curves are shown from the tolerance divided by this, to the tolerance times it.


def comparison(results: Any, *, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """Draw each network's complexity C in a row of its own, and return the axes.

    Seeds are small dots, under their mean with a bar of one standard deviation to each side. A
    result of `pylann.bootstrap` has a bar of its own, of one standard error. Breakpoints take the
    place of C if a model has none, and after a budget the error does.

    Args:
        results: a dict from labels to what `pylann.build` or `pylann.bootstrap` returns, or to a
            list of those for several seeds. They must share their method, tolerance and output.
        ax: matplotlib axes to draw on; by default those of a new figure.
        style: keywords for matplotlib's `errorbar`.

    Examples:
        >>> import numpy as np, pylann
        >>> nets = [pylann.Network([[[w]], [[1.0]]], [None, None], "tanh") for w in (1.0, 2.0)]
        >>> seeds = [pylann.build(net, np.linspace(-3, 3, 601)) for net in nets]
        >>> pylann.plot.comparison({"tanh": seeds}).get_xlabel()
        'complexity C (mean ± s.d. of 2 seeds)'
    """
    groups = by_label(results)
    lanns = {label: list(map(lann_of, seeds)) for label, seeds in groups.items()}
    every = list(chain(*lanns.values()))
    require_alike(every, ["method", "tolerance", "relative", "share"], "the results")
    if not any(callable(lann.output) for lann in every):  # Each model may need its own function.
        require_alike(every, ["output"], "the results")
    key = "breakpoints" if any(lann.complexity is None for lann in every) else "complexity"
    if not (every[0].tolerance or every[0].certificate):
        key = "error"
    ax, resampled, figures = axes_or_new(ax), False, []
    for row, (label, seeds) in enumerate(groups.items()):
        values = [getattr(lann, key) for lann in lanns[label]]
        errors = [_standard_error(result, key) for result in seeds]
        resampled |= not np.isnan(errors).all()
        color = f"C{row if len(groups) <= _COLOURS else 0}"
        look = styled(style, color=color, marker="o", markersize=4, capsize=4, linestyle="none")
        mean, bar = map(float, mean_and_deviation(values) if len(seeds) > 1 else (*values, *errors))
        ax.errorbar(mean, row, xerr=bar, **look)
        figures.append(plus_minus(mean, bar))
        if len(seeds) > 1:
            below = row + np.linspace(0.22, 0.42, len(seeds))
            ax.errorbar(values, below, xerr=errors, fmt=".", ms=2.5, lw=0.6, color=look["color"])
    ax.set_yticks(range(len(groups)), ["" if name is None else as_text(name) for name in groups])
    # The numbers too, since a bar is often shorter than its dot is wide.
    numbers = ax.secondary_yaxis("right")
    numbers.set_yticks(range(len(groups)), figures, size="small")
    numbers.tick_params(length=0)
    numbers.spines["right"].set_visible(False)
    ax.set(ylim=(len(groups) - 0.4, -0.5), xlabel=_NAMES[key] + _bars(groups, resampled))
    ax.locator_params(axis="x", nbins=4)
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.grid(axis="x", color="0.9")
    return ax


def comparison_figure(
    results: Mapping[str, Sequence[Any]], curves: Mapping[str, Sequence[ToleranceCurve | None]]
) -> "Figure":
    """`comparison` at a page's width, and beside it whether the order holds at other tolerances."""
    lann = lann_of(next(chain(*results.values())))
    bends = any(curve and len(curve.steps) > 1 for curve in chain(*curves.values()))
    has_curves = bends and len(results) <= _COLOURS
    longest = max(map(len, results))
    width = (7.2 if has_curves else 5) + 0.08 * max(0, longest - 12)
    size = width / (1 + has_curves), max(2.9, 0.9 + 0.22 * len(results))
    figure, axes = panels(1, 1 + has_curves, size)
    figure.set_layout_engine("constrained", wspace=0.08)
    title = f"{lann.method.capitalize()} method"
    if lann.tolerance:
        title += f", {'relative ' if lann.relative else ''}tolerance {lann.tolerance:g}"
    if isinstance(lann.output, str):
        title += f",\noutput {as_text(lann.output)}"
    if lann.share != "neuron":
        title += f", shared by {lann.share}"
    comparison(results, ax=axes[0]).set_title(title, size="medium")
    if has_curves and lann.tolerance:
        ax = tolerance_curve(curves, ax=axes[1])
        _zoom(ax, lann.tolerance / _SPAN, lann.tolerance * _SPAN)
        ax.axvline(lann.tolerance, color="0.6", linewidth=0.8, zorder=0)
        ax.set_title("At other tolerances", size="medium")
        ax.legend().remove()
        columns = max(1, min(5, 75 // (longest + 6)))
        figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize="small")
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize="small")
    return figure


def _standard_error(result: LANN | Bootstrap, key: str) -> float:
    """Of the measure `key`; NaN unless that is what a bootstrap resampled."""
    resampled = "breakpoints" if result.complexity is None else "complexity"
    return result.standard_error if isinstance(result, Bootstrap) and key == resampled else np.nan


def _bars(groups: Mapping[Any, Sequence[Any]], resampled: bool) -> str:
    """What the error bars are, for the axis."""
    counts = set(map(len, groups.values()))
    seeds = f"mean ± s.d. of {max(counts)} seeds" if len(counts) == 1 else "mean ± s.d. of seeds"
    if max(counts) == 1:
        return " (± bootstrap s.e.)" if resampled else ""
    return f" ({seeds};\nsingle runs ± bootstrap s.e.)" if resampled else f" ({seeds})"


def _zoom(ax: "Axes", low: float, high: float) -> None:
    """Show these tolerances, and fit the other axis to the lines and bands there."""
    lines = [np.asarray(line.get_xydata()) for line in ax.lines]
    bands = [np.asarray(path.vertices) for band in ax.collections for path in band.get_paths()]
    x, y = np.vstack([*lines, *bands]).T
    # A line that crosses an edge is within the picture up to there.
    edges = [np.interp([low, high], *line[line[:, 0].argsort()].T) for line in lines]
    shown = np.concatenate([y[(low <= x) & (x <= high)], *edges])
    margin = 0.05 * np.ptp(shown) or 1
    ax.set(xscale="log", xlim=(low, high), ylim=(shown.min() - margin, shown.max() + margin))
    label_plainly(ax.xaxis, (low, high))
