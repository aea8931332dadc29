"""A Boolean function as one output of a circuit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pylann.boolean import bits
from pylann.boolean.circuits.exact import tabulate
from pylann.boolean.circuits.netlist import Netlist
from pylann.boolean.table import TruthTable, labels_of
from pylann.kernels import select
from pylann.notebook import html_tables
from pylann.wording import counted


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """A Boolean function that is held as gates, and so may have thousands of inputs.

    `formula` and `read` make these, and the measures take them as they take a `TruthTable`.

    Attributes:
        netlist: the gates, which the outputs of one file share.
        output: which of the netlist's outputs this is.
        inputs: the number of inputs, N.
        name: a label for the function.
        input_names: a label for each input.
        left_out: for a circuit from a file, notes on the lines that were not used.

    Examples:
        >>> from pylann.boolean import formula
        >>> formula("a & !b").table()
        <TruthTable of 2 inputs: 0010>
    """

    netlist: Netlist
    output: int
    inputs: int
    name: str | None = None
    input_names: tuple[str, ...] | None = None
    left_out: tuple[str, ...] = ()

    def table(self, *, backend: str = "auto", threads: int | None = None) -> TruthTable:
        """Compute the truth table, for at most 32 inputs.

        Args:
            backend: which kernels to run: "auto", "cuda", "cpp" or "numba".
            threads: how many CPU threads to use; by default all cores.
        """
        bits.require_measurable(self.inputs)
        words, care, *_ = tabulate(
            self.netlist, [self.output], range(self.inputs), select(backend), threads
        )
        known = None if care is None else care[0]
        return TruthTable.from_words(words[0], self.inputs, known, self.name, self.input_names)

    @property
    def values(self) -> np.ndarray:
        """The 2**N values as uint8, as those of `table()`."""
        return self.table().values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.table(), dtype)

    def __repr__(self) -> str:
        name = "" if self.name is None else f" {self.name!r}"
        return f"<Circuit{name} of {counted(self.inputs, 'input')}>"

    def _repr_html_(self) -> str:
        return html_tables("Circuit", labels_of(self))


Function = TruthTable | Circuit
