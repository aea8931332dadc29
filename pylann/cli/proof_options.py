"""The options of `pylann measure` that build to a proved error."""

from dataclasses import dataclass
from typing import Any

import click
import numpy as np
from click.core import ParameterSource

from pylann.cli.options import list_option, number_list, option_group
from pylann.lann.result import LANN

_PASSED_ON = ("relative", "refit_weights", "threads", "activation", "layers", "input_shape")
_OF_MEAN_ERRORS = (
    *("tolerance", "method", "share", "breakpoints", "max_pieces", "output", "neurons_per_step"),
    *("grid_size", "exhaustive", "rows", "seed", "pixels", "subtract", "divide", "backend"),
)


# The options that `Proof.planned` takes.
proof_options = option_group(
    list_option(
        "--max-error",
        metavar="NUMBER,...",
        help="Build until the error is proved to stay below this on all of --box: a number for "
        "each output, or one for all.",
        parse=number_list,
    ),
    click.option("--max-boxes", type=int, help="How many parts of the box a proof may bound."),
)


@dataclass(frozen=True)
class Proof:
    """What to prove."""

    box: np.ndarray
    max_error: np.ndarray
    max_boxes: int | None

    @classmethod
    def planned(
        cls, options: dict[str, Any], box: np.ndarray | None, resamples: int | None
    ) -> "Proof | None":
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
        if resamples:
            raise click.UsageError("--bootstrap does not go with --max-error, which needs no rows")
        options["method"] = "joint"  # A proof ends with a joint fit, and takes only its models.
        return cls(box, max_error, max_boxes)

    def build(self, model: Any, options: dict[str, Any]) -> LANN:
        """The LANN of `model`, with those of the build's `options` that apply."""
        from pylann.lann.certified import build_certified

        passed = {name: options[name] for name in _PASSED_ON}
        low, high = self.box.T
        return build_certified(model, low, high, self.max_error, max_boxes=self.max_boxes, **passed)
