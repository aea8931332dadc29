"""A graph as a list of nodes, with all that is constant worked out."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from pylann.errors import UnsupportedModel
from pylann.limits import MAX_NESTING, MAX_NODES, MAX_VALUES, require_within
from pylann.models.onnx.interpreter.elementwise import BROADCASTING, DTYPES
from pylann.models.onnx.interpreter.layout import require_bounded
from pylann.models.onnx.interpreter.nodes import Node, require_known, run_node
from pylann.models.onnx.protos import OWN_DOMAINS, opset_of, read_array, read_attribute

_CONSTANT_TYPES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@dataclass
class Graph:
    """Nodes in the order that they run.

    Attributes:
        outputs: for each output, the name of its value.
        origins: for a constant that was worked out, the name of the one that it came from.
    """

    nodes: list[Node]
    constants: dict[str, np.ndarray]
    outputs: dict[str, str]
    origins: dict[str, str] = field(default_factory=dict)


def read_graph(model: Any, outputs: dict[str, str]) -> Graph:
    """The part of a model that `outputs` depend on. It has no functions and no external data."""
    opset = opset_of(model)
    constants: dict[str, np.ndarray] = {}
    nodes = list(_nodes(model.graph, opset, constants, {}, ()))
    require_within(len(nodes), MAX_NODES, "nodes in the graph")
    graph = Graph([], constants, outputs)
    defined = {value.name for value in model.graph.input} | constants.keys()
    folded = 0
    for node in needed_nodes(nodes, outputs.values()):
        require_known(node)
        for name in set(node.reads) - defined:
            raise UnsupportedModel(f"{node.name} reads {name}, which nothing before it gives")
        defined.update(node.outputs)
        if node.kind == "Cast" and node.attributes["to"] not in DTYPES:
            raise UnsupportedModel(f"cannot run Cast in {node.name}: its type is not supported")
        if not all(name in constants for name in node.reads):
            graph.nodes.append(node)
        elif all(bool(constants[name]) == wanted for name, wanted in node.conditions):
            folded += _fold(node, graph)
            require_within(folded, MAX_VALUES, "values in the graph")
    return graph


def needed_nodes(nodes: Sequence[Node], names: Iterable[str]) -> list[Node]:
    """The nodes that the values `names` depend on, without the outputs that nothing reads."""
    kept, needed = [], set(names)
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.reads)
            kept.append(
                replace(node, outputs=tuple(y if y in needed else "" for y in node.outputs))
            )
    return kept[::-1]


def _nodes(
    graph: Any,
    opset: int,
    constants: dict[str, np.ndarray],
    renamed: Mapping[str, str],
    conditions: tuple[tuple[str, bool], ...],
) -> Iterator[Node]:
    """A graph's nodes, with the branches of each If written out. It fills `constants`."""
    require_within(len(conditions), MAX_NESTING, "branches within branches")
    for tensor in graph.initializer:
        constants[renamed.get(tensor.name, tensor.name)] = read_array(tensor, None)
    for proto in graph.node:
        kind = proto.op_type if proto.domain in OWN_DOMAINS else f"{proto.domain}.{proto.op_type}"
        attributes = {item.name: read_attribute(item, None) for item in proto.attribute}
        inputs, outputs = ([renamed.get(x, x) for x in xs] for xs in (proto.input, proto.output))
        name = proto.name or "".join(outputs[:1])
        while inputs and not inputs[-1]:
            inputs.pop()
        if kind == "Constant" and len(attributes) == 1 and attributes.keys() <= {*_CONSTANT_TYPES}:
            ((form, value),) = attributes.items()
            constants[outputs[0]] = np.asarray(value, _CONSTANT_TYPES[form])
        elif kind == "If":
            results = []
            for side, wanted in (("then_branch", True), ("else_branch", False)):
                branch = attributes[side]
                own = [y for each in branch.node for y in each.output if y]
                own += [tensor.name for tensor in branch.initializer]
                inner = {**renamed, **{y: f"{outputs[0]}/{side}/{y}" for y in own}}
                yield from _nodes(
                    branch, opset, constants, inner, (*conditions, (inputs[0], wanted))
                )
                results.append([inner.get(y.name, y.name) for y in branch.output])
            for y, *sides in zip(outputs, *results, strict=True):
                yield Node(kind, name, (inputs[0], *sides), (y,), conditions=conditions)
        else:
            kind = "Upsample" if (kind, opset) == ("Resize", 10) else kind
            yield Node(kind, name, tuple(inputs), tuple(outputs), attributes, opset, conditions)


def _fold(node: Node, graph: Graph) -> int:
    """Add the node's results to the constants, and return how many values that adds."""
    arrays = [graph.constants.get(name) for name in node.inputs]
    sizes = {x: a.size for x, a in zip(node.inputs, arrays, strict=True) if a is not None}
    shapes = [a.shape for a in arrays if a is not None]
    if node.kind in BROADCASTING:
        require_bounded(np.broadcast_shapes(*shapes))
    elif node.kind == "Concat":
        require_bounded([sum(map(math.prod, shapes))])
    operands = [None if a is None else torch.from_numpy(np.require(a, None, "W")) for a in arrays]
    largest = max(sizes, key=sizes.__getitem__, default="")
    added = 0
    for name, y in zip(node.outputs, run_node(node, operands, torch.device("cpu")), strict=False):
        if name:
            graph.constants[name] = y.astype(np.int64) if isinstance(y, np.ndarray) else y.numpy()
            if node.kind != "Identity":  # So torch names each of several equal weights.
                graph.origins[name] = graph.origins.get(largest, largest)
            added += 0 if node.kind in ("Identity", "Transpose") else graph.constants[name].size
    return added
