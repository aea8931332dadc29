"""A graph's constants as a module's parameters, under the names that its layers had."""

import re
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from pylann.models.onnx.interpreter.elementwise import BROADCASTING
from pylann.models.onnx.interpreter.graph import Graph
from pylann.models.onnx.interpreter.nodes import Node
from pylann.models.onnx.interpreter.sizes import MAX_SIZES

_MADE_UP = re.compile(r"onnx::|/|val_\d|_v_\d|const_fold|\d+$|$")
_ROLES = {"Gemm": {"b": "weight", "c": "bias"}}
_RECURRENT = ("RNN", "GRU", "LSTM")
_STATISTICS = ("mean", "variance")  # Batch normalisation takes no gradient for these.


def place_constants(
    graph: Graph, module: nn.Module
) -> tuple[dict[str, np.ndarray], dict[str, tuple[nn.Module, str]]]:
    """Register the weights on `module`.

    Returns:
        The constants that stay arrays: sizes, settings and single numbers. And for each of the
        others, the submodule that holds it, and its name there.
    """
    arrays, weights = {}, {}
    for i, node in enumerate(graph.nodes):
        inputs = list(node.inputs)
        for position, name in enumerate(inputs):
            if (array := graph.constants.get(name)) is None:
                continue
            is_sizes = array.dtype == np.int64 and array.ndim <= 1 and array.size <= MAX_SIZES
            is_number = array.size == 1 and (node.kind in BROADCASTING or not array.ndim)
            if is_sizes or is_number or node.is_plain(position):
                inputs[position] = f"{name}/array"
                arrays[inputs[position]] = array.astype(object if is_sizes else array.dtype)
            elif name not in weights:
                learned = _is_learned(array, _role(node, position))
                path = _readable_name(graph, node, position)
                weights[name] = _register(module, path, torch.from_numpy(array.copy()), learned)
        arrays |= {x: graph.constants[x] for x, _ in node.conditions if x in graph.constants}
        graph.nodes[i] = replace(node, inputs=tuple(inputs))
    return arrays, weights


def _role(node: Node, position: int) -> str:
    name = node.argument(position)
    return _ROLES.get(node.kind, {}).get(name, name if len(name) > 1 else "constant")


def _is_learned(array: np.ndarray, role: str) -> bool:
    """Sites are named after parameters, so a filling such as a first state of zeros is none."""
    if array.dtype.kind != "f" or role in _STATISTICS:
        return False
    return role.startswith(("weight", "bias", "slope")) or bool((array != array.flat[:1]).any())


def _readable_name(graph: Graph, node: Node, position: int) -> str:
    """The constant's own name; or, if the exporter made that up, one from its layer's."""
    names = [graph.origins.get(name, name) for name in node.inputs]
    role = _role(node, position)
    if node.kind in _RECURRENT:  # As torch names them: weight_ih_l0_reverse.
        layers = [each.outputs for each in graph.nodes if each.kind in _RECURRENT]
        role = re.sub(r"(?=_reverse)|$", f"_l{layers.index(node.outputs)}", role, count=1)
    elif not _MADE_UP.match(names[position]):
        return names[position]
    if bias := next((name for name in names if name.endswith((".bias", "_bias"))), None):
        return bias.removesuffix("bias") + role
    # torch names a node as /layers/layers.0/dense/MatMul.
    scopes = node.name.strip("/").split("/")
    scopes = scopes[:-1] or scopes
    following = [*scopes[1:], ""]
    kept = [a for a, b in zip(scopes, following, strict=True) if not b.startswith(f"{a}.")]
    return ".".join([*kept, role])


def _register(
    module: nn.Module, path: str, tensor: torch.Tensor, learned: bool
) -> tuple[nn.Module, str]:
    path = re.sub(r"/(Cast|MatMul|Conv2D)/ReadVariableOp.*", "/weight", path)  # TensorFlow's
    path = re.sub(r"/BiasAdd/ReadVariableOp.*", "/bias", path)
    path = re.sub(r"(/ReadVariableOp\w*)?:\d+$", "", path)
    *scopes, name = re.findall(r"\w+", path) or ["weight"]
    for scope in scopes[-16:]:
        while hasattr(module, scope) and not isinstance(getattr(module, scope), nn.Module):
            scope += "_"
        if not hasattr(module, scope):
            module.add_module(scope, nn.Module())
        module = getattr(module, scope)
    free, count = name, 0
    while hasattr(module, free):
        count += 1
        free = f"{name}_{count}"
    if learned:
        module.register_parameter(free, nn.Parameter(tensor))
    else:
        module.register_buffer(free, tensor)
    return module, free
