"""The complexity of Boolean functions (Franco, Jerez and Bravo, 2005)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pylann.boolean.circuits.circuit import Circuit
from pylann.boolean.families import quasi_random_functions, symmetric_functions
from pylann.boolean.files import read, read_each
from pylann.boolean.formats.formulas import formula
from pylann.boolean.measure import activities, complexity, estimate, sensitivity
from pylann.boolean.results import Complexity
from pylann.boolean.sboxes import sbox
from pylann.boolean.table import TruthTable

if TYPE_CHECKING:
    from pylann.boolean.sweeps import SweepResult, sweep

__all__ = [
    "Circuit",
    "Complexity",
    "SweepResult",
    "TruthTable",
    "activities",
    "complexity",
    "estimate",
    "formula",
    "quasi_random_functions",
    "read",
    "read_each",
    "sbox",
    "sensitivity",
    "sweep",
    "symmetric_functions",
]


def __getattr__(name: str) -> Any:
    if name in ("sweep", "SweepResult"):  # Loaded on first use, so that measuring starts quickly.
        return getattr(import_module("pylann.boolean.sweeps"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
