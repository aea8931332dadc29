"""Running jobs on an executor, a bounded number at a time."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from queue import SimpleQueue

import numpy as np

from pylann.boolean.sweeps.jobs import Finished, Job, run_job

# An executor does not tell its size. This many jobs keep a large cluster busy, and can still be
# cancelled within a second.
_JOBS_IN_FLIGHT = 512


def run_jobs(
    jobs: Iterator[Job],
    keep: Callable[[list[tuple[Job, Finished]]], None],
    executor: Executor | None,
    threads: int,
) -> None:
    """Run each job, and call `keep` in this thread with those that have finished.

    This thread trains nothing, so it answers Ctrl-C at once: it then cancels the jobs that wait
    and stops those that run in this process.
    """
    sweep_id, stop = os.urandom(16), np.zeros(1, np.uint8)
    pending: dict[Future[Finished], Job] = {}
    ready: SimpleQueue[Future[Finished]] = SimpleQueue()
    in_flight = _JOBS_IN_FLIGHT
    with ExitStack() as stack:
        if executor is None:
            executor = stack.enter_context(ThreadPoolExecutor(threads, "pylann-sweep"))
            in_flight = 4 * threads
        try:
            while True:
                for job in islice(jobs, in_flight - len(pending)):
                    future = executor.submit(run_job, job, sweep_id, stop)
                    pending[future] = job
                    future.add_done_callback(ready.put)
                if not pending:
                    return
                done = [ready.get(), *(ready.get() for _ in range(ready.qsize()))]
                failed = [future for future in done if future.cancelled() or future.exception()]
                keep([(pending.pop(f), f.result()) for f in done if f not in failed])
                if failed:
                    failed[0].result()
        finally:
            stop[0] = 1
            for future in pending:
                future.cancel()
