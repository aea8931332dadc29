"""The table of docs/reading.md: what moves C, and what does not. Run this file to print it."""

from pathlib import Path

import numpy as np
import pytest

import pylann
from pylann.experiments.moons import moons_network, two_moons

PAGE = Path(__file__).parents[1] / "docs" / "reading.md"
F, X = moons_network().in_float64(), two_moons()[0]
RANDOM = np.random.default_rng(0)


def rebuilt(copies, shares):
    """Each hidden layer as the neurons `copies(width)`, which feed the next by `shares(width)`."""
    weights, biases = list(F.weights), list(F.biases)
    for layer, width in enumerate(F.widths[1:-1]):
        neurons = copies(width)
        weights[layer], biases[layer] = weights[layer][neurons], biases[layer][neurons]
        weights[layer + 1] = weights[layer + 1][:, neurons] * shares(width)
    return F.replaced(weights=weights, biases=biases)


def twice(width):
    return np.tile(np.arange(width), 2)


WIDER = F.replaced(weights=[np.hstack([F.weights[0], RANDOM.normal(size=(32, 8))]), *F.weights[1:]])
SHIFTED = F.replaced(weights=[*F.weights[:-1], F.weights[-1] + 2 * RANDOM.normal(size=16)])
LARGER = F.replaced(
    weights=[*F.weights[:-1], 10 * F.weights[-1]], biases=[*F.biases[:-1], 10 * F.biases[-1]]
)
CENTERED, RELATIVE = {"output": "centered"}, {"relative": True, "tolerance": 0.01}
CASES = {
    "The network as it is": (F, X, {}),
    "Its neurons in another order": (rebuilt(lambda n: np.arange(n)[::-1], lambda n: 1), X, {}),
    "Eight more inputs that are always 0": (WIDER, np.pad(X, [(0, 0), (0, 8)]), {}),
    "Each neuron duplicated": (rebuilt(twice, lambda n: 0.5), X, {}),
    "As many neurons again that feed nothing": (
        rebuilt(twice, lambda n: np.repeat([1, 0], n)),
        X,
        {},
    ),
    "One term added to all logits": (SHIFTED, X, {}),
    "All logits times 10": (LARGER, X, {}),
    'As it is, with `output="centered"`': (F, X, CENTERED),
    'One term added, with `output="centered"`': (SHIFTED, X, CENTERED),
    "As it is, at a relative tolerance of 0.01": (F, X, RELATIVE),
    "Logits times 10, at a relative tolerance of 0.01": (LARGER, X, RELATIVE),
    "As it is, on 1,000 other rows": (F, two_moons(seed=1)[0], {}),
    "As it is, at half the tolerance": (F, X, {"tolerance": 0.05}),
}


def figures(name):
    network, x, options = CASES[name]
    tangent, fitted = (
        pylann.build(network, x, **{"tolerance": 0.1} | options, method=method)
        for method in ("tangent", "fitted")
    )
    return tangent.complexity, tangent.complexity_per_input, fitted.complexity, fitted.breakpoints


@pytest.mark.parametrize("name", CASES)
def test_the_page_shows_what_is_measured(name):
    (line,) = (line for line in PAGE.read_text().splitlines() if line.startswith(f"| {name} |"))
    shown = [float(cell.replace(",", "")) for cell in line.split("|")[2:-1]]
    assert shown == pytest.approx(figures(name), rel=0.02)


if __name__ == "__main__":
    for name in CASES:
        print("| {} | {:.1f} | {:.1f} | {:.1f} | {:,} |".format(name, *figures(name)))
