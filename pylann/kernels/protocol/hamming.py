"""The protocol of the Hamming kernels, which count pairs of rows in packed truth tables.

Both take `values`, uint64 of shape (functions, max(1, 2**inputs // 64)), with row r at bit r % 64
of word r // 64 and zeros past the last row. `care` is None, or marks the known rows in the same
way; the values of the others are ignored. A kernel reads whole tables, but counts only for the
rows in words `start` to `stop`, which are multiples of 512 or span the table. It overwrites
`counts`, int64, with differing pairs in [:, 0] and known pairs in [:, 1].
"""

from typing import Protocol

import numpy as np


class HammingKernels(Protocol):
    def count_pairs(
        self,
        values: np.ndarray,
        care: np.ndarray | None,
        inputs: int,
        start: int,
        stop: int,
        counts: np.ndarray,
    ) -> None:
        """Fill (functions, 2, 2) with twice the pairs at distances 1 and 2.

        Ranges that cover a table add up to that; how they share it is the back end's choice.
        """

    def count_flips(
        self,
        values: np.ndarray,
        care: np.ndarray | None,
        inputs: int,
        start: int,
        stop: int,
        counts: np.ndarray,
    ) -> None:
        """Fill (functions, 2, inputs) with the pairs that differ in one input, top bit first.

        A pair counts once, for its lower row.
        """
