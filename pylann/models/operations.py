"""The operations that every reader turns a model into. `folding.fold` makes a `Network` of them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pylann.activations import TABLE, activation_named
from pylann.activations.entries import spelled
from pylann.inputs import EPSILON


@dataclass(frozen=True, eq=False)
class Linear:
    """A fully connected layer, with an (outputs, inputs) weight.

    If it was merged from parallel layers, `reads` says which inputs any of them took.
    """

    weight: np.ndarray
    bias: np.ndarray | None = None
    name: str = ""
    reads: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Scale:
    """x · scale + shift, each a number or a vector. The user is shown its name, if it has one."""

    scale: Any = 1.0
    shift: Any = 0.0
    name: str = "constant scale or shift"


@dataclass(frozen=True, eq=False)
class Select:
    """Some of `width` values, in any order."""

    indices: np.ndarray
    width: int
    name: str = "selection"


@dataclass(frozen=True, eq=False)
class Activate:
    """An activation from the table."""

    name: str


@dataclass(frozen=True, eq=False)
class Unnamed:
    """A place where the source has an activation, but does not say which."""

    name: str
    reason: str


@dataclass(frozen=True, eq=False)
class Formula:
    """One function of each value, written with `size` operations. It may be an activation."""

    function: Callable[[np.ndarray], np.ndarray]
    name: str
    where: str
    size: int = 1


@dataclass(frozen=True, eq=False)
class Other:
    """Anything else. At best it is part of a head."""

    name: str
    where: str = ""
    may_be_head: bool = True


@dataclass(frozen=True, eq=False)
class Bound(Other):
    """The "maximum" or "minimum" of each value and its own limit. A head with it can be rebuilt."""

    limits: Any = 0.0


Operation = Linear | Scale | Select | Activate | Unnamed | Formula | Other


@dataclass(frozen=True)
class Argument:
    """A tensor that a model takes.

    Attributes:
        shape: that of one row.
        dtype: its type, or the narrowest that it is converted to before any arithmetic.
        is_column: whether the name is that of a column which the model was fitted on.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str | None = None
    is_column: bool = False


@dataclass(frozen=True, eq=False)
class Chain:
    """What a reader found.

    Attributes:
        ops: what is done to a row, in which all the `arguments` lie side by side.
        arguments: the model's inputs, if it declares them.
        left_out: in words, each part of the source that the operations do not use.
        assumed: in words, what the source cannot show, and the user has stated.
        run: the model's own runtime, from such rows to its outputs before the head.
        precision: the narrowest type of float that it computes in.
    """

    ops: Sequence[Operation]
    arguments: Sequence[Argument] = ()
    left_out: Sequence[str] = ()
    assumed: Sequence[str] = ()
    run: Callable[[np.ndarray], np.ndarray] | None = None
    precision: str = "float32"

    def sizes(self) -> list[int]:
        """How many values of a row each argument has."""
        return [math.prod(argument.shape) for argument in self.arguments]

    def reached(self) -> np.ndarray:
        """For each value of a row, whether it reaches a layer."""
        return reaching_a_layer(self.ops, width_before(self.ops, 0))

    def used(self) -> list[bool]:
        """For each argument, whether any of it reaches a layer."""
        parts = np.split(self.reached(), np.cumsum(self.sizes(), dtype=int))
        return [bool(part.any()) for part in parts[:-1]]

    def asked_for(self) -> np.ndarray:
        """For each value of a row, whether the data must have it."""
        return np.repeat(self.used(), self.sizes()) if self.arguments else self.reached() | True


def batch_norm(mean: Any, variance: Any, epsilon: float, gamma: Any, beta: Any) -> Scale:
    """Batch normalisation by running statistics. `gamma` and `beta` may be None."""
    scale = (1.0 if gamma is None else gamma) / np.sqrt(np.asarray(variance, np.float64) + epsilon)
    return Scale(scale, (0.0 if beta is None else beta) - mean * scale, "batch normalisation")


def from_table(kind: str, parameters: Sequence[Any] = ()) -> list[Operation]:
    """An entry in the table of activations, with the scales around it if it has any."""
    if not TABLE[kind].is_scaled:
        return [Activate(f"{kind}({', '.join(map(str, parameters))})" if parameters else kind)]
    name, *maps = TABLE[kind].make(*parameters)
    before, after = (
        [] if (a, b) == (1, 0) else [Scale(a, b, "an activation's scale")] for a, b in maps
    )
    return [*before, Activate(name), *after]


def read_activation(library: str, name: str, arguments: Mapping[str, Any]) -> list[Operation]:
    """What "torch", "onnx" or "keras" means by `name`, or nothing if it is not in the table."""
    found = spelled(library, name, arguments)
    return from_table(*found) if found else []


def is_pointwise(op: Operation) -> bool:
    """Whether `op` does the same to each value."""
    if isinstance(op, Scale):
        return np.ndim(op.scale) == np.ndim(op.shift) == 0
    return isinstance(op, Activate | Formula)


def is_affine(op: Operation) -> bool:
    """Whether `op` can be folded into a layer's weights."""
    return isinstance(op, Linear | Scale | Select)


def width_before(ops: Sequence[Operation], width: int) -> int:
    """How many values enter `ops`, if `width` leave them."""
    for op in ops:
        if isinstance(op, Linear | Select):
            return op.weight.shape[1] if isinstance(op, Linear) else op.width
    return width


def reaching_a_layer(ops: Sequence[Operation], width: int) -> np.ndarray:
    """Which of `width` values get as far as the first layer of `ops`, or else their end."""
    origins = np.arange(width)
    for op in ops:
        if isinstance(op, Select):
            origins = origins[op.indices]
        elif isinstance(op, Linear):
            origins = origins if op.reads is None else origins[op.reads]
            break
    return np.bincount(origins, minlength=width) > 0


def narrowest(types: Iterable[str]) -> str:
    """Of these names of types, the float with the fewest digits; float64 if there is none."""
    return max({"float64", *types} & EPSILON.keys(), key=EPSILON.__getitem__)


def evaluate(ops: Sequence[Operation], x: np.ndarray) -> np.ndarray:
    """`x` after affine and pointwise operations, with values along its last axis."""
    for op in ops:
        match op:
            case Linear(weight, bias):
                x = x @ weight.T + (0 if bias is None else bias)
            case Scale(scale, shift):
                x = x * scale + shift
            case Select(indices):
                x = x[..., indices]
            case Activate(name):
                x = activation_named(name).function(x)
            case Formula(function):
                x = np.asarray(function(x), np.float64)
            case _:
                raise TypeError(f"{op.name} cannot be evaluated")
    return x
