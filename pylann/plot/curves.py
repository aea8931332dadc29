"""Pictures of C against the tolerance and over training."""

from collections.abc import Mapping, Sequence
from itertools import chain, cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.errors import PylannError
from pylann.lann.analysis.tolerance import ToleranceCurve
from pylann.plot.canvas import as_text, axes_or_new, label_plainly, require_result
from pylann.plot.series import DASHES, MARKERS, by_label, draw_seeds, require_alike, styled

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def tolerance_curve(
    curve: Any, *, label: str | None = None, ax: "Axes | None" = None, **style: Any
) -> "Axes":
    """Draw the complexity C against the tolerance, and return the axes.

    A single curve has a band of two standard errors of its sample, and its stable range is drawn
    thick. Seeds are drawn as their mean, in a band of one standard deviation to each side, at the
    tolerances that all of them reach.

    Args:
        curve: what `pylann.tolerance_curve` returns, a list of those for several seeds, or a dict
            from labels to either.
        label: the name in the legend, if `curve` is no dict.
        ax: matplotlib axes to draw on; by default those of a new figure.
        style: keywords for matplotlib's `plot`.

    Examples:
        >>> import numpy as np, pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [None, None], "tanh")
        >>> curve = pylann.tolerance_curve(net, np.linspace(-3, 3, 601))
        >>> pylann.plot.tolerance_curve(curve).get_xlabel()
        'tolerance'
    """
    groups = by_label(curve, label)
    curves = list(chain(*groups.values()))
    for each in curves:
        require_result(each, ToleranceCurve, "tolerance_curve")
    require_alike(curves, ["relative"], "the curves")
    key = "complexity" if all(np.isfinite(c.complexity).all() for c in curves) else "breakpoints"
    # At the stops of all curves, a network that is exact from the start is a level line.
    tolerances = np.unique(np.concatenate([each.error[each.stops] for each in curves]))
    if is_logarithmic := tolerances.any():
        tolerances = tolerances[tolerances > 0]
    ax = axes_or_new(ax)
    for (name, seeds), dashes in zip(groups.items(), cycle(DASHES)):
        require_alike(seeds, ["method"], "the seeds")
        line = styled(style, linewidth=1.2, linestyle=dashes)
        if len(curves) == 1:
            _draw_alone(ax, seeds[0], key, name, line)
        else:
            draw_seeds(ax, *_at(tolerances, seeds, key), name, line)
    if is_logarithmic:
        ax.set_xscale("log")
        label_plainly(ax.xaxis)
    ax.set(xlabel="relative tolerance" if curves[0].relative else "tolerance", ylabel=_name(key))
    return ax


def history(
    records: Any,
    key: str = "complexity",
    *,
    label: str | None = None,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Axes":
    """Draw a measure against the epoch of training, and return the axes. NaN leaves a gap.

    Seeds are drawn as their mean, in a band of one standard deviation to each side. At each epoch
    those count that have a value there.

    Args:
        records: a `pylann.training.ComplexityTracker` or its history, a list of those for several
            seeds, or a dict from labels to either.
        key: the measure: "complexity", "error", "breakpoints" or one of your own.
        label: the name in the legend, if `records` is no dict.
        ax: matplotlib axes to draw on; by default those of a new figure.
        style: keywords for matplotlib's `plot`.

    Examples:
        >>> import pylann
        >>> records = [{"epoch": 1, "complexity": 20.5}, {"epoch": 2, "complexity": 23.1}]
        >>> pylann.plot.history(records).get_ylabel()
        'complexity C'
    """
    groups = {name: _histories(runs, key) for name, runs in by_label(records, label).items()}
    ax = axes_or_new(ax)
    for (name, seeds), marker in zip(groups.items(), cycle(MARKERS)):
        draw_seeds(ax, *_by_epoch(seeds, key), name, styled(style, marker=marker, markersize=3))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="epoch", ylabel=_name(key))
    return ax


def _name(key: str) -> str:
    return "complexity C" if key == "complexity" else as_text(key)


def _draw_alone(
    ax: "Axes", curve: ToleranceCurve, key: str, label: Any, style: Mapping[str, Any]
) -> None:
    error, values = curve.error[curve.stops], getattr(curve, key)[curve.stops]
    color = draw_seeds(ax, error, [values], label, style)
    margin = np.minimum(2 * curve.standard_error[curve.stops], 0.9 * error)
    ax.fill_betweenx(values, error - margin, error + margin, color=color, alpha=0.25, lw=0)
    if curve.stable_range:
        stable = (curve.stable_range[0] <= error) & (error <= curve.stable_range[1])
        thick = {"color": color, "linewidth": 2.5 * style["linewidth"]}
        name = "stable range" if label is None else None
        draw_seeds(ax, error[stable], [values[stable]], name, thick)
    if label is None:
        suggested = curve.suggested_tolerance
        ax.set_title(f"Suggested tolerance: {suggested:g}" if suggested else "No stable range")


def _at(tolerances: np.ndarray, seeds: Sequence[ToleranceCurve], key: str) -> tuple[Any, Any]:
    """Those of the tolerances that all seeds reach, and (seeds, tolerances) of `key` there."""
    tolerances = tolerances[tolerances >= max(curve.tolerance[-1] for curve in seeds)]
    return tolerances, [getattr(c, key)[np.searchsorted(-c.tolerance, -tolerances)] for c in seeds]


def _histories(runs: list[Any], key: str) -> list[Any]:
    """One list of records a seed. `runs` may itself be such a list."""
    seeds = [runs] if isinstance(runs[0], Mapping) else [getattr(r, "history", r) for r in runs]
    for seed in seeds:
        if not isinstance(seed, Sequence) or not all(
            isinstance(record, Mapping) and "epoch" in record for record in seed
        ):
            raise PylannError(f"this plot takes a tracker or its history, not {seed!r:.60}")
        if not any(key in record for record in seed):
            raise PylannError(f"no record of the history has {key!r}")
    return seeds


def _by_epoch(seeds: list[Any], key: str) -> tuple[Any, Any]:
    """The epochs, and (seeds, epochs) of `key`."""
    if len(seeds) == 1:  # Alone, it may have several records an epoch.
        return [r["epoch"] for r in seeds[0]], [[r.get(key, np.nan) for r in seeds[0]]]
    found = [{record["epoch"]: record.get(key, np.nan) for record in seed} for seed in seeds]
    if list(map(len, found)) != list(map(len, seeds)):
        raise PylannError("a seed has two records of one epoch, so the seeds cannot be matched")
    epochs = sorted(set(chain(*found)))
    return epochs, [[seed.get(epoch, np.nan) for epoch in epochs] for seed in found]
