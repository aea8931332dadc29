"""How a batch becomes a call of the model, and which part of the result is measured."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from pylann.data.streams import INPUT_KEYS, TARGET_KEYS
from pylann.errors import CannotCall, PylannError, UnsupportedModel
from pylann.inputs import require_same_axes
from pylann.models.torch.modules import forward_parameters, without_wrappers

Output = str | Callable[[Any, Any], Any] | None

# Where a result has several parts, the first of these is the output.
_USUAL_OUTPUTS = ("logits", "last_hidden_state")


class Call(NamedTuple):
    """A model's arguments, the user's batch that they come from, and the arguments by name."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    batch: Any
    named: dict[str, Any]

    @property
    def tensors(self) -> list[torch.Tensor]:
        """The arguments' tensors that have rows."""
        return [t for t in tree_leaves((self.args, self.kwargs)) if torch.is_tensor(t) and t.ndim]


@dataclass(frozen=True)
class Caller:
    """One way to hand batches to a model.

    Attributes:
        required, accepted: the names of its arguments. `accepted` is None if any will do.
        unset: those whose default is None.
        takes_more: whether it takes any other keywords too.
        sizes: the shape of one row of each required argument, where the model declares it.
        shape: what a row of a single argument is reshaped to.
        casts_integers: whether whole numbers become floats, as all floats become `dtype`.
    """

    required: Sequence[str]
    accepted: Sequence[str] | None
    sizes: Sequence[Sequence[int | None]] | None
    device: torch.device
    unset: Sequence[str] = ()
    takes_more: bool = False
    dtype: torch.dtype | None = None
    shape: tuple[int, ...] | None = None
    casts_integers: bool = False

    @classmethod
    def of(cls, model: torch.nn.Module) -> "Caller":
        """The plainest way: batches as they are, on the model's device."""
        device = next((t.device for t in (*model.parameters(), *model.buffers())), None)
        if shapes := getattr(model, "row_shapes", None):
            return cls(list(shapes), list(shapes), list(shapes.values()), torch.device("cpu"))
        parameters = forward_parameters(without_wrappers(model))
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = [p.name for p in named if p.default is p.empty]
        accepted = [p.name for p in named] or None
        unset = [p.name for p in named if p.default is None]
        takes_more = any(p.kind is p.VAR_KEYWORD for p in parameters)
        return cls(required, accepted, None, device or torch.device("cpu"), unset, takes_more)

    @property
    def inputs(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The names of its required arguments, and of the others but for labels."""
        others = (a for a in self.accepted or () if a not in (*self.required, *TARGET_KEYS))
        return tuple(self.required), tuple(others)

    @property
    def columns(self) -> Sequence[str] | None:
        """The names of several arguments that are one number each, and so a table's columns."""
        sizes = [math.prod(size or 0 for size in shape) for shape in self.sizes or ()]
        return self.required if len(self.required) > 1 and set(sizes) <= {1} else None

    def ways(self, batch: Any, dtype: torch.dtype, shape: Any) -> Iterator["Caller"]:
        """As it is, then in the model's `dtype`; and an image without channels gets one."""
        self._require_plain_labels(batch)
        first = self(batch).tensors[:1]
        shapes = [shape] if shape or not first else [None, (1, *first[0].shape[1:])]
        callers = [self, replace(self, takes_more=False)] if self.takes_more else [self]
        for each, caller in product(shapes, callers):
            yield replace(caller, shape=each)
            yield replace(caller, shape=each, dtype=dtype)
            yield replace(caller, shape=each, dtype=dtype, casts_integers=True)

    def __call__(self, batch: Any) -> Call:
        args, kwargs = tree_map_only(torch.Tensor, self._converted, self._arguments(batch))
        if self.shape and args and torch.is_tensor(args[0]):
            require_same_axes(self.shape, tuple(args[0].shape[1:]))
            if args[0][0].numel() != math.prod(self.shape):
                raise PylannError(
                    f"the model takes rows of the shape {self.shape}, but the data's have "
                    f"{tuple(args[0].shape[1:])}"
                )
            args = (args[0].reshape(-1, *self.shape), *args[1:])
        return Call(
            args, kwargs, batch, dict(zip(self.accepted or (), args, strict=False)) | kwargs
        )

    def left_out(self, batch: Any) -> list[str]:
        """The parts of `batch` that the model does not get, by name or position."""
        args, kwargs = self._arguments(batch)
        if isinstance(batch, Mapping):
            is_whole = bool(args) and isinstance(args[0], Mapping)
            unused = (k for k in batch if k not in kwargs and not any(batch[k] is a for a in args))
            return [] if is_whole else list(map(str, unused))
        if type(batch) not in (list, tuple):
            return []
        is_nested = isinstance(batch[0], Mapping)
        later = [f"part {n}" for n in range(1 if is_nested else len(args), len(batch))]
        return (self.left_out(batch[0]) if is_nested else []) + later

    def advice(self, batch: Any) -> str:
        """What to do about a batch that the model fails on."""
        given = self._arguments(batch)[1]
        if given and "decoder_input_ids" in self.unset and "decoder_input_ids" not in given:
            return (
                "add decoder_input_ids to the data, since pylann passes no labels. A Hugging Face "
                "model makes them with model.prepare_decoder_input_ids_from_labels(labels)"
            )
        return (
            "pass batches as it takes them, or give the shape of one row as input_shape= "
            "(--input-shape)"
        )

    def _require_plain_labels(self, batch: Any) -> None:
        """A tuple's parts beyond the required arguments are labels, unless one may be a mask."""
        count = max(1, len(self.required))
        if type(batch) not in (list, tuple) or len(batch) <= count or isinstance(batch[0], Mapping):
            return
        name = next(iter((self.accepted or ())[count:]), None)
        if name in self.unset and name not in TARGET_KEYS:
            raise PylannError(
                f"part {count} of each batch (counting from 0) may be labels or the model's "
                f"argument {name}: pass dicts with the arguments' names, or leave the labels out"
            )

    def takes_several_of(self, batch: Any) -> bool:
        """Whether several parts of `batch` are arguments."""
        is_several = isinstance(batch, Mapping) or type(batch) in (list, tuple)
        return is_several and sum(map(len, self._arguments(batch))) > 1

    def _arguments(self, batch: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if isinstance(batch, Mapping):
            wanted = list(self.accepted or ())
            if self.takes_more or not wanted:
                wanted += [key for key in batch if key not in TARGET_KEYS]
            given = {key: batch[key] for key in wanted if key in batch and key != "labels"}
            if given and set(self.required) <= given.keys():
                return (), given
            inputs = [key for key in batch if str(key).lower() not in TARGET_KEYS]
            is_one = len(inputs) == 1 and str(inputs[0]).lower() in INPUT_KEYS
            return (batch[inputs[0]] if is_one else dict(batch),), {}
        count = max(1, len(self.required))
        if type(batch) in (list, tuple):
            if batch and isinstance(batch[0], Mapping):
                return self._arguments(batch[0])
            return tuple(batch[:count]), {}
        if count == 1:
            return (batch,), {}
        # One table for several arguments, which lie side by side in it.
        shapes: Any = self.sizes or [(1,)] * count
        widths = [math.prod(size or 0 for size in shape) for shape in shapes]
        if batch[0].numel() != sum(widths):
            raise PylannError(
                f"the model takes {', '.join(self.required)}: pass a dict or a tuple with an array "
                "for each, or an .npz file with these keys"
            )
        parts = batch.reshape(len(batch), -1).split(widths, 1)
        return tuple(p.reshape(-1, *s) for p, s in zip(parts, shapes, strict=True)), {}

    def _converted(self, tensor: torch.Tensor) -> torch.Tensor:
        converts = tensor.is_floating_point() or (
            self.casts_integers and tensor.dtype != torch.bool
        )
        return tensor.to(self.device, self.dtype if converts else None)


def chosen_output(result: Any, batch: Any, output: Output, axes: int = 0) -> torch.Tensor:
    """The tensor that `output` names or computes, or else the one that is usually meant.

    For a single row, `axes` is how many it should have, since squeeze() takes that of the rows.
    """
    if callable(output):
        result = output(result, batch)
    elif output not in (None, "centered"):
        parts = _parts(result)
        if output not in parts:
            raise PylannError(
                f"the model has no output {output!r}, but {', '.join(parts) or 'one'}"
            )
        result = parts[output]
    while not torch.is_tensor(result):
        parts = _parts(result)
        usual = [name for name in _USUAL_OUTPUTS if name in parts]
        if len(parts) != 1 and not usual:
            found = ", ".join(parts) or f"a {type(result).__name__}"
            raise CannotCall(
                f"the model gives {found}: choose what to measure with output= (--output), as a "
                "name or position among these, or as function(result, batch)"
            )
        result = parts[(usual or list(parts))[0]]
    result = result[None] if result.ndim == axes - 1 else result
    if not result.is_floating_point() or not result.ndim:
        raise UnsupportedModel(
            f"the output must be floats with a row for each example, not {result.dtype} of the "
            f"shape {tuple(result.shape)}: choose another with output="
        )
    return result


def as_matrix(y: torch.Tensor, call: Call, output: Output) -> torch.Tensor:
    """(samples, outputs), without padding. Outputs are a sequence's last axis, an image's first."""
    # With a decoder, `attention_mask` is the encoder's.
    has_decoder = any(name.startswith("decoder_input") for name in call.named)
    is_decoded = has_decoder and not str(output).startswith("encoder")
    mask = call.named.get("decoder_attention_mask" if is_decoded else "attention_mask")
    if mask is not None and not callable(output) and y.ndim > 2 and y.shape[:2] == mask.shape:
        y = y if mask.all() else y[mask != 0]
    y = y[:, None] if y.ndim == 1 else y.movedim(1, -1) if y.ndim > 3 else y
    y = y.reshape(-1, y.shape[-1]).to(torch.promote_types(y.dtype, torch.float32))
    if not y.sum().isfinite():  # An action mask puts −∞ in f and g alike.
        allowed = y != -math.inf
        y = torch.where(allowed, y, 0)
        if output == "centered":
            return (y - y.sum(1, keepdim=True) / allowed.sum(1, keepdim=True)) * allowed
    return y - y.mean(1, keepdim=True) if output == "centered" else y


def _parts(result: Any) -> dict[str, Any]:
    """What a result holds that has floats in it, by name or position."""
    if isinstance(result, torch.distributions.Distribution):
        name = "logits" if hasattr(result, "logits") else "mean"
        return {name: getattr(result, name)}
    if is_dataclass(result):
        parts = {field.name: getattr(result, field.name) for field in fields(result)}
    elif isinstance(result, Mapping) or hasattr(result, "_asdict"):
        parts = dict(result if isinstance(result, Mapping) else result._asdict())
    elif isinstance(result, list | tuple):
        parts = {str(position): part for position, part in enumerate(result)}
    else:
        parts = {} if torch.is_tensor(result) else dict(getattr(result, "__dict__", {}))

    def has_floats(part: Any) -> bool:
        if isinstance(part, torch.distributions.Distribution):
            return True
        return any(torch.is_tensor(t) and t.is_floating_point() for t in tree_leaves(part))

    return {str(name): part for name, part in parts.items() if has_floats(part)}
