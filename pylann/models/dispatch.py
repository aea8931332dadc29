"""Any supported model, as a `Network`."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.errors import PylannError, UnsupportedModel, import_extra, whole_number
from pylann.limits import reading
from pylann.models.file_formats import KNOWN_FORMATS, file_format
from pylann.models.folding import Activations, activation_names
from pylann.models.onnx.protos import load_model
from pylann.models.operations import Activate, Chain
from pylann.models.source import FoldedChain, Source
from pylann.network import Network

if TYPE_CHECKING:
    from torch import nn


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
        with reading(os.fspath(model), KNOWN_FORMATS):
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
        with reading(path := os.fspath(model), KNOWN_FORMATS):
            if file_format(path) == "onnx":
                return _graph_module(*load_model(path))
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
        f"a scikit-learn MLP, or the path of {KNOWN_FORMATS}"
    )


def _read_file(
    path: str, activation: Any, layers: Sequence[str] | None, shape: tuple[int, ...] | None
) -> Chain:
    from pylann.models.keras.files import read_keras_file
    from pylann.models.onnx.files import read_onnx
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
    proto, folder = load_model(path)
    return read_onnx(proto, layers, shape, folder)
