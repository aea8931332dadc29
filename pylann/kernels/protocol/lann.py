"""The protocol of the LANN kernels: densities, the tangent search and piecewise evaluation.

A layer's values are (neurons, rows), so that one neuron's table or histogram serves a long run of
them. "real" is float32 or float64, the same throughout a call. No kernel knows an activation.
"""

from typing import Protocol

import numpy as np

# A histogram's entry is a uint64: a count above COUNT_SHIFT, and below it the sum of the samples'
# offsets into the bin, in steps of 1 / OFFSET_STEPS. One integer addition records both, so the
# result does not depend on the order of the samples. csrc/common/density.hpp has the same values.
COUNT_SHIFT = 42
OFFSET_STEPS = 4096
MAX_BINNED_ROWS = 2**21
MAX_COLUMN_BINS = 2**19

# Each tail bin's edge is this many times the one before.
TAIL_GROWTH = 1.25

# How many bandwidths away `spill` stops counting a sample.
SPILL_REACH = 6.0
# From a bandwidth of so many cells, `spill` may interpolate between the half cells. That errs by
# 5e-5 of a count at most, which is less than binning does.
WIDE_BANDWIDTH = 4.0

# The round of a tangent that has not been added.
ABSENT = 2**31 - 1

# How many neurons' weights lie side by side for `chain_errors`. csrc/cpu/lann.hpp has the same.
PANEL = 8


class LannKernels(Protocol):
    def summarize_columns(self, samples: np.ndarray, first: int, summary: np.ndarray) -> None:
        """Fill `summary` (4, k) float64 for k columns of `samples` (n, m) real, from `first` on.

        Its rows are the least value, the greatest, and the sums of (x − x₀) and (x − x₀)², where
        x₀ is the column's first sample. NaN or infinity makes the sums not finite.
        """

    def bin_columns(
        self,
        samples: np.ndarray,
        first: int,
        low: np.ndarray,
        scale: np.ndarray,
        histogram: np.ndarray,
    ) -> None:
        """Add k columns of `samples` (n, m) real, from `first` on, to `histogram` (h, bins).

        A sample's position is (x − low) · scale, clamped to the bins; both are (k,) float64.
        The j-th of these columns goes to the histogram's row j mod h.
        """

    def gaussian_sums(
        self,
        centres: np.ndarray,
        weights: np.ndarray,
        points: np.ndarray,
        reach: float,
        sums: np.ndarray,
    ) -> None:
        """sums[j, p] = Σ_b weights[j, b] · exp(−(points[j, p] − centres[j, b])² / 2), in float64.

        Each row of `centres` is sorted. Those further than `reach` (at most 37) may be left out.
        """

    def bin_neurons(
        self,
        z: np.ndarray,
        outputs: np.ndarray,
        low: float,
        scale: float,
        bins: int,
        end_bins: int,
        tail_edge: float,
        histogram: np.ndarray,
    ) -> float:
        """Add a layer's `outputs` (m, n) real to `histogram` (m, bins + 2 · tails).

        The position of an output is (output − low) · scale. The first and last `end_bins` bins
        stay empty: where |z| is past `tail_edge`, the sample goes to the tail bin
        bins + 2 · floor(log(|z| / tail_edge) / log(TAIL_GROWTH)) + (z > 0), with its offset from
        the start of those end bins.

        Returns the largest |z| as a float32 would hold it; not finite if any z is not.
        """

    def spill(
        self, centres: np.ndarray, counts: np.ndarray, bandwidths: np.ndarray, flow: np.ndarray
    ) -> None:
        """The net mass that Gaussian smoothing carries upward across each edge between cells.

        `centres` and `counts` are (m, bins) float64, with `centres` and `bandwidths` (m,) measured
        in cells, from 0 to edges + 1. `flow` is (m, edges) float32, and flow[j, e] is for the edge
        at e + 1.
        """

    def next_tangents(
        self,
        curve: np.ndarray,
        lower_bend: int,
        upper_bend: int,
        weights: np.ndarray,
        joined: np.ndarray,
        first_round: int,
        gains: np.ndarray,
    ) -> None:
        """Algorithm 1, once for each column of `gains` (m, rounds) float64, for m neurons.

        Args:
            curve: (4, P) float64: the ascending points, and at each φ and its tangent's slope and
                intercept.
            lower_bend, upper_bend: the inflections' points below and above 0; −1 for none. A
                candidate beyond an absent one brings it along, for half their joint gain.
            weights: (m, P) float64.
            joined: (m, P) int32, updated: the round in which each tangent was added, or ABSENT.
                Each neuron has at least one.
            gains: each round's gain, or 0 where nothing was left to add.
        """

    def take_greatest(self, gains: np.ndarray, rounds: np.ndarray, taken: np.ndarray) -> int:
        """Steps of Algorithm 2: each takes a round of the b neurons whose next gain is greatest.

        Returns how many steps it made: fewer than asked for if a next gain is NaN, or none is
        above 0. It runs on the host only.

        Args:
            gains: (m, R) float64, by neuron and round.
            rounds: (m,) int32, updated: how many of its rounds each neuron has had.
            taken: (steps, b) int32: each step's neurons by falling gain, the first of equals
                first; −1 where too few were left.
        """

    def piecewise(
        self,
        z: np.ndarray,
        starts: np.ndarray,
        lines: np.ndarray,
        which: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Eq. 3 for S versions of a layer at once.

        Args:
            z: (m, S · n) real, or (m, n) if all versions take the same values.
            starts: (V + 1,) int64: function v is lines[starts[v]:starts[v + 1]].
            lines: (T, 3) real: each piece's lower breakpoint (unused for a function's first),
                slope and intercept, in ascending order.
            which: (m, S) int32: each neuron's function in each version.
            out: (m, S · n) real; not the same memory as `z`.
        """

    def row_errors(
        self, outputs: np.ndarray, targets: np.ndarray, scale: np.ndarray, errors: np.ndarray
    ) -> float:
        """errors[s, i] = Σ_c scale[c] · |outputs[c, s · n + i] − targets[c, i]|, all real.

        Returns the largest term of any sum, NaN aside.
        """

    def chain_errors(
        self,
        widths: np.ndarray,
        panels: np.ndarray,
        starts: np.ndarray,
        lines: np.ndarray,
        which: np.ndarray,
        z: np.ndarray,
        targets: np.ndarray,
        scale: np.ndarray,
        errors: np.ndarray,
    ) -> float:
        """`piecewise` and a product for each hidden layer, then `row_errors`, in S versions.

        Only C++ has it. The other back ends take those steps one by one.

        Args:
            widths: (L + 1,) int64: those of the hidden layers, and the outputs.
            panels: real, flat: for each product, (⌈outputs / PANEL⌉, inputs + 1, PANEL) weights,
                with the biases as those of a last input.
            starts, lines: as for `piecewise`, for all layers.
            which: (S, hidden neurons) int32. It is quickest if neighbouring rows differ little.
            z: (widths[0], n) real: the first hidden layer's values.
            targets, scale, errors: as for `row_errors`, whose result is returned.
        """
