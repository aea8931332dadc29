import pickle

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pylann import PylannError, boolean, dropin
from tests import reference_boolean as reference


def random_outputs(inputs):
    return np.random.default_rng(inputs).integers(0, 2, 2**inputs).tolist()


FUNCTIONS = [
    [0, 1],
    [1, 0],
    [0, 0],
    [1, 1],
    [1, 1, 1, 1],
    [True, False, True, True],
    *map(random_outputs, (3, 4, 6)),
]


@pytest.mark.parametrize("outputs", FUNCTIONS)
def test_a_node_gives_canas_numbers(outputs):
    cana = pytest.importorskip("cana.boolean_node")
    theirs = cana.BooleanNode.from_output_list(outputs, name="gene", id=3)
    ours = dropin.BooleanNode.from_output_list(outputs, name="gene", id=3)
    for label in "id", "name", "k", "inputs", "state", "constant":
        assert getattr(ours, label) == getattr(theirs, label)
    assert ours.activities() == pytest.approx(theirs.activities())
    for norm in False, True:
        assert ours.sensitivity(norm=norm) == pytest.approx(theirs.sensitivity(norm=norm))
    for c in range(ours.k + 1):
        assert ours.c_sensitivity(c) == pytest.approx(theirs.c_sensitivity(c))
    for c in range(1, 9):
        forced = c, "forceK", 8
        assert ours.c_sensitivity(*forced) == pytest.approx(theirs.c_sensitivity(*forced))
    assert boolean.complexity(theirs) == boolean.complexity(ours) == boolean.complexity(outputs)
    assert boolean.complexity([theirs, ours]).c1 == pytest.approx([ours.sensitivity(True)] * 2)


def test_a_node_held_constant_gives_canas_numbers():
    cana = pytest.importorskip("cana.boolean_node")
    theirs, ours = (
        module.BooleanNode.from_output_list([1, 0, 0, 0], constant=True, verbose=False)
        for module in (cana, dropin)
    )
    assert (ours.state, ours.c_sensitivity(1)) == (theirs.state, theirs.c_sensitivity(1))
    assert ours.activities() == theirs.activities()


def numbers(node):
    sensitivities = [node.c_sensitivity(c, "forceK", 7) for c in range(8)]
    sensitivities += [node.c_sensitivity(c) for c in range(node.k + 1)]
    return [*node.activities(), node.bias(), node.sensitivity(), *sensitivities]


@given(st.integers(0, 3), st.booleans(), st.booleans(), st.data())
def test_any_small_node_gives_canas_numbers(k, constant, state, data):
    cana = pytest.importorskip("cana.boolean_node")
    outputs = data.draw(st.lists(st.integers(0, 1), min_size=2**k, max_size=2**k))
    theirs, ours = (
        module.BooleanNode.from_output_list(outputs, constant=constant, state=state)
        for module in (cana, dropin)
    )
    for label in "k", "inputs", "outputs", "state", "constant":
        assert getattr(ours, label) == getattr(theirs, label)
    assert numbers(ours) == pytest.approx(numbers(theirs))


def test_a_gene_network_with_constant_nodes_keeps_its_mean_sensitivity():
    nodes = pytest.importorskip("cana.datasets.bio").THALIANA().nodes
    ours = [dropin.BooleanNode(k=n.k, inputs=n.inputs, outputs=n.outputs) for n in nodes]
    assert [n.sensitivity() for n in ours] == pytest.approx([n.sensitivity() for n in nodes])
    assert np.mean([n.sensitivity() for n in ours]) == pytest.approx(1.10, abs=0.005)


def test_a_function_of_no_inputs_gives_boolforges_numbers():
    theirs = pytest.importorskip("boolforge").BooleanFunction([1])
    ours = dropin.BooleanFunction([1])
    assert (ours.n, len(ours), ours[0]) == (theirs.n, len(theirs), theirs[0])
    assert ours.get_activities().shape == theirs.get_activities().shape
    assert ours.get_average_sensitivity(normalized=False) == 0
    assert theirs.get_average_sensitivity(normalized=False) == 0


def test_a_node_follows_a_change_to_its_outputs():
    node = dropin.BooleanNode.from_output_list([0, 0, 0, 1])
    assert node.outputs == ["0", "0", "0", "1"]
    node.outputs[2] = "1"
    assert node.activities() == [1, 0]


@pytest.mark.parametrize("outputs", [*FUNCTIONS, random_outputs(16)])
def test_a_function_gives_boolforges_exact_numbers(outputs):
    theirs = pytest.importorskip("boolforge").BooleanFunction(outputs, name="gene")
    ours = dropin.BooleanFunction(outputs, name="gene")
    assert (ours.n, ours.name, len(ours), ours[1]) == (theirs.n, "gene", len(theirs), theirs[1])
    assert np.array_equal(ours.f, theirs.f)
    assert np.array_equal(ours.variables, theirs.variables)
    assert np.array_equal(ours.get_activities(nsim=5, rng=0), theirs.get_activities(exact=True))
    for normalized in False, True:
        expected = theirs.get_average_sensitivity(exact=True, normalized=normalized)
        assert ours.get_average_sensitivity(5, False, normalized) == pytest.approx(expected)
    assert boolean.complexity(theirs) == boolean.complexity(ours) == boolean.complexity(outputs)


@pytest.mark.parametrize(
    "expression",
    [
        "A AND NOT B",
        "(b&&!a)||c and ~d",
        "IL-2 or not Ca2+ and 1",
        "x1 + x2 + x3 > 1",
        "(x1 + x2 + x3) % 2 == 0",
        "2 * a - b + 0.5 * c >= 1",
        "(a + b>1) | !(c<=a)",
        "1",
    ],
)
def test_an_expression_gives_boolforges_function(expression):
    theirs = pytest.importorskip("boolforge").BooleanFunction(expression)
    ours = dropin.BooleanFunction(expression)
    assert (ours.f.tolist(), ours.bias) == (theirs.f.tolist(), theirs.bias)
    assert ours.variables.tolist() == theirs.variables.tolist()


def test_what_is_not_covered_still_counts_as_missing():
    node = dropin.BooleanNode()
    assert not hasattr(node, "input_redundancy")
    assert pickle.loads(pickle.dumps(node)).activities() == [1]


@pytest.mark.parametrize("spell", [list, np.array, lambda f: "".join(map(str, f))])
def test_hamming_comp_takes_the_inputs_in_any_order(spell):
    values = random_outputs(5)
    order = np.random.default_rng(0).permutation(32)
    inputs_str, f = [f"{row:05b}" for row in order], spell([values[row] for row in order])
    expected = [reference.sensitivity(values, None, h) for h in (1, 2, 3)]
    assert [dropin.hamming_comp(inputs_str, f, h) for h in (1, 2, 3)] == expected
    cumulative = [dropin.hamming_comp_cum(inputs_str, f, h) for h in (1, 2, 3)]
    assert cumulative == pytest.approx(np.cumsum(expected))


@pytest.mark.parametrize("bw_method", [None, "scott", "silverman", 0.3, lambda kde: kde.n**-0.5])
@pytest.mark.parametrize("size", [2, 3000])
def test_gaussian_kde_gives_scipys_numbers(size, bw_method):
    samples = np.random.default_rng(0).gamma(2, size=size) + 1000
    ours = dropin.gaussian_kde(samples, bw_method)
    theirs = scipy.stats.gaussian_kde(samples, bw_method)
    points = np.linspace(995, 1020, 51)
    for at in points, points[None], list(points), 1002:
        assert_allclose(ours(at), theirs(at), rtol=1e-8, atol=1e-100, strict=True)
    assert_allclose(ours.covariance, theirs.covariance, strict=True)
    for kde in ours, theirs:
        kde.set_bandwidth(kde.factor / 2)
    assert_allclose(ours.evaluate(points), theirs.pdf(points), rtol=1e-8, atol=1e-100)


def test_gaussian_kde_obeys_an_overridden_covariance_factor():
    found = []
    for kde in dropin.gaussian_kde, scipy.stats.gaussian_kde:
        narrow = type("Narrow", (kde,), {"covariance_factor": lambda self: 0.25})([0, 1, 3])
        patched = kde([0, 1, 3])
        patched.covariance_factor = lambda: 0.1
        patched._compute_covariance()
        found.append([narrow(1.2), patched(1.2)])
    assert_allclose(*found, rtol=1e-8)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: dropin.BooleanNode(k=3, outputs=[0, 1]), "k is 3"),
        (lambda: dropin.BooleanFunction("a b"), "cannot read the expression"),
        (lambda: dropin.BooleanFunction("__import__('os').getcwd()"), "cannot read the expression"),
        (lambda: dropin.BooleanFunction("0 < a + b < 2"), "chained"),
        (lambda: dropin.BooleanFunction("a" + " | a" * 10**5), "boolean.formula"),
        (lambda: dropin.BooleanFunction([0, 1]).get_layer_structure(), "use boolforge"),
        (lambda: dropin.BooleanFunction.from_cana, "from_cana is not covered.*use boolforge"),
        (lambda: ~dropin.BooleanFunction([0, 1]), "use boolforge"),
        (lambda: dropin.BooleanNode().input_redundancy(), "input_redundancy .* use CANA"),
        (lambda: dropin.gaussian_kde([0, 1]).resample(), "use scipy"),
        (lambda: dropin.hamming_comp(["00", "01", "10", "10"], "0110", 1), "every string"),
        (lambda: dropin.hamming_comp(["00", "01", "1", "011"], "0110", 1), "every string"),
        (lambda: dropin.hamming_comp(["0", "1"], "0110", 1), "for 2 inputs"),
        (lambda: dropin.gaussian_kde([[0, 1, 2], [2, 0, 1]]), "one dimension"),
        (lambda: dropin.gaussian_kde([0, 1], weights=[1, 2]), "weights"),
        (lambda: dropin.gaussian_kde([0.1, 0.1, 0.1]), "two differ"),
        (lambda: dropin.gaussian_kde([0, 1], "scot"), "bw_method"),
    ],
)
def test_a_call_that_is_not_covered_says_so(call, cause):
    with pytest.raises(PylannError, match=cause):
        call()
