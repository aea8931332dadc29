"""The options of a build, declared once for every function that takes them."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pylann.data.rows import DEFAULT_MEMORY
from pylann.errors import PylannError, positive_number, whole_number
from pylann.kernels import select, thread_count

Function = TypeVar("Function", bound=Callable[..., Any])

METHODS = ("tangent", "fitted", "joint")
SHARES = ("neuron", "layer", "model")
LEAST_GRID_SIZE, MOST_GRID_SIZE = 4, 10_000

_LEAST_MEMORY = 2**20


@dataclass(kw_only=True)
class Options:
    """
    activation: one name, or one for each hidden layer, for a source that does not say.
    layers: the layers to use, in the order that they run, as for `as_network`.
    input_shape: the shape of one row, where the model leaves it open.
    method: how to place the pieces. "tangent" is the paper's way, and "fitted" needs far fewer
        pieces. "joint", for a dense chain, is slower and needs fewer still. Values of C from
        different methods are not comparable.
    refit_weights: let the joint method move the weights too.
    relative: divide each output's error by its spread, the mean absolute deviation on the data.
    share: what gets a function of its own: each "neuron" or channel, each "layer", or each kind of
        activation in the "model".
    output: what to measure. "centered" subtracts each row's mean from its outputs, since a softmax
        ignores that. Otherwise the name of one of the model's outputs, or a function from (result,
        batch) to a tensor.
    breakpoints: a budget for all functions together, in place of a tolerance.
    max_pieces: the most pieces for any one function. Without a tolerance or a budget, all of them
        are used.
    neurons_per_step: how many neurons get a piece at each step; one in a hundred by default.
    grid_size: into how many intervals an activation's range is cut, to place its pieces.
    exhaustive: measure the error on all rows at every step, rather than search for the last step.
    backend: which kernels to run: "auto", "cuda", "cpp" or "numba".
    threads: how many CPU threads to use; by default all cores. The result does not depend on it.
    memory: how many bytes to stay within, beyond the data and the network's outputs.
    progress: whether to show progress bars; by default for long work on a terminal.
    """

    activation: str | Sequence[str] | None = None
    layers: Sequence[str] | None = None
    input_shape: Sequence[int] | None = None
    method: str = METHODS[0]
    refit_weights: bool = False
    relative: bool = False
    share: str = SHARES[0]
    output: str | Callable[[Any, Any], Any] | None = None
    breakpoints: int | None = None
    max_pieces: int | None = None
    neurons_per_step: int | None = None
    grid_size: int = 200
    exhaustive: bool = False
    backend: str = "auto"
    threads: int | None = None
    memory: int = DEFAULT_MEMORY
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise PylannError(f"unknown method {self.method!r}: choose from {', '.join(METHODS)}")
        if self.refit_weights and self.method != "joint":
            raise PylannError(
                'only a joint fit can refit the weights: add method="joint" (--method joint)'
            )
        if self.share not in SHARES:
            raise PylannError(f"unknown share {self.share!r}: choose from {', '.join(SHARES)}")
        if self.method == "joint" and self.share != "neuron":
            raise PylannError(
                "a joint fit gives each neuron a function of its own, and shares none"
            )
        if not (self.output is None or callable(self.output)):
            self.output = "centered" if self.output == "centred" else str(self.output)
        elif inspect.isfunction(self.output) and not _takes_two(self.output):
            raise PylannError("a function for output= takes two arguments: (result, batch)")
        if self.breakpoints is not None:
            self.breakpoints = whole_number(self.breakpoints, "breakpoints")
            self.neurons_per_step = self.neurons_per_step or 1  # So that the budget is used up.
        if self.max_pieces is not None:
            self.max_pieces = whole_number(self.max_pieces, "max_pieces", 1)
        self.relative, self.refit_weights = bool(self.relative), bool(self.refit_weights)
        self.grid_size = whole_number(self.grid_size, "grid_size", LEAST_GRID_SIZE, MOST_GRID_SIZE)
        memory = int(positive_number(self.memory, "memory"))
        self.memory = whole_number(memory, "memory in bytes", _LEAST_MEMORY)
        if self.neurons_per_step is not None:
            self.neurons_per_step = whole_number(self.neurons_per_step, "neurons_per_step", 1)
        select(self.backend), thread_count(self.threads)  # Both refuse what they cannot give.

    @property
    def reading(self) -> dict[str, Any]:
        """The options that say how to read the model."""
        return {name: getattr(self, name) for name in ("activation", "layers", "input_shape")}


def _takes_two(function: Callable[..., Any]) -> bool:
    try:
        return bool(inspect.signature(function).bind(None, None))
    except TypeError:
        return False


def with_options(function: Function) -> Function:
    """Spell out `**options` in a function's signature, and at "{options}" in its docstring."""
    signature = inspect.signature(function)
    own = list(signature.parameters.values())[:-1]
    parameters = [*own, *inspect.signature(Options).parameters.values()]
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    lines = inspect.cleandoc(Options.__doc__ or "").replace("\n", "\n    ")
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{options}", lines)
    return function
