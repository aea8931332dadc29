"""Many versions of g at once, against each version alone in plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pylann import Network
from pylann.lann.forward.comparison import compare
from pylann.lann.forward.dense import open_chain
from pylann.lann.pieces import PieceTable, Versions
from tests.networks import random_network, random_rows


def errors_by(backend, network, x, sites, weights):
    """(versions, rows): the weighed size of g's outputs; and its largest term."""
    with open_chain(network, x, backend) as f:
        arrays, state = f.batches.arrays, f.start(0)
        g = compare(f, sites, arrays.put(weights, f.dtype))
        zeros, blocks = arrays.zeros((f.outputs, len(x)), f.dtype), g.blocks(len(x))
        errors, largest = zip(*(g.errors(state, zeros, some, 0) for some in blocks), strict=True)
        return np.vstack(list(map(arrays.get, errors))), max(map(arrays.get, largest))


def plain_terms(network, x, sites, version, weights):
    values = x.astype(float)
    for matrix, bias, (table, which) in zip(network.weights, network.biases, sites, strict=False):
        z = values @ matrix.T + bias
        values = np.stack([table[v](z[:, j]) for j, v in enumerate(which[:, version])], axis=1)
    return abs(values @ network.weights[-1].T + network.biases[-1]) * weights


def changing_versions(random, neurons, versions, share):
    """Continuous functions, of which about that share changes from one version to the next."""
    changes = random.random((neurons, versions)) < share
    changes[:, 0] = True
    sizes, lines = random.integers(1, 5, changes.sum()), []
    for size in sizes:
        knots, slopes = np.sort(random.normal(size=size)), random.uniform(-1, 1, size)
        lines.append(np.stack([knots, slopes, -np.cumsum(np.diff(slopes, prepend=0) * knots)], 1))
    which = np.cumsum(changes, dtype=np.int32).reshape(changes.shape) - 1
    return Versions(PieceTable.from_sizes(sizes, np.vstack(lines)), which)


@given(
    widths=st.lists(st.sampled_from([1, 3, 8, 9, 90]), min_size=2, max_size=4),
    rows=st.sampled_from([1, 8, 16, 17, 32, 49, 70]),
    versions=st.sampled_from([1, 2, 7]),
    share=st.sampled_from([0, 0.02, 0.3, 1]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_each_version_has_its_own_errors(backend, widths, rows, versions, share, dtype):
    random, single = np.random.default_rng(rows), random_network((2, *widths))
    network = Network([matrix.astype(dtype) for matrix in single.weights], single.biases, "tanh")
    sites = [changing_versions(random, width, versions, share) for width in widths[:-1]]
    x, weights = random_rows(rows, 2).astype(dtype), random.random(widths[-1])
    terms = np.array([plain_terms(network, x, sites, v, weights) for v in range(versions)])
    errors, largest = errors_by(backend, network, x, sites, weights)
    slack = 200 * np.finfo(dtype).eps * (1 + terms.sum(axis=2).max())
    np.testing.assert_allclose(errors, terms.sum(axis=2), atol=slack, rtol=0)
    assert largest == pytest.approx(terms.max(), abs=slack)


@pytest.mark.parametrize("huge", [1e12, np.inf, np.nan])
@pytest.mark.parametrize("version", [0, 1, 2])
def test_a_version_with_huge_values_leaves_the_others_exact(backend, huge, version):
    network = Network([np.ones((3, 1), "f"), np.ones((1, 3), "f")], [[0, 0, 0], [0]], "tanh")
    table = PieceTable.from_sizes(np.ones(2, int), np.array([[0, 0, 0.5], [0, 0, huge]]))
    which = np.zeros((3, 3), np.int32)
    which[0, version] = 1
    errors, _ = errors_by(backend, network, np.ones((4, 1)), [Versions(table, which)], np.ones(1))
    assert (np.delete(errors, version, axis=0) == 1.5).all()
