"""Folding a reader's operations into a `Network`, and checking it against the original."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np

from pylann.activations import activation_named, curve_named
from pylann.errors import PylannError, UnsupportedModel
from pylann.export.layers import HeadOperation
from pylann.inputs import Inputs, long_axes
from pylann.limits import MAX_VALUES, require_within
from pylann.models.formulas import with_formulas_named
from pylann.models.operations import (
    Activate,
    Bound,
    Chain,
    Formula,
    Linear,
    Operation,
    Other,
    Scale,
    Select,
    Unnamed,
    evaluate,
    is_affine,
    narrowest,
    width_before,
)
from pylann.network import Network

Activations = str | Sequence[str] | None

# An offset this many times the size of a standardised value costs float32 five of its 24 bits.
_LARGE_OFFSET = 32

# What exporters add to an input's name, and what they call one that has none.
_DECORATION = re.compile(r"^serving_default_|[.:]\d+$")
_MADE_UP = re.compile(r"onnx::.*|(|inputs?|args?|input_layer|keras_tensor|tensor)_?\d*")
_ONE_CHAIN = (
    ": a Network is one chain of fully connected layers. For any other model, give pylann.build "
    "the live torch module or an ONNX export"
)
NEEDS_DENSE = "this needs a dense chain, which is one chain of fully connected layers"


def fold(chain: Chain, activation: Activations = None) -> Network:
    """The network that `chain` computes up to the head. `activation` fills in unnamed ones."""
    body, head = split_head(chain.ops)
    segments: list[list[Operation]] = [[]]
    for op in body:
        if is_affine(op):
            segments[-1].append(op)
        else:
            segments.append([])
    curves = [op for op in body if not is_affine(op)]
    names = activation_names(curves, activation)
    stated = [name for name, op in zip(names, curves, strict=True) if isinstance(op, Unnamed)]
    weights, biases, double, width = [], [], False, 0
    for segment in reversed(segments):
        width = width_before(segment, width)
        weight, bias = compose(segment, width)
        double = double or _needs_float64(segment, width)
        weights.append(weight)
        biases.append(bias)
    if not (asked := chain.asked_for()).all():
        weights[-1] = weights[-1][:, asked]
    dtype = np.float64 if double else np.float32
    inputs = _inputs(chain, next(op for op in body if isinstance(op, Linear)))
    return Network(
        [weight.astype(dtype, copy=False) for weight in reversed(weights)],
        biases[::-1],
        names,
        head=_describe(head),
        head_steps=head_steps(head),
        folded=_notes(segments),
        left_out=_left_out(chain, inputs),
        assumed=[*chain.assumed, *(f"the activation {name}" for name in dict.fromkeys(stated))],
        inputs=inputs,
    )


def split_head(ops: Sequence[Operation]) -> tuple[list[Operation], list[Operation]]:
    """The operations up to the last layer and its output's scaling, and those after."""
    ops = with_formulas_named(ops)
    end = max((i + 1 for i, op in enumerate(ops) if isinstance(op, Linear)), default=0)
    needed = [i + 1 for i, s in enumerate(ops) if isinstance(s, Other) and not s.may_be_head]
    suspects = ops[: max([end, *needed])] if end else ops
    for kind in (Other, Formula):
        for op in suspects:
            if isinstance(op, Other | Formula) and isinstance(op, kind):
                raise cannot_read(op.name, op.where)
    if not end:
        raise UnsupportedModel("the model's output comes from no fully connected layer")
    while end < len(ops) and isinstance(ops[end], Scale):
        end += 1
    return ops[:end], ops[end:]


def cannot_read(name: str, where: str, advice: str = _ONE_CHAIN) -> UnsupportedModel:
    """The error for a part of a model that is no layer and no known activation."""
    return UnsupportedModel(f"cannot read {name}{where and ' in '}{where}{advice}")


@contextmanager
def dense_chain_needed() -> Iterator[None]:
    """Read a model for work that no other kind will do for, and so advise no other way in."""
    try:
        yield
    except UnsupportedModel as error:
        error.args = (str(error).replace(_ONE_CHAIN, f": {NEEDS_DENSE}"),)
        raise


def compose(ops: Sequence[Operation], inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The weight and bias of affine operations, computed in float64."""
    bias = evaluate(ops, np.zeros(inputs)) if len(ops) != 1 else _lone_bias(ops[0], inputs)
    require_within(len(bias) * inputs, MAX_VALUES, "weights in a layer")
    # From the last operation backwards, so that scaled inputs need no (inputs, inputs) matrix.
    layers = [(i, op) for i, op in enumerate(ops) if isinstance(op, Linear)]
    last, layer = layers[-1] if layers else (len(ops), Linear(np.eye(len(bias))))
    weight = layer.weight
    for op in reversed(ops[:last]):
        if isinstance(op, Linear):
            weight = weight @ op.weight.astype(np.float64)
        elif isinstance(op, Scale):
            weight = weight * np.asarray(op.scale, np.float64)
        elif isinstance(op, Select):
            spread = np.zeros((op.width, len(weight)))
            np.add.at(spread, op.indices, weight.T)
            weight = spread.T
    for op in ops[last + 1 :]:
        if isinstance(op, Select):
            weight = weight[op.indices]
        elif isinstance(op, Scale) and np.any(op.scale != 1):
            weight = weight * np.reshape(op.scale, (-1, 1)).astype(np.float64)
    return weight, bias


def _lone_bias(op: Operation, inputs: int) -> np.ndarray:
    if not isinstance(op, Linear):
        return evaluate([op], np.zeros(inputs))
    return np.zeros(len(op.weight)) if op.bias is None else op.bias


def _needs_float64(ops: Sequence[Operation], inputs: int) -> bool:
    """Whether a layer is float64, or has absorbed an offset that its inputs nearly cancel."""
    for position, op in enumerate(ops):
        if isinstance(op, Linear):
            if op.weight.dtype.itemsize >= 8:
                return True
            offset = abs(evaluate(ops[:position], np.zeros(inputs)))
            if offset.max(initial=0) > _LARGE_OFFSET:
                return True
    return False


def activation_names(ops: Sequence[Operation], activation: Activations) -> list[str]:
    """Each hidden layer's activation: its own, which `activation` must match, or else that."""
    unnamed = [op for op in ops if isinstance(op, Unnamed)]
    if activation is None:
        if unnamed:
            raise PylannError(
                f'{unnamed[0].reason}: name it, as in activation="tanh" (--activation tanh)'
            )
        return [op.name for op in ops]
    given: list[Any] = list(activation) if isinstance(activation, list | tuple) else [activation]
    given = [activation_named(name).name for name in given]
    # Names are for every hidden layer, or else for those that lack one.
    places = ops if len(given) == len(ops) or not unnamed else unnamed
    if len(given) not in (1, len(places)):
        raise PylannError(
            f"the network has {len(ops)} hidden layer(s) but {len(given)} activations "
            "were given: give one name, or one for each hidden layer"
        )
    chosen = dict(zip(places, given * len(places), strict=False))
    for op, name in chosen.items():
        if isinstance(op, Activate) and (own := curve_named(op.name).name) != name:
            raise PylannError(f"the model uses {own}, not {name}: leave the activation out")
    return [chosen.get(op, op.name) for op in ops]


def _notes(segments: Sequence[Sequence[Operation]]) -> list[str]:
    notes = []
    for segment in segments:
        notes += [op.name for op in segment if not isinstance(op, Linear) and op.name]
        layers = sum(isinstance(op, Linear) for op in segment)
        if layers != 1:
            notes.append("layers in a row" if layers else "an activation without weights")
    return list(dict.fromkeys(notes))


def _describe(head: Sequence[Operation]) -> str | None:
    names = [
        activation_named(op.name).name if isinstance(op, Activate) else op.name or "scale"
        for op in head
    ]
    return ", then ".join(names if len(names) <= 4 else [*names[:3], "more"]) or None


def head_steps(head: Sequence[Operation]) -> list[HeadOperation]:
    """A head as `Network.head_steps`, or nothing if any of it cannot be rebuilt."""
    steps: list[HeadOperation] = []
    for op in head:
        match op:
            case Activate(name) | Other("softmax" | "log_softmax" as name):
                steps.append((name,))
            case Select(indices):
                steps.append(("select", indices.tolist()))
            case Scale(scale, shift):
                if np.any(scale != 1):
                    steps.append(("mul", _finite(scale)))
                if np.any(shift != 0):
                    steps.append(("add", _finite(shift)))
            case Bound(name):
                steps.append((name, _finite(op.limits)))
            case Formula(function, "maximum" | "minimum" as name, size=1):
                far = np.array([-np.inf if name == "maximum" else np.inf])
                steps.append((name, _finite(function(far))))
            case _:
                return []
    return steps


def _finite(values: Any) -> list[float]:
    """A list for JSON, which has no infinity."""
    largest = float(np.finfo(np.float32).max)
    numbers = np.nan_to_num(np.ravel(values).astype(float), posinf=largest, neginf=-largest)
    return list(numbers.tolist())


def _inputs(chain: Chain, first: Linear) -> Inputs:
    used = list(compress(chain.arguments, chain.used()))
    # A file of weights alone takes rows in the type of its weights.
    kind = narrowest(
        dtype or first.weight.dtype.name for dtype in [a.dtype for a in used] or [None]
    )
    names = tuple(a.name if a.is_column else _DECORATION.sub("", a.name) for a in used)
    named = used and all(
        a.is_column or (len(used) > 1 and math.prod(a.shape) == 1 and not _MADE_UP.fullmatch(name))
        for a, name in zip(used, names, strict=True)
    )
    has_axes = len(used) == 1 and len(long_axes(used[0].shape)) > 1
    return Inputs(
        names=names if named and len(set(names)) == len(names) else None,
        shape=tuple(used[0].shape) if has_axes else None,
        rounded_to=None if kind == "float64" else kind,
        unused=tuple(np.flatnonzero(~chain.reached()[chain.asked_for()]).tolist()),
    )


def _left_out(chain: Chain, inputs: Inputs) -> list[str]:
    idle = [a.name for a, used in zip(chain.arguments, chain.used(), strict=True) if not used]
    if inputs.unused:
        idle.append(f"{len(inputs.unused)} value(s) of a row")
    notes = [f"input that reaches no layer ({', '.join(idle)})"] if idle else []
    return [*chain.left_out, *notes]
