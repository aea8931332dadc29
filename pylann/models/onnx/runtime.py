"""Running an ONNX graph by onnxruntime, whole or up to one of its tensors."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pylann.errors import PylannError, UnsupportedModel, import_extra
from pylann.models.onnx.protos import nodes_before, not_of_its_type
from pylann.wording import cause_of

Feed = dict[str, np.ndarray]

_LEAST_FED = 1024  # Smaller constants may be shapes or axes, which are best left as they are.


def run_in_batches(
    model: Any,
    output: str,
    weights: Mapping[str, np.ndarray],
    layouts: Mapping[str, np.ndarray],
    x: np.ndarray,
) -> list[np.ndarray]:
    """The tensor `output` for each batch of the rows `x`. The last batch is filled up.

    Args:
        weights: the initializers. Large ones are fed as inputs, which spares two copies of them.
        layouts: for each input, where each of its values lies in a flattened batch.
    """
    from onnx.helper import tensor_dtype_to_np_dtype

    indices, needed = nodes_before(model.graph, [output])
    nodes = [model.graph.node[index] for index in indices]
    stored = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    fed = {
        tensor.name: weights[tensor.name]
        for tensor in stored
        if tensor.external_data or math.prod(tensor.dims) >= _LEAST_FED
    }
    size = sum(layout.size for layout in layouts.values())
    feeds = [dict(fed) for _ in range(-(-x.size // size))]
    batches = np.resize(x, (len(feeds), size))
    for value in model.graph.input:
        if value.name in layouts.keys() & needed:
            dtype = tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for feed, batch in zip(feeds, batches, strict=True):
                feed[value.name] = _in_type(batch[layouts[value.name]], dtype, value.name)
    kept = [tensor for tensor in stored if tensor.name not in fed]
    part = _model_of(model, nodes, kept, feeds[0], output)
    return [np.asarray(outputs[0], np.float64) for outputs in run_model(part, feeds)]


def run_model(model: Any, feeds: Sequence[Feed]) -> list[list[Any]]:
    """All the model's outputs, for each of the `feeds`."""
    failures = []
    # onnxruntime lacks many operators in float64, and the oldest opsets.
    for runtime in (_onnxruntime, _reference):
        try:
            run = runtime(model)
            return [run(None, feed) for feed in feeds]
        except PylannError:
            raise
        except Exception as failure:
            failures.append(cause_of(failure))
    raise UnsupportedModel(f"onnxruntime cannot run the graph ({failures[0]})")


def _in_type(values: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    if dtype.kind in "biu" and (converted != values).any():
        raise not_of_its_type(name, dtype.name, values[converted != values][0])
    return converted


def _model_of(
    model: Any, nodes: Sequence[Any], constants: Sequence[Any], feed: Feed, output: str
) -> Any:
    from onnx import helper

    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(output)]
    return helper.make_model(
        helper.make_graph(nodes, "check", inputs, outputs, constants),
        opset_imports=model.opset_import,
        functions=model.functions,
        ir_version=max(model.ir_version, 4),  # Before 4, each constant had to be an input too.
    )


def _onnxruntime(model: Any) -> Callable[..., Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # By default it reports to its makers.
    onnxruntime = import_extra("onnxruntime", "onnx", "checking an ONNX model")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers).run


def _reference(model: Any) -> Callable[..., Any]:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run
