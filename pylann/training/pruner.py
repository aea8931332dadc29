"""Neuron pruning (Hu et al. 2020, Section 6.4.1)."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from pylann.errors import PylannError, UnsupportedModel
from pylann.lann.analysis.activity import excursion_sums, neuron_means
from pylann.lann.analysis.fractions import fraction_of_layer, whole_part
from pylann.training.held_rows import hold_rows
from pylann.training.layers import HiddenLayer, hidden_layers
from pylann.training.state import neuron_values, pack, require_own

FRACTION, LIMIT = 0.05, 0.3


class NeuronPruner:
    """Removes the neurons that stray furthest from their linear regime, at each call of `step`.

    Neurons are ranked by E|φ(z) − φ(0)|, the mean over the data of how far the activation φ is
    from its value at 0 (Hu et al. 2020, Section 6.4.1).

    A pruned neuron's incoming weights and bias are set to 0, and again after every step of the
    optimizer; so are their gradients. The model keeps its modules, parameters and shapes.

    Args:
        model: the torch module that is being trained, on any device.
        data: anything that `pylann.build` takes, the training loader too. It is read once, here.
        optimizer: the one that trains the model.
        fraction: how much of each layer's remaining neurons that `step` prunes; at least one.
        limit: the greatest fraction of a layer that is ever pruned.
        rows: rank neurons on a fixed sample of this many rows, rather than on all.

    Attributes:
        pruned: for each hidden layer, (neurons,) booleans: which are pruned.

    Examples:
        >>> from torch import linspace, nn, optim
        >>> from pylann.training import NeuronPruner
        >>> model = nn.Sequential(nn.Linear(1, 40), nn.Tanh(), nn.Linear(40, 1))
        >>> pruner = NeuronPruner(model, linspace(-3, 3, 100), optim.Adam(model.parameters()))
        >>> pruner.step()
        2
    """

    def __init__(
        self,
        model: torch.nn.Module,
        data: Any,
        optimizer: torch.optim.Optimizer,
        fraction: float = FRACTION,
        limit: float = LIMIT,
        rows: int | None = None,
    ) -> None:
        self.model, self._optimizer = model, optimizer
        self.fraction, self.limit = (
            fraction_of_layer(fraction, "fraction"),
            fraction_of_layer(limit, "limit"),
        )
        self._rows, _ = hold_rows(self, model, data, rows)
        network, self._layers = hidden_layers(model, self._rows)
        _require_trains(optimizer, [tensor for each in self._layers for tensor in _incoming(each)])
        self._indices: list[torch.Tensor] = []  # The gradients' hooks share this list.
        self._keep_at_zero([np.zeros(width, bool) for width in network.widths[1:-1]])
        self._hooks = [optimizer.register_step_post_hook(self._zero)]
        for number, layer in enumerate(self._layers):
            hook = partial(_drop_gradient, self._indices, number)
            trained = (tensor for tensor in _incoming(layer) if tensor.requires_grad)
            self._hooks += [tensor.register_post_accumulate_grad_hook(hook) for tensor in trained]

    def step(self) -> int:
        """Prune each hidden layer once, and return how many neurons that took."""
        excursions = neuron_means(self.model, self._rows, excursion_sums)
        before, after = self.pruned, [pruned.copy() for pruned in self.pruned]
        for pruned, excursion in zip(after, excursions, strict=True):
            remaining = np.flatnonzero(~pruned)
            allowed = max(0, whole_part(self.limit * len(pruned)) - int(pruned.sum()))
            count = min(max(1, whole_part(self.fraction * len(remaining))), allowed)
            pruned[remaining[np.argsort(-excursion[remaining], kind="stable")[:count]]] = True
        self._keep_at_zero(after)
        taken = int(sum(map(np.sum, after)) - sum(map(np.sum, before)))
        if taken and isinstance(self._optimizer, torch.optim.LBFGS):
            self._optimizer.state.clear()  # Its old directions would move them within a step.
        return taken

    def remove(self) -> None:
        """Take the hooks off. Pruned neurons stay at 0 until the optimizer takes another step."""
        for hook in self._hooks:
            hook.remove()

    def state_dict(self) -> dict[str, Any]:
        """Which neurons are pruned, to save in a checkpoint."""
        return pack("NeuronPruner", pruned=[torch.tensor(pruned) for pruned in self.pruned])

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Prune the neurons that a saved `state` names."""
        require_own("NeuronPruner", state)
        self._keep_at_zero(neuron_values(state["pruned"], self._layers))

    def _keep_at_zero(self, pruned: list[np.ndarray]) -> None:
        self.pruned = pruned
        self._indices[:] = [torch.from_numpy(np.flatnonzero(mask)) for mask in pruned]
        self._zero()

    @torch.no_grad()
    def _zero(self, *hook_arguments: Any) -> None:
        for number, layer in enumerate(self._layers):
            if len(self._indices[number]):
                # The model may have moved since the last call.
                self._indices[number] = self._indices[number].to(layer.linear.weight.device)
                for tensor in _incoming(layer):
                    tensor.index_fill_(0, self._indices[number], 0)


@torch.no_grad()
def _drop_gradient(indices: list[torch.Tensor], number: int, tensor: Any) -> None:
    """Keep pruned neurons out of gradient clipping and line searches.

    Batch normalisation divides a constant neuron's gradient by √eps, so it would dwarf the rest.
    """
    if len(indices[number]):
        rows = indices[number].to(tensor.device)
        # Weights that were loaded or reset since, to train with another optimizer, are left alone.
        tensor.grad[rows] = tensor.grad[rows].masked_fill_(tensor[rows] == 0, 0)


def _incoming(layer: HiddenLayer) -> list[torch.Tensor]:
    """The tensors whose row j must be 0 for neuron j's pre-activation to be 0."""
    if not isinstance(layer.linear.weight, torch.nn.Parameter):
        raise UnsupportedModel(
            "a layer's weights are computed, as by weight_norm, parametrize or prune, so they "
            "cannot be set to 0: remove that from the layer before pruning"
        )
    tensors: list[torch.Tensor | None] = [layer.linear.weight, layer.linear.bias]
    if layer.norm is not None:
        tensors += [layer.norm.bias, layer.norm.running_mean]
    return [tensor for tensor in tensors if tensor is not None]


def _require_trains(optimizer: Any, tensors: list[torch.Tensor]) -> None:
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise PylannError(f"expected a torch optimizer, not a {type(optimizer).__name__}")
    trained = {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}
    if any(tensor.requires_grad and id(tensor) not in trained for tensor in tensors):
        raise PylannError(
            "the optimizer does not hold every trainable parameter of the hidden layers, so "
            "pruned neurons could grow back: pass the one that trains them, and freeze the rest"
        )
