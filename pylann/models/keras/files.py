"""Keras models in .keras and .h5 files, from their configuration and weights alone."""

import io
import json
import math
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from pylann.errors import PylannError, UnsupportedModel, import_extra
from pylann.limits import MAX_NESTING, MAX_NODES, require_within
from pylann.models.keras.layers import CODE, apply_layer, is_keras_own, policy_of, unread_arguments
from pylann.models.keras.weights import Address, Weights
from pylann.models.operations import Activate, Argument, Chain, Linear, Operation, Other, Unnamed
from pylann.models.tracing import TracedTensor, model_inputs, output_operations, unknown
from pylann.wording import shortened

_MODELS = ("Sequential", "Functional", "Model")
_MAX_CONFIG_BYTES = 2**24
_EXPORT = "export the model to ONNX, and pass that"

Layer = dict[str, Any]


def read_keras_file(
    path: str, layers: Sequence[str] | None, input_shape: tuple[int, ...] | None
) -> Chain:
    """The operations of a Sequential or Functional model."""
    h5py = import_extra("h5py", "keras", "reading Keras")
    source: Any = path
    text, keras_2 = None, False
    if not h5py.is_hdf5(path):
        with zipfile.ZipFile(path) as archive:
            size = archive.getinfo("config.json").file_size
            require_within(size, _MAX_CONFIG_BYTES, "bytes of configuration")
            text, source = archive.read("config.json"), io.BytesIO(archive.read("model.weights.h5"))
            if "metadata.json" in archive.namelist():
                with archive.open("metadata.json") as metadata:
                    keras_2 = b'"keras_version": "2.' in metadata.read(1024)
    with h5py.File(source, "r") as file:
        legacy = text is None
        text = text or file.attrs.get("model_config")
        if text is None:
            raise PylannError("it holds no model, at most its weights: save it with model.save()")
        model = json.loads(text)
        if not _is_model(model):
            raise UnsupportedModel(
                f"{model['class_name']} is a subclass of Model, whose call is code that pylann "
                "does not run: rebuild it as a Sequential, or export it to ONNX"
            )
        require_within(len(_layers(model)), MAX_NODES, "layers")
        weights = Weights(file, legacy, keras_2)
        walk, arguments = _Walk(weights), _arguments(model, input_shape)
        outputs = walk.model(model, model_inputs([x.shape for x in arguments], 1), ())
        ops = output_operations(outputs, walk.history, layers)
        records, unused = weights.unused()
    _require_no_code(ops)
    if unused and not layers and not any(isinstance(s, Other) and not s.may_be_head for s in ops):
        last = [op.name for op in ops if isinstance(op, Linear)][-1:]
        raise UnsupportedModel(
            f"no layer explains the weights {shortened(unused)}. If the model uses them, export "
            f"it to ONNX. If not, name its last layer with layers= (--layers {''.join(last)})"
        )
    names = [*walk.unused(ops), *unused, *records]
    left_out = [shortened(names)] if names else []
    return Chain(ops, arguments, [*left_out, *(f"rounding to {x}" for x in walk.roundings)])


def _require_no_code(ops: Sequence[Operation]) -> None:
    """Refuse the user's code, unless it is a head, or stands where an activation is missing."""
    code: Operation | None = None  # The latest since the last layer.
    refused: Operation | None = None
    for op in ops:
        if isinstance(op, Unnamed):
            code = op
        elif isinstance(op, Activate):
            refused = refused or code
        elif isinstance(op, Other) and op.name.startswith(CODE):
            refused = refused or op
        is_layer = isinstance(op, Linear) or (isinstance(op, Other) and not op.may_be_head)
        if refused and is_layer:
            where = f" in {refused.where}" if isinstance(refused, Other) and refused.where else ""
            raise UnsupportedModel(f"{refused.name}{where} is code, which is never run: {_EXPORT}")
        if is_layer:
            code = None


class _Walk:
    """Passes traced tensors through a model's layers.

    Attributes:
        history: each layer's result.
        roundings: the types of less than 32 bits that layers compute in.
    """

    def __init__(self, weights: Weights) -> None:
        self.history: list[TracedTensor] = []
        self.roundings: dict[str, None] = {}
        self._weights = weights
        self._sources: dict[TracedTensor, frozenset[Address]] = {}
        self._weighted: list[Address] = []

    def unused(self, ops: Sequence[Operation]) -> list[str]:
        """The layers with weights that do not lead to `ops`, such as a second head."""
        ends = [x for x in self.history if x.settled.ops == tuple(ops)]
        used = self._sources[ends[0]] if ends else self._weighted
        return [address[-1][0] for address in self._weighted if address not in used]

    def model(
        self, model: Layer, inputs: list[TracedTensor], address: Address, training: bool = False
    ) -> list[TracedTensor]:
        """The model's outputs. `training` says that an outer model calls it with training=True."""
        require_within(len(address), MAX_NESTING, "levels of nested models")
        layers = _layers(model)
        require_within(len(self.history) + len(layers), MAX_NODES, "layers")
        sequential = model["class_name"] == "Sequential"
        results: dict[str, list[TracedTensor]] = {}
        if not sequential:
            names = [name for name, _ in _references(model["config"]["input_layers"])]
            results = {name: [x] for name, x in zip(names, inputs, strict=True)}
        counts: dict[str, int] = {}
        for layer in layers:
            kind, name = layer["class_name"], layer.get("name") or layer["config"]["name"]
            rank = counts[kind] = counts.get(kind, -1) + 1
            if kind == "InputLayer":
                continue
            if not sequential:
                if len(layer["inbound_nodes"]) != 1:
                    raise UnsupportedModel(
                        f"cannot read {name}, which runs more than once: {_EXPORT}"
                    )
                inputs = [results[n][i] for n, i in _references(layer["inbound_nodes"])]
            here = (*address, (name, kind, rank))
            inputs = self._layer(layer, inputs, here, training or _asks_for_training(layer))
            results[name] = inputs
        if sequential:
            return inputs
        return [results[name][i] for name, i in _references(model["config"]["output_layers"])]

    def _layer(
        self, layer: Layer, inputs: list[TracedTensor], address: Address, training: bool
    ) -> list[TracedTensor]:
        name = address[-1][0]
        if _is_model(layer):
            if unread := unread_arguments(layer):
                return [unknown(f"a model with {unread}", inputs, name, weighted=True)]
            return self.model(layer, inputs, address, training)
        weights = self._weights.of(address)
        result = apply_layer(layer, name, inputs, weights, training)
        if (dtype := policy_of(layer).removeprefix("mixed_")) in ("float16", "bfloat16"):
            self.roundings[dtype] = None
        self._weighted += [address] if weights else []
        self._sources[result] = frozenset([address]).union(
            *(self._sources.get(x, ()) for x in inputs)
        )
        self.history.append(result)
        return [result]


def _is_model(layer: Layer) -> bool:
    return layer["class_name"] in _MODELS and is_keras_own(layer)


def _asks_for_training(layer: Layer) -> bool:
    nodes = str(layer.get("inbound_nodes"))
    return "'training': True" in nodes or "'training': 1" in nodes


def _layers(model: Layer) -> list[Layer]:
    config = model["config"]
    return config if isinstance(config, list) else config["layers"]


def _references(value: Any) -> Iterator[tuple[str, int]]:
    """Each [layer, call, output] in a part of the configuration, as (layer, output).

    Keras orders a dict of tensors by its sorted keys.
    """
    if isinstance(value, list) and [type(item) for item in value[:3]] == [str, int, int]:
        yield value[0], value[2]
        yield from _references(value[3:])
    elif isinstance(value, list | dict):
        for item in [value[key] for key in sorted(value)] if isinstance(value, dict) else value:
            yield from _references(item)


def _arguments(model: Layer, given: tuple[int, ...] | None) -> list[Argument]:
    """The model's inputs. `given` may fill in, but not change, the shape that it declares."""
    layers, config = _layers(model), model["config"]
    if model["class_name"] == "Sequential":
        first = layers[:1]
        names = [
            layer["config"]["name"] if layer["class_name"] == "InputLayer" else "input"
            for layer in first
        ]
    else:
        by_name, inputs = {layer["name"]: layer for layer in layers}, config["input_layers"]
        names = [name for name, _ in _references(inputs)]
        first = [by_name[name] for name in names]
        if isinstance(inputs, dict) and all(len([*_references(x)]) == 1 for x in inputs.values()):
            names = sorted(inputs)  # A dict of data is matched by these keys.
    if not first:
        raise UnsupportedModel("the model has no layers")
    shapes = [_declared_shape(model, layer) for layer in first]
    if len(shapes) > 1:
        if not all(shape is not None and all(shape) for shape in shapes):
            raise UnsupportedModel("the model has several inputs: give each Input its whole shape")
        if given and given != (sum(math.prod(shape) for shape in shapes),):
            raise PylannError(
                f"the model has several inputs, of shapes {shortened([*map(str, shapes)])}: "
                "leave out input_shape= (--input-shape)"
            )
    elif given:
        shape = given if shapes[0] is None else shapes[0]
        if len(shape) != len(given) or any(
            a not in (None, b) for a, b in zip(shape, given, strict=True)
        ):
            advice = "leave out" if all(shape) else "fill in only the open sizes with"
            raise PylannError(
                f"the model takes rows of shape {shape}, not {given}: {advice} input_shape= "
                "(--input-shape)"
            )
        shapes = [given]
    elif shapes[0] is None or not all(shapes[0]):
        raise PylannError(
            "the model does not fix its input's shape: give one row's as input_shape= "
            "(--input-shape)"
        )
    types = [policy_of(x) if x["class_name"] == "InputLayer" else None for x in first]
    return [Argument(*parts) for parts in zip(names, shapes, types, strict=True)]


def _declared_shape(model: Layer, layer: Layer) -> Any:
    """The shape of one row, with None for an open size, or None if the model gives no shape."""
    shape = (
        layer["config"].get("batch_shape")
        or layer["config"].get("batch_input_shape")
        or (layer.get("build_config") or {}).get("input_shape")
        or (isinstance(model["config"], dict) and model["config"].get("build_input_shape"))
    )
    shape = shape["items"] if isinstance(shape, dict) else shape
    return tuple(shape[1:]) if shape else None
