import numpy as np
import pytest

from pylann import kernels
from tests.circuits import Graph, evaluate, random_graph


@pytest.fixture
def kernel(backend):
    if backend == "cuda":
        pytest.skip("circuits are simulated on the CPU")
    return kernels.select(backend).kernels


def mapped(kernel, graph):
    lookups = np.zeros((1 + graph.inputs + len(graph.gates), 4), np.int32)
    kernel.map_gates(np.array(graph.gates, np.int32), lookups)
    return (
        lookups,
        np.array(graph.outputs, np.int32),
        np.arange(1, graph.inputs + 1, dtype=np.int32),
    )


def unpacked(words):
    return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little")


@pytest.mark.parametrize(("inputs", "first", "words"), [(5, 0, 1), (20, 11, 64), (70, 6, 259)])
def test_each_run_gives_the_circuits_values_on_the_flipped_rows(kernel, inputs, first, words):
    graph, random = random_graph(inputs, 400, 9, window=30), np.random.default_rng(0)
    rows = random.integers(0, 2**64, (inputs, words), np.uint64)
    top = inputs - first - 1
    flips = [0, 5, 4, 4, 6, 7, 7 + 2**top, 2**top, 3, 1, 0]
    values = np.zeros((9, len(flips), words), np.uint64)
    kernel.simulate(*mapped(kernel, graph), rows, first, np.array(flips, np.uint64), 1, 10, values)
    assert not values[:, [0, 10]].any()
    for run in range(1, 10):
        flipped = [flips[run] << first >> bit & 1 for bit in range(inputs)]
        assert np.array_equal(unpacked(values[:, run]), evaluate(graph, unpacked(rows).T ^ flipped))


@pytest.mark.parametrize("copies", [1, 65], ids=["short program", "long program"])
def test_every_table_of_three_inputs_is_looked_up(kernel, copies):
    tables = list(range(256)) * copies
    lookups = np.array([[0] * 4] * 4 + [[1, 2, 3, table] for table in tables], np.int32)
    rows = np.array([[0b10101010], [0b11001100], [0b11110000]], np.uint64)
    outputs, inputs = 2 * np.arange(4, len(lookups), dtype=np.int32), np.array([1, 2, 3], np.int32)
    values = np.empty((len(tables), 1, 1), np.uint64)
    kernel.simulate(lookups, outputs, inputs, rows, 0, np.zeros(1, np.uint64), 0, 1, values)
    assert (values.ravel() & 255).tolist() == tables


def test_a_full_adder_takes_two_lookups(kernel):
    gates = [(2, 4), (3, 5), (9, 11), (12, 6), (13, 7), (15, 17), (9, 15)]
    counts = np.empty(4, np.int64)
    shifted = [tuple(x + 2 * (x > 7) for x in gate) for gate in gates]  # Past an unread input.
    assert kernel.count_fan_outs(*mapped(kernel, Graph(4, shifted, [20, 23])), counts) == 2
    assert counts.tolist() == [2, 2, 2, 0]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lookups", [[0] * 4, [0] * 4, [1, 2, 0, 8]]),
        ("lookups", [[0] * 4, [0] * 4, [-1, 0, 0, 8]]),
        ("outputs", [6]),
        ("outputs", [-1]),
        ("inputs", [3]),
        ("inputs", [0]),
        ("rows", [[0], [0]]),
        ("first", 1),
        ("first", -1),
        ("flips", [2]),
        ("start", -1),
        ("stop", 2),
        ("values", [[[0, 0]]]),
    ],
)
def test_the_cpp_kernel_refuses_what_is_out_of_range(name, value):
    if not kernels.instruction_sets():
        pytest.skip("no C++ kernels")
    nodes = {"lookups": [[0] * 4, [0] * 4, [1, 0, 0, 1]], "outputs": [4], "inputs": [1]}
    words = {"rows": [[0]], "flips": [1], "values": [[[0]]]}
    good = {key: np.array(given, np.int32) for key, given in nodes.items()}
    good |= {key: np.array(given, np.uint64) for key, given in words.items()}
    good |= {"first": 0, "start": 0, "stop": 1}
    cpp = kernels.select("cpp").kernels
    cpp.simulate(**good)
    bad = np.array(value, good[name].dtype) if isinstance(value, list) else value
    with pytest.raises(ValueError, match=r"no such|shape|not before"):
        cpp.simulate(**good | {name: bad})


@pytest.mark.parametrize("gate", [(2, 4), (-1, 2)])
def test_the_cpp_mapping_refuses_a_gate_that_reads_no_earlier_node(gate):
    if not kernels.instruction_sets():
        pytest.skip("no C++ kernels")
    with pytest.raises(ValueError, match="not before it"):
        mapped(kernels.select("cpp").kernels, Graph(1, [gate], []))
