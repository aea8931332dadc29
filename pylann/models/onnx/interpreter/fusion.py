"""Layers that an exporter has spelled out, put together again.

The squares and roots within a normalisation would otherwise be taken for activations.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pylann.models.onnx.interpreter.graph import Graph, needed_nodes
from pylann.models.onnx.interpreter.nodes import Node

# A pattern is (operator, *inputs), a list of alternatives, a number, or a name for any value.
Pattern = Any
Found = dict[str, Any]


class _Known(NamedTuple):
    producers: dict[str, Node]
    constants: dict[str, np.ndarray]


def _square(x: Pattern) -> Pattern:
    return [("Pow", x, 2.0), ("Mul", x, x)]


def _deviation(x: Pattern) -> Pattern:
    return ("Sqrt", ("Add", ("ReduceMean", _square(x)), "epsilon"))


def _inverse(x: Pattern) -> Pattern:
    return [("Reciprocal", x), ("Div", 1.0, x)]


def _normalised(x: Pattern) -> Pattern:
    return [("Div", x, _deviation(x)), ("Mul", x, _inverse(_deviation(x)))]


def _half_of(a: Pattern, b: Pattern) -> Pattern:
    orders = ((a, b, 0.5), (a, 0.5, b), (b, 0.5, a))
    return [("Mul", ("Mul", first, second), third) for first, second, third in orders]


_MEAN = ("ReduceMean", "x")
_CENTRED = ("Sub", "x", _MEAN)
_FACTOR = ("Mul", _inverse(_deviation(_CENTRED)), "weight")
_KERAS_SHIFT = [
    ("Sub", "bias", ("Mul", _MEAN, _FACTOR)),
    ("Add", "bias", ("Mul", ("Neg", _MEAN), _FACTOR)),
]
_ERF = ("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))])
_CUBE = [("Pow", "x", 3.0), ("Mul", "x", ("Mul", "x", "x"))]
_TANH = ("Tanh", ("Mul", ("Add", "x", ("Mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi)))
_LENGTH = ("Clip", ("ReduceL2", "x"), 1e-12)
_GROUPS = ("InstanceNormalization", ("Reshape", "x", "groups"), "ones", "zeros")

_LAYERS: list[tuple[str, Pattern, dict[str, Any]]] = [
    ("LayerNormalization", ("Add", ("Mul", _normalised(_CENTRED), "weight"), "bias"), {}),
    ("LayerNormalization", ("Add", ("Mul", "x", _FACTOR), _KERAS_SHIFT), {}),
    ("LayerNormalization", _normalised(_CENTRED), {}),
    ("GroupNormalization", ("Add", ("Mul", ("Reshape", _GROUPS, "shape"), "weight"), "bias"), {}),
    ("RMSNormalization", _normalised("x"), {}),
    ("LpNormalization", ("Div", "x", [_LENGTH, ("Expand", _LENGTH, "shape")]), {}),
    ("Gelu", _half_of("x", ("Add", _ERF, 1.0)), {}),
    ("Gelu", _half_of("x", ("Add", _TANH, 1.0)), {"approximate": "tanh"}),
    ("Swish", ("Mul", "x", ("Sigmoid", "x")), {}),
    ("Mish", ("Mul", "x", ("Tanh", ("Softplus", "x"))), {}),
]


def fuse(graph: Graph) -> None:
    """Put one node in the place of each spelled-out layer, and make products into `Linear`."""
    producers = {name: node for node in graph.nodes for name in node.outputs}
    fused = [_fused(node, _Known(producers, graph.constants)) for node in graph.nodes]
    fused = [_by_direction(node, graph.constants) for node in fused]
    graph.nodes = needed_nodes(fused, graph.outputs.values())
    _make_linear(graph)
    graph.nodes = needed_nodes(graph.nodes, graph.outputs.values())


def _fused(node: Node, known: _Known) -> Node:
    for kind, pattern, fixed in _LAYERS:
        for found in _matches(pattern, node.outputs[0], {}, known):
            if (attributes := _attributes(kind, found, known)) is not None:
                inputs = tuple(found[name] for name in ("x", "weight", "bias") if name in found)
                return replace(node, kind=kind, inputs=inputs, attributes=fixed | attributes)
    return node


def _matches(pattern: Pattern, name: str, found: Found, known: _Known) -> Iterator[Found]:
    """Each way in which the value `name` is `pattern`, given the names `found` so far."""
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from _matches(alternative, name, found, known)
    elif isinstance(pattern, str):
        if found.get(pattern, name) == name and _fits(pattern, known.constants.get(name)):
            yield found | {pattern: name}
    elif isinstance(pattern, float):
        if _is_number(known.constants.get(name), pattern):
            yield found
    elif (source := known.producers.get(name)) and source.kind == pattern[0]:
        inputs, found = source.inputs, found | {source.kind: source}
        if source.kind.startswith("Reduce"):
            axes, inputs = _kept_axes(source, known.constants), inputs[:1]
            if not axes or found.setdefault("axes", axes) != axes:
                return
        if len(inputs) != len(pattern) - 1:
            return
        for order in (inputs, inputs[::-1]) if source.kind in ("Add", "Mul") else (inputs,):
            ways = [found]
            for part, x in zip(pattern[1:], order, strict=True):
                ways = [more for way in ways for more in _matches(part, x, way, known)]
            yield from ways


def _attributes(kind: str, found: Found, known: _Known) -> dict[str, Any] | None:
    """The attributes of the layer that was found, or None if no such layer computes it."""
    if kind == "GroupNormalization":
        groups, ones, zeros, weight, bias = (
            known.constants[found[role]] for role in ("groups", "ones", "zeros", "weight", "bias")
        )
        is_plain = groups.tolist() == [0, ones.size, -1] and (ones == 1).all() and not zeros.any()
        if not is_plain or weight.shape != bias.shape or weight.size not in weight.shape[:2]:
            return None
        return found["InstanceNormalization"].attributes | {"num_groups": ones.size}
    if not (axes := found.get("axes")):
        return {}
    if kind == "LpNormalization":
        return None if axes[1:] else {"axis": axes[0]}
    if axes[1:] and axes != list(range(-len(axes), 0)):
        return None
    epsilon = known.constants[found["epsilon"]].item()
    return {"axis": axes[0], "epsilon": epsilon, "alone": not axes[1:]}


def _fits(role: str, constant: np.ndarray | None) -> bool:
    if role == "epsilon":
        return constant is not None and constant.size == 1
    return constant is not None or role in ("x", "shape")


def _is_number(constant: np.ndarray | None, number: float) -> bool:
    if constant is None or constant.shape not in ((), (1,)):
        return False
    rounding = np.finfo(constant.dtype).eps if constant.dtype.kind == "f" else 0
    return math.isclose(constant.item(), number, rel_tol=max(float(rounding), 2e-7))


def _kept_axes(node: Node, constants: dict[str, np.ndarray]) -> list[int]:
    """The axes of a reduction, if it keeps them and they are constant."""
    axes = constants.get(node.inputs[1], []) if node.inputs[1:] else node.attributes.get("axes", [])
    return sorted(map(int, np.ravel(axes))) if node.attributes.get("keepdims", 1) else []


def _by_direction(node: Node, constants: dict[str, np.ndarray]) -> Node:
    """A recurrent layer with weights for each direction, so that each has its own sites."""
    x, *weights = (*node.inputs, "")[:4]
    is_constant = all(name in constants for name in weights if name)
    if node.attributes.get("direction") != "bidirectional" or not is_constant:
        return node
    halves = [[name and f"{name}/{d}" for name in weights] for d in (0, 1)]
    for name in filter(None, weights):
        constants[f"{name}/0"], constants[f"{name}/1"] = constants[name][:1], constants[name][1:]
    others = (*node.inputs[4:], "", "", "", "")[:4]
    return replace(node, inputs=(x, *halves[0], *others, *halves[1]))


def _make_linear(graph: Graph) -> None:
    """Make each product with a constant matrix a `Linear`, with the bias that follows it."""
    constants = graph.constants
    readers = Counter([*(x for node in graph.nodes for x in node.reads), *graph.outputs.values()])
    products: dict[str, Node] = {}
    for i, node in enumerate(graph.nodes):
        matrix = node.inputs[1] if node.kind in ("MatMul", "Gemm") else ""
        if np.ndim(constants.get(matrix, 0)) == 2 and not node.attributes.get("transB"):
            inputs = (node.inputs[0], f"{matrix}/transposed", *node.inputs[2:])
            constants[inputs[1]] = constants[matrix].T
            graph.origins[inputs[1]] = graph.origins.get(matrix, matrix)
            if node.kind == "Gemm":
                node = replace(node, inputs=inputs, attributes=node.attributes | {"transB": 1})
            else:
                node = products[node.outputs[0]] = replace(node, kind="Linear", inputs=inputs)
        elif node.kind == "Add":
            for x, bias in (node.inputs, node.inputs[::-1]):
                if x in products and readers[x] == 1 and bias in constants:
                    inputs = (*products[x].inputs, bias)
                    if constants[bias].shape == constants[inputs[1]].shape[:1]:
                        node = replace(node, kind="Linear", name=products[x].name, inputs=inputs)
        graph.nodes[i] = node
