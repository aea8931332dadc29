"""Exact counts for a circuit: simulate its truth tables, a slab at a time, and count those."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from pylann.boolean import bits
from pylann.boolean.circuits.netlist import BLOCK_INPUTS, Netlist
from pylann.boolean.counts import Batch, Statistic, count
from pylann.kernels import Backend, run_tasks, thread_count

# A slab has at most 2**29 rows, which take 64 MiB.
SLAB_INPUTS = 29
# Tables this small are never cut up: two thirds of their inputs must fill a block.
_WHOLE_INPUTS = 20
# Lookups times blocks of rows: the least that is worth a thread, and about 0.3 s.
_LEAST_TASK, _MOST_TASK = 2**14, 2**23
# Each task plans its steps anew, which costs as much as a few runs of them.
_LEAST_RUNS = 16


def tabulate(
    netlist: Netlist,
    outputs: list[int],
    inputs: Sequence[int],
    backend: Backend,
    threads: int | None,
    rows: range | None = None,
    buffer: np.ndarray | None = None,
) -> Batch:
    """The outputs' truth tables over these inputs, the first on top, with other inputs at 0.

    Args:
        rows: a part of the tables, in whole blocks.
        buffer: uint64 to write them to.
    """
    literals = netlist.literals(outputs).ravel()
    # The lowest inputs vary within a block, and each run flips the others to its own number.
    nodes, inner = np.array(inputs[::-1], np.int32) + 1, min(len(inputs), BLOCK_INPUTS)
    block, rows = _block(len(inputs)), rows or range(1 << len(inputs))
    flips = np.arange(rows.start >> inner, rows.stop >> inner, dtype=np.uint64)
    tables = np.ndarray((len(literals), len(flips), block.shape[1]), np.uint64, buffer)
    job = netlist.lookups(backend), literals, nodes, block, inner, flips
    simulate = backend.host_kernels.simulate
    if len(flips) * len(netlist.gates) <= _LEAST_TASK or len(flips) == 1:
        simulate(*job, 0, len(flips), tables)
    else:
        threads = thread_count(threads)
        steps = _fan_outs(netlist, outputs, (), backend)[0] + len(literals)
        most = max(_MOST_TASK, _LEAST_RUNS * steps)
        work = min(max(steps * len(flips) // (2 * threads), _LEAST_TASK), most)
        runs = min(1 << max((work // steps).bit_length() - 1, 1), len(flips))
        run_tasks(
            lambda task, _: simulate(*job, task * runs, (task + 1) * runs, tables),
            len(flips) // runs,
            threads,
        )
    if inner < bits.WORD_INPUTS:
        tables &= bits.full_word(inner)
    words = tables.reshape(len(literals) // len(outputs), len(outputs), -1)
    return Batch(words[0], words[1] if len(words) > 1 else None, len(inputs))


def _fan_outs(
    netlist: Netlist, outputs: list[int], inputs: Sequence[int], backend: Backend
) -> tuple[int, np.ndarray]:
    """How many lookups the outputs need, and how many of these each input reaches."""
    counts = np.empty(len(inputs), np.int64)
    cone = (
        netlist.lookups(backend),
        netlist.literals(outputs).ravel(),
        np.array(inputs, np.int32) + 1,
    )
    return backend.host_kernels.count_fan_outs(*cone, counts), counts


@cache
def _block(inputs: int) -> np.ndarray:
    """The first block of a table's rows, as (inputs, words), from the lowest input up."""
    rows = np.arange(1 << min(inputs, BLOCK_INPUTS))
    return bits.pack((rows >> np.arange(inputs)[:, None] & 1).astype(np.uint8))


def count_circuit(
    statistic: Statistic,
    netlist: Netlist,
    outputs: list[int],
    support: Sequence[int],
    backend: Backend,
    threads: int | None,
) -> np.ndarray:
    """What `count` gives for the outputs' tables over `support`, in memory that is bounded.

    Where the tables would take more than three slabs, the inputs are cut into thirds. Any two
    inputs lie within two thirds, so three passes over tables of two thirds meet every pair of
    rows. Each pass counts for its middle third: the pairs within it, and those across it and the
    lowest third. That is all the pairs in those tables, less the pairs within the lowest third.
    """
    inputs = len(support)
    room = 1 << (SLAB_INPUTS - len(netlist.literals(outputs)) + 1)
    if inputs <= _WHOLE_INPUTS or len(outputs) <= 3 * (room >> inputs):
        places = np.arange(inputs)
        if inputs > BLOCK_INPUTS + 1:
            # The inputs that reach the most go within a block, and those that reach the least just
            # above it: they change from run to run, and the rest is not simulated again.
            places = np.argsort(-_fan_outs(netlist, outputs, support, backend)[1])
            places = np.roll(places, -BLOCK_INPUTS)
        order = np.array(support, int)[places].tolist()
        slabs = _slabs(netlist, outputs, order, inputs, room, backend, threads)
        total = np.concatenate([count(statistic, slab, backend, threads) for _, slab in slabs])
        return total[..., np.argsort(places)] if statistic == "flips" else total
    thirds = np.array_split(np.arange(inputs), 3)
    terms = {"pairs": 2, "flips": inputs, "ones": 1}[statistic]
    total = np.zeros((len(outputs), 2, terms), np.int64)

    def summed(slab: Batch, width: int) -> np.ndarray:
        """Each output's counts, over its part of the slab as tables of `width` inputs."""
        shape = -1, bits.word_count(width)
        care = None if slab.care is None else slab.care.reshape(shape)
        counts = count(statistic, Batch(slab.words.reshape(shape), care, width), backend, threads)
        return np.einsum("otij->oij", counts.reshape(len(slab.words), -1, *counts.shape[1:]))

    for turn in range(1 if statistic == "ones" else 3):
        top, middle, lowest = thirds[turn:] + thirds[:turn]
        order, width = [support[i] for i in (*top, *middle, *lowest)], inputs - len(top)
        for some, slab in _slabs(netlist, outputs, order, width, room, backend, threads):
            if statistic == "flips":
                total[some, :, middle] += summed(slab, width)[..., : len(middle)]
            else:
                total[some] += summed(slab, width)
            if statistic == "pairs":
                total[some] -= summed(slab, len(lowest))
        del slab  # Or its memory would stay beside that of the next pass.
    return total


def _slabs(
    netlist: Netlist,
    outputs: list[int],
    order: Sequence[int],
    width: int,
    room: int,
    backend: Backend,
    threads: int | None,
) -> Iterator[tuple[slice, Batch]]:
    """Some outputs and a multiple of 2**width of their rows, until all have come. Each slab has
    at most `room` rows, and overwrites the one before."""
    height = min(room >> width, len(outputs))
    rows = 1 << min((room // height).bit_length() - 1, len(order))
    buffer = np.empty(len(netlist.literals(outputs)) * height * -(-rows // 64), np.uint64)
    for first in range(0, len(outputs), height):
        some = slice(first, first + height)
        for row in range(0, 1 << len(order), rows):
            part = range(row, row + rows)
            yield some, tabulate(netlist, outputs[some], order, backend, threads, part, buffer)
