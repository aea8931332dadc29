"""C, epoch by epoch (Hu et al. 2020, Section 6.2)."""

import math
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, cast

import numpy as np

from pylann.data.rows import Rows
from pylann.errors import PylannError, positive_number, whole_number
from pylann.files import FilePath, write_csv
from pylann.lann.build import Until, add_pieces
from pylann.lann.options import Options
from pylann.lann.stopping.crossing import nearby_stop
from pylann.lann.stopping.rules import PAPER_TOLERANCE, find_stop
from pylann.network import Network
from pylann.notebook import as_columns, html_tables
from pylann.training.held_rows import hold_rows
from pylann.training.state import pack, require_own

_MEASURES = ("complexity", "error", "breakpoints")


class ComplexityTracker:
    """Measures a model's complexity C at each `update`, and changes nothing in its training.

    Args:
        model: the torch module that is being trained, on any device.
        data: anything that `pylann.build` takes, the training loader too. It is read once, here.
        tolerance: the same for every epoch, so that their values of C can be compared.
        rows: estimate C from a fixed sample of this many rows, rather than measure it on all.
        options: further keywords of `pylann.build`, such as `method`, `layers` or `input_shape`.

    Attributes:
        history: a dict for each update. `pandas.DataFrame(history)` makes a table of it.

    Examples:
        >>> from torch import linspace, nn
        >>> from pylann.training import ComplexityTracker
        >>> model = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
        >>> tracker = ComplexityTracker(model, linspace(-3, 3, 100), tolerance=0.01)
        >>> list(tracker.update(loss=0.25))
        ['epoch', 'complexity', 'error', 'breakpoints', 'loss']
    """

    def __init__(
        self,
        model: Any,
        data: Any,
        tolerance: float = PAPER_TOLERANCE,
        rows: int | None = None,
        **options: Any,
    ) -> None:
        self.model, self.tolerance = model, positive_number(tolerance, "the tolerance")
        self.history: list[dict[str, float]] = []
        if isinstance(model, Network):
            raise PylannError(
                "a Network does not follow training, so every epoch would get the same C: pass "
                "the torch module, with layers= if only some of its layers are to be measured"
            )
        options.setdefault("progress", False)
        self._options = Options(**options)
        if self._options.breakpoints is not None:
            raise PylannError("the tracker compares epochs at one tolerance, not at one budget")
        self._rows, is_sample = hold_rows(self, model, data, rows, self._options)
        self._until: Until = partial(find_stop, self.tolerance, self._options)
        if is_sample and isinstance(self._rows, Rows) and not self._options.exhaustive:
            self._until = cast(Until, partial(nearby_stop, tolerance=self.tolerance))

    def update(self, epoch: int | None = None, **extra: float) -> dict[str, float]:
        """Measure the model as it is now, and add a record to the history.

        Args:
            epoch: by default one more than the last record's, starting from 1.
            extra: numbers of your own to keep in the record, such as the loss.

        Returns:
            The record, as plain numbers. If the tolerance cannot be reached, or the weights have
            diverged, there is a warning and its measures are NaN. C is always NaN for tokens, or
            rows that differ in size.
        """
        if epoch is None:
            epoch = int(self.history[-1]["epoch"]) + 1 if self.history else 1
        epoch = whole_number(epoch, "the epoch")
        own = {name: _number(name, value) for name, value in extra.items()}
        try:
            lann = add_pieces(self.model, self._rows, self._options, self._until)
            measures = [getattr(lann, name) for name in _MEASURES]
        except PylannError as error:
            measures = [math.nan] * len(_MEASURES)
            warnings.warn(f"epoch {epoch} is recorded as NaN: {error}", RuntimeWarning, 2)
        named = dict(zip(_MEASURES, np.array(measures, float).tolist(), strict=True))
        self.history.append({"epoch": epoch, **named, **own})
        return dict(self.history[-1])

    def to_csv(self, path: FilePath) -> None:
        """Write the history as a CSV file at `path`, with a line for each update."""
        names = list(dict.fromkeys(["epoch", *_MEASURES, *(n for r in self.history for n in r)]))
        write_csv(path, names, ([record.get(name) for name in names] for record in self.history))

    def state_dict(self) -> dict[str, Any]:
        """The history, to save in a checkpoint."""
        history = [dict(record) for record in self.history]
        return pack("ComplexityTracker", measure=self._settings(), history=history)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the history in a saved `state`, which must have the same settings."""
        require_own("ComplexityTracker", state)
        if state["measure"] != self._settings():
            raise PylannError(
                f"the saved history was measured with {state['measure']}, and cannot be continued "
                f"with {self._settings()}"
            )
        self.history = [dict(record) for record in state["history"]]

    def _repr_html_(self) -> str:
        return html_tables("ComplexityTracker", self._settings().items(), as_columns(self.history))

    def _settings(self) -> dict[str, Any]:
        """The settings that two values of C must share to be comparable."""
        options = self._options
        output = "a function" if callable(options.output) else options.output
        # Only where they are set, so that a checkpoint from before they existed still fits.
        optional = {
            "share": options.share != "neuron" and options.share,
            "max_pieces": options.max_pieces,
            "output": output,
            "refit_weights": options.refit_weights,
        }
        return {name: value for name, value in optional.items() if value} | {
            "tolerance": self.tolerance,
            "method": options.method,
            "relative": options.relative,
        }


def _number(name: str, value: Any) -> float:
    if name in _MEASURES:
        raise PylannError(f"the record has its own {name!r}: give yours another name")
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise PylannError(f"{name} must be one number, not {value!r:.60}") from None
