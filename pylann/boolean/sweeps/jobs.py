"""A job is a batch of runs that one thread or worker trains and scores."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pylann.boolean import bits
from pylann.boolean.measure import complexity
from pylann.boolean.sweeps import draws
from pylann.boolean.sweeps.settings import Architecture, Settings, all_widths, label
from pylann.kernels import select
from pylann.kernels.protocol.backprop import parameter_count


class Job(NamedTuple):
    """Runs of one architecture, on functions with equally many known rows. Arrays are by run."""

    settings: Settings
    backend: str
    architecture: Architecture
    inputs: int
    known_rows: int
    functions: np.ndarray  # Their indices in the sweep.
    words: np.ndarray
    care: np.ndarray | None
    fingerprints: np.ndarray
    copies: np.ndarray
    repeats: np.ndarray

    def runs(self) -> list[tuple[str, int, int]]:
        """Each run's fingerprint, copy and repeat."""
        columns = self.fingerprints.astype(str), self.copies, self.repeats
        return list(zip(*(column.tolist() for column in columns), strict=True))


class Scores(NamedTuple):
    """What is kept of runs. The arrays have the runs' shape; `mean_weights` adds one of layers."""

    generalization: np.ndarray
    best_epoch: np.ndarray
    train_error: np.ndarray
    learned_complexity: np.ndarray
    mean_weights: np.ndarray


class Finished(NamedTuple):
    """A job's scores, and what the machine that ran it used."""

    scores: Scores
    backend: str
    instruction_set: str


# A process pool cannot cancel the jobs that it has queued, so its workers have to refuse them.
_interrupted_sweeps: set[bytes] = set()


def run_job(job: Job, sweep_id: bytes, stop: np.ndarray) -> Finished:
    """Train and score a job. The result is meaningless once `stop[0]` is set."""
    if threading.current_thread() is not threading.main_thread():
        return _run(job, stop)
    # As in a process pool: Python acts on Ctrl-C in this thread only, so it must not be the one
    # that is inside the kernel.
    if sweep_id in _interrupted_sweeps:
        raise KeyboardInterrupt
    own_stop = np.zeros(1, np.uint8)
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(_run, job, own_stop).result()
        except KeyboardInterrupt:
            _interrupted_sweeps.add(sweep_id)
            raise
        finally:
            own_stop[0] = 1


def _run(job: Job, stop: np.ndarray) -> Finished:
    settings, backend = job.settings, select(job.backend)
    names = [f"{settings.seed} {function} {copy} {repeat}" for function, copy, repeat in job.runs()]
    widths = all_widths(job.inputs, job.architecture)
    weights = draws.first_weights(
        names, label(job.architecture), parameter_count(widths), settings.initial_scale
    )
    rows = draws.shuffled_rows(names, job.inputs, job.care)
    ends = np.cumsum(settings.part_sizes(job.known_rows))
    training, validation, test, _ = map(np.ascontiguousarray, np.split(rows, ends, axis=1))
    tables = bits.unpack(job.words, job.inputs)

    best_epoch, train_error = np.zeros(len(names), np.int32), np.zeros(len(names), np.float32)
    outputs = np.zeros(tables.shape, np.float32)
    backend.kernels.train_networks(
        *(widths, weights, tables, training, validation),
        *(settings.epochs, settings.rate, settings.momentum, settings.bipolar),
        *(best_epoch, train_error, outputs, stop),
    )

    learned = outputs > 0.5
    generalization = np.take_along_axis(learned == tables, test, axis=1).mean(axis=1)
    scores = Scores(
        generalization,
        best_epoch,
        train_error.astype(np.float64),
        complexities(learned, job.care, job.backend),  # On the target's rows, so that they compare.
        _mean_weights(widths, weights),
    )
    return Finished(scores, backend.name, backend.instruction_set)


def complexities(tables: np.ndarray, care: np.ndarray | None, backend: str) -> np.ndarray:
    """C of each of (functions, 2**N) tables, on the rows that the packed `care` marks."""
    if care is not None:
        tables = np.ma.masked_array(tables, bits.unpack(care, bits.inputs_of(tables.shape[1])) == 0)
    return complexity(tables, backend=backend, threads=1).total


def _mean_weights(widths: np.ndarray, weights: np.ndarray) -> np.ndarray:
    means = []
    for fan_in, neurons in pairwise(widths.tolist()):
        layer, weights = np.split(weights, [neurons * (fan_in + 1)], axis=1)
        without_biases = layer.reshape(-1, neurons, fan_in + 1)[..., :-1]
        means.append(np.abs(without_biases, dtype=np.float64).reshape(len(layer), -1).mean(axis=1))
    return np.stack(means, axis=1)
