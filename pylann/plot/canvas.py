"""Making axes and figures, labelling them with users' text, and saving them."""

import os
from typing import TYPE_CHECKING, Any

from pylann.errors import PylannError, import_extra
from pylann.files import PICTURE, FilePath, atomic_write, require_replaceable
from pylann.wording import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")


def axes_or_new(ax: "Axes | None") -> "Axes":
    """`ax`, or those of a new pyplot figure."""
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot", "a plot").subplots(layout="constrained")[1]


def panels(rows: int, columns: int, size: tuple[float, float] = (4.2, 3.2)) -> tuple["Figure", Any]:
    """A figure that needs no display, and its flat array of axes, each `size` inches."""
    figures = import_extra("matplotlib.figure", "plot", "a plot")
    figure = figures.Figure((columns * size[0], rows * size[1]), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False).ravel()


def require_result(value: object, kind: type, source: str) -> None:
    """Refuse to draw anything but a `kind`, which is what `pylann.<source>` returns."""
    if not isinstance(value, kind):
        raise PylannError(f"this plot takes what pylann.{source} returns, not {value!r:.60}")


def as_text(label: object) -> str:
    """A label that matplotlib shows as it is: not as a formula, nor hidden by its underscore."""
    text = printable(str(label)).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def label_plainly(axis: Any, shown: tuple[float, float] | None = None) -> None:
    """Write the ticks of a logarithmic axis as 0.2 and 5, rather than as powers of ten."""
    from matplotlib.ticker import LogLocator, NullFormatter

    low, high = shown or axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def is_picture(path: str) -> bool:
    """Whether its suffix is that of a picture."""
    return os.path.splitext(path)[1][1:].lower() in FORMATS


def picture_format(path: FilePath) -> str:
    """The format that a file's suffix names, if matplotlib is there to write it."""
    import_extra("matplotlib", "plot", "a plot")
    suffix = os.path.splitext(path)[1][1:].lower()
    if suffix not in FORMATS:
        raise PylannError(f"{path}: a picture's name must end in one of .{', .'.join(FORMATS)}")
    return suffix


def save_figure(figure: "Figure", path: FilePath, dpi: int = 120) -> None:
    """Write a picture, whole or not at all."""
    from matplotlib import rc_context

    chosen = picture_format(path)
    require_replaceable(path, PICTURE)
    # Publishers refuse the Type 3 fonts that matplotlib puts into a PDF by default.
    with atomic_write(path) as file, rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format=chosen, dpi=dpi)
