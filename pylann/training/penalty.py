"""Customized L1 (Hu et al. 2020, Section 6.4.2)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pylann.errors import positive_number
from pylann.lann.analysis.activity import neuron_means, slope_sums
from pylann.training.held_rows import hold_rows
from pylann.training.layers import hidden_layers
from pylann.training.state import neuron_values, pack, require_own


class CustomizedL1:
    """An L1 penalty on each hidden neuron's incoming weights, in proportion to its mean slope.

    That is E|φ′|, the mean over the data of the activation's |derivative| (Hu et al. 2020, Eq. 24).
    Add `penalty()` to each batch's loss, and call `update` once an epoch.

    Args:
        model: the torch module that is being trained, on any device.
        data: anything that `pylann.build` takes, the training loader too. It is read once, here.
        weight: the mean of the coefficients over all hidden neurons.
        rows: take E|φ′| on a fixed sample of this many rows, rather than on all.

    Examples:
        >>> from torch import linspace, nn
        >>> from pylann.training import CustomizedL1
        >>> model = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
        >>> penalty = CustomizedL1(model, linspace(-3, 3, 100), weight=0.01)
        >>> penalty().backward()
        >>> round(model[0].weight.grad.abs().mean().item(), 6)
        0.01
    """

    def __init__(
        self, model: torch.nn.Module, data: Any, weight: float = 1e-3, rows: int | None = None
    ) -> None:
        self.model, self.weight = model, positive_number(weight, "the weight")
        self._rows, _ = hold_rows(self, model, data, rows)
        _, self._layers = hidden_layers(model, self._rows)
        self.update()

    @property
    def coefficients(self) -> list[np.ndarray]:
        """For each hidden layer, (neurons,): each neuron's coefficient."""
        return [self.weight * each.cpu().numpy() for each in self._relative_slopes]

    def update(self) -> None:
        """Measure E|φ′| again, for the model as it is now."""
        slopes = neuron_means(self.model, self._rows, slope_sums)
        mean = np.concatenate(slopes).mean()
        # With every neuron saturated there is nothing to tell them apart, and this is plain L1.
        self._set_slopes([each / mean if mean > 0 else np.ones_like(each) for each in slopes])

    def __call__(self) -> torch.Tensor:
        """The penalty, a scalar on the model's device."""
        terms = []
        for number, layer in enumerate(self._layers):
            weights = layer.linear.weight
            if self._relative_slopes[number].device != weights.device:
                with torch.inference_mode(False):  # As in `_set_slopes`.
                    self._relative_slopes[number] = self._relative_slopes[number].to(weights.device)
            sizes = weights.abs().sum(dim=1, dtype=torch.promote_types(weights.dtype, torch.float))
            terms.append((self._relative_slopes[number] * sizes).sum())
        return self.weight * sum(terms[1:], terms[0])

    def state_dict(self) -> dict[str, Any]:
        """The weight and the coefficients, to save in a checkpoint."""
        slopes = [each.cpu().clone() for each in self._relative_slopes]
        return pack("CustomizedL1", weight=float(self.weight), shares=slopes)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the weight from a saved `state`, and its coefficients until the next update."""
        require_own("CustomizedL1", state)
        self._set_slopes(neuron_values(state["shares"], self._layers))
        self.weight = state.get("weight", self.weight)

    # Validation hooks run in inference mode, whose tensors autograd refuses.
    @torch.inference_mode(False)
    def _set_slopes(self, slopes: list[np.ndarray]) -> None:
        self._relative_slopes = [torch.tensor(each, dtype=torch.float) for each in slopes]
