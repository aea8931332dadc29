"""The training protocol and the architectures of a sweep, checked."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from pylann.errors import PylannError, positive_number, whole_number
from pylann.kernels.protocol.backprop import parameter_count

Architecture = tuple[int, ...]

MAX_INPUTS = 20
MAX_LAYERS = 100
MAX_WIDTH = 100_000
MAX_PARAMETERS = 10_000_000
MAX_RUNS = 20_000_000
# Far above any useful rate or scale, and far below where float32 would overflow.
_MAX_FACTOR = 1000


@dataclass(frozen=True)
class Settings:
    """The arguments of `sweep` that decide a run, besides its function and architecture."""

    seed: int
    epochs: int
    rate: float
    momentum: float
    split: tuple[float, float, float]
    initial_scale: float
    bipolar: bool

    def __post_init__(self) -> None:
        if not (isinstance(self.momentum, Real) and 0 <= self.momentum < 1):
            raise PylannError(f"momentum must be at least 0 and below 1, not {self.momentum!r}")
        if self.bipolar not in (False, True):
            raise PylannError(f"bipolar must be True or False, not {self.bipolar!r}")
        vars(self).update(
            seed=whole_number(self.seed, "seed"),
            epochs=whole_number(self.epochs, "epochs", 1, 10**9),
            rate=_factor(self.rate, "rate"),
            momentum=float(self.momentum),
            split=_shares(self.split),
            initial_scale=_factor(self.initial_scale, "initial_scale"),
            bipolar=bool(self.bipolar),
        )

    def part_sizes(self, rows: int) -> tuple[int, int, int]:
        """How many of a function's known rows go to training, validation and test."""
        training, validation = (math.floor(rows * share + 1e-6) for share in self.split[:2])
        sizes = training, validation, rows - training - validation
        if min(sizes) < 1:
            raise PylannError(
                f"a function with {rows} known rows is too small for the split {self.split}: "
                "training, validation and test need a row each"
            )
        return sizes


def require_trainable(inputs: int) -> None:
    if inputs > MAX_INPUTS:
        raise PylannError(f"a sweep's functions have at most {MAX_INPUTS} inputs, not {inputs:,}")


def _factor(value: Any, name: str) -> float:
    if positive_number(value, name) > _MAX_FACTOR:
        raise PylannError(f"{name} may be at most {_MAX_FACTOR}, not {value!r}")
    return float(value)


def _shares(split: Any) -> tuple[float, ...]:
    parts = list(split) if isinstance(split, Iterable) else []
    shares = tuple(float(part) for part in parts if isinstance(part, Real) and float(part) > 0)
    if len(parts) != 3 or len(shares) != 3 or not abs(sum(shares) - 1) < 1e-6:
        raise PylannError(
            "split must be three shares above 0 that add up to 1, for training, validation and "
            f"test, not {split!r}"
        )
    return shares


def as_architecture(hidden: Any) -> Architecture:
    """The widths of the hidden layers, from 5, (250, 10) or "250-10"."""
    if isinstance(hidden, str):
        if not re.fullmatch(r"\s*[0-9]{1,9}(\s*[-xX]\s*[0-9]{1,9})*\s*", hidden):
            raise PylannError(f"write an architecture as 50 or 250-10, not {hidden!r}")
        hidden = map(int, re.findall("[0-9]+", hidden))
    widths = tuple(hidden) if isinstance(hidden, Iterable) else (hidden,)
    if not 1 <= len(widths) <= MAX_LAYERS:
        raise PylannError(f"an architecture has 1 to {MAX_LAYERS} hidden layers, not {len(widths)}")
    return tuple(whole_number(width, "a layer's width", 1, MAX_WIDTH) for width in widths)


def as_architectures(architectures: Any, inputs: int) -> tuple[Architecture, ...]:
    """A list of architectures, each of a size that can be trained."""
    if isinstance(architectures, str) or not isinstance(architectures, Iterable):
        architectures = [architectures]
    given = list(architectures)
    is_flat = len(given) > 1 and all(isinstance(item, Integral) for item in given)
    if is_flat and isinstance(architectures, tuple):
        raise PylannError(
            f"architectures={architectures} is ambiguous: give [{architectures}] for one deep "
            f"network, or {given} for several with one hidden layer"
        )
    checked = tuple(map(as_architecture, given))
    if not checked:
        raise PylannError("give at least one architecture")
    seen = set()
    for hidden in checked:
        if hidden in seen:
            raise PylannError(f"the architecture {label(hidden)} is listed twice")
        seen.add(hidden)
        if (count := parameter_count(all_widths(inputs, hidden))) > MAX_PARAMETERS:
            raise PylannError(
                f"the architecture {label(hidden)} has {count:,} parameters, "
                f"but the limit is {MAX_PARAMETERS:,}"
            )
    return checked


def label(hidden: Architecture) -> str:
    return "-".join(map(str, hidden))


def all_widths(inputs: int, hidden: Architecture) -> np.ndarray:
    return np.array([inputs, *hidden, 1], np.int32)
