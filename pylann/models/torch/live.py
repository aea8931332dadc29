"""A live torch module: finding the rows that it takes, and reading it on those."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import permutations, product
from typing import Any

import numpy as np
import torch

from pylann.data.rows import Rows, has_columns
from pylann.errors import PylannError, UnsupportedModel
from pylann.export.torch import head_modules
from pylann.inputs import EPSILON, require_same_axes
from pylann.models.folding import Activations, cannot_read
from pylann.models.operations import Argument, Chain, Linear, Select
from pylann.models.source import FoldedChain, Source, trial_rows, with_unused
from pylann.models.torch.modules import forward_parameters, without_wrappers
from pylann.models.torch.trials import Trial, run_trial
from pylann.network import Network, row_chunks
from pylann.wording import cause_of

Shape = tuple[int, ...]

_UNSUPPORTED = re.compile(
    r"Conv|Pool|Attention|Transformer|LSTM|GRU|RNN|Embedding|^(?!Batch).*Norm"
)
_FEW = 7  # rows


class LiveModule(Source):
    """The network that a module computes in evaluation mode.

    Its forward may look at the type and shape of its rows, so it is read on the user's own.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        activation: Activations,
        layers: Sequence[str] | None,
        input_shape: Shape | None,
    ) -> None:
        model = without_wrappers(model)
        self._model, self._activation, self._layers = model, activation, layers
        self._shape, self._names = input_shape, _required_arguments(model)
        self._tensors = _tensors(model)
        like = next((t for t in self._tensors if t.ndim >= 2 and t.is_floating_point()), None)
        if like is None:
            raise UnsupportedModel("the model has no fully connected layer")
        self._dtype, self._device = like.dtype, like.device

    def takes(self, data: Any) -> tuple[int, tuple[str, ...] | None]:
        if len(self._names) == 1:
            if self._shape:
                return math.prod(self._shape), None
            shape = getattr(data.source if isinstance(data, Rows) else data, "shape", ())
            if len(shape) > 1 and not has_columns(data):
                return math.prod(shape[1:]), None
        return FoldedChain(self._first_trial[1].chain, self._activation).takes(data)

    def network(self, rows: Rows | None = None) -> Network:
        return self._on_trial_rows() if rows is None else self._on(rows)

    def _on_trial_rows(self) -> Network:
        x, trial = self._first_trial
        read = FoldedChain(trial.chain, self._activation)
        asked, arguments = trial.chain.asked_for(), trial.chain.arguments
        read.require_outputs(x[:, asked], trial.outputs, "trial rows")
        trials = [trial]
        # Other batches show up a number that forward took from its own, which looks constant.
        extremes = [1e-4 * x, 30 * x] if trial.reads_values else []
        for other in [-0.3 * x[2:], *extremes]:
            with suppress(AssertionError):  # A model may check the range of its rows.
                trials.append(self._run(arguments, other, self._dtype))
                read.require_outputs(other[:, asked], trials[-1].outputs, "trial rows")
        return _with_checked_head(read.network(), trials)

    def _on(self, rows: Rows) -> Network:
        shape = tuple(rows.source.shape[1:])
        require_same_axes(self._shape, shape)
        given = rows.typical_and_extreme()
        x, asked = given.reshape(len(given), -1), np.ones(given[0].size, bool)
        if len(self._names) > 1:
            asked = self._first_trial[1].chain.asked_for()
        failures = []
        for arguments, dtype in self._ways_to_call(shape):
            try:  # A few rows come first, since they show at little cost what is no chain.
                trials = [self._run(arguments, with_unused(x[:_FEW], asked), dtype)]
                trial = self._run(arguments, with_unused(x, asked), dtype)
            except PylannError:
                raise
            except Exception as failure:  # A forward may raise anything at a wrong type or shape.
                failures.append(failure)
                continue
            read = FoldedChain(trial.chain, self._activation)
            read.require_outputs(x, trial.outputs, "your rows")
            read.require_outputs(x[:_FEW], trials[0].outputs, "your rows")
            for other in _all_rows(rows, x.shape[1]) if trial.reads_values else ():
                trials[1:] = [self._run(arguments, with_unused(other, asked), dtype)]
                read.require_outputs(other, trials[1].outputs, "your rows")
            return _with_checked_head(read.network(rows), [trial, *trials])
        raise UnsupportedModel(f"could not run the model on your rows ({cause_of(failures[-1])})")

    def _ways_to_call(self, shape: Shape) -> Iterator[tuple[Sequence[Argument], Any]]:
        """Rows as they are come first, then in the model's type, and then in a shape that fits."""
        if len(self._names) == 1:
            shapes = [self._shape] if self._shape else dict.fromkeys([shape, (math.prod(shape),)])
            for each in shapes:
                yield from (([Argument("", each)], dtype) for dtype in (None, self._dtype))
        chain = self._first_trial[1].chain
        stand_in = Rows(np.empty((0, *shape)))
        stand_in.fitted_to(FoldedChain(chain, self._activation).network())
        yield from ((chain.arguments, dtype) for dtype in (None, self._dtype))

    @cached_property
    def _first_trial(self) -> tuple[np.ndarray, Trial]:
        """Random rows of the first shape that the model runs on, and what they show."""
        failures: list[Exception] = []
        for arguments in self._guesses():
            try:
                x = trial_rows(sum(math.prod(argument.shape) for argument in arguments))
                trial = self._run(arguments, x, self._dtype)
                if not self._shape:
                    _require_evident_shape(trial.chain)
            except Exception as failure:  # A user's forward may raise anything at a wrong shape.
                failures.append(failure)
            else:
                self._require_evident_split(x, trial)
                return x, trial
        raise _best_explanation(self._model, failures)

    def _guesses(self) -> Iterator[list[Argument]]:
        guesses = _possible_inputs(len(self._names), self._tensors)
        for shapes in [[self._shape]] if self._shape else guesses:
            yield (arguments := list(map(Argument, self._names, shapes)))
            if any("mask" in name for name in self._names):
                yield [replace(a, dtype="bool") if "mask" in a.name else a for a in arguments]

    def _require_evident_split(self, x: np.ndarray, trial: Trial) -> None:
        """Refuse guessed widths of several arguments, if others give another network."""
        arguments, sizes = trial.chain.arguments, trial.chain.sizes()
        for giver, taker in permutations(np.flatnonzero(trial.chain.used()), 2):
            for moved in range(1, sizes[giver]):
                other = list(arguments)
                other[giver] = replace(other[giver], shape=(sizes[giver] - moved,))
                other[taker] = replace(other[taker], shape=(sizes[taker] + moved,))
                try:
                    outputs = self._run(other, x, self._dtype).outputs
                except Exception:  # A user's forward may raise anything at a wrong shape.
                    continue
                if np.array_equal(outputs, trial.outputs):
                    break
                raise UnsupportedModel(
                    f"the model runs on several widths of {other[giver].name} and "
                    f"{other[taker].name}, so a row cannot be split between them: wrap the model "
                    "so that it takes one tensor"
                )

    def _run(self, arguments: Sequence[Argument], x: np.ndarray, dtype: Any) -> Trial:
        return run_trial(self._model, arguments, x, dtype, self._device, self._layers)


def _all_rows(rows: Rows, width: int) -> Iterable[np.ndarray]:
    """Batches for a forward that may have branched on the rows' values."""
    for chunk in row_chunks(len(rows), width, min(2**20, len(rows) * width // 2)):
        # A batch of one row would be squeezed or broadcast as no other is.
        block = rows.as_given(slice(max(0, min(chunk.start, chunk.stop - 2)), chunk.stop))
        yield np.resize(block, (max(2, len(block)), width))


def _with_checked_head(network: Network, trials: Sequence[Trial]) -> Network:
    """`network`, but with no head to rebuild unless that gives the model's own last outputs."""
    if not network.head_steps:
        return network
    head = torch.nn.Sequential(*head_modules(network.head_steps, torch.float64))
    for trial in trials:
        if (expected := trial.after_head) is not None:
            found = head(torch.from_numpy(trial.outputs)).numpy()
            slack = 16 * EPSILON[trial.chain.precision] * (1 + abs(np.nan_to_num(found)).max())
            if found.shape != expected.shape or (abs(found - expected) > slack).any():
                return network.replaced(head=f"{network.head}, then what pylann did not see")
    return network


def _tensors(model: torch.nn.Module) -> list[torch.Tensor]:
    """Parameters and buffers, then tensors that are kept as plain attributes."""
    attributes = [value for module in model.modules() for value in vars(module).values()]
    tensors = [*model.parameters(), *model.buffers(), *filter(torch.is_tensor, attributes)]
    if any(torch.nn.parameter.is_lazy(tensor) or tensor.is_meta for tensor in tensors):
        raise PylannError("the model has layers whose weights are not yet made or loaded")
    return tensors


def _possible_inputs(arguments: int, tensors: list[torch.Tensor]) -> Iterator[Sequence[Shape]]:
    """Shapes of one row for each argument of forward, the likeliest first."""
    matrices = [tensor.shape for tensor in tensors if tensor.ndim == 2]
    widths = list(dict.fromkeys(shape[axis] for axis in (1, 0) for shape in matrices))
    if arguments > 1:
        yield [(1,)] * arguments
        yield [()] * arguments
        for width, place in product(widths, range(arguments)):  # The others may go unused.
            yield [(width if each == place else 1,) for each in range(arguments)]
        return
    yield from ([(width,)] for width in widths)
    for width in widths:
        for channels in (1, 3):
            side = math.isqrt(width // channels)
            if channels * side * side == width:
                yield [(channels, side, side)]
                yield [(side, side, channels) if channels > 1 else (side, side)]
    yield from ([(width,)] for width in range(1, 5) if width not in widths)


def _required_arguments(model: torch.nn.Module) -> list[str]:
    parameters = forward_parameters(model)
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [parameter.name for parameter in required] or [""]


def _require_evident_shape(chain: Chain) -> None:
    """Refuse a guessed shape where another would fit as well, and give another network."""
    first = next(op for op in chain.ops if isinstance(op, Linear | Select))
    if not isinstance(first, Select):
        return
    each_once = np.array_equal(np.sort(first.indices), np.flatnonzero(chain.asked_for()))
    if len(chain.arguments[0].shape) > 1 or not each_once:
        raise PylannError(
            "the model slices or repeats its input, or reorders its axes: give the shape of one "
            "row as input_shape="
        )


def _best_explanation(model: torch.nn.Module, failures: list[Exception]) -> PylannError:
    if ours := [failure for failure in failures if isinstance(failure, PylannError)]:
        # A chain that only lacks its shape says more than what a wrong shape led to.
        return min(ours, key=lambda failure: isinstance(failure, UnsupportedModel))
    for name, module in model.named_modules():
        kind = type(module)
        is_layer = kind.__module__.startswith("torch.nn.modules")
        if is_layer and _UNSUPPORTED.search(kind.__name__):
            return cannot_read(kind.__name__, name or "the model")
    return UnsupportedModel(
        f"could not run the model on trial rows ({cause_of(failures[0])}): give the shape of one "
        "row as input_shape=, or wrap the model so that it takes one tensor"
    )
