"""g as a torch module, which runs without pylann's kernels."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from pylann.errors import PylannError, import_extra
from pylann.lann.forward.general.calls import Caller
from pylann.lann.forward.general.records import made_up
from pylann.lann.general import GeneralModel
from pylann.lann.pieces import PieceTable
from pylann.models.torch.general import Pieces, with_pieces
from pylann.network import Network
from pylann.version import __version__
from pylann.wording import cause_of


class DenseStandIn(nn.Module):
    """A chain with pieces in place of its activations. Several inputs lie side by side."""

    def __init__(self, network: Network, tables: Sequence[PieceTable]) -> None:
        super().__init__()
        plain = network.replaced(activations="relu").to_torch()
        self.layers = nn.ModuleList(plain)
        for layer, table in enumerate(tables):
            self.layers[2 * layer + 1] = Pieces(table.starts, table.lines)
        self.inputs = network.widths[0]

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        """(rows, outputs), with the model's head."""
        x = torch.cat([each.reshape(each.shape[0], -1) for each in inputs], 1)
        x = x.to(next(self.parameters()).dtype)
        for layer in self.layers:
            x = layer(x, 1) if isinstance(layer, Pieces) else layer(x)
        return x


def module_with_pieces(model: GeneralModel, tables: Sequence[PieceTable]) -> Any:
    """A copy of the model's module that computes g."""
    return with_pieces(model.traced, [(table.starts, table.lines) for table in tables])


def example_call(model: GeneralModel) -> Any:
    """Made-up arguments and keywords that the model takes."""
    return made_up(model.call, Caller.of(model.module).device)


def module_as_onnx(module: nn.Module, model: GeneralModel, note: str) -> bytes:
    """The ONNX file of `module`, which is called as `model` is, for any number of rows."""
    onnx = import_extra("onnx", "onnx", "writing an ONNX file")
    args, kwargs = example_call(model)
    required = list(Caller.of(model.module).required)
    names = [*(required or ["input"])[: len(args)], *kwargs]
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _ByPosition(module, list(kwargs)),
                (*args, *kwargs.values()),
                file,  # type: ignore[arg-type]
                input_names=names,
                dynamic_axes={name: {0: "rows"} for name in names},
                dynamo=False,
            )
    except RuntimeError as error:
        raise PylannError(f"torch cannot export it: {cause_of(error)}") from error
    proto = onnx.load_from_string(file.getvalue())
    proto.producer_name, proto.producer_version, proto.doc_string = "pylann", __version__, note
    return proto.SerializeToString()


class _ByPosition(nn.Module):
    def __init__(self, module: nn.Module, keywords: Sequence[str]) -> None:
        super().__init__()
        self.module, self.keywords, self.training = module, keywords, False

    def forward(self, *inputs: Any) -> Any:
        count = len(inputs) - len(self.keywords)
        return self.module(*inputs[:count], **dict(zip(self.keywords, inputs[count:], strict=True)))
