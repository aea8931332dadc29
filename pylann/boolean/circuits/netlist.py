"""The gates that the outputs of a circuit share, numbered as in kernels/protocol/circuit.py."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from pylann.boolean import bits
from pylann.errors import PylannError
from pylann.kernels import Backend
from pylann.limits import require_within

MAX_GATES = 2**22
MAX_INPUTS = 2**16
MAX_OUTPUTS = 2**20
MAX_INPUTS_TIMES_OUTPUTS = 2**30

FALSE, TRUE = 0, 1

# The kernels simulate up to 2**14 rows at a time.
BLOCK_INPUTS = 14
BLOCK_WORDS = bits.word_count(BLOCK_INPUTS)
_TRACED_INPUTS = 2**11
_ANY_OF_THREE = 0b11111110


def require_size(inputs: int, outputs: int = 1, gates: int = 0) -> None:
    require_within(inputs, MAX_INPUTS, "inputs")
    if not outputs:
        raise PylannError("there are no outputs")
    require_within(outputs, MAX_OUTPUTS, "outputs")
    require_within(gates, MAX_GATES, "gates")
    require_within(inputs * outputs, MAX_INPUTS_TIMES_OUTPUTS, "inputs times outputs")


class Netlist:
    """An and-inverter graph.

    Attributes:
        gates: (gates, 2) int32, the literals that each gate reads.
        outputs: (outputs, 2) int32, the literals of each output's value and of where it is known.
    """

    def __init__(
        self, inputs: int, gates: np.ndarray, values: Sequence[int], known: Sequence[int] = ()
    ) -> None:
        self.inputs, self.gates = inputs, gates
        self.outputs = np.full((len(values), 2), TRUE, np.int32)
        self.outputs[:, 0] = values
        self.outputs[: len(known), 1] = known
        self._lookups: np.ndarray | None = None
        self._reach: np.ndarray | None = None

    def lookups(self, backend: Backend) -> np.ndarray:
        """The gates in the form that the kernels simulate."""
        if self._lookups is None:
            lookups = np.zeros((1 + self.inputs + len(self.gates), 4), np.int32)
            backend.host_kernels.map_gates(self.gates, lookups)
            self._lookups = lookups
        return self._lookups

    def literals(self, outputs: list[int]) -> np.ndarray:
        """(kinds, outputs): their values and, if any has don't-cares, where they are known."""
        literals = self.outputs[outputs].T
        return literals[: 1 + (literals[1] != TRUE).any()]

    def reach(self, outputs: int | list[int], backend: Backend) -> np.ndarray:
        """For each of these outputs, whether each input is wired to it."""
        if self._reach is None:
            self._reach = self._trace(backend)
        return np.unpackbits(self._reach[outputs], -1, self.inputs, "little").view(bool)

    def _trace(self, backend: Backend) -> np.ndarray:
        """Simulate with an OR for each gate, and with input i as the only 1 of row i."""
        lookups = self.lookups(backend).copy()
        lookups[1 + self.inputs :, 3] = _ANY_OF_THREE
        literals, no_flip, parts = self.outputs.ravel() & ~1, np.zeros(1, np.uint64), []
        for first in range(0, max(self.inputs, 1), _TRACED_INPUTS):
            some = np.arange(min(self.inputs - first, _TRACED_INPUTS), dtype=np.int32)
            rows = np.zeros((len(some), -(-len(some) // 64)), np.uint64)
            rows[some, some >> 6] = np.uint64(1) << (some & 63).astype(np.uint64)
            found = np.empty((len(literals), 1, rows.shape[1]), np.uint64)
            inputs = 1 + first + some
            backend.host_kernels.simulate(lookups, literals, inputs, rows, 0, no_flip, 0, 1, found)
            parts.append(found[::2, 0] | found[1::2, 0])
        return np.hstack(parts).astype("<u8", copy=False).view(np.uint8)


class Builder:
    """Adds gates one at a time. Each method takes and returns literals; `x ^ 1` is NOT x."""

    def __init__(self, inputs: int) -> None:
        require_size(inputs)
        self.inputs = range(2, 2 + 2 * inputs, 2)
        self._reads = array("i")

    def both(self, a: int, b: int) -> int:
        if a <= TRUE:
            return b if a else FALSE
        if b <= TRUE:
            return a if b else FALSE
        reads = self._reads
        if (count := len(reads)) == 2 * MAX_GATES:
            raise PylannError(f"the circuit is over the limit of {MAX_GATES:,} gates")
        reads.append(a)
        reads.append(b)
        return self.inputs.stop + count

    def either(self, a: int, b: int) -> int:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def differ(self, a: int, b: int) -> int:
        return self.either(self.both(a, b ^ 1), self.both(a ^ 1, b))

    def cube(self, symbols: str, literals: Sequence[int]) -> int:
        """Where each literal has the value of its symbol: 0, 1, or - for any."""
        result = TRUE
        for symbol, literal in zip(symbols, literals, strict=True):
            if symbol != "-":
                result = self.both(result, literal ^ (symbol == "0"))
        return result

    def any_of(self, literals: Iterable[int]) -> int:
        result = FALSE
        for literal in literals:
            result = self.either(result, literal)
        return result

    def netlist(self, values: Sequence[int], known: Sequence[int] = ()) -> Netlist:
        gates = np.array(self._reads, np.int32).reshape(-1, 2)
        return Netlist(len(self.inputs), gates, values, known)
