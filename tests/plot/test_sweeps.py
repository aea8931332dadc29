import numpy as np
import pytest

from pylann import plot
from tests.boolean.sweeps.trials import small_sweep

figures = pytest.importorskip("matplotlib.figure")


def test_each_point_is_the_mean_at_a_level():
    result, ax = small_sweep(), figures.Figure().subplots()
    assert plot.generalization(result, [(9, 3)], ax=ax) is ax
    (curve,) = ax.containers
    levels, means = curve.lines[0].get_data()
    assert curve.get_label() == "6-9-3-1"
    assert list(levels) == sorted(set(result.levels))
    expected = [result.generalization[1, result.levels == level].mean() for level in levels]
    np.testing.assert_allclose(list(means), expected)
