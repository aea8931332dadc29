"""Plots. Each takes matplotlib axes, or makes its own, and returns them."""

from pylann.plot.curves import history, tolerance_curve
from pylann.plot.layers import accumulated_error, amplification, flipped_labels, neuron, pieces
from pylann.plot.networks import comparison
from pylann.plot.partition import regions
from pylann.plot.summary import overview
from pylann.plot.sweeps import generalization

__all__ = [
    "accumulated_error",
    "amplification",
    "comparison",
    "flipped_labels",
    "generalization",
    "history",
    "neuron",
    "overview",
    "pieces",
    "regions",
    "tolerance_curve",
]
