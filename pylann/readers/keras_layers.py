"""What each kind of Keras layer does to a signal."""

import re
from typing import Any

import numpy as np

from pylann.errors import PylannError
from pylann.readers.signals import Signal, concatenate, pointwise, unknown
from pylann.readers.steps import Activate, Linear, Scale, Step, Unnamed, batch_norm, is_affine, selu

_INACTIVE = {
    *("Identity", "Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *("SpatialDropout1D", "SpatialDropout2D", "ActivityRegularization"),
}
_TRAINED_DIFFERENTLY = _INACTIVE - {"Identity", "ActivityRegularization"} | {"BatchNormalization"}
_ACTIVATIONS = {
    **{name: name for name in ("tanh", "sigmoid", "relu", "softplus", "elu", "silu", "gelu")},
    "swish": "silu",
    "leaky_relu": "leaky_relu(0.2)",
    "relu6": "hardtanh(0, 6)",
    "hard_tanh": "hardtanh",
}
_OTHER_ACTIVATIONS = re.compile(
    r"^(mish|softsign|exponential|celu|glu|squareplus|threshold|log_sigmoid)$|^(hard_|sparse)|shrink$"
)
_MERGES = {"Add": "add", "Subtract": "sub", "Multiply": "mul", "TrueDivide": "div"}
_HEADS = {"UnitNormalization", "Cropping1D", "Softmax", "ReLU"}


def apply_layer(
    layer: dict[str, Any], name: str, inputs: list[Signal], weights: list[np.ndarray]
) -> Signal:
    """The signal after a layer, given its configuration and weights."""
    kind, config, x = layer["class_name"], layer["config"], inputs[0]
    if not _is_keras_own(layer):
        return unknown(f"the custom layer {kind}", inputs, name, weighted=True)
    if ".ops." in (layer.get("module") or ""):  # As in keras.ops.tanh(x), or x / 255.
        return _operation(layer, name, inputs) or unknown(kind, inputs, name)
    if kind in _TRAINED_DIFFERENTLY and "'training': True" in str(layer.get("inbound_nodes")):
        return unknown(f"{kind} with training=True", inputs, name)
    if kind in _MERGES and len(inputs) == 2:
        return pointwise(_MERGES[kind], inputs, name)
    if kind == "Concatenate":
        return concatenate(inputs, lambda parts: np.concatenate(parts, config["axis"]), name)
    result = _apply_to_one(kind, config, name, x, weights) if len(inputs) == 1 else None
    return result or unknown(kind, inputs, name, weighted=kind not in _HEADS)


def _is_keras_own(item: dict[str, Any]) -> bool:
    return (item.get("module") or "keras").startswith(("keras", "tf_keras", "tensorflow"))


def _operation(layer: dict[str, Any], name: str, inputs: list[Signal]) -> Signal | None:
    kind, arguments = layer["class_name"], layer["inbound_nodes"][0]["args"]
    if kind in ("Tanh", "Sigmoid", "Relu", "Silu", "Softplus"):
        return inputs[0].then(Activate(kind.lower()))
    if kind not in _MERGES or len(arguments) != 2:
        return None
    signals = iter(inputs)
    operands = [next(signals) if "keras_history" in str(a) else _numbers(a) for a in arguments]
    return pointwise(_MERGES[kind], operands, name)


def _apply_to_one(
    kind: str, config: dict[str, Any], name: str, x: Signal, weights: list[np.ndarray]
) -> Signal | None:
    if kind in _INACTIVE:
        return x
    if kind == "Dense":
        if len(weights) != 1 + config["use_bias"] or weights[0].dtype.kind != "f":
            raise PylannError(f"the weights of {name} are missing, quantised or not float")
        layer = Linear(weights[0].T, weights[1] if config["use_bias"] else None, name)
        return _activate(x.linear(layer), config["activation"], name)
    if kind == "Activation":
        return _activate(x, config["activation"], name)
    if kind == "Lambda":
        return _unnamed(x, f"the Lambda layer {name}")
    if kind == "Softmax" and isinstance(config["axis"], int):
        return x.softmax("softmax", config["axis"], name)
    if kind == "Rescaling":
        return x.scaled(Scale(_numbers(config["scale"]), _numbers(config["offset"]), kind), name)
    if steps := _activation_layer(kind, config, weights):
        return x.then(*steps)
    if x.layout is None:
        return None
    if kind == "Flatten":
        first = config.get("data_format") == "channels_first"
        return x.moved((np.moveaxis(x.layout, 1, -1) if first else x.layout).reshape(1, -1))
    if kind == "Reshape":
        return x.moved(x.layout.reshape(1, *_numbers(config["target_shape"])))
    if kind == "Permute":
        return x.moved(x.layout.transpose(0, *_numbers(config["dims"])))
    if kind == "Normalization":
        return x.scaled(_normalization(config, weights, x.layout.shape), name)
    if kind == "BatchNormalization" and not config.get("renorm"):
        gain = weights[0] if config["scale"] else None
        offset = weights[-3] if config["center"] else None
        step = batch_norm(weights[-2], weights[-1], config["epsilon"], gain, offset)
        return x.scaled(step, name, axis=_numbers(config["axis"]).item())
    return None


def _activation_layer(kind: str, config: dict[str, Any], weights: list[Any]) -> list[Step]:
    slope = config.get("negative_slope", config.get("alpha"))
    if kind == "PReLU" and np.ptp(weights[0]) == 0:
        kind, slope = "LeakyReLU", weights[0].flat[0]
    if slope is not None:
        slope = str(np.float32(_numbers(slope)))
    if kind in ("LeakyReLU", "ELU"):
        return [Activate(f"{kind}({slope})")]
    if kind == "ReLU" and not config.get("threshold"):
        top, leaks = config.get("max_value"), float(slope or 0) != 0
        if top is None:
            return [Activate(f"leaky_relu({slope})" if leaks else "relu")]
        return [] if leaks else [Activate(f"hardtanh(0, {_numbers(top)})")]
    return []


def _activate(x: Signal, activation: Any, name: str) -> Signal:
    if isinstance(activation, dict):
        is_layer = activation["class_name"] not in ("function", "__lambda__")
        if is_layer and _is_keras_own(activation):
            return apply_layer(activation, name, [x], [])
        return _unnamed(x, f"the custom activation of {name}")
    if activation in (None, "linear"):
        return x
    if activation in ("softmax", "log_softmax"):
        return x.softmax(activation, -1, name)
    if activation == "selu":
        return x.then(*selu())
    if activation in _ACTIVATIONS:
        return x.then(Activate(_ACTIVATIONS[activation]))
    if _OTHER_ACTIVATIONS.search(activation):
        return unknown(activation, [x], name)
    return _unnamed(x, f"the activation {activation} of {name}")


def _unnamed(x: Signal, what: str) -> Signal:
    """Code can be the user's `activation` only where a layer still lacks one."""
    last = next((s for s in reversed(x.steps) if isinstance(s, Linear) or not is_affine(s)), None)
    if isinstance(last, Linear):
        return x.then(Unnamed(what, f"{what} is code, which is never run. If it is an activation"))
    return unknown(what, [x], "")


def _normalization(config: dict[str, Any], weights: list[Any], shape: tuple[int, ...]) -> Scale:
    given = config.get("mean") is not None
    mean, variance = map(_numbers, (config["mean"], config["variance"]) if given else weights[:2])
    axes = [] if config["axis"] is None else np.ravel(_numbers(config["axis"])) % len(shape)
    along = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    mean, variance = (a.reshape(along) if a.size > 1 else a for a in (mean, variance))
    spread = np.maximum(np.sqrt(variance.astype(np.float64)), 1e-7)  # Keras's epsilon
    if config.get("invert"):
        return Scale(spread, mean, "Normalization")
    return Scale(1 / spread, -mean / spread, "Normalization")


def _numbers(value: Any) -> np.ndarray:
    """A number, list, tuple or array from the configuration."""
    while isinstance(value, dict):
        value = next(value[key] for key in ("config", "value", "items") if key in value)
    return np.asarray(value)
