"""The .truth format of ABC and the IWLS contests: one output a line, with row 0 last."""

import os

import numpy as np

from pylann.errors import PylannError
from pylann.files import FilePath
from pylann.readers.truth_tables import Outputs, line_error, read_text, require_size

_BINARY, _HEXADECIMAL = b"01", b"0123456789abcdefABCDEF"


def read_truth(path: FilePath, hexadecimal: bool = False) -> Outputs:
    tables: list[np.ndarray] = []
    size = 0
    for line, text in enumerate(read_text(path).split("\n"), 1):
        if not (text := "".join(text.partition("#")[0].split()).replace("_", "")):
            continue
        marked = text[:2].lower() == "0x"
        words, rows = _table(path, line, text[2 * marked :], marked or hexadecimal)
        if tables and rows != size:
            raise line_error(path, line, f"{rows:,} rows, but the lines before have {size:,}")
        tables.append(words)
        size = rows
        require_size(path, line, rows.bit_length() - 1, len(tables))
    if not tables:
        raise PylannError(f"{os.fspath(path)} has no truth table")
    if size == 1 and len(tables) > 1:
        raise PylannError(
            f"{os.fspath(path)} has one digit a line: write all of an output's values on one line, "
            "with row 0 last"
        )
    inputs = size.bit_length() - 1
    # The format numbers its variables from the row number's lowest bit.
    names = [f"x{bit}" for bit in reversed(range(inputs))]
    return Outputs(inputs, len(tables), ((words, None) for words in tables), names)


def _table(path: FilePath, line: int, text: str, hexadecimal: bool) -> tuple[np.ndarray, int]:
    """A line's words, and its number of rows."""
    digits = text.encode(errors="replace")
    if others := digits.translate(None, _HEXADECIMAL if hexadecimal else _BINARY):
        problem = f"{others[:4].decode(errors='replace')[0]!r} is not a "
        problem += "hexadecimal digit" if hexadecimal else "binary digit"
        if not others.translate(None, _HEXADECIMAL):
            problem += ": for hexadecimal, start the line with 0x or give the format hex"
        raise line_error(path, line, problem)
    rows = len(digits) * (4 if hexadecimal else 1)
    if rows.bit_count() != 1:
        raise line_error(path, line, f"{rows:,} rows, which is not a power of two")
    if hexadecimal:
        packed = bytes.fromhex(text.zfill(16))
    else:
        packed = np.packbits(np.frombuffer(digits.zfill(64), np.uint8) & 1).tobytes()
    return np.frombuffer(packed, ">u8")[::-1].astype(np.uint64), rows
