"""Versions of a dense chain's stand-in, compared with f row by row."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from pylann.kernels import Array
from pylann.lann.forward.dense import DenseChain
from pylann.lann.forward.protocol import StandIn
from pylann.lann.pieces import PieceTable, Versions

# The fused kernel reads all weights anew for every few rows, so past this BLAS is the safer choice.
_MOST_FUSED_WEIGHTS = 2**17
_TILE_ROWS = 32
# Each version adds its rounding to the next.
_MOST_FUSED_VERSIONS = 64

# In multiplications: one activation, and the Python around one comparison.
_ACTIVATION_WORK, _CALL_WORK = 32, 5e7
# The share of a layer's work that the next step repeats: of the first layer, and of later ones.
_AMENDED, _REDONE = 0.04, 0.7


class Costs(NamedTuple):
    """In multiplications: a row's first version, each further one, and a comparison as such."""

    first: float
    further: float
    call: float

    def of(self, versions: int, rows: int) -> float:
        return self.call + rows * (self.first + (versions - 1) * self.further)


class VersionErrors(Protocol):
    """Some versions of g."""

    versions: int

    def width(self, rows: int) -> int:
        """How many of these rows to give to one task."""

    def blocks(self, rows: int) -> list[slice]:
        """The versions, in blocks that can run at once on so many rows."""

    def errors(self, state: Array, targets: Array, some: slice, worker: int) -> tuple[Array, Any]:
        """(versions, rows): each row's error in some versions; and the largest term of any."""


def compare(f: DenseChain, sites: Sequence[Versions | PieceTable], weights: Array) -> VersionErrors:
    """With the functions of `sites` in place of f's activations, and the outputs so weighed."""
    layered = _LayerByLayer(f, StandIn.of(f, sites), weights)
    if not _is_fused(f) or (layered.versions == 1 and not _is_fused_alone(f)):
        return layered
    return _Fused(f, layered.g.sites, weights)


def costs(f: DenseChain) -> Costs:
    """Estimates, from counts of multiplications."""
    work = [a * (b + _ACTIVATION_WORK) for a, b in pairwise(f.network.widths[1:])] or [1]
    further = _AMENDED * work[0] + _REDONE * sum(work[1:]) if _is_fused(f) else sum(work)
    return Costs(sum(work), further, _CALL_WORK * f.batches.arrays.scale)


def _is_fused(f: DenseChain) -> bool:
    return bool(f.sites) and f.backend.name == "cpp"


def _is_fused_alone(f: DenseChain) -> bool:
    # Where g is f itself, only f's own products give an error of exactly 0.
    is_curved = any(site.curve.kinks is None for site in f.sites)
    is_small = all(each.size <= _MOST_FUSED_WEIGHTS for each in f.network.weights[1:])
    # BLAS may have wider instructions than the baseline kernels.
    return is_curved and is_small and f.backend.instruction_set != "baseline"


def _blocks(versions: int, most: int) -> list[slice]:
    height = -(-versions // -(-versions // max(1, most)))
    return [slice(first, first + height) for first in range(0, versions, height)]


class _LayerByLayer:
    """A product for each layer, with the versions side by side."""

    def __init__(self, f: DenseChain, g: StandIn, weights: Array) -> None:
        self._batches, self.g, self._weights = f.batches, g, weights
        self.versions = g.sites[0].which.shape[1] if g.sites else 1

    def width(self, rows: int) -> int:
        return min(rows, self._batches.columns // min(self.versions, 8))

    def blocks(self, rows: int) -> list[slice]:
        return _blocks(self.versions, self._batches.columns // rows)

    def errors(self, state: Array, targets: Array, some: slice, worker: int) -> tuple[Array, Any]:
        batches, outputs, rows = self._batches, self.g.run(state, worker, some), targets.shape[1]
        errors = batches.arrays.empty((outputs.shape[1] // rows, rows), batches.rows.dtype)
        return errors, batches.backend.kernels.row_errors(outputs, targets, self._weights, errors)


class _Fused:
    """One kernel for all layers, which works out only what differs between versions."""

    def __init__(self, f: DenseChain, sites: Sequence[Versions], weights: np.ndarray) -> None:
        self._f, self._weights, self.versions = f, weights, sites[0].which.shape[1]
        widths, table = f.network.widths[1:], PieceTable.joined([site.table for site in sites])
        self._chain = np.array(widths, np.int64), f.panels, table.starts, table.lines
        self._which = np.empty((self.versions, sum(widths[:-1])), np.int32)
        firsts = accumulate((len(site.table) for site in sites), initial=0)
        ends = accumulate(widths)
        for site, first, width, end in zip(sites, firsts, widths, ends, strict=False):
            np.add(site.which.T, first, out=self._which[:, end - width : end])

    def width(self, rows: int) -> int:
        share = 2 * self._f.batches.columns // min(self.versions, _MOST_FUSED_VERSIONS)
        return -(-min(share, -(-rows // 2)) // _TILE_ROWS) * _TILE_ROWS

    def blocks(self, rows: int) -> list[slice]:
        return _blocks(self.versions, _MOST_FUSED_VERSIONS)

    def errors(self, state: Array, targets: Array, some: slice, worker: int) -> tuple[Array, Any]:
        which, kernels = self._which[some], self._f.backend.kernels
        errors = np.empty((len(which), targets.shape[1]), targets.dtype)
        return errors, kernels.chain_errors(
            *self._chain, which, state, targets, self._weights, errors
        )
