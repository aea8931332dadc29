"""ONNX's protocol buffers: opening a file, and reading its graph, tensors and attributes."""

import copy
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pylann.errors import PylannError, import_extra
from pylann.limits import MAX_MODEL_BYTES, MAX_NODES, MAX_VALUES, require_within

OWN_DOMAINS = ("", "ai.onnx")


def load_model(path: str) -> tuple[Any, str]:
    """A file's ModelProto, and the only folder from which its external data may come."""
    onnx = import_extra("onnx", "onnx", "reading ONNX")
    model = onnx.load(path, format="protobuf", load_external_data=False)
    return model, os.path.dirname(os.path.abspath(path))


def opset_of(model: Any) -> int:
    """The version of ONNX's own operators. A model without them, or without nodes, is refused."""
    opset = max((o.version for o in model.opset_import if o.domain in OWN_DOMAINS), default=0)
    if not opset or not model.graph.node:
        raise PylannError("it is cut short, or holds no ONNX graph")
    return opset


def nodes_before(graph: Any, outputs: Iterable[str]) -> tuple[list[int], set[str]]:
    """The indices of the nodes that `outputs` depend on, and the names of all values they need."""
    indices, needed = [], set(outputs)
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.intersection(filter(None, node.output)):
            indices.append(index)
            needed.update(_reads(node))
    return indices[::-1], needed


def _reads(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (value.name for value in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def not_of_its_type(name: str, type_name: str, value: float) -> PylannError:
    """The error for data that an input of whole numbers cannot hold."""
    return PylannError(
        f"the graph's input {name} is {type_name}, but the data has {value:g}: give the rows as "
        "the model takes them, unscaled"
    )


def inlined(model: Any) -> Any:
    """The model, with calls to the model's own functions written out."""
    sizes: dict[tuple[str, str], int] = {}
    for _ in range(8 if model.functions else 0):  # Functions call functions.
        for function in model.functions:
            calls = (sizes.get((node.domain, node.op_type), 1) for node in function.node)
            sizes[function.domain, function.name] = min(sum(calls), 2 * MAX_NODES)
    require_within(len(model.graph.node), MAX_NODES, "nodes in the graph")
    nodes = sum(sizes.get((node.domain, node.op_type), 1) for node in model.graph.node)
    require_within(nodes, MAX_NODES, "nodes in the graph")
    if not model.functions:
        return model
    from onnx.inliner import inline_local_functions

    model = copy.deepcopy(model)
    defaults = {(f.domain, f.name): f.attribute_proto for f in model.functions}
    for node in (node for part in (model.graph, *model.functions) for node in part.node):
        given = {attribute.name for attribute in node.attribute}
        missing = (a for a in defaults.get((node.domain, node.op_type), ()) if a.name not in given)
        node.attribute.extend(missing)  # The inliner would take the operator's own defaults.
    return inline_local_functions(model)


def read_array(tensor: Any, folder: str | None) -> np.ndarray:
    """A TensorProto's values. External data is taken only from `folder`."""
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


def read_attribute(attribute: Any, folder: str | None) -> Any:
    """An AttributeProto's value."""
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 0.2, as the user wrote it
    if isinstance(value, onnx.TensorProto):
        return read_array(value, folder)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
