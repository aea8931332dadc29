import io

import numpy as np
import pytest

import pylann
from pylann import plot
from tests.lann.handmade import random_lann

figure = pytest.importorskip("matplotlib.figure")


@pytest.fixture
def ax():
    return figure.Figure().subplots()


def lines_of(collection):
    return np.concatenate([path.vertices for path in collection.get_paths()])


def test_each_border_parts_two_patterns(ax):
    lann = random_lann([2, 16, 16, 3], seed=3)
    assert plot.regions(lann, [-1, 2], [3, 4], ax=ax) is ax
    starts, ends = lines_of(ax.collections[0]).reshape(-1, 2, 2).transpose(1, 0, 2)
    assert len(starts) + 1 == lann.count_regions([-1, 2], [3, 4]) > 10
    assert ax.get_title() == f"{len(starts) + 1} linear regions"
    assert (ax.get_xlim(), ax.get_ylim()) == ((-1, 3), (2, 4))
    middles, steps = (starts + ends) / 2, 1e-7 * (ends - starts)[:, ::-1] * [1, -1]
    assert (lann.pattern(middles + steps) != lann.pattern(middles - steps)).any(axis=1).all()
    ax.figure.savefig(io.BytesIO())


def test_a_lone_output_changes_sign_on_the_boundary(ax):
    network = pylann.Network([np.eye(2), [[1, 1]]], [None, [-0.5]], "relu")
    plot.regions(pylann.build(network, [[-1, -1], [1, 1]]), -1, 1, ax=ax)
    np.testing.assert_allclose(network(lines_of(ax.collections[1])), 0, atol=3e-3)


def test_the_two_best_classes_tie_on_the_boundary_of_a_slice(ax):
    lann = random_lann([4, 12, 3], seed=1)
    origin, *directions = np.random.default_rng(0).normal(size=(3, 4))
    plot.regions(lann, -3, 3, origin=origin, directions=directions, ax=ax)
    points = np.concatenate([lines_of(contour) for contour in ax.collections[1:]])
    scores = np.sort(lann(origin + points @ directions))
    assert np.median(scores[:, -1] - scores[:, -2]) < 1e-9


def test_data_is_marked_by_class_on_the_free_inputs(ax):
    data, labels = [[1, 2, 3], [4, 5, 6], [7, 8, 9]], ["b", "a", "b"]
    lann = random_lann([3, 4, 2])
    plot.regions(lann, [0, 5, 0], [9, 5, 9], data=data, labels=labels, boundary=False, ax=ax)
    assert [marks.get_offsets().tolist() for marks in ax.collections[1:]] == [
        [[4, 6]],
        [[1, 3], [7, 9]],
    ]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("input 0", "input 2")


def test_what_cannot_be_drawn_is_refused(ax):
    with pytest.raises(pylann.PylannError, match="two dimensions, not 1"):
        plot.regions(random_lann([1, 4, 1]), -1, 1, ax=ax)
    with pytest.raises(pylann.PylannError, match="1 rows of data, but 2 labels"):
        plot.regions(random_lann([2, 4, 1]), -1, 1, data=[[0, 0]], labels=[0, 1], ax=ax)


def test_a_frames_points_are_marked_by_the_names_of_their_columns(ax):
    pandas = pytest.importorskip("pandas")
    network = pylann.Network([np.eye(2), [[1, 1]]], [None, [-0.5]], "relu")
    frame = pandas.DataFrame({"a": [-1.0, 0.5], "b": [0.25, -0.75]})
    plot.regions(pylann.build(network, frame, 0.01), -1, 1, data=frame[["b", "a"]], ax=ax)
    assert ax.collections[-1].get_offsets().tolist() == [[-1, 0.25], [0.5, -0.75]]
