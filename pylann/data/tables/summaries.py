"""Rows that are a statistic of other rows, such as a subtotal or a median.

Data can equal a statistic too, by chance or by design: a grid ends with its maximum. So a row is
a summary only if it has a label, or if so close a match in every column would be rare.
"""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal

import numpy as np

EDGE_ROWS = 12

_RARE = 5e-5
_SAMPLE_ROWS, _SAMPLE_COLUMNS, _CHUNK_ROWS = 512, 16, 2**14
_FEWEST_VALUES = 5  # A designed experiment has no more levels than this.
_FIRST_STARTS, _MOST_CANDIDATES = 3, 8
_ROUND = 1 / 30  # of a column's spread

# Each statistic from the count, the mean, the sum of squared deviations, and the sorted values.
_STATISTICS: list[tuple[str, Callable[[int, float, float, list[float]], float]]] = [
    ("sum", lambda n, mean, squares, x: n * mean),
    ("mean", lambda n, mean, squares, x: mean),
    ("median", lambda n, mean, squares, x: (x[len(x) // 2] + x[~(len(x) // 2)]) / 2),
    ("minimum", lambda n, mean, squares, x: x[0]),
    ("maximum", lambda n, mean, squares, x: x[-1]),
    ("range", lambda n, mean, squares, x: x[-1] - x[0]),
    ("standard deviation", lambda n, mean, squares, x: math.sqrt(squares / n)),
    ("standard deviation", lambda n, mean, squares, x: math.sqrt(squares / (n - 1))),
    ("standard error", lambda n, mean, squares, x: math.sqrt(squares / (n - 1) / n)),
    ("variance", lambda n, mean, squares, x: squares / n),
    ("variance", lambda n, mean, squares, x: squares / (n - 1)),
]


def find_summary(array: np.ndarray, is_labelled: Callable[[int], bool]) -> tuple[int, str] | None:
    """The index of a row that sums up others, and what it is of which rows.

    Args:
        is_labelled: whether one of the first or last rows has a label that sets it apart.
    """
    last = len(array) - 1
    with np.errstate(all="ignore"):
        columns, digits = _finest_columns(array)
        if last < 3 or not columns:
            return None
        for index, name, side in _at_edges(columns, digits, is_labelled):
            return index, f"the {name} of the rows {side}"
        for name in "sum", "mean":
            if found := _subtotal(columns, digits, name, 0, len(array)):
                return found, f"the {name} of a run of rows above"
            for start in range(_FIRST_STARTS):  # The first groups may be too short to tell.
                if found := _subtotal(columns, digits, name, 2 + start, _SAMPLE_ROWS):
                    return found, f"the {name} of a run of rows above"
            # Where each stands above its group, they end the groups of the table read backwards.
            if found := _subtotal([c[::-1] for c in columns], digits, name, 0, _CHUNK_ROWS):
                return last - found, f"the {name} of a run of rows below"
    return None


def _finest_columns(array: np.ndarray) -> tuple[list[np.ndarray], list[float]]:
    """The columns that vary most finely, and the place value of each one's last digit."""
    sample = array[:: len(array) // 32 + 1, :: array.shape[1] // 256 + 1]
    levels = np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0)
    best = np.argsort(-levels, kind="stable")[:_SAMPLE_COLUMNS].tolist()
    digits = [sorted(map(_digit, sample[:, i].tolist()))[len(sample) // 4] for i in best]
    return [array[:, i * (array.shape[1] // 256 + 1)] for i in best], digits


def _at_edges(
    columns: list[np.ndarray], digits: list[float], is_labelled: Callable[[int], bool]
) -> Iterator[tuple[int, str, str]]:
    """Last rows that are a statistic of all above them, and first rows of all below."""
    first, rows = columns[0], len(columns[0])
    edge = min(EDGE_ROWS, (rows - 1) // 2)
    middle = _Moments(first[edge:-edge])
    top, bottom = first[:edge].tolist(), first[-edge:].tolist()
    for depth in reversed(range(min(edge, rows - 3))):
        for index, others, side, more in (
            (rows - 1 - depth, slice(rows - 1 - depth), "above", top + bottom[: edge - 1 - depth]),
            (depth, slice(rows - 1, depth, -1), "below", top[depth + 1 :] + bottom),
        ):
            row, moments = [float(c[index]) for c in columns], middle.with_values(more)
            own = _digit(row[0])
            for name, statistic in _STATISTICS:
                if not _equals(row[0], statistic(*moments), own, digits[0], name, moments[0]):
                    continue
                run = [column[others] for column in columns]
                is_evident = is_labelled(index) or (
                    len(run[0]) > 3 and _chance(row, run, digits, name) * (depth + 1) ** 2 < _RARE
                )
                if is_evident and all(
                    _equals(v, statistic(*_Moments(c).with_values([])), _digit(v), d, name, len(c))
                    for v, c, d in zip(row, run, digits, strict=True)
                ):
                    yield index, name, side


class _Moments:
    """Enough of a column to give its statistics, also with a few more values."""

    def __init__(self, column: np.ndarray) -> None:
        x = np.array(column)
        self._count, self._mean = len(x), float(x.mean())
        # As many low values as high ones may go without moving the median.
        cut = len(x) // 2 - 2 * EDGE_ROWS - 2
        if cut > 0:
            x.partition(cut)
            x[cut:].partition(len(x) - 2 * cut)
            self._values = [x.min().item(), *x[cut:-cut].tolist(), x.max().item()]
        else:
            self._values = x.tolist()
        x -= self._mean
        self._squares = float(np.einsum("i,i", x, x))

    def with_values(self, more: list[float]) -> tuple[int, float, float, list[float]]:
        count, offsets = self._count + len(more), [value - self._mean for value in more]
        shift = sum(offsets) / count
        squares = self._squares + sum(offset * offset for offset in offsets) - count * shift * shift
        return count, self._mean + shift, max(squares, 0), sorted(self._values + more)


def _subtotal(
    columns: list[np.ndarray], digits: list[float], name: str, start: int, rows: int
) -> int | None:
    """A row that is the sum or mean of those from `start`. Each that follows suit adds evidence."""
    first, odds = None, 1.0
    while odds > _RARE / 10:
        best = (1.0, 0)
        for end in _candidates([column[start : start + rows] for column in columns], digits, name):
            row = [float(column[start + end]) for column in columns]
            run = [column[start : start + end] for column in columns]
            best = min(best, (2 * end * _chance(row, run, digits, name), end))
        if best[0] > 0.5:
            return None
        first, odds, start = first or start + best[1], odds * best[0], start + best[1] + 1
    return first


def _candidates(columns: list[np.ndarray], digits: list[float], name: str) -> list[int]:
    """The first few rows that equal the sum or mean of two or more rows, all that are above."""
    found: list[int] = []
    totals, done = [0.0] * len(columns), [0] * len(columns)
    for start in range(0, len(columns[0]), _CHUNK_ROWS):
        which = slice(start, min(start + _CHUNK_ROWS, len(columns[0])))
        counts, fits = np.arange(start, which.stop, dtype=float), np.True_
        for i, (column, digit) in enumerate(zip(columns, digits, strict=True)):
            x = column[which]
            totals[i] += column[done[i] : start].sum()  # Most columns are seldom looked at.
            done[i], above = start, np.cumsum(x) - x + totals[i]
            gaps = abs(x - (above if name == "sum" else above / counts))
            # A mean may be shown with a digit fewer than its rows.
            slack = _slack(0, digit * (1 if name == "sum" else 10), digit, name, which.stop)
            fits = fits & (gaps <= slack + 1e-6 * max(x.max(), -x.min()))
            if not fits.any():
                break
        for end in (start + np.flatnonzero(fits)).tolist()[: 4 * _MOST_CANDIDATES]:
            if end > 1 and any(column[end] for column in columns):
                found.append(end)
        if len(found) >= _MOST_CANDIDATES:
            break
    divide = name == "mean"
    return [
        end
        for end in found[:_MOST_CANDIDATES]
        if all(
            _equals(c[end], c[:end].sum() / end**divide, _digit(float(c[end])), d, name, end)
            for c, d in zip(columns, digits, strict=True)
        )
    ]


def _chance(row: list[float], run: list[np.ndarray], digits: list[float], name: str) -> float:
    """How likely a row of data is to match a statistic of `run` as closely as a summary would."""
    chance, count, copies = 1.0, len(run[0]), np.True_
    for value, column, digit in zip(row, run, digits, strict=True):
        same = column == value
        if np.count_nonzero(same) > (count >= _FEWEST_VALUES):  # A level of a grid.
            continue
        sample = np.sort(column[:: count // _SAMPLE_ROWS + 1])
        low, middle, high = sample[[len(sample) // 4, len(sample) // 2, ~(len(sample) // 4)]]
        spread = max(2 * (high - low), abs(value - middle))
        is_round = name in ("mean", "median") and _digit(value) > _ROUND * spread
        if name != "sum" and (is_round or _is_designed(column[:_SAMPLE_ROWS], value)):
            continue
        # A row that continues a smooth curve is no surprise: 0, 1 and 2 add up to 3.
        spread = min(spread, 4 * abs(value - 2 * column[-1] + column[-2]))
        width = 2 * _slack(value, _digit(value), digit, name, count)
        chance *= width / max(spread, width)
        if value - sample[-1] > sample[-1] - sample[0] > 0:
            chance /= count
        copies = copies & same
    return 1.0 if copies.any() else chance


def _is_designed(column: np.ndarray, value: float) -> bool:
    """Whether a column has just a few levels, or fills a lattice on which `value` lies too."""
    levels = np.unique(column)
    if len(levels) <= _FEWEST_VALUES:
        return True
    steps = np.diff(np.union1d(levels, [value]))
    steps /= steps.min()
    return bool(steps.max() < 9 and (abs(steps - np.rint(steps)) < 0.05).all())


def _equals(value: float, exact: float, own: float, digit: float, name: str, count: int) -> bool:
    return abs(value - exact) <= _slack(value, min(own, 100 * digit, 1), digit, name, count)


def _slack(value: float, own: float, digit: float, name: str, count: int) -> float:
    """How far off a statistic may be, if it was rounded to `own` and then its rows to `digit`."""
    rounding = 0 if name in ("minimum", "maximum") else digit * (digit < 1) * math.sqrt(count)
    return own / 2 + 1e-6 * abs(value) + (rounding if name == "sum" else rounding / count)


def _digit(value: float) -> float:
    """The place value of a number's last digit that is not 0, or of its units."""
    return float(f"1e{min(0, int(Decimal(repr(value)).normalize().as_tuple().exponent))}")
