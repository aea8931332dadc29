"""Which architecture generalises on which Boolean functions."""

from pylann.boolean.sweeps.driver import sweep
from pylann.boolean.sweeps.result import SweepResult

__all__ = ["SweepResult", "sweep"]
