"""g as a torch module: a copy of the user's model, with pieces at its sites."""

import copy
import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pylann.models.torch.general.containers import cloned, tensors_in
from pylann.models.torch.general.interceptor import Interceptor, Plan
from pylann.models.torch.general.pieces import Pieces
from pylann.models.torch.general.traced import TracedModel
from pylann.models.torch.modules import forward_parameters


class PiecewiseModel(nn.Module):
    """A model with piecewise-linear functions in place of its activations. Call it as the model.

    Attributes:
        model: holds the weights. Called by itself, it computes its own activations.
        pieces: one `Pieces` for each site.
    """

    def __init__(self, model: nn.Module, plan: Plan, pieces: Sequence[Pieces]) -> None:
        super().__init__()
        self.model, self.pieces, self._plan = model, nn.ModuleList(pieces), plan
        self.training = model.training

    @property
    def forward(self) -> Callable[..., Any]:  # type: ignore[override]
        """A property, to show the model's own signature, by which exporters match arguments."""

        def forward(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():  # It cannot follow the interceptor.
                return torch.compiler.disable(self._run)(args, kwargs)
            return self._run(args, kwargs)

        return functools.update_wrapper(forward, self.model.forward, (), ())

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if torch.jit.is_tracing():
            args, kwargs = _by_name(self.model, args, kwargs)
        interceptor = Interceptor(self.model, self._plan, self._at_site)
        with ExitStack() as context:
            if "torch._dynamo" in sys.modules and not torch.compiler.is_compiling():
                context.enter_context(torch.compiler.set_stance("force_eager"))
            result = interceptor.run(*cloned((args, kwargs)))
        for curve, _ in interceptor.new_curves.values():
            warnings.warn(
                f"an activation after {curve.key[0]} is computed exactly, because the data that "
                "the pieces were made from never reached it in this form",
                stacklevel=2,
            )
        return result

    def _at_site(self, site: int, z: Tensor, axis: int | None, exact: Any) -> Tensor:
        return self.pieces[site](z, axis)

    def __deepcopy__(self, memo: dict[int, Any]) -> "PiecewiseModel":
        _detach_derived_weights(self, memo)
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


def with_pieces(traced: TracedModel, tables: Sequence[tuple[np.ndarray, np.ndarray]]) -> nn.Module:
    """A copy of the model that computes g. `tables[i]` is site i's `starts` and `lines`."""
    memo: dict[int, Any] = {}
    _detach_derived_weights(traced.model, memo)
    model = copy.deepcopy(traced.model, memo)
    weights = [x for x in (*model.parameters(), *model.buffers()) if x.is_floating_point()]
    pieces = [Pieces(*table) for _, table in zip(traced.structure.sites, tables, strict=True)]
    if weights:
        widest = max(weights, key=lambda weight: weight.itemsize)
        pieces = [module.to(widest.device, widest.dtype) for module in pieces]
    return PiecewiseModel(model, copy.deepcopy(traced.plan), pieces)


def _by_name(
    model: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """The tracing exporter passes every default by position, which Hugging Face's models refuse."""
    parameters = forward_parameters(model)
    names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    if len(args) <= len(names) and not any(p.kind is p.POSITIONAL_ONLY for p in parameters):
        return args[:1], dict(zip(names[1:], args[1:], strict=False)) | kwargs
    return args, kwargs


def _detach_derived_weights(model: nn.Module, memo: dict[int, Any]) -> None:
    """Give deepcopy the tensors that it refuses, such as weight_norm and prune leave."""
    for module in model.modules():
        for _, tensor in tensors_in(vars(module)):
            if not tensor.is_leaf:
                memo[id(tensor)] = tensor.detach().clone()
