"""What the measures return."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pylann.notebook import html_tables


@dataclass(frozen=True, eq=False)
class Complexity:
    """The complexity of a Boolean function: the result of `complexity` and `estimate`.

    Each figure is a number for one function, and an array for a batch.

    Attributes:
        c1: of the known pairs of rows that differ in one input, the fraction whose values differ.
            It is 0 where there are too few inputs for a pair, and NaN where no pair is known.
        c2: the same for rows that differ in two inputs.
        total: the complexity C = c1 + c2.
        differing_pairs: the numerators of c1 and c2. If it was sampled, among the samples.
        known_pairs: their denominators.
        inputs: the number of inputs, N.
        exact: whether every pair was counted.
        c1_error: the standard error of c1, which is 0 if it is exact.
        c2_error: that of c2.
        total_error: that of their sum.

    Examples:
        >>> from pylann.boolean import complexity
        >>> measured = complexity([0, 0, 0, 1])
        >>> measured.total, measured.differing_pairs, measured.known_pairs
        (1.0, (2, 1), (4, 2))
    """

    c1: Any
    c2: Any
    total: Any
    differing_pairs: tuple[Any, Any] = field(repr=False)
    known_pairs: tuple[Any, Any] = field(repr=False)
    inputs: Any = None
    exact: Any = True
    c1_error: Any = 0.0
    c2_error: Any = 0.0
    total_error: Any = 0.0

    @property
    def average_sensitivity(self) -> Any:
        """N times C1: how many of a row's neighbours differ from it, on average."""
        return self.inputs * self.c1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Complexity) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[Any, ...]:
        counts = np.array([*self.differing_pairs, *self.known_pairs, self.exact], object)
        return counts.shape, *counts.flat

    def __repr__(self) -> str:
        return f"Complexity({', '.join(f'{name}={x!r}' for name, x in self._shown().items())})"

    def _repr_html_(self) -> str:
        shape = np.shape(self.total)
        if not shape:
            return html_tables("Complexity", self._shown().items())
        columns = {name: np.broadcast_to(x, shape).flat for name, x in self._shown().items()}
        title = f"Complexity of {' × '.join(map(str, shape))} functions"
        return html_tables(title, columns={"function": range(np.size(self.total)), **columns})

    def _shown(self) -> dict[str, Any]:
        names = ["c1", "c2", "total"]
        if not np.all(self.exact):
            names += "exact", "c1_error", "c2_error", "total_error"
        return {name: getattr(self, name) for name in names}


class Shares(np.ndarray):
    """An array of shares, whose `exact` and `error` say how they were found.

    Attributes:
        exact: for each function, whether it was counted rather than sampled.
        error: the standard error of each share.
    """

    exact: Any
    error: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, exact: Any, error: np.ndarray) -> "Shares":
        shares = values.view(cls)
        shares.exact, shares.error = exact, error
        return shares

    # Whatever is made from the shares is a plain array, which claims no errors.
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __reduce__(self) -> Any:
        if not vars(self):
            return np.asarray(self).__reduce__()
        return self.of, (np.asarray(self), self.exact, self.error)

    def __repr__(self) -> str:
        values = repr(np.asarray(self))
        return values if np.all(vars(self).get("exact", True)) else f"{values} ± {self.error!r}"
