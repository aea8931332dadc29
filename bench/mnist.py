"""MNIST and the paper's networks for it, trained once and kept under build/."""

import os
from functools import cache
from pathlib import Path

import numpy as np

import pylann
from pylann.experiments.classifiers import MNIST_NETWORKS, train_classifier

_KEPT = Path(__file__).parents[1] / "build" / "bench"


def sample_file(name):
    """A file in the folder that PYLANN_SAMPLES names, or None."""
    path = Path(os.environ.get("PYLANN_SAMPLES", "no folder"), name)
    return path if path.exists() else None


@cache
def images(name="mnist.npz", part="train"):
    """Pixels in [0, 1] and labels; noisy copies of ten patterns where the file is absent."""
    if path := sample_file(f"data/{name}"):
        with np.load(path) as archive:
            x, labels = archive[f"x_{part}"], archive[f"y_{part}"]
        return (x.reshape(len(x), -1) / np.float32(255)), labels.ravel()
    patterns = np.random.default_rng(0).random((10, 784), np.float32)
    random = np.random.default_rng(len(part))
    labels = random.integers(10, size=60_000 if part == "train" else 10_000)
    return 0.1 * patterns[labels] + random.random((len(labels), 784), np.float32), labels


def trained(name, hidden, activation, x, labels, **options):
    """A classifier, as a Network."""
    path = _KEPT / f"{name}-{len(x)}-{x[:100].sum():.0f}.npz"
    if not path.exists():
        model = train_classifier((x.shape[1], *hidden, 10), activation, x, labels, **options)
        _KEPT.mkdir(parents=True, exist_ok=True)
        np.savez(path, *(tensor.numpy() for tensor in model.state_dict().values()))
    arrays = list(np.load(path).values())
    return pylann.Network(arrays[::2], arrays[1::2], activation)


@cache
def mnist_case(name, quick):
    """One of the paper's networks after 20 epochs of Adam, and its training rows."""
    x, labels = (array[: 1000 if quick else None] for array in images())
    return trained(name, *MNIST_NETWORKS[name], x, labels, epochs=5 if quick else 20), x
