"""Which networks the study trains, and how. Where the paper is silent the choices are ours."""

import itertools
from dataclasses import dataclass, replace

from pylann.experiments.classifiers import MNIST_NETWORKS
from pylann.experiments.convolutional import ARCHITECTURES
from pylann.experiments.moons import WIDTHS

TOLERANCE = 0.1
PRUNING_STEPS = 5
ABLATED = (0.05, 0.1, 0.2, 0.3, 0.5)

# Table 1, as hidden widths and activation, and then the networks that are ranked.
NETWORKS = {
    **MNIST_NETWORKS,
    "L3M300T": ((300,) * 3, "tanh"),
    "L6M200T": ((200,) * 6, "tanh"),
    "L3M400T": ((400,) * 3, "tanh"),
    "L3M(768,256,128)T": ((768, 256, 128), "tanh"),
    "L3M(32,128,16)T": (WIDTHS[1:-1], "tanh"),
    "L1M50T": ((50,), "tanh"),
    "L3M30T": ((30,) * 3, "tanh"),
    "L2M200T": ((200,) * 2, "tanh"),
    "L4M100T": ((100,) * 4, "tanh"),
}
STABILITY = {"MNIST": "L3M300S", "CIFAR": "L3M300T"}
GROWTH = {"MNIST": ("L3M100T", "L3M200T", "L6M100T"), "CIFAR": ("L3M200T", "L3M400T", "L6M200T")}
OVERFITTING = {"MOON": "L3M(32,128,16)T", "CIFAR": "L3M(768,256,128)T"}
RANKED = ("L1M50T", "L3M30T", "L2M200T", "L4M100T")

# By the paper's abbreviations: the kind of regularisation and its weight.
REGULARISERS = {
    "NM": ("none", 0.0),
    "PR": ("pruning", 0.05),
    "C-L1": ("customized", 1e-4),
    "L1": ("l1", 1e-4),
    "L2": ("l2", 1e-3),
    "C-L1 large": ("customized", 5e-4),
    "L1 large": ("l1", 5e-4),
}
USUAL = ("NM", "PR", "C-L1", "L1", "L2")

# Past the paper. Each training is a data set and a regulariser.
SHUFFLED, TEST_ROWS = "MNIST shuffled", 2000
TRAININGS = {"NM": ("MNIST", "NM"), "L1": ("MNIST", "L1"), "random labels": (SHUFFLED, "NM")}
TOLERANCES = {"absolute": TOLERANCE, "relative": 0.02}
# What each question compares, as a training and a record of its history: yes if the second is more.
QUESTIONS = {
    "rises in training": (("NM", 0), ("NM", -1)),
    "falls under L1": (("L1", -1), ("NM", -1)),
    "higher on random labels": (("NM", -1), ("random labels", -1)),
}


@dataclass(frozen=True)
class Run:
    """One network's training.

    Attributes:
        record_every: C and the accuracies are recorded at these epochs, the first and the last.
        refresh_every: the epochs between updates of customized L1.
        rows: how many of the training rows are used; None for all.
        ranked: whether it belongs to the ranking experiment rather than to the paper's.
    """

    data: str
    network: str
    regulariser: str = "NM"
    seed: int = 0
    epochs: int = 20
    batch: int = 128
    rate: float = 1e-3
    record_every: int = 1
    refresh_every: int = 1
    rows: int | None = None
    ranked: bool = False

    def records(self, epoch: int) -> bool:
        return epoch in (1, self.epochs) or epoch % self.record_every == 0


def plan(data_sets: list[str], seeds: int, quick: bool) -> list[Run]:
    """Every run on these data sets. Seed by seed, so that an interrupted study has whole seeds."""
    moon = Run(
        "MOON",
        OVERFITTING["MOON"],
        epochs=2000,
        batch=1000,
        rate=0.01,
        record_every=2000,
        refresh_every=10,
    )
    cifar = Run("CIFAR", OVERFITTING["CIFAR"], rate=3e-4)
    paper = [
        *(replace(moon, regulariser=name) for name in USUAL),
        *(Run("MNIST", name, record_every=2) for name in GROWTH["MNIST"]),
        Run("MNIST", STABILITY["MNIST"], record_every=20),
        *(replace(cifar, network=name) for name in GROWTH["CIFAR"]),
        replace(cifar, network=STABILITY["CIFAR"], record_every=20),
        *(replace(cifar, regulariser=name) for name in REGULARISERS),
    ]
    later_seeds = [replace(run, seed=seed) for seed in range(1, seeds) for run in paper]
    runs = [run for run in [*paper, *_ranked(), *later_seeds] if run.data in data_sets]
    return [_shortened(run) for run in runs] if quick else runs


def convolutional_plan(seeds: int, quick: bool) -> list[Run]:
    """The runs past the paper, on few enough rows for both networks to memorise random labels."""
    choices = itertools.product(range(seeds), ARCHITECTURES, TRAININGS.values())
    runs = [
        Run(data, network, name, seed, epochs=80, batch=50, rate=3e-3, record_every=10, rows=1000)
        for seed, network, (data, name) in choices
    ]
    return [_shortened(run) for run in runs] if quick else runs


def _ranked() -> list[Run]:
    """48 networks, each with a seed of its own, on few enough rows to overfit."""
    choices = itertools.product(RANKED, ("NM", "L1", "L1 large", "L2"), (5, 20, 60))
    return [
        Run("MNIST", network, name, seed, epochs, record_every=epochs, rows=4000, ranked=True)
        for seed, (network, name, epochs) in enumerate(choices)
    ]


def _shortened(run: Run) -> Run:
    return replace(run, epochs=max(1, run.epochs // 10), rows=512)
