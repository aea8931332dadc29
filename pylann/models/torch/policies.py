"""A Stable-Baselines3 .zip. Beside each pickled setting it has a text, and only that is read."""

import json
import re
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pylann.errors import PylannError, UnsupportedModel
from pylann.limits import require_tensors_within
from pylann.models.file_formats import file_format
from pylann.models.operations import (
    Activate,
    Argument,
    Bound,
    Chain,
    Operation,
    Other,
    Scale,
    Unnamed,
    read_activation,
)
from pylann.models.torch.layer_order import named_order, natural_order
from pylann.models.torch.pickles import load
from pylann.models.torch.state_dicts import grouped, is_within, read_layer, widths_of
from pylann.wording import shortened


class _Policy(NamedTuple):
    """A policy class: its default activation, and its actor's modules in the order they run."""

    activation: str
    actor: tuple[str, ...]
    squashes: bool = False


_ON_POLICY = _Policy("Tanh", ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"))
_POLICIES = {
    "ActorCriticPolicy": _ON_POLICY,
    "MaskableActorCriticPolicy": _ON_POLICY,
    "SACPolicy": _Policy("ReLU", ("actor.latent_pi", "actor.mu"), squashes=True),
    "TD3Policy": _Policy("ReLU", ("actor.mu",), squashes=True),
    "DQNPolicy": _Policy("ReLU", ("q_net.q_net",)),
}
# What else a policy may hold, by the start of its modules' names.
_OTHER_PARTS = {
    "the critic": ("mlp_extractor.value_net.", "value_net.", "critic.qf", "critic_target.qf"),
    "the target network": ("actor_target.mu.", "q_net_target.q_net."),
    "the actions' spread": ("log_std", "actor.log_std"),
}
_KNOWN_SETTINGS = {
    *("activation_fn", "squash_output", "clip_mean", "normalize_images", "net_arch", "n_critics"),
    *("use_sde", "use_expln", "full_std", "log_std_init", "ortho_init", "share_features_extractor"),
    *("optimizer_class", "optimizer_kwargs", ":type:", ":serialized:"),
}


def read_policy(path: str, layers: Sequence[str] | None) -> Chain:
    """The actor of an MlpPolicy, or the chain that `layers` names."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        data = json.loads(archive.read("data"))
        settings = data.get("policy_kwargs") or {}
        policy = _policy(data["policy_class"], settings)
        _require_plain_observations(data["observation_space"], settings)
        weights = archive.extract("policy.pth", folder)
        if file_format(weights) != "torch":
            raise PylannError("its policy.pth is no torch file")
        state = load(weights)
    require_tensors_within([tensor.shape for tensor in state.values()])
    groups = grouped(state)
    found = {name: layer for name in groups if (layer := read_layer(name, groups[name]))}
    actor = [
        name
        for module in policy.actor
        for name in sorted(found, key=natural_order)
        if is_within(name, module)
    ]
    others = tuple(start for starts in _OTHER_PARTS.values() for start in starts)
    unknown = [k for k in state if k.rpartition(".")[0] not in actor and not k.startswith(others)]
    if unknown:
        _refuse(f"holds {shortened(unknown)}")
    order, stated = named_order(layers or actor, found, groups)
    if any(stated):
        raise PylannError("a policy names its own activation: give only layers in layers=")
    ops: list[Operation] = [found[order[0]]]
    for name in order[1:]:
        ops += [*_activation(settings.get("activation_fn"), policy), found[name]]
    if order[-1] == actor[-1]:
        ops += _head(data, settings, policy)

    unused = [key for key in state if key.rpartition(".")[0] not in order]
    parts = {"the actor": tuple(f"{name}." for name in actor), **_OTHER_PARTS}
    return Chain(
        ops,
        [Argument("observation", widths_of(found[order[0]])[:1], "float32")],
        left_out=[part for part in parts if any(key.startswith(parts[part]) for key in unused)],
        assumed=["the rows are as the policy saw them, after any VecNormalize"],
    )


def _refuse(finding: str) -> NoReturn:
    raise UnsupportedModel(
        f"the policy {finding}, and a .zip is read only for the MlpPolicy of PPO, A2C, SAC, TD3, "
        "DDPG or DQN: load it with Stable-Baselines3, and pass the live policy's actor, as a "
        "module from observations to logits or mean actions"
    )


def _policy(described: Mapping[str, Any], settings: Mapping[str, Any]) -> _Policy:
    """The class shows in the names of its methods."""
    method = re.match(r"<function (\w+)\.__init__ ", described.get("__init__", ""))
    package = described.get("__module__", "").partition(".")[0]
    if not method or package not in ("stable_baselines3", "sb3_contrib"):
        _refuse("has a class of your own")
    if method[1] not in _POLICIES:
        _refuse(f"has the class {method[1]}")
    if unknown := settings.keys() - _KNOWN_SETTINGS:
        _refuse(f"sets {shortened(sorted(unknown))}")
    return _POLICIES[method[1]]


def _kind(space: Mapping[str, Any]) -> str:
    return str(space[":type:"]).rpartition(".")[2].rstrip("'>")


def _require_plain_observations(space: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    if _kind(space) != "Box":
        _refuse(f"encodes its {_kind(space)} observations")
    axes = len(re.findall(r"\d+", str(space.get("_shape", space.get("shape")))))
    if axes == 3 and (space.get("dtype") == "uint8" or not _is_on(settings, "normalize_images", 1)):
        _refuse("takes images, which it may scale and transpose")


def _is_on(settings: Mapping[str, Any], name: str, default: int = 0) -> bool:
    """A setting is its own value, or a text of it if any other had to be pickled."""
    return str(settings.get(name, default)) in ("True", "1")


def _activation(text: str | None, policy: _Policy) -> list[Operation]:
    own = re.fullmatch(r"<class 'torch\.nn\.modules\.activation\.(\w+)'>", text or "")
    name = own[1] if own else "" if text else policy.activation
    return read_activation("torch", name, {}) or [
        Unnamed("activation", f"the policy's activation is {text}, which is never run")
    ]


def _head(data: Mapping[str, Any], settings: Mapping[str, Any], policy: _Policy) -> list[Operation]:
    """What leads to the probabilities of discrete actions, or to the deterministic action."""
    space = data["action_space"]
    if _kind(space) != "Box":
        heads: dict[str, Operation] = {
            "Discrete": Other("softmax"),
            "MultiBinary": Activate("sigmoid"),
        }
        head = heads.get(_kind(space), Other("a softmax for each action"))
        return [head] if policy is _ON_POLICY else []
    if "..." in space["low"]:  # NumPy shortens the text of a long array.
        return [Other("the actions' bounds")]
    low, high = (
        np.array(re.sub(r"[][,]", " ", space[end]).split(), space["dtype"]).astype(float)
        for end in ("low", "high")
    )
    if not (policy.squashes or _is_on(settings, "squash_output")):
        return [Bound("maximum", limits=low), Bound("minimum", limits=high)]
    ops: list[Operation] = []
    limit = float(settings.get("clip_mean", 2.0))
    if policy is _POLICIES["SACPolicy"] and _is_on(settings, "use_sde") and limit > 0:
        ops.append(Activate(f"hardtanh({-limit}, {limit})"))
    scale = Scale((high - low) / 2, (high + low) / 2, "the actions' bounds")
    return [*ops, Activate("tanh"), scale]
