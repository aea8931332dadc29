import threading
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pylann import PylannError
from pylann.kernels import run_tasks, single_threaded_blas, thread_count


def test_tasks_run_side_by_side_and_return_in_order():
    meeting = threading.Barrier(3, timeout=30)

    def task(index, worker):
        meeting.wait()
        return index, worker

    indices, workers = zip(*run_tasks(task, 3, 3), strict=True)
    assert (indices, sorted(workers)) == ((0, 1, 2), [0, 1, 2])


def test_the_error_of_the_lowest_index_is_raised():
    def task(index, worker):
        time.sleep(0.05 * (index == 2))
        if index >= 2:
            raise KeyError(index)

    with pytest.raises(KeyError, match="2"):
        run_tasks(task, 100, 4)


def test_tasks_may_run_tasks():
    assert run_tasks(lambda i, _: sum(run_tasks(lambda j, _: i * j, 4, 4)), 3, 3) == [0, 6, 12]


def test_blas_gets_its_threads_back_when_the_last_user_leaves():
    def numpys_threads():
        return next(pool for pool in threadpool_info() if "numpy" in pool["filepath"])[
            "num_threads"
        ]

    with threadpool_limits(2):
        with single_threaded_blas():
            with single_threaded_blas():
                pass
            assert numpys_threads() == 1
        assert numpys_threads() == 2


def test_the_environment_sets_the_default_number_of_threads(monkeypatch):
    monkeypatch.setenv("PYLANN_THREADS", "7")
    assert (thread_count(), thread_count(3)) == (7, 3)
    monkeypatch.setenv("PYLANN_THREADS", "many")
    with pytest.raises(PylannError, match="PYLANN_THREADS"):
        thread_count()
