"""The approximation error of any torch module, on all batches or on some."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from pylann.errors import PylannError
from pylann.lann.forward.error import Measurement, mean_and_standard_error, relative_scales
from pylann.lann.forward.general.data import spaced
from pylann.lann.forward.general.module import ModuleForward
from pylann.lann.forward.protocol import StandIn
from pylann.lann.pieces import PieceTable, Versions
from pylann.models.torch.general import NewBranch

_SAMPLE_SHARE = 1 / 16


class ModuleErrors:
    """Measures versions of a LANN against its module. It meets `Errors`.

    Args:
        scales, relative: as for `ErrorEvaluator`.
    """

    def __init__(
        self, f: ModuleForward, scales: np.ndarray | None = None, relative: bool = False
    ) -> None:
        self.f, self.rows, self._relative = f, f.rows, relative
        self.usual_sample = math.ceil(f.rows * max(_SAMPLE_SHARE, 1 / len(f.data)))
        self.scales = np.ones(f.outputs) if scales is None else scales
        if relative:
            self.scales = relative_scales(self._spreads())
        if len(self.scales) != f.outputs:
            raise PylannError(f"the model has {f.outputs} outputs here, and had {len(self.scales)}")
        self._outputs = int(np.isfinite(self.scales).sum())
        self._weights = None if (self.scales == 1).all() else torch.from_numpy(1 / self.scales)

    def measure(self, sites: Sequence[Versions | PieceTable]) -> Measurement:
        """One version, on all rows."""
        g, total, samples, largest = StandIn.of(self.f, sites), 0.0, 0, 0.0
        for batch in range(len(self.f.data)):
            errors, greatest = self._errors(g, slice(1), batch)
            total, samples = total + errors.sum(), samples + len(errors)
            largest = max(largest, greatest)
        return Measurement(float(total / samples) if np.isfinite(total) else math.inf, largest)

    def estimate(self, sites: Sequence[Versions], rows: int) -> tuple[np.ndarray, np.ndarray, int]:
        """Each version's error on batches with about so many rows; its standard error; the rows."""
        g, batches = StandIn.of(self.f, sites), spaced(len(self.f.data), rows / self.rows)
        versions = range(sites[0].which.shape[1] if sites else 1)
        by_sample = np.array(
            [np.hstack([self._errors(g, slice(v, v + 1), b)[0] for b in batches]) for v in versions]
        )
        share = len(batches) / len(self.f.data)
        return *mean_and_standard_error(by_sample, share), round(share * self.rows)

    def spread(self) -> float:
        """The mean absolute deviation of f's outputs, in the units of the error."""
        return 1.0 if self._relative else float(self._spreads().mean())

    def _errors(self, g: StandIn, version: slice, batch: int) -> tuple[np.ndarray, float]:
        """Each sample's error in a batch, and the largest term of any."""
        call = self.f.start(batch)
        try:
            gaps = g.run(call, 0, version)
        except NewBranch:
            raise PylannError(
                f"on batch {batch} (counting from 0) the stand-in takes a branch of the model that "
                "the build never saw: build on rows that take it"
            ) from None
        gaps = (gaps - self.f.targets(batch, call).to(gaps.device)).abs_()
        if self._weights is not None:
            gaps *= self._weights.to(gaps)
        largest = float(gaps.max()) if len(gaps) else 0.0
        return gaps.sum(1).double().cpu().numpy() / self._outputs, largest

    def _spreads(self) -> np.ndarray:
        f = self.f
        means, sums = f.column_sums / f.samples, torch.zeros_like(f.column_sums)
        for batch in range(len(f.data)):
            y = f.targets(batch, f.start(batch))
            sums += (y - means.to(y)).abs_().sum(0).double().cpu()
        spreads = sums.numpy() / f.samples
        return np.where(spreads > 4 * np.finfo(f.dtype).eps * abs(means.numpy()), spreads, 0)
