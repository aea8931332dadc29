"""The activations that a checkpoint names without their place, checked against the chain."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from pylann.activations import TABLE, activation_named
from pylann.errors import PylannError, UnsupportedModel
from pylann.models.operations import Activate, Operation, Unnamed
from pylann.models.torch.checkpoints import Contents, is_record
from pylann.models.torch.pickles import class_of, is_module, is_tensor
from pylann.models.torch.saved_modules import SavedModules, kind_of, module_name
from pylann.models.torch.state_dicts import ASK, OTHER_WAYS, any_word, words
from pylann.wording import shortened

_ACTIVATION_KEY = any_word(r"acts?|activ|activations?|actfn|afn|non ?lin\w*|transfer f\w+")
_NOT_HIDDEN = any_word(r"out|output|final|last|head|checkpoint\w*|dim|space|data\w*|task")
# Words that name an activation, whether or not pylann can read it.
_ACTIVATION = re.compile(r"sine|[pr]relu|relu6|hards\w+|\w+shrink|" + "|".join(TABLE))
# What hyperparameters call an activation's parameter.
_PARAMETER_KEYS = {"leaky_relu": r"slope|leak\w*|alpha", "elu": "alpha", "softplus": "beta"}


def require_named_activations(
    found: Contents,
    saved: SavedModules,
    gaps: list[list[Operation]],
    activation: Any,
    named: bool,
    whole: bool,
) -> list[str]:
    """Refuse an activation that the file names and the chain lacks. Gives the names that agree."""
    given = [activation_named(x).name for x in np.ravel(np.array(activation, object)) if x]
    hidden = [op for gap in gaps[:-1] for op in gap]
    for own in activations_in(hidden):
        if given and not whole and own not in given:
            raise contradiction(f"has the activation {own}, not {', '.join(given)}")
    claims = _named_activations(found, saved)
    if not given and any(isinstance(op, Unnamed) for op in hidden):
        return []  # `fold` asks for the activation.
    present = given + activations_in(hidden + gaps[-1])
    if not whole:
        _require_named_parameters(found, present, named)
    agreed = [name for name, claim in claims.items() if any(_means(claim, x) for x in present)]
    others = [f"{claim} in {name}" for name, claim in claims.items() if name not in agreed]
    if others and hidden and not whole and not (named and agreed):
        raise UnsupportedModel(
            f"the file names the activation {shortened(others)}, but the chain has only "
            f"{', '.join(dict.fromkeys(present))}. Give that activation; or, if the model has "
            f"several, also after its last layer, {ASK}, activations too; or {OTHER_WAYS}"
        )
    return agreed


def _require_named_parameters(found: Contents, present: Sequence[str], named: bool) -> None:
    """Refuse a hyperparameter such as negative_slope that no activation of its kind has."""
    for kind, keys in _PARAMETER_KEYS.items():
        own = [a.parameters[0] for a in map(activation_named, present) if a.kind == kind]
        for name, value in found.values.items() if own else ():
            key = words(name.rpartition(".")[2])
            may_be_another = named and "slope" not in key
            is_parameter = type(value) in (int, float) and any_word(keys).search(key)
            if is_parameter and not may_be_another and not np.isclose(own, value).any():
                raise UnsupportedModel(
                    f"the file has {name} = {value}: give the activation as {kind}({value}), or "
                    + ("" if "slope" in key else f"if that is something else, {ASK}; or ")
                    + OTHER_WAYS
                )


def _named_activations(found: Contents, saved: SavedModules) -> dict[str, str]:
    """The activations that modules, functions and hyperparameters name, without their place."""
    claims = {}
    for path, value in found.values.items():
        name = module_name(path)
        key = words(re.sub(r"(\.\d+)+$", "", name).rpartition(".")[2])
        by_key = bool(_ACTIVATION_KEY.search(words(name)))
        if _NOT_HIDDEN.search(key) or is_record(name, value):
            continue
        if is_module(value):
            ops = saved.loose.get(name, [])
            is_activation = by_key or ".activation." in class_of(value)
            if ops and is_activation and "softmax" not in ops[0].name:
                claims[name] = (activations_in(ops) or [ops[0].name])[0]
        elif isinstance(value, str) or not (
            is_tensor(value) or class_of(value).startswith("builtins.")
        ):
            text = value if isinstance(value, str) else kind_of(value)
            if text and (by_key or _canonical(text) or _ACTIVATION.fullmatch(text.lower())):
                claims[name] = text
    return claims


def _canonical(text: str) -> str | None:
    """The name of the activation in a text such as "torch.nn.Tanh()", if it is a known one."""
    text = re.sub(r"^<\w+ '?|'?( at .*| of .*)?>$|\((inplace=\w+)?\)$|\w+=", "", text.strip())
    try:
        return activation_named(re.sub(r"^([A-Za-z_]\w*\.)+", "", text)).name
    except PylannError:
        return None


def _means(claim: str, name: str) -> bool:
    """Whether `claim` can mean the activation `name`. A bare word leaves parameters open."""
    known = _canonical(claim)
    return known == name or ("(" not in claim and known == name.partition("(")[0])


def activations_in(ops: Sequence[Operation]) -> list[str]:
    """The names of the activations among `ops`."""
    return [activation_named(op.name).name for op in ops if isinstance(op, Activate)]


def contradiction(finding: str) -> UnsupportedModel:
    """The error for a file that says otherwise than the user."""
    return UnsupportedModel(f"the file {finding}: give what the file has, or {OTHER_WAYS}")
