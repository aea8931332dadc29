"""A circuit's answers to random rows and their neighbours."""

import numpy as np

from pylann.boolean.circuits.netlist import BLOCK_WORDS, Netlist
from pylann.boolean.counts import Statistic
from pylann.boolean.sampling import Sampling, sample
from pylann.kernels import Backend, thread_count

# The outputs that are sampled together, which bounds the memory.
_OUTPUTS = 128
# Large circuits take fewer rows at a time, so that a task ends within a second.
_GATES_TIMES_WORDS, _LEAST_WORDS = 2**26, 32


def sample_circuit(
    statistic: Statistic,
    netlist: Netlist,
    outputs: list[int],
    inputs: int,
    sampling: Sampling,
    backend: Backend,
    threads: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """What `sample` gives for these outputs, as functions of the netlist's first inputs."""
    lookups, nodes = netlist.lookups(backend), np.arange(1, 1 + inputs, dtype=np.int32)
    span = min(max(_GATES_TIMES_WORDS // len(lookups), _LEAST_WORDS), BLOCK_WORDS)

    def sample_some(some: list[int]) -> tuple[np.ndarray, np.ndarray]:
        literals = netlist.literals(some)

        def respond(rows: np.ndarray, chosen: np.ndarray, first: int, count: int) -> np.ndarray:
            flips = np.array([0, *(1 << bit for bit in range(count))], np.uint64)
            wanted = literals[:, chosen].ravel()
            values = np.empty((len(wanted), len(flips), rows.shape[1]), np.uint64)
            job = lookups, wanted, nodes, rows, first, flips
            backend.host_kernels.simulate(*job, 0, len(flips), values)
            return values.reshape(len(literals), len(chosen), *values.shape[1:])

        reach = netlist.reach(some, backend)[:, :inputs]
        return sample(statistic, respond, reach, sampling, span, thread_count(threads))

    parts = [sample_some(outputs[i : i + _OUTPUTS]) for i in range(0, len(outputs), _OUTPUTS)]
    return np.concatenate([counts for counts, _ in parts]), np.concatenate([e for _, e in parts])
