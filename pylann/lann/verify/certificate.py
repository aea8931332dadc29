"""What a proof about a network or its LANN says."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from pylann.errors import PylannError
from pylann.notebook import html_tables


@dataclass(frozen=True, eq=False)
class Certificate:
    """A proof that |g − f| ≤ `bound` at every input from `low` to `high`.

    It is for exact arithmetic on the stored weights and pieces, and the outputs before any head.

    Attributes:
        bound: (outputs,). It is infinite where nothing could be proved.
        attained: (outputs,): the largest errors that were found. The truth is between the two.
        witness: (outputs, inputs): where each was found.
        low: (inputs,): the lower end of the box.
        high: (inputs,): its upper end.
        boxes: how many parts of the box the proof bounded.

    Examples:
        >>> import numpy as np, pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "tanh")
        >>> found = pylann.build(net, np.linspace(-3, 3, 601)).certify(-3, 3)
        >>> bool(found.attained[0] <= found.bound[0] <= 1.01 * found.attained[0])
        True
    """

    bound: np.ndarray
    attained: np.ndarray
    witness: np.ndarray
    low: np.ndarray
    high: np.ndarray
    boxes: int

    def _repr_html_(self) -> str:
        outputs = {
            "output": range(len(self.bound)),
            "proved bound": rounded_outward(self.bound),
            "largest error found": self.attained,
        }
        return html_tables("Certificate", [("boxes", self.boxes)], outputs)

    def require_covers(self, low: np.ndarray, high: np.ndarray) -> None:
        """Refuse a box from `low` to `high` that reaches beyond the one of the proof."""
        if (beyond := (low < self.low) | (high > self.high)).any():
            i = beyond.argmax()
            raise PylannError(
                f"the certificate holds for input {i} from {self.low[i]} to {self.high[i]}, and "
                f"says nothing from {low[i]} to {high[i]}: build it for the larger box"
            )


@dataclass(frozen=True, eq=False)
class OutputRange:
    """The least and greatest outputs of a network over a box, from `output_range`.

    Attributes:
        low: (outputs,): no output lies below this. That is proved.
        high: (outputs,): no output lies above this. That is proved too.
        least: (outputs,): the least values that were found.
        greatest: (outputs,): the greatest values that were found.
        argmin: (outputs, inputs): where each least value was found.
        argmax: (outputs, inputs): where each greatest value was found.
        boxes: how many parts of the box the proof bounded.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [[0.0], [0.0]], "sin")
        >>> pylann.output_range(net, 0, 3).argmax.round(2)
        array([[1.57]])
    """

    low: np.ndarray
    high: np.ndarray
    least: np.ndarray
    greatest: np.ndarray
    argmin: np.ndarray
    argmax: np.ndarray
    boxes: int

    @property
    def gap(self) -> float:
        """The most that a proved end may lie beyond the true one."""
        return float(np.max([self.least - self.low, self.high - self.greatest]))

    def _repr_html_(self) -> str:
        outputs = {
            "output": range(len(self.low)),
            "proved low": rounded_outward(self.low, ROUND_FLOOR, 6),
            "least found": self.least,
            "greatest found": self.greatest,
            "proved high": rounded_outward(self.high, digits=6),
        }
        return html_tables("OutputRange", [("gap", self.gap), ("boxes", self.boxes)], outputs)


def rounded_outward(bounds: np.ndarray, way: str = ROUND_CEILING, digits: int = 4) -> list[str]:
    """Bounds as text, rounded so that what is shown is proved too."""
    context = Context(prec=digits, rounding=way)
    return [f"{float(context.create_decimal(bound)):g}" for bound in bounds.tolist()]
