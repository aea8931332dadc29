"""Sweeps beside the same protocol in JAX, on more threads and workers, and at a million runs."""

import os
import time
import timeit
import tracemalloc
from itertools import product
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from pylann import boolean
from pylann.boolean.batch import as_batch
from pylann.boolean.sweeps import draws
from pylann.boolean.sweeps.settings import all_widths, as_architecture
from pylann.kernels.protocol.backprop import parameter_count
from tests.boolean.sweeps.trials import two_dask_workers


class Case(NamedTuple):
    """A sweep, and the batch at which each form of the peer was fastest."""

    inputs: int
    hidden: str
    epochs: int
    networks: int
    usual_batch: int
    tuned_batch: int
    networks_last: bool = False


CASES = {
    "8-5-1": Case(8, "5", 800, 256, 256, 64, networks_last=True),
    "8-5-1, 400 epochs": Case(8, "5", 400, 256, 256, 64, networks_last=True),
    "8-5-1, 40 epochs": Case(8, "5", 40, 256, 256, 64, networks_last=True),
    "8-50-1": Case(8, "50", 800, 128, 128, 4),
    "8-250-1": Case(8, "250", 800, 32, 32, 4),
    "8-250-10-1": Case(8, "250-10", 800, 16, 16, 4),
    "12-20-1": Case(12, "20", 50, 64, 16, 64, networks_last=True),
}

# "Tuned" JAX compiles each loop into one kernel, which XLA does only for tiny loops unless this
# flag says otherwise. The flag holds for the whole process, so the usual form turns that off.
WHOLE_LOOPS = f"--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold={10**9}"
USUAL = {"options": {"xla_disable_hlo_passes": "small-while-loop-hoisting"}}
TUNED = {"unroll": 1, "options": {"xla_cpu_prefer_vector_width": 512}}


@pytest.fixture(scope="module")
def peer():
    """JAX, started while the process has one core: its threads stay there."""
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("JAX cannot be held to one core here")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        with mock.patch.dict(os.environ, XLA_FLAGS=WHOLE_LOOPS):
            pytest.importorskip("jax").numpy.zeros(1).block_until_ready()
    finally:
        os.sched_setaffinity(0, cores)
    from bench import jax_backprop

    return jax_backprop


def functions_of(inputs, count):
    by_weight = np.arange(count)[:, None] * 197 + 28 >> np.arange(inputs + 1) & 1
    return by_weight.astype(np.uint8)[:, np.bitwise_count(np.arange(2**inputs))]


def in_jax(peer, case, count, **settings):
    """The compiled peer for the first networks, on the splits and weights that a sweep draws."""
    inputs, hidden = case.inputs, case.hidden
    functions, widths = functions_of(inputs, count), all_widths(inputs, as_architecture(hidden))
    names = [f"0 {key.decode()} 0 0" for key in draws.fingerprints(as_batch(functions))]
    weights = draws.first_weights(names, hidden, parameter_count(widths), 0.5)
    half = 2**inputs // 2
    parts = np.split(draws.shuffled_rows(names, inputs, None), [half, half + half // 2], axis=1)
    arrays = weights, functions, *parts[:2]
    trainer = peer.compile_trainer(tuple(widths.tolist()), case.epochs, *arrays, **settings)
    return lambda: trainer(*arrays)


@pytest.mark.parametrize("name", CASES)
def test_sweep(name, peer, race, record, quick):
    case = CASES[name]
    if quick:
        if name not in ("8-5-1", "8-250-10-1"):
            pytest.skip("two cases show both layouts of the peer, which is slow to compile")
        case = case._replace(epochs=2, networks=2, usual_batch=2, tuned_batch=2)
    functions, usual_times = functions_of(case.inputs, case.networks), []
    usual = in_jax(peer, case, case.usual_batch, **USUAL)

    def timed_usual():
        start = time.perf_counter()
        found = usual()
        usual_times.append(time.perf_counter() - start)
        return found

    def ours(backend):
        options = {"repeats": 1, "epochs": case.epochs, "threads": 1, "backend": backend}
        return boolean.sweep(functions, [case.hidden], **options)

    tuned = in_jax(peer, case, case.tuned_batch, networks_last=case.networks_last, **TUNED)
    rivals = {"JAX": timed_usual, "tuned JAX": tuned}
    scale = {"JAX": case.networks / case.usual_batch, "tuned JAX": case.networks / case.tuned_batch}
    result, theirs = race(lambda: ours("cpp"), rivals, rounds=3, patience=5, scale=scale)
    twin = ours("numba")
    on_numba = min(timeit.repeat(lambda: ours("numba"), number=1, repeat=1 if quick else 2))
    record("JAX (pylann on Numba)", 1e3 * on_numba, 1e3 * min(usual_times) * scale["JAX"], "ms")
    # Rounding sends a few runs another way, so the median run is compared.
    for found, (best_epoch, train_error, _) in product((result, twin), theirs.values()):
        assert np.median(abs(found.train_error.ravel()[: len(train_error)] - train_error)) < 1e-3
        assert np.median(abs(found.best_epoch.ravel()[: len(best_epoch)] - best_epoch)) <= 1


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
