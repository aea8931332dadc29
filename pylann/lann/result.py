"""The result of a build."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from pylann.errors import whole_number
from pylann.files import FilePath
from pylann.kernels import select, single_threaded_blas, thread_count
from pylann.lann import storage
from pylann.lann.meter import Meter
from pylann.lann.passes import Passes
from pylann.lann.pieces import Neuron, PieceTable, Versions
from pylann.network import Network, is_lone_row
from pylann.readers.rows import DEFAULT_MEMORY, open_rows


def complexity_of(inputs: int, breakpoints: Sequence[Any]) -> Any:
    """Eq. 23, from each hidden layer's number of breakpoints, Σ k − m."""
    return inputs * sum(np.log(count + 1) for count in breakpoints)


@dataclass(frozen=True, eq=False, repr=False)
class LANN:
    """A network with a piecewise-linear function in place of each activation (Definition 1).

    Attributes:
        network: the network f that it stands in for.
        pieces: one integer array a hidden layer: each neuron's number of pieces, k.
        error: the mean of |g − f| over all rows and outputs of the data (Eq. 8).
        max_error: the largest |g − f| on the data. It is measured, and bounds nothing.
        method, tolerance, relative: as it was built. If relative, both errors are too.
        steps: how many steps of Algorithm 2 it took.
        rows: how many rows the data had.
        units: what each output's error is divided by: 1, or its spread; infinity if left out.
        mean_slopes: one array a hidden layer: each neuron's E|φ′| on the data.
        tables: each hidden layer's functions, packed. `neuron` gives one of them.
    """

    network: Network
    pieces: tuple[np.ndarray, ...]
    error: float
    max_error: float
    method: str
    tolerance: float
    relative: bool
    steps: int
    rows: int
    units: np.ndarray
    mean_slopes: tuple[np.ndarray, ...]
    tables: tuple[PieceTable, ...]

    @property
    def complexity(self) -> float:
        """C of Eq. 23. Values from different methods or tolerances are not comparable."""
        return float(complexity_of(self.network.widths[0], [(k - 1).sum() for k in self.pieces]))

    @property
    def breakpoints(self) -> int:
        """The number of breakpoints that C counts, in all layers."""
        return sum(int((k - 1).sum()) for k in self.pieces)

    def __repr__(self) -> str:
        return (
            f"LANN(complexity={self.complexity:.6g}, breakpoints={self.breakpoints}, "
            f"error={self.error:.4g}, max_error={self.max_error:.4g}, method={self.method!r}, "
            f"tolerance={self.tolerance:g}, relative={self.relative}, network={self.network})"
        )

    def __call__(self, x: Any, *, backend: str = "auto", threads: int | None = None) -> np.ndarray:
        """g(x): (rows, outputs), or (outputs,) for a lone row. It stops before the head."""
        with self._passes(x, backend, threads) as passes:
            layers = passes.prepared([Versions.only(table) for table in self.tables])
            outputs = np.empty((len(passes.rows), self.network.widths[-1]), self.network.dtype)

            def run_chunk(index: int, worker: int) -> None:
                chunk = passes.chunk(index)
                z = passes.first_layer(chunk)
                passes.require_finite(chunk, 0, z)
                outputs[chunk] = passes.approximate(z, layers, slice(1), worker).T

            passes.run(run_chunk, passes.chunks)
        return self._like_input(outputs, x)

    def error_on(self, data: Any, *, backend: str = "auto", threads: int | None = None) -> float:
        """The mean error on other data. A relative error keeps the spreads of the build."""
        with self._passes(data, backend, threads) as passes:
            layers = [Versions.only(table) for table in self.tables]
            return Meter(passes, self.units).measure(layers).error

    def neuron(self, layer: int, index: int) -> Neuron:
        """One neuron's breakpoints, slopes and intercepts. Hidden layers count from 0."""
        hidden = len(self.tables)
        table = self.tables[whole_number(layer, "the layer", -hidden, hidden - 1)]
        return table[whole_number(index, "the index", -len(table), len(table) - 1) % len(table)]

    def save(self, path: FilePath) -> None:
        """Write a file that `pylann.load` reads. An earlier file is replaced whole or not at all."""
        storage.write(path, vars(self))

    @contextmanager
    def _passes(self, data: Any, backend: str, threads: int | None) -> Iterator[Passes]:
        with open_rows(data, self.network) as rows, single_threaded_blas():
            yield Passes(self.network, rows, select(backend), thread_count(threads), DEFAULT_MEMORY)

    def _like_input(self, by_row: np.ndarray, x: Any) -> np.ndarray:
        """Drop the axis of rows if `x` had none."""
        is_array = len(by_row) == 1 and (hasattr(x, "ndim") or isinstance(x, list | tuple | float))
        return by_row[0] if is_array and is_lone_row(x, self.network.widths[0]) else by_row


def load(path: FilePath) -> LANN:
    """Read a LANN that `LANN.save` wrote, in this or any earlier release."""
    return LANN(**storage.read(path))
