import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from pylann import boolean
from tests.boolean.sweeps.trials import (
    FUNCTIONS,
    CountingExecutor,
    assert_same,
    small_sweep,
    stored_runs,
    two_dask_workers,
    wait_until,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and fork")


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_process_pool_gives_the_same_results(start):
    expected = small_sweep()
    with ProcessPoolExecutor(2, multiprocessing.get_context(start)) as pool:
        assert_same(small_sweep(executor=pool), expected)


def test_runs_are_divided_only_to_give_each_thread_a_share():
    def job_sizes(functions):
        with CountingExecutor(1) as executor:
            small_sweep(functions, [4], repeats=4, threads=2, executor=executor)
        return executor.job_sizes

    tables = [boolean.TruthTable(FUNCTIONS[1], np.arange(64) < known) for known in (40, 41, 42)]
    assert job_sizes(tables[0]) == [2, 2]
    assert job_sizes(tables) == [4, 4, 4]


def test_a_failed_job_is_raised_and_finished_ones_are_kept(tmp_path):
    class Failing(ThreadPoolExecutor):
        def submit(self, function, job, *rest):
            if job.architecture == (4,):
                return super().submit(divmod, 1, 0)
            return super().submit(function, job, *rest)

    with Failing(1) as executor, pytest.raises(ZeroDivisionError):
        small_sweep(executor=executor, store=tmp_path / "runs.sqlite")
    assert stored_runs(tmp_path / "runs.sqlite") == 12


ENDLESS = """
import numpy as np
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pylann import boolean
with {executor} as executor:
    boolean.sweep([0, 1, 1, 0], [1], executor=executor)
    print(flush=True)
    boolean.sweep(np.arange(2**{inputs}) % 3 == 0, [{hidden}], epochs=10**9, executor=executor)
"""


@pytest.mark.parametrize(
    ("inputs", "hidden", "executor"),
    [
        (8, (2000, 2000), "nullcontext()"),
        (20, 5, "nullcontext()"),
        (8, 5, "ProcessPoolExecutor(1)"),
    ],
)
def test_ctrl_c_ends_a_run_of_years(inputs, hidden, executor):
    program = ENDLESS.format(inputs=inputs, hidden=hidden, executor=executor)
    process = subprocess.Popen(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[3],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        process.stdout.readline()
        time.sleep(0.7)
        os.killpg(process.pid, signal.SIGINT)  # A terminal signals the whole group.
        assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def cluster():
    with two_dask_workers() as client:
        yield client


def test_the_command_runs_on_a_dask_scheduler(cli, cluster):
    words = ("sweep", "--symmetric", 3, "--epochs", 20, "--json")
    remote = cli(*words, "--scheduler", cluster.scheduler.address)
    assert json.loads(remote.stdout) == json.loads(cli(*words).stdout)
    assert any(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_losing_a_dask_worker_changes_nothing(cluster, tmp_path):
    functions, store = boolean.symmetric_functions(5), tmp_path / "runs.sqlite"
    victim = next(iter(cluster.run(os.getpid).values()))

    def kill_midway():
        wait_until(lambda: stored_runs(store))
        os.kill(victim, signal.SIGKILL)
        return stored_runs(store)

    with ThreadPoolExecutor(1) as watcher:
        killing = watcher.submit(kill_midway)
        executor = cluster.get_executor()
        result = boolean.sweep(functions, [400], repeats=2, executor=executor, store=store)
    assert killing.result() < 128
    assert_same(result, boolean.sweep(functions, [400], repeats=2))
