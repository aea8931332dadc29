"""Numba's compiler with pylann's settings. Import this lazily: Numba is slow to load."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from pylann.progress import announce

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, without the GIL or checks for division by zero, cached on disk."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}

    def compile_lazily(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # Neither the installation nor the home folder can be written.
            return cast(Function, numba.njit(**options)(function))

    return compile_lazily


class _FirstCompilation(event.Listener):
    """Explains the wait. Numba sends no event for code that it loads from its cache."""

    has_begun = False

    def on_start(self, compilation: event.Event) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("pylann.") and not self.has_begun:
            self.has_begun = True
            announce("pylann is compiling code for its first use, which takes a few seconds")

    def on_end(self, compilation: event.Event) -> None:
        """Nothing is said."""


event.register("numba:compile", _FirstCompilation())
