"""Training one of the study's networks, and keeping it on disk."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from pylann.experiments.classifiers import dense, seeded_classifier, train_epoch
from pylann.experiments.hu.protocol import (
    ABLATED,
    NETWORKS,
    PRUNING_STEPS,
    REGULARISERS,
    TOLERANCE,
    Run,
)
from pylann.experiments.images import DataSet
from pylann.files import atomic_write
from pylann.lann.analysis.ablation import Ablation, ablation
from pylann.lann.analysis.propagation import ErrorPropagation, error_propagation
from pylann.lann.analysis.tolerance import ToleranceCurve, tolerance_curve
from pylann.lann.build import build
from pylann.lann.result import LANN
from pylann.limits import reading
from pylann.models.dispatch import as_network
from pylann.network import Network
from pylann.training import ComplexityTracker, CustomizedL1, NeuronPruner

# Part of each kept run's name: raise it when `train` would give other networks or records.
_VERSION = 1

# A trained model's arrays, and its history.
Outcome = tuple[list[np.ndarray], list[dict[str, float]]]


@dataclass(frozen=True, eq=False)
class Recorded:
    """A finished run. Its records have C, train_accuracy, test_accuracy and their gap."""

    run: Run
    history: list[dict[str, float]]


_Result = TypeVar("_Result", bound=Recorded)


@dataclass(frozen=True, eq=False)
class Trained(Recorded):
    """With its dense network and its rows. Each analysis is made once, when first asked for."""

    data: DataSet
    network: Network

    @cached_property
    def lann(self) -> LANN:
        return build(self.network, self.data.x_train, TOLERANCE, progress=False)

    @cached_property
    def curve(self) -> ToleranceCurve:
        return tolerance_curve(self.network, self.data.x_train, TOLERANCE / 5, progress=False)

    @cached_property
    def propagation(self) -> ErrorPropagation:
        return error_propagation(self.lann, self.data.x_train)

    @cached_property
    def ablated(self) -> Ablation:
        return ablation(self.network, self.data.x_test, ABLATED, seed=self.run.seed, progress=False)

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of the training rows, within which regions are counted and drawn."""
        return self.data.x_train.min(axis=0), self.data.x_train.max(axis=0)


def by_seed(
    results: list[_Result], data: str, network: str, regulariser: str = "NM"
) -> list[_Result]:
    """A network that is not ranked, once for each seed; none if its data set was not given."""
    names = attrgetter("data", "network", "regulariser", "ranked")
    return [each for each in results if names(each.run) == (data, network, regulariser, False)]


def trained(run: Run, data: DataSet, folder: Path) -> Trained:
    """The run's result from `folder`, where it is first trained and saved if it is not there."""
    hidden, activation = NETWORKS[run.network]
    rows = data.first(run.rows) if run.rows else data
    arrays, history = kept(run, (hidden, activation), data, folder, lambda: train(run, rows))
    network = Network(arrays[: len(hidden) + 1], arrays[len(hidden) + 1 :], activation)
    return Trained(run, history, rows, network)


def kept(
    run: Run, settings: Sequence[object], data: DataSet, folder: Path, make: Callable[[], Outcome]
) -> Outcome:
    """What `make` gives, which is called only if `folder` has no file of this run and data."""
    identity = (_VERSION, run, *settings, REGULARISERS[run.regulariser], _checksum(data))
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
    name = re.sub(r"[^\w-]+", "_", f"{run.data}-{run.network}-{run.regulariser}-{run.seed}")
    path = folder / f"{name}-{digest}.npz"
    if not path.exists():
        arrays, history = make()
        with atomic_write(path) as file:
            np.savez(file, json.dumps(history), *arrays)
    with reading(str(path), "a saved run; delete it to train again"), np.load(path) as archive:
        text, *arrays = archive.values()
        return arrays, json.loads(str(text))


def train(run: Run, data: DataSet) -> Outcome:
    """The trained network's weights and then its biases, and its history."""
    hidden, activation = NETWORKS[run.network]
    kind, strength = REGULARISERS[run.regulariser]
    widths = (data.x_train.shape[1], *hidden, 2 if run.data == "MOON" else 10)
    x, new = torch.as_tensor(data.x_train), partial(dense, widths, activation)
    pruning_epochs = np.ceil(np.arange(1, PRUNING_STEPS + 1) * run.epochs / (PRUNING_STEPS + 1))
    with seeded_classifier(new, run.rate, run.seed) as (model, optimizer):
        tracker = ComplexityTracker(model, x, TOLERANCE)
        pruner = NeuronPruner(model, x, optimizer, strength) if kind == "pruning" else None
        penalty = penalty_of(run, model, x)
        for epoch in epochs(run, model, optimizer, x, data.y_train, penalty):
            if run.records(epoch):
                tracker.update(epoch, **accuracies(as_network(model), data))
            if pruner and epoch in pruning_epochs and epoch < run.epochs:
                pruner.step()
            if isinstance(penalty, CustomizedL1) and epoch % run.refresh_every == 0:
                penalty.update()
    network = as_network(model)
    return [*network.weights, *network.biases], tracker.history


def epochs(
    run: Run, model: Any, optimizer: Any, x: Any, labels: np.ndarray, penalty: Any
) -> Iterator[int]:
    """Train, and yield each epoch's number when it is over."""
    for epoch in range(1, run.epochs + 1):
        with _subnormals_flushed():
            train_epoch(model.train(), optimizer, x, torch.as_tensor(labels), run.batch, penalty)
        yield epoch


def penalty_of(run: Run, model: Any, x: Any) -> Callable[[], Any] | None:
    """Each covers the hidden layers' weights, so customized L1 differs only in its coefficients."""
    kind, weight = REGULARISERS[run.regulariser]
    matrices = [each for each in model[:-1].parameters() if each.ndim > 1]
    match kind:
        case "l1":
            return lambda: weight * sum(matrix.abs().sum() for matrix in matrices)
        case "l2":
            return lambda: weight * sum(matrix.square().sum() for matrix in matrices)
        case "customized":
            return CustomizedL1(model, x, weight)
    return None


def accuracies(network: Callable[[np.ndarray], np.ndarray], data: DataSet) -> dict[str, float]:
    on_train = np.mean(network(data.x_train).argmax(axis=1) == data.y_train)
    on_test = np.mean(network(data.x_test).argmax(axis=1) == data.y_test)
    return {"train_accuracy": on_train, "test_accuracy": on_test, "gap": on_train - on_test}


@contextmanager
def _subnormals_flushed() -> Iterator[None]:
    """Penalised weights and Adam's moments decay into subnormal numbers, which are slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@lru_cache(maxsize=3)
def _checksum(data: DataSet) -> tuple[int, ...]:
    return tuple(zlib.crc32(np.ascontiguousarray(array).data) for array in vars(data).values())
