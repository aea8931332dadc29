"""Gene networks as rules: `target, formula` as in BoolNet's .bnet, or `target *= formula`."""

import re

from pylann.boolean.circuits.circuit import Circuit
from pylann.boolean.circuits.netlist import Builder, require_size
from pylann.boolean.formats.contents import at_line, lines_left_out, read_lines
from pylann.boolean.formats.formulas import Formula, is_name
from pylann.data.text import line_error
from pylann.files import FilePath
from pylann.wording import listed

MAX_FILE_BYTES = 2**26

_TARGET = re.compile(r"([^\s,;=*]++)(?:[\s*]*+[,;=]| *\t)")
_HEADER = re.compile(
    r"(?:target|node|gene|variable)s?[\s,;]+(?:factor|function|rule|formula|expression)s?"
    r"([\s,;]+probabilities)?[\s,;]*",
    re.IGNORECASE,
)
# BooleanNet's files have these beside their rules, which have *=.
_INITIAL_STATE = re.compile(r"(?:[\w.]++\s*+=\s*+)+(?:true|false|random|0|1)", re.IGNORECASE)
_ONE_RULE = "probabilistic networks are not read"


def read_bnet(path: FilePath) -> list[Circuit]:
    lines, left_out = read_lines(path, MAX_FILE_BYTES)
    lines = [(line, text.replace('"', "")) for line, text in lines]  # As R and spreadsheets quote.
    start = 0
    for index, (line, text) in enumerate(lines):
        if header := _HEADER.fullmatch(text):
            if header[1]:
                raise line_error(
                    path, line, f"{_ONE_RULE}: keep one rule a node, and no third column"
                )
            if any(_target(text) for _, text in lines[:index]):
                problem = "a rule stands above this header: move it, or make it a # comment"
                raise line_error(path, line, problem)
            left_out += lines_left_out([line for line, _ in lines[:index]], "a title")
            start = index + 1
    lines = lines[start:]
    if any("*" in text for _, text in lines):
        states = {line for line, text in lines if _INITIAL_STATE.fullmatch(text)}
        left_out += lines_left_out(sorted(states), "initial states")
        lines = [(line, text) for line, text in lines if line not in states]
    rules: dict[str, tuple[int, Formula]] = {}
    for line, text in lines:
        if not (found := _target(text)):
            problem = f"a rule is a name, a comma and a formula, not {text[:40]!r}"
            raise line_error(path, line, f"{problem}; names have letters, digits, _ and .")
        target, start = found
        if target in rules:
            raise line_error(
                path, line, f"{target!r} has a rule on line {rules[target][0]}; {_ONE_RULE}"
            )
        with at_line(path, line):
            rules[target] = line, Formula(text[start:].rstrip(",;"), start)
    # Rules share the netlist's inputs: each reads as many of the first as it has names.
    with at_line(path, lines[-1][0] if lines else 1):
        widest = max((len(rule.names) for _, rule in rules.values()), default=0)
        require_size(widest, len(rules))
    builder = Builder(widest)
    literals = []
    for line, rule in rules.values():
        with at_line(path, line):
            literals.append(rule.build(builder))
    netlist = builder.netlist(literals)
    names = dict.fromkeys(name for _, rule in rules.values() for name in rule.names)
    if external := [name for name in names if name not in rules]:
        left_out.append(f"inputs with no rule, which are not counted as nodes: {listed(external)}")
    notes = tuple(left_out)
    return [
        Circuit(netlist, output, len(rule.names), target, rule.names, notes)
        for output, (target, (_, rule)) in enumerate(rules.items())
    ]


def _target(text: str) -> tuple[str, int] | None:
    """A rule's target and where its formula starts, if the line is a rule."""
    found = _TARGET.match(text)
    return (found[1], found.end()) if found and is_name(found[1]) else None
