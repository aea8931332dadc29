"""A torch module with its data: how it is called, and which sites its runs reach."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pylann.data.rows import Rows
from pylann.errors import CannotCall, PylannError, UnsupportedModel
from pylann.kernels.cuda.precision import without_tf32
from pylann.lann.forward.general.calls import Call, Caller, as_matrix, chosen_output
from pylann.lann.forward.general.data import Columns, ModelData
from pylann.lann.forward.general.records import fingerprint, outline, response
from pylann.lann.general import GeneralModel
from pylann.lann.options import Options
from pylann.models.torch.general import NewBranch, TracedModel
from pylann.wording import cause_of

_FIRST_ROWS = 3
_BATCH_VALUES = 2**20  # at the widest site, so that it stays in cache
_MOST_BATCH_ROWS = 4096
_LAYERS = (torch.nn.functional.linear, torch.conv1d, torch.conv2d, torch.conv3d)


class ModuleOnData:
    """Finds a way to call the module, traces it on a few rows, and sizes the batches.

    Attributes:
        example: the few rows on which it was first traced.
        own_type: the module's type of float.
    """

    def __init__(
        self, model: torch.nn.Module, traced: TracedModel, data: ModelData, options: Options
    ) -> None:
        self.module, self.traced, self.data, self.rows = model, traced, data, data.rows
        self.output, shape = options.output, options.input_shape
        self._shape = None if shape is None else tuple(np.ravel(shape).tolist())
        floats = (p.dtype for p in model.parameters() if p.is_floating_point())
        self.own_type = next(floats, torch.float32)
        graph: Any = model if hasattr(model, "row_shapes") else None  # One from an ONNX file.
        first = data.take(slice(_FIRST_ROWS)) if isinstance(data, Columns) else data[0]
        self._caller, self.example, y = self._first_call(first, self.own_type)
        self._axes, self._notes = y.ndim, list(graph.notes if graph else ())
        if unused := self._caller.left_out(first):
            self._notes.append(f"left out of the data: {', '.join(unused)}")
        self.outputs = as_matrix(y, self.example, self.output).shape[1]
        self.discover(self.example)
        if isinstance(data, Columns):
            widest = max((site.neurons * site.positions for site in self.sites), default=1)
            widest = max(widest, y[0].numel() // 16, self.example.tensors[0][0].numel())
            data.size = min(max(1, _BATCH_VALUES // widest), _MOST_BATCH_ROWS)
            self._require_separate_rows()
        for batch in {0, len(data) - 1} if graph else ():
            graph.require_agreement(*self.start(batch)[:2])

    def discover(self, call: Call) -> None:
        """Add the sites that this call reaches."""
        with self._full_precision():
            self.traced.discover(*call[:2], partial(self._chosen, call))
        notes = (*self.traced.structure.notes, *self._notes)
        self.structure = replace(self.traced.structure, notes=notes)
        self.sites = self.structure.sites

    @property
    def model(self) -> GeneralModel:
        """What the LANN keeps of the module."""
        parts = getattr(self.data, "parts", None)
        rows = parts if isinstance(parts, Rows) else Rows(np.empty(0))
        call = outline(self.example[:2])
        return GeneralModel(
            name=type(self.module).__name__.replace("GraphModule", "ONNX graph"),
            structure=self.structure,
            fingerprint=fingerprint(self.module),
            response=response(self.module, call),
            call=call,
            curves=self.traced.curves,
            input_shape=self._shape and list(self._shape),
            columns=rows.columns,
            data_notes=rows.notes or getattr(self.data, "notes", ()),
            module=self.module,
        )

    def start(self, batch: int) -> Call:
        """A batch, as a call of the model."""
        return self._caller(self.data[batch])

    def _matrix(self, call: Call, at_site: Callable[..., torch.Tensor]) -> torch.Tensor:
        return as_matrix(self._output(call, at_site), call, self.output)

    def _output(self, call: Call, at_site: Callable[..., torch.Tensor]) -> torch.Tensor:
        with self._full_precision():
            return self._chosen(call, self.traced.run(call.args, call.kwargs, at_site))

    def _full_precision(self) -> AbstractContextManager[None]:
        """TF32's rounding would count as g's error, and would make a row depend on its batch."""
        is_on_gpu = self._caller.device.type == "cuda"
        return without_tf32(convolutions=True) if is_on_gpu else nullcontext()

    def _chosen(self, call: Call, result: Any) -> torch.Tensor:
        axes = self._axes if len(call.tensors[0]) == 1 else 0
        return chosen_output(result, call.batch, self.output, axes)

    def _follow_branch(self, call: Call) -> None:
        self.discover(call)
        try:
            self._exact(call, follow=False)
        except NewBranch:
            raise UnsupportedModel("the model takes other branches each time it runs") from None

    @torch.no_grad()
    def _exact(self, call: Call, follow: bool = True) -> torch.Tensor:
        """f's chosen output. It is watched too, as torch's fast paths differ on padding."""
        try:
            return self._output(call, lambda site, z, axis, exact: exact())
        except NewBranch:
            if not follow:
                raise
            self._follow_branch(call)
            return self._exact(call)

    def _first_call(self, batch: Any, dtype: torch.dtype) -> tuple[Caller, Call, torch.Tensor]:
        """The first way that the model takes a few rows of `batch`, with that call's output."""
        tensors = list(filter(torch.is_tensor, tree_leaves(batch)))
        batches, failures = [batch], []
        if len({t.shape[:1] for t in tensors}) == 1 and all(map(_can_be_cut, tensors)):
            batches.insert(0, tree_map_only(torch.Tensor, lambda t: t[:_FIRST_ROWS], batch))
        for tried in batches:
            for caller in Caller.of(self.module).ways(tried, dtype, self._shape):
                call = caller(tried)
                try:
                    with torch.no_grad(), _RowsRequired(call):
                        copies = tree_map_only(torch.Tensor, torch.clone, call[:2])
                        result = self.module(*copies[0], **copies[1])
                except PylannError:
                    raise
                except Exception as failure:  # It may raise anything at a wrong type or shape.
                    failures.append(cause_of(failure))
                    continue
                return caller, call, chosen_output(result, tried, self.output)
        advice = Caller.of(self.module).advice(batch)
        raise CannotCall(f"could not run the model on the data ({failures[1]}): {advice}")

    def _require_separate_rows(self) -> None:
        """Where pylann cuts the batches, its cuts must not matter."""
        assert isinstance(self.data, Columns)
        if self.rows < _FIRST_ROWS:
            return
        call = self._caller(self.data.take(np.array([0, 0])))
        y, alone = self._exact(self.example), self._exact(call)
        if (len(y), len(alone)) == (_FIRST_ROWS, 2) and y.shape[1:] == alone.shape[1:]:
            slack = max(1e-3, 32 * torch.finfo(y.dtype).eps) * y.nan_to_num(0, 0, 0).abs().max()
            if not ((alone[0] - y[0]).abs() > slack).any():
                return
        raise UnsupportedModel(
            "a row's output depends on the other rows of its batch, or the output does not have "
            "the rows along its first axis: pass the data as a list of the batches that you mean"
        )


class _RowsRequired(TorchFunctionMode):
    """Fails a call whose input torch would take for a single example, without an axis of rows."""

    def __init__(self, call: Call) -> None:
        super().__init__()
        self._shapes = [tensor.shape for tensor in call.tensors[:1]]

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_layer = function in _LAYERS and len(args) > 1
        if is_layer and args[0].shape in self._shapes and args[0].ndim < args[1].ndim:
            raise RuntimeError("a batch has no axis of rows, so stack single examples")
        return function(*args, **(kwargs or {}))


def _can_be_cut(tensor: torch.Tensor) -> bool:
    return tensor.ndim > 0 and tensor.layout == torch.strided
