"""AIGER, binary and text: a header, inputs, latches, outputs, AND gates, names and comments."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pylann.boolean.circuits.circuit import Circuit
from pylann.boolean.circuits.netlist import Builder, Netlist, require_size
from pylann.boolean.formats.contents import at_line, lines_left_out, read_text
from pylann.boolean.formats.signals import MAX_FILE_BYTES, circuits, in_order, latches_cut
from pylann.data.text import line_error
from pylann.errors import PylannError
from pylann.files import FilePath
from pylann.limits import require_within

_HEADER = re.compile(r"\s*a[ai]g((?:\s+[0-9]{1,10}){5,9})\s*", re.IGNORECASE)
_NUMBERS = re.compile(r"(?:\s*[0-9]{1,10}\b)+\s*")
_SYMBOL = re.compile(r"([ilobcjf])([0-9]{1,10})\s+(\S.*)")
_CHUNK_GATES = 2**13  # Few enough to decode within the cache.

# For each of some lines, its number and then its literals.
_Rows = list[tuple[int, ...]]


class _Header(NamedTuple):
    variables: int
    inputs: int
    latches: int
    outputs: int
    gates: int
    bad_states: int = 0
    constraints: int = 0
    justice: int = 0
    fairness: int = 0


class _Lines:
    """A file's lines from the start, with `line` the number of the last one read."""

    def __init__(self, path: FilePath, data: bytes) -> None:
        self.path, self.data, self.offset, self.line = path, data, 0, 0

    def __iter__(self) -> Iterator[str]:
        while self.offset < len(self.data):
            end = self.data.find(b"\n", self.offset) + 1 or len(self.data)
            text, self.offset = self.data[self.offset : end], end
            self.line += 1
            if stripped := text.decode(errors="replace").strip():
                yield stripped

    def error(self, problem: str) -> PylannError:
        return line_error(self.path, max(self.line, 1), problem)

    def literals(self, count: int, what: str, most: int, *widths: int) -> _Rows:
        """The next `count` lines. Each has one of `widths` literals, up to `most`."""
        found: _Rows = []
        for _, text in zip(range(count), self, strict=False):
            numbers = list(map(int, text.split())) if _NUMBERS.fullmatch(text) else []
            if len(numbers) not in widths:
                raise self.error(f"{what} needs {widths[0]} whole number(s), not {text[:40]!r}")
            if max(numbers) > most:
                raise self.error(f"literal {max(numbers)} is above the header's largest, {most}")
            found.append((self.line, *numbers))
        if len(found) < count:
            raise self.error(f"the file ends where {what} should follow: is it cut short?")
        return found


def read_aiger(path: FilePath) -> list[Circuit]:
    with open(path, "rb") as file:
        binary = file.peek(4).startswith(b"aig")
        with at_line(path, 1):
            require_within(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES, "bytes")
        lines = _Lines(path, file.read() if binary else read_text(path).encode())
    if not (match := _HEADER.fullmatch(next(iter(lines), ""))):
        raise lines.error("AIGER starts with aig or aag, and then the five numbers M I L O A")
    header = _Header(*map(int, match[1].split()))
    width, most = header.inputs + header.latches, 2 * header.variables + 1
    with at_line(path, lines.line):
        require_size(width, header.outputs + header.bad_states + header.latches, header.gates)
        if binary and header.variables != width + header.gates:
            raise PylannError("in a binary file, M must be I + L + A")
    inputs = lines.literals(0 if binary else header.inputs, "an input", most, 1)
    latches = lines.literals(header.latches, "a latch", most, 2 - binary, 3 - binary)
    outputs = lines.literals(header.outputs + header.bad_states, "an output", most, 1)
    outputs += [(latch[0], latch[2 - binary]) for latch in latches]
    unused = lines.literals(header.constraints, "a constraint", most, 1)
    sizes = lines.literals(header.justice, "a justice property", 2**32, 1)
    further = sum(size for _, size in sizes) + header.fairness
    unused += sizes + lines.literals(further, "a property", most, 1)
    if binary:
        gates = _binary_gates(lines, 1 + width, header.gates)
        netlist = Netlist(width, gates, [literal for _, literal in outputs])
    else:
        ands = lines.literals(header.gates, "an AND gate", most, 3)
        netlist = _renumbered(path, inputs + latches, ands, outputs)
    names, commented = _names(lines, header)
    left_out = [
        *latches_cut(header.latches),
        *lines_left_out([line for line, _ in unused], "constraints, justice and fairness"),
    ]
    if commented:
        left_out.append("the comment section left out")
    output_names = [*names["o"], *names["b"], *(f"next({name})" for name in names["l"])]
    return circuits(netlist, names["i"] + names["l"], output_names, left_out)


def _binary_gates(lines: _Lines, first: int, count: int) -> np.ndarray:
    """Each gate is two differences, in groups of 7 bits, where a set top bit means more follow."""
    gates, offset = np.empty((count, 2), np.int32), lines.offset
    for done in range(0, count, _CHUNK_GATES):
        size = min(count - done, _CHUNK_GATES)
        data = np.frombuffer(lines.data, np.uint8, offset=offset)[: 10 * size]
        ends = np.flatnonzero(data < 128)[: 2 * size] + 1
        if len(ends) < 2 * size:
            found = done + len(ends) // 2
            raise lines.error(f"only {found:,} of {count:,} gates follow: is it cut short?")
        lengths, steps = np.diff(ends, prepend=0), data[ends - 1].astype(np.int64)
        for group in range(1, min(lengths.max(), 5)):
            some = np.flatnonzero(lengths > group)
            steps[some] = steps[some] << 7 | data[ends[some] - 1 - group] & 127
        left = 2 * (first + done + np.arange(size)) - steps[::2]
        right = left - steps[1::2]
        wrong = (steps[::2] == 0) | (right < 0) | (lengths[::2] > 5) | (lengths[1::2] > 5)
        if wrong.any():
            gate = done + wrong.argmax()
            raise lines.error(f"gate {gate:,} after this line reads no earlier signal")
        gates[done : done + size].T[:] = left, right
        offset += int(ends[-1])
    lines.line += lines.data.count(b"\n", lines.offset, offset)
    lines.offset = offset
    return gates


def _renumbered(path: FilePath, inputs: _Rows, ands: _Rows, outputs: _Rows) -> Netlist:
    """The text format may number its variables freely, and list gates in any order."""
    defined = {0: 0}
    for line, literal, *_ in inputs + ands:
        if literal & 1 or not literal:
            raise line_error(path, line, f"literal {literal} is odd or constant, and cannot be set")
        if defined.setdefault(literal, line) != line:
            raise line_error(path, line, f"{literal} is already defined on line {defined[literal]}")
    builder = Builder(len(inputs))
    new = {0: 0} | {row[1]: literal for row, literal in zip(inputs, builder.inputs, strict=True)}
    gates = {own: (line, (a & ~1, b & ~1), a & 1, b & 1) for line, own, a, b in ands}
    for own in in_order(path, gates, new, [(line, literal & ~1) for line, literal in outputs]):
        _, (a, b), not_a, not_b = gates[own]
        new[own] = builder.both(new[a] ^ not_a, new[b] ^ not_b)
    return builder.netlist([new[literal & ~1] ^ (literal & 1) for _, literal in outputs])


def _names(lines: _Lines, header: _Header) -> tuple[dict[str, list[str]], bool]:
    """The symbol table, in which i0, o3 and so on stand for missing names; and whether comments
    follow it. ABC may put data of its own straight after their c."""
    counts = dict(zip("ilobcjf", (*header[1:4], *header[5:]), strict=True))
    names = {kind: [f"{kind}{index}" for index in range(n)] for kind, n in counts.items()}
    for text in lines:
        if not (symbol := _SYMBOL.fullmatch(text)):
            if text[0] == "c":
                return names, True
            raise lines.error(
                f"{text[:40]!r} is neither a name nor the c that starts comments: "
                "are the header's counts right?"
            )
        kind, index, name = symbol[1], int(symbol[2]), symbol[3]
        if index >= counts[kind]:
            raise lines.error(f"there is no {kind}{index} to name")
        if names[kind][index] not in (f"{kind}{index}", name):
            raise lines.error(f"{kind}{index} is already named {names[kind][index]!r}")
        names[kind][index] = name
    return names, False
