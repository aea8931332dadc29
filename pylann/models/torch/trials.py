"""One run of a live torch module on a batch of rows, which leaves the module as it was."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.distributions import Categorical, Distribution, Independent, TransformedDistribution
from torch.utils._pytree import tree_leaves

from pylann.errors import PylannError, UnsupportedModel
from pylann.inputs import real_array
from pylann.models.folding import split_head
from pylann.models.operations import Argument, Chain, Other, evaluate, narrowest
from pylann.models.torch.modules import evaluation_mode
from pylann.models.torch.tracer import Tracer, ValueWatcher, type_name
from pylann.models.tracing import TracedTensor, model_inputs, output_operations


class Trial(NamedTuple):
    """What a run showed.

    Attributes:
        outputs, after_head: the model's own, before and after its head, as (rows, values). The
            second is None where the head is not understood.
        reads_values: whether Python got to see values, and so may have branched on them.
    """

    chain: Chain
    outputs: np.ndarray
    after_head: np.ndarray | None
    reads_values: bool


def run_trial(
    model: torch.nn.Module,
    arguments: Sequence[Argument],
    x: np.ndarray,
    dtype: torch.dtype | None,
    device: torch.device,
    layers: Sequence[str] | None,
) -> Trial:
    """Run the model on (rows, values) `x`, in `dtype` or else in its own type, and follow it."""
    tracer, left_out = Tracer(model), list[str]()
    try:
        inputs = model_inputs([argument.shape for argument in arguments], len(x))
        with evaluation_mode(model):
            flat = x.astype(x.dtype.newbyteorder("=")).ravel()
            tensors = [
                torch.from_numpy(flat[s.layout]).to(device, torch.bool if _is_flag(a) else dtype)
                for s, a in zip(inputs, arguments, strict=True)
            ]
            for tensor, traced in zip(tensors, inputs, strict=True):
                tracer.follow(tensor, traced)
            with ValueWatcher(tracer), tracer:
                result = model(*tensors)
    except PylannError as error:  # What is too large or too odd to follow is no chain.
        raise UnsupportedModel(str(error)) from error
    results = [pair for leaf in tree_leaves(result) for pair in _results(leaf, tracer, left_out)]
    outputs = [traced for _, traced in results]
    ops = output_operations(outputs, tracer.history, layers)
    body, _ = split_head(ops)
    last = max(i for i, op in enumerate(body) if op in tracer.values)
    kind = narrowest([*map(type_name, tensors), *tracer.input_types])
    # A GPU may multiply float32 in TF32, which has the digits of float16.
    precision = narrowest(tracer.types if device.type == "cpu" else [*tracer.types, "float16"])
    typed = [a if _is_flag(a) else replace(a, dtype=kind) for a in arguments]
    chain = Chain(ops, typed, left_out, precision=precision)
    own = evaluate(body[last + 1 :], tracer.values[body[last]].astype(np.float64))
    ends = (
        y.by_row(real_array(tensor, "the model's output"))
        for tensor, y in results
        if y.ops == ops and y.layout is not None and y.layout.size == tensor.numel()
    )
    return Trial(chain, own, next(ends, None), tracer.reads_values)


def _is_flag(argument: Argument) -> bool:
    return argument.dtype == "bool"


def _results(value: Any, tracer: Tracer, left_out: list[str]) -> list[tuple[Any, TracedTensor]]:
    """The traced tensors in one of a model's results. An object holds them as attributes."""
    if torch.is_tensor(value):
        return [(value, traced.settled)] if (traced := tracer.traced(value)) else []
    if isinstance(value, Distribution):
        return _of_distribution(value, tracer, left_out)
    parts = getattr(value, "__dict__", {}).values()
    held = [part for part in parts if isinstance(part, torch.Tensor | Distribution)]
    return [pair for part in held for pair in _results(part, tracer, left_out)]


def _of_distribution(
    value: Any, tracer: Tracer, left_out: list[str]
) -> list[tuple[Any, TracedTensor]]:
    """The mean or the logits that an actor gives its distribution."""
    name = f"a {type(value).__name__} distribution".replace("Distribution d", " d")
    if isinstance(value, Independent | TransformedDistribution):
        inner = _results(value.base_dist, tracer, left_out)
        changes = isinstance(value, TransformedDistribution)
        return [(t, y.then(Other(name)) if changes else y) for t, y in inner]
    if (loc := vars(value).get("loc")) is not None and (mean := _results(loc, tracer, left_out)):
        left_out.append(f"the spread of {name}")
        return mean
    tensors = [part for part in vars(value).values() if torch.is_tensor(part)]
    found = [pair for part in tensors for pair in _results(part, tracer, left_out)]
    if isinstance(value, Categorical):  # It normalises what it is given, in two operations.
        for place, (tensor, y) in enumerate(found):
            if [getattr(op, "name", "") for op in y.ops[-2:]] == ["logsumexp", "sub"]:
                found[place] = tensor, replace(y, ops=(*y.ops[:-2], Other("log_softmax")))
    return found
