"""Random circuits, their plain evaluation, and writers for each format."""

from typing import NamedTuple

import numpy as np


class Graph(NamedTuple):
    """AND gates on literals, numbered as in AIGER."""

    inputs: int
    gates: list
    outputs: list

    def nodes(self):
        return enumerate(self.gates, self.inputs + 1)


def random_graph(inputs, gates, outputs, seed=0, window=None):
    """A third of the gates form XORs, which keep deep signals from becoming constant."""
    random, made = np.random.default_rng(seed), []

    def literal():
        end = 2 * (1 + inputs + len(made))
        if window and random.random() < 0.8:
            return int(random.integers(max(end - 2 * window, 2), end))
        return int(random.integers(2 * (1 + inputs) if window else end))

    def add(a, b):
        made.append((max(a, b), min(a, b)))
        return 2 * (inputs + len(made))

    while len(made) < gates:
        a, b = literal(), literal()
        add(a, b) if random.random() < 0.5 else add(add(a, b) ^ 1, add(a ^ 1, b ^ 1) ^ 1)
    return Graph(inputs, made, [2 * (inputs + len(made)), *(literal() for _ in range(outputs - 1))])


def evaluate(graph, x):
    """(outputs, rows) for (rows, inputs)."""
    columns = np.packbits(np.asarray(x, bool).T, axis=1)
    values = [np.zeros(columns.shape[1], np.uint8), *columns]

    def value(literal):
        return ~values[literal >> 1] if literal & 1 else values[literal >> 1]

    for a, b in graph.gates:
        values.append(value(a) & value(b))
    return np.unpackbits([value(literal) for literal in graph.outputs], axis=1, count=len(x)) == 1


def all_rows(inputs):
    return np.asfortranarray(np.indices([2] * inputs, np.uint8).reshape(inputs, 1 << inputs).T)


def truth_tables(graph):
    return evaluate(graph, all_rows(graph.inputs))


def tribes(inputs):
    return " | ".join(f"x{i} & x{i + 1} & x{i + 2}" for i in range(0, inputs, 3))


def _shuffled(items):
    return [items[index] for index in np.random.default_rng(0).permutation(len(items))]


def _header(graph):
    inputs, gates, outputs = graph
    return f"{inputs + len(gates)} {inputs} 0 {len(outputs)} {len(gates)}"


def as_aig(graph):
    data = bytearray("\n".join([f"aig {_header(graph)}", *map(str, graph.outputs), ""]).encode())
    for node, (a, b) in graph.nodes():
        for difference in 2 * node - a, a - b:
            while difference > 127:
                data.append(difference & 127 | 128)
                difference >>= 7
            data.append(difference)
    return bytes(data)


def as_aag(graph):
    ands = _shuffled([f"{2 * node} {a} {b}" for node, (a, b) in graph.nodes()])
    literals = map(str, [*range(2, 2 * graph.inputs + 2, 2), *graph.outputs])
    return "\n".join([f"aag {_header(graph)}", *literals, *ands, ""]).encode()


def as_blif(graph, order=_shuffled):
    """Its gates come in any order, and half of them list where they are 0."""
    covers = [".names n0"]
    for node, (a, b) in graph.nodes():
        rows = f"{~a & 1}{~b & 1} 1" if node % 2 else f"{a & 1}- 0\n-{b & 1} 0"
        covers.append(f".names n{a >> 1} \\\n n{b >> 1} n{node}\n{rows}")
    covers += [f".names n{x >> 1} y{i}\n{~x & 1} 1" for i, x in enumerate(graph.outputs)]
    inputs = " ".join(f"n{node + 1}" for node in range(graph.inputs))
    outputs = " ".join(f"y{i}" for i in range(len(graph.outputs)))
    lines = [
        ".model random",
        f".inputs {inputs}",
        f".outputs {outputs}",
        *order(covers),
        ".end",
    ]
    return "\n".join(lines).encode()


def as_bnet(graph):
    """Each rule first mentions every input in order, to no effect."""
    texts = ["0", *(f"x{i}" for i in range(graph.inputs))]
    mention = " & ".join(texts)

    def text(literal):
        return "!" * (literal & 1) + texts[literal >> 1]

    for node, (a, b) in graph.nodes():
        texts.append(f"({text(a)} & {text(b)})" if node % 2 else f"~({text(a ^ 1)}|{text(b ^ 1)})")
    rules = (f"y{i}, {mention} | {text(x)}" for i, x in enumerate(graph.outputs))
    return "\n".join(["targets, factors", *rules]).encode()


def _minterms(graph):
    rows = ["".join(map(str, row)) for row in all_rows(graph.inputs)]
    return zip(rows, truth_tables(graph).T.astype(int), strict=True)


def as_cnet(graph):
    """The outputs are the first nodes, and the inputs follow as constants."""
    count, inputs = len(graph.outputs), range(1, graph.inputs + 1)
    lines = [f".v {count + graph.inputs}"]
    for output in range(count):
        lines.append(f".n {output + 1} {graph.inputs} {' '.join(str(count + i) for i in inputs)}")
        lines += [f"{row} {values[output]}" for row, values in _minterms(graph)]
    return "\n".join([*lines, *(f".n {count + i} 0\n1" for i in inputs)]).encode()


def as_pla(graph):
    rows = (f"{row} {''.join(map(str, values))}" for row, values in _minterms(graph))
    return "\n".join([f".i {graph.inputs}", f".o {len(graph.outputs)}", *rows]).encode()


WRITERS = dict(aig=as_aig, aag=as_aag, blif=as_blif, bnet=as_bnet, cnet=as_cnet, pla=as_pla)  # noqa: C408


def written(folder, graph, suffix="aig", **options):
    (path := folder / f"circuit.{suffix}").write_bytes(WRITERS[suffix](graph, **options))
    return path
