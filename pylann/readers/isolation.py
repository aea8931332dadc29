"""Running a user's model or loader without changing the course of their training."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

_LOCKS: dict[int, Any] = {}


def exclusive() -> Any:
    """A lock for switching state that threads share. A forked child gets a fresh one."""
    return _LOCKS.setdefault(os.getpid(), threading.RLock())


@contextmanager
def random_state_kept(generators: Sequence[Any] = ()) -> Iterator[None]:
    """Put back the global random state of Python, NumPy and torch, and of torch `generators`."""
    import random

    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            for generator in (torch.default_generator, *generators):
                restore.callback(generator.set_state, generator.get_state())
            if torch.cuda.is_initialized():
                restore.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield
