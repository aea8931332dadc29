"""Users' truth values, in any of their spellings, as packed words."""

import os
from collections.abc import Sized
from contextlib import suppress
from typing import Any

import numpy as np

from pylann.boolean import bits
from pylann.errors import PylannError
from pylann.inputs import is_cupy
from pylann.kernels import run_tasks, thread_count

# Values checked and packed at a time: few enough to stay in cache between the two.
_CHUNK = 2**18
_TASK = 2**23

_SPELLINGS = "0 and 1, booleans, or -1 and 1"
# As `str` writes them, which is how CANA keeps a node's outputs.
WORDS = {"0": 0, "1": 1, "-1": -1, "0.0": 0, "1.0": 1, "-1.0": -1, "False": 0, "True": 1}


def as_values(values: Any, what: str = "a truth table") -> np.ndarray:
    """An array of numbers, whose values are still to be checked. An array is not copied."""
    if not isinstance(values, np.ndarray):
        values = _from_python(values, what)
    if not values.ndim:
        raise PylannError(f"{what} must be a sequence of values, not a single one")
    if values.dtype.kind not in "biuf":
        values = _from_items(values, what)
    return values


def _from_python(values: Any, what: str) -> np.ndarray:
    if isinstance(values, (list, tuple)):
        try:
            # Far faster than NumPy on small ints.
            return np.frombuffer(bytearray(values), np.uint8)
        except (TypeError, ValueError):
            with suppress(TypeError):
                if len(text := "".join(values)) == len(values) and all(values):
                    return _from_digits(text, what)
    if isinstance(values, bytes):
        values = values.decode("latin-1")
    if isinstance(values, str):
        return _from_digits(values.strip(), what)
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    elif is_cupy(values):
        values = values.get()
    if isinstance(values, Sized) and not hasattr(values, "shape"):
        bits.require_measurable((len(values) - 1).bit_length())
    try:
        array = np.asarray(values)
    except PylannError:
        raise
    except (TypeError, ValueError) as error:
        raise PylannError(f"{what} must be a sequence, or several of one length") from error
    if array.ndim == 0:
        advice = "; TruthTable.from_int reads a number's bits" if isinstance(values, int) else ""
        advice = "; TruthTable.from_function tabulates a function" if callable(values) else advice
        advice = "; boolean.read opens a file" if isinstance(values, os.PathLike) else advice
        raise PylannError(f"{what} must be a sequence, not {type(values).__name__}{advice}")
    return array


def _from_digits(text: str, what: str) -> np.ndarray:
    digits = np.frombuffer(text.encode("ascii", "replace"), np.uint8) - np.uint8(ord("0"))
    if not _at_most_one(digits):
        stranger = text[(digits > 1).argmax()]
        advice = "; TruthTable's care= marks don't-cares" if stranger in "-xX*?" else ""
        advice = "; boolean.formula reads a formula" if set(text) & set("&|^!~(") else advice
        advice = "; boolean.read opens a file" if "." in text else advice
        raise PylannError(f"{what} may hold the digits 0 and 1, not {stranger!r}{advice}")
    return digits


def _from_items(items: np.ndarray, what: str) -> np.ndarray:
    """Objects or text: each item is one value, or else a whole table's digits."""
    if items.dtype.kind == "O":
        with suppress(ValueError):
            items = np.array(items.tolist())
    if items.dtype.kind in "biuf":
        return items
    if items.dtype.kind not in "UST":
        raise PylannError(f"{what} must hold {_SPELLINGS}, not values of type {items.dtype}")
    text = np.array(items.tolist(), str)
    if text.size and text.flat[0] in WORDS and np.isin(text, list(WORDS)).all():
        return np.select([text == word for word in WORDS], list(WORDS.values()))
    lengths = np.strings.str_len(text)
    if text.size and lengths.min() != lengths.max():
        raise PylannError(f"the strings in {what} must have one length and hold only 0 and 1")
    digits = _from_digits("".join(text.ravel().tolist()), what)
    return digits.reshape(text.shape if digits.size == text.size else (*text.shape, -1))


def pack_values(
    values: np.ndarray,
    threads: int | None,
    what: str = "a truth table",
    falses: set[int] | None = None,
) -> np.ndarray:
    """Check (functions, 2**N) values and pack them into (functions, words).

    Calls on parts of one table share `falses`, so that 0 in one and -1 in another is refused.
    """
    falses = set() if falses is None else falses
    if values.size <= _CHUNK:
        return bits.pack(_ones(values, what, falses))
    functions, rows = values.shape
    words = np.empty((functions, max(rows // 64, 1)), np.uint64)
    height, width = max(_CHUNK // rows, 1), min(_CHUNK, rows)
    chunks = [(top, left) for top in range(0, functions, height) for left in range(0, rows, width)]
    per_task = _TASK // _CHUNK

    def pack_chunks(task: int, worker: int) -> None:
        for top, left in chunks[task * per_task : (task + 1) * per_task]:
            packed = bits.pack(_ones(values[top : top + height, left : left + width], what, falses))
            words[top : top + height, left // 64 : left // 64 + packed.shape[1]] = packed

    run_tasks(pack_chunks, -(-len(chunks) // per_task), thread_count(threads))
    return words


def _ones(values: np.ndarray, what: str, falses: set[int]) -> np.ndarray:
    """Where the values are true. `falses` gathers how a table's chunks spell false."""
    if values.dtype.kind == "b":
        return values
    if values.dtype.char == "B" and _at_most_one(values):
        return values
    ones = values == 1
    others = values.size - np.count_nonzero(ones)
    if not others:
        return ones
    for false in (0, -1):
        if np.count_nonzero(values == false) == others:
            falses.add(false)
            if len(falses) == 1:
                return ones
    strangers = values[~(ones | (values == 0) | (values == -1))]
    found = strangers[0] if len(strangers) else "both 0 and -1"
    raise PylannError(f"{what} must hold {_SPELLINGS}, but it has {found}")


def _at_most_one(values: np.ndarray) -> bool:
    if values.size <= 1024:  # A NumPy reduction takes longer to start than this takes in all.
        return not values.tobytes().translate(None, b"\0\1")
    return bool(values.max() <= 1)
