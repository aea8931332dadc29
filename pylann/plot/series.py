"""Labelled results on one pair of axes: a line for each label, in a band over its seeds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.errors import PylannError
from pylann.lann.analysis.bootstrap import Bootstrap
from pylann.lann.result import LANN
from pylann.plot.canvas import as_text, require_result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# These tell lines apart in grey print, and where there are more lines than colours.
MARKERS = "os^vDPX"
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (7, 2)))


def by_label(results: Any, label: str | None = None) -> dict[Any, list[Any]]:
    """The seeds under each label, from one result, a list of seeds, or a dict of either."""
    if not isinstance(results, Mapping):
        results = {label: results}
    elif label is not None:
        raise PylannError("a dict's keys are the labels, so leave out label=")
    groups = {name: list(r) if isinstance(r, list | tuple) else [r] for name, r in results.items()}
    if not groups or not all(groups.values()):
        raise PylannError("there is nothing to draw: give one result at least, under each label")
    return groups


def lann_of(result: Any) -> LANN:
    """The LANN in what `pylann.build` or `pylann.bootstrap` returns."""
    lann = result.lann if isinstance(result, Bootstrap) else result
    require_result(lann, LANN, "build")
    return lann


def require_alike(results: Sequence[Any], names: Sequence[str], what: str) -> None:
    """Refuse results that differ in one of these attributes."""
    for name in names:
        if len(values := dict.fromkeys(repr(getattr(result, name)) for result in results)) > 1:
            raise PylannError(f"{what} differ in {name} ({', '.join(values)}): measure them alike")


def mean_and_deviation(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Over the seeds, along axis 0, that are not NaN. The standard deviation of one is NaN."""
    seeds = np.ma.masked_invalid(np.array(values, float))
    # Equal seeds must have a deviation of exactly 0, which the rounding of their mean would spoil.
    deviation = (seeds - seeds.min(0, keepdims=True)).std(0, ddof=1, keepdims=True)
    mean = seeds.mean(0, keepdims=True)
    return mean.filled(np.nan)[0], deviation.filled(np.nan)[0]


def plus_minus(mean: float, deviation: float) -> str:
    """Such as "33.41 ± 0.12", to the deviation's second digit; the mean alone if that is NaN."""
    if not deviation > 0:
        return f"{mean:,.6g} ± 0" if deviation == 0 else f"{mean:,.6g}"
    places = max(0, 1 - int(np.floor(np.log10(deviation))))
    return f"{mean:,.{places}f} ± {deviation:,.{places}f}"


def styled(style: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    """Keywords for a line, where the user's, also in short forms such as `lw`, come first."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    return defaults | normalize_kwargs(dict(style), Line2D)


def draw_seeds(ax: "Axes", x: Any, values: Any, label: Any, style: Mapping[str, Any]) -> Any:
    """Draw the mean of (seeds, points) and a standard deviation to each side; return the colour."""
    mean, deviation = mean_and_deviation(values)
    (line,) = ax.plot(x, mean, label=None if label is None else as_text(label), **style)
    color = line.get_color()
    if len(values) > 1 and len(x) > 1:
        ax.fill_between(x, mean - deviation, mean + deviation, color=color, alpha=0.2, lw=0)
    elif len(values) > 1:  # A band of no length would not show.
        ax.vlines(x, mean - deviation, mean + deviation, color=color)
    if label is not None:
        ax.legend(frameon=False)
    return color
