"""The one door to compiled code."""

from pylann.kernels.arrays import Array, Arrays
from pylann.kernels.backend import Backend, backends, instruction_sets, select
from pylann.kernels.protocol import Kernels
from pylann.kernels.threads import run_tasks, single_threaded_blas, thread_count

__all__ = [
    "Array",
    "Arrays",
    "Backend",
    "Kernels",
    "backends",
    "instruction_sets",
    "run_tasks",
    "select",
    "single_threaded_blas",
    "thread_count",
]
