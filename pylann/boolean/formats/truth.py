"""The .truth format of ABC and the IWLS contests: a line for each output, with row 0 last."""

import os

import numpy as np

from pylann.boolean.formats.contents import MAX_FILE_BYTES, Outputs, read_lines, require_table_size
from pylann.data.text import line_error
from pylann.errors import PylannError
from pylann.files import FilePath

_BINARY, _HEXADECIMAL = b"01", b"0123456789abcdefABCDEF"


def read_truth(path: FilePath, hexadecimal: bool = False) -> Outputs:
    tables: list[np.ndarray] = []
    size = 0
    filled, left_out = read_lines(path, MAX_FILE_BYTES)
    lines = {line: text.split() for line, text in filled}
    _require_no_rows(path, lines, hexadecimal)
    for line, groups in lines.items():
        text = "".join(groups).replace("_", "")
        marked = text[:2].lower() == "0x"
        words, rows = _table(path, line, text[2 * marked :], marked or hexadecimal)
        if tables and rows != size:
            raise line_error(path, line, f"{rows:,} rows, but the lines before have {size:,}")
        tables.append(words)
        size = rows
        require_table_size(path, line, rows.bit_length() - 1, len(tables))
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
    packed = ((words, None) for words in tables)
    return Outputs(inputs, len(tables), packed, names, None, tuple(left_out))


def _require_no_rows(path: FilePath, lines: dict[int, list[str]], hexadecimal: bool) -> None:
    """Refuse lines that may be the rows of one table, such as `011 1`, and not whole outputs."""
    plain = {line: groups for line, groups in lines.items() if groups[0][:2].lower() != "0x"}
    if len(plain) < 2:
        return
    inputs = (len(plain) - 1).bit_length()
    starts = [groups[0][:inputs] for groups in plain.values() if inputs < len(groups[0]) <= 32]
    if len(starts) > 4:  # Fewer outputs would often pass for rows in some order.
        starts.sort()
    counted = [f"{row:0{inputs}b}" for row in range(len(starts))]
    if spaced := [line for line, groups in plain.items() if len(groups) > 1]:
        line, remedy = spaced[0], "remove its spaces"
    elif len(starts) == 1 << inputs >= 4 and counted in (starts, starts[::-1]):
        line, remedy = (
            min(plain),
            f"{'start it' if hexadecimal else 'write it in hexadecimal'} with 0x",
        )
    else:
        return
    raise line_error(
        path,
        line,
        "this may be a row with its inputs and outputs: if so, give the format csv; "
        f"if each line is a whole output, {remedy}",
    )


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
