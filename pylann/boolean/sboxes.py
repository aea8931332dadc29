"""Substitution boxes, the lookup tables of ciphers."""

from typing import Any

import numpy as np

from pylann.boolean import bits
from pylann.boolean.table import TruthTable
from pylann.errors import PylannError, whole_number


def sbox(values: Any, outputs: int | None = None) -> list[TruthTable]:
    """The coordinate functions of an S-box.

    Args:
        values: 2**N whole numbers or bytes: the S-box's value at 0, at 1, and so on.
        outputs: the number of output bits. By default, just enough to hold every value.

    Returns:
        A `TruthTable` for each output bit, the top bit first. Its inputs are in that order too.

    Examples:
        >>> from pylann.boolean import sbox
        >>> sbox([0, 3, 1, 2])
        [<TruthTable 'y1' of 2 inputs: 0101>, <TruthTable 'y0' of 2 inputs: 0110>]
    """
    try:
        numbers = np.asarray(memoryview(values) if isinstance(values, bytes) else values)
    except ValueError:
        numbers = np.asarray(None)
    whole = numbers.dtype.kind in "biu" and not np.ma.is_masked(values)
    if numbers.ndim != 1 or not whole or numbers.min(initial=0) < 0:
        raise PylannError(
            "an S-box is one flat list of whole numbers from 0 up, in the order of its inputs; "
            "bytes.fromhex reads hexadecimal text"
        )
    inputs, least = bits.inputs_of(len(numbers)), max(int(numbers.max()).bit_length(), 1)
    outputs = least if outputs is None else whole_number(outputs, "outputs", least, 64)
    numbers, names = numbers.astype(np.uint64), [f"x{bit}" for bit in reversed(range(inputs))]
    return [
        TruthTable(numbers & np.uint64(1 << bit) != 0, name=f"y{bit}", input_names=names)
        for bit in reversed(range(outputs))
    ]
