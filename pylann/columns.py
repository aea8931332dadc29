"""Which columns of a file or a DataFrame are the network's inputs, and in what order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pylann.errors import PylannError
from pylann.inputs import ANY_WIDTH
from pylann.wording import listed, on_one_line

_INDEX_NAMES = ("", "Unnamed: 0")  # What pandas calls the row numbers that it saves.
_NO_INPUT = re.compile(
    r"(.* )?(id|label|target|class)|labels|targets|outcome|y (true|train|test)"
    r"|index|idx|level 0|row( ?(id|names?|number))?|unnamed: [\d.]+|#|n[or]\."
)
_RANGE = re.compile(r"(-?\d+)?:(-?\d+)?")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_COUNTED_ROWS, _RARE = 2**16, 1e-5


@dataclass(frozen=True)
class Opened:
    """Data as an array, with what the report says about it.

    Attributes:
        held_bytes: how much memory the array takes up.
        columns: the names of its columns, as the data spells them, or None if the data has none.
        notes: what was left out, and what was taken on the user's word.
    """

    array: np.ndarray
    held_bytes: int = 0
    columns: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Choice:
    """The inputs' positions, with the `columns` and `notes` of `Opened`.

    Attributes:
        unasked: whether the columns were taken only because their number fits.
    """

    positions: list[int]
    columns: tuple[str, ...] | None
    notes: tuple[str, ...]
    unasked: bool


@dataclass(frozen=True)
class Columns:
    """The columns that some data has.

    Attributes:
        header: their names, or None.
        in_file: whether --columns can choose among them. Messages advise accordingly.
    """

    header: Sequence[str] | None
    width: int
    in_file: bool = True

    def choose(
        self,
        inputs: int,
        names: Sequence[str] | None,
        asked: Sequence[str] = (),
        held_out: bool = False,
    ) -> Choice:
        """The columns called `names`, or those `asked` for, or else all but a nameless index.

        Args:
            held_out: whether `names` overrule `asked` wherever the data has names.
        """
        rest = list(range(self.has_index, self.width))
        notes: list[str] = []
        by_name = names and (self._are_named(rest) or all(map(self._called, names)))
        if names and by_name and (held_out or not asked):
            chosen = self._matched(names, held_out)
        else:
            chosen = self.positions(asked) if asked else rest
        self._require_count(chosen, inputs)
        unasked = not asked and not by_name
        if unasked:
            self._require_no_label(chosen)
        elif names and asked and self._are_named(chosen):
            chosen, notes = self._reconciled(chosen, names)
        if left := sorted(set(range(self.width)) - set(chosen)):
            notes.append(f"columns left out: {listed([self._shown(i) for i in left])}")
        own = tuple(self.header[i] for i in chosen) if self.header else ()
        named = self._are_named(chosen) and all(own) and len(set(own)) == len(own)
        return Choice(chosen, own if named else None, tuple(notes), unasked)

    @property
    def has_index(self) -> bool:
        """Whether the first column is the nameless index that pandas and R save."""
        return self.header is not None and self.width > 1 and self.header[0] in _INDEX_NAMES

    def positions(self, asked: Sequence[str]) -> list[int]:
        """The columns that the items of --columns stand for."""
        chosen: list[int] = []
        for item in asked:
            called = self._called(item)
            if re.fullmatch(r"-?[0-9]+", item) and -self.width <= int(item) < self.width:
                if called and called[0] != int(item):
                    raise PylannError(
                        f"{item} is the position of one column and the name of another: give "
                        f"positions as ranges, such as {called[0]}:{called[0] + 1}"
                    )
                chosen.append(int(item) % self.width)
            elif len(called) > 1:
                raise PylannError(f"columns {called} are all called {item!r}: give a position")
            elif called:
                chosen += called
            elif match := _RANGE.fullmatch(item):
                chosen += range(self.width)[int(match[1] or 0) : int(match[2] or self.width)]
            else:
                known = listed(self.header or [f"0 to {self.width - 1}, without names"])
                raise PylannError(f"there is no column {item!r}: the columns are {known}")
        if not chosen:
            raise PylannError(f"{','.join(asked)} chooses none of the {self.width} columns")
        return chosen

    def require_no_counter(self, choice: Choice, array: np.ndarray) -> None:
        """Refuse row numbers among the inputs that were read, unless they were clearly meant."""
        top = array[:1000]
        if self.has_index and 0 in choice.positions:
            if (top[:, choice.positions.index(0)] % 1 == 0).all():
                raise PylannError(
                    "column 0 is pandas' index: choose from position 1 on, or give it a name"
                )
        elif choice.unasked:
            some = np.sort(top[:32].astype(np.float64), axis=0)
            fit = (some == np.rint(some)).all(axis=0) & (some[1:] > some[:-1]).all(axis=0)
            found = [i for i in np.flatnonzero(fit) if _counts_rows(array[:_COUNTED_ROWS, i])]
            if 0 < len(found) < array.shape[1]:  # In a Latin hypercube, every column does.
                raise self._no_input(
                    choice.positions[found[0]], "counts the rows", choice.positions
                )

    def _called(self, name: str) -> list[int]:
        """The columns of that name: in its exact spelling if there are any."""
        alike = self._by_plain_name.get(plain(name), [])
        return [i for i in alike if self.header and self.header[i] == name] or alike

    @cached_property
    def _by_plain_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, name in enumerate(self.header or ()):
            found.setdefault(plain(name), []).append(position)
        return found

    def _are_named(self, chosen: Sequence[int]) -> bool:
        """Whether any has a name, other than the 0, 1, 2 that pandas writes for none."""
        own = [self.header[i] for i in sorted(chosen) if self.header[i]] if self.header else []
        if not all(name.isdecimal() and int(name) < self.width for name in own):
            return True
        return own != sorted(own, key=int)

    def _matched(self, names: Sequence[str], held_out: bool) -> list[int]:
        chosen: dict[int, str] = {}
        for name in names:
            called = self._called(name)
            if len(called) != 1 or called[0] in chosen:
                problem = "several columns are" if len(called) > 1 else "no column is"
                advice = "rename them"
                if not held_out:
                    advice += f", or choose the inputs in their order {self._how()}"
                raise PylannError(
                    f"the inputs are {listed(names)}, but {problem} called {name!r}. "
                    f"The columns are {listed(self.header or ())}: {advice}"
                )
            chosen[called[0]] = name
        return list(chosen)

    def _reconciled(self, chosen: list[int], names: Sequence[str]) -> tuple[list[int], list[str]]:
        """The user's columns for inputs that have names of their own, and a note if they differ."""
        own = [self.header[i] for i in chosen] if self.header else []
        among = Columns(own, len(own))
        places = [among._called(name) for name in names]
        if sorted(places) == [[place] for place in range(len(own))]:
            return [chosen[place] for (place,) in places], []
        for place, (name, found) in enumerate(zip(names, places, strict=False)):
            if found and place not in found:
                raise PylannError(
                    f"the inputs are {listed(names)}, but the chosen columns are {listed(own)}: "
                    f"put {name!r} in place {place + 1} of --columns"
                )
        return chosen, [f"columns {listed(own)} taken for the inputs {listed(names)}, as you chose"]

    def _require_count(self, chosen: list[int], inputs: int) -> None:
        if inputs in (len(chosen), ANY_WIDTH):
            return
        own = f" ({listed([self._shown(i) for i in chosen])})" if self.header else ""
        advice = ""
        if len(chosen) > inputs:
            first = int(self.has_index)
            advice = ": pass only the inputs' columns"
            if self.in_file:
                advice = (
                    f": choose them by name, or as in --columns {first}:{first + inputs} for the "
                    f"first and --columns {self.width - inputs}: for the last (in Python, pass "
                    "them as a DataFrame or an array)"
                )
        raise PylannError(
            f"the network takes {inputs} input(s), but the data has {len(chosen)} column(s)"
            f"{own}{advice}"
        )

    def _require_no_label(self, chosen: list[int]) -> None:
        own = [plain(_WORD_START.sub(" ", self.header[i])) for i in chosen] if self.header else []
        for position, name in zip(chosen, own, strict=False):
            # Beside x or z, y is a coordinate.
            if _NO_INPUT.fullmatch(name) or (name == "y" and not {"x", "z"} & set(own)):
                raise self._no_input(position, "is named like a label or a row number", chosen)

    def _no_input(self, position: int, reason: str, chosen: list[int]) -> PylannError:
        return PylannError(
            f"column {self._shown(position)!r} {reason}, so an input may be missing. If it is an "
            f"input, say so {self._how(f'{chosen[0]}:{chosen[-1] + 1}')}"
        )

    def _how(self, columns: str = "") -> str:
        if not self.in_file:
            return "by passing an array, such as frame.to_numpy()"
        return f"with --columns {columns}".strip() + " (in Python, by passing an array)"

    def _shown(self, position: int) -> str:
        if self.has_index and not position:
            return "the index"
        return (self.header[position] if self.header else "") or str(position)


def _counts_rows(column: np.ndarray) -> bool:
    """Whether these are whole numbers that lie too close together not to repeat by chance."""
    values = column.astype(np.float64)
    steps = np.diff(np.sort(values))
    if len(values) < 3 or not np.isfinite(steps).all() or steps.min() != 1 or (steps % 1).any():
        return False
    count, span = len(values), steps.sum() + 1
    if (np.diff(values) > 0).all() and count >= (0.75 * span if count > 7 else span):
        return count > 3 or values[0] in (0, 1)
    return bool(np.prod(1 - np.arange(count) / span) < _RARE)


def is_position(item: str) -> bool:
    """Whether an item of --columns is spelled as a position or a range."""
    return re.fullmatch(r"-?\d+", item) is not None or _RANGE.fullmatch(item) is not None


def plain(name: str) -> str:
    """A name without its letter case and spacing."""
    name = name.removeprefix("#") or name  # A header may be written as a comment.
    return on_one_line(name.replace("_", " ").casefold())
