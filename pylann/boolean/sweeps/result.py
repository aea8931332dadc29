"""The result of a sweep, and its summaries."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pylann.boolean.sweeps.settings import Architecture, Settings, as_architecture, label
from pylann.errors import PylannError
from pylann.files import FilePath, write_csv
from pylann.notebook import as_columns, html_tables

MEASURES = ("generalization", "best_epoch", "train_error", "learned_complexity")


@dataclass(frozen=True)
class Comparison:
    """A two-sided paired t-test of two architectures' generalisation, from `SweepResult.compare`.

    Each function gives one pair: the two architectures' means over its repeats. If there is only
    one function, each repeat gives a pair.

    Attributes:
        difference: the first architecture's mean generalisation minus the second's.
        standard_error: the standard error of that difference.
        p_value: the chance of a difference at least this large, if the two were equally good.
        functions: how many functions were compared.
    """

    difference: float
    standard_error: float
    p_value: float
    functions: int

    def _repr_html_(self) -> str:
        return html_tables("Paired t-test", vars(self).items())


@dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """Every run of a `sweep`. It prints as a table of each architecture's means.

    The first four arrays have the shape (architectures, functions, repeats).

    Attributes:
        generalization: the share of test rows that the network of the best epoch gets right.
        best_epoch: the first epoch, from 1, after which the validation error is least.
        train_error: the mean squared error on the training rows after the last epoch.
        learned_complexity: the complexity C of the function that is computed at the best epoch.
        mean_weights: for each architecture, an array of (functions, repeats, layers) with each
            layer's mean absolute weight at the best epoch, without the biases. The last layer is
            the output's.
        target_complexity: the complexity C of each function that was to be learned.
        architectures: for each, the widths of its hidden layers.
        inputs: the functions' number of inputs.
        names: each function's name, if any has one.
        settings: the seed, epochs and other arguments of the training.

    Examples:
        >>> from pylann.boolean import sweep
        >>> result = sweep(["00000001", "01101001"], [(3,)], repeats=4, epochs=5)  # AND and parity.
        >>> result.generalization.shape, result.target_complexity
        ((1, 2, 4), array([0.5, 1. ]))
    """

    generalization: np.ndarray
    best_epoch: np.ndarray
    train_error: np.ndarray
    learned_complexity: np.ndarray
    mean_weights: tuple[np.ndarray, ...]
    target_complexity: np.ndarray
    architectures: tuple[Architecture, ...]
    inputs: int
    names: tuple[str | None, ...] | None
    settings: Settings

    @property
    def levels(self) -> np.ndarray:
        """Each function's level: its complexity to the nearest 0.1, with halves rounded up."""
        return np.floor(10 * self.target_complexity + 0.5 + 1e-12) / 10

    def index(self, architecture: Any) -> int:
        """The index in the arrays of an architecture such as 5, (250, 10) or "250-10"."""
        hidden = as_architecture(architecture)
        if hidden not in self.architectures:
            known = ", ".join(map(label, self.architectures))
            raise PylannError(f"this sweep has no architecture {label(hidden)}, only {known}")
        return self.architectures.index(hidden)

    def by_architecture(self) -> list[dict[str, Any]]:
        """A dict for each architecture, with each measure's mean and standard error.

        The keys are such as "generalization" and "generalization_se". The error is that of a mean
        over functions, each first averaged over its repeats. With a single function it is that of
        the mean over its repeats.
        """
        return [self._summary(index, slice(None)) for index in range(len(self.architectures))]

    def by_level(self) -> list[dict[str, Any]]:
        """As `by_architecture`, but with a dict for each architecture and each of the `levels`."""
        levels = self.levels
        return [
            self._summary(index, levels == level, level=level)
            for index in range(len(self.architectures))
            for level in np.unique(levels[~np.isnan(levels)]).tolist()
        ]

    def _summary(self, index: int, chosen: Any, **group: float) -> dict[str, Any]:
        summary = {"architecture": label(self.architectures[index]), **group}
        summary["functions"] = len(self.target_complexity[chosen])
        for name in MEASURES:
            summary[name], summary[f"{name}_se"], _ = _estimate(getattr(self, name)[index][chosen])
        return summary

    def compare(self, first: Any, second: Any, where: np.ndarray | None = None) -> Comparison:
        """How much better one architecture generalises than another, on the same splits.

        Args:
            first: an architecture of this sweep, such as 5, (250, 10) or "250-10".
            second: the architecture to compare it with.
            where: a boolean for each function, which chooses those to compare on, such as
                `result.levels >= 0.6`. The default is all of them.

        Returns:
            A `Comparison`, whose `difference` is positive if `first` does better.

        Examples:
            >>> from pylann.boolean import sweep, symmetric_functions
            >>> result = sweep(symmetric_functions(3), [(1,), (6,)], repeats=2, epochs=20)
            >>> result.compare(6, 1).difference == -result.compare(1, 6).difference
            True
        """
        from scipy.special import stdtr

        scores = self.generalization
        differences = scores[self.index(first)] - scores[self.index(second)]
        functions = len(differences)
        if where is not None:
            where = np.asarray(where)
            if where.dtype != bool or where.shape != (functions,) or not where.any():
                raise PylannError(f"where must be {functions} booleans, not all of them False")
            differences = differences[where]
        mean, error, count = _estimate(differences)
        t = abs(mean) / error if error else (math.inf if mean else 0)
        return Comparison(mean, error, float(2 * stdtr(count - 1, -t)), len(differences))

    def to_csv(self, path: FilePath) -> None:
        """Write a CSV file at `path`, with one row for each run."""
        header = list(next(self._blocks()))
        columns = ((column.tolist() for column in block.values()) for block in self._blocks())
        rows = (row for block in columns for row in zip(*block, strict=True))
        write_csv(path, header, ([None if cell != cell else cell for cell in row] for row in rows))

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with one row for each run."""
        try:
            import pandas
        except ModuleNotFoundError as error:
            raise PylannError("a DataFrame needs pandas: run pip install pandas") from error
        return pandas.concat(map(pandas.DataFrame, self._blocks()), ignore_index=True)

    def _blocks(self) -> Iterator[dict[str, np.ndarray]]:
        """The table of runs as columns, some rows at a time."""
        _, count, repeats = self.generalization.shape
        layers = max(map(len, self.architectures)) + 1
        levels, names = self.levels, np.array(self.names, object)
        for index, hidden in enumerate(self.architectures):
            for first in range(0, count * repeats, 2**15):
                runs = np.arange(first, min(first + 2**15, count * repeats))
                function, repeat = np.divmod(runs, repeats)
                weights = np.full((layers, len(runs)), np.nan)
                weights[: len(hidden) + 1] = self.mean_weights[index][function, repeat].T
                yield {
                    "architecture": np.full(len(runs), label(hidden)),
                    "function": function,
                    **({} if self.names is None else {"name": names[function]}),
                    "repeat": repeat,
                    "target_complexity": self.target_complexity[function],
                    "level": levels[function],
                    **{name: getattr(self, name)[index][function, repeat] for name in MEASURES},
                    **{f"mean_weight_{layer}": row for layer, row in enumerate(weights, 1)},
                }

    def __repr__(self) -> str:
        records = self._shown()
        rows = [list(records[0]), *(record.values() for record in records)]
        widths = max(len(name) for name, *_ in rows), 15, 10, 14, 0
        return "\n".join([self._title(), *("  ".join(map(str.ljust, row, widths)) for row in rows)])

    def _repr_html_(self) -> str:
        return html_tables(self._title(), columns=as_columns(self._shown()))

    def _title(self) -> str:
        _, count, repeats = self.generalization.shape
        return (
            f"{count:,} function{'s' * (count != 1)} of {self.inputs} inputs, "
            f"{repeats:,} repeat{'s' * (repeats != 1)}, {self.settings.epochs:,} epochs"
        )

    def _shown(self) -> list[dict[str, str]]:
        return [
            {
                "architecture": row["architecture"],
                "generalisation": spread(row, "generalization"),
                "best epoch": f"{row['best_epoch']:.0f}",
                "training error": f"{row['train_error']:.4f}",
                "learned C": f"{row['learned_complexity']:.3f}",
            }
            for row in self.by_architecture()
        ]


def spread(summary: dict[str, Any], measure: str) -> str:
    """A measure as "mean ± standard error", or the mean alone if it is of one run."""
    mean, error = summary[measure], summary[f"{measure}_se"]
    return f"{mean:.3f}" if math.isnan(error) else f"{mean:.3f} ± {error:.3f}"


def _estimate(values: np.ndarray) -> tuple[float, float, int]:
    """The mean of (functions, repeats), its standard error, and the samples behind that."""
    samples = values.mean(axis=1) if len(values) > 1 else values[0]
    count = len(samples)
    error = samples.std(ddof=1) / math.sqrt(count) if count > 1 else math.nan
    return float(samples.mean()), float(error), count
