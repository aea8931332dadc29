"""A network's layers as a torch module."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from pylann.activations import TABLE, activation_named
from pylann.errors import import_extra
from pylann.export.layers import SOFTMAXES, HeadOperation, Layer, needed_rounding


def to_torch(layers: Sequence[Layer], head: Sequence[HeadOperation], rounded_to: str | None) -> Any:
    """A Sequential of `layers`, for a model that rounds its rows to the type `rounded_to`."""
    torch = import_extra("torch", "torch", "to_torch")
    nn = torch.nn
    model = nn.Sequential()
    for weight, bias, then in layers:
        # On the meta device the layer draws nothing from the user's random numbers.
        linear = nn.Linear(*weight.shape[::-1], device="meta")
        linear.weight = nn.Parameter(torch.from_numpy(weight.copy()))
        linear.bias = nn.Parameter(torch.from_numpy(bias.copy()))
        model.extend([linear, _module(nn, then)] if then else [linear])
    model.extend(head_modules(head, model[0].weight.dtype))
    if kind := needed_rounding(layers[0], rounded_to):
        model[0].register_forward_pre_hook(partial(_round_rows, kind))
    return model.eval()


def head_modules(head: Sequence[HeadOperation], dtype: Any) -> list[Any]:
    """A torch module for each operation, in torch's type `dtype`."""
    from pylann.torch_head import HeadStep

    torch = sys.modules["torch"]
    return [
        HeadStep(name, torch.tensor(*values, dtype=torch.int64 if name == "select" else dtype))
        if values
        else _module(torch.nn, name)
        for name, *values in head
    ]


def _module(nn: Any, name: str) -> Any:
    if name in SOFTMAXES:
        return getattr(nn, SOFTMAXES[name])(-1)
    activation = activation_named(name)
    entry = TABLE[activation.kind]
    if entry.to_torch:
        return entry.to_torch(nn, *activation.parameters)
    return getattr(nn, entry.torch[0].name)(*activation.parameters)


def _round_rows(kind: str, module: Any, inputs: tuple[Any]) -> Any:
    return inputs[0].to(getattr(sys.modules["torch"], kind)).to(inputs[0].dtype)
