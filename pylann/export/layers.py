"""What both exports are made from: affine layers, and the operations of a head."""

from typing import Any, NamedTuple

import numpy as np

from pylann.activations import activation_named
from pylann.errors import PylannError
from pylann.inputs import EPSILON

SOFTMAXES = {"softmax": "Softmax", "log_softmax": "LogSoftmax"}  # In torch and ONNX alike.
HeadOperation = tuple[Any, ...]  # One of `Network.head_steps`.


class Layer(NamedTuple):
    """An affine layer, and the name of the activation that follows it, if any."""

    weight: np.ndarray
    bias: np.ndarray
    then: str | None


def named_head(head: str) -> list[HeadOperation]:
    """The operation of a head that is one activation or softmax."""
    try:
        if head not in SOFTMAXES:
            activation_named(head)
    except PylannError:
        raise PylannError(
            f"the model's head ({head}) cannot be rebuilt: export without it, with head=False"
        ) from None
    return [(head,)]


def needed_rounding(first: Layer, kind: str | None) -> str | None:
    """The type that rows must be rounded to first, where leaving that out would change the result.

    That takes inputs with a large offset, which the first bias cancels. Solvers' parsers take no
    conversion, so other networks go without.
    """
    if kind is None or kind == first.weight.dtype.name:
        return None
    return kind if (abs(first.bias).max() - 8) * EPSILON[kind] > 1e-3 else None
