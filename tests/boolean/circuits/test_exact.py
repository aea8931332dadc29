import json
import pickle
from math import comb

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pylann import PylannError, boolean
from pylann.boolean import TruthTable
from pylann.boolean.circuits import exact
from tests import reference_boolean as reference
from tests.circuits import all_rows, random_graph, tribes, truth_tables, written


@pytest.mark.parametrize("inputs", [0, 1, 5, 15])
def test_a_circuit_gives_the_counts_of_its_tables(tmp_path, backend, inputs):
    graph = random_graph(inputs, 25, 4, seed=inputs)
    circuits, tables = boolean.read(written(tmp_path, graph)), truth_tables(graph)
    measured = boolean.complexity(circuits, backend=backend)
    for distance in 1, 2:
        found = measured.differing_pairs[distance - 1], measured.known_pairs[distance - 1]
        expected = [reference.pair_counts(table, None, distance) for table in tables]
        assert list(zip(*found, strict=True)) == expected
    assert measured.exact.all()
    assert not measured.c1_error.any()
    shares = [reference.activities(table, None) for table in tables]
    assert_array_equal(boolean.activities(circuits, backend=backend), shares)
    far = [reference.sensitivity(table, None, 3) for table in tables]
    assert boolean.sensitivity(circuits, 3, backend=backend).tolist() == far
    assert_array_equal(circuits[0].table(backend=backend).values, tables[0])


@pytest.mark.parametrize("slab", [29, 21, 17], ids=["whole", "by outputs", "in thirds"])
def test_the_size_of_a_slab_changes_no_count(tmp_path, monkeypatch, slab):
    monkeypatch.setattr(exact, "SLAB_INPUTS", slab)
    graph = random_graph(21, 600, 3, window=40)
    circuits, tables = boolean.read(written(tmp_path, graph)), truth_tables(graph)
    assert (boolean.activities(tables) > 0).sum(axis=1).max() == 21
    for threads in 1, 3:
        assert boolean.complexity(circuits, threads=threads) == boolean.complexity(tables)
    assert_array_equal(boolean.activities(circuits), boolean.activities(tables))


@pytest.mark.parametrize(("slab", "read"), [(29, 7), (21, 24)])
@pytest.mark.parametrize("kind", ["fd", "fr", "fdr", "r", "dr"])
def test_a_wide_pla_gives_its_narrow_twins_counts(tmp_path, monkeypatch, kind, slab, read):
    """Its further inputs are free in every row."""
    monkeypatch.setattr(exact, "SLAB_INPUTS", slab)
    random = np.random.default_rng(0)
    cubes = ["".join(random.choice(list("01--"), read - 3)) for _ in range(8)]
    rows = [(f"{i:03b}{cube}", "10-"[i % 3]) for i, cube in enumerate(cubes)] * 2
    rows += [("111" + "0" * (read - 3), "-")]
    for name, more in ("narrow", 0), ("wide", 60):
        lines = [
            f".i {read + more}\n.o 1\n.type {kind}",
            *(f"{'-' * more}{c} {v}" for c, v in rows),
        ]
        (tmp_path / f"{name}.pla").write_text("\n".join(lines))
    (table,), (wide,) = (boolean.read(tmp_path / f"{name}.pla") for name in ("narrow", "wide"))
    narrow, measured = boolean.complexity(table), boolean.complexity(wide)
    (d1, d2), (k1, k2) = narrow.differing_pairs, narrow.known_pairs
    known = len(table) - table.unknown_rows
    assert measured.differing_pairs == (d1 << 60, d2 + 60 * d1 << 60)
    assert measured.known_pairs == (
        2 * k1 + 60 * known << 59,
        2 * k2 + 120 * k1 + 1770 * known << 59,
    )
    assert measured.exact is True
    assert_array_equal(boolean.activities(wide), [*[0] * 60, *boolean.activities(table)])


def test_an_output_on_few_of_many_inputs_is_exact(tmp_path):
    inputs = " ".join(f"x{i}" for i in range(5000))
    (tmp_path / "c.blif").write_text(
        f".inputs {inputs}\n.outputs xor\n.names x7 x4100 x4999 xor\n100 1\n010 1\n001 1\n111 1\n"
    )
    (f,) = boolean.read(tmp_path / "c.blif")
    odd = [
        (3 * comb(4997, d - 1) + (d >= 3 and comb(4997, d - 3))) / comb(5000, d) for d in (1, 2, 5)
    ]
    measured = boolean.complexity(f, exact=True)
    assert [measured.c1, measured.c2] == odd[:2]
    assert boolean.sensitivity(f, [1, 2, 5]).tolist() == odd
    assert np.flatnonzero(boolean.activities(f)).tolist() == [7, 4100, 4999]
    with pytest.raises(PylannError, match="at most 32 inputs"):
        f.table()


def test_thirty_inputs_are_exact_and_thirty_three_are_not():
    assert boolean.complexity(boolean.formula(tribes(30))).c1 == (7 / 8) ** 9 / 4
    wide = boolean.formula(tribes(33), name="f")
    assert boolean.complexity(wide).exact is False
    for measure in boolean.complexity, boolean.activities:
        with pytest.raises(PylannError, match=r"'f' depends on 33 inputs.*leave out exact=True"):
            measure(wide, exact=True)
    with pytest.raises(PylannError, match=r"depends on 33 inputs.*boolean\.complexity"):
        boolean.sensitivity(wide, 3)


def test_a_list_may_mix_kinds_and_sizes():
    mixed = ["01", boolean.formula("a ^ b ^ c"), [0, 0, 0, 1], TruthTable("1"), "10"]
    measured = boolean.complexity(mixed)
    assert measured.c1.tolist() == [1, 1, 0.5, 0, 1]
    assert measured.average_sensitivity.tolist() == [1, 3, 1, 0, 1]
    assert boolean.sensitivity(mixed, 3).tolist() == [0, 1, 0, 0, 0]
    assert [a.tolist() for a in boolean.activities(mixed)] == [[1], [1] * 3, [0.5] * 2, [], [1]]
    for ragged in [[0, 1], [0, 0, 0, 1]], ["01", "0001"], [np.arange(2), np.arange(4) == 3]:
        assert boolean.complexity(ragged).c1.tolist() == [1, 0.5]


def test_canas_and_boolforges_networks_are_measured_node_by_node():
    network = pytest.importorskip("cana.datasets.bio").BUDDING_YEAST()
    expected = [node.sensitivity() for node in network.nodes]
    assert_allclose(boolean.complexity(network).average_sensitivity, expected)
    network = pytest.importorskip("boolforge").random_network(6, [1, 2, 3, 2, 4, 2], rng=0)
    expected = [f.get_average_sensitivity(exact=True) for f in network.F]
    assert_allclose(boolean.complexity(network).c1, expected)


def test_circuits_and_their_results_pickle():
    functions = pickle.loads(pickle.dumps([boolean.formula(tribes(n)) for n in (3, 60)]))
    measured, shares = boolean.complexity(functions), boolean.activities(functions[1])
    assert pickle.loads(pickle.dumps(measured)) == measured
    again = pickle.loads(pickle.dumps(shares))
    assert (again.exact, again.error.tolist()) == (False, shares.error.tolist())
    assert type(shares * 2) is type(shares[:2]) is np.ndarray


def test_an_sbox_gives_its_bits_from_the_top():
    values = np.random.default_rng(0).permutation(16)
    for given in values, values.tolist(), bytes(values.tolist()):
        tables = boolean.sbox(given)
        assert_array_equal([table.values for table in tables], all_rows(4)[values].T)
    assert [table.name for table in boolean.sbox([0, 1], outputs=3)] == ["y2", "y1", "y0"]
    for wrong in [0, 1, 2], [0, -1], [0.5, 1], [[0, 1], [2, 3]], [[0], [1, 2]], "c56b", []:
        with pytest.raises(PylannError):
            boolean.sbox(wrong)


@pytest.mark.filterwarnings("ignore:.*fewer than 4 inputs")
def test_whatever_is_read_can_be_swept(tmp_path):
    settings = {"architectures": [2], "repeats": 1, "epochs": 3}
    graph = random_graph(4, 12, 3)
    swept = boolean.sweep(written(tmp_path, graph), **settings)
    assert_array_equal(
        swept.train_error, boolean.sweep(truth_tables(graph), **settings).train_error
    )
    (tmp_path / "n.bnet").write_text("a, 1\nb, !a\nc, a ^ b ^ c ^ d")
    with pytest.warns(UserWarning, match="2 of the functions have fewer than 4 inputs"):
        swept = boolean.sweep(boolean.read(tmp_path / "n.bnet"), **settings)
    assert (swept.names, swept.target_complexity.tolist()) == (("a", "b", "c"), [0, 0.75, 1])
    with pytest.raises(PylannError, match="at most 20 inputs, not 60"):
        boolean.sweep(boolean.formula(tribes(60)))


def test_real_circuits_give_their_known_values(samples):
    folder = samples / "circuits"
    expected = json.loads((folder / "expected.json").read_text())
    for name in "ctrl.aig", "ctrl.blif":
        measured = boolean.complexity(outputs := boolean.read(folder / name))
        assert_allclose(
            np.c_[measured.c1, measured.c2], [expected["ctrl"][f.name] for f in outputs]
        )
    voter = boolean.complexity(boolean.read(folder / "voter.aig")[0])
    assert abs(voter.c1 - expected["voter"]["maj"][0]) < 3 * voter.c1_error
    assert abs(voter.c2 - expected["voter"]["maj"][1]) < 3 * voter.c2_error
    sums = boolean.complexity(boolean.read(folder / "adder.aig")[:13])
    assert sums.average_sensitivity.tolist() == [4 - 2 ** (1 - i) for i in range(13)]
