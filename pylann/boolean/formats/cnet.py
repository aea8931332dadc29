"""Gene networks as tables: the .cnet format of BNS and CANA.

`.v N` counts the nodes, `.l i name` names one, and `.n i k` with k nodes starts the rows of one.
"""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np

from pylann.boolean import bits
from pylann.boolean.circuits.circuit import Function
from pylann.boolean.circuits.netlist import MAX_OUTPUTS, TRUE
from pylann.boolean.formats.contents import filled_lines, lines_left_out, read_uncommented
from pylann.boolean.formats.covers import wide_circuits
from pylann.boolean.formats.cubes import FREE, ONE, ZERO, fill_tables
from pylann.boolean.formats.signals import MAX_FILE_BYTES
from pylann.boolean.table import unchecked_table
from pylann.data.text import line_error
from pylann.files import FilePath
from pylann.wording import listed

# A table up to this size is filled quickest as one Python int.
_INT_INPUTS, _INT_ROWS = 14, 128
_KEYWORD = re.compile(r"\n[^\S\n]*\.")
_NUMBERS = re.compile(r"(?:\s+[0-9]{1,9})+\s*")
_FREE = bytes.maketrans(b"1-", b"01")
_CODES = bytes.maketrans(b"01-", bytes([ZERO, ONE, FREE]))


def read_cnet(path: FilePath) -> list[Function]:
    text, left_out = read_uncommented(path, MAX_FILE_BYTES)
    title, *blocks = _KEYWORD.split(text)
    left_out += lines_left_out([line for line, _ in filled_lines(title.rstrip(), 0)], "a title")
    names: list[str] = []
    nodes: dict[int, tuple[int, list[int], str]] = {}
    first = following = title.count("\n") + 1
    for index, block in enumerate(blocks):
        line, following = following, following + block.count("\n") + 1
        head, _, rows = block.partition("\n")
        keyword, words, rows = head[:1].lower(), head[1:], rows.rstrip()
        numbers = list(map(int, words.split())) if _NUMBERS.fullmatch(words) else []
        if not names:
            if keyword != "v" or len(numbers) != 1 or not 0 < numbers[0] <= MAX_OUTPUTS:
                break
            names = list(map(str, range(numbers[0] + 1)))
        elif keyword == "n":
            node, degree, *reads = numbers if len(numbers) > 1 else (0, 0)
            counted = node and 0 not in reads and max(numbers) < len(names)
            if not (counted and degree == len(reads) == len(set(reads))):
                problem = ".n needs a node, its number of inputs, and that many different nodes"
                raise line_error(path, line, f"{problem}, from 1 to {len(names) - 1:,}")
            if nodes.setdefault(node, (line, reads, rows))[0] != line:
                raise line_error(path, line, f"node {node} is defined on line {nodes[node][0]}")
            continue
        elif keyword == "l":
            number, *label = words.split() or [""]
            if not (_NUMBERS.fullmatch(f" {number}") and 0 < int(number) < len(names) and label):
                problem = f".l needs a node from 1 to {len(names) - 1:,}, and its name"
                raise line_error(path, line, problem)
            if names[node := int(number)] not in (str(node), name := " ".join(label)):
                raise line_error(path, line, f"node {node} is already named {names[node]!r}")
            names[node] = name
        elif keyword == "e":
            after = filled_lines(rows, line + 1)
            if index + 1 < len(blocks) or any(text[0] in "01-" for _, text in after):
                raise line_error(path, line, "the network goes on after .e: remove this line")
            left_out += lines_left_out([line for line, _ in after], "text after .e")
            continue
        else:
            raise line_error(path, line, f".{head[:40].strip()} is not one of .l, .n and .e")
        if rows:
            line, row = filled_lines(rows, line + 1)[0]
            raise line_error(path, line, f"{row[:40]!r} follows no .n line")
    if not names:
        problem = f"the network must start with .v and its number of nodes, at most {MAX_OUTPUTS:,}"
        raise line_error(path, first if blocks else 1, problem)
    if len(nodes) < len(names) - 1:
        missing = next(node for node in range(1, len(names)) if node not in nodes)
        raise line_error(path, first, f"node {missing} of {len(names) - 1:,} has no .n line")
    if kept := [node for node, (_, reads, rows) in nodes.items() if not (reads or rows)]:
        nodes |= {node: (0, [node], "1 1") for node in kept}
        shown = listed([names[node] for node in kept])
        left_out.append(f"nodes with no inputs and no value keep their state, as in CANA: {shown}")
    notes = tuple(left_out)
    return [
        _function(path, line + 1, rows, names[node], tuple([names[n] for n in reads]), notes)
        for node, (line, reads, rows) in sorted(nodes.items())
    ]


def _function(
    path: FilePath, first: int, text: str, name: str, reads: tuple[str, ...], notes: tuple[str, ...]
) -> Function:
    """A node is 1 on the rows listed with 1, and 0 elsewhere. They start on line `first`."""
    inputs = len(reads)
    lines = text.replace("\xa0", "").encode("ascii", "replace").translate(None, b" \t\f\v")
    symbols, width = lines.translate(None, b"\n"), inputs + 1

    def line_of(row: int) -> int:
        return filled_lines(text, first)[row][0]

    # Rows are looked at one by one only if they are not all in their places.
    count = len(lines) - len(symbols) + 1
    in_place = len(symbols) == count * width and lines[width :: width + 1] == b"\n" * (count - 1)
    if not in_place or symbols.translate(None, b"01-") or b"-" in symbols[inputs::width]:
        for index, row in enumerate(lines.split()):
            if len(row) != width or row.strip(b"01-") or row.endswith(b"-"):
                problem = f"a row of {name!r} needs {inputs} of 0, 1 and -, and then 0 or 1"
                raise line_error(path, line_of(index), problem)
    # Some zeros and nothing else: the file is cut short, or lists where the node is 0, as BLIF may.
    sizes = (1 << row.count(b"-") for row in lines.split())
    if b"1" not in symbols[inputs::width] and sum(sizes) < 1 << inputs:
        problem = f"{name!r} has no row that is 1: add those, or '{'-' * inputs} 0' if none is"
        raise line_error(path, first - 1, problem)
    if inputs <= _INT_INPUTS and count <= _INT_ROWS:
        covered = [0, 0]
        for row in lines.split():
            covered[row[-1] & 1] |= _rows_of(row[:-1])
        if not covered[0] & covered[1]:
            words = np.frombuffer(covered[1].to_bytes(8 * bits.word_count(inputs), "little"), "<u8")
            return unchecked_table(words, inputs, name, reads, notes)
    codes = np.frombuffer(symbols.translate(_CODES), np.uint8).reshape(-1, width)
    # Taking the zeros as listed finds a row that is both 0 and 1. Only the values are kept.
    cover = path, codes, inputs, "fr", line_of
    if inputs <= bits.MAX_INPUTS:
        return unchecked_table(next(fill_tables(*cover))[0], inputs, name, reads, notes)
    (circuit,) = wide_circuits(*cover, reads, [name], notes)
    circuit.netlist.outputs[:, 1] = TRUE
    return replace(circuit, left_out=notes)


@lru_cache(2**10)
def _rows_of(cube: bytes) -> int:
    """The rows that a cube covers, as the bits of a number."""
    rows = 1 << int(b"0" + cube.replace(b"-", b"0"), 2)
    free = int(cube.translate(_FREE), 2) if b"-" in cube else 0
    while free:
        rows |= rows << (free & -free)
        free &= free - 1
    return rows
