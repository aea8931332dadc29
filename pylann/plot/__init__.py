"""Plots. Each takes matplotlib axes, or makes its own, and returns them."""

from pylann.plot.partition import regions

__all__ = ["regions"]
