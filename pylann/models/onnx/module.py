"""Any ONNX graph as a torch module, which is checked against onnxruntime."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pylann.errors import PylannError, UnsupportedModel, import_extra
from pylann.inputs import EPSILON, long_axes, require_same_axes
from pylann.limits import MAX_VALUES, require_within
from pylann.models.onnx.heads import measured_outputs, remove_draws
from pylann.models.onnx.interpreter.batching import (
    RowAxes,
    count_rows,
    find_row_axes,
    in_groups,
    joined,
    run_at_once,
)
from pylann.models.onnx.interpreter.elementwise import DTYPES
from pylann.models.onnx.interpreter.fusion import fuse
from pylann.models.onnx.interpreter.graph import read_graph
from pylann.models.onnx.interpreter.program import Program, Tensors
from pylann.models.onnx.interpreter.weights import place_constants
from pylann.models.onnx.protos import inlined, nodes_before, not_of_its_type, opset_of, read_array
from pylann.models.onnx.runtime import run_model

Shape = tuple[int | None, ...]

_CHECKED_ROWS = 16
_PROBED_SIZE = 8  # of an axis that the graph leaves open
_NARROW = {10: "float16", 16: "bfloat16"}  # by TensorProto's numbers


def graph_module(model: Any, folder: str | None) -> "GraphModule":
    """A ModelProto as a torch module. External data is taken only from `folder`."""
    onnx = import_extra("onnx", "onnx", "reading ONNX")
    opset_of(model)  # It refuses an empty model.
    flat = inlined(model)
    flat = copy.deepcopy(model) if flat is model else flat
    tensors = list(_stored_tensors(flat.graph))
    require_within(sum(math.prod(tensor.dims) for tensor in tensors), MAX_VALUES, "weights")
    for tensor in filter(onnx.external_data_helper.uses_external_data, tensors):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        array = read_array(tensor, folder).astype(dtype, copy=False)
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return GraphModule(flat)


class GraphModule(nn.Module):
    """An ONNX graph that runs on any number of rows, with torch's own calls.

    Attributes:
        row_shapes: each input's declared shape without its axis of rows, in order.
        notes: what was left out of the graph, or replaced in it.
    """

    def __init__(self, model: Any) -> None:
        """`model` has no functions and no external data. It is changed."""
        super().__init__()
        notes = remove_draws(model.graph)
        outputs, left_out = measured_outputs(model.graph)
        graph = read_graph(model, outputs)
        fuse(graph)
        read = {name for node in graph.nodes for name in node.reads} | set(outputs.values())
        given = [x for x in model.graph.input if x.name not in graph.constants]
        inputs = [x for x in given if x.name in read]
        self._unread = [x.name for x in given if x.name not in read]
        self.notes = (*notes, *left_out, *(f"the input {x} is not needed" for x in self._unread))
        shapes = {x.name: _declared_shape(x) for x in inputs}
        # A graph that was exported on one vector has no axis of rows.
        self._is_one_row = any(len(s) == 1 and (s[0] or 0) > 1 for s in list(shapes.values())[:1])
        shapes = {name: (1,) * self._is_one_row + shape for name, shape in shapes.items()}
        self.row_shapes: dict[str, Shape] = {name: shape[1:] for name, shape in shapes.items()}
        self._types = {x.name: x.type.tensor_type.elem_type for x in inputs}
        self._saved_rows = _saved_rows(shapes)
        self._row_axes: RowAxes | None = None  # None: a fixed batch is run in groups.
        self._is_probed = False
        self._epsilon = _epsilon(model.graph, inputs)
        self._saved = _cut(model, outputs).SerializeToString()
        self._program = Program([], {}, {}, {})  # No weight may take this name.
        arrays, weights = place_constants(graph, self)
        self._program = Program(graph.nodes, arrays, weights, outputs)
        self.eval()
        if self._saved_rows:
            with suppress(PylannError):  # Made-up rows may not suit the graph.
                self._choose_batching(self._probe(2 * self._saved_rows + 1))

    def forward(self, /, *args: Any, **kwargs: Any) -> Tensor | Tensors:
        """The outputs, for inputs by position or by name. Several come as a dict."""
        outputs = self._run(self._bound(args, kwargs))
        return outputs if len(outputs) > 1 else next(iter(outputs.values()))

    @torch.no_grad()
    def require_agreement(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Refuse the graph unless its float outputs are onnxruntime's on a batch's first rows."""
        import onnx

        size = self._saved_rows
        inputs = {
            k: x[: max(_CHECKED_ROWS, 2 * size)] for k, x in self._bound(args, kwargs).items()
        }
        if 0 < size < count_rows(inputs) and (self._row_axes is not None or not self._is_probed):
            self._choose_batching(inputs)
        found = self._run(inputs)
        groups = self._groups(inputs) if size else [inputs]
        as_numpy = onnx.helper.tensor_dtype_to_np_dtype
        feeds = [
            {name: x.cpu().numpy().astype(as_numpy(self._types[name])) for name, x in group.items()}
            for group in groups
        ]
        results = [
            {name: torch.from_numpy(np.array(y, float)) for name, y in zip(found, ys, strict=True)}
            for ys in run_model(onnx.ModelProto.FromString(self._saved), feeds)
        ]
        expected = self._joined(results, count_rows(inputs)) if size else results[0]
        if difference := self._difference(found, expected):
            raise UnsupportedModel(f"pylann does not compute what onnxruntime does: {difference}")
        if size > 1:
            reversed_ = self._run({name: x.flip(0) for name, x in inputs.items()})
            if self._difference({name: y.flip(0) for name, y in reversed_.items()}, found):
                raise UnsupportedModel(
                    "the graph mixes the entries along its inputs' first axis, so they are no "
                    "rows: export it with the batch first"
                )

    def _run(self, inputs: Tensors) -> Tensors:
        if not self._saved_rows:
            return self._program.run(inputs)
        if self._row_axes is not None:
            return run_at_once(self._program, inputs, self._saved_rows, self._row_axes)
        return self._joined(list(map(self._program.run, self._groups(inputs))), count_rows(inputs))

    def _groups(self, inputs: Tensors) -> list[Tensors]:
        groups = list(in_groups(inputs, self._saved_rows))
        return [{k: x[0] for k, x in g.items()} for g in groups] if self._is_one_row else groups

    def _joined(self, groups: list[Tensors], rows: int) -> Tensors:
        if self._is_one_row:
            groups = [{name: y[None] for name, y in group.items()} for group in groups]
        return joined(groups, self._saved_rows, rows)

    @torch.no_grad()
    def _choose_batching(self, inputs: Tensors) -> None:
        """Run a graph with a fixed batch on all rows at once, if that changes no result."""
        self._row_axes = None
        expected = self._run(inputs)
        self._is_probed = True
        with suppress(ValueError, IndexError, RuntimeError):
            axes = find_row_axes(self._program, inputs, self._saved_rows)
            found = run_at_once(self._program, inputs, self._saved_rows, axes)
            self._row_axes = None if self._difference(found, expected) else axes

    def _difference(self, found: Tensors, expected: Tensors) -> str | None:
        """How a float output differs by more than rounding, if one does."""
        for name, y in found.items():
            if y.shape != expected[name].shape:
                return f"{name} has the shape {tuple(y.shape)}, not {tuple(expected[name].shape)}"
            if not y.is_floating_point() or not y.numel():
                continue
            a, b = y.cpu().double(), expected[name].cpu().double()
            # A masked logit is huge, and must not set the scale for the others.
            sizes = b.abs().nan_to_num(0, 0)
            scale = float(max(sizes.median(), (sizes * (sizes < 1e4)).max()))
            rounding = math.sqrt(self._epsilon)
            wrong = ~torch.isclose(a, b, rounding, rounding * scale + self._epsilon, equal_nan=True)
            if wrong.any():
                return f"{name} has {float(a[wrong][0]):.6g} in place of {float(b[wrong][0]):.6g}"
        return None

    def _probe(self, rows: int) -> Tensors:
        generator = torch.Generator().manual_seed(0)
        inputs = {}
        for name, shape in self.row_shapes.items():
            sizes = [rows, *(size or _PROBED_SIZE for size in shape)]
            require_within(math.prod(sizes), MAX_VALUES, "values in a batch")
            x, dtype = torch.rand(sizes, generator=generator), DTYPES[self._types[name]]
            inputs[name] = (x if dtype.is_floating_point else x > 0.5).to(dtype)
        return inputs

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensors:
        """The inputs by name, each in its declared shape and type."""
        given = dict(zip(self.row_shapes, args, strict=False)) | dict(kwargs)
        surplus = len(args) > len(self.row_shapes) or len(given) < len(args) + len(kwargs)
        given = {name: x for name, x in given.items() if name not in self._unread}
        if surplus or given.keys() != self.row_shapes.keys():
            found = [f"{len(args)} by position", *kwargs] if args else list(kwargs)
            raise PylannError(
                f"the graph's inputs are {', '.join(self.row_shapes)}, but the data gives "
                f"{', '.join(found) or 'none'}: give each batch as a dict with the graph's names"
            )
        return {
            name: _in_type(
                _in_shape(torch.as_tensor(given[name]), shape, name), self._types[name], name
            )
            for name, shape in self.row_shapes.items()
        }


def _in_shape(x: Tensor, declared: Shape, name: str) -> Tensor:
    shape = tuple(x.shape[1:])
    if len(shape) == len(declared) and all(
        a in (None, b) for a, b in zip(declared, shape, strict=True)
    ):
        return x
    if None not in declared:
        require_same_axes(declared, shape)  # type: ignore[arg-type]
    sizes = [size or -1 for size in declared]
    width, known = math.prod(shape), abs(math.prod(sizes))
    is_flat = len(long_axes(shape)) <= 1
    fits = (
        width == known
        if -1 not in sizes
        else is_flat and sizes.count(-1) == 1 and not width % known
    )
    if not x.ndim or not fits:
        raise PylannError(
            f"the graph's input {name} takes rows of the shape {declared}, "
            f"but the data's have {shape}"
        )
    return x.reshape(x.shape[0], *sizes)


def _in_type(x: Tensor, element_type: int, name: str) -> Tensor:
    dtype = DTYPES[element_type]
    if x.dtype == dtype:
        return x
    converted = x.to(dtype)
    if not dtype.is_floating_point and (changed := converted != x).any():
        raise not_of_its_type(name, str(dtype).removeprefix("torch."), x[changed][0].item())
    return converted


def _declared_shape(value: Any) -> Shape:
    kind = value.type.tensor_type
    if kind.elem_type not in DTYPES:
        raise UnsupportedModel(f"the graph's input {value.name} is no tensor of a supported type")
    if not kind.shape.dim:
        raise UnsupportedModel(f"the graph's input {value.name} declares no axis of rows")
    return tuple(size.dim_value if size.dim_value > 0 else None for size in kind.shape.dim)


def _saved_rows(shapes: dict[str, Shape]) -> int:
    """The number of rows that the graph was saved for, or 0 if it takes any."""
    if not shapes:
        raise UnsupportedModel("no output of the graph depends on an input")
    if len({shape[0] for shape in shapes.values()}) > 1:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise UnsupportedModel(f"each input must have the rows along its first axis: {listed}")
    return next(iter(shapes.values()))[0] or 0


def _stored_tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _stored_tensors(attribute.g)


def _epsilon(graph: Any, inputs: list[Any]) -> float:
    """The spacing of the narrowest floats in the graph, and no less than float32's."""
    types = {tensor.data_type for tensor in _stored_tensors(graph)}
    types |= {x.type.tensor_type.elem_type for x in inputs}
    types |= {a.i for node in graph.node for a in node.attribute if a.name == "to"}
    return max(EPSILON[_NARROW.get(kind, "float32")] for kind in types)


def _cut(model: Any, outputs: dict[str, str]) -> Any:
    """The model, with only these outputs, and the nodes and inputs that they need."""
    from onnx.helper import make_empty_tensor_value_info

    graph = model.graph
    kept, needed = nodes_before(graph, outputs.values())
    for i in sorted(set(range(len(graph.node))) - set(kept), reverse=True):
        del graph.node[i]
    needed.update(tensor.name for tensor in graph.initializer)
    for i in reversed(range(len(graph.input))):
        if graph.input[i].name not in needed:
            del graph.input[i]
    graph.ClearField("value_info")
    graph.ClearField("output")
    graph.output.extend(map(make_empty_tensor_value_info, outputs.values()))
    return model
