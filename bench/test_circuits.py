"""Circuits and gene networks beside bit-parallel NumPy, aigverse and CANA."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pylann import backends, boolean
from tests.circuits import random_graph, written

on_each_backend = pytest.mark.parametrize("backend", [b for b in backends() if b != "cuda"])

# Of the powers of two, these blocks of words were the quickest for NumPy.
SIN_WORDS, VOTER_WORDS = 2**15, 2**14


@pytest.fixture
def circuit(quick, tmp_path):
    """circuit(name, inputs): one of the EPFL benchmarks or, for --quick, a small random one."""

    def path(name, inputs):
        if quick:
            return written(tmp_path, random_graph(inputs, 300, 3, window=30))
        if not os.environ.get("PYLANN_SAMPLES"):
            pytest.skip("PYLANN_SAMPLES is not set")
        return Path(os.environ["PYLANN_SAMPLES"], "circuits", name)

    return path


def numpy_simulator(netlist, words):
    """The inputs' rows to fill, and a function that gives the outputs for them.

    Dead gates' arrays are reused. An array may hold its gate's negation, so that a gate takes one
    NumPy call, or two where just one of its operands is negated.
    """
    gates, outputs = netlist.gates.tolist(), netlist.outputs[:, 0].tolist()
    last_read = {literal >> 1: gate for gate, pair in enumerate(gates) for literal in pair}
    last_read |= dict.fromkeys([*range(netlist.inputs + 1), *(x >> 1 for x in outputs)])
    inputs = np.zeros((netlist.inputs + 1, words), np.uint64)
    held, unused, calls = [(row, 0) for row in inputs], [], []
    for gate, pair in enumerate(gates):
        (a, not_a), (b, not_b) = [(held[x >> 1][0], held[x >> 1][1] ^ x & 1) for x in pair]
        out = unused.pop() if unused else np.empty(words, np.uint64)
        if not_a != not_b:
            calls.append((np.invert, (a, out)))
            a = out
        calls.append((np.bitwise_or if not_b else np.bitwise_and, (a, b, out)))
        held.append((out, not_b))
        unused += [held[node][0] for node in {x >> 1 for x in pair} if last_read[node] == gate]

    def run():
        for function, arguments in calls:
            function(*arguments)
        return [~held[x >> 1][0] if held[x >> 1][1] ^ x & 1 else held[x >> 1][0] for x in outputs]

    return inputs[1:], run


def numpy_tables(netlist):
    """A function that simulates all rows, a block at a time."""
    inner = min(netlist.inputs, SIN_WORDS.bit_length() + 5)
    outer = netlist.inputs - inner
    rows, run = numpy_simulator(netlist, 2 ** (inner - 6))
    digits = np.indices([2] * inner, np.uint8).reshape(inner, -1)
    rows[outer:] = np.packbits(digits, axis=1, bitorder="little").view(np.uint64)
    tables = np.empty((len(netlist.outputs), 2**outer, rows.shape[1]), np.uint64)

    def simulate():
        for block in range(2**outer):
            for index in range(outer):
                rows[index] = (block >> (outer - 1 - index) & 1) * (2**64 - 1)
            tables[:, block] = run()
        return tables.reshape(len(tables), -1)

    return simulate


@on_each_backend
def test_sin(race, circuit, backend):
    """We read, simulate and count. NumPy only simulates."""
    path = circuit("sin.aig", 14)
    rivals = {"NumPy, simulating only": numpy_tables(boolean.read(path)[0].netlist)}
    ours, theirs = race(lambda: boolean.complexity(boolean.read(path), backend=backend), rivals)
    tables = [boolean.TruthTable.from_words(words) for words in theirs["NumPy, simulating only"]]
    assert ours == boolean.complexity(tables)


def test_sin_beside_aigverse(race, circuit, quick):
    """aigverse holds every gate's whole table, which is 11 GB here. So it gets a sixteenth of the
    rows, in a copy of the circuit with four inputs set to 0."""
    pytest.importorskip("aigverse")
    from aigverse import algorithms, networks

    path = circuit("sin.aig", 14)
    outputs = boolean.read(path)
    netlist, aig = outputs[0].netlist, networks.Aig()
    signals = [aig.get_constant(False)] * 5 + [aig.create_pi() for _ in range(netlist.inputs - 4)][
        ::-1
    ]

    def signal(literal):
        return ~signals[literal >> 1] if literal & 1 else signals[literal >> 1]

    for a, b in netlist.gates.tolist():
        signals.append(aig.create_and(signal(a), signal(b)))
    for literal in netlist.outputs[:, 0].tolist():
        aig.create_po(signal(literal))
    name = "aigverse, simulating only"
    _, theirs = race(
        lambda: boolean.complexity(boolean.read(path)),
        {name: lambda: algorithms.simulate(aig)},
        scale={name: 16},
    )
    ones = outputs[0].values[: 2 ** (netlist.inputs - 4)].sum()
    assert theirs[name][0].count_ones() == ones


def numpy_sampler(netlist, samples):
    """A function that gives C1 and C2 of the first output, from pylann's rows for seed 0."""
    inputs, words = netlist.inputs, -(-samples // 64)
    together = min(VOTER_WORDS // words, inputs + 1)
    rows, run = numpy_simulator(netlist, together * words)
    rows = rows.reshape(inputs, together, words)

    def sample():
        rows[:] = np.random.PCG64(0).random_raw((words, inputs)).T[:, None]
        values = []
        for first in range(0, inputs + 1, together):
            flipped = np.arange(first, min(first + together, inputs))
            rows[flipped, flipped - first] ^= np.uint64(2**64 - 1)
            values.append(run()[0].reshape(together, words).copy())
            rows[flipped, flipped - first] ^= np.uint64(2**64 - 1)
        values = np.concatenate(values)
        differ = (values[:inputs] ^ values[inputs]).view(np.uint8)
        s = np.unpackbits(differ, axis=1, bitorder="little").sum(axis=0, dtype=np.int32)[:samples]
        return s.mean() / inputs, (s * (inputs - s)).mean() / (inputs * (inputs - 1) / 2)

    return sample


@on_each_backend
def test_voter(race, circuit, backend):
    path = circuit("voter.aig", 70)
    ours, theirs = race(
        lambda: boolean.complexity(boolean.read(path)[0], exact=False, backend=backend),
        {"NumPy": numpy_sampler(boolean.read(path)[0].netlist, 10_000)},
    )
    assert (ours.c1, ours.c2) == pytest.approx(theirs["NumPy"])


NETWORKS = {
    "cell cycle": "bns/mammalian.cnet",
    "thaliana": "thaliana.txt",
    "fibroblasts": "cell_collective/Signal Transduction in Fibroblasts.txt",
    "leukemia rules": "leukemia.txt",
}


@pytest.mark.parametrize("name", NETWORKS)
def test_gene_network(race, quick, name):
    """From the file to the mean sensitivity, by both of CANA's ways to find it."""
    cana = pytest.importorskip("cana.boolean_network")
    if quick and name != "cell cycle":
        pytest.skip("one network shows that this works")
    path = Path(cana.__file__).with_name("datasets") / NETWORKS[name]
    kind = "logical" if "rules" in name else "cnet"

    def mean(sensitivity):
        nodes = cana.BooleanNetwork.from_file(path, type=kind).nodes
        return np.mean([sensitivity(node) if node.k else 0 for node in nodes])

    rivals = {
        "CANA, sensitivity()": lambda: mean(lambda node: node.sensitivity()),
        "CANA, c_sensitivity()": lambda: mean(lambda node: node.k * node.c_sensitivity(1)),
    }
    ours, theirs = race(
        lambda: boolean.complexity(boolean.read(path)).average_sensitivity.mean(),
        rivals,
        calls=1 if quick or name == "fibroblasts" else 10,
        patience=2,
    )
    assert list(theirs.values()) == pytest.approx([ours] * len(rivals))


@pytest.mark.parametrize(
    ("suffix", "inputs", "gates"),
    [("aig", 20, 25_000), ("aig", 20, 250_000), ("aig", 100, 25_000), ("blif", 20, 25_000)],
    ids=["exact", "exact, larger", "sampled", "blif"],
)
def test_ten_times_the_gates(race, quick, tmp_path, suffix, inputs, gates):
    options = {"order": list} if suffix == "blif" else {}  # In order, as tools write them.

    def measuring(gates):
        (folder := tmp_path / str(gates)).mkdir()
        path = written(folder, random_graph(inputs, gates, 4, window=100), suffix, **options)
        return lambda: boolean.complexity(boolean.read(path))

    gates = 30 if quick else gates
    small, large = measuring(gates), measuring(10 * gates)
    race(small, {f"{10 * gates:,} gates in place of {gates:,}": large}, rounds=5)


PEAK = """
import sys
from pylann import boolean
from tests.circuits import tribes
inputs, samples = map(int, sys.argv[1:])
boolean.complexity(boolean.formula(f"({tribes(inputs - 2)}) ^ y ^ z"), samples=samples)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("rows", ["all", "sampled"])
def test_memory_of_a_circuit(record, quick, rows):
    def peak(inputs, samples):
        command = [sys.executable, "-c", PEAK, str(inputs), str(samples)]
        return int(subprocess.check_output(command, cwd=Path(__file__).parents[1])) / 2**10

    if rows == "all":
        inputs = 14 if quick else 32
        record(
            f"2^{inputs - 3} rows in place of 2^{inputs}",
            peak(inputs, 1),
            peak(inputs - 3, 1),
            "MiB",
        )
    else:
        samples = 10**5 if quick else 10**7
        record(
            f"100,000 samples in place of {samples:,}", peak(302, samples), peak(302, 10**5), "MiB"
        )
