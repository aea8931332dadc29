"""The options of `pylann measure` that build to a proved error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click
import numpy as np
from click.core import ParameterSource

from pylann.cli.data_options import list_option, number_list
from pylann.lann.result import LANN

_PASSED_ON = ("relative", "refit_weights", "threads", "activation", "layers", "input_shape")
_OF_MEAN_ERRORS = (
    *("tolerance", "method", "share", "breakpoints", "max_pieces", "output", "neurons_per_step"),
    *("grid_size", "exhaustive", "rows", "seed", "pixels", "subtract", "divide", "backend"),
)


def proof_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that `Proof.planned` takes."""
    boxes = click.option(
        "--max-boxes", type=int, help="The most parts that a proof may cut the box into."
    )
    error = list_option(
        "--max-error",
        metavar="NUMBER,...",
        help="Build until the error is proved to stay below this on all of --box: a number for "
        "each output, or one for all.",
        parse=number_list,
    )
    return error(boxes(command))


@dataclass(frozen=True)
class Proof:
    """What to prove."""

    box: np.ndarray
    max_error: np.ndarray
    max_boxes: int | None

    @classmethod
    def planned(cls, options: dict[str, Any], box: np.ndarray | None) -> "Proof | None":
        """Take the options out of `options`. It is None if no proof is asked for."""
        max_error, max_boxes = options.pop("max_error"), options.pop("max_boxes")
        if max_error is None:
            if max_boxes is not None:
                raise click.UsageError("--max-boxes goes with --max-error")
            return None
        if box is None:
            raise click.UsageError("--max-error is proved on a box: give --box in place of DATA")
        for name in _OF_MEAN_ERRORS:
            if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
                raise click.UsageError(f"--{name.replace('_', '-')} does not go with --max-error")
        if options["resamples"]:
            raise click.UsageError("--bootstrap does not go with --max-error, which needs no rows")
        return cls(box, max_error, max_boxes)

    def build(self, model: Any, options: dict[str, Any]) -> LANN:
        """The LANN of `model`, with those of the build's `options` that apply."""
        from pylann.lann.certified import build_certified

        passed = {name: options[name] for name in _PASSED_ON}
        low, high = self.box.T
        return build_certified(model, low, high, self.max_error, max_boxes=self.max_boxes, **passed)
