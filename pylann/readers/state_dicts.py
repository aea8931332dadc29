"""Named tensors, as in a state dict: which are layers, and in what order do they run?"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, permutations
from typing import Any

import numpy as np

from pylann.activations import activation_named
from pylann.errors import PylannError, UnsupportedModel
from pylann.network import real_array
from pylann.readers.limits import require_tensors_within
from pylann.readers.steps import Activate, Linear, Scale, Step, Unnamed, batch_norm

Layers = dict[str, Linear | Scale]

_WRAPPER = re.compile(r"^(module\.)+(?=.*\.)|(?<![^.])_orig_mod\.")
_KEY = re.compile(r"(?:(.*?)\.)??((?:parametrizations\.\w+\.(?:\d+\.)?)?[^.]*)", re.DOTALL)
_FIRST = re.compile(r"(?<![a-z])(in|input|first|enc|encoder)(?![a-z])")
_LAST = re.compile(r"(?<![a-z])(out|output|last|final|head|classifier|dec|decoder)(?![a-z])")
_ASK = "name the layers in the order that they run, with layers= (--layers)"
_ACTIVATION = Unnamed("activation", "a state dict does not say which activation the model uses")
_MAX_FAMILIES = 6  # Every order of these is tried.


def state_dict_steps(
    tensors: Mapping[str, Any], names: Sequence[str] | None, ordered: bool = True
) -> list[Step]:
    """The steps of a state dict, or of the layers in `names`, among which activations may stand.

    `ordered` says that the tensors are in the order in which the model made them.
    """
    require_tensors_within([np.shape(tensor) for tensor in tensors.values()])
    groups: dict[str, dict[str, Any]] = {}
    for key, tensor in tensors.items():
        owner, part = _KEY.fullmatch(_WRAPPER.sub("", key)).groups("")  # type: ignore[union-attr]
        if part in groups.setdefault(owner, {}):
            raise PylannError(f"there are two tensors for {key!r}, one of them in a wrapper")
        groups[owner][part] = tensor
    layers = {name: layer for name, group in groups.items() if (layer := read_layer(name, group))}
    if names:
        return _named_chain([_WRAPPER.sub("", f"{n}.")[:-1] for n in names], layers, groups)
    if unexplained := [name for name in groups if name not in layers]:
        raise UnsupportedModel(
            f"no fully connected layer explains {_tensor_list(unexplained, groups)}. If the "
            f"network does not use them, {_ASK}; it has {_layer_list(layers)}"
        )
    return _with_activations(_running_order(layers, ordered), layers)


def read_layer(name: str, group: Mapping[str, Any], eps: float = 1e-5) -> Linear | Scale | None:
    """The Linear or BatchNorm that one module's tensors make, if they make one."""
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
    weight = _effective_weight(parts)
    if weight is None or weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    return Linear(weight, bias, name)


def _effective_weight(parts: dict[str, np.ndarray]) -> np.ndarray | None:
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
            return weight / (u @ weight @ v)
    return parts["weight"] if parts.keys() == {"weight"} else None


def _named_chain(names: list[str], layers: Layers, groups: Mapping[str, Any]) -> list[Step]:
    steps: list[Step] = []
    for name in names:
        if name in groups and name not in layers:
            raise UnsupportedModel(f"{_tensor_list([name], groups)} is no fully connected layer")
        try:
            steps.append(layers.get(name) or Activate(activation_named(name).name))
        except PylannError:
            raise PylannError(f"there is no layer {name!r} among {_layer_list(layers)}") from None
    chain = [name for name in names if name in layers]
    if not _fits(chain, layers):
        listed = _layer_list({name: layers[name] for name in chain})
        raise PylannError(f"these layers do not fit together: {listed}")
    for before, after in pairwise(chain):
        (parent, start), (sibling, end) = _position(before), _position(after)
        for name in groups:
            if parent == sibling == _position(name)[0] and 0 <= start < _position(name)[1] < end:
                raise UnsupportedModel(f"{name} runs between {before} and {after}, but is left out")
    for name in layers.keys() - set(chain):
        if isinstance(layers[name], Scale) and _is_among(name, chain, list(layers)):
            raise UnsupportedModel(f"the batch normalisation {name} is left out: name it too")
    return steps if len(chain) < len(names) else _with_activations(chain, layers, named=True)


def _is_among(name: str, chain: list[str], stored: list[str]) -> bool:
    """Whether a layer was made between two of the chain's layers, and by the same module."""
    position = stored.index(name)
    return (
        position > 0
        and stored[position - 1] in chain
        and any(_owner(other) == _owner(name) and stored.index(other) > position for other in chain)
    )


def _running_order(layers: Layers, ordered: bool) -> list[str]:
    """The one order that the layers' shapes and names allow."""
    stored = list(layers)
    if not any(isinstance(layer, Linear) for layer in layers.values()):
        raise UnsupportedModel("found no fully connected layer among the tensors")
    if not ordered or stored == sorted(stored):  # Alphabetical order puts 10 before 2.
        stored.sort(key=natural_order)
    families: dict[str, list[str]] = {}
    for name in sorted(stored, key=natural_order):
        families.setdefault(re.sub(r"\d+", "", name), []).append(name)
    numbered = all([n for n in stored if n in family] == family for family in families.values())
    if ordered and numbered and _fits(stored, layers) and _agrees_with_names(stored):
        return stored
    blocks = list(families.values()) if len(families) <= _MAX_FAMILIES else [stored]
    orders = [[name for block in order for name in block] for order in permutations(blocks)]
    orders += [stored] * (stored not in orders and (ordered or _is_one_sequence(stored)))
    orders = [order for order in orders if _fits(order, layers)]
    orders = [order for order in orders if _agrees_with_names(order)] or orders
    if not ordered and _is_one_sequence(stored) and stored in orders:
        return stored
    if len(orders) != 1 or (not ordered and len(families) > _MAX_FAMILIES):
        problem = "could run in several orders" if orders else "do not form one chain"
        raise UnsupportedModel(f"the layers {_layer_list(layers)} {problem}: {_ASK}")
    return orders[0]


def _with_activations(chain: list[str], layers: Layers, named: bool = False) -> list[Step]:
    """Put an activation between each two Linear layers, where a Sequential's numbers leave room."""
    linear = [i for i, name in enumerate(chain) if isinstance(layers[name], Linear)]
    touching = [_touch(before, after) for before, after in pairwise(chain)]
    sequentials = {  # Numbers without gaps are a ModuleList's.
        _owner(before)
        for before, after in pairwise(chain)
        if _position(before)[0] == _position(after)[0] is not None and not _touch(before, after)
    }
    owners = Counter(_owner(chain[i]) for i in linear)
    parts = sequentials | {owner for owner, count in owners.items() if owner and count > 1}
    places = set()
    for start, end in pairwise(linear):
        room = [i for i in range(start, end) if not touching[i]]
        if end - start > 1 and len(room) != 1:
            raise PylannError(
                f"the tensors do not say whether {chain[start + 1]} comes before or after the "
                f"activation: {_ASK}, activations too, as in {chain[start]},{chain[start + 1]},"
                f"tanh,{chain[end]}"
            )
        here, there = _owner(chain[start]), _owner(chain[end])
        # An encoder may end without an activation, and so may a layer that another one touches.
        parts_meet = here != there and {here, there} <= parts
        if not named and (parts_meet or (here in sequentials and not room)):
            raise PylannError(
                f"the tensors do not say whether an activation lies between {chain[start]} and "
                f"{chain[end]}: {_ASK}, activations too"
            )
        places.add(room[0] if room else start)
    steps: list[Step] = []
    for position, name in enumerate(chain):
        steps.append(layer := layers[name])
        if isinstance(layer, Scale):
            steps[-1] = replace(layer, name=f"{layer.name}, with torch's default eps")
        steps += [replace(_ACTIVATION)] * (position in places)
    return steps


def _owner(name: str) -> str:
    """The module that holds a layer."""
    return name.rpartition(".")[0]


def _position(name: str) -> tuple[str | None, int]:
    """A layer's container and its number there, as in ("net.", 2)."""
    match = re.fullmatch(r"(.*\.|)([0-9]{1,9})", name)
    return (match[1], int(match[2])) if match else (None, -1)


def _touch(before: str, after: str) -> bool:
    parent, number = _position(before)
    return parent is not None and _position(after) == (parent, number + 1)


def _is_one_sequence(names: list[str]) -> bool:
    return len({re.split(r"\d", name)[0] for name in names}) == 1


def natural_order(name: str) -> list[Any]:
    """A sort key by which 10 comes after 9."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _agrees_with_names(order: list[str]) -> bool:
    """Whether layers that are called input or output, or the like, come first and last."""
    ranks = [bool(_LAST.search(name.lower())) - bool(_FIRST.search(name.lower())) for name in order]
    return ranks == sorted(ranks)


def _widths(layer: Linear | Scale) -> tuple[int, ...]:
    return layer.weight.shape[::-1] if isinstance(layer, Linear) else (layer.scale.size,) * 2


def _fits(order: list[str], layers: Layers) -> bool:
    return all(_widths(layers[a])[1] == _widths(layers[b])[0] for a, b in pairwise(order))


def _shortened(items: list[str]) -> str:
    return ", ".join(items[:12]) + (f" and {len(items) - 12} more" if len(items) > 12 else "")


def _layer_list(layers: Layers) -> str:
    sizes = ["{} ({} to {})".format(name, *_widths(layer)) for name, layer in layers.items()]
    return _shortened(sizes) or "none"


def _tensor_list(names: list[str], groups: Mapping[str, Any]) -> str:
    return _shortened(
        [
            f"{name}{name and '.'}{part} {list(np.shape(tensor))}"
            for name in names
            for part, tensor in groups[name].items()
        ]
    )
