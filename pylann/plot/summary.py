"""One figure that sums up a LANN."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.data.rows import DEFAULT_MEMORY, open_rows
from pylann.lann.analysis import tolerance as curve
from pylann.lann.result import LANN
from pylann.network import Network
from pylann.plot.canvas import as_text, panels, require_result
from pylann.plot.curves import tolerance_curve
from pylann.plot.layers import amplification, neuron, pieces

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def overview(lann: LANN, data: Any, *, title: str = "", **options: Any) -> "Figure":
    """Sum up a LANN in four panels, and return the matplotlib figure.

    They show the neuron with most pieces, the pieces by layer, the tolerance curve and the
    amplification. A model that is no dense chain gets the second and the third.

    Args:
        lann: what `pylann.build` returns.
        data: the data that it was built on.
        title: a name for the model, to head the figure.
        options: the other keywords that built it. Its method and `relative` are known already.

    Examples:
        >>> import pylann
        >>> net, x = pylann.Network([[[1.0]], [[1.0]]], [None, None], "tanh"), [-2, -1, 0.5, 2]
        >>> len(pylann.plot.overview(pylann.build(net, x), x).axes)
        4
    """
    require_result(lann, LANN, "build")
    if isinstance(lann.model, Network):
        figure, (first, by_layer, by_tolerance, last) = panels(2, 2)
        with open_rows(data, lann.model, options.get("memory", DEFAULT_MEMORY)) as rows:
            if lann.refitted:  # Its neurons no longer follow their curves.
                first.set_axis_off()
            elif lann.pieces:
                layer = int(np.argmax([counts.max() for counts in lann.pieces]))
                neuron(lann, layer, int(lann.pieces[layer].argmax()), rows, ax=first)
            found = curve_through(lann, rows, options)
        amplification(lann, ax=last)
    else:
        figure, (by_layer, by_tolerance) = panels(1, 2)
        found = curve_through(lann, data, options)
    pieces(lann, ax=by_layer)
    tolerance_curve(found, ax=by_tolerance)
    measure = lann.breakpoints if lann.complexity is None else lann.complexity
    tolerance = _tolerance(lann)
    by_tolerance.plot(tolerance, measure, "o", color="C3", label="this LANN")
    by_tolerance.legend(frameon=False)
    result = f"{measure:,} breakpoints" if lann.complexity is None else f"C = {measure:,.6g}"
    result += f" at {'a tolerance' if lann.tolerance else 'an error'} of {tolerance:.3g}"
    figure.suptitle(f"{as_text(title)}: {result}" if title else result)
    return figure


def curve_through(lann: LANN, data: Any, options: Mapping[str, Any]) -> curve.ToleranceCurve:
    """The tolerance curve of the build that gave `lann`, on to a quarter of its tolerance."""
    own = {name: getattr(lann, name) for name in ("method", "relative", "share", "output")}
    # A sample is enough for a picture.
    own |= {"tolerance": _tolerance(lann) / 4, "breakpoints": None, "exhaustive": False}
    if lann.method in ("joint", "certified"):  # These have no curve of their own.
        own |= {"method": "fitted", "refit_weights": False}
    if not isinstance(lann.model, Network):
        return curve.tolerance_curve(
            lann.model.with_module(None).module, data, **{**options, **own}
        )
    own |= dict.fromkeys(("activation", "layers", "input_shape"))  # The network is read.
    return curve.tolerance_curve(lann.model, data, **{**options, **own})


def _tolerance(lann: LANN) -> float:
    return lann.tolerance or lann.error or 1.0  # A budget has none, so its error stands in.
