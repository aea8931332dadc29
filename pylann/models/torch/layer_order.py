"""In what order a state dict's layers run, from their shapes and names or from the user's list."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise, permutations
from typing import Any

import numpy as np

from pylann.activations import activation_named
from pylann.errors import PylannError, UnsupportedModel
from pylann.models.operations import Activate, Linear, Operation, Scale
from pylann.models.torch.state_dicts import ASK, OTHER_WAYS, Layers, layer_list, widths_of, words
from pylann.wording import shortened

_FIRST = re.compile(r"(?<![a-z])(in|input|first|enc|encoder)(?![a-z])")
_LAST = re.compile(r"(?<![a-z])(out|output|last|final|head|classifier|dec|decoder)(?![a-z])")
_MAX_FAMILIES = 6  # Every order of these is tried.
# What people call a layer, or a list of layers, that has no role of its own.
_PLAIN = re.compile(
    r"[a-hlw]|(( |^)(fc\w*|lin\w*|dense|affine|layers?|hid\w*|mid\w*|net|mlp|seq\w*|[hlw]|\d+"
    r"|in|input|first|enc|encoder|dec|decoder))+"
)


def named_order(
    names: Sequence[str], layers: Layers, groups: Mapping[str, Any]
) -> tuple[list[str], list[list[Operation]]]:
    """The layers among `names`, and the activations that stand before, between and after them."""
    chain: list[str] = []
    gaps: list[list[Operation]] = [[]]
    for name in names:
        if name in layers:
            chain.append(name)
            gaps.append([])
        elif name in groups:
            parts = [
                f"{name}{name and '.'}{k} {list(np.shape(t))}" for k, t in groups[name].items()
            ]
            raise UnsupportedModel(f"{shortened(parts)} is no fully connected layer: {OTHER_WAYS}")
        else:
            try:
                gaps[-1].append(Activate(activation_named(name).name))
            except PylannError:
                raise PylannError(
                    f"there is no layer {name!r} among {layer_list(layers)}"
                ) from None
    if not chain:
        raise PylannError(f"layers= (--layers) names none of the layers {layer_list(layers)}")
    if not _fits(chain, layers):
        given = layer_list({name: layers[name] for name in chain})
        raise PylannError(
            f"these layers do not fit together: {given}. If they branch, {OTHER_WAYS}"
        )
    for before, after in pairwise(chain):
        (parent, start), (sibling, end) = _position(before), _position(after)
        if parent is None or parent != sibling:
            continue
        for name in groups:
            number = _position(name.removeprefix(parent).partition(".")[0])[1]
            if name.startswith(parent) and start < number < end:
                raise UnsupportedModel(
                    f"{name} runs between {before} and {after}, but is left out: name it too, "
                    f"or {OTHER_WAYS}"
                )
    for name in layers.keys() - set(chain):
        if isinstance(layers[name], Scale) and _is_among(name, chain, list(layers)):
            raise UnsupportedModel(
                f"the batch normalisation {name} is left out: name it too, or {OTHER_WAYS}"
            )
    return chain, gaps


def possible_branches(order: list[str], layers: Layers) -> list[str]:
    """The parts that may be residual blocks, or heads that take the same input as the next part.

    Shapes cannot show either in a part that keeps its input's width, so its name must be plain.
    """
    inside: dict[str, list[str]] = {}
    linear = [name for name in order if isinstance(layers[name], Linear)]
    for name in linear:
        parts = name.split(".")
        for end in range(1, len(parts) + 1):
            inside.setdefault(".".join(parts[:end]), []).append(name)
    found = []
    for module, names in inside.items():
        key, is_entry = words(module.rpartition(".")[2]), _position(module)[0] is not None
        keeps_width = widths_of(layers[names[0]])[0] == widths_of(layers[names[-1]])[1]
        is_part = names != linear[-1:] if module in layers else is_entry or names != linear
        # Only a class of the user's own gives names, not numbers, to its parts.
        is_block = module not in layers and not names[0][len(module) + 1 :][:1].isdigit()
        # Numbers such as those of fc21 and fc22 count branches, not layers.
        counts = is_entry or all(int(n) <= 10 + len(linear) for n in re.findall(r"\d{1,9}", key))
        is_plain = _PLAIN.fullmatch(key) and counts and not is_block
        if keeps_width and is_part and not is_plain:
            found.append(module)
    return [name for name in found if _owner(name) not in found]


def _is_among(name: str, chain: list[str], stored: list[str]) -> bool:
    """Whether a layer was made between two of the chain's layers, and by the same module."""
    position = stored.index(name)
    return (
        position > 0
        and stored[position - 1] in chain
        and any(_owner(other) == _owner(name) and stored.index(other) > position for other in chain)
    )


def running_order(layers: Layers, ordered: bool) -> list[str]:
    """The one order that the layers' shapes and names allow."""
    stored = list(layers)
    if not any(isinstance(layer, Linear) for layer in layers.values()):
        raise UnsupportedModel(f"found no fully connected layer among the tensors: {OTHER_WAYS}")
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
    if stored not in orders and (ordered or _is_one_sequence(stored)):
        orders.append(stored)
    orders = [order for order in orders if _fits(order, layers)]
    orders = [order for order in orders if _agrees_with_names(order)] or orders
    if not ordered and _is_one_sequence(stored) and stored in orders:
        return stored
    if len(orders) != 1 or (not ordered and len(families) > _MAX_FAMILIES):
        problem = "could run in several orders" if orders else "do not form one chain"
        raise UnsupportedModel(f"the layers {layer_list(layers)} {problem}: {ASK}, or {OTHER_WAYS}")
    return orders[0]


def activation_place(
    chain: list[str], linear: list[int], start: int, end: int, named: bool, parts_meet: bool
) -> int:
    """Which layer the activation follows, between the Linear layers at `start` and `end`.

    `linear` has the places of all Linear layers. `named` says that the user gave the chain, and
    `parts_meet` that the two are known to lie in different parts, such as encoder and decoder.
    """
    room = [i for i in range(start, end) if not _touch(chain[i], chain[i + 1])]
    if end - start > 1 and len(room) != 1:
        raise PylannError(
            f"the tensors do not say whether {chain[start + 1]} comes before or after the "
            f"activation: {ASK}, activations too, as in {chain[start]},{chain[start + 1]},"
            f"tanh,{chain[end]}; or {OTHER_WAYS}"
        )
    sequentials = {  # Numbers without gaps are a ModuleList's.
        _owner(before)
        for before, after in pairwise(chain)
        if _position(before)[0] == _position(after)[0] is not None and not _touch(before, after)
    }
    owners = Counter(_owner(chain[i]) for i in linear)
    parts = sequentials | {owner for owner, count in owners.items() if owner and count > 1}
    here, there = _owner(chain[start]), _owner(chain[end])
    # An encoder may end without an activation, and so may a layer that another one touches.
    parts_meet = parts_meet or (here != there and {here, there} <= parts)
    if not named and (parts_meet or (here in sequentials and not room)):
        raise PylannError(
            f"the tensors do not say whether an activation lies between {chain[start]} and "
            f"{chain[end]}: {ASK}, activations too; or {OTHER_WAYS}"
        )
    return room[0] if room else start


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


def _fits(order: list[str], layers: Layers) -> bool:
    return all(widths_of(layers[a])[1] == widths_of(layers[b])[0] for a, b in pairwise(order))
