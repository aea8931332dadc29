"""Sweeps beside the same protocol in JAX, on more threads and workers, and at a million runs."""

import os
import time
import timeit
import tracemalloc

import numpy as np
import pytest

from pylann import boolean
from pylann.boolean.batch import as_batch
from pylann.boolean.sweeps import draws
from pylann.boolean.sweeps.settings import all_widths, as_architecture, parameter_count
from tests.boolean.sweeps.trials import two_dask_workers

# The inputs, the hidden layers, and batch sizes around JAX's best.
CASES = {
    "8-5-1": (8, "5", (64, 256)),
    "8-50-1": (8, "50", (32, 128)),
    "8-250-1": (8, "250", (8, 32)),
    "8-250-10-1": (8, "250-10", (4, 16)),
    "12-20-1": (12, "20", (16, 64)),
}


@pytest.fixture(scope="module")
def peer():
    """JAX, started while the process has one core: its threads stay there."""
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("JAX cannot be held to one core here")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        pytest.importorskip("jax").numpy.zeros(1).block_until_ready()
    finally:
        os.sched_setaffinity(0, cores)
    from bench import jax_backprop

    return jax_backprop


def functions_of(inputs, count):
    by_weight = np.arange(count)[:, None] * 197 + 28 >> np.arange(inputs + 1) & 1
    return by_weight.astype(np.uint8)[:, np.bitwise_count(np.arange(2**inputs))]


def in_jax(peer, inputs, hidden, count, epochs):
    """The compiled peer, on the splits and weights that a sweep draws."""
    functions, widths = functions_of(inputs, count), all_widths(inputs, as_architecture(hidden))
    names = [f"0 {key.decode()} 0 0" for key in draws.fingerprints(as_batch(functions))]
    weights = draws.first_weights(names, hidden, parameter_count(widths), 0.5)
    half = 2**inputs // 2
    parts = np.split(draws.shuffled_rows(names, inputs, None), [half, half + half // 2], axis=1)
    arrays = weights, functions, *parts[:2]
    trainer = peer.compile_trainer(tuple(widths.tolist()), epochs, *arrays)
    return lambda: trainer(*arrays)


@pytest.mark.parametrize("case", CASES)
def test_sweep(case, peer, race, record, quick):
    inputs, hidden, batches = CASES[case]
    epochs = 2 if quick else 800 >> (inputs - 8)

    def seconds_each(count):
        trial = in_jax(peer, inputs, hidden, count, max(1, epochs // 100))
        return min(timeit.repeat(trial, number=1, repeat=3)) / count

    count = 2 if quick else min(batches, key=seconds_each)
    rival, spent = in_jax(peer, inputs, hidden, count, epochs), []

    def timed_rival():
        start = time.perf_counter()
        found = rival()
        spent.append(time.perf_counter() - start)
        return found

    def ours(backend, epochs=epochs):
        functions = functions_of(inputs, count)
        return boolean.sweep(
            functions, [hidden], repeats=1, epochs=epochs, threads=1, backend=backend
        )

    name = f"JAX, {count} networks"
    result, theirs = race(lambda: ours("cpp"), {name: timed_rival}, rounds=3, patience=2)
    ours("numba", 1)
    start = time.perf_counter()
    twin = ours("numba")
    record(f"{name} (pylann on Numba)", 1e3 * (time.perf_counter() - start), 1e3 * min(spent), "ms")
    # Rounding sends a few runs another way, so the median run is compared.
    best_epoch, train_error, _ = theirs[name]
    for found in (result, twin):
        assert np.median(abs(found.train_error.ravel() - train_error)) < 1e-3
        assert np.median(abs(found.best_epoch.ravel() - best_epoch)) <= 1


def study(quick, **options):
    functions = functions_of(8, 8 if quick else 128)
    epochs = 2 if quick else 800
    return boolean.sweep(functions, [5, 50], repeats=1, epochs=epochs, **options).train_error


def test_sweep_on_two_threads(race, quick):
    rivals = {"one thread": lambda: study(quick, threads=1)}
    two, one = race(lambda: study(quick, threads=2), rivals, rounds=3)
    np.testing.assert_array_equal(two, one["one thread"])


def test_sweep_on_two_dask_workers(race, quick):
    with two_dask_workers() as client:
        both, first = client.get_executor(), client.get_executor(workers=[min(client.nthreads())])
        rivals = {"one worker": lambda: study(quick, executor=first)}
        two, one = race(lambda: study(quick, executor=both), rivals, rounds=3)
    np.testing.assert_array_equal(two, one["one worker"])


def test_sweep_memory_at_a_million_runs(record, quick):
    functions = functions_of(2, 8)
    boolean.sweep(functions, [1], epochs=1)
    tracemalloc.start()
    result = boolean.sweep(functions, [1], repeats=500 if quick else 125_000, epochs=1, threads=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    arrays = [*vars(result).values(), *result.mean_weights]
    size = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
    assert (result.best_epoch == 1).all()
    record("the results alone", peak / 2**20, size / 2**20, "MiB")
