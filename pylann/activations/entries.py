"""What an entry in the table of activations holds, and how one is found by its name."""

import math
import pickle
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from pylann.errors import PylannError, UnsupportedModel

Curve = Callable[[Any], Any]

OWN = "own curve"

_SYNTAX = re.compile(r"([\w-]+)\s*(?:\((.*)\))?")


@dataclass(frozen=True, eq=False, repr=False)
class Activation:
    """A function φ, with what the LANN method needs to know of it. Equal functions compare equal.

    Attributes:
        function: φ, for an array or tensor of at least one dimension. It keeps the type of float.
        slope: φ′, from the left where there is a kink.
        inflections: where the curvature changes sign, apart from 0: nowhere, or once on each side.
            None if there are more, or they are not known. Its grid then comes from the data.
        kinks: the breakpoints of a φ that is piecewise linear already; None for a curve.
        squash: s, such that tanh(s·z) is the bounded curve whose output range is cut into cells.
        output_range: set where φ is that curve, stretched onto this range.
        kind, parameters: the entry in the table, and its arguments. For an own curve, which
            has no entry, `kind` is its whole name.
        fingerprint: an own curve's values at some fixed points.
        period: set for a wave whose inflections are the multiples of half of this.
    """

    function: Curve
    slope: Curve
    inflections: tuple[float, ...] | None = ()
    kinks: tuple[float, ...] | None = None
    squash: float = 0.5
    output_range: tuple[float, float] | None = None
    kind: str = ""
    parameters: tuple[float, ...] = ()
    fingerprint: tuple[float, ...] = ()
    period: float | None = None

    @property
    def is_own(self) -> bool:
        """Whether it is a user's own curve, and not in the table."""
        return self.kind.startswith(OWN)

    @property
    def name(self) -> str:
        """Such as "tanh" or "leaky_relu(0.2)". Default parameters are left out."""
        if self.is_own or self.parameters == TABLE[self.kind].defaults:
            return self.kind
        return f"{self.kind}({', '.join(map(repr, self.parameters))})"

    def __repr__(self) -> str:
        return f"Activation({self.name!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Activation):
            return NotImplemented
        if self.fingerprint and other.fingerprint:
            return np.allclose(self.fingerprint, other.fingerprint, 1e-9, 1e-12, equal_nan=True)
        return (self.name, self.fingerprint) == (other.name, other.fingerprint)

    def __hash__(self) -> int:
        # Two spellings of one own curve differ in name and in rounding.
        return hash(OWN if self.is_own else (self.kind, self.parameters))

    def __deepcopy__(self, memo: Any) -> "Activation":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_own:
            return activation_named, (self.name,)
        fields = vars(self)
        try:
            pickle.dumps(self.function)
        except Exception:  # A function's own pickling may raise anything.
            fields = fields | dict.fromkeys(("function", "slope"), partial(_missing, self.name))
        return Activation, tuple(fields.values())


class Scaled(NamedTuple):
    """A named activation between two maps z·scale + shift, which fold into the layers around it."""

    name: str
    before: tuple[float, float] = (1.0, 0.0)
    after: tuple[float, float] = (1.0, 0.0)


class Spelling:
    """What a library calls an activation.

    Args:
        name: the library's name for it.
        when: whether the library's arguments mean this entry, where the name alone does not say.
        defaults: for each of the entry's parameters, the library's name for it and its default.
    """

    def __init__(
        self, name: str, when: Callable[[Mapping[str, Any]], bool] | None = None, **defaults: float
    ) -> None:
        self.name, self.when, self.defaults = name, when, defaults


@dataclass(frozen=True)
class Entry:
    """An activation, with the ways to read and write it.

    Attributes:
        make: from the parameters, which all have defaults, to an `Activation` or a `Scaled`.
        torch: classes of torch.nn and operators of ATen. Case and underscores do not count.
        onnx: ONNX operators.
        keras: names for `activation=`, and classes of keras.ops.
        aliases: other names that a user may give.
        guess: the parameters that a formula's values at 0, 1, -1, +∞ and -∞ imply.
        to_torch: from torch.nn and the parameters to a module, if `torch[0]` will not do.
        to_onnx: from the export's graph, its input and the parameters to its output, if
            `onnx[0]` will not do in opset 13.
    """

    make: Callable[..., Any]
    torch: Sequence[Spelling] = ()
    onnx: Sequence[Spelling] = ()
    keras: Sequence[Spelling] = ()
    aliases: Sequence[str] = ()
    guess: Callable[..., Sequence[float] | None] | None = None
    to_torch: Callable[..., Any] | None = None
    to_onnx: Callable[..., str] | None = None

    @property
    def defaults(self) -> tuple[float, ...]:
        """The parameters of the bare name."""
        return self.make.__defaults__ or ()

    @property
    def is_scaled(self) -> bool:
        """Whether it is read as another entry between two scales, and so is never exported."""
        return isinstance(self.make(), Scaled)


TABLE: dict[str, Entry] = {}


def entry(**fields: Any) -> Callable[[Callable[..., Activation | Scaled]], None]:
    """A decorator that enters a function in the table, under its name, with `Entry`'s fields."""
    return lambda make: TABLE.update({make.__name__: Entry(make, **fields)})


def kinds() -> list[str]:
    """The activations that a `Network` can have."""
    return [kind for kind in TABLE if not TABLE[kind].is_scaled]


def spelled(library: str, name: str, arguments: Mapping[str, Any]) -> tuple[str, list[Any]] | None:
    """The entry and parameters that "torch", "onnx" or "keras" means by a name and arguments."""

    def key(text: str) -> str:
        return text.lower().replace("_", "") if library == "torch" else text

    for kind in TABLE:
        for form in getattr(TABLE[kind], library):
            if key(form.name) == key(name) and (form.when is None or form.when(arguments)):
                return kind, [arguments.get(*item) for item in form.defaults.items()]
    return None


def library_of(z: Any) -> Any:
    """torch for a tensor, which is what the CUDA back end computes on; otherwise NumPy."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(z, torch.Tensor) else np


def activation_named(name: str) -> Activation:
    """The activation of a name such as "tanh", "SiLU" or "hardtanh(0, 6)"."""
    if not isinstance(name, str):
        raise PylannError(f'an activation is given by its name, such as "tanh", not as {name!r}')
    return _parse(name)


def curve_named(name: str) -> Activation:
    """As `activation_named`, but an own curve's name gives a stand-in that cannot be computed."""
    if isinstance(name, str) and name.startswith(OWN):
        return Activation(partial(_missing, name), partial(_missing, name), None, kind=name)
    return activation_named(name)


def _missing(name: str, z: Any) -> Any:
    raise PylannError(
        f"the {name} is code, which was not saved: pass model= to pylann.load, with the model "
        "that the LANN was built from"
    )


@lru_cache(maxsize=256)
def _parse(name: str) -> Activation:
    match = _SYNTAX.fullmatch(name.strip().lower())
    kind = match[1].replace("-", "_") if match else ""
    kind = next((own for own in TABLE if kind in TABLE[own].aliases), kind)
    if not match or kind not in kinds():
        raise UnsupportedModel(f"unknown activation {name!r}: choose from {', '.join(kinds())}")
    defaults = TABLE[kind].defaults
    try:
        parameters = tuple(map(float, match[2].split(","))) if match[2] else defaults
    except ValueError:
        parameters = (math.nan,)
    if len(parameters) != len(defaults) or not all(map(math.isfinite, parameters)):
        raise PylannError(f"cannot read {name!r}: {kind} takes {len(defaults)} finite parameter(s)")
    return replace(TABLE[kind].make(*parameters), kind=kind, parameters=parameters)
