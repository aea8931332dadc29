import math
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pylann import PylannError
from pylann.boolean import TruthTable, activities, complexity, sensitivity
from tests import reference_boolean as reference


def random_bits(*shape, density=0.5, seed=0):
    return np.random.default_rng(seed).random(shape) < density


@st.composite
def tables(draw):
    inputs = draw(st.integers(0, 8))
    numbers = st.integers(0, 2**2**inputs - 1).map(lambda n: TruthTable.from_int(n, inputs).values)
    return draw(numbers), draw(st.none() | numbers)


@pytest.mark.parametrize(
    ("values", "c1", "c2"),
    [
        ([row.bit_count() % 2 for row in range(128)], 1, 0),
        ([row.bit_count() >= 3 for row in range(32)], 3 / 8, 3 / 8),
        ([0, 0, 0, 1, 0, 0, 1, 1], 5 / 12, 7 / 12),
        ([1] * 16, 0, 0),
        ([0, 1], 1, 0),
        ([1], 0, 0),
    ],
)
def test_known_functions_have_their_known_complexity(backend, values, c1, c2):
    measured = complexity(values, backend=backend)
    assert (measured.c1, measured.c2, measured.total) == (c1, c2, c1 + c2)
    assert complexity([1 - value for value in values], backend=backend) == measured
    assert pickle.loads(pickle.dumps(measured)) == measured


@given(tables())
def test_every_measure_equals_its_definition(backend, drawn):
    table = TruthTable(*drawn)
    distances = range(1, table.inputs + 3)
    expected = [reference.sensitivity(*drawn, d) for d in distances]
    measured = complexity(table, backend=backend)
    assert_array_equal([measured.c1, measured.c2], expected[:2])
    assert_array_equal(sensitivity(table, distances, backend=backend), expected)
    assert_array_equal([sensitivity(table, d, backend=backend) for d in distances], expected)
    assert_array_equal(activities(table, backend=backend), reference.activities(*drawn))
    counts = list(zip(measured.differing_pairs, measured.known_pairs, strict=True))
    assert counts == [reference.pair_counts(*drawn, d) for d in (1, 2)]


def test_a_term_without_a_known_pair_is_nan():
    measured = complexity(TruthTable("0001", care="1001"))
    assert math.isnan(measured.c1)
    assert math.isnan(measured.total)
    assert measured.c2 == 1


def test_a_batch_keeps_its_shape_along_any_axis(backend):
    values = random_bits(3, 16, 2)
    each = np.moveaxis(values, 1, -1).reshape(6, 16)
    settings = {"axis": 1, "backend": backend}
    for d, found in (2, complexity(values, **settings).c2), (3, sensitivity(values, 3, **settings)):
        assert_array_equal(found.ravel(), [reference.sensitivity(f, None, d) for f in each])
        assert found.shape == (3, 2)
    expected = np.reshape([reference.activities(f, None) for f in each], (3, 2, 4))
    assert_array_equal(activities(values, **settings), expected)
    assert sensitivity(values, [4, 1], **settings).shape == (3, 2, 2)


def test_an_empty_batch_gives_empty_results(backend):
    nothing = np.zeros((0, 16), bool)
    assert complexity(nothing, backend=backend).total.shape == (0,)
    assert activities(nothing, backend=backend).shape == (0, 4)
    assert sensitivity(nothing, 3, backend=backend).shape == (0,)


def test_a_list_may_mix_tables_with_and_without_dont_cares():
    masked = np.ma.array([0, 1, 1, 1], mask=[1, 0, 0, 0])
    mixed = ["0001", [0, 1, 1, 0], TruthTable("0111", care="1110"), masked]
    assert complexity(mixed).c1.tolist() == [0.5, 1, 1, 0]
    assert complexity(["0001", "0110"]).c1.tolist() == [0.5, 1]
    assert complexity(np.ma.stack([masked, masked])).c1.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: complexity(np.zeros((4, 3))), "this has 3"),
        (lambda: complexity([[0], [1], [1], [0]]), "transpose"),
        (lambda: complexity("adder.pla"), "boolean.read"),
        (lambda: complexity([0, 1], axis=1), "axis"),
        (lambda: complexity([0, 1], threads=0), "threads"),
        (lambda: complexity([0, 1], backend="gpu"), "unknown back end"),
        (lambda: sensitivity([0, 1], 0), "distance"),
        (lambda: sensitivity([0, 1], 1.5), "distance"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(PylannError, match=cause):
        call()


def test_a_batch_of_many_tasks_keeps_its_order(backend):
    few = random_bits(7, 256, density=np.linspace(0.1, 0.9, 7)[:, None])
    many = np.tile(few, (10_000, 1))
    expected = np.tile([reference.sensitivity(f, None, 2) for f in few], 10_000)
    assert_array_equal(complexity(many, backend=backend, threads=3).c2, expected)
    assert_array_equal(sensitivity(many[:700], [2, 3], threads=3)[:, 0], expected[:700])


def spread_out(small, places, inputs):
    """A table of many inputs that reads only those at `places`, as `small` does."""
    shape = [2 if place in places else 1 for place in range(inputs)]
    return np.broadcast_to(small.reshape(shape), [2] * inputs).ravel()


def spread_sensitivity(values, care, inputs, distance):
    """Flipping d inputs flips j of those that are read in a known number of ways."""
    read = reference.input_count(values)
    counts = np.zeros(2, object)
    for j in range(min(distance, read) + 1):
        rows = len(values) if care is None else int(care.sum())
        ordered = 2 * np.array(reference.pair_counts(values, care, j), object) if j else [0, rows]
        counts += np.array(ordered, object) * math.comb(inputs - read, distance - j)
    return counts[0] / counts[1]


@pytest.fixture(scope="module", params=[(19, True), (24, False), (24, True)], ids=str)
def large(request):
    inputs, partial = request.param
    places = [0, 1, 4, 7, inputs - 12, inputs - 7, inputs - 3, inputs - 1][: 8 - (inputs < 20)]
    places = sorted(set(places))
    values = random_bits(2 ** len(places))
    care = random_bits(len(values), density=0.8, seed=1) if partial else None
    spread = [None if part is None else spread_out(part, places, inputs) for part in (values, care)]
    return TruthTable(*spread), values, care, places


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_table_is_counted_exactly(backend, large, threads):
    table, values, care, places = large
    measured = complexity(table, backend=backend, threads=threads)
    expected = [spread_sensitivity(values, care, table.inputs, d) for d in (1, 2)]
    assert [measured.c1, measured.c2] == expected
    influences = np.zeros(table.inputs)
    influences[places] = reference.activities(values, care)
    assert_array_equal(activities(table, backend=backend, threads=threads), influences)


def test_a_large_table_is_exact_at_every_distance(large):
    table, values, care, _ = large
    distances = range(1, table.inputs + 1)
    expected = [spread_sensitivity(values, care, table.inputs, d) for d in distances]
    assert sensitivity(table, distances, threads=2).tolist() == expected


def test_sums_too_long_for_a_float_stay_exact():
    words = np.zeros(2**21, np.uint64)
    words[12345] = 4  # One row of 2**27 differs from all the others.
    assert sensitivity(TruthTable.from_words(words), [3, 14, 27]).tolist() == [2.0**-26] * 3


def measure_on_threads(_):
    return complexity(np.tile([False, True], 2**23), threads=2).c1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_calls_work_from_several_threads_and_after_a_fork():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(measure_on_threads, range(3))) == [1 / 24] * 3
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(measure_on_threads, [0]).get(60) == 1 / 24


def test_a_data_frame_with_named_columns_needs_its_axis():
    frame = pytest.importorskip("pandas").DataFrame({"a": [0, 0, 1, 1], "f": [0, 1, 1, 0]})
    with pytest.raises(PylannError, match="output column"):
        complexity(frame)
    assert complexity(frame["f"]).c1 == 1
    assert complexity(frame, axis=0).c1.tolist() == [0.5, 1]
    assert complexity(frame, axis=1).c1.tolist() == [0, 1, 0, 1]


def test_a_list_of_masked_arrays_loses_neither_its_masks_nor_its_axis():
    masked = np.ma.array([0, 1, 1, 1], mask=[0, 0, 1, 0])
    with pytest.raises(PylannError, match="one axis"):
        complexity([[masked, masked]])
    with pytest.raises(PylannError, match="axis cannot be 0"):
        complexity([masked, masked], axis=0)


def test_results_for_batches_compare_by_their_counts():
    first, again, other = map(complexity, ([[0, 1], [1, 1]], [[1, 0], [0, 0]], [[0, 1]] * 2))
    assert (first == again, first == other, len({first, again})) == (True, False, 1)


@pytest.mark.parametrize(("false", "true"), [("-1", "1"), ("False", "True"), ("-1.0", "1.0")])
def test_words_of_different_lengths_are_one_table(false, true):
    assert complexity([false, false, false, true]) == complexity("0001")
