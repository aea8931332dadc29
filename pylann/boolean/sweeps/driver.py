"""The sweep: which runs are left to do, and where their results go."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

import numpy as np

from pylann.boolean import bits
from pylann.boolean.batch import as_batch, as_functions, stacked
from pylann.boolean.circuits.circuit import Circuit, Function
from pylann.boolean.counts import Batch
from pylann.boolean.files import read
from pylann.boolean.measure import complexity
from pylann.boolean.sweeps import draws
from pylann.boolean.sweeps.execution import run_jobs
from pylann.boolean.sweeps.jobs import Finished, Job, Scores
from pylann.boolean.sweeps.result import SweepResult
from pylann.boolean.sweeps.settings import (
    MAX_INPUTS,
    MAX_RUNS,
    Architecture,
    Settings,
    all_widths,
    as_architectures,
)
from pylann.boolean.sweeps.store import Store, open_store
from pylann.boolean.table import TruthTable
from pylann.errors import PylannError, whole_number
from pylann.files import FilePath
from pylann.kernels import select, thread_count
from pylann.kernels.protocol.backprop import parameter_count
from pylann.progress import progress_bar

# An architecture's index, and runs of it as indices into (functions, repeats).
Place = tuple[int, tuple[np.ndarray, np.ndarray]]

# The most parameters and table rows that the networks of one job hold together.
_JOB_VALUES = 2**25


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

    This is the experiment of Franco et al. (2005), for any Boolean functions.

    Args:
        functions: what `complexity` takes, such as a (functions, 2**N) array or a list of
            `TruthTable`, or the path of a file for `read`. Don't-care rows are left out. Where the
            functions differ in N, the smaller ones get further inputs that they ignore.
        architectures: for each, the widths of its hidden layers.
        repeats: runs for each function and architecture, each with its own split and weights.
        epochs: passes over the training rows. A run is scored at its least validation error.
        seed: decides the splits and the first weights.
        rate, momentum: of backpropagation, which updates the weights after each row.
        split: the shares of the rows for training, validation and test.
        initial_scale: weights and biases start uniform in ±initial_scale.
        bipolar: feed the inputs as -1 and 1, rather than 0 and 1.
        backend, threads: "auto" or one of `pylann.backends()`, and how many threads to use.
        executor: runs the work instead of `threads`; from Dask, `client.get_executor()`.
        store: a file that keeps runs as they finish. Those that it holds are not run again.
        progress: whether to show a bar. The default shows one on a terminal.

    Returns:
        A `SweepResult`, which holds every run and prints as a table of means.

    >>> from pylann.boolean import symmetric_functions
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
    runs = _Runs(batch, architectures, repeats, settings, backend)

    with nullcontext() if store is None else open_store(store, settings) as kept:
        if kept is not None:
            runs.load(kept)
        # Progress counts work rather than runs, or the time left would be wrong.
        work = runs.work_left()
        done = 0.0
        with progress_bar("Training", 1000, "‰", progress) as advance:

            def keep(jobs: list[tuple[Place, Job, Finished]]) -> None:
                nonlocal done
                if kept is not None:
                    kept.add((job, finished) for _, job, finished in jobs)
                before = round(done)
                for place, job, finished in jobs:
                    runs.put(place, finished.scores)
                    done += 1000 * len(job.repeats) * job.known_rows * runs.costs[place[0]] / work
                advance(round(done) - before)

            run_jobs(runs.jobs(threads), keep, executor, threads)
    return runs.result(_names(functions))


def as_tables(functions: Sequence[Function]) -> list[TruthTable]:
    """The functions as tables of one size. Smaller ones get inputs that they ignore, on top."""
    inputs = max(function.inputs for function in functions)
    _require_trainable(inputs)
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


def _require_trainable(inputs: int) -> None:
    if inputs > MAX_INPUTS:
        raise PylannError(f"a sweep's functions have at most {MAX_INPUTS} inputs, not {inputs:,}")


def _names(functions: Any) -> tuple[str | None, ...] | None:
    tables = functions if isinstance(functions, list | tuple) else [functions]
    if not any(isinstance(table, TruthTable) and table.name for table in tables):
        return None
    return tuple(table.name if isinstance(table, TruthTable) else None for table in tables)


class _Runs:
    """The grid of architectures, functions and repeats. A best epoch of 0 marks a run to do."""

    def __init__(
        self, functions: Batch, architectures: Any, repeats: int, settings: Settings, backend: str
    ) -> None:
        count, inputs = len(functions.words), functions.inputs
        if count == 0:
            raise PylannError("give at least one function")
        _require_trainable(inputs)
        self.architectures: tuple[Architecture, ...] = as_architectures(architectures, inputs)
        shape = len(self.architectures), count, whole_number(repeats, "repeats", 1)
        if (total := shape[0] * shape[1] * shape[2]) > MAX_RUNS:
            raise PylannError(f"a sweep may have at most {MAX_RUNS:,} runs, not {total:,}")
        self.known_rows = np.full(count, 1 << inputs)
        if functions.care is not None:
            self.known_rows = np.bitwise_count(functions.care).sum(axis=1, dtype=np.int64)
        self.parts = {n: settings.part_sizes(n) for n in np.unique(self.known_rows).tolist()}
        self.functions, self.settings, self.backend = functions, settings, backend
        self.chosen = select(backend)
        self.widths = [all_widths(inputs, hidden) for hidden in self.architectures]
        self.costs = [parameter_count(widths) + 100 for widths in self.widths]
        self.fingerprints = draws.fingerprints(functions)
        self.copies = draws.copy_numbers(self.fingerprints)
        self.best_epoch = np.zeros(shape, np.int32)
        self.generalization, self.train_error, self.learned_complexity = np.zeros((3, *shape))
        self.mean_weights = tuple(np.zeros((*shape[1:], len(w) - 1)) for w in self.widths)

    def put(self, place: Place, scores: Scores) -> None:
        architecture, runs = place
        for name, values in scores._asdict().items():
            getattr(self, name)[architecture][runs] = values

    def load(self, store: Store) -> None:
        order = np.argsort(self.fingerprints, kind="stable")
        ordered = self.fingerprints[order]
        for index, architecture in enumerate(self.architectures):
            for keys, copies, repeats, scores in store.read(architecture):
                position = np.searchsorted(ordered, keys) + copies
                wanted = position < np.searchsorted(ordered, keys, side="right")
                wanted &= repeats < self.best_epoch.shape[2]
                place = index, (order[position[wanted]], repeats[wanted])
                self.put(place, Scores._make(column[wanted] for column in scores))

    def work_left(self) -> float:
        rows = (self.best_epoch == 0).sum(axis=2) @ self.known_rows
        return float(rows @ np.array(self.costs, float))

    def jobs(self, threads: int) -> Iterator[tuple[Place, Job]]:
        """The runs left to do. The largest networks go first, so that workers end together."""
        repeats = self.best_epoch.shape[2]
        for index in np.argsort(self.costs)[::-1].tolist():
            left = self.best_epoch[index] == 0
            for known_rows in self.parts:
                runs = np.flatnonzero(left & (self.known_rows == known_rows)[:, None])
                size = self._job_size(index, known_rows, len(runs), threads)
                for first in range(0, len(runs), size):
                    place = index, np.divmod(runs[first : first + size], repeats)
                    yield place, self._job(place, known_rows)

    def _job_size(self, index: int, known_rows: int, runs: int, threads: int) -> int:
        row_passes = self.parts[known_rows][0] * self.settings.epochs
        size = self.chosen.kernels.networks_per_batch(self.widths[index], row_passes)
        if self.chosen.name != "cuda":
            size = min(size, -(-runs // threads))
        return max(1, min(size, _JOB_VALUES // (self.costs[index] + (4 << self.functions.inputs))))

    def _job(self, place: Place, known_rows: int) -> Job:
        index, (functions, repeats) = place
        words, care, inputs, _ = self.functions
        return Job(
            *(self.settings, self.backend, self.architectures[index], inputs, known_rows),
            words=words[functions],
            care=None if care is None else care[functions],
            fingerprints=self.fingerprints[functions],
            copies=self.copies[functions],
            repeats=repeats,
        )

    def result(self, names: tuple[str | None, ...] | None) -> SweepResult:
        return SweepResult(
            architectures=self.architectures,
            settings=self.settings,
            inputs=self.functions.inputs,
            names=names,
            target_complexity=self._target_complexity(),
            **{name: getattr(self, name) for name in Scores._fields},
        )

    def _target_complexity(self) -> np.ndarray:
        words, care, inputs, _ = self.functions
        height = max(1, 2**22 >> inputs)
        totals = []
        for first in range(0, len(words), height):
            part = slice(first, first + height)
            tables = bits.unpack(words[part], inputs)
            if care is not None:
                tables = np.ma.masked_array(tables, bits.unpack(care[part], inputs) == 0)
            totals.append(complexity(tables, backend=self.backend, threads=1).total)
        return np.concatenate(totals)
