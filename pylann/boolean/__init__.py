"""The complexity of Boolean functions (Franco, Jerez and Bravo, 2005)."""

from pylann.boolean.families import quasi_random_functions, symmetric_functions
from pylann.boolean.measure import Complexity, activities, complexity
from pylann.boolean.table import TruthTable

__all__ = [
    "Complexity",
    "TruthTable",
    "activities",
    "complexity",
    "quasi_random_functions",
    "symmetric_functions",
]
