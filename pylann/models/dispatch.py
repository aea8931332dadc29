"""Any supported model, as a `Network`."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.errors import PylannError, UnsupportedModel, import_extra, whole_number
from pylann.limits import MAX_MODEL_BYTES, MAX_NODES, reading, require_within
from pylann.models.folding import Activations, activation_names
from pylann.models.operations import Activate, Chain
from pylann.models.source import FoldedChain, Source
from pylann.network import Network

if TYPE_CHECKING:
    from torch import nn

MODEL_SUFFIXES = (
    *(".pt", ".pth", ".ckpt", ".bin", ".tar", ".safetensors"),
    *(".onnx", ".keras", ".h5", ".zip"),
)

_TORCH_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")  # Opens torch's older format.
_FORMATS = "a torch, safetensors, ONNX or Keras file"


def as_network(
    model: Any,
    activation: str | Sequence[str] | None = None,
    layers: Sequence[str] | None = None,
    *,
    input_shape: Sequence[int] | None = None,
) -> Network:
    """Read a trained model as a `Network`: a chain of weights, biases and activations.

    Scalers and batch normalisation are folded into the weights, and a head such as softmax is left
    out. A model that can be run is checked against the result. A file's code is never run.

    Args:
        model: a torch module or state dict, a scikit-learn MLP or Pipeline, an ONNX ModelProto,
            Flax parameters, a pair (weights, biases), or the path of a torch, safetensors, ONNX,
            Keras or Stable-Baselines3 file.
        activation: one name, or one for each hidden layer, for a source that does not say.
        layers: the layers to use, in the order that they run, where a source holds more than one
            chain. For a state dict, activations may stand among them.
        input_shape: the shape of one row, where the model leaves it open.

    Returns:
        The network. Printing it shows what was read, folded in, left out and taken on your word.

    Raises:
        UnsupportedModel: if the model is not one chain of fully connected layers and activations.

    Examples:
        >>> import numpy as np, pylann
        >>> state = {"0.weight": np.ones((3, 2)), "2.weight": np.ones((1, 3))}
        >>> net = pylann.as_network(state, activation="tanh")
        >>> net.widths, net.assumed
        ((2, 3, 1), ('the layers are a plain chain', 'the activation tanh'))
    """
    if isinstance(model, Network) and activation is None and layers is input_shape is None:
        return model
    return read_model(model, activation, layers, input_shape).network()


def read_model(
    model: Any,
    activation: Activations = None,
    layers: Sequence[str] | None = None,
    input_shape: Sequence[int] | None = None,
) -> Source:
    """`as_network`, but with the check left until there are rows."""
    if isinstance(model, Source):
        return model
    if isinstance(layers, str):
        layers = [name.strip() for name in layers.split(",")]
    layers = None if layers is None else [str(name) for name in layers]
    shape = None
    if input_shape is not None:
        shape = tuple(whole_number(size, "input_shape", 1) for size in np.ravel(input_shape))
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "keras" in packages or "tf_keras" in packages:
        raise UnsupportedModel('save a Keras model with model.save("m.keras"), and pass that path')
    if _is_live_module(model):
        from pylann.models.torch.live import LiveModule

        return LiveModule(model, activation, layers, shape)
    if isinstance(model, str | os.PathLike):
        with reading(os.fspath(model), _FORMATS):
            chain = _read_file(os.fspath(model), activation, layers, shape)
            return FoldedChain(chain, activation, shape)
    if type(model).__name__ == "ModelProto":
        from pylann.models.onnx.files import read_onnx

        return FoldedChain(read_onnx(model, layers, shape), activation, shape)
    if isinstance(model, Mapping):
        from pylann.models.flax import has_kernels, read_parameters
        from pylann.models.torch.files import read_checkpoint

        read = read_parameters if has_kernels(model) else read_checkpoint
        return FoldedChain(read(model, activation, layers), activation, shape)
    if layers:
        raise PylannError(f"layers= does not apply to a {type(model).__name__}")
    if "sklearn" in packages:
        from pylann.models.sklearn import read_estimator

        return FoldedChain(read_estimator(model), activation, shape)
    return Source(_from_arrays(model, activation), shape)


def runnable_model(model: Any) -> "nn.Module | None":
    """The torch module to run when a model is no dense chain, or None if the source has none."""
    if _is_live_module(model):
        return model
    if type(model).__name__ == "ModelProto":
        return _graph_module(model, None)
    if isinstance(model, str | os.PathLike):
        with reading(path := os.fspath(model), _FORMATS):
            if file_format(path) == "onnx":
                onnx = import_extra("onnx", "onnx", "reading an ONNX file")
                proto = onnx.load(path, format="protobuf", load_external_data=False)
                return _graph_module(proto, os.path.dirname(os.path.abspath(path)))
    return None


def _graph_module(proto: Any, folder: str | None) -> "nn.Module":
    import_extra("torch", "torch", "an ONNX graph that is no chain of fully connected layers")
    from pylann.models.onnx.module import graph_module

    return graph_module(proto, folder)


def _is_live_module(model: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def _from_arrays(model: Any, activation: Any) -> Network:
    if isinstance(model, Network):
        activation_names([Activate(name) for name in model.activations], activation)
        return model
    if isinstance(model, tuple) and [isinstance(x, list | tuple) for x in model] == [True, True]:
        return Network(model[0], model[1], () if activation is None else activation)
    raise UnsupportedModel(
        f"cannot read a model from a {type(model).__name__}: pass a Network, a torch module, "
        f"a scikit-learn MLP, or the path of {_FORMATS}"
    )


def _read_file(
    path: str, activation: Any, layers: Sequence[str] | None, shape: tuple[int, ...] | None
) -> Chain:
    from pylann.models.keras.files import read_keras_file
    from pylann.models.onnx.files import read_onnx_file
    from pylann.models.torch.files import read_checkpoint, read_safetensors
    from pylann.models.torch.pickles import load
    from pylann.models.torch.policies import read_policy

    match file_format(path):
        case "torch":
            return read_checkpoint(load(path), activation, layers)
        case "safetensors":
            return read_safetensors(path, activation, layers)
        case "policy":
            return read_policy(path, layers)
        case "keras":
            return read_keras_file(path, layers, shape)
    return read_onnx_file(path, layers, shape)


def file_format(path: str) -> str:
    """The format, by content: the same suffixes are used for all kinds of things."""
    if not os.path.isfile(path):
        raise PylannError(f"{path} is not a file")
    require_within(os.path.getsize(path), MAX_MODEL_BYTES, "bytes")
    with open(path, "rb") as file:
        start = file.read(64)
    if start[8:10] == b'{"' and int.from_bytes(start[:8], "little") < 2**32:
        return "safetensors"
    if start.startswith(b"PK"):
        return _archive_format(path)
    if start.startswith(b"\x89HDF"):
        return "keras"
    if start.startswith(b"\x08"):
        return "onnx"
    if _TORCH_MAGIC in start:
        return "torch"
    if start.startswith(b"\x80"):
        raise PylannError(
            "it is a pickle, and opening one runs its code. If you trust it, load it in Python "
            "and pass the model to pylann there"
        )
    if start.startswith(b"version https://git-lfs"):
        raise PylannError("it is a Git LFS pointer: fetch the model with `git lfs pull`")
    raise PylannError(f"{path} is not {_FORMATS}" if start else f"{path} is empty")


def _archive_format(path: str) -> str:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    require_within(len(members), MAX_NODES, "tensors and other parts")
    require_within(sum(m.file_size for m in members), MAX_MODEL_BYTES, "bytes when unpacked")
    names = {os.path.basename(member.filename) for member in members}
    if names & {"constants.pkl", "archive_format"}:
        raise PylannError(
            "it is TorchScript or an exported program, which is code. If you trust it, load it "
            "with torch and pass the module to pylann"
        )
    if "data.pkl" in names:
        return "torch"
    if {"data", "policy.pth"} <= {member.filename for member in members}:
        return "policy"
    if "config.json" in names:
        return "keras"
    inside = sorted(name for name in names if name.lower().endswith(MODEL_SUFFIXES))
    advice = f": unpack it, and pass one of {', '.join(inside[:5])}" if inside else ""
    raise PylannError(f"{path} is an archive, but not {_FORMATS}{advice}")
