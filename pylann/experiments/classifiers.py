"""Training the fully connected classifiers of Hu et al. (2020), with torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from pylann.errors import import_extra

# The paper's MNIST networks: hidden widths and activation.
MNIST_NETWORKS = {
    "L3M100T": ((100,) * 3, "tanh"),
    "L3M200T": ((200,) * 3, "tanh"),
    "L6M100T": ((100,) * 6, "tanh"),
    "L3M300S": ((300,) * 3, "sigmoid"),
}


def train_classifier(
    widths: Sequence[int],
    activation: str,
    x: np.ndarray,
    labels: np.ndarray,
    *,
    epochs: int,
    batch: int = 128,
    rate: float = 1e-3,
    seed: int = 0,
) -> Any:
    """A torch `Sequential` trained by Adam on the cross-entropy."""
    torch = _torch()
    inputs, targets = torch.as_tensor(x), torch.as_tensor(labels).long()
    with seeded_classifier(lambda: dense(widths, activation), rate, seed) as (model, optimizer):
        for _ in range(epochs):
            train_epoch(model, optimizer, inputs, targets, batch)
    return model


def dense(widths: Sequence[int], activation: str) -> Any:
    """A new `Sequential` of fully connected layers."""
    nn = _torch().nn
    curve = {"tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "relu": nn.ReLU}[activation]
    layers = [part for a, b in pairwise(widths) for part in (nn.Linear(a, b), curve())]
    return nn.Sequential(*layers[:-1])


@contextmanager
def seeded_classifier(new: Callable[[], Any], rate: float, seed: int) -> Iterator[tuple[Any, Any]]:
    """A `new` model and its Adam. Within the block, torch's random numbers follow `seed`."""
    torch = _torch()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = new()
        yield model, torch.optim.Adam(model.parameters(), rate, fused=True)


def train_epoch(
    model: Any,
    optimizer: Any,
    inputs: Any,
    targets: Any,
    batch: int,
    penalty: Callable[[], Any] | None = None,
) -> None:
    """One pass over shuffled tensors, on the cross-entropy plus the penalty."""
    torch = _torch()
    for rows in torch.randperm(len(inputs)).split(batch):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs[rows]), targets[rows])
        (loss + penalty() if penalty else loss).backward()
        optimizer.step()


def _torch() -> Any:
    return import_extra("torch", "torch", "training a network")
