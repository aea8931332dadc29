"""Every result shows as a table in a notebook."""

from dataclasses import is_dataclass
from xml.etree import ElementTree

import numpy as np
import pytest

import pylann
from pylann import boolean
from pylann.notebook import html_tables

NET = pylann.Network([[[1.0]], [[1.0]]], [None, None], "tanh")
X = np.linspace(-3, 3, 601)


def rows(result):
    """The cells' text, as a parser that refuses stray markup reads it."""
    page = ElementTree.fromstring(result if isinstance(result, str) else result._repr_html_())
    return [[cell.text or "" for cell in row] for row in page.iter("tr")]


@pytest.mark.parametrize("package", [pylann, boolean])
def test_no_public_result_lacks_a_table(package):
    results = filter(is_dataclass, (getattr(package, name) for name in package.__all__))
    assert [result for result in results if not hasattr(result, "_repr_html_")] == []


def test_a_users_text_stays_text():
    name = "<script>a & b</script>\x1b"
    network = NET.replaced(left_out=[name])
    for result in (network, pylann.build(network, X)):
        assert ["left out", "<script>a & b</script>\\x1b"] in rows(result)
    assert rows(html_tables(name, [(name, 1)], {name: [2]}))[1] == ["<script>a & b</script>\\x1b"]


def test_a_long_table_shows_both_ends():
    shown = [cell for (cell,) in rows(html_tables("", columns={"n": range(10**9)}))]
    assert shown[:2] + shown[20:23] == ["n", "0", "19", "…", "999,999,980"]
    assert len(shown) == 42


def test_a_lann_and_its_analyses_show_their_numbers():
    lann = pylann.build(NET, X)
    assert rows(lann)[-1] == ["layer 0", "tanh", "1", "2", "1.09861"]  # ln 3
    resampled = pylann.Bootstrap(lann, np.array([0.5, 0.75, 1]))
    assert ["standard error", "0.25 in C, from 3 resamples"] in rows(resampled)
    assert rows(NET)[-2:] == [["0", "1", "1", "tanh"], ["1", "1", "1", ""]]
    curve = pylann.tolerance_curve(NET, X, 0.1, exhaustive=True)
    assert [row[1:] for row in rows(curve)[-3:]] == [
        ["0", "0"],
        ["0.693147", "1"],
        ["1.09861", "2"],
    ]
    assert rows(pylann.ablation(NET, [-1, 1], 1.0))[-1] == ["100.0%", "50.00%"]
    _, *errors = rows(pylann.error_propagation(lann, X))[-1]
    assert list(map(float, errors)) == pytest.approx([lann.error] * 3, rel=1e-4)


def test_a_proved_bound_is_rounded_outward():
    third = np.array([1 / 3])
    assert rows(pylann.Certificate(*[third] * 5, 1))[-1] == ["0", "0.3334", "0.333333"]
    found = pylann.OutputRange(-third, third, -third, third, third, third, 1)
    assert rows(found)[-1] == ["0", "-0.333334", "-0.333333", "0.333333", "0.333334"]


def test_a_tracker_shows_records_whose_keys_differ():
    nn = pytest.importorskip("torch.nn")
    tracker = pylann.training.ComplexityTracker(nn.Sequential(nn.Linear(1, 1)), X)
    assert rows(tracker)[0] == ["tolerance", "0.1"]
    tracker.update()
    tracker.update(loss=0.5)
    assert [row[::4] for row in rows(tracker)[-3:]] == [["epoch", "loss"], ["1", ""], ["2", "0.5"]]


def test_boolean_results_show_their_numbers():
    assert rows(boolean.complexity([0, 0, 0, 1])) == [["c1", "0.5"], ["c2", "0.5"], ["total", "1"]]
    batch = boolean.complexity([[0, 1, 1, 0], [0, 0, 0, 1]])
    assert rows(batch)[1:] == [["0", "1", "0", "1"], ["1", "0.5", "0.5", "1"]]
    table = boolean.TruthTable("0001", care="1101", input_names=["<a>", "b"])
    assert rows(table)[0] == ["inputs", "2: <a>, b"]
    assert rows(table)[-4:] == [["00", "0"], ["01", "0"], ["10", "-"], ["11", "1"]]
    assert ["rows shown", "32 of 64"] in rows(boolean.TruthTable("01" * 32))
    assert rows(boolean.formula("a & !b")) == [["inputs", "2: a, b"]]


def test_a_sweep_has_a_row_for_each_architecture():
    result = boolean.sweep(boolean.symmetric_functions(3), [2, (3, 2)], repeats=1, epochs=2)
    shown = [(name, float(score.split()[0])) for name, score, *_ in rows(result)[1:]]
    means = [pytest.approx(each.mean(), abs=1e-3) for each in result.generalization]
    assert shown == list(zip(["2", "3-2"], means, strict=True))
    assert ["difference", "0"] in rows(result.compare(2, 2))
