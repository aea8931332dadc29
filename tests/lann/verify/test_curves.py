"""What a proof takes for granted of each activation, checked with 60 digits."""

from itertools import pairwise

import mpmath
import numpy as np
import pytest

from pylann import activations
from pylann.lann.verify.bounds import ACCURACY, cuts
from tests.lann.verify.exact import IN_LONG_DOUBLE, LONG, TO_ANY_PRECISION

NAMES = [
    *activations.kinds(),
    *("softplus(0.001)", "softplus(300)", "elu(2)", "elu(1000)", "elu(-0.5)"),
    *("leaky_relu(-3)", "leaky_relu(7)", "hardtanh(0, 6)", "hardtanh(2, 1000)"),
]


def exactly(curve, z):
    """φ, and its slope from the left, at each float."""
    with mpmath.workdps(90):
        step = mpmath.mpf(10) ** -30

        def function(z):
            return TO_ANY_PRECISION[curve.kind](z, *map(mpmath.mpf, curve.parameters))

        pairs = [(function(mpmath.mpf(a)), function(a - step)) for a in z.tolist()]
        return [value for value, _ in pairs], [(value - left) / step for value, left in pairs]


def distances(found, exact):
    with mpmath.workdps(90):
        return np.array([float(abs(a - b)) for a, b in zip(found.tolist(), exact, strict=True)])


@pytest.mark.parametrize("name", NAMES)
def test_values_and_slopes_are_far_more_accurate_than_a_proof_assumes(name):
    curve, random = activations.activation_named(name), np.random.default_rng(0)
    sizes = 10 ** np.append(random.uniform(-2, 2, 500), random.uniform(-20, 12, 200))
    z = np.concatenate([sizes * random.choice([-1, 1], 700), cuts(curve)[1:-1][:20]])
    values, slopes = curve.function(z), curve.slope(z)
    exact_values, exact_slopes = exactly(curve, z)
    allowed = ACCURACY / 4 * (1 + abs(curve.function(np.zeros(1)))) * (1 + abs(slopes))
    assert (distances(slopes, exact_slopes) <= allowed).all()
    assert (
        distances(values, exact_values) <= allowed * (1 + abs(z)) + ACCURACY / 4 * abs(values)
    ).all()


@pytest.mark.parametrize("name", NAMES)
def test_the_slope_is_monotone_between_cuts(name):
    curve = activations.activation_named(name)
    ends = cuts(curve).clip(-1e6, 1e6)
    ends = np.append(ends[:3], ends[len(ends) // 2 :][:3]).reshape(2, 3) if curve.period else [ends]
    # Dense near both ends, where a misplaced inflection would show.
    shares = np.unique([np.linspace(0, 1, 60), (near := np.geomspace(1e-13, 1, 60)), 1 - near])
    for low, high in (pair for some in ends for pair in pairwise(some)):
        z = np.unique((low + shares * (high - low)).clip(low, high))
        slopes = np.array(exactly(curve, z)[1], float)
        # At a kink the slope from the left belongs to the arc before, and may only widen the range.
        assert slopes[1:].min() >= min(slopes[0], slopes[-1]) - ACCURACY / 4
        assert slopes[1:].max() <= max(slopes[0], slopes[-1]) + ACCURACY / 4
        rises, falls = (
            np.ptp(each.accumulate(slopes) - slopes) for each in (np.maximum, np.minimum)
        )
        assert min(rises, falls) <= ACCURACY / 4, (low, high)


@pytest.mark.parametrize("kind", activations.kinds())
def test_the_long_double_reference_is_right(kind):
    z = np.linspace(-12, 12, 49)
    with mpmath.workdps(40):
        exact = np.array([str(TO_ANY_PRECISION[kind](mpmath.mpf(a))) for a in z], LONG)
    assert abs(IN_LONG_DOUBLE[kind](z.astype(LONG)) - exact).max() < 200 * np.finfo(LONG).eps
