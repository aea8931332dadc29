"""The approximation error (Eq. 8 of Hu et al.), on all rows or row by row on a sample."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pylann.data.rows import sample_indices
from pylann.errors import PylannError
from pylann.kernels import Array
from pylann.lann.forward.dense import DenseChain, centred
from pylann.lann.forward.protocol import StandIn
from pylann.lann.pieces import PieceTable, Versions
from pylann.network import Network

_LEAST_SAMPLE, _MOST_SAMPLE = 512, 2048

RowVisitor = Callable[[slice, np.ndarray], None]


@dataclass(frozen=True)
class Measurement:
    """The mean and the greatest |g − f| over all rows and outputs."""

    error: float
    max_error: float


class Errors(Protocol):
    """Measures versions of a LANN against its model.

    Attributes:
        scales: (outputs,): what each output's error is divided by; infinity leaves it out.
        usual_sample: a number of rows that gives a fair estimate.
    """

    rows: int
    scales: np.ndarray
    usual_sample: int

    def measure(self, sites: Sequence[Versions | PieceTable]) -> Measurement:
        """One version, on all rows."""

    def estimate(self, sites: Sequence[Versions], rows: int) -> tuple[np.ndarray, np.ndarray, int]:
        """Each version's error on about so many rows; its standard error; and how many it took."""

    def spread(self) -> float:
        """The mean absolute deviation of f's outputs, in the units of the error."""


class ErrorEvaluator:
    """The errors of a dense chain. It meets `Errors`; until f is observed, only `measure` works.

    Args:
        scales: by default 1, or if `relative` each output's spread.
    """

    def __init__(
        self, f: DenseChain, scales: np.ndarray | None = None, relative: bool = False
    ) -> None:
        self.f, self.rows, self._targets, self._relative = f, f.rows, f.targets, relative
        self.usual_sample = min(max(f.rows // 32, _LEAST_SAMPLE), _MOST_SAMPLE)
        self.scales = np.ones(f.outputs) if scales is None else scales
        if relative:
            self.scales = relative_scales(self._spreads())
        self._outputs = int(np.isfinite(self.scales).sum())
        self._weights = f.batches.arrays.put(1 / (self.scales * self._outputs), f.dtype)

    def measure(
        self,
        sites: Sequence[Versions | PieceTable],
        visit: RowVisitor | None = None,
        refitted: Network | None = None,
    ) -> Measurement:
        """One version, on all rows. Each thread shows `visit` its batches' errors, row by row.

        g has f's weights, or else those of `refitted`.
        """
        f = own = self.f
        if refitted:
            own = DenseChain(refitted if f.network is f.model else centred(refitted), f.batches)
        g = StandIn.of(own, sites)

        def run_batch(batch: int, worker: int) -> tuple[Array, Any]:
            state = f.start(batch)
            # A copy of f's outputs, since g's run overwrites them.
            targets = self._targets[batch] if self._targets else 1 * f.run_f(batch, state, worker)
            return self._errors(g.run(own.start(batch) if refitted else state, worker), targets)

        def add_up(batch: int, errors: np.ndarray, largest: Any) -> tuple[float, float]:
            if visit:
                visit(f.batches[batch], errors[0])
            return errors.sum(dtype=np.float64), float(largest)

        totals, largest = zip(*f.batches.run_then(run_batch, add_up), strict=True)
        # An early version can overflow where the network does not.
        error = math.fsum(totals) / self.rows if np.isfinite(totals).all() else math.inf
        return Measurement(error, max(largest) * self._outputs)

    def row_errors(self, sites: Sequence[Versions], rows: np.ndarray) -> np.ndarray:
        """(versions, len(rows)): each version's error on some rows."""
        f, g, batches, targets = self.f, StandIn.of(self.f, sites), self.f.batches, self._targets
        assert targets
        versions = sites[0].which.shape[1] if sites else 1
        width = min(len(rows), batches.columns // min(versions, 8))
        height = batches.columns // width
        parts = [slice(start, start + width) for start in range(0, len(rows), width)]
        errors = batches.arrays.empty((versions, len(rows)), f.dtype)

        def start(part: int, worker: int) -> tuple[Any, Array]:
            return f.start_on(rows[parts[part]]), targets.take(rows[parts[part]])

        def run_block(index: int, worker: int) -> None:
            block, part = divmod(index, len(parts))
            some = slice(block * height, (block + 1) * height)
            state, wanted = started[part] if started else start(part, worker)
            errors[some, parts[part]] = self._errors(g.run(state, worker, some), wanted)[0]

        # Only several blocks of versions have a use for keeping all parts' first layers.
        started = batches.run(start, len(parts)) if versions > height else None
        batches.run(run_block, -(-versions // height) * len(parts))
        return batches.arrays.get(errors)

    def estimate(self, sites: Sequence[Versions], rows: int) -> tuple[np.ndarray, np.ndarray, int]:
        sample, versions = sample_indices(self.rows, rows), sites[0].which.shape[1] if sites else 1
        if len(sample) == self.rows > _MOST_SAMPLE:
            alone = ([Versions(v.table, v.which[:, [i]]) for v in sites] for i in range(versions))
            means = np.array([self.measure(version).error for version in alone])
            return means, np.zeros(versions), self.rows
        return *mean_and_standard_error(
            self.row_errors(sites, sample), len(sample) / self.rows
        ), len(sample)

    def spread(self) -> float:
        return 1.0 if self._relative else float(self._spreads().mean())

    def seed(self) -> int:
        """A hash of f's outputs on all rows, in their order."""
        assert self._targets
        arrays, digest = self.f.batches.arrays, hashlib.sha256()
        bits = arrays.library.int32
        for batch in range(self._targets.count):
            # One sum a row is little to fetch. Sums of bits are exact, and do not cancel as ±y do.
            digest.update(arrays.get(self._targets[batch].view(bits).sum(axis=0, dtype=bits)))
        return int.from_bytes(digest.digest())

    def _errors(self, outputs: Array, targets: Array) -> tuple[Array, Any]:
        """(versions, rows): each row's error; and the largest term of any."""
        batches, rows = self.f.batches, targets.shape[1]
        errors = batches.arrays.empty((outputs.shape[1] // rows, rows), self.f.dtype)
        return errors, batches.backend.kernels.row_errors(outputs, targets, self._weights, errors)

    def _spreads(self) -> np.ndarray:
        """Each output's mean absolute deviation on the data; 0 where that is only rounding."""
        batches, targets, dtype = self.f.batches, self._targets, self.f.dtype
        arrays, groups = batches.arrays, min(batches.count, 64)
        assert targets

        def mean_of(term: Callable[[Array], Array]) -> np.ndarray:
            def add_up(group: int, worker: int) -> Any:
                sums = (term(targets[i]).sum(axis=1) for i in range(group, batches.count, groups))
                return sum(arrays.put(each, np.float64) for each in sums)

            return arrays.get(sum(batches.run(add_up, groups))) / self.rows

        # Sums of deviations from a nearby value keep their digits under a large offset.
        origin = targets[0][:, :1]
        means = origin + arrays.put(mean_of(lambda values: values - origin)[:, np.newaxis], dtype)
        spreads = mean_of(lambda values: abs(values - means))
        terms = abs(arrays.get(means)[:, 0]) + abs(self.f.network.biases[-1])
        return np.where(spreads > 2 * np.finfo(dtype).eps * terms, spreads, 0)


def mean_and_standard_error(errors: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Of each row of `errors`, which are that share of all and were drawn without replacement."""
    errors = errors.astype(np.float64)
    with np.errstate(all="ignore"):  # An early version can overflow where the network does not.
        variance = errors.var(axis=1) * (1 - share) / max(1, errors.shape[1] - 1)
        return np.nan_to_num(errors.mean(axis=1), nan=np.inf, posinf=np.inf), np.sqrt(variance)


def relative_scales(spreads: np.ndarray) -> np.ndarray:
    """A relative error leaves out constant outputs."""
    if not spreads.any():
        raise PylannError(
            "every output is constant on this data, so a relative error has no meaning: "
            "give rows that differ, or an absolute tolerance"
        )
    return np.where(spreads > 0, spreads, np.inf)
