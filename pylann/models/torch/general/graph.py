"""A record of every ATen operator in one run, including those that Python never sees.

Values are followed by where they lie in memory, so views and writes to slices need no rules.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from pylann.models.torch.general.channels import channel_axis
from pylann.models.torch.general.containers import tensors_in
from pylann.models.torch.general.interceptor import call_name
from pylann.models.torch.general.operators import is_random, is_shape_only

_EXPORTS = {"tolist", "numpy", "array", "dlpack", "data_ptr"}
_OVERWRITES = {"copy", "fill", "zero"}


@dataclass(eq=False)
class Node:
    """The result of an operator, or an "input", "parameter", "constant", "site" or "read".

    Attributes:
        sources: by the name of an argument, the nodes whose values it holds.
        call: the torch function that ran it; None inside TorchScript.
        varies: whether it depends on any input, even a mask.
        has_weights: whether it is made of parameters and constants alone.
        windows: for each input that it reads directly, the tensor through which it does.
    """

    name: str
    sources: dict[str, list["Node"]] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    result: Any = None
    call: str | None = None
    varies: bool = False
    has_weights: bool = False
    is_random: bool = False
    windows: list[tuple["Node", Tensor]] = field(default_factory=list)

    @property
    def parents(self) -> list["Node"]:
        """All its sources."""
        return [node for nodes in self.sources.values() for node in nodes]


@dataclass
class _Storage:
    """Who wrote a storage: one node, or after a write to a part, an index for each element."""

    tensor: Tensor
    node: Node
    writers: np.ndarray | None = None


class Graph(TorchDispatchMode):
    """The operators that run while it is `recording`.

    Attributes:
        nodes: in the order in which they ran.
    """

    def __init__(self, model: torch.nn.Module, inputs: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.call: str | None = None
        self._exported: list[Node] = []
        # Both hold their tensors, which keeps ids and addresses from being reused.
        self._storages: dict[int, _Storage] = {}
        self._axes: dict[int, tuple[Tensor, int | None]] = {}
        for weight in model.parameters():
            self._write(weight, self._add(Node("parameter", has_weights=True)))
        for name, tensor in inputs.items():
            if _address(tensor) not in self._storages:
                node = Node("input", arguments={"name": name}, result=tensor.clone(), varies=True)
                self._write(tensor, self._add(node))
                self._axes[id(tensor)] = tensor, -1 if tensor.dim() == 2 else None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch imports its compiler, which takes seconds.

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record, with TorchScript kept from fusing operators."""
        with torch.jit.optimized_execution(False), _Calls(self), self:
            yield

    def note(self, name: str, tensor: Tensor, result: Tensor | None = None, **details: Any) -> Node:
        """Add a node that takes `tensor`, and is taken to have made `result`."""
        axis = self._axes.get(id(tensor), (None, None))[1]
        node = self._add(self._node(name, {"self": tensor, "axis": axis, **details}))
        if result is not None:
            node.result = result
            self._write(result, node)
            self._axes[id(result)] = result, axis
        return node

    def note_export(self, tensor: Tensor) -> None:
        """Add that a tensor's values left torch, and so may be in any that is made from data."""
        self._exported.append(self.note("read", tensor))

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            result = operator(*args, **(kwargs or {}))
            schema = operator._schema.arguments
            given = dict(zip((arg.name for arg in schema), args, strict=False)) | (kwargs or {})
            arguments = {arg.name: given.get(arg.name, arg.default_value) for arg in schema}
            self._record(operator, arguments, [tensor for _, tensor in tensors_in(result)])
        return result

    def _record(self, operator: Any, arguments: dict[str, Any], results: list[Tensor]) -> None:
        name = operator.overloadpacket.__name__.strip("_")
        written = [
            tensor
            for arg in operator._schema.arguments
            if arg.alias_info and arg.alias_info.is_write
            if torch.Tag.inplace_view not in operator.tags
            for _, tensor in tensors_in(arguments[arg.name])
        ]
        if not results and not written:
            if name != "nested_tensor_from_mask_left_aligned":  # It reads the mask alone.
                self._add(self._node("read", arguments))
            return
        operands = [tensor for _, tensor in tensors_in(arguments)]
        held = set(map(_address, operands))
        made = written + [tensor for tensor in results if _address(tensor) not in held]
        unread = {"out", "self"} if name in _OVERWRITES or is_shape_only(name) else {"out"}
        node = self._node(name, arguments, unread) if made else None
        varying = [key for key, nodes in node.sources.items() if _vary(nodes)] if node else []
        known = [(x, axis) for x in operands if (axis := self._axes.get(id(x), (x, None))[1])]
        for tensor in results:
            axis = channel_axis(operator, name, arguments, varying, known, tensor)
            self._axes[id(tensor)] = tensor, axis if node is None or node.varies else None
        for tensor in made:
            assert node
            own = replace(node, result=tensor, is_random=is_random(operator, arguments))
            if name == "pack_padded_sequence" and tensor is made[1]:
                own.sources = {"lengths": own.sources["lengths"]}
            self._write(tensor, self._add(own))
        if name == "lift_fresh" and self._exported:
            sources = {"self": list(self._exported)}
            self._write(results[0], self._add(Node(name, sources, {}, results[0], varies=True)))
        elif name == "view" and results[0].dtype != operands[0].dtype:
            self.note("read", operands[0])

    def _node(self, name: str, arguments: Mapping[str, Any], unread: Any = ()) -> Node:
        node = Node(name, arguments=arguments, call=self.call)
        for key in arguments.keys() - unread:
            for _, tensor in tensors_in(arguments[key]):
                writers = self._writers(tensor)
                node.sources.setdefault(key, []).extend(writers)
                node.windows += [(writer, tensor) for writer in writers if writer.name == "input"]
        node.varies = _vary(node.parents)
        node.has_weights = not node.varies and any(parent.has_weights for parent in node.parents)
        return node

    def _add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def _writers(self, tensor: Tensor) -> list[Node]:
        storage = self._storages.get(_address(tensor))
        if storage is None or storage.writers is None:
            return [storage.node] if storage else []
        is_aligned = tensor.element_size() == storage.tensor.element_size()
        indices = window(storage.writers, tensor) if is_aligned else storage.writers
        return [self.nodes[i] for i in np.flatnonzero(np.bincount(indices.ravel()))]

    def _write(self, tensor: Tensor, node: Node) -> None:
        """Make `node`, the latest, the writer of a tensor's elements."""
        storage = self._storages.get(_address(tensor))
        if storage is None or tensor.layout != torch.strided or tensor.numel() == elements(tensor):
            self._storages[_address(tensor)] = _Storage(tensor, node)
        elif tensor.element_size() != storage.tensor.element_size():
            both = {"self": [node, storage.node, *self._writers(tensor)]}
            merged = Node("cat", both, {}, tensor, varies=_vary(both["self"]))
            self._storages[_address(tensor)] = _Storage(tensor, self._add(merged))
        else:
            if storage.writers is None:
                storage.writers = np.full(elements(tensor), self.nodes.index(storage.node))
            window(storage.writers, tensor)[...] = len(self.nodes) - 1


class _Calls(TorchFunctionMode):
    """Tells a graph which torch function runs, and of reads that do not pass through ATen."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph = graph

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, _ = call_name(function)
        if name in _EXPORTS:
            self._graph.note_export(args[0])
        elif name in ("tensor", "as_tensor") and args and isinstance(args[0], list | tuple):
            for _, tensor in tensors_in(args[0]):
                self._graph.note_export(tensor)
        self._graph.call = name
        try:
            return function(*args, **(kwargs or {}))
        finally:
            self._graph.call = None


def elements(tensor: Tensor) -> int:
    """How many elements its storage has."""
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def window(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The view of `array` that `tensor` is of its storage."""
    strides = [stride * array.itemsize for stride in tensor.stride()]
    return np.lib.stride_tricks.as_strided(array[tensor.storage_offset() :], tensor.shape, strides)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def _vary(nodes: Sequence[Node]) -> bool:
    return any(node.varies for node in nodes)
