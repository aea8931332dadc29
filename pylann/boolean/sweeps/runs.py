"""All the runs of a sweep: the scores of those that are done, and jobs for those that are left."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pylann.boolean import bits
from pylann.boolean.counts import Batch
from pylann.boolean.sweeps import draws
from pylann.boolean.sweeps.jobs import Job, Scores, complexities
from pylann.boolean.sweeps.result import SweepResult
from pylann.boolean.sweeps.settings import (
    MAX_RUNS,
    Architecture,
    Settings,
    all_widths,
    as_architectures,
    require_trainable,
)
from pylann.boolean.sweeps.store import Store
from pylann.errors import PylannError, whole_number
from pylann.kernels import select
from pylann.kernels.protocol.backprop import parameter_count

# The most parameters and table rows that the networks of one job hold together.
_JOB_VALUES = 2**25


class Runs:
    """Arrays are (architectures, functions, repeats). A best epoch of 0 marks a run to do."""

    def __init__(
        self, functions: Batch, architectures: Any, repeats: int, settings: Settings, backend: str
    ) -> None:
        count, inputs = len(functions.words), functions.inputs
        if count == 0:
            raise PylannError("give at least one function")
        require_trainable(inputs)
        self.architectures = as_architectures(architectures, inputs)
        self.repeats = whole_number(repeats, "repeats", 1)
        shape = len(self.architectures), count, self.repeats
        if (total := shape[0] * shape[1] * shape[2]) > MAX_RUNS:
            raise PylannError(f"a sweep may have at most {MAX_RUNS:,} runs, not {total:,}")
        self.known_rows = np.full(count, 1 << inputs)
        if functions.care is not None:
            self.known_rows = np.bitwise_count(functions.care).sum(axis=1, dtype=np.int64)
        self.training_rows = {
            known: settings.part_sizes(known)[0] for known in np.unique(self.known_rows).tolist()
        }
        self.functions, self.settings, self.backend = functions, settings, backend
        self.kernels = select(backend).kernels
        # The work of one row: besides the weights, it has a fixed cost.
        self.row_work = {
            hidden: parameter_count(all_widths(inputs, hidden)) + 100
            for hidden in self.architectures
        }
        self.fingerprints = draws.fingerprints(functions)
        self.copies = draws.copy_numbers(self.fingerprints)
        self.best_epoch = np.zeros(shape, np.int32)
        self.generalization, self.train_error, self.learned_complexity = np.zeros((3, *shape))
        self.mean_weights = tuple(np.zeros((*shape[1:], len(h) + 1)) for h in self.architectures)

    def put(
        self, hidden: Architecture, functions: np.ndarray, repeats: np.ndarray, scores: Scores
    ) -> None:
        index = self.architectures.index(hidden)
        for name, values in scores._asdict().items():
            getattr(self, name)[index][functions, repeats] = values

    def load(self, store: Store) -> None:
        order = np.argsort(self.fingerprints, kind="stable")
        ordered = self.fingerprints[order]
        for hidden in self.architectures:
            for keys, copies, repeats, scores in store.read(hidden):
                position = np.searchsorted(ordered, keys) + copies
                wanted = position < np.searchsorted(ordered, keys, side="right")
                wanted &= repeats < self.repeats
                scores = Scores._make(column[wanted] for column in scores)
                self.put(hidden, order[position[wanted]], repeats[wanted], scores)

    def work_left(self) -> float:
        rows = (self.best_epoch == 0).sum(axis=2) @ self.known_rows
        return float(rows @ np.array(list(self.row_work.values()), float))

    def work_of(self, job: Job) -> int:
        return len(job.repeats) * job.known_rows * self.row_work[job.architecture]

    def jobs(self, threads: int) -> Iterator[Job]:
        """The runs left to do. The largest networks go first, so that workers end together."""
        # Networks train fastest side by side, so a batch is cut only to give each thread a share.
        share = self.work_left() / (1 if self.backend == "cuda" else threads)
        for hidden in sorted(self.architectures, key=self.row_work.__getitem__, reverse=True):
            left = self.best_epoch[self.architectures.index(hidden)] == 0
            for known_rows in self.training_rows:
                runs = np.flatnonzero(left & (self.known_rows == known_rows)[:, None])
                size = self._job_size(hidden, known_rows, share)
                for first in range(0, len(runs), size):
                    yield self._job(hidden, known_rows, runs[first : first + size])

    def _job_size(self, hidden: Architecture, known_rows: int, most_work: float) -> int:
        inputs, row_work = self.functions.inputs, self.row_work[hidden]
        row_passes = self.training_rows[known_rows] * self.settings.epochs
        size = min(
            self.kernels.networks_per_batch(all_widths(inputs, hidden), row_passes),
            math.ceil(most_work / (known_rows * row_work)),
            _JOB_VALUES // (row_work + (4 << inputs)),
        )
        return max(1, size)

    def _job(self, hidden: Architecture, known_rows: int, runs: np.ndarray) -> Job:
        functions, repeats = np.divmod(runs, self.repeats)
        words, care, inputs, _ = self.functions
        return Job(
            *(self.settings, self.backend, hidden, inputs, known_rows),
            functions=functions,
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
            totals.append(complexities(tables, None if care is None else care[part], self.backend))
        return np.concatenate(totals)
