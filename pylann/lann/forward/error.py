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
from pylann.lann.forward.comparison import compare, costs
from pylann.lann.forward.dense import DenseChain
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
        self.costs = costs(f)
        self.usual_sample = min(max(f.rows // 32, _LEAST_SAMPLE), _MOST_SAMPLE)
        self.scales = np.ones(f.outputs) if scales is None else scales
        if relative:
            self.scales = relative_scales(self._spreads())
        self._outputs = int(np.isfinite(self.scales).sum())
        self._weights = f.batches.arrays.put(1 / (self.scales * self._outputs), f.dtype)

    def measure(
        self, sites: Sequence[Versions | PieceTable], refitted: Network | None = None
    ) -> Measurement:
        """One version, on all rows. g has f's weights, or else those of `refitted`."""
        (error,), largest = self.measure_each(sites, None, refitted)
        return Measurement(error, largest)

    def measure_each(
        self,
        sites: Sequence[Versions | PieceTable],
        visit: RowVisitor | None = None,
        refitted: Network | None = None,
    ) -> tuple[list[float], float]:
        """Each version's error on all rows, and the greatest |g − f| of any.

        Each thread shows `visit` its batches' errors, as (versions, rows). Several versions
        together round differently from each alone.
        """
        f = own = self.f
        if refitted:
            own = DenseChain(refitted, f.batches, centre=f.network is not f.model)
        g = compare(own, sites, self._weights)

        def run_batch(batch: int, worker: int) -> list[Array]:
            state = f.start(batch)
            # A copy of f's outputs, since g's run overwrites them.
            targets = self._targets[batch] if self._targets else 1 * f.run_f(batch, state, worker)
            state, blocks = own.start(batch) if refitted else state, g.blocks(targets.shape[1])
            return [each for some in blocks for each in g.errors(state, targets, some, worker)]

        def add_up(batch: int, *found: Any) -> tuple[np.ndarray, float]:
            errors = np.concatenate(found[::2])
            if visit:
                visit(f.batches[batch], errors)
            return errors.sum(axis=1, dtype=np.float64), float(max(found[1::2]))

        sums, largest = zip(*f.batches.run_then(run_batch, add_up), strict=True)
        # An early version can overflow where the network does not.
        totals = [math.fsum(s) if np.isfinite(s).all() else math.inf for s in np.transpose(sums)]
        return [total / self.rows for total in totals], max(largest) * self._outputs

    def row_errors(self, sites: Sequence[Versions], rows: np.ndarray) -> np.ndarray:
        """(versions, len(rows)): each version's error on some rows."""
        f, batches, targets = self.f, self.f.batches, self._targets
        assert targets
        g = compare(f, sites, self._weights)
        width = g.width(len(rows))
        blocks = g.blocks(width)
        parts = [slice(start, start + width) for start in range(0, len(rows), width)]
        errors = batches.arrays.empty((g.versions, len(rows)), f.dtype)

        def start(part: int, worker: int) -> tuple[Any, Array]:
            return f.start_on(rows[parts[part]]), targets.take(rows[parts[part]])

        def run_block(index: int, worker: int) -> None:
            block, part = divmod(index, len(parts))
            some = blocks[block]
            state, wanted = started[part] if started else start(part, worker)
            errors[some, parts[part]] = g.errors(state, wanted, some, worker)[0]

        # Only several blocks of versions have a use for keeping all parts' first layers.
        started = batches.run(start, len(parts)) if len(blocks) > 1 else None
        batches.run(run_block, len(blocks) * len(parts))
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

    def rounding(self) -> float:
        """About how far rounding moves a row's error, by the size of f's outputs."""
        assert self._targets
        last_digits = float(np.finfo(self.f.dtype).eps) * abs(self._targets[0])
        return 2 * float(self.f.batches.arrays.get(self._weights @ last_digits.mean(axis=1)))

    def seed(self) -> int:
        """A hash of f's outputs on all rows, in their order."""
        assert self._targets
        arrays, digest = self.f.batches.arrays, hashlib.sha256()
        bits = arrays.library.int32
        for batch in range(self._targets.count):
            # One sum a row is little to fetch. Sums of bits are exact, and do not cancel as ±y do.
            digest.update(arrays.get(self._targets[batch].view(bits).sum(axis=0, dtype=bits)))
        return int.from_bytes(digest.digest())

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
