"""The one thread pool. It runs serial kernels side by side, and survives a fork."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from pylann.errors import PylannError, whole_number

Result = TypeVar("Result")

MAX_THREADS = 1024


class _Shared:
    """State of this process. A forked child starts afresh: it inherits no threads."""

    def __init__(self) -> None:
        # The executor starts a thread only when none is idle.
        self.pool = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="pylann")
        self.lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None


_shared = _Shared()


def _after_fork() -> None:
    global _shared
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def thread_count(threads: int | None = None) -> int:
    """`threads`, or else PYLANN_THREADS, or else the cores that this process may use."""
    if threads is not None:
        return whole_number(threads, "threads", 1, MAX_THREADS)
    if setting := os.environ.get("PYLANN_THREADS"):
        if not setting.isdecimal():
            raise PylannError(f"PYLANN_THREADS must be a whole number, not {setting!r}")
        return whole_number(int(setting), "PYLANN_THREADS", 1, MAX_THREADS)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_tasks(task: Callable[[int, int], Result], count: int, threads: int) -> list[Result]:
    """`task(index, worker)` for each index below `count`, with the results in that order.

    `worker` is below `threads`, and no two tasks hold one at a time, so it can index scratch
    space. The calling thread works too. Keep a task well under a second: Ctrl-C and errors wait
    for those that have started. Of several errors, that of the lowest index is raised.
    """
    if min(threads, count) <= 1:
        return [task(index, 0) for index in range(count)]
    results: list[Any] = [None] * count
    errors: dict[int, Exception] = {}
    tickets = itertools.count()
    stopped = False

    def work(worker: int) -> None:
        while not (stopped or errors) and (index := next(tickets)) < count:
            try:
                results[index] = task(index, worker)
            except Exception as error:
                errors[index] = error

    others = []
    try:
        others += [_shared.pool.submit(work, worker) for worker in range(1, min(threads, count))]
        work(0)
    finally:
        stopped = True
        wait([other for other in others if not other.cancel()])
    if errors:
        raise errors[min(errors)]
    return results


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that tasks do not compete and products repeat exactly.

    The limit is the whole process's, so the last of several overlapping users restores it.
    """
    shared = _shared
    with shared.lock:
        if shared.blas_users == 0:
            shared.blas_limit = _blas().limit(limits=1)
        shared.blas_users += 1
    try:
        yield
    finally:
        with shared.lock:
            shared.blas_users -= 1
            if shared.blas_users == 0:
                shared.blas_limit.restore_original_limits()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
