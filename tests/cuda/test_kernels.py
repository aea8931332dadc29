"""The CUDA kernels beside the C++ ones, at the sizes where blocks and shared memory run out.

These cases are small, because tools/gpu-check also runs them under compute-sanitizer.
"""

import numpy as np
import pytest

from pylann import kernels
from pylann.kernels.cuda.launches import CudaKernels
from pylann.kernels.protocol.lann import ABSENT
from pylann.lann.refine.density import unpack
from tests.kernels.arguments import count_refusals, valid_calls

pytestmark = pytest.mark.skipif(not kernels.instruction_sets(), reason="no C++ kernels")
each_real = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture
def both(gpu):
    """both(kernel, *arguments): for CUDA and then C++, the arguments after it and its result."""

    def run(name, *arguments):
        for backend in ("cuda", "cpp"):
            own = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
            result = getattr(kernels.select(backend).kernels, name)(*own)
            yield [*own, result]

    return run


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@each_real
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (65, 3), (2500, 37)])
def test_column_summaries(both, rows, columns, dtype):
    samples = normal(rows, columns + 2, dtype=dtype) + 5
    ours, theirs = both("summarize_columns", samples, 1, np.empty((4, columns)))
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-11)


@each_real
@pytest.mark.parametrize("bins", [1, 752, 753], ids=["one", "on chip", "off chip"])
@pytest.mark.parametrize(("columns", "height"), [(11, 11), (12, 3)])
def test_columns_are_binned_alike(both, columns, height, bins, dtype):
    samples, histogram = normal(4099, 13, dtype=dtype), np.ones((height, bins), np.uint64)
    low, scale = np.linspace(-3, -1, columns), np.full(columns, 256.0)
    ours, theirs = both("bin_columns", samples, 1, low, scale, histogram)
    np.testing.assert_array_equal(ours[4], theirs[4])


@pytest.mark.parametrize("centres", [1, 70, 4100])
def test_gaussian_sums(both, centres):
    at, weights = np.sort(9 * normal(2, centres)), abs(normal(2, centres))
    ours, theirs = both("gaussian_sums", at, weights, 20 * normal(2, 5), 5.5, np.empty((2, 5)))
    np.testing.assert_allclose(ours[4], theirs[4], rtol=1e-11)


@each_real
@pytest.mark.parametrize("bins", [400, 6000], ids=["on chip", "off chip"])
@pytest.mark.parametrize("rows", [1, 4097])
def test_neurons_are_binned_alike(both, rows, bins, dtype):
    z, histogram = 4 * normal(3, rows, dtype=dtype), np.zeros((3, bins + 40), np.uint64)
    ours, theirs = both("bin_neurons", z, np.tanh(z), -1.0, bins / 2, bins, 2, 2.6, histogram)
    (counts, offsets), (expected, their_offsets) = unpack(ours[7]), unpack(theirs[7])
    np.testing.assert_array_equal(counts, expected)
    assert (abs(offsets - their_offsets) <= counts).all()  # A fused product can round otherwise.
    assert ours[-1] == theirs[-1] == np.float32(abs(z).max())


def test_the_largest_offsets_fit_a_blocks_sums(both):
    z, histogram = np.full((1, 9000), 9, np.float32), np.zeros((1, 1064), np.uint64)
    ours, theirs = both("bin_neurons", z, z, -1.0, 512.0, 1024, 256, 0.5, histogram)
    np.testing.assert_array_equal(ours[7], theirs[7])
    assert unpack(ours[7])[1].max() == 9000 * (2**20 - 1)


def test_spill(both):
    centres = np.clip(np.sort(15 * normal(4, 90)) + 35, 0.01, 69.99)
    counts = np.round(9 * abs(normal(4, 90)))
    bandwidths, flow = np.array([0, 0.01, 1, 30]), np.empty((4, 69), np.float32)
    ours, theirs = both("spill", centres, counts, bandwidths, flow)
    np.testing.assert_allclose(ours[3], theirs[3], atol=2e-3)


@pytest.mark.parametrize("points", [7, 301])
@pytest.mark.parametrize("bends", [False, True], ids=["tanh", "silu"])
def test_the_same_tangents_are_chosen(both, bends, points):
    z = np.linspace(-6, 6, points)
    logistic = 1 / (1 + np.exp(-z))
    values = z * logistic if bends else np.tanh(z)
    slopes = logistic * (1 + z * (1 - logistic)) if bends else 1 - values**2
    lower, upper = np.searchsorted(z, [-2.4, 2.4]).tolist() if bends else (-1, -1)
    joined = np.full((3, points), ABSENT, np.int32)
    joined[:, points // 2] = 0
    curve, weights = np.stack([z, values, slopes, values - slopes * z]), normal(3, points) ** 2
    ours, theirs = both("next_tangents", curve, lower, upper, weights, joined, 1, np.ones((3, 9)))
    np.testing.assert_array_equal(ours[4], theirs[4])
    np.testing.assert_allclose(ours[6], theirs[6], rtol=1e-8, atol=1e-13)


@each_real
@pytest.mark.parametrize("shared", [False, True])
def test_piecewise_across_blocks(both, shared, dtype):
    lines, starts = normal(46, 3, dtype=dtype), np.array([0, 1, 6, 46])
    lines[:, 0].sort()
    which, out = np.int32([[0, 1, 2], [2, 2, 1]]), np.empty((2, 3 * 700), dtype)
    z = normal(2, 700 if shared else 2100, dtype=dtype)
    ours, theirs = both("piecewise", z, starts, lines, which, out)
    np.testing.assert_allclose(ours[4], theirs[4], atol=1e-6)


def test_a_function_that_is_not_in_the_table_gives_nan(gpu):
    z, out = np.ones((1, 1)), np.zeros((1, 6))
    starts, which = np.array([0, 1, 1, 9, -4, 1]), np.int32([[0, 1, 2, 4, 5, -1]])
    kernels.select("cuda").kernels.piecewise(z, starts, np.ones((1, 3)), which, out)
    np.testing.assert_array_equal(out, [[2] + 5 * [np.nan]])


@each_real
def test_row_errors_and_their_largest_term(both, dtype):
    outputs, targets = normal(5, 3 * 200, dtype=dtype), normal(5, 200, dtype=dtype)
    outputs[2, 77] = np.nan
    scale, errors = abs(normal(5, dtype=dtype)), np.empty((3, 200), dtype)
    ours, theirs = both("row_errors", outputs, targets, scale, errors)
    np.testing.assert_allclose(ours[3], theirs[3], rtol=1e-6)
    assert ours[-1] == theirs[-1]


@pytest.mark.parametrize("partial", [False, True], ids=["full", "partial"])
@pytest.mark.parametrize(("inputs", "functions"), [(0, 2), (4, 300), (8, 67), (13, 9), (17, 3)])
def test_hamming_counts_are_equal(both, inputs, functions, partial):
    shape, limit = (2, functions, max(1, 2**inputs // 64)), 2 ** min(2**inputs, 64)
    values, care = np.random.default_rng(inputs).integers(limit, size=shape, dtype=np.uint64)
    for name, terms in [("count_pairs", 2), ("count_flips", inputs)]:
        counts = np.full((functions, 2, terms), -7)
        ours, theirs = both(name, values, care if partial else None, inputs, 0, shape[2], counts)
        np.testing.assert_array_equal(ours[5], theirs[5])


def test_a_device_array_with_gaps_is_refused(gpu):
    samples = gpu.zeros((4, 6), np.float32)
    with pytest.raises(ValueError, match="samples is not contiguous"):
        kernels.select("cuda").kernels.summarize_columns(samples[:, :3], 0, np.ones((4, 3)))


@pytest.mark.parametrize("name", [name for name in valid_calls() if hasattr(CudaKernels, name)])
def test_any_argument_is_refused_or_survived(gpu, name):
    assert count_refusals(getattr(kernels.select("cuda").kernels, name), name) >= 10
