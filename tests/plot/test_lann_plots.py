"""The pictures hold the numbers that they claim to show."""

import io
from collections import Counter

import numpy as np
import pytest

import pylann
from pylann import plot
from pylann.plot.canvas import panels, save_figure
from tests.lann.analysis.test_analyses import random_case

pytest.importorskip("matplotlib")


@pytest.fixture
def ax():
    return panels(1, 1)[1][0]


@pytest.fixture(scope="module")
def case():
    net, x = random_case()
    return pylann.build(net, x, 0.05), x


def test_a_neuron_is_drawn_with_its_pieces_over_its_density(case, ax):
    lann, x = case
    assert plot.neuron(lann, -1, 2, x, ax=ax) is ax
    curve, pieces, joints = (line.get_xydata().T for line in ax.lines)
    assert np.allclose(curve[1], np.tanh(curve[0]))
    assert np.allclose(pieces[1], lann.neuron(1, 2)(pieces[0]))
    assert np.array_equal(joints[0], lann.neuron(1, 2).breakpoints)
    net = lann.network
    z = np.tanh(x @ net.weights[0].T + net.biases[0]) @ net.weights[1][2] + net.biases[1][2]
    where, height = ax.collections[0].get_paths()[0].vertices.T
    assert np.average(where, weights=height - height.min()) == pytest.approx(z.mean(), abs=0.05)


def test_bars_are_as_wide_as_the_number_of_neurons_with_that_many_pieces(case, ax):
    plot.pieces(case[0], scale=25, ax=ax, color="red")
    (ruler,) = ax.artists
    assert ruler.txt_label.get_text() == "20 neurons"
    a_neuron = ruler.size_bar.get_children()[0].get_width() / 20
    for bars, pieces in zip(ax.containers, case[0].pieces, strict=True):
        widths = {round(bar.get_center()[1]): bar.get_width() / a_neuron for bar in bars}
        assert widths == pytest.approx(Counter(pieces.tolist()))
        assert bars[0].get_facecolor()[:3] == (1, 0, 0)


def test_each_neuron_has_its_point(case):
    lann, x = case
    found, axes = pylann.error_propagation(lann, x), panels(1, 2)[1]
    for ax, layers in [
        (plot.amplification(lann, ax=axes[0]), lann.amplification()),
        (plot.accumulated_error(found, ax=axes[1]), found.accumulated),
    ]:
        for points, values in zip(ax.collections, layers, strict=True):
            assert np.array_equal(points.get_offsets()[:, 1], values)


def test_flipped_labels_are_in_per_cent(case, ax):
    found = pylann.ablation(case[0].network, case[1], [0.5])
    line = plot.flipped_labels(found, ax=ax).containers[1].lines[0]
    assert np.allclose(line.get_xydata(), [[50, 100 * found.flipped[1].mean()]])


def test_the_tolerance_curve_shows_what_a_build_would_give(case, ax):
    curve = pylann.tolerance_curve(case[0].network, case[1], 0.3)
    tolerances, complexities = plot.tolerance_curve(curve, ax=ax).lines[0].get_xydata().T
    assert [curve.complexity_at(each) for each in tolerances] == complexities.tolist()
    assert ax.get_title() == "No stable range"


def test_a_label_stays_text(ax):
    records = [{"epoch": 1, "complexity": 2.0}, {"epoch": 2, "complexity": np.nan}]
    plot.history(records, label=r"_cost $\oops$", ax=ax).figure.savefig(io.BytesIO())
    assert ax.get_legend().get_texts()[0].get_text() == r" _cost \$\oops\$"
    with pytest.raises(pylann.PylannError, match="has 'loss'"):
        plot.history(records, "loss", ax=ax)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("net", "x"),
    [
        random_case(activation="relu"),
        random_case(rows=1),
        random_case((3, 2)),
        (pylann.Network([[[0.0]], [[0.0]]], [None, None], "sigmoid"), [1, 2]),
    ],
    ids=["exact already", "one row", "no hidden layer", "dead"],
)
def test_an_overview_draws_odd_networks_too(net, x, tmp_path):
    save_figure(plot.overview(pylann.build(net, x, 0.1), x), tmp_path / "overview.SVG")
    assert b"<svg" in (tmp_path / "overview.SVG").read_bytes()


def test_a_plot_of_the_wrong_result_names_the_function_that_makes_the_right_one(case):
    lann, x = case
    for draw, arguments, source in [
        (plot.tolerance_curve, [lann], "tolerance_curve"),
        (plot.accumulated_error, [lann], "error_propagation"),
        (plot.flipped_labels, [lann], "ablation"),
        (plot.pieces, [lann.network], "build"),
        (plot.amplification, [lann.network], "build"),
        (plot.neuron, [lann.network, 0, 0, x], "build"),
        (plot.overview, [lann.network, x], "build"),
    ]:
        with pytest.raises(pylann.PylannError, match=f"what pylann.{source} returns"):
            draw(*arguments)
