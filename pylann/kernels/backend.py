"""Which back ends this installation has, and the choice among them."""

import os
import warnings
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import cast

from pylann.errors import PylannError
from pylann.kernels import cuda
from pylann.kernels.arrays import Arrays
from pylann.kernels.protocol import Kernels

_NO_CPP = "pylann was installed without a C++ compiler (GCC or Clang)"


@dataclass(frozen=True)
class Backend:
    """A set of kernels, the arrays that they work on, and the names that a result records."""

    name: str
    instruction_set: str
    kernels: Kernels
    arrays: Arrays = field(default_factory=Arrays)

    @property
    def host_kernels(self) -> Kernels:
        """Where to find the kernels that a GPU does not have."""
        return select().kernels if self.name == "cuda" else self.kernels


@cache
def instruction_sets() -> tuple[str, ...]:
    """The C++ kernels' instruction sets that this processor runs, from narrowest to widest."""
    if find_spec("pylann.kernels._baseline") is None:
        return ()
    usable = import_module("pylann.kernels._baseline").instruction_sets()
    return tuple(name for name in usable if find_spec(f"pylann.kernels._{name}"))


def backends() -> list[str]:
    """The names that `backend=` can take on this machine, besides "auto".

    Returns:
        A list of any of "cuda" (an NVIDIA GPU), "cpp" (compiled at installation) and "numba".

    Examples:
        >>> import pylann
        >>> "numba" in pylann.backends()
        True
    """
    usable = {"cuda": cuda.obstacle() is None, "cpp": instruction_sets(), "numba": True}
    return [name for name in usable if usable[name]]


def select(backend: str = "auto") -> Backend:
    """The named back end. The variable PYLANN_ISA forces an instruction set on "cpp".

    "auto" never gives "cuda", whose kernels have yet to be run on a GPU.
    """
    if backend not in ("auto", "cuda", "cpp", "numba"):
        raise PylannError(f"unknown back end {backend!r}: choose auto, cuda, cpp or numba")
    if backend == "cuda":
        gpu = cuda.current_gpu()
        from pylann.kernels.cuda.launches import CudaKernels

        return Backend("cuda", gpu.architecture, cast(Kernels, CudaKernels(gpu)), gpu)
    return _load(backend, os.environ.get("PYLANN_ISA"))


@cache
def _load(backend: str, forced: str | None) -> Backend:
    usable = instruction_sets()
    if backend == "cpp" and not usable:
        raise PylannError(f"the cpp back end is missing: {_NO_CPP}; install one and reinstall")
    if backend == "auto" and not usable:
        warnings.warn(f"{_NO_CPP}, so it runs on Numba, which is slower", stacklevel=4)
    if backend == "numba" or not usable:
        return Backend("numba", "native", _kernels("numba_twins"))
    chosen = forced or usable[-1]
    if chosen not in usable:
        raise PylannError(f"PYLANN_ISA is {chosen!r}, but this processor runs {', '.join(usable)}")
    return Backend("cpp", chosen, _kernels(f"_{chosen}"))


def _kernels(module: str) -> Kernels:
    return cast(Kernels, import_module(f"pylann.kernels.{module}"))
