"""The state dicts of the training tools. They hold only what `torch.load` accepts by default."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from pylann.errors import PylannError
from pylann.training.layers import HiddenLayer

VERSION = 1


def pack(tool: str, **fields: Any) -> dict[str, Any]:
    """A state dict that says which tool wrote it, and in which version of the format."""
    return {"tool": tool, "version": VERSION, **fields}


def require_own(tool: str, state: Any) -> None:
    """Refuse a state dict of another tool, or of a later release."""
    if not isinstance(state, Mapping) or state.get("tool") != tool:
        raise PylannError(f"this is not the state dict of a {tool}")
    if state["version"] > VERSION:
        raise PylannError(
            f"the state dict has format version {state['version']}, and this pylann reads up to "
            f"{VERSION}: upgrade pylann"
        )


def neuron_values(saved: Sequence[torch.Tensor], layers: Sequence[HiddenLayer]) -> list[Any]:
    """Saved tensors as NumPy arrays, if they have one value for each hidden neuron."""
    theirs, ours = [len(values) for values in saved], [each.linear.out_features for each in layers]
    if theirs != ours:
        raise PylannError(f"the state dict is for hidden widths {theirs}, but the model has {ours}")
    return [values.cpu().numpy().copy() for values in saved]
