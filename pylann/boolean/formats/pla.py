"""Espresso's .pla format: keyword lines, and a row for each cube."""

import os
import re
from typing import NamedTuple

import numpy as np

from pylann.boolean.bits import MAX_INPUTS
from pylann.boolean.circuits.circuit import Circuit
from pylann.boolean.circuits.netlist import require_size
from pylann.boolean.formats.contents import (
    Outputs,
    at_line,
    lines_left_out,
    lines_of,
    read_uncommented,
)
from pylann.boolean.formats.covers import wide_circuits
from pylann.boolean.formats.cubes import FREE, NOTHING, ONE, ZERO, fill_tables
from pylann.data.text import line_error
from pylann.errors import PylannError
from pylann.files import FilePath

_TYPES = ("f", "fd", "fr", "fdr", "r", "dr")
_MEANINGFUL = {"i", "o", "p", "type", "ilb", "ob"}
# These steer the minimiser or name the circuit, and leave the function as it is.
_IGNORED = {"phase", "pair", "model", "name", "na"}
_MULTIPLE_VALUED = {"mv", "kiss", "label", "symbolic", "symbolic-output"}

_FILLED_LINE = re.compile(r"\n[^\S\n]*\S")
# A list of names may go on over further lines.
_KEYWORD = re.compile(
    r"\n[^\S\n]*\.(?:(ilb|ob|olb)\b(.*(?:\n[^\S\n]*[^\W\d].*)*)|([a-z-]*)(.*))", re.IGNORECASE
)
_ROW = re.compile(r"^[-~| \t]*[01][-0-4~| \t]*$", re.MULTILINE)
_FIRST_TWO_PARTS = re.compile(r"[\s|]*+([^\s|]++)[ \t|]+[^\s|]++[ \t|]*\n")

_SPACING = b" \t\f\v|"
_LINE_END, _INVALID = 4, 5
_SYMBOLS = {"0": ZERO, "3": ZERO, "1": ONE, "4": ONE, "-": FREE, "2": FREE, "~": NOTHING}
_CODES = bytes({**_SYMBOLS, "\n": _LINE_END}.get(chr(byte), _INVALID) for byte in range(256))


class _Keyword(NamedTuple):
    line: int
    words: list[str]


def read_pla(path: FilePath) -> Outputs | list[Circuit]:
    keywords, body, left_out = _split(path)
    inputs, outputs = _number(path, keywords, "i"), _number(path, keywords, "o")
    with at_line(path, keywords["i"].line):
        require_size(inputs)
    with at_line(path, keywords["o"].line):
        require_size(inputs, outputs)
    line, words = keywords.get("type", (0, ["fd"]))
    if (listed := " ".join(words).lower()) not in _TYPES:
        raise line_error(path, line, f".type must be one of {', '.join(_TYPES)}")

    codes, lines = _cubes(path, body, inputs, outputs)
    if "p" in keywords and (stated := _number(path, keywords, "p")) != len(codes):
        line, found = keywords["p"].line, f"{len(codes):,} rows"
        if "e" not in keywords and len(codes) < stated:
            problem = f"the file ends after {found}, fewer than .p says: is it cut short?"
            raise line_error(path, line, problem)
        left_out += lines_left_out([line], f"wrong: .p {stated}, for {found}")
    cover = path, codes, inputs, listed, lambda cube: int(lines[cube])
    input_names = _names(path, keywords, "ilb", inputs)
    names = _names(path, keywords, "ob", outputs)
    if inputs > MAX_INPUTS:
        return wide_circuits(*cover, input_names, names, left_out)
    return Outputs(inputs, outputs, fill_tables(*cover), input_names, names, tuple(left_out))


def _split(path: FilePath) -> tuple[dict[str, _Keyword], str, list[str]]:
    """The keywords; the text with nothing left but rows, each after as many line ends as its
    line's number; and what was left out."""
    text, left_out = read_uncommented(path)
    titles: list[int] = []
    keywords: dict[str, _Keyword] = {}
    kept: list[str] = []
    line = done = 0
    for match in _KEYWORD.finditer(text):
        between = text[done : match.start()]
        if not keywords.keys() >= {"i", "o"}:  # Until then, any text is a title.
            if row := _ROW.search(between):
                line += between.count("\n", 0, row.start())
                raise line_error(path, line, "a row comes before .i and .o have given its size")
            titles += lines_of(_FILLED_LINE, between, line)
            between = "\n" * between.count("\n")
        line += between.count("\n")
        name = (match[1] or match[3]).lower().replace("olb", "ob")
        keyword = _Keyword(line + 1, (match[2] or match[4] or "").split())
        kept += between, "\n" * match[0].count("\n")
        line, done = line + len(kept[-1]), match.end()
        if name in ("e", "end"):
            after = lines_of(_FILLED_LINE, text[done:], line)
            if _ROW.search(text, done):
                problem = f"more rows follow .{name}: remove this line, or them"
                raise line_error(path, line, problem)
            left_out += lines_left_out(after, f"text after .{name}")
            keywords["e"], done = keyword, len(text)
            break
        if name in _IGNORED:
            left_out += lines_left_out([line], f"a hint to other tools: .{name}")
        else:
            _record(path, keywords, name, keyword)
    for name, meaning in ("i", "inputs"), ("o", "outputs"):
        if name not in keywords:
            raise PylannError(
                f"{os.fspath(path)} has no .{name} line with its number of {meaning}: add it or, "
                "if the file is a plain table with a line for each row, give the format csv"
            )
    left_out += lines_left_out(titles, "a title")
    return keywords, "".join([*kept, text[done:], "\n"]), left_out


def _record(path: FilePath, keywords: dict[str, _Keyword], name: str, keyword: _Keyword) -> None:
    if name in _MULTIPLE_VALUED:
        raise line_error(path, keyword.line, f".{name} describes a function that is not Boolean")
    if name not in _MEANINGFUL:
        raise line_error(path, keyword.line, f"unknown keyword .{name[:40]}")
    first = keywords.setdefault(name, keyword)
    if first.words != keyword.words:
        raise line_error(path, keyword.line, f".{name} contradicts line {first.line}")


def _number(path: FilePath, keywords: dict[str, _Keyword], name: str) -> int:
    line, words = keywords[name]
    if not re.fullmatch("[0-9]{1,18}", " ".join(words)):
        raise line_error(path, line, f".{name} needs one whole number")
    return int(words[0])


def _names(
    path: FilePath, keywords: dict[str, _Keyword], name: str, count: int
) -> list[str] | None:
    if name not in keywords:
        return None
    line, words = keywords[name]
    if len(words) != count:
        raise line_error(path, line, f".{name} has {len(words)} name(s), but needs {count}")
    return words


def _cubes(path: FilePath, body: str, inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The (cubes, inputs + outputs) codes, and the line on which each cube starts."""
    coded = body.replace("\xa0", " ").encode("ascii", "replace").translate(_CODES, _SPACING)
    if (bad := coded.find(_INVALID)) >= 0:
        line = coded.count(_LINE_END, 0, bad)
        row = body.split("\n", line + 1)[line]
        symbol = next(c for c in row if c not in f"{''.join(_SYMBOLS)}{_SPACING.decode()}\xa0")
        raise line_error(path, line, f"{symbol!r} is not one of 0, 1, - and ~")
    ends = np.flatnonzero(np.frombuffer(coded, np.uint8) == _LINE_END)
    ends -= np.arange(len(ends))  # The number of symbols up to the end of each line.
    width = inputs + outputs
    starts = np.arange(0, ends[-1], width)
    lines = np.searchsorted(ends, starts, side="right")
    # A row may wrap, but it must stop where a line does.
    stops = ends[np.minimum(np.searchsorted(ends, starts + width), len(ends) - 1)]
    if (ragged := stops != starts + width).any():
        cube = ragged.argmax()
        found = ends[lines[cube]] - starts[cube]
        problem = f"{found} symbol(s), but .i {inputs} and .o {outputs} call for {width}"
        raise line_error(path, lines[cube], problem)
    if (first := _FIRST_TWO_PARTS.match(body)) and len(first[1]) != inputs:
        raise line_error(path, lines[0], f"{len(first[1])} input(s), but .i is {inputs}")
    codes = np.frombuffer(coded.replace(bytes([_LINE_END]), b""), np.uint8).reshape(-1, width)
    if codes[:, :inputs].max(initial=0) == NOTHING:
        cube = (codes[:, :inputs] == NOTHING).any(axis=1).argmax()
        raise line_error(path, lines[cube], "an input must be 0, 1 or -")
    return codes, lines
