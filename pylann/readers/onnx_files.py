"""ONNX files and graphs."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pylann.errors import PylannError, UnsupportedModel, import_extra
from pylann.readers.folding import split_head
from pylann.readers.limits import MAX_MODEL_BYTES, MAX_NODES, MAX_VALUES, require_within
from pylann.readers.onnx_operators import Node, Uncomputed, run_node
from pylann.readers.signals import (
    Signal,
    model_inputs,
    output_steps,
)
from pylann.readers.steps import Step

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


def onnx_file_steps(
    path: str, layers: Sequence[str] | None, input_shape: tuple[int, ...] | None
) -> Sequence[Step]:
    """The steps of an ONNX file. onnx takes external data only from the file's own folder."""
    onnx = import_extra("onnx", "onnx", "reading ONNX")
    model = onnx.load(path, format="protobuf", load_external_data=False)
    return onnx_steps(model, layers, input_shape, os.path.dirname(os.path.abspath(path)))


def onnx_steps(
    model: Any,
    layers: Sequence[str] | None,
    input_shape: tuple[int, ...] | None,
    folder: str | None = None,
) -> Sequence[Step]:
    """The steps of a ModelProto."""
    graph = _flat_graph(model)
    opset = max((o.version for o in model.opset_import if o.domain in _DOMAINS[:2]), default=0)
    if not opset or not graph.node:
        raise PylannError("it is cut short, or holds no ONNX graph")
    require_within(sum(math.prod(t.dims) for t in graph.initializer), MAX_VALUES, "weights")
    constants = {tensor.name: _array(tensor, folder) for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    failures = []
    for signals in _possible_inputs(inputs, input_shape):
        values = {x.name: signal for x, signal in zip(inputs, signals, strict=True)} | constants
        try:
            steps = _graph_steps(graph, opset, values, layers, folder)
            split_head(steps)
        except UnsupportedModel as failure:
            failures.append(failure)
        else:
            return steps
    raise failures[0]


def _graph_steps(
    graph: Any, opset: int, values: dict[str, Any], layers: Sequence[str] | None, folder: str | None
) -> Sequence[Step]:
    values[""] = None  # An optional input that is left out.
    budget = 0
    for proto in graph.node:
        kind = proto.op_type if proto.domain in _DOMAINS else f"{proto.domain}.{proto.op_type}"
        attributes = {item.name: _attribute(item, folder) for item in proto.attribute}
        node = Node(kind, _name(proto), attributes, opset, len(proto.output))
        results = run_node(node, [values[name] for name in proto.input])
        results = results if isinstance(results, list) else [results] * node.outputs
        values |= {name: y for name, y in zip(proto.output, results, strict=True) if name}
        held = (y.layout if isinstance(y, Signal) else y for y in results)
        budget += sum(y.size for y in held if isinstance(y, np.ndarray) and y.flags.owndata)
        require_within(budget, MAX_VALUES, "values in the graph")
    outputs = [values[output.name] for output in graph.output]
    for output in outputs:
        if isinstance(output, Uncomputed):
            raise UnsupportedModel(f"cannot read {output.node.kind} in {output.node.name}")
    signals = [value for value in values.values() if isinstance(value, Signal)]
    return output_steps([y for y in outputs if isinstance(y, Signal)], signals, layers)


def _flat_graph(model: Any) -> Any:
    """The graph, with calls to the model's own functions written out."""
    sizes: dict[tuple[str, str], int] = {}
    for _ in range(8 if model.functions else 0):  # Functions call functions.
        for function in model.functions:
            calls = (sizes.get((node.domain, node.op_type), 1) for node in function.node)
            sizes[function.domain, function.name] = min(sum(calls), 2 * MAX_NODES)
    require_within(len(model.graph.node), MAX_NODES, "nodes in the graph")
    nodes = sum(sizes.get((node.domain, node.op_type), 1) for node in model.graph.node)
    require_within(nodes, MAX_NODES, "nodes in the graph")
    if not model.functions:
        return model.graph
    from onnx.inliner import inline_local_functions

    return inline_local_functions(model).graph


def _array(tensor: Any, folder: str | None) -> np.ndarray:
    import onnx

    require_within(math.prod(tensor.dims), MAX_VALUES, "weights")
    if onnx.external_data_helper.uses_external_data(tensor):
        if folder is None:
            raise PylannError("the model's external data is not loaded: pass the file's path")
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = os.path.realpath(os.path.join(folder, entries["location"]))
        if not location.startswith(os.path.join(os.path.realpath(folder), "")):
            raise PylannError(f"its external data {entries['location']!r} is outside its folder")
        if not os.path.isfile(location):
            raise PylannError(f"its weights are in {entries['location']!r}, which is missing")
        require_within(os.path.getsize(location), MAX_MODEL_BYTES, "bytes of external data")
    array = onnx.numpy_helper.to_array(tensor, folder or "")
    return array.astype(np.float32) if tensor.data_type == onnx.TensorProto.BFLOAT16 else array


def _attribute(attribute: Any, folder: str | None) -> Any:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 0.2, as the user wrote it
    if isinstance(value, onnx.TensorProto):
        return _array(value, folder)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _name(node: Any) -> str:
    """A layer goes by its weight's name where that is torch's, as it does in a state dict."""
    weight = next((name for name in node.input if name.endswith(".weight")), "")
    return weight.removesuffix(".weight") or node.name or "".join(node.output[:1])


def _possible_inputs(inputs: list[Any], shape: tuple[int, ...] | None) -> Iterator[list[Signal]]:
    """The inputs with rows along their first axis; then, if that axis is fixed, as one row."""
    if not inputs:
        raise UnsupportedModel("the graph has no input")
    shapes = [[size.dim_value for size in x.type.tensor_type.shape.dim] for x in inputs]
    rows = max([*shapes[0][:1], 1])
    if shape and len(inputs) == 1:
        yield model_inputs([shape], rows)
        return
    if any(not sizes or min(sizes[1:], default=1) <= 0 for sizes in shapes):
        raise PylannError(
            "the graph does not fix its input's shape: give one row's as input_shape= "
            "(--input-shape)"
        )
    if rows == 1 or len(shapes[0]) > 1:
        yield model_inputs([sizes[1:] for sizes in shapes], rows)
    if all(min(sizes) > 0 for sizes in shapes):
        yield [x.moved(x.layout[0]) for x in model_inputs(shapes, 1)]
