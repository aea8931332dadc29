"""Labelled results, and bands over their seeds."""

from dataclasses import replace
from math import log, nan, sqrt

import numpy as np
import pytest

import pylann
from pylann import PylannError, plot
from pylann.plot.canvas import panels
from pylann.plot.series import mean_and_deviation, plus_minus
from tests.lann.handmade import lann_of
from tests.networks import random_network

pytest.importorskip("matplotlib")


@pytest.fixture
def ax():
    return panels(1, 1)[1][0]


def run(*values):
    return [{"epoch": epoch, "complexity": value} for epoch, value in enumerate(values, 1)]


def curve(errors, complexities, **fields):
    zeros, steps = np.zeros(len(errors)), np.arange(len(errors))
    arrays = steps, np.array(complexities, float), steps, np.array(errors), zeros, zeros, zeros
    return replace(pylann.ToleranceCurve(*arrays, None, 9, "tangent", False), **fields)


def lann(*pieces):
    """One input, and one neuron a layer with so many pieces."""
    layers = [[(np.arange(k - 1.0), np.arange(k), 0)] for k in pieces]
    return lann_of(random_network([1] * (len(pieces) + 2)), layers)


def band_at(ax, x):
    corners = ax.collections[0].get_paths()[0].vertices
    return sorted(set(corners[corners[:, 0] == x, 1]))


def test_a_history_has_the_mean_and_deviation_of_the_seeds_that_have_a_value(ax):
    seeds = [run(1, 10, 7), run(2, nan), run(3, 14)]
    plot.history({"a": seeds, 0: run(5, 6)}, ax=ax, lw=4, marker="x")
    assert [line.get_ydata().tolist() for line in ax.lines] == [[2, 12, 7], [5, 6]]
    assert band_at(ax, 1) == [1, 3]
    assert band_at(ax, 2) == pytest.approx([12 - sqrt(8), 12 + sqrt(8)])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "0"]
    assert {(line.get_linewidth(), line.get_marker()) for line in ax.lines} == {(4, "x")}


def test_seeds_curves_meet_at_the_tolerances_that_all_reach(ax):
    seeds = [curve([1, 0.5, 0.6, 0.2], [0, 10, 15, 20]), curve([0.8, 0.4, 0.1], [0, 30, 40])]
    line = plot.tolerance_curve({"a": seeds}, ax=ax, color="red").lines[0]
    assert dict(line.get_xydata().tolist()) == {0.2: 30, 0.4: 25, 0.5: 20, 0.8: 5, 1: 0}
    assert band_at(ax, 0.2) == pytest.approx([30 - sqrt(200), 30 + sqrt(200)])
    assert line.get_color() == "red"


def test_a_network_that_is_exact_at_once_is_a_level_line(ax):
    plot.tolerance_curve({"relu": curve([0], [7]), "tanh": curve([1, 0.5], [0, 9])}, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[0.5, 7], [1, 7]]


def test_one_curve_without_c_puts_all_in_breakpoints(ax):
    plot.tolerance_curve({"a": curve([1, 0.5], [0, 9]), "b": curve([1, 0.5], [nan, nan])}, ax=ax)
    assert (ax.get_ylabel(), ax.lines[0].get_ydata().max()) == ("breakpoints", 1)


def test_pieces_are_compared_layer_by_layer(ax):
    plot.pieces({"deep": [lann(1, 5), lann(2, 5), lann(3, 5)], "flat": lann(4)}, ax=ax)
    assert [line.get_ydata().tolist() for line in ax.lines] == [[2, 5], [4]]
    assert band_at(ax, 0) == [1, 3]


def test_pieces_are_drawn_from_a_bootstrap_too(ax):
    seeds = [pylann.Bootstrap(lann(k, 5), np.zeros(2)) for k in (1, 3)]
    assert plot.pieces(seeds, ax=ax).lines[0].get_ydata().tolist() == [2, 5]
    assert plot.pieces(seeds[1], ax=ax).get_title() == "6 breakpoints"


def test_a_comparison_has_a_bar_of_one_deviation(ax):
    plot.comparison({"$a$": [lann(2), lann(4), lann(8)], "b": lann(3)}, ax=ax)
    bar = ax.containers[0].lines[2][0].get_segments()[0]
    assert bar == pytest.approx(np.array([[log(2), 0], [log(8), 0]]))
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$a\$", "b"]
    numbers = [label.get_text() for label in ax.child_axes[0].get_yticklabels()]
    assert numbers == ["1.39 ± 0.69", "1.09861"]


def test_a_bootstrap_has_a_bar_of_one_standard_error(ax):
    plot.comparison({"a": pylann.Bootstrap(lann(2), np.array([0.5, 0.75, 1]))}, ax=ax)
    bar = ax.containers[0].lines[2][0].get_segments()[0]
    assert bar[:, 0] == pytest.approx([log(2) - 0.25, log(2) + 0.25])
    assert ax.get_xlabel() == "complexity C (± bootstrap s.e.)"


def test_after_a_budget_the_error_is_compared(ax):
    plot.comparison({"a": replace(lann(2), tolerance=None, error=0.25)}, ax=ax)
    assert (ax.get_xlabel(), ax.lines[0].get_xdata()[0]) == ("mean error", 0.25)


def test_equal_seeds_have_no_deviation_from_rounding():
    assert plus_minus(*mean_and_deviation([0.1] * 3)) == "0.1 ± 0"


@pytest.mark.parametrize(
    ("draw", "results", "options", "message"),
    [
        (plot.history, {}, {}, "nothing to draw"),
        (plot.history, {"a": []}, {}, "nothing to draw"),
        (plot.history, {"a": run(1)}, {"label": "b"}, "leave out label="),
        (plot.history, [1.0, 2.0], {}, "a tracker or its history"),
        (plot.history, [run(1) * 2, run(1)], {}, "two records of one epoch"),
        (plot.tolerance_curve, [curve([1], [0]), curve([1], [0], relative=True)], {}, "relative"),
        (plot.tolerance_curve, [curve([1], [0]), curve([1], [0], method="fitted")], {}, "method"),
        (plot.pieces, [lann(2), lann(2, 2)], {}, "the same layers"),
        (plot.pieces, [lann(2)], {"scale": 5}, "bars of one LANN"),
        (plot.comparison, [lann(2), replace(lann(2), tolerance=0.2)], {}, "differ in tolerance"),
        (plot.comparison, {"a": 3.5}, {}, "what pylann.build returns"),
    ],
)
def test_what_cannot_be_compared_is_refused(ax, draw, results, options, message):
    with pytest.raises(PylannError, match=message):
        draw(results, ax=ax, **options)
