"""The protocol of the circuit kernels, which run on the CPU only.

Node 0 of a circuit is the constant 0, its inputs come next, and then its gates, each after the
nodes that it reads. A literal is twice a node, plus 1 for its negation, as in AIGER.
"""

from typing import Protocol

import numpy as np


class CircuitKernels(Protocol):
    def map_gates(self, gates: np.ndarray, lookups: np.ndarray) -> None:
        """Write each AND gate as a lookup on three earlier nodes, so that few lookups are needed.

        Args:
            gates: (gates, 2) int32, the literals that each gate reads.
            lookups: (nodes, 4) int32. The gates' rows, which are the last, get three nodes a, b, c
                and a table whose bit a + 2b + 4c is the gate's value.
        """

    def count_fan_outs(
        self, lookups: np.ndarray, outputs: np.ndarray, inputs: np.ndarray, counts: np.ndarray
    ) -> int:
        """Return how many lookups the outputs need, and fill the int64 `counts` with how many of
        these each of at most 64 inputs reaches. The arguments are as for `simulate`."""

    def simulate(
        self,
        lookups: np.ndarray,
        outputs: np.ndarray,
        inputs: np.ndarray,
        rows: np.ndarray,
        first: int,
        flips: np.ndarray,
        start: int,
        stop: int,
        values: np.ndarray,
    ) -> None:
        """Run a circuit on the same rows many times, each time with some inputs flipped.

        A run makes only the lookups that the outputs need, and that the bits of its flip reach up
        to the highest that has changed since the run before.

        Args:
            lookups: from `map_gates`, with zeros in the other rows.
            outputs: int32 literals.
            inputs, rows: int32 nodes, and their values as (inputs, words) uint64, one row a bit.
            first, flips: in run v, bit j of the uint64 flips[v] negates inputs[first + j].
            start, stop: the runs to make.
            values: (outputs, runs, words) uint64, of which those runs are written.
        """
