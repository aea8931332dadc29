"""Files of torch.save and safetensors. All that one holds is used, left out or refused."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pylann.errors import UnsupportedModel, import_extra
from pylann.limits import MAX_NODES, require_tensors_within, require_within
from pylann.models.folding import cannot_read
from pylann.models.operations import Chain, Linear, Operation, Other, Unnamed
from pylann.models.torch.checkpoints import (
    Contents,
    contents_of,
    could_change_the_network,
    described,
    is_record,
    is_spare,
)
from pylann.models.torch.layer_order import (
    activation_place,
    named_order,
    possible_branches,
    running_order,
)
from pylann.models.torch.named_activations import (
    activations_in,
    contradiction,
    require_named_activations,
)
from pylann.models.torch.pickles import is_module, is_tensor
from pylann.models.torch.saved_modules import (
    Run,
    SavedModules,
    is_users_own,
    kind_of,
    module_name,
    settings_of,
    users_hook,
)
from pylann.models.torch.state_dicts import (
    ASK,
    OTHER_WAYS,
    RESIDUAL,
    Layers,
    any_word,
    assumed_defaults,
    grouped,
    is_within,
    layer_list,
    owner_and_part,
    read_layer,
    widths_of,
    words,
)
from pylann.wording import shortened

_EPS_KEY = any_word(r"(bn|batch ?norm) eps(ilon)?")


def read_safetensors(path: str, activation: Any, layers: Sequence[str] | None) -> Chain:
    """The operations of a state dict in safetensors, a format that keeps no order."""
    safe_open = import_extra("safetensors", "torch", "reading safetensors").safe_open
    with safe_open(path, "numpy") as file:
        names = file.keys()
        require_tensors_within([file.get_slice(name).get_shape() for name in names])
        needs_torch = any(file.get_slice(name).get_dtype() == "BF16" for name in names)
    if needs_torch:
        import_extra("torch", "torch", "reading bfloat16")
    with safe_open(path, "pt" if needs_torch else "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in names}
        metadata = file.metadata() or {}
    found = contents_of({"state_dict": tensors, **({"metadata": metadata} if metadata else {})})
    return _chain(found, activation, layers or (), ordered=False)


def read_checkpoint(
    saved: Any, activation: Any, layers: Sequence[str] | None, ordered: bool = True
) -> Chain:
    """The chain of a state dict, a checkpoint around one, or a whole module."""
    return _chain(contents_of(saved), activation, layers or (), ordered)


def _chain(found: Contents, activation: Any, names: Sequence[str], ordered: bool) -> Chain:
    """`ordered` says that the tensors are in the order in which the model made them."""
    tensors = {name: value for name, value in found.values.items() if is_tensor(value)}
    if not tensors:
        raise UnsupportedModel("found no weights: save the model's state_dict()")
    counted = [name for name in tensors if not is_record(name) or name in found.weights]
    require_tensors_within([np.shape(tensors[name]) for name in counted])
    groups = grouped(tensors)
    settings = _settings(found, groups)
    layers = {n: layer for n in groups if (layer := read_layer(n, groups[n], **settings[n]))}
    names = [module_name(name) for name in names]
    saved = SavedModules(found.values, layers, names)
    require_within(len(saved.modules), MAX_NODES, "layers")
    if names:
        order, stated = named_order(names, layers, groups)
    else:
        order, stated = _unnamed_order(found, layers, saved, ordered), None
    holders = [n for n in saved.opaque if any(is_within(layer, n) for layer in order)]
    holders = [n for n in holders if is_users_own(saved.modules[n])] or holders
    classes = [saved.opaque[name] for name in holders]
    whole = not classes and order[0] in saved.runs and {*order} <= {*saved.runs[order[0]].layers}

    gaps = _shown_gaps(order, saved, layers)
    if not whole and order[0] in saved.runs and activation is None and not names:
        raise UnsupportedModel(
            f"the file does not hold the forward of {shortened(classes) or 'its modules'}. If "
            "that only runs the layers in a row, say so by naming the activation, as in "
            f'activation="tanh" (--activation tanh), or the layers {layer_list(layers)} with '
            f"layers= (--layers). If not, {OTHER_WAYS}"
        )
    if stated:
        _add_stated(gaps, stated, order, saved, whole)
    if not whole and not (stated and any(stated[1:-1])):
        _add_unnamed(gaps, order, layers, saved, bool(names))
    ops = gaps[0] + [s for n, gap in zip(order, gaps[1:], strict=True) for s in (layers[n], *gap)]
    used = require_named_activations(found, saved, gaps, activation, bool(names), whole)

    assumed = [f"{kind} is a plain chain" for kind in dict.fromkeys(classes)]
    if not whole and not classes and len(order) > 1:
        assumed.append("the layers are a plain chain")
    assumed += dict.fromkeys(x for n in order for x in assumed_defaults(groups[n], **settings[n]))
    return Chain(ops, left_out=_left_out(found, saved, {*order, *used}), assumed=assumed)


def _settings(found: Contents, groups: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """For each layer, what its module or the hyperparameters say that its tensors do not."""
    modules = {module_name(n): value for n, value in found.values.items() if is_module(value)}
    given = [v for n, v in found.values.items() if isinstance(v, float) and _is_eps(n)]
    shared = {"eps": given[0]} if len(set(given)) == 1 else {}
    return {name: shared | settings_of(modules.get(name)) for name in groups}


def _is_eps(name: str) -> bool:
    return bool(_EPS_KEY.search(words(name)))


def _unnamed_order(
    found: Contents, layers: Layers, saved: SavedModules, ordered: bool
) -> list[str]:
    """The order of the layers, if they explain all that could be part of the network."""
    spare = {name for name in found.beside if is_spare(name, found)}
    beside = {owner_and_part(name)[0] for name in found.beside if is_tensor(found.values[name])}
    own = {name: layer for name, layer in layers.items() if name not in beside}
    for run in {id(run): run for name, run in saved.runs.items() if name in own}.values():
        _require_known([op for gap in run.gaps[:-1] for op in gap], run.gaps[-1])

    unexplained = [
        f"{kind_of(saved.modules[name])} in {name}"
        for name, ops in saved.loose.items()
        if any(isinstance(op, Other) and "softmax" not in op.name for op in ops)
        and name not in spare
        and not is_record(name, saved.modules[name])
    ]
    for name, kind in saved.opaque.items():  # The user's word covers a class around all layers.
        inside = [is_within(layer, name) for layer in own]
        is_block = is_users_own(saved.modules[name]) and any(inside) and not all(inside)
        if is_block or (any(inside) and RESIDUAL.search(words(kind))):
            unexplained.append(f"{kind}{name and ' in '}{name}")
    widths = {width for layer in own.values() for width in widths_of(layer)}
    for name, value in found.values.items():
        if is_tensor(value) and owner_and_part(name)[0] in layers:
            if name in found.beside and name not in spare:
                unexplained.append(described(name, value))
        elif could_change_the_network(name, found, widths):
            unexplained.append(described(name, value))
    if unexplained:
        raise UnsupportedModel(
            f"no chain of fully connected layers explains {shortened(unexplained)}. If the model "
            f"uses them, {OTHER_WAYS}. If it is a plain chain, {ASK}; it has {layer_list(layers)}"
        )
    first = saved.runs.get(next(iter(own), ""))
    if first and first.layers == list(own) and (first.shows_activations or not saved.opaque):
        return first.layers
    named = [name for name in own if RESIDUAL.search(words(name))]
    order = [] if named else running_order(own, ordered)
    if blocks := named or possible_branches(order, own):
        raise UnsupportedModel(
            f"{shortened(blocks)} may be residual blocks or branches, which no file shows: "
            f"{OTHER_WAYS}. If it is a plain chain of {layer_list(own)}, {ASK}"
        )
    return order


def _require_known(body: Sequence[Operation], head: Sequence[Operation]) -> None:
    """Refuse a module that is known to run, unless pylann reads it or it can be a head."""
    needed = [op for op in head if isinstance(op, Other) and not op.may_be_head]
    for op in [*body, *needed]:
        if isinstance(op, Other):
            raise cannot_read(op.name, op.where, f" from a file: {OTHER_WAYS}")


def _shown_gaps(order: list[str], saved: SavedModules, layers: Layers) -> list[list[Operation]]:
    """The operations that the file's modules put before, between and after the layers."""
    for name, module in saved.modules.items():
        inside = [layer for layer in layers if is_within(layer, name)]
        runs = not {*inside}.isdisjoint(order) if inside else not is_record(name, module)
        if runs and (hook := users_hook(module)):
            raise UnsupportedModel(
                f"{hook} of {name or 'the model'} is code, which is never run: {OTHER_WAYS}"
            )
    gaps: list[list[Operation]] = [[] for _ in range(len(order) + 1)]
    for position, name in enumerate(order):
        if name in saved.modules and name not in saved.runs:
            holder = next((outer for outer in saved.between if is_within(name, outer)), name)
            _require_known([Other(kind_of(saved.modules[holder]), holder)], [])
        run = saved.runs.get(name) or Run([name], [[], []])
        index = run.layers.index(name)
        gaps[position] += run.gaps[0] if index == 0 else []
        gaps[position + 1] += run.gaps[index + 1]
        neighbours = [(run.layers[index + 1 : index + 2], order[position + 1 : position + 2])]
        neighbours.append((run.layers[:index][-1:], order[:position][-1:]))
        for shown, given in neighbours:
            if shown and given and shown != given:
                raise contradiction(f"runs {shown[0]} next to {name}, not {given[0]}")
    before, after, among = saved.around(order)
    gaps[0], gaps[-1] = before + gaps[0], gaps[-1] + after
    _require_known([op for gap in [*gaps[:-1], among] for op in gap], gaps[-1])
    return gaps


def _is_shown(before: str, after: str, saved: SavedModules) -> bool:
    """Whether the modules show all that runs between two layers."""
    run = saved.runs.get(before)
    return run is not None and run is saved.runs.get(after) and run.shows_activations


def _add_stated(
    gaps: list[list[Operation]],
    stated: list[list[Operation]],
    order: list[str],
    saved: SavedModules,
    whole: bool,
) -> None:
    """Add the activations that stand in `layers=`, where the modules do not say otherwise."""
    for position, (gap, given) in enumerate(zip(gaps, stated, strict=True)):
        inner = 0 < position < len(order)
        if not given and not (inner and any(stated[1:-1])):
            continue
        is_shown = inner and _is_shown(order[position - 1], order[position], saved)
        if not (gap or whole or is_shown):
            gap += given
        elif activations_in(gap) != activations_in(given):
            has, says = (", ".join(activations_in(x)) or "no activation" for x in (gap, given))
            where = f"after {order[position - 1]}" if position else f"before {order[0]}"
            raise contradiction(f"has {has} {where}, where layers= has {says}")


def _add_unnamed(
    gaps: list[list[Operation]], order: list[str], layers: Layers, saved: SavedModules, named: bool
) -> None:
    """Put the user's activation between each two Linear layers where the modules leave it open."""
    linear = [i for i, name in enumerate(order) if isinstance(layers[name], Linear)]
    for start, end in pairwise(linear):
        if any(gaps[start + 1 : end + 1]) or _is_shown(order[start], order[end], saved):
            continue
        runs = (saved.runs.get(order[position]) for position in (start, end))
        parts_meet = any(run and run.shows_activations for run in runs)
        place = activation_place(order, linear, start, end, named, parts_meet)
        gaps[place + 1].append(
            Unnamed("activation", "the file does not show which activation the model uses")
        )


def _left_out(found: Contents, saved: SavedModules, used: set[str]) -> list[str]:
    """One text that names all that the chain does not use."""
    names = []
    for path, value in found.values.items():
        name = module_name(path)
        owner = owner_and_part(path)[0] if is_tensor(value) else name
        if owner in used or (is_module(value) and not saved.loose.get(name)):
            continue
        name = next((outer for outer in saved.loose if outer and is_within(name, outer)), name)
        if name in saved.loose and name.rpartition(".")[2].isdigit():
            name = f"{kind_of(saved.modules[name])} in {name}"
        names.append(found.beside.get(path) or (owner if path in found.weights and owner else name))
    return [shortened(list(dict.fromkeys(names)))] if names else []
