"""The complexity of Boolean functions (Franco, Jerez and Bravo, 2005)."""

from pylann.boolean.families import quasi_random_functions, symmetric_functions
from pylann.boolean.files import read, read_each
from pylann.boolean.measure import Complexity, activities, complexity, sensitivity
from pylann.boolean.table import TruthTable

__all__ = [
    "Complexity",
    "TruthTable",
    "activities",
    "complexity",
    "quasi_random_functions",
    "read",
    "read_each",
    "sensitivity",
    "symmetric_functions",
]
