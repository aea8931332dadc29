"""What pickled modules show of the order of their layers. Their `forward` is not saved."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from pylann.models.operations import Operation, Other, read_activation
from pylann.models.torch.pickles import attributes_of, class_of, is_module, restored
from pylann.models.torch.state_dicts import is_within, unwrapped

_IN_ORDER = ("Sequential", "DataParallel", "DistributedDataParallel", "OptimizedModule")
_CONTAINERS = ("Module", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
_LAYERS = ("Linear", "BatchNorm1d", "SyncBatchNorm")
_INACTIVE = ("Identity", "Flatten", "Dropout", "AlphaDropout")
_SOFTMAXES = {"Softmax": "softmax", "LogSoftmax": "log_softmax"}


@dataclass
class Run:
    """Layers that are known to run in a row, and the operations before, between and after them."""

    layers: list[str] = field(default_factory=list)
    gaps: list[list[Operation]] = field(default_factory=lambda: [[]])

    @property
    def shows_activations(self) -> bool:
        """Whether the activations are modules here, so that a gap without one has none."""
        return any(self.gaps[1:-1])


class SavedModules:
    """The modules among a checkpoint's values.

    Attributes:
        modules: each by its name.
        runs: for each layer, the run that it is part of.
        loose: the operations of the modules whose place is not known, by name.
        between: the other modules in runs, each with its run and its operations.
        opaque: the modules that hold layers, and whose `forward` only the user knows.
    """

    def __init__(
        self, values: Mapping[str, Any], layers: Collection[str], named: Collection[str]
    ) -> None:
        self.modules = {module_name(n): value for n, value in values.items() if is_module(value)}
        self.runs: dict[str, Run] = {}
        self.loose: dict[str, list[Operation]] = {}
        self.between: dict[str, tuple[Run, list[Operation]]] = {}
        self.opaque: dict[str, str] = {}
        self._layers, self._named = layers, named
        self._visited: set[str] = set()
        for name, value in values.items():
            if is_module(value) and name not in self._visited:
                self._add(name, value, None)
        # Between two blocks of the user's own, a module has no layer next to it.
        self.loose |= {name: ops for name, (run, ops) in self.between.items() if not run.layers}

    def _add(self, path: str, module: Any, run: Run | None) -> Run | None:
        """Add a module to `run`, if it is in one. Gives the run that the next module joins."""
        self._visited.add(path)
        name, kind, own = module_name(path), kind_of(module), is_users_own(module)
        children = {
            f"{path}{path and '.'}{key}": restored(child)
            for key, child in attributes_of(module)["_modules"].items()
            if child is not None
        }
        in_order = not own and kind in _IN_ORDER
        inside = [is_within(layer, name) for layer in self._layers]
        holds, is_named = any(inside), any(is_within(layer, name) for layer in self._named)
        # In a run, a user's class is opened only if it is the whole chain, or `layers=` leads in.
        opened = holds and (run is None or is_named or (all(inside) and bool(children)))
        if (own and opened) or (not own and kind in _CONTAINERS):
            self.opaque[name] = kind
        if name in self._layers and not in_order and (opened if own else kind in _LAYERS):
            run = run or Run()
            run.layers.append(name)
            run.gaps.append([])
            self.runs[name] = run
        elif (in_order and (holds or run)) or (name in self.opaque and _alternates(children)):
            run = run or Run()
            for child_path, child in children.items():
                run = self._add(child_path, child, run) or Run()
        elif in_order or name in self.opaque:
            for child_path, child in children.items():
                self._add(child_path, child, None)
            return None
        else:
            ops = _operations(name, module, may_be_head=not own)
            if run is None:
                self.loose[name] = ops
            else:
                run.gaps[-1] += ops
                self.between[name] = run, ops
                self._skip(path, module)
        return run

    def around(self, order: Sequence[str]) -> tuple[list[Operation], ...]:
        """Take from `loose` what a Sequential runs before and after the blocks that hold `order`.

        The last list has what runs between them, other than activations.
        """
        places = {name: place for place, name in enumerate(self.modules)}
        chain = [places[name] for name in order if name in places]
        before, after, among = list[Operation](), list[Operation](), list[Operation]()
        for name in [name for name in self.between if name in self.loose]:
            if not any(is_within(layer, self._sequence_of(name)) for layer in order) or not chain:
                continue
            if min(chain) < places[name] < max(chain):
                among += [op for op in self.loose[name] if isinstance(op, Other)]
            else:
                (before if places[name] < min(chain) else after).extend(self.loose.pop(name))
        return before, after, among

    def _sequence_of(self, name: str) -> str:
        """The outermost module that is known to run `name` as one of a sequence."""
        while name and kind_of(self.modules.get(name.rpartition(".")[0])) in _IN_ORDER:
            name = name.rpartition(".")[0]
        return name

    def _skip(self, path: str, module: Any) -> None:
        self._visited.add(path)
        for key, child in attributes_of(restored(module)).get("_modules", {}).items():
            self._skip(f"{path}.{key}", child)


def module_name(path: str) -> str:
    """A module's name, without the wrappers around it."""
    return unwrapped(f"{path}.")[:-1]


def kind_of(module: Any) -> str:
    """The short name of a module's class."""
    return class_of(module).rpartition(".")[2]


def is_users_own(module: Any) -> bool:
    """Whether a module's class is none of torch's."""
    return not class_of(module).startswith(("torch.nn.", "torch._dynamo."))


def settings_of(module: Any) -> dict[str, Any]:
    """What a layer's module says and its tensors do not, as keywords for `read_layer`."""
    state = attributes_of(module)
    settings = {"eps": restored(state["eps"])} if "eps" in state else {}
    for hook in state.get("_forward_pre_hooks", {}).values():
        if class_of(hook).endswith(".SpectralNorm"):
            settings["dim"] = attributes_of(hook)["dim"]
    return settings


def users_hook(module: Any) -> str | None:
    """Code of the user's own that runs with a module: a hook, or a replaced `forward`."""
    state = attributes_of(module)
    for table in ("_forward_pre_hooks", "_forward_hooks"):
        for hook in state.get(table, {}).values():
            if not class_of(hook).startswith("torch.nn.utils."):
                return f"the hook {kind_of(hook)}"
    return (
        "the replaced forward"
        if "forward" in state and kind_of(module) != "OptimizedModule"
        else None
    )


def _operations(name: str, module: Any, may_be_head: bool) -> list[Operation]:
    kind, state = kind_of(module), attributes_of(module)
    if not is_users_own(module):
        settings = {key: restored(value) for key, value in state.items()}
        if (activation := read_activation("torch", kind, settings)) or kind in _INACTIVE:
            return activation
        if kind in _SOFTMAXES:
            return [Other(_SOFTMAXES[kind] + (" over rows" if settings["dim"] == 0 else ""))]
        if kind == "Softplus":
            return [Other("a cut-off softplus")]
    has_weights = any(p is not None for p in state.get("_parameters", {}).values())
    return [Other(kind, name, may_be_head and not has_weights)]


def _alternates(children: Mapping[str, Any]) -> bool:
    """Whether numbered modules have something between each two Linear layers, as a chain has."""
    kinds = [kind_of(child) for child in children.values()]
    kinds = [kind for kind in kinds if "Dropout" not in kind and "BatchNorm" not in kind]
    numbered = all(name.rpartition(".")[2].isdigit() for name in children)
    return numbered and "Linear" in kinds and ("Linear", "Linear") not in pairwise(kinds)
