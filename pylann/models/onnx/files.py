"""An ONNX graph as a chain of operations."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pylann.errors import PylannError, UnsupportedModel
from pylann.inputs import EPSILON
from pylann.limits import MAX_VALUES, require_within
from pylann.models.folding import split_head
from pylann.models.onnx.operators import Node, Uncomputed, run_node
from pylann.models.onnx.protos import (
    OWN_DOMAINS,
    inlined,
    nodes_before,
    opset_of,
    read_array,
    read_attribute,
)
from pylann.models.onnx.runtime import run_in_batches
from pylann.models.operations import Argument, Chain, Operation, evaluate, narrowest
from pylann.models.tracing import TracedTensor, model_inputs, output_operations

_INTEGERS = (6, 7)  # TensorProto.INT32 and INT64

_DOMAINS = (*OWN_DOMAINS, "ai.onnx.ml")


class _Trace(NamedTuple):
    """A graph's inputs and all its tensors, traced; its operations, and those of its body."""

    inputs: dict[str, TracedTensor]
    tensors: dict[str, TracedTensor]
    ops: Sequence[Operation]
    body: Sequence[Operation]


def read_onnx(
    model: Any,
    layers: Sequence[str] | None,
    input_shape: tuple[int, ...] | None,
    folder: str | None = None,
) -> Chain:
    """The chain of a ModelProto. External data is taken only from `folder`."""
    flat = inlined(model)
    opset = opset_of(flat)
    stored = model.graph.initializer
    require_within(sum(math.prod(tensor.dims) for tensor in stored), MAX_VALUES, "weights")
    weights = {tensor.name: read_array(tensor, folder) for tensor in stored}
    inputs = [value for value in model.graph.input if value.name not in weights]

    def trace(traced: list[TracedTensor]) -> _Trace:
        given = {value.name: x for value, x in zip(inputs, traced, strict=True)}
        values = _follow_graph(flat.graph, opset, given | weights, folder)
        tensors = {name: y for name, y in values.items() if isinstance(y, TracedTensor)}
        outputs = [tensors[y.name] for y in flat.graph.output if y.name in tensors]
        ops = output_operations(outputs, list(tensors.values()), layers)
        return _Trace(given, tensors, ops, split_head(ops)[0])

    failures: list[ValueError] = []
    for shapes, traced, others in _possible_inputs(inputs, _read_names(flat.graph), input_shape):
        try:
            found = trace(traced)
            # A check on another number of rows shows up a result that depends on that number.
            run = partial(_outputs, model, flat, weights, trace(others) if others else found)
        except ValueError as failure:
            if others and isinstance(failure, UnsupportedModel):
                raise  # On one row, a graph that mixes rows would look harmless.
            failures.append(failure)
            continue
        types, input_types = _conversions(flat.graph, found.tensors)
        arguments = [_argument(*pair, input_types) for pair in zip(inputs, shapes, strict=True)]
        types += [*(_type_name(t.data_type) for t in stored), *(a.dtype or "" for a in arguments)]
        return Chain(found.ops, arguments, run=run, precision=narrowest(types))
    raise next((f for f in failures if isinstance(f, UnsupportedModel)), failures[-1])


def _follow_graph(graph: Any, opset: int, values: dict[str, Any], folder: str | None) -> Any:
    """`values`, with every node's results: constants, or traced tensors."""
    values[""] = None  # An optional input that is left out.
    budget = 0
    for proto in graph.node:
        kind = proto.op_type if proto.domain in _DOMAINS else f"{proto.domain}.{proto.op_type}"
        attributes = {item.name: read_attribute(item, folder) for item in proto.attribute}
        node = Node(kind, _name(proto), attributes, opset, len(proto.output))
        results = run_node(node, [values[name] for name in proto.input])
        results = results if isinstance(results, list) else [results] * node.outputs
        values |= {name: y for name, y in zip(proto.output, results, strict=True) if name}
        held = (y.layout if isinstance(y, TracedTensor) else y for y in results)
        budget += sum(y.size for y in held if isinstance(y, np.ndarray) and y.flags.owndata)
        require_within(budget, MAX_VALUES, "values in the graph")
    for output in (values[each.name] for each in graph.output):
        if isinstance(output, Uncomputed):
            raise UnsupportedModel(f"cannot read {output.node.kind} in {output.node.name}")
    return values


def _outputs(
    model: Any, flat: Any, weights: dict[str, np.ndarray], trace: _Trace, x: np.ndarray
) -> np.ndarray:
    """What the graph's own runtime gives for the rows `x`, before the head."""
    inputs, tensors, _, body = trace
    first_after = {y.ops[-1]: name for name, y in reversed(tensors.items()) if y.ops}
    last = max(i for i, op in enumerate(body) if op in first_after)
    name = first_after[body[last]]
    # The model as it was saved is the better witness, but a function hides its inner tensors.
    visible = any(name in node.output for node in model.graph.node)
    layouts = {name: tensor.layout for name, tensor in inputs.items()}
    batches = run_in_batches(model if visible else flat, name, weights, layouts, x)
    if any(batch.shape != tensors[name].layout.shape for batch in batches):
        return np.empty(0)
    return evaluate(body[last + 1 :], np.vstack(list(map(tensors[name].by_row, batches)))[: len(x)])


def _argument(value: Any, shape: Sequence[int], converted_to: list[str]) -> Argument:
    kind = _type_name(value.type.tensor_type.elem_type)
    kind = narrowest([kind, *converted_to]) if kind in EPSILON else kind
    return Argument(value.name, tuple(shape), kind)


def _conversions(graph: Any, tensors: dict[str, TracedTensor]) -> tuple[list[str], list[str]]:
    """The types that the graph converts any tensor to, and those that it converts its inputs to."""
    casts = [
        (_type_name(attribute.i), tensors[node.input[0]].is_raw)
        for node in graph.node
        for attribute in node.attribute
        if (node.op_type, attribute.name) == ("Cast", "to") and node.input[0] in tensors
    ]
    return [kind for kind, _ in casts], [kind for kind, is_raw in casts if is_raw]


def _type_name(element_type: int) -> str:
    from onnx.helper import tensor_dtype_to_np_dtype

    return tensor_dtype_to_np_dtype(element_type).name


def _read_names(graph: Any) -> set[str]:
    """The tensors that may reach a layer."""
    layers = (node for node in graph.node if node.op_type in ("Gemm", "MatMul", "Conv"))
    return nodes_before(graph, (name for node in layers for name in node.output))[1]


def _name(node: Any) -> str:
    """A layer goes by its weight's name where that is torch's, as it does in a state dict."""
    weight = next((name for name in node.input if name.endswith(".weight")), "")
    return weight.removesuffix(".weight") or node.name or "".join(node.output[:1])


def _possible_inputs(
    inputs: list[Any], needed: set[str], given: tuple[int, ...] | None
) -> Iterator[tuple[list[list[int]], list[TracedTensor], list[TracedTensor]]]:
    """Each input's shape for one row; the input, traced; and again for more rows, if they vary.

    Rows lie along the first axis. Failing that, if all axes are fixed, the inputs are one row.
    """
    if not inputs:
        raise UnsupportedModel("the graph has no input")
    declared = [[size.dim_value for size in x.type.tensor_type.shape.dim] for x in inputs]
    read = [sizes for x, sizes in zip(inputs, declared, strict=True) if x.name in needed]
    read = read or declared
    if given and len(read) == 1 and (not read[0] or min(read[0][1:], default=1) <= 0):
        sizes = read[0][1:]
        if len(sizes) == len(given) and any(0 < a != b for a, b in zip(sizes, given, strict=True)):
            raise PylannError(f"the graph's rows cannot have the shape {given}")
        read[0][:] = [*(read[0][:1] or [0]), *given]
    if any(not sizes or min(sizes[1:], default=1) <= 0 for sizes in read):
        # Tokens, or several inputs, come in their own shapes, and run as a general graph.
        is_general = len(read) > 1 or any(x.type.tensor_type.elem_type in _INTEGERS for x in inputs)
        raise (UnsupportedModel if is_general else PylannError)(
            "the graph does not fix its input's shape: give one row's as input_shape= "
            "(--input-shape)"
        )
    fixed = read[0][0]
    if fixed <= 1 or len(read[0]) > 1:
        shapes = [[max(size, 1) for size in sizes[1:]] for sizes in declared]
        if fixed <= 0:
            yield shapes, model_inputs(shapes, 3), model_inputs(shapes, 13)
        yield shapes, model_inputs(shapes, max(fixed, 1)), []
    if all(min(sizes) > 0 for sizes in read):
        shapes = [[max(size, 1) for size in sizes] for sizes in declared]
        yield shapes, [x.moved(x.layout[0]) for x in model_inputs(shapes, 1)], []
