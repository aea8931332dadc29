"""A sweep that takes milliseconds, and ways to watch one."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest

from pylann import boolean

FUNCTIONS = boolean.symmetric_functions(6)[[3, 15, 28, 54, 85, 120]]


def small_sweep(functions=FUNCTIONS, architectures=((4,), (9, 3)), **options):
    return boolean.sweep(functions, architectures, **{"repeats": 2, "epochs": 10} | options)


def assert_same(first, second):
    for name in ("generalization", "best_epoch", "train_error", "learned_complexity"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), strict=True)
    for ours, theirs in zip(first.mean_weights, second.mean_weights, strict=True):
        np.testing.assert_array_equal(ours, theirs)


class CountingExecutor(ThreadPoolExecutor):
    def __init__(self, workers):
        super().__init__(workers)
        self.job_sizes = []

    @property
    def runs(self):
        return sum(self.job_sizes)

    def submit(self, function, job, *rest):
        self.job_sizes.append(len(job.repeats))
        return super().submit(function, job, *rest)


@contextmanager
def two_dask_workers():
    """The client of a cluster of processes that listen on loopback only."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def stored_runs(path):
    if not path.exists():
        return 0
    with closing(sqlite3.connect(path)) as connection:
        if not connection.execute("SELECT * FROM sqlite_master").fetchall():
            return 0
        return connection.execute("SELECT count(*) FROM runs").fetchone()[0]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
