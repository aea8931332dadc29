import numpy as np
import pytest

from pylann import PylannError, plot
from tests.boolean.sweeps.trials import FUNCTIONS, small_sweep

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


def test_architectures_are_chosen_as_in_a_sweep():
    result = small_sweep(FUNCTIONS, [2, 5, 25, (2, 5)])
    for chosen, name in [("25", "6-25-1"), (25, "6-25-1"), ("2-5", "6-2-5-1")]:
        ax = plot.generalization(result, chosen, ax=figures.Figure().subplots())
        assert [curve.get_label() for curve in ax.containers] == [name]
    with pytest.raises(PylannError, match="ambiguous"):
        plot.generalization(result, (2, 5))
