"""Finding the table in a CSV or TSV file: its separator, its header and its first row.

The data starts with the first of a run of lines that have numbers. The header is the nearest line
of names above that. All that stands below the header is data, but for a row of units.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import multimode

import numpy as np

from pylann.columns import plain
from pylann.data.tables.numerals import is_missing, looks_numeric, numbers
from pylann.data.tables.table import (
    COMMENT,
    MAX_LINE,
    Row,
    Table,
    filled_width,
    left_out,
    lines_of,
    quoted,
    split,
)
from pylann.data.text import line_error, open_text
from pylann.errors import PylannError
from pylann.files import FilePath

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 2**15
_SAMPLE_COLUMNS, _SAMPLE_CELLS = 64, 2**10  # Enough to judge a very wide table by.
_HEADER_OR_DATA = (
    "may be a header or data: say which with --header or --no-header (in Python, pass a DataFrame "
    "or an array)"
)
_SYMBOL = (
    r"(?:[nuµμmcdhkMG]?(?:[mgslLAVWJNKTFHSC]|Pa|Hz|bar|mol|Wh|Nm|eV|rad|Ω|[Oo]hm)|[°º] ?[CF]?|%|‰"
    r"|deg ?[CF]?|sec|min|hr?|d|t|rpm|pp[mb]|psi|dB|in|ft|lbs?|mph|atm|px|pcs|EUR|USD|[€$£])"
    r"(?:\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|(?:1/)?{_SYMBOL}(?:[/*· ]{_SYMBOL})*|-?|(?i:units?):?")


def open_table(
    path: FilePath,
    is_value: Callable[[str], bool] = looks_numeric,
    header: bool | None = None,
    names: Sequence[str] = (),
    decimal_comma: bool = False,
) -> Table:
    """Find the table in a file, from its first lines.

    Args:
        is_value: whether a stripped cell is data, and so no part of a title or header.
        header: whether the table has a header, where that cannot be seen.
        names: columns that the caller looks for. A line that has them all is the header.
        decimal_comma: whether the user said that commas are decimal, so that bare ones do not
            separate.
    """
    name = os.fspath(path)
    encoding, lines = _first_lines(name)
    remarks = _comment_lines(lines)
    separator, rows = _best_split(name, lines, remarks, is_value, decimal_comma)
    comments = [row for row in rows if row[0] in remarks]
    rows = [row for row in rows if row[0] not in remarks]
    sample = _Sample.of(name, lines, separator, rows, is_value)

    head, start = sample.header_and_start(comments, header, names, is_value is looks_numeric)
    if start == len(rows):
        raise PylannError(f"{name} has no rows of data")
    first_line, top = rows[start][0], head[0] if head else rows[start][0]
    titles = [row for row in rows[:start] if row[0] < top]
    below = [row for row in rows[:start] if row[0] > top]
    sample.require_no_data(titles)
    notes = [
        *left_out(titles, "a title"),
        *left_out([row for row in comments if row[0] < first_line and row[0] != top], "comments"),
        *left_out(below, "a rule" if below and _is_rule(below[0][1]) else "units"),
    ]
    between = range(top + 1 if head else 1, first_line)
    if empty := [n for n in between if re.fullmatch(r'\s*[,;|"][\s,;|"]*', lines[n - 1])]:
        notes.append(f"{len(empty)} empty line(s) left out, from line {empty[0]}")
    if head and all(map(looks_numeric, filter(None, head[1]))):
        notes.append(f"line {top} taken for the header: {quoted(head[1])}")
    elif not head and header is None and is_value is looks_numeric and _counts(rows[start][1]):
        notes.append(f"line {top} taken for data, not for a header: {quoted(rows[start][1])}")
    width = max(sample.width, min(sample.stored_width, filled_width(head[1]) if head else 0))
    own = tuple(head[1][:width]) if head else None
    return Table(name, encoding, separator, own, width, first_line, sample.stored_width, (*notes,))


def _first_lines(path: str) -> tuple[str, list[str]]:
    lines: list[str] = []
    size = 0
    with open_text(path) as file:
        for line in islice(lines_of(file, path), _SAMPLE_LINES):
            if "\0" in line[:64] or line.count("\0") > 8:
                raise PylannError(f"{path} is not text: save it as CSV in UTF-8")
            lines.append(line)
            size += len(line)
            if size > _SAMPLE_CHARACTERS and (len(lines) >= 8 or size > MAX_LINE):
                break
        return file.encoding, lines


def _comment_lines(lines: list[str]) -> set[int]:
    """The lines that start with #, and those at the top that start with %, as MATLAB's do."""
    top = next((i for i, line in enumerate(lines) if line[:2].strip() != "%"), 0)
    if top == 1 and re.search(r"[,;|\t]", lines[0]):  # A header, as in "% fat,protein".
        top = 0
    return {i + 1 for i, line in enumerate(lines) if i < top or line.startswith(COMMENT)}


def _best_split(
    path: str,
    lines: list[str],
    comments: set[int],
    is_value: Callable[[str], bool],
    decimal_comma: bool,
) -> tuple[str, list[Row]]:
    """The first separator that uncovers values in about as many lines as any other."""
    text = "".join(lines)
    # Commas also stand inside numbers, and spaces inside anything, so they are tried last.
    marks = [mark for mark in "\t;|, " if mark in text]
    if decimal_comma and "," in marks and not re.search('",|,"', text):
        marks.remove(",")
    splits, failure = [], None
    for separator in [*marks, None]:
        try:
            rows = list(split(path, lines, separator or "\t"))
        except PylannError as error:  # With the wrong separator, a whole line may be one cell.
            failure = failure or error
            continue
        found = sum(
            any(map(is_value, cells))
            for line, cells in rows
            if (len(cells) > 1 or not separator) and line not in comments
        )
        splits.append((found, separator or "\t", rows))
        if 2 * found > len(lines):
            break
    most = max((found for found, _, _ in splits), default=0)
    for found, separator, rows in splits:
        if found and 2 * found >= most:
            return separator, rows
    where = f" in its first {len(lines)} lines" if len(lines) >= _SAMPLE_LINES else ""
    raise failure or PylannError(f"{path} has no rows of data{where}")


@dataclass(frozen=True)
class _Sample:
    """The first rows of a file, without comments.

    Attributes:
        numeric: the columns that mostly hold values.
    """

    path: str
    lines: list[str]
    separator: str
    rows: list[Row]
    is_value: Callable[[str], bool]
    stored_width: int
    width: int
    numeric: list[int]

    @classmethod
    def of(
        cls,
        path: str,
        lines: list[str],
        separator: str,
        rows: list[Row],
        is_value: Callable[[str], bool],
    ) -> "_Sample":
        valued = [cells for _, cells in rows if any(map(is_value, cells))]
        later = valued[len(valued) // 4 :]  # The first may be settings, such as "rate,100".
        stored = multimode(map(len, later))[-1]
        later = [cells for cells in later if len(cells) == stored]
        later = later[-1 - _SAMPLE_CELLS // stored :]
        counts = [sum(map(is_value, column)) for column in zip(*later, strict=True)]
        most = max(counts)
        numeric = [column for column, count in enumerate(counts) if 2 * count >= most]
        width = max(filled_width(cells) for cells in valued if len(cells) == stored)
        return cls(path, lines, separator, rows, is_value, stored, width, numeric)

    def header_and_start(
        self, comments: list[Row], header: bool | None, names: Sequence[str], of_numbers: bool
    ) -> tuple[Row | None, int]:
        """The header, and the index of the first row of data."""
        start = self._first_with_values()
        if header is False:
            return None, self._with_damaged_rows(start)
        found = self._calling(names)
        if found is None:
            found = self._names_above(start, of_numbers)
            if found is not None and not header and len(set(self.rows[found][1])) == 1 < self.width:
                raise self._error(self.rows[found], _HEADER_OR_DATA)
        if found is not None:
            below = self.rows[found + 1][1] if found + 1 < len(self.rows) else []
            units = self._are_units(below) or (of_numbers and _is_rule(below))
            return self._as_header(self.rows[found]), found + 1 + units
        for line, cells in reversed(comments):  # As NumPy writes a header.
            cells = cells[1:] if cells[0] in ("#", "%") else [cells[0][1:].strip(), *cells[1:]]
            if line < self.rows[start][0] and self._are_names((line, cells)):
                return self._as_header((line, cells)), sum(row[0] < line for row in self.rows)
        if header or (of_numbers and self._is_header_of_numbers(start)):
            if not (head := self._as_header(self.rows[start])):
                raise self._error(self.rows[start], "has too few or too many cells for a header")
            return head, start + 1
        start = self._with_damaged_rows(start)
        above = self.rows[start - 1][1] if start and self._gap(start - 1) == 1 else []
        if of_numbers and self.separator != " " and len(above) > 1 and all(above):
            raise self._error(self.rows[start - 1], self._misfit)
        return None, start

    def require_no_data(self, titles: list[Row]) -> None:
        """Refuse to take what looks like a row of the table for a title."""
        for row in titles:
            cells = row[1]
            fits = self.width <= len(cells) and filled_width(cells) <= self.stored_width
            filled = [cell for cell in self._numeric(cells) if cell]
            if fits and len(filled) >= min(2, self.width) and all(map(looks_numeric, filled)):
                raise self._error(row, "has numbers, but stands above the header: delete it")

    @property
    def _misfit(self) -> str:
        return (
            f"does not fit the {self.width} columns below it: give each column one name, or delete "
            "the line if it is a title"
        )

    def _numeric(self, cells: list[str]) -> list[str]:
        return [cells[column] for column in self.numeric if column < len(cells)]

    def _first_with_values(self) -> int:
        some = self.numeric[:: len(self.numeric) // _SAMPLE_COLUMNS + 1]
        counts = [sum(self.is_value(c[i]) for i in some if i < len(c)) for _, c in self.rows]
        usual = max(multimode(filter(None, counts)))
        start = next(index for index, count in enumerate(counts) if count >= usual)
        # One number makes a row data, however damaged. A word such as "f" may as well be a name.
        while start and (
            2 * counts[start - 1] > usual
            or any(map(looks_numeric, self._numeric(self.rows[start - 1][1])))
        ):
            start -= 1
        return start

    def _with_damaged_rows(self, start: int) -> int:
        """Where there is no header, a line as wide as the table is data, unless it is a title."""
        while start:
            cells = self.rows[start - 1][1]
            alone = filled_width(cells) == 1 and not is_missing(cells[0]) and 0 in self.numeric
            apart = self._gap(start - 1) > self._gap(start)
            if len(cells) < self.width or apart or (alone and self.width > 1):
                break
            start -= 1
        return start

    def _calling(self, names: Sequence[str]) -> int | None:
        """The row that has all `names`: the last, of several in a row."""
        wanted, found = set(map(plain, names)), None
        for index, row in enumerate(self.rows if wanted else ()):
            words = set() if all(map(self.is_value, row[1])) else set(map(plain, row[1]))
            if wanted <= words and self._as_header(row):
                found = index
            elif wanted <= words and filled_width(row[1]) > 1 and self.separator != " ":
                if not any(wanted <= set(map(plain, c)) for _, c in self.rows[index + 1 :]):
                    raise self._error(row, self._misfit)
            elif found is not None:
                break
        return found

    def _names_above(self, start: int, of_numbers: bool) -> int | None:
        """The nearest row of names above the data, or above its units."""
        found = next((i for i in reversed(range(start)) if self._are_names(self.rows[i])), None)
        if not found or self._gap(found - 1) > self._gap(found):
            return found
        upper, lower = self.rows[found - 1 : found + 1]
        if not self._are_names(upper, whole=True):
            return found
        if self._are_units(lower[1]):
            return found - 1
        if any(map(self.is_value, lower[1])):
            return found
        choice = ", or choose the columns by name with --columns" if of_numbers else ""
        raise self._error(
            lower,
            f"may be the header, or else units or a bad row below the header on line "
            f"{upper[0]}. Delete the line that is not the header{choice}",
        )

    def _gap(self, index: int) -> int:
        """How many lines below a row the next one starts."""
        pair = self.rows[index : index + 2]
        return pair[1][0] - pair[0][0] if len(pair) == 2 else 1

    def _as_header(self, row: Row) -> Row | None:
        """The row with a name for each column, if it has that many."""
        line, cells = row
        if len(cells) == self.stored_width - 1 == self.width - 1 and self._has_row_names():
            cells = ["", *cells]
        fits = len(cells) >= self.width and filled_width(cells) <= self.stored_width
        return (line, cells) if fits else None

    def _has_row_names(self) -> bool:
        """Whether rows start as R's do, whose header has no cell for that column."""
        last = self.lines[self.rows[-1][0] - 1]
        if last.startswith('"') and last.count('"') < 2 * self.width:  # R leaves numbers bare.
            return True
        counted = [cells[0] for _, cells in self.rows[1:4]] == ["1", "2", "3"]
        named = 0 not in self.numeric and self.width > 2
        return named or (counted and self.separator != ",")

    def _are_names(self, row: Row, whole: bool = False) -> bool:
        """Whether a row names most numeric columns, or all. An index needs no name."""
        if not (head := self._as_header(row)) or _is_rule(row[1]):
            return False
        cells = [head[1][column] for column in self.numeric if column] or head[1][:1]
        named = sum(not is_missing(cell) and not looks_numeric(cell) for cell in cells)
        return named == len(cells) if whole else 2 * named > len(cells)

    def _are_units(self, cells: list[str]) -> bool:
        units = self._numeric(cells)
        dated = any(cell[:1].isdigit() and not _UNIT.fullmatch(cell) for cell in cells)
        empty = all(is_missing(cell) or self.is_value(cell) for cell in units)
        return all(map(_UNIT.fullmatch, units)) and not dated and not empty

    def _is_header_of_numbers(self, start: int) -> bool:
        """Whether the first row is pandas' 0, 1, 2, ... Other doubtful rows are refused."""
        row, *rest = self.rows[start:]
        first = row[1]
        whole = [i for i, cell in enumerate(first) if cell.isdecimal()]
        below = {i: [cells[i] for _, cells in rest if i < len(cells)] for i in whole}
        unlike = [i for i in whole if not any(cell.lstrip("-").isdigit() for cell in below[i])]
        doubt = not all(looks_numeric(cell) or is_missing(cell) for cell in self._numeric(first))
        if _counts(first):
            if not first[0] or len(whole) >= (3 if unlike else 16):
                return bool(rest)
            doubt |= bool(unlike) or len(whole) > 2
        elif len(first) > self.numeric[-1] and not doubt:
            rows = [self._numeric(cells) for _, cells in rest if len(cells) == len(first)]
            doubt = _stands_out(self._numeric(first), rows, set(self.numeric) <= set(unlike))
        if doubt and rest:
            raise self._error(row, _HEADER_OR_DATA)
        return False

    def _error(self, row: Row, problem: str) -> PylannError:
        return line_error(self.path, row[0], f"{quoted(row[1])} {problem}")


def _stands_out(first: list[str], rows: list[list[str]], alone_whole: bool) -> bool:
    """Whether a first row is unlike the others, as wavelengths are unlike what was measured.

    Args:
        alone_whole: whether it has whole numbers where no other row has.
    """
    mark = "," if any("," in cell for cells in (first, *rows[:1]) for cell in cells) else "."
    x = np.array([numbers(cells, mark, True) for cells in (first, *rows)])
    width, distinct = len(first), len(set(first)) == len(first)
    with np.errstate(all="ignore"):
        in_order = abs(np.sign(np.diff(x)).sum(axis=1)) == width - 1
        if len(rows) < 5:
            return bool(alone_whole and width > 2 and in_order[0])
        spread = np.ptp(x[1:], axis=0)
        far = spread.any() and (abs(x[0] - x[1]) > 10 * spread).all()
        # A simulation moves on smoothly from round numbers, and a design starts in a corner.
        smooth = abs(np.diff(x[:6], 2, axis=0)) <= spread / 8
        corner = abs(x[0] - x[1:].min(axis=0) + spread / 8) <= spread / 8
    if width == 1:
        return bool(alone_whole and far)
    is_start = smooth.all() or corner.all()
    names = alone_whole and distinct and not is_start and (width > 2 or len(rows) >= 10)
    axis = width >= 10 and in_order[0] and not in_order[1:].any()
    sizes = first[1:] == ["2"] and x[0, 0] >= max(len(rows), x[1:, 0].max() + spread[0])
    return bool(far or names or axis or sizes)


def _is_rule(cells: list[str]) -> bool:
    """Whether a row is the line that Markdown draws below a header."""
    text = "|".join(cells)
    return "---" in text.replace(":", "-") and not text.strip("-:|")


def _counts(cells: list[str]) -> bool:
    """Whether a row's numbers are 0, 1, 2, ..., as pandas names columns."""
    found = filter(looks_numeric, cells)
    return "0" in cells[: 1 + (not cells[0])] and all(n == str(i) for i, n in enumerate(found))
