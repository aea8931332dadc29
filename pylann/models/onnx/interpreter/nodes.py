"""One node of a graph, as a call of torch."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pylann.errors import PylannError, UnsupportedModel
from pylann.models.onnx.interpreter import elementwise, layers, layout, recurrent, sizes
from pylann.wording import cause_of

# An operator's inputs are its function's positional arguments, and its attributes are keywords.
# What was an attribute in one opset and is an input in the next can be given either way.
OPERATORS: dict[str, Callable[..., Any]] = {
    **elementwise.OPERATORS,
    **layout.OPERATORS,
    **layers.OPERATORS,
    **recurrent.OPERATORS,
    "Shape": lambda x, *, start=0, end=None: sizes.as_sizes(x.shape[start:end]),
    "Size": lambda x: sizes.as_sizes([x.numel()]).reshape(()),
    "If": lambda condition, then, otherwise: then if condition else otherwise,
    "Linear": lambda x, weight, bias=None: F.linear(x, weight, bias),
}
# The arguments that are given as Python's numbers and lists.
_PLAIN = (
    "axes depth ends k limit pads ratio repeats roi scales shape sizes split start starts steps"
)
_PLAIN_FOR = {"Pad": ["value"], "Dropout": ["training_mode"]}


@dataclass(frozen=True, eq=False)
class Node:
    """An operator, and the names of what it reads and writes.

    Attributes:
        inputs: "" stands for one that is left out.
        conditions: for a node in a branch, each value that it depends on, and what that must be.
    """

    kind: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 0
    conditions: tuple[tuple[str, bool], ...] = ()

    @property
    def reads(self) -> tuple[str, ...]:
        """The names of all the values that it needs."""
        return (*filter(None, self.inputs), *(name for name, _ in self.conditions))

    def argument(self, position: int) -> str:
        """The name that the operator's function has for this input."""
        return next(iter(_arguments(self.kind)[position:]), "")

    def is_plain(self, position: int) -> bool:
        """Whether this input is a setting, such as a shape, and no tensor to compute with."""
        return position in _plain_positions(self.kind)


def require_known(node: Node) -> None:
    """Refuse an operator, an attribute or an input that its function would not account for."""
    with _naming(node):
        if node.kind not in OPERATORS:
            raise UnsupportedModel("this operator is not supported")
        signature = _signature(node.kind)
        for name in node.attributes.keys() - signature.parameters.keys():
            raise UnsupportedModel(f"the attribute {name} is not supported")
        try:
            signature.bind(*node.inputs, **node.attributes, **_context(node, None))
        except TypeError as error:
            raise UnsupportedModel(f"these inputs are not supported ({error})") from None


def run_node(node: Node, operands: Sequence[Any], device: torch.device) -> tuple[Any, ...]:
    """The node's results. An operand is a tensor, None, or an array of sizes or of one number."""
    with _naming(node):
        operands = [
            x.tolist() if x is not None and node.is_plain(i) else x for i, x in enumerate(operands)
        ]
        keywords = node.attributes | _context(node, device)
        result = NotImplemented
        if node.kind in sizes.OPERATORS and all(map(_is_setting, operands)):
            result = sizes.OPERATORS[node.kind](*operands, **keywords)
        if result is NotImplemented:
            result = OPERATORS[node.kind](*_for_torch(node.kind, operands, device), **keywords)
        results = result if isinstance(result, tuple) else (result,)
        if any(node.outputs[len(results) :]):
            raise UnsupportedModel(f"its output {node.outputs[-1]} is not supported")
        return results


def as_tensor(x: np.ndarray, device: torch.device) -> Tensor:
    """An array of sizes or of numbers, as a tensor."""
    if x.dtype != object:
        return torch.tensor(x.tolist(), dtype=getattr(torch, x.dtype.name), device=device)
    if any(isinstance(size, Tensor) for size in x.flat):  # So torch.jit.trace gives its sizes.
        return torch.stack([torch.as_tensor(size) for size in x.flat]).reshape(x.shape).to(device)
    return torch.tensor(x.tolist(), dtype=None if x.size else torch.int64, device=device)


def _is_setting(x: Any) -> bool:
    return x.dtype == object if isinstance(x, np.ndarray) else not isinstance(x, Tensor)


def _for_torch(kind: str, operands: list[Any], device: torch.device) -> list[Any]:
    """The operands, with single numbers in the form that shows them to be constants."""
    rank = max((x.ndim for x in operands if isinstance(x, Tensor)), default=-1)

    def converted(position: int, x: np.ndarray) -> Any:
        if kind in elementwise.BROADCASTING and x.size == 1 and x.ndim <= rank:
            if kind in elementwise.ARITHMETIC and (kind, position) != ("Pow", 0):
                return x.item()
            x = x.reshape(())
        is_index = (kind, position, x.ndim) == ("Gather", 1, 0)
        return x.item() if is_index else as_tensor(x, device)

    return [converted(i, x) if isinstance(x, np.ndarray) else x for i, x in enumerate(operands)]


def _context(node: Node, device: torch.device | None) -> dict[str, Any]:
    known = {"opset": node.opset, "outputs": len(node.outputs), "device": device}
    return {name: x for name, x in known.items() if name in _signature(node.kind).parameters}


@cache
def _signature(kind: str) -> inspect.Signature:
    return inspect.signature(OPERATORS[kind])


@cache
def _arguments(kind: str) -> list[str]:
    return [p.name for p in _signature(kind).parameters.values() if p.kind < p.VAR_POSITIONAL]


@cache
def _plain_positions(kind: str) -> set[int]:
    plain = _PLAIN.split() + _PLAIN_FOR.get(kind, [])
    return {i for i, name in enumerate(_arguments(kind)) if name in plain}


@contextmanager
def _naming(node: Node) -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        kind = type(error) if isinstance(error, PylannError) else PylannError
        raise kind(f"cannot run {node.kind} in {node.name}: {cause_of(error)}") from error
