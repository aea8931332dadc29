"""Past the paper: training convolutional networks, and answering three questions about their C."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pylann.experiments.classifiers import seeded_classifier
from pylann.experiments.convolutional import ARCHITECTURES
from pylann.experiments.hu.protocol import SHUFFLED, TEST_ROWS, TOLERANCES, TRAININGS, Run
from pylann.experiments.hu.runs import (
    Outcome,
    Recorded,
    accuracies,
    by_seed,
    epochs,
    kept,
    penalty_of,
)
from pylann.experiments.images import DataSet
from pylann.training import ComplexityTracker


def recorded(run: Run, mnist: DataSet, folder: Path) -> Recorded:
    """The run's history from `folder`, where it is first trained and saved if it is not there."""
    data = mnist.first(run.rows or len(mnist.x_train), TEST_ROWS)
    if run.data == SHUFFLED:
        data = replace(data, y_train=np.random.default_rng(run.seed).permutation(data.y_train))
    return Recorded(run, kept(run, (TOLERANCES,), data, folder, lambda: _train(run, data))[1])


def series(results: list[Recorded], network: str, training: str) -> list[Recorded]:
    """A network under one of `TRAININGS`, once for each seed."""
    data, regulariser = TRAININGS[training]
    return by_seed(results, data, network, regulariser)


def answer(lower: Sequence[float], higher: Sequence[float]) -> str:
    """Whether `higher` is higher. It takes a gap between all seeds of one and all of the other."""
    if np.max(lower) < np.min(higher):
        return "yes"
    return "opposite" if np.max(higher) < np.min(lower) else "unclear"


def _train(run: Run, data: DataSet) -> Outcome:
    x, history = _images(data.x_train), []
    with seeded_classifier(ARCHITECTURES[run.network], run.rate, run.seed) as (model, optimizer):
        trackers = {
            kind: ComplexityTracker(model, x, size, relative=kind == "relative", output="centered")
            for kind, size in TOLERANCES.items()
        }

        def logits(rows: np.ndarray) -> np.ndarray:
            with torch.no_grad():
                return model.eval()(_images(rows)).numpy()

        for epoch in epochs(run, model, optimizer, x, data.y_train, penalty_of(run, model, x)):
            if run.records(epoch):
                record = {"epoch": epoch, **accuracies(logits, data)}
                for kind, tracker in trackers.items():
                    record |= {f"{kind}_{key}": v for key, v in tracker.update(epoch).items()}
                history.append(record)
    return [tensor.numpy() for tensor in model.state_dict().values()], history


def _images(rows: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(rows).view(-1, 1, 28, 28)
