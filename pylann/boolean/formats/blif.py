"""BLIF, the Berkeley Logic Interchange Format: named signals, each with a cover of cubes."""

from collections.abc import Iterator

from pylann.boolean.circuits.circuit import Circuit
from pylann.boolean.circuits.netlist import FALSE, Builder, require_size
from pylann.boolean.formats.contents import at_line, lines_left_out, read_lines
from pylann.boolean.formats.signals import MAX_FILE_BYTES, circuits, in_order, latches_cut
from pylann.data.text import line_error
from pylann.errors import PylannError
from pylann.files import FilePath

# Timing, area and labels, which leave the function as it is.
_IGNORED = {".area", ".attr", ".clock", ".clock_event", ".cname", ".cycle", ".delay", ".param"}
_TIMING = (".default_", ".input_", ".output_", ".max_input_load", ".wire")
_UNFLATTENED = {".subckt", ".gate", ".mlatch", ".search", ".start_kiss", ".blackbox"}


# A gate's line, the signals that it reads, and its rows, each a cube and then its value. These are
# plain tuples, which Python's collector soon stops visiting.
_Gate = tuple[int, tuple[str, ...], tuple[str, ...]]


def read_blif(path: FilePath) -> list[Circuit]:
    lines, left_out = read_lines(path, MAX_FILE_BYTES)
    inputs: list[tuple[int, str]] = []
    outputs: list[tuple[int, str]] = []
    latches: list[tuple[int, str, str]] = []
    logic: dict[str, _Gate] = {}
    dont_cares: dict[str, _Gate] = {}
    skipped: dict[str, list[int]] = {"a title": [], "timing or labels": [], "text after .end": []}
    gates, started, ended, line = logic, False, False, 1
    for line, words, rows in _statements(path, lines):
        keyword = words[0].lower()
        if ended:
            if keyword == ".model":  # With no .subckt, nothing uses a further model.
                left_out.append(f"further models left out, from line {line}")
                break
            if keyword[0] == "." or not keyword.strip("01-"):
                raise line_error(path, line, "the circuit goes on after .end: remove that line")
            skipped["text after .end"].append(line)
        elif keyword[0] != ".":
            if started:
                problem = f"{words[0][:40]!r} is no keyword, and follows no .names"
                raise line_error(path, line, problem)
            skipped["a title"].append(line)
        elif keyword == ".names" and len(words) > 1:
            started, first = True, gates.setdefault(words[-1], (line, tuple(words[1:-1]), rows))[0]
            if first != line:
                raise line_error(path, line, f"{words[-1]!r} is already defined on line {first}")
        elif keyword in _IGNORED or keyword.startswith(_TIMING):
            skipped["timing or labels"].append(line)
        else:
            if keyword in (".inputs", ".outputs"):
                declared = inputs if keyword == ".inputs" else outputs
                if gates is logic:  # The don't-cares' network only repeats them.
                    declared += [(line, name) for name in words[1:]]
            elif keyword == ".latch" and 3 <= len(words) <= 6:
                latches.append((line, words[1], words[2]))
            elif keyword == ".exdc":
                gates = dont_cares
            elif keyword == ".end":
                ended = True
            elif keyword != ".model" or inputs or outputs or logic:
                raise line_error(path, line, _problem(keyword))
            started = True
    inputs += [(line, state) for line, _, state in latches]
    names = [name for _, name in outputs] + [f"next({state})" for *_, state in latches]
    with at_line(path, line):
        require_size(len(inputs), len(names), len(logic))
        builder = Builder(len(inputs))
    wanted = outputs + [(line, signal) for line, signal, _ in latches]
    used = {name for _, name in wanted}.union(*(reads for _, reads, _ in dont_cares.values()))
    for name, (at, *_) in dont_cares.items():
        if name not in used:
            raise line_error(path, at, f"{name!r}, after .exdc, is no output and leads to none")
    literals = _build(path, builder, inputs, logic, wanted)
    unknown = _build(path, builder, inputs, dont_cares, [])
    known = [(unknown[name] if name in dont_cares else FALSE) ^ 1 for _, name in wanted]
    netlist = builder.netlist([literals[name] for _, name in wanted], known)
    left_out += [text for what, some in skipped.items() for text in lines_left_out(some, what)]
    left_out += latches_cut(len(latches))
    if not ended:
        left_out.append("there is no .end line: check that the file is whole")
    return circuits(netlist, [name for _, name in inputs], names, left_out)


def _statements(
    path: FilePath, lines: list[tuple[int, str]]
) -> Iterator[tuple[int, list[str], tuple[str, ...]]]:
    """Each statement's line and words and, for .names, the rows below it."""
    index = 0
    while index < len(lines):
        (line, text), index = lines[index], index + 1
        words, rows = text.removesuffix("\\").split(), list[str]()
        while text[-1] == "\\" and index < len(lines):
            text, index = lines[index][1], index + 1
            words += text.removesuffix("\\").split()
        is_gate = len(words) > 1 and words[0].lower() == ".names"
        while is_gate and index < len(lines) and lines[index][1][0] != ".":
            (below, text), index = lines[index], index + 1
            while text[-1] == "\\" and index < len(lines):
                text, index = text[:-1] + lines[index][1], index + 1
            rows.append(row := "".join(text.split()))
            if len(row) != len(words) - 1 or row.strip("01-") or row[-1] == "-":
                problem = f"a row needs {len(words) - 2} of 0, 1 and -, and then 0 or 1"
                raise line_error(path, below, f"{problem}, for the .names on line {line}")
            if row[-1] != rows[0][-1]:
                raise line_error(path, below, "the rows of a .names must all end in 1, or all in 0")
        if words:
            yield line, words, tuple(rows)


def _problem(keyword: str) -> str:
    if keyword in _UNFLATTENED:
        return f"{keyword} is not read: flatten the design into .names, as ABC or Yosys can"
    return {
        ".names": ".names needs the name of its output",
        ".latch": ".latch needs an input, an output and at most three settings",
        ".model": "a .model starts before the last one has its .end",
    }.get(keyword, f"unknown keyword {keyword[:40]}")


def _build(
    path: FilePath,
    builder: Builder,
    inputs: list[tuple[int, str]],
    gates: dict[str, _Gate],
    outputs: list[tuple[int, str]],
) -> dict[str, int]:
    """The literal of every signal."""
    literals: dict[str, int] = {}
    for (line, name), literal in zip(inputs, builder.inputs, strict=True):
        if literals.setdefault(name, literal) != literal or name in gates:
            line = gates[name][0] if name in gates else line
            raise line_error(path, line, f"{name!r} is already an input or a latch")
    for name in in_order(path, gates, set(literals), outputs):
        line, reads, rows = gates[name]
        given = [literals[read] for read in reads]
        try:
            cover = builder.any_of([builder.cube(row[:-1], given) for row in rows])
        except PylannError as error:
            raise line_error(path, line, str(error)) from None
        literals[name] = cover ^ (bool(rows) and rows[0][-1] == "0")  # They list where it is 0.
    return literals
