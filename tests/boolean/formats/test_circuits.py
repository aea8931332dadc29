import itertools
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pylann import PylannError, boolean
from pylann.boolean.circuits import netlist
from tests import reference_boolean as reference
from tests.circuits import WRITERS, all_rows, random_graph, truth_tables, written

graphs = st.builds(
    random_graph, st.integers(1, 6), st.integers(0, 16), st.integers(1, 3), st.integers(0, 10**6)
)


@pytest.fixture
def read(tmp_path):
    def from_text(suffix, text, encoding="utf-8"):
        path = tmp_path / f"file.{suffix}"
        path.write_bytes(text.encode(encoding) if isinstance(text, str) else text)
        return boolean.read(path)

    return from_text


def described(functions):
    return [(f.name, " ".join(f.input_names), "".join(map(str, f.values))) for f in functions]


@pytest.mark.parametrize("suffix", WRITERS)
@given(graphs)
def test_a_random_circuit_gives_the_brute_force_counts(tmp_path, suffix, graph):
    tables = truth_tables(graph)
    functions = boolean.read(written(tmp_path, graph, suffix))[: len(tables)]
    assert_array_equal([f.values for f in functions], tables)
    expected = [[reference.pair_counts(table, None, d)[0] for table in tables] for d in (1, 2)]
    assert_array_equal(boolean.complexity(functions).differing_pairs, expected)


@pytest.mark.parametrize("suffix", WRITERS)
@settings(max_examples=100)
@given(graphs, st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(read, suffix, graph, data):
    text = WRITERS[suffix](graph)
    start = data.draw(st.integers(0, len(text)))
    stop = start + data.draw(st.sampled_from([0, 1, 2, 7, len(text)]))
    words = [b"", b"\n", b" ", b"9", b"0", b"-", b".", b"(", b",", b"9" * 30, "²".encode(), b"\xff"]
    patch = data.draw(st.sampled_from(words) | st.binary(max_size=3))
    with suppress(PylannError):
        boolean.complexity(read(suffix, text[:start] + patch + text[stop:]), samples=64)


@given(
    st.recursive(
        st.sampled_from(["a", "b", "c", "0", "1"]),
        lambda inner: (
            inner.map("~{}".format)
            | inner.map("({})".format)
            | st.tuples(inner, st.sampled_from("&^|"), inner).map(" ".join)
        ),
        max_leaves=12,
    )
)
def test_a_formula_has_pythons_precedence(text):
    f = boolean.formula(text)
    columns = dict(zip(f.input_names, all_rows(f.inputs).T.astype(int), strict=True))
    assert_array_equal(f.values, eval(text, columns) & 1)


def test_words_and_signs_are_mixed_only_where_python_agrees():
    read = 0
    for words in itertools.product(["", "not"], *[["and", "or", "&", "^", "|", "and not"]] * 3):
        text = "{} a {} b {} c {} d".format(*words)
        with suppress(PylannError):
            values = boolean.formula(text).values.tolist()
            assert values == [eval(text, dict(zip("abcd", x, strict=True))) for x in all_rows(4)]
            read += 1
    assert read > 150


@pytest.mark.parametrize(
    "text",
    ["b AND NOT a Or c[0]", "b&&!a||c[0]", "b ∧ ¬a ∨ c[0]", "(b and (a xor True))\n| c[0] | false"],
)
def test_a_formula_may_be_spelled_in_many_ways(text):
    assert described([boolean.formula(text)]) == [(None, "b a c[0]", "01011101")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a &", "'&' at character 3 needs a name after it"),
        ("a & | b", r"'\|' at character 5 stands where a name should"),
        ("a b", "'b' at character 3 needs an operator"),
        ("a + b", "'[+]' at character 3 is not a name"),
        ("a & 2", "'2' at character 5 is not a name"),
        ("((a) | b", "'[(]' at character 1 is never closed"),
        ("a and b ^ c", r"'\^' at character 9 and the 'and' before it .* add parentheses"),
        ("a | (b) && c", "'&&' at character 9 and"),
        ("not (a or b) & c", "'&' at character 14 and the 'not'"),
        ("a)", "closes no parenthesis"),
        ("__import__('os')", "functions are not read"),
        pytest.param("(" * (2**18 + 1), "over the limit of 262,144", id="deep"),
        pytest.param("a" * (2**24 + 1), "over the limit", id="long"),
        (b"a", "must be a string"),
    ],
)
def test_a_malformed_formula_names_its_place(text, cause):
    with pytest.raises(PylannError, match=cause):
        boolean.formula(text)


def test_a_rule_may_be_a_megabyte_long_and_deeply_nested(read):
    count = 100_001
    rule = "(" * count + "a" + "".join(f" ^ gene{i % 2})" for i in range(count))
    assert described(read("bnet", f"f, {rule}")) == [("f", "a gene0 gene1", "00111100")]


BLIF = """\
.model toggle
.inputs a \\
  b
.outputs y one zero
.latch d q re clock 0
.names a q d  # XOR, by where it is 0
00 0
11 0
.names a b y
1- 1
-1 1
.names one
1
.names zero
.end
"""
AAG = """\
aag 9 2 1 3 4
2
4
18 15 0
11
1
0
14 13 17
10 3 5
12 2 19
16 3 18
i0 a
i1 b
l0 q
o0 y
o1 one
o2 zero
c
i0 not a name
"""
TOGGLE = [
    (name, "a b q", values)
    for name, values in [
        ("y", "00111111"),
        ("one", "1" * 8),
        ("zero", "0" * 8),
        ("next(q)", "01011010"),
    ]
]
BNET = "targets, factors\n# A comment\nx, y & !u\ny, 1\nz, z | x\n"
CNET = ".v 3\n.l 1 x\n.l 2 y\n.n 1 2 2 3\n10 1\n0- 0\n\n.n 2 0\n1\n.n 3 0\n.e end of file\n"
FILES = {
    "blif": (BLIF, TOGGLE, "1 latch(es) cut"),
    "aag": (AAG, TOGGLE, "1 latch(es) cut"),
    "bnet": (BNET, [("x", "y u", "0010"), ("y", "", "1"), ("z", "z x", "0111")], "as nodes: u"),
    "cnet": (CNET, [("x", "y 3", "0010"), ("y", "", "1"), ("3", "3", "01")], "as in CANA: 3"),
}


@pytest.mark.parametrize("suffix", FILES)
@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", " \r\n\r\n"), ("utf-16", "\r\n")]
)
def test_a_file_gives_its_functions_however_it_is_saved(read, suffix, encoding, end):
    text, expected, note = FILES[suffix]
    functions = read(suffix, text.replace("\n", end), encoding)
    assert described(functions) == expected
    assert any(note in text for text in functions[0].left_out)


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("bnet", BNET.removeprefix("targets, factors")),
        (
            "bnet",
            "My model, 2024 edition\n" + BNET.replace("targets, factors", "Targets,Functions"),
        ),
        ("bnet", BNET.replace(",", ";")),
        ("bnet", BNET.replace(", ", "\t")),
        ("bnet", BNET.replace(", ", "\t, ")),
        ("bnet", '"targets","factors"\n"x","y & !u"\n"y","1"\n"z","z | x"'),
        ("txt", BNET),
        ("txt", "# Rules\nx* = y and not u\ny *= True\nz*=z or x"),
        ("txt", "u = Random\nx = z = True\n\nx* = y and not u\ny *= True\nz*=z or x"),
        ("bnet", BNET.replace("targets, factors", "Gene, Rule")),
    ],
)
def test_rules_may_be_written_in_several_ways(read, suffix, text):
    assert described(read(suffix, text)) == FILES["bnet"][1]


def test_a_binary_file_has_latches_properties_and_names(read):
    first, second = read("aig", b"aig 3 1 1 0 1 1 1\n6 1\n7\n2\n\x02\x02l0 q\nb0 bad\nc\n\xff\x00")
    assert described([first, second]) == [("bad", "i0 q", "1110"), ("next(q)", "i0 q", "0001")]
    assert "line 4 left out as constraints, justice and fairness" in first.left_out


def test_blifs_external_dont_cares_are_unknown_rows(read):
    text = (
        ".inputs a b\n.outputs y\n.names a b y\n11 1\n.exdc\n.inputs a b\n.names a b y\n10 1\n.end"
    )
    assert read("blif", text)[0].table() == boolean.TruthTable("0001", care="1101")


@pytest.mark.parametrize("inputs", [14, 15, 33])
def test_a_cnet_node_may_have_many_inputs(read, inputs):
    nodes = range(2, inputs + 2)
    rows = f"11{'-' * (inputs - 2)} 1\n00{'-' * (inputs - 2)} 0"
    text = f".v {inputs + 1}\n.n 1 {inputs} {' '.join(map(str, nodes))}\n{rows}\n"
    text += "".join(f".n {node} 0\n0\n" for node in nodes)
    assert boolean.activities(read("cnet", text)[0]).tolist() == [0.5, 0.5, *[0] * (inputs - 2)]
    with pytest.raises(PylannError, match="line 4"):
        read("cnet", text.replace("\n00", "\n-1"))


@pytest.mark.parametrize(
    ("suffix", "old", "new", "cause"),
    [
        ("blif", "a b y", "a c y", "line 9: signal 'c' is not defined"),
        ("blif", ".names zero\n", "", "line 4: signal 'zero' is not defined"),
        ("blif", "a b y", "a y y", "line 9: a cycle runs through 'y'"),
        ("blif", ".names zero", ".names p zero\n.names zero p", "cycle runs through 'zero', 'p'"),
        ("blif", ".names zero", ".names y", "line 14: 'y' is already defined on line 9"),
        ("blif", ".names zero", ".names zero\n.names a", "line 15: 'a' is already an input"),
        ("blif", "-1 1", "-1 0", "line 11: the rows of a .names"),
        ("blif", "-1 1", "-11 1", "line 11: a row needs 2"),
        ("blif", ".names one\n1", ".subckt half x=a", "line 12: .subckt is not read: flatten"),
        ("blif", ".names zero", ".end\n.names zero", "line 15: the circuit goes on after .end"),
        ("blif", ".end", ".exdc\n.names a dc\n1 1", "line 16: 'dc', after .exdc"),
        ("blif", ".end", ".exdc\n.names y\n.names on\n1", "line 17: 'on', after .exdc"),
        ("blif", ".latch", "latch", "line 5: 'latch' is no keyword"),
        ("aag", "aag 9", "aag", "line 1: AIGER starts with"),
        ("aag", "3 4\n", "3 5\n", "line 12: an AND gate needs 3"),
        ("aag", "3 4\n", "3 5000000\n", "line 1: 5,000,000 gates is over the limit"),
        ("aag", "10 3 5", "10 3 6", "line 9: signal 6 is not defined"),
        ("aag", "12 2 19", "12 2 15", "line 8: a cycle runs through 14, 12"),
        ("aag", "10 3 5", "4 3 5", "line 9: 4 is already defined on line 3"),
        ("aag", "10 3 5", "10 3 25", "line 9: literal 25 is above"),
        ("aag", "i1 b", "i2 b", "line 13: there is no i2"),
        ("aag", "i1 b", "i0 b", "line 13: i0 is already named 'a'"),
        ("aag", "i0 a", "8 2 4", "line 12: .* are the header's counts right"),
        ("bnet", "& !u", "& & u", "line 3: '&' at character 8"),
        ("bnet", "y, 1", "x, 1", "line 4: 'x' has a rule on line 3"),
        ("bnet", "y, 1", "y 1", "line 4: a rule is a name, a comma"),
        ("bnet", "y, 1", "y, maj(x, y, z)", "line 4: .* functions are not read"),
        ("bnet", "factors", "factors, probabilities", "line 1: probabilistic"),
        ("bnet", "targets", "Smith, Jones\ntargets", "line 2: a rule stands above"),
        ("bnet", "y, 1", "targets, factors", "line 4: a rule stands above"),
        ("cnet", "10 1\n", "", "line 4: 'x' has no row that is 1"),
        ("cnet", "10 1\n0- 0", "", "line 4: 'x' has no row that is 1"),
        ("cnet", ".l 2", ".l 1", "line 3: node 1 is already named 'x'"),
        ("cnet", ".v 3", ".v 4", "line 1: node 4 of 4 has no .n line"),
        ("cnet", "1 2 2 3", "1 2 2 4", "line 4: .* from 1 to 3"),
        ("cnet", "1 2 2 3", "1 3 2 3", "line 4: .n needs"),
        ("cnet", "0- 0", "1- 0", "line 6: .* 0 on line 6 and 1 on line 5"),
        ("cnet", "0- 0", "0 0", "line 6: a row of 'x' needs 2"),
        ("cnet", ".n 3 0", ".n 2 0", "line 10: node 2 is defined on line 8"),
        ("cnet", ".n 3 0", ".e\n.n 3 0", "line 10: the network goes on"),
    ],
)
def test_a_malformed_file_names_its_line(read, suffix, old, new, cause):
    with pytest.raises(PylannError, match=cause):
        read(suffix, FILES[suffix][0].replace(old, new))


def test_binary_gates_are_decoded_across_chunks(read):
    graph = random_graph(9, 20_000, 3, window=5000)
    data = WRITERS["aig"](graph)
    assert_array_equal(read("aig", data)[0].netlist.gates, graph.gates)
    with pytest.raises(PylannError, match=f"only {len(graph.gates) - 1:,} of"):
        read("aig", data[:-1])


def test_abcs_compact_binary_file_is_refused_by_its_header(read):
    with pytest.raises(PylannError, match="line 1: AIGER starts with"):
        read("aig", b"aig2 3 2 0 1 1\n\x81\x8d\x02")


def test_a_binary_file_that_is_cut_short_is_refused(read):
    data = WRITERS["aig"](random_graph(70, 20, 2))
    for size in range(len(data)):
        with pytest.raises(PylannError, match="line"):
            read("aig", data[:size])


@pytest.mark.parametrize("suffix", ["aig", "aag", "blif", "bnet"])
def test_too_many_gates_are_refused(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(netlist, "MAX_GATES", 3)
    with pytest.raises(PylannError, match=r"line \d+: .*over the limit of 3"):
        boolean.read(written(tmp_path, random_graph(6, 20, 9, window=5), suffix))


def test_a_wide_pla_row_that_is_both_0_and_1_is_refused(read):
    with pytest.raises(PylannError, match="0 on line 5 and 1 on line 4"):
        read("pla", f".i 40\n.o 1\n.type fr\n1{'-' * 39} 1\n{'-' * 39}1 0")


def test_canas_own_files_give_canas_tables():
    cana = pytest.importorskip("cana.boolean_network")
    folder = Path(cana.__file__).with_name("datasets")
    some = itertools.islice(sorted(folder.glob("cell_collective/*.txt")), 5)
    for path in folder / "thaliana.txt", folder / "yeast_cell_cycle.txt", *some:
        theirs, ours = cana.BooleanNetwork.from_file(path).nodes, boolean.read(path)
        assert [f.name for f in ours] == [node.name for node in theirs]
        assert [f.values.tolist() for f in ours] == [list(map(int, n.outputs)) for n in theirs]
    theirs = cana.BooleanNetwork.from_file(folder / "breast_cancer.txt", type="logical").nodes
    ours = boolean.complexity(boolean.read(folder / "breast_cancer.txt"))
    assert_allclose(ours.average_sensitivity, [n.sensitivity() * (n.k > 0) for n in theirs])
