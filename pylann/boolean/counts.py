"""Exact counts on packed truth tables, in tasks for the kernels."""

from typing import Literal, NamedTuple

import numpy as np

from pylann.kernels import Backend, run_tasks, thread_count

# What is counted: pairs at distances 1 and 2, pairs across each input, or the rows that are 1.
Statistic = Literal["pairs", "flips", "ones"]


class Batch(NamedTuple):
    """Packed tables of one size.

    Attributes:
        words: (functions, words).
        care: the same shape, or None if every row is known.
        shape: how the caller arranged the functions; () for a single one.
    """

    words: np.ndarray
    care: np.ndarray | None
    inputs: int
    shape: tuple[int, ...] = ()


def count(statistic: Statistic, batch: Batch, backend: Backend, threads: int | None) -> np.ndarray:
    """(functions, 2, terms) int64: how many differ or are 1, and how many are known.

    Pairs at distances 1 and 2 count twice. A task is several tables, or a part of one.
    """
    values, care, inputs, _ = batch
    functions, words = values.shape
    if statistic == "ones":
        ones = np.bitwise_count(values if care is None else values & care).sum(1, np.int64)
        known = 1 << inputs if care is None else np.bitwise_count(care).sum(1, np.int64)
        return np.stack(np.broadcast_arrays(ones, known), 1)[..., None]
    if statistic == "pairs":
        kernel, terms = backend.kernels.count_pairs, 2
    else:
        kernel, terms = backend.kernels.count_flips, inputs
    task_words = backend.arrays.task_words
    if functions * words <= task_words and threads is None:
        counts = np.empty((functions, 2, terms), np.int64)
        kernel(values, care, inputs, 0, words, counts)
        return counts
    span = min(words, task_words)
    height, parts = task_words // span, words // span
    partial = np.empty((parts, functions, 2, terms), np.int64)

    def count_part(task: int, worker: int) -> None:
        group, part = divmod(task, parts)
        chosen = slice(group * height, (group + 1) * height)
        cared = None if care is None else care[chosen]
        kernel(values[chosen], cared, inputs, part * span, (part + 1) * span, partial[part, chosen])

    tasks = -(-functions // height) * parts
    run_tasks(count_part, tasks, backend.arrays.threads(thread_count(threads)))
    return partial[0] if parts == 1 else partial.sum(axis=0)
