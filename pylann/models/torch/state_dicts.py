"""Named tensors, as in a state dict, and the layers that they make."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pylann.errors import PylannError, UnsupportedModel
from pylann.inputs import real_array
from pylann.models.operations import Linear, Scale, batch_norm
from pylann.wording import shortened

Layers = dict[str, Linear | Scale]

_WRAPPER = re.compile(r"^(module\.)+(?=.*\.)|(?<![^.])_orig_mod\.")
_KEY = re.compile(r"(?:(.*?)\.)??((?:parametrizations\.\w+\.(?:\d+\.)?)?[^.]*)", re.DOTALL)
_DEFAULT_EPS = 1e-5

ASK = "name the layers in the order that they run, with layers= (--layers)"
OTHER_WAYS = "pass the live model, or an ONNX export of it, or name its class with --architecture"


def words(name: str) -> str:
    """A name as lower-case words, so that "valLoss_2" is "val loss 2"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name)).lower()


def any_word(pattern: str) -> re.Pattern[str]:
    """A pattern that finds whole `words`."""
    return re.compile(rf"\b(?:{pattern})\b")


RESIDUAL = any_word(
    r"res|res ?(block|layer|net|mlp)s?|resid|residuals?|shortcuts?|highway|downsample"
    r"|skips?(?! (val|test|train|eval|first|header|rows)\w*)"
)


def unwrapped(key: str) -> str:
    """A tensor's name without what DataParallel and torch.compile add."""
    return _WRAPPER.sub("", key)


def owner_and_part(key: str) -> tuple[str, str]:
    """The module that a tensor belongs to, and the tensor's name there."""
    owner, part = _KEY.fullmatch(unwrapped(key)).groups("")  # type: ignore[union-attr]
    return owner, part


def is_within(name: str, module: str) -> bool:
    """Whether `name` is `module` or a part of it. The whole model's name is empty."""
    return not module or f"{name}.".startswith(f"{module}.")


def grouped(tensors: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The tensors of each module."""
    groups: dict[str, dict[str, Any]] = {}
    for key, tensor in tensors.items():
        owner, part = owner_and_part(key)
        if part in groups.setdefault(owner, {}):
            raise PylannError(f"there are two tensors for {key!r}, one of them in a wrapper")
        groups[owner][part] = tensor
    return groups


def read_layer(
    name: str, group: Mapping[str, Any], eps: float = _DEFAULT_EPS, dim: int | None = None
) -> Linear | Scale | None:
    """The Linear or BatchNorm that one module's tensors make, if they make one.

    `dim` is that of a spectral norm. A weight norm's shows in the shape of its lengths.
    """
    if not any("weight" in part or part == "running_mean" for part in group):
        return None
    parts = {part: real_array(tensor, f"{name}.{part}") for part, tensor in group.items()}
    parts.pop("num_batches_tracked", None)
    if any(array.dtype.kind != "f" for part, array in parts.items() if "mask" not in part):
        return None
    for part in ("weight", "bias"):
        if {f"{part}_orig", f"{part}_mask"} <= parts.keys():
            parts[part] = parts.pop(f"{part}_orig") * parts.pop(f"{part}_mask")
    bias = parts.pop("bias", None)
    if parts.keys() - {"weight"} == {"running_mean", "running_var"}:
        mean, variance = parts["running_mean"], parts["running_var"]
        return batch_norm(mean, variance, eps, parts.get("weight"), bias)
    weight = _effective_weight(name, parts, dim)
    if weight is None or weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    return Linear(weight, bias, name)


def assumed_defaults(
    group: Mapping[str, Any], eps: float | None = None, dim: int | None = None
) -> list[str]:
    """The settings that `read_layer` needs for these tensors, and that the file does not give."""
    if "running_var" in group and eps is None:
        return ["BatchNorm's default eps"]
    sizes = [len(t) for part, t in group.items() if part.endswith(("_u", "_v")) and t.ndim == 1]
    is_square = len(sizes) == 2 and sizes[0] == sizes[1]
    return ["spectral_norm's default dim"] if is_square and dim is None else []


def _effective_weight(
    name: str, parts: dict[str, np.ndarray], dim: int | None
) -> np.ndarray | None:
    parts = {part.removeprefix("parametrizations.weight."): array for part, array in parts.items()}
    for length, direction in (("weight_g", "weight_v"), ("original0", "original1")):
        if parts.keys() == {length, direction}:  # weight_norm
            g, v = parts[length], parts[direction]
            if v.ndim != 2 or g.shape not in ((), (len(v), 1), (1, v.shape[1])):
                return None
            axes = tuple(axis for axis in (0, 1) if g.ndim == 0 or g.shape[axis] == 1)
            return v * (g / np.sqrt(np.square(v).sum(axes, keepdims=True)))
    for keys in (("weight_orig", "weight_u", "weight_v"), ("original", "0._u", "0._v")):
        if parts.keys() == set(keys) and parts[keys[0]].ndim == 2:  # spectral_norm
            weight, u, v = (parts[key] for key in keys)
            dim = _spectral_dim(name, weight, u, v) if dim is None else dim
            return weight / (u @ (weight.T if dim else weight) @ v)
    return parts["weight"] if parts.keys() == {"weight"} else None


def _spectral_dim(name: str, weight: np.ndarray, u: np.ndarray, v: np.ndarray) -> int:
    if len(u) != len(v):
        return int(len(u) != len(weight))
    # Power iteration leaves u along weight @ v, or along weight.T @ v if dim is 1.
    default, other = (u @ w @ v / np.linalg.norm(w @ v) for w in (weight, weight.T))
    if other > 0.99 and 1 - other < (1 - default - 1e-4) / 10:
        raise UnsupportedModel(f"the spectral norm of {name} seems to have dim=1: {OTHER_WAYS}")
    return 0


def widths_of(layer: Linear | Scale) -> tuple[int, ...]:
    """How many values enter a layer, and how many leave it."""
    return layer.weight.shape[::-1] if isinstance(layer, Linear) else (layer.scale.size,) * 2


def layer_list(layers: Layers) -> str:
    """Layers and their widths, for a message."""
    sizes = ["{} ({} to {})".format(name, *widths_of(layer)) for name, layer in layers.items()]
    return shortened(sizes) or "none"
