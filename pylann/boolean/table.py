"""A Boolean function as a bit-packed truth table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from pylann.boolean import bits
from pylann.boolean.callables import calling
from pylann.boolean.packing import as_values, pack_values
from pylann.errors import PylannError, whole_number
from pylann.notebook import html_tables
from pylann.wording import counted, listed

# `from_function` varies this many inputs within one call of the function.
_CALL_INPUTS = 16
_SHOWN_ROWS = 32


@dataclass(frozen=True, init=False, eq=False, repr=False)
class TruthTable:
    """The 2**N values of a Boolean function of N inputs.

    Row r has the inputs that spell r in binary, so the first input is the top bit. A don't-care is
    a row whose value is not known.

    Args:
        values: 0 and 1, booleans, -1 and 1, or a string of digits. The masked entries of a masked
            array are don't-cares.
        care: 1 for each row that is known, and 0 for a don't-care.
        name: a label for the function. Labels play no part in comparisons.
        input_names: a label for each input.

    Attributes:
        inputs: N.
        words: the values as read-only uint64, with row r at bit r % 64 of word r // 64.
        care_words: the known rows, packed in the same way, or None if all are known.
        left_out: for a table from a file, notes on the lines and columns that were not used.

    Examples:
        >>> from pylann.boolean import TruthTable
        >>> TruthTable("0001", care="1101", name="and")
        <TruthTable 'and' of 2 inputs: 00-1>
    """

    inputs: int
    words: np.ndarray
    care_words: np.ndarray | None
    name: str | None
    input_names: tuple[str, ...] | None
    left_out: tuple[str, ...] = ()

    def __init__(
        self,
        values: Any,
        care: Any = None,
        *,
        name: str | None = None,
        input_names: Sequence[str] | None = None,
    ) -> None:
        values, unmasked = split_mask(as_values(values))
        if values.ndim != 1:
            raise PylannError(f"a truth table has one axis, but these values are {values.shape}")
        inputs = bits.inputs_of(len(values))
        care_words = None if unmasked is None else pack_values(unmasked[None], None)[0]
        if care is not None:
            care = as_values(care, "care")
            if care.shape != values.shape:
                raise PylannError(f"care has shape {care.shape}, but the values {values.shape}")
            given = pack_values(care[None], None, "care")[0]
            care_words = given if care_words is None else given & care_words
        self._fill(inputs, pack_values(values[None], None)[0], care_words, name, input_names)

    def _fill(
        self,
        inputs: int,
        words: np.ndarray,
        care_words: np.ndarray | None,
        name: str | None,
        input_names: Sequence[str] | None,
    ) -> None:
        if input_names is not None and len(input_names) != inputs:
            raise PylannError(f"there are {len(input_names)} input names for {inputs} inputs")
        if care_words is not None and care_words.min() == bits.full_word(inputs):
            care_words = None
        vars(self).update(
            inputs=inputs,
            words=_read_only(words),
            care_words=None if care_words is None else _read_only(care_words),
            name=name,
            input_names=None if input_names is None else tuple(map(str, input_names)),
        )

    @classmethod
    def from_words(
        cls,
        words: Any,
        inputs: int | None = None,
        care: Any = None,
        name: str | None = None,
        input_names: Sequence[str] | None = None,
    ) -> Self:
        """Make a table from packed words, which it shares rather than copies.

        Args:
            words: uint64, with row r at bit r % 64 of word r // 64.
            inputs: N. It is needed only below 6, where the table fills part of one word.
            care: the known rows, packed in the same way. By default all are known.
            name: a label for the function.
            input_names: a label for each input.

        Examples:
            >>> TruthTable.from_words([0b1000], inputs=2)
            <TruthTable of 2 inputs: 0001>
        """
        words = _as_words(words, "words")
        if inputs is None and len(words) & (len(words) - 1):
            raise PylannError(f"the number of words must be a power of two, not {len(words):,}")
        inputs = bits.inputs_of(64 * len(words)) if inputs is None else _input_count(inputs)
        care_words = None if care is None else _fitted(_as_words(care, "care"), inputs, "care")
        table = cls.__new__(cls)
        table._fill(inputs, _fitted(words, inputs, "words"), care_words, name, input_names)
        return table

    @classmethod
    def from_int(cls, number: int, inputs: int) -> Self:
        """Make a table from the bits of a number.

        Args:
            number: its bit r is the value of row r.
            inputs: N.

        Examples:
            >>> TruthTable.from_int(0b11101000, inputs=3)
            <TruthTable of 3 inputs: 00010111>
        """
        inputs = _input_count(inputs)
        if not isinstance(number, Integral) or number < 0:
            raise PylannError("number must be a whole number of at least 0")
        if (length := int(number).bit_length()) > 1 << inputs:
            raise PylannError(f"number has {length:,} bits, but the table {1 << inputs:,} rows")
        packed = int(number).to_bytes(8 * bits.word_count(inputs), "little")
        return cls.from_words(np.frombuffer(packed, "<u8"), inputs)

    @classmethod
    def from_function(
        cls, function: Callable[[np.ndarray], Any], inputs: int, threshold: float | None = None
    ) -> Self:
        """The table of a vectorised Python function, or of a torch module.

        Args:
            function: gets a read-only (rows, inputs) int8 array of 0 and 1, up to 65,536 rows at a
                time, and returns a value for each row. On that array, `~` is NOT. A torch module
                gets floats, and is true in the upper half of a final sigmoid or tanh, or where the
                second of two classes wins.
            inputs: N.
            threshold: for other real values, such as logits: those above it are true.

        Examples:
            >>> TruthTable.from_function(lambda x: x.sum(axis=1) >= 2, inputs=3)
            <TruthTable of 3 inputs: 00010111>
        """
        inputs = _input_count(inputs)
        varied = min(inputs, _CALL_INPUTS)
        fixed = inputs - varied
        columns = np.empty((inputs, 1 << varied), np.int8)
        columns[fixed:] = _digits(np.arange(1 << varied), varied)
        words = np.empty((1 << fixed, bits.word_count(varied)), np.uint64)
        with calling(function, threshold) as packed:
            for call in range(len(words)):
                columns[:fixed] = _digits(np.array([call]), fixed)
                words[call] = packed(columns)
        return cls.from_words(words.reshape(-1), inputs)

    @property
    def values(self) -> np.ndarray:
        """The 2**N values as uint8, with 0 for a don't-care."""
        return bits.unpack(self._known_ones(), self.inputs)

    @property
    def care(self) -> np.ndarray | None:
        """Whether each row is known, or None if all are."""
        if self.care_words is None:
            return None
        return bits.unpack(self.care_words, self.inputs).view(bool)

    @property
    def unknown_rows(self) -> int:
        """The number of don't-cares."""
        return 0 if self.care_words is None else len(self) - bits.count_rows(self.care_words)

    def _known_ones(self) -> np.ndarray:
        return self.words if self.care_words is None else self.words & self.care_words

    def __len__(self) -> int:
        return 1 << self.inputs

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.care_words is not None:
            raise PylannError("an array cannot hold this table's don't-cares: use values and care")
        return np.asarray(self.values, dtype)

    def _identity(self) -> tuple[int, bytes, bytes]:
        care = b"" if self.care_words is None else self.care_words.tobytes()
        return self.inputs, self._known_ones().tobytes(), care

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TruthTable) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.words, self.inputs, self.care_words, self.name, self.input_names
        return type(self).from_words, state, {"left_out": self.left_out}

    def __repr__(self) -> str:
        name = "" if self.name is None else f" {self.name!r}"
        values = self._first_values() + ("..." if len(self) > _SHOWN_ROWS else "")
        return f"<TruthTable{name} of {counted(self.inputs, 'input')}: {values}>"

    def _repr_html_(self) -> str:
        values = self._first_values()
        rows = {"row": [f"{r:0{self.inputs}b}" for r in range(len(values))], "value": values}
        facts = labels_of(self)
        if len(values) < len(self):
            facts.append(("rows shown", f"{len(values)} of {len(self):,}"))
        return html_tables("TruthTable", facts, rows)

    def _first_values(self) -> str:
        values = int(self.words[0])
        care = -1 if self.care_words is None else int(self.care_words[0])
        rows = range(min(len(self), _SHOWN_ROWS))
        return "".join(str(values >> r & 1) if care >> r & 1 else "-" for r in rows)


def labels_of(function: Any) -> list[tuple[str, Any]]:
    """What a notebook says of a truth table or a circuit, beside its values."""
    inputs = f"{function.inputs:,}"
    if function.input_names:
        inputs += f": {listed(function.input_names)}"
    lines = {"name": function.name, "inputs": inputs, "left out": "; ".join(function.left_out)}
    return [(name, text) for name, text in lines.items() if text]


def unchecked_table(
    words: np.ndarray,
    inputs: int,
    name: str,
    input_names: tuple[str, ...],
    left_out: tuple[str, ...],
) -> TruthTable:
    """A complete table from a reader, whose words need no checking."""
    table = TruthTable.__new__(TruthTable)
    table._fill(inputs, words, None, name, None)
    vars(table).update(input_names=input_names, left_out=left_out)
    return table


def split_mask(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Plain values and, for a masked array, which of them are known."""
    if type(values) is np.ndarray:
        return values, None
    if np.ma.is_masked(values):
        return np.ma.filled(values, 1), ~np.ma.getmaskarray(values)  # Every spelling has 1.
    return np.asarray(values), None


def _input_count(inputs: int) -> int:
    inputs = whole_number(inputs, "inputs")
    bits.require_measurable(inputs)
    return inputs


def _digits(numbers: np.ndarray, width: int) -> np.ndarray:
    """(width, numbers): each number's bits, the top one first."""
    return numbers >> np.arange(width)[::-1, None] & 1


def _as_words(words: Any, what: str) -> np.ndarray:
    if isinstance(words, list | tuple):
        words = np.array([whole_number(w, "a word", 0, 2**64 - 1) for w in words], np.uint64)
    words = np.asarray(words)
    if words.ndim != 1 or words.dtype.kind != "u" or words.itemsize != 8:
        raise PylannError(f"{what} must be uint64 with one axis, not {words.dtype} {words.shape}")
    return words


def _fitted(words: np.ndarray, inputs: int, what: str) -> np.ndarray:
    """The words as the kernels take them, if they are those of a table of that many inputs."""
    if len(words) != (needed := bits.word_count(inputs)):
        raise PylannError(f"{inputs} inputs take {needed:,} words, but {what} has {len(words):,}")
    if words[0] > bits.full_word(inputs):
        raise PylannError(f"{what} has bits past the table's {1 << inputs} rows")
    return np.require(words, np.uint64, ["C", "A", "E"])


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
