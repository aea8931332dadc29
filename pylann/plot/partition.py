"""A picture of a LANN's linear regions, with its decision boundary."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.errors import PylannError, import_extra
from pylann.frames import by_name
from pylann.inputs import real_array, shaped_as_rows
from pylann.lann.analysis.windows import Window
from pylann.lann.result import LANN
from pylann.network import Network
from pylann.plot.canvas import axes_or_new, require_result
from pylann.wording import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 400
_INK = 0.3  # The share of the picture that the borders may cover.
_SEGMENTS_A_PATH = 20_000  # Agg refuses a path that crosses too many pixels.


def regions(
    lann: LANN,
    low: Any,
    high: Any,
    *,
    origin: Any = None,
    directions: Any = None,
    data: Any = None,
    labels: Any = None,
    boundary: bool = True,
    ax: "Axes | None" = None,
    limit: int = 5_000_000,
    threads: int | None = None,
    progress: bool | None = None,
) -> "Axes":
    """Draw every linear region in a two-dimensional box or slice, and return the axes.

    Args:
        lann: what `pylann.build` returns.
        low: the box's lower corner, (inputs,) or one number for all. For a slice, it bounds u.
        high: its upper corner. Two inputs vary; hold the others fixed, with `low` equal to `high`.
        origin: (inputs,). The slice is the points `origin + u @ directions`.
        directions: (2, inputs).
        data: (rows, inputs) points to mark. They are projected onto a slice.
        labels: (rows,), their classes.
        boundary: draw where the largest output changes, or a lone output's sign.
        ax: the matplotlib axes to draw on; by default those of a new figure.
        limit: the drawing ends with an error if there are more regions than this.
        threads: how many CPU threads to use; by default all cores.
        progress: whether to show a progress bar; by default for long work on a terminal.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1, 0], [0, 1]], [[1, -1]]], [[0, 0], [0.5]], "relu")
        >>> lann = pylann.build(net, [[-1, 1], [1, -1]])
        >>> pylann.plot.regions(lann, low=-1, high=1).get_title()
        '4 linear regions'
    """
    from pylann.lann.analysis.regions import borders

    import_extra("matplotlib", "plot", "a plot")
    require_result(lann, LANN, "build")
    inputs, columns = lann.network.widths[0], lann.network.inputs.names
    window = Window.of(inputs, low, high, origin, directions, names=columns)
    if len(window.directions) != 2:
        raise PylannError(f"a plot of regions needs two dimensions, not {len(window.directions)}")
    marks = None if data is None else _marks(window, by_name(data, columns), labels)
    segments = borders(lann, window, limit, threads, progress)
    ax = axes_or_new(ax)
    _draw_borders(ax, window, segments)
    if boundary:
        _draw_boundary(ax, window, lann, threads)
    for points in marks or []:
        ax.scatter(points[:, 0], points[:, 1], s=7, edgecolors="white", linewidths=0.3, zorder=3)
    if directions is None:
        names = [f"input {index}" for index in window.directions.argmax(axis=1)]
    else:
        names = ["direction 0", "direction 1"]
    xlim, ylim = zip(window.low, window.high, strict=True)
    title = counted(len(segments) + 1, "linear region")
    ax.set(xlim=xlim, ylim=ylim, xlabel=names[0], ylabel=names[1], title=title)
    return ax


def _marks(window: Window, data: Any, labels: Any) -> list[np.ndarray]:
    """Each class's points, in the window's coordinates."""
    inputs = len(window.origin)
    rows = shaped_as_rows(real_array(data, "the data"), inputs).reshape(-1, inputs)
    points = (rows - window.origin) @ np.linalg.pinv(window.directions)
    classes = np.zeros(len(points)) if labels is None else np.ravel(labels)
    if len(classes) != len(points):
        raise PylannError(f"there are {len(points)} rows of data, but {len(classes)} labels")
    return [points[classes == label] for label in np.unique(classes)]


def _draw_borders(ax: "Axes", window: Window, segments: np.ndarray) -> None:
    """The more lines there are, the thinner they get, so that their density still shows."""
    from matplotlib.collections import PathCollection
    from matplotlib.path import Path

    points_a_unit = np.array(ax.bbox.size) * 72 / ax.figure.dpi / (window.high - window.low)
    length = np.linalg.norm((segments[:, 1] - segments[:, 0]) * points_a_unit, axis=1).sum()
    area = np.prod(points_a_unit * (window.high - window.low))
    paths = []
    for first in range(0, len(segments), _SEGMENTS_A_PATH):
        part = segments[first : first + _SEGMENTS_A_PATH]
        paths.append(Path(part.reshape(-1, 2), np.tile([Path.MOVETO, Path.LINETO], len(part))))
    lines = PathCollection(
        paths,
        facecolors="none",
        edgecolors="0.25",
        linewidths=min(0.6, _INK * area / max(length, 1)),
        snap=False,
        rasterized=len(paths) > 1,
    )
    ax.add_collection(lines, autolim=False)


def _draw_boundary(ax: "Axes", window: Window, lann: LANN, threads: int | None) -> None:
    # With the window folded into the first layer, the grid has two columns however many inputs.
    weights, biases = list(lann.layers.weights), list(lann.layers.biases)
    biases[0] = biases[0] + weights[0] @ window.origin
    weights[0] = weights[0] @ window.directions.T
    flat = replace(lann, model=Network(weights, biases, lann.network.curves), refitted=None)
    x, y = np.meshgrid(*np.linspace(window.low, window.high, _GRID).T)
    scores = flat(np.stack([x.ravel(), y.ravel()], axis=1), threads=threads)
    if scores.shape[1] == 1:
        scores = np.pad(scores, ((0, 0), (1, 0)))
    winner = scores.argmax(axis=1)
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    for label in np.unique(winner)[1:]:
        lead = scores[:, label] - np.where(winner == label, second, best)
        ax.contour(x, y, lead.reshape(x.shape), [0], colors="crimson", linewidths=1.5, zorder=4)
