"""The sweep, from the user's arguments to its result."""

import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

import numpy as np

from pylann.boolean.batch import as_batch, as_functions, stacked
from pylann.boolean.circuits.circuit import Circuit, Function
from pylann.boolean.files import read
from pylann.boolean.sweeps.execution import run_jobs
from pylann.boolean.sweeps.jobs import Finished, Job
from pylann.boolean.sweeps.result import SweepResult
from pylann.boolean.sweeps.runs import Runs
from pylann.boolean.sweeps.settings import Settings, require_trainable
from pylann.boolean.sweeps.store import open_store
from pylann.boolean.table import TruthTable
from pylann.errors import PylannError
from pylann.files import FilePath
from pylann.kernels import thread_count
from pylann.progress import progress_bar


def sweep(
    functions: Any,
    architectures: Iterable[int | str | Sequence[int]] = ((5,), (250, 10)),
    *,
    repeats: int = 5,
    epochs: int = 800,
    seed: int = 0,
    rate: float = 0.05,
    momentum: float = 0.3,
    split: tuple[float, float, float] = (0.5, 0.25, 0.25),
    initial_scale: float = 0.5,
    bipolar: bool = False,
    backend: str = "auto",
    threads: int | None = None,
    executor: Executor | None = None,
    store: FilePath | None = None,
    progress: bool | None = None,
) -> SweepResult:
    """Train every architecture on every function, and see how well it does on unseen rows.

    This is the experiment of Franco et al. (2005), for any Boolean functions. One *run* splits a
    function's truth table at random into training, validation and test rows, and trains a network
    of logistic neurons on the first part. The network of the epoch with the least validation error
    is then scored on the test rows.

    Args:
        functions: an array of shape (functions, 2**N), a list of `TruthTable` or `Circuit`, or the
            path of a file that `read` takes. Don't-care rows are left out. If the functions differ
            in their number of inputs N, the smaller ones get further inputs that they ignore.
        architectures: the networks to compare, each given by the widths of its hidden layers:
            `[5, (250, 10)]` is one layer of 5 neurons against two layers of 250 and 10.
        repeats: how many runs each architecture gets on each function. Each has its own split and
            first weights.
        epochs: how often a network passes over its training rows.
        seed: decides the splits and the first weights.
        rate: the learning rate of backpropagation, which updates the weights after each row.
        momentum: the share of each update that the next one keeps.
        split: the shares of the rows for training, validation and test.
        initial_scale: weights and biases start uniform in ±initial_scale.
        bipolar: whether to feed the inputs as -1 and 1, rather than 0 and 1.
        backend: "auto", or one of `pylann.backends()`.
        threads: how many threads train. The default is one for each core.
        executor: a `concurrent.futures.Executor` that trains in place of those threads. For a Dask
            cluster, give `client.get_executor()`.
        store: the path of a file that keeps runs as they finish. The runs that it already holds
            are not trained again, so the same call resumes an interrupted sweep.
        progress: whether to show a progress bar. The default shows one on a terminal.

    Returns:
        A `SweepResult`, which holds every run and prints as a table of means.

    Examples:
        >>> from pylann.boolean import sweep, symmetric_functions
        >>> result = sweep(symmetric_functions(4), [(3,), (6, 2)], repeats=2, epochs=50)
        >>> result.generalization.shape
        (2, 32, 2)
    """
    settings = Settings(seed, epochs, rate, momentum, split, initial_scale, bipolar)
    threads = thread_count(threads)
    if executor is not None and not isinstance(executor, Executor):
        raise PylannError(
            "executor must be a concurrent.futures.Executor: for Dask, give client.get_executor()"
        )
    if isinstance(functions, os.PathLike) or (isinstance(functions, str) and "." in functions):
        functions = read(functions)
    if (listed := as_functions(functions)) is not None:
        functions = as_tables(listed)
    batch = as_batch(functions) if listed is None else stacked(functions)
    runs = Runs(batch, architectures, repeats, settings, backend)

    with nullcontext() if store is None else open_store(store, settings) as kept:
        if kept is not None:
            runs.load(kept)
        # Progress counts work rather than runs, or the time left would be wrong.
        work = runs.work_left()
        done = 0.0
        with progress_bar("Training", 1000, "‰", progress) as advance:

            def keep(jobs: list[tuple[Job, Finished]]) -> None:
                nonlocal done
                if kept is not None:
                    kept.add(jobs)
                before = round(done)
                for job, finished in jobs:
                    runs.put(job.architecture, job.functions, job.repeats, finished.scores)
                    done += 1000 * runs.work_of(job) / work
                advance(round(done) - before)

            run_jobs(runs.jobs(threads), keep, executor, threads)
    return runs.result(_names(functions))


def as_tables(functions: Sequence[Function]) -> list[TruthTable]:
    """The functions as tables of one size. Smaller ones get inputs that they ignore, on top."""
    inputs = max(function.inputs for function in functions)
    require_trainable(inputs)
    tables = [f.table() if isinstance(f, Circuit) else f for f in functions]
    smaller = [index for index, table in enumerate(tables) if table.inputs < inputs]
    if smaller:
        warnings.warn(
            f"{len(smaller):,} of the functions have fewer than {inputs} inputs, and get more that "
            "they ignore; to train on their own inputs, sweep each size by itself",
            stacklevel=3,
        )
    for index in smaller:
        table = tables[index]
        copies = 1 << (inputs - table.inputs)
        care = None if table.care is None else np.tile(table.care, copies)
        tables[index] = TruthTable(np.tile(table.values, copies), care, name=table.name)
    return tables


def _names(functions: Any) -> tuple[str | None, ...] | None:
    tables = functions if isinstance(functions, list | tuple) else [functions]
    if not any(isinstance(table, TruthTable) and table.name for table in tables):
        return None
    return tuple(table.name if isinstance(table, TruthTable) else None for table in tables)
