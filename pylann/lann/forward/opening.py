"""A model together with its data: checked on those rows, and in a type that does them justice."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from pylann.data.rows import Rows, open_data, sample_indices
from pylann.data.streams import is_stream, items_of
from pylann.errors import CannotCall, PylannError, UnsupportedModel
from pylann.inputs import WrongWidth, long_axes
from pylann.isolation import random_state_kept
from pylann.kernels import select, single_threaded_blas, thread_count
from pylann.lann.forward.batches import Batches
from pylann.lann.forward.dense import DenseChain
from pylann.lann.forward.error import ErrorEvaluator, Errors
from pylann.lann.options import Options
from pylann.lann.refine.grid import histogram_width
from pylann.models.agreement import Disagreement
from pylann.models.dispatch import read_model, runnable_model
from pylann.models.folding import dense_chain_needed
from pylann.models.source import Source
from pylann.network import Network

_PRECISION_ROWS = 32
# Terms this many times the size of what matters in their sum leave float32 half of its 24 bits.
_GREATEST_CANCELLATION = 2**12


@contextmanager
def open_forward(model: Any, data: Any, options: Options) -> Iterator[Any]:
    """`model` on `data`, for a build: a `DenseChain` if it is one, else a `ModuleForward`."""
    with open_model(model, data, options, only_dense=options.method == "joint") as (found, rows):
        if isinstance(found, Network):
            opened = _open_chain(found, rows, options, keep=True)
        else:
            opened = open_module(found, rows, options)
        with opened as f:
            yield f


@contextmanager
def open_dense(model: Any, data: Any, options: Options) -> Iterator[DenseChain]:
    """`model` on `data` for a single pass. It must be a dense chain."""
    with (
        open_model(model, data, options, only_dense=True) as (network, rows),
        _open_chain(network, rows, options, keep=False) as f,
    ):
        yield f


@contextmanager
def open_model(
    model: Any, data: Any, options: Options, only_dense: bool = False
) -> Iterator[tuple[Any, Any]]:
    """A `Network` with its `Rows`, if `model` is a dense chain; else a module with its batches."""
    with ExitStack() as stack:
        if only_dense:
            stack.enter_context(dense_chain_needed())
        obstacle: PylannError | None = None
        stream = _Replayed(data) if isinstance(data, Iterator) else None
        data = data if stream is None else stream
        if only_dense or not _needs_module(model, data, options):
            try:
                with single_threaded_blas():  # BLAS threads that a check wakes would spin for long.
                    source = read_model(model, **options.reading)
                    inputs, names = source.takes(data)
                arrays = select(options.backend).arrays
                data = stack.enter_context(open_data(data, inputs, names, options.memory, arrays))
                network = _checked(source, data)
            except (UnsupportedModel, WrongWidth) as error:
                is_lost = stream is data and stream is not None and not stream.rewind()
                if only_dense or is_lost or not may_be_general(error, options):
                    raise
                obstacle = error
            else:
                yield network, data.fitted_to(network)
                return
        module = runnable_model(model) if obstacle else as_module(model, options)
        if module is None:
            raise obstacle or UnsupportedModel("the model cannot be run")
        from pylann.lann.forward.general.data import open_data_for

        try:
            yield module, stack.enter_context(open_data_for(module, data, None, options.memory))
        except CannotCall as error:  # Then what kept it from being a chain is the better clue.
            is_better = isinstance(obstacle, WrongWidth) or "layers=" in str(obstacle)
            raise obstacle if obstacle and is_better else error from None


def errors_of(f: Any, scales: np.ndarray | None = None, relative: bool = False) -> Errors:
    """What measures g against this forward pass."""
    if isinstance(f, DenseChain):
        return ErrorEvaluator(f, scales, relative)
    from pylann.lann.forward.general.error import ModuleErrors

    return ModuleErrors(f, scales, relative)


def as_module(model: Any, options: Options) -> Any:
    """The model's own torch module, or else one made of its dense chain."""
    if (module := runnable_model(model)) is not None:
        return module
    return read_model(model, **options.reading).network().to_torch(head=False)


def may_be_general(error: PylannError, options: Options) -> bool:
    """Whether to go on with the general path, now that reading a dense chain has failed so."""
    stated = options.layers or options.activation
    return not stated and options.method != "joint" and not isinstance(error, Disagreement)


@contextmanager
def open_module(
    module: Any, data: Any, options: Options, names: Any = None, traced: Any = None
) -> Iterator[Any]:
    """Any torch module on `data`. It runs in evaluation mode, and is left as it was."""
    from pylann.lann.forward.general.data import open_data_for
    from pylann.lann.forward.general.module import ModuleForward
    from pylann.models.torch.general import TracedModel, evaluation_mode

    with (
        open_data_for(module, data, names, options.memory) as batches,
        evaluation_mode(module),
        select(options.backend).arrays.in_use(products=False),
    ):
        yield ModuleForward(module, traced or TracedModel(module), batches, options)


@contextmanager
def _open_chain(network: Network, rows: Rows, options: Options, keep: bool) -> Iterator[DenseChain]:
    backend, threads = select(options.backend), thread_count(options.threads)
    histograms = 8 * sum(network.widths[1:-1]) * histogram_width(options.grid_size) * keep
    with backend.arrays.in_use():
        batches = Batches(rows, network.widths, backend, threads, options.memory, histograms)
        yield DenseChain(network, batches, keep, centre=bool(options.output))


def _checked(source: Source, rows: Rows) -> Network:
    with single_threaded_blas():
        network = source.network(rows)
        if rows.columns:
            network = network.replaced(inputs=replace(network.inputs, names=rows.columns))
        if not network.inputs.shape and len(long_axes(shape := tuple(rows.source.shape[1:]))) > 1:
            network = network.replaced(inputs=replace(network.inputs, shape=shape))
        if network.dtype == np.float32 and _cancels(network, rows.fitted_to(network)):
            network = network.in_float64()
    return network


def _needs_module(model: Any, data: Any, options: Options) -> bool:
    """Whether the options or the data ask for what only the model's own forward can do."""
    if options.output not in (None, "centered") or hasattr(data, "is_for_a_module"):
        return True
    if hasattr(model, "require_agreement"):  # An ONNX graph that is known to be no chain.
        return True
    if isinstance(data, np.ndarray | Rows) or isinstance(model, Network | Source | Mapping):
        return False
    if isinstance(data, Mapping):
        return len(data) > 1 and runnable_model(model) is not None
    if isinstance(model, str | os.PathLike) or not hasattr(model, "forward"):
        return False
    from pylann.lann.forward.general.calls import Caller
    from pylann.lann.forward.general.data import arrays_called

    caller = Caller.of(model)
    if isinstance(data, str | os.PathLike):
        return arrays_called(data, *caller.inputs) is not None
    if len(caller.accepted or ()) < 2 or not is_stream(data):
        return False
    if isinstance(data, tuple) and len(data) == len(caller.required) > 1:
        return True
    with random_state_kept(data):
        first = next(iter(items_of(data)), None)
    if isinstance(data, _Replayed):
        data.rewind()
    return caller.takes_several_of(first)


class _Replayed:
    """An iterator whose first item can be had again, as long as no other has been taken."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items, self._first, self._taken = items, list[Any](), 0

    def __iter__(self) -> "_Replayed":
        return self

    def __next__(self) -> Any:
        if not self._taken and not self._first:
            self._first.append(next(self._items))
        self._taken += 1
        return self._first[0] if self._taken == 1 else next(self._items)

    def rewind(self) -> bool:
        """Start again, and say whether that was possible."""
        self._taken *= self._taken > 1
        return not self._taken


def _cancels(network: Network, rows: Rows) -> bool:
    """Whether float32 would lose what matters in any sum, on a sample of the rows.

    In a hidden layer that is the value, to within the scale of 1 that an activation has. In an
    output it is the variation, unless there is none.
    """
    with np.errstate(all="ignore"):
        by_layer = network.layer_values(rows[sample_indices(len(rows), _PRECISION_ROWS)])
        for layer, (inputs, z) in enumerate(by_layer):
            terms = abs(network.weights[layer]) @ abs(inputs).mean(0) + abs(network.biases[layer])
            if layer < len(network.activations):
                matters = np.maximum(abs(z).mean(axis=0), 1)
            else:
                spreads = z.std(axis=0, dtype=np.float64)
                matters = np.where(spreads > 2**-22 * terms, spreads, 1)
            if (terms > _GREATEST_CANCELLATION * matters)[np.isfinite(terms)].any():
                return True
    return False
