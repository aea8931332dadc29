"""A network's layers as an ONNX model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pylann.activations import TABLE, activation_named
from pylann.errors import PylannError, import_extra
from pylann.export.layers import SOFTMAXES, HeadOperation, Layer, needed_rounding
from pylann.files import FilePath, atomic_write
from pylann.version import __version__

# Old enough for the solvers' and verifiers' parsers.
_OPSET, _IR_VERSION = 13, 7
_MAX_BYTES = 2**31 - 2**20  # Protocol buffers end at 2 GiB.
_HEAD_OPERATORS = {"mul": "Mul", "add": "Add", "maximum": "Max", "minimum": "Min"}


def to_onnx(
    layers: Sequence[Layer],
    head: Sequence[HeadOperation],
    rounded_to: str | None,
    path: FilePath,
    note: str,
) -> None:
    """Write the layers and the head as an ONNX file. `note` becomes its doc string."""
    if (size := sum(weight.nbytes + bias.nbytes for weight, bias, _ in layers)) > _MAX_BYTES:
        raise PylannError(f"an ONNX file holds 2 GiB, and this network has {size / 2**30:.1f}")
    graph = _Graph(layers[0].weight.dtype)
    x = "input"
    if kind := needed_rounding(layers[0], rounded_to):
        x = graph.cast(graph.cast(x, kind), graph.dtype.name)
    for weight, bias, then in layers:
        x = graph.node("Gemm", x, weight, bias, alpha=1.0, beta=1.0, transB=1)
        x = graph.activation(x, then) if then else x
    outputs = len(layers[-1].weight)
    for name, *values in head:
        if name == "select":
            x = graph.node("Gather", x, graph.indices(values[0]), axis=1)
            outputs = len(values[0])
        else:
            x = (
                graph.node(_HEAD_OPERATORS[name], x, *values)
                if values
                else graph.activation(x, name)
            )
    model = graph.model(layers[0].weight.shape[1], outputs)
    model.doc_string = note
    with atomic_write(path) as file:
        file.write(model.SerializeToString())


class _Graph:
    """An ONNX graph that grows by a node at a time, and ends at the last one."""

    def __init__(self, dtype: np.dtype) -> None:
        self.onnx = import_extra("onnx", "onnx", "writing an ONNX file")
        self.dtype = dtype
        # In float64 onnxruntime lacks some activations, and an attribute is still a float32.
        self.is_double = dtype == np.float64
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node and return its output's name. An input is such a name, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [name], name, **attributes))
        return name

    def indices(self, values: Sequence[int]) -> str:
        """Add a constant of whole numbers."""
        return self._constant(values, np.int64)

    def cast(self, x: str, kind: str) -> str:
        """Add a conversion to a type of float, such as "float32"."""
        name = {"float32": "FLOAT", "float64": "DOUBLE"}.get(kind, kind.upper())
        return self.node("Cast", x, to=getattr(self.onnx.TensorProto, name))

    def activation(self, z: str, name: str) -> str:
        """Add an activation or a head."""
        if name in SOFTMAXES:
            return self.node(SOFTMAXES[name], z, axis=1)
        activation = activation_named(name)
        entry = TABLE[activation.kind]
        if entry.to_onnx:
            return entry.to_onnx(self, z, *activation.parameters)
        attributes = zip(entry.onnx[0].defaults, activation.parameters, strict=True)
        return self.node(entry.onnx[0].name, z, **dict(attributes))

    def model(self, inputs: int, outputs: int) -> Any:
        helper = self.onnx.helper
        self.nodes[-1].output[0] = "output"
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        ends = [
            [helper.make_tensor_value_info(name, element, ["rows", width])]
            for name, width in [("input", inputs), ("output", outputs)]
        ]
        return helper.make_model(
            helper.make_graph(self.nodes, "network", *ends, self.constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="pylann",
            producer_version=__version__,
        )

    def _constant(self, value: Any, dtype: Any = None) -> str:
        name = f"constant_{len(self.constants)}"
        array = np.asarray(value, dtype or self.dtype)
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name
