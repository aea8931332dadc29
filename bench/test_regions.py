"""Counting the two-moons LANN's regions, beside regioncam on an equal network of ReLUs.

regioncam keeps every region's activations: the full case needs about 12 GB for it.
"""

import tracemalloc

import numpy as np
import pytest

import pylann
from pylann.experiments.moons import moons_network, two_moons

X = two_moons()[0]
LOW, HIGH = X.min(axis=0), X.max(axis=0)


def count_with_regioncam(relus, low, high):
    camera = pytest.importorskip("regioncam").Regioncam(size=1.0)
    camera.linear(np.diag(high - low) / 2, (high + low) / 2)
    for weights, bias in zip(relus.weights[:-1], relus.biases, strict=False):
        camera.linear(weights.T.copy(), bias.copy())
        camera.relu()
    return camera.num_faces


@pytest.mark.parametrize("tolerance", [1.0, 0.1])
def test_count_regions_two_moons(race, quick, tolerance):
    lann = pylann.build(moons_network(), X, tolerance)
    low, high = (LOW / 8, HIGH / 8) if quick else (LOW, HIGH)
    relus = lann.to_relu(low, high)
    ours, theirs = race(
        lambda: lann.count_regions(low, high),
        {"regioncam": lambda: count_with_regioncam(relus, low, high)},
        rounds=3,
    )
    assert ours == pytest.approx(theirs["regioncam"], rel=1e-3)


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
