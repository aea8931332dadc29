"""What every user of a live torch module needs: its signature, and runs that leave it as it was."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.distributions import Distribution

from pylann.isolation import exclusive, random_state_kept

_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def without_wrappers(model: torch.nn.Module) -> torch.nn.Module:
    """The module inside DataParallel and torch.compile."""
    while isinstance(model, _WRAPPERS) or "_orig_mod" in model._modules:
        model = model.get_submodule("module" if isinstance(model, _WRAPPERS) else "_orig_mod")
    return model


def forward_parameters(model: torch.nn.Module) -> list[inspect.Parameter]:
    """Those of its `forward`. TorchScript shows none."""
    try:
        return list(inspect.signature(model.forward).parameters.values())
    except ValueError:
        return []


@contextmanager
def evaluation_mode(model: torch.nn.Module) -> Iterator[None]:
    """Run without training, gradients or compilation, and undo whatever forward changes."""
    with exclusive(), random_state_kept(), ExitStack() as restore:
        restore.enter_context(torch.inference_mode(False))
        restore.enter_context(torch.no_grad())
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                restore.enter_context(torch.autocast(device, enabled=False))
        if "torch._dynamo" in sys.modules:
            restore.enter_context(torch.compiler.set_stance("force_eager"))
        # A distribution's check of its arguments would look like a branch on the data.
        restore.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        Distribution.set_default_validate_args(False)
        for buffer in (*model.buffers(), *self_changing_weights(model)):
            if buffer.layout == torch.strided:
                restore.callback(_put_back, buffer, buffer.clone())
        for module in model.modules():
            restore.callback(setattr, module, "training", module.training)
            for table in (vars(module), module._buffers):
                if isinstance(table, dict):
                    restore.callback(_refill, table, dict(table))
            module.training = False  # Not eval(), which a model may override to change weights.
        yield


def self_changing_weights(model: torch.nn.Module) -> list[torch.Tensor]:
    """Those of embeddings with a `max_norm`, which torch rescales in every forward pass."""
    kinds = torch.nn.Embedding, torch.nn.EmbeddingBag
    return [m.weight for m in model.modules() if isinstance(m, kinds) and m.max_norm is not None]


def _put_back(buffer: torch.Tensor, saved: torch.Tensor) -> None:
    if not torch.equal(buffer, saved):
        buffer.data.copy_(saved)


def _refill(table: dict[str, Any], saved: dict[str, Any]) -> None:
    table.update(saved)
    for key in table.keys() - saved.keys():
        del table[key]
