"""Counting the two-moons LANN's regions, beside regioncam on an equal network of ReLUs.

regioncam keeps every region's activations, 20 GB for the whole box at a tolerance of 0.1. So both
sides count that box tile by tile.
"""

import itertools
import tracemalloc

import numpy as np
import pytest

import pylann
from pylann.experiments.moons import moons_network, two_moons

X = two_moons()[0]
LOW, HIGH = X.min(axis=0), X.max(axis=0)


def count_with_regioncam(relus, box):
    low, high = box
    camera = pytest.importorskip("regioncam").Regioncam(size=1.0)
    camera.linear(np.diag(high - low) / 2, (high + low) / 2)
    for weights, bias in zip(relus.weights[:-1], relus.biases, strict=False):
        camera.linear(weights.T.copy(), bias.copy())
        camera.relu()
    return camera.num_faces


@pytest.mark.parametrize(("tolerance", "tiles"), [(1.0, 1), (0.1, 3)])
def test_count_regions_two_moons(race, quick, tolerance, tiles):
    lann = pylann.build(moons_network(), X, tolerance)
    marks = np.linspace(LOW, HIGH, tiles + 1) / (8 if quick else 1)
    sides = itertools.product(*map(itertools.pairwise, marks.T))
    boxes = [np.transpose(pair) for pair in sides]
    networks = [lann.to_relu(*box) for box in boxes]
    ours, theirs = race(
        lambda: [lann.count_regions(*box) for box in boxes],
        {"regioncam": lambda: list(map(count_with_regioncam, networks, boxes))},
        rounds=3,
    )
    assert sum(ours) == pytest.approx(sum(theirs["regioncam"]), rel=1e-3)


def test_count_regions_memory(record, quick):
    lann = pylann.build(moons_network(), X, 0.1 if quick else 0.03)

    def count_and_peak(share):
        tracemalloc.start()
        count = lann.count_regions(share * LOW, share * HIGH)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return count, peak / 1e6

    lann.count_regions(0, 0)
    (many, large), (few, small) = count_and_peak(1), count_and_peak(0.1)
    record(f"itself, on {few:,} regions instead of {many:,}", large, small, "MB")
