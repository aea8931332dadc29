"""Any supported model, as a `Network`."""

from collections.abc import Sequence
from typing import Any

from pylann.errors import UnsupportedModel
from pylann.network import Network


def as_network(
    model: Any, activation: str | Sequence[str] | None = None, layers: Sequence[str] | None = None
) -> Network:
    """Read a model."""
    if isinstance(model, Network):
        return model
    raise UnsupportedModel(f"cannot read a model from a {type(model).__name__}")
