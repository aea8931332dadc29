import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pylann import PylannError
from pylann.boolean import TruthTable

VALUES = [0, 0, 0, 1, 0, 0, 1, 1]
ARRAY = np.array(VALUES)


@pytest.mark.parametrize(
    "spelling",
    [
        VALUES,
        tuple(VALUES),
        [bool(v) for v in VALUES],
        [float(v) for v in VALUES],
        [2 * v - 1 for v in VALUES],
        list(ARRAY),
        [str(v) for v in VALUES],
        [str(bool(v)) for v in VALUES],
        [str(2 * v - 1) for v in VALUES],
        "00010011",
        b"00010011\n",
        ARRAY.astype(bool),
        ARRAY.astype(">i4"),
        ARRAY.astype(np.float16),
        ARRAY.astype(object),
        ARRAY.astype(str),
        (2 * ARRAY - 1).astype(np.int8),
        np.repeat(ARRAY, 2).astype(np.uint8)[::2],
    ],
)
def test_every_spelling_gives_the_same_table(spelling):
    table = TruthTable(spelling)
    assert (table.inputs, table.words.tolist(), table.care) == (3, [0b11001000], None)
    assert table.values.tolist() == VALUES


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([0, 1, 2, 1], "it has 2"),
        ([0, 1, 256, 1], "it has 256"),
        ([0, 1, 0.5, 1], "it has 0.5"),
        ([0, 1, np.nan, 1], "it has nan"),
        ([0, 1, -1, 1], "both 0 and -1"),
        ([0, 1, None, 1], "type object"),
        ([0, 1j], "type complex"),
        ("01é1", "not 'é'"),
        (["0", "", "11", "1"], "one length"),
        ([0, 1, 1], "this has 3"),
        ([], "this has 0"),
        ([[0, 1], [1, 0]], "one axis"),
        ([[0, 1], [1]], "one length"),
        (232, "from_int"),
        (np.array(1), "not a single one"),
        ({0: 1, 1: 0}, "not dict"),
        (iter([0, 1]), "not list_iterator"),
    ],
)
def test_other_values_are_refused_with_their_cause(values, cause):
    with pytest.raises(PylannError, match=cause):
        TruthTable(values)


@pytest.mark.parametrize(("first", "last", "cause"), [(0, 7, "has 7"), (-1, 0, "both 0 and -1")])
def test_a_long_table_is_checked_to_its_end(first, last, cause):
    values = np.ones(2**20, np.int8)
    values[[0, -1]] = first, last
    with pytest.raises(PylannError, match=cause):
        TruthTable(values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: TruthTable(np.broadcast_to(np.uint8(0), 2**33)),
        lambda: TruthTable(range(2**40)),
        lambda: TruthTable.from_int(0, 33),
        lambda: TruthTable.from_function(np.any, 10**9),
        lambda: TruthTable.from_words(np.broadcast_to(np.uint64(0), 2**27)),
    ],
)
def test_over_32_inputs_are_refused(make):
    with pytest.raises(PylannError, match="at most 32 inputs"):
        make()


@given(st.integers(0, 9), st.data())
def test_bit_i_of_a_number_is_row_i(inputs, data):
    number = data.draw(st.integers(0, 2**2**inputs - 1))
    values = [number >> row & 1 for row in range(2**inputs)]
    assert TruthTable.from_int(number, inputs).values.tolist() == values
    assert TruthTable.from_int(number, inputs) == TruthTable(values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: TruthTable.from_int(256, 3),
        lambda: TruthTable.from_int(-1, 3),
        lambda: TruthTable.from_words([256], 3),
        lambda: TruthTable.from_words([0, 0, 0]),
        lambda: TruthTable.from_words([0, 0], 8),
        lambda: TruthTable.from_words([0, 0], care=[0]),
        lambda: TruthTable.from_words(np.zeros(8, np.uint8)),
        lambda: TruthTable("0110", care="01"),
        lambda: TruthTable("0110", input_names=["a"]),
        lambda: TruthTable.from_function(lambda x: x, 2),
        lambda: TruthTable.from_function(lambda x: x.sum(axis=1), 2),
    ],
)
def test_parts_that_do_not_fit_are_refused(make):
    with pytest.raises(PylannError):
        make()


def test_packed_words_are_shared_and_stay_writable_for_their_owner():
    words = np.arange(4, dtype=np.uint64)
    table = TruthTable.from_words(words)
    assert table.inputs == 8
    assert np.shares_memory(table.words, words)
    assert words.flags.writeable
    assert not table.words.flags.writeable
    assert TruthTable.from_words(words.astype(">u8")) == table


@pytest.mark.parametrize("inputs", [2, 7, 18])
def test_a_function_gets_the_top_bit_as_its_first_input(inputs):
    table = TruthTable.from_function(lambda x: x[:, 0] & ~x[:, -1], inputs)
    rows = np.arange(2**inputs)
    assert np.array_equal(table.values, (rows >= len(rows) // 2) & (rows % 2 == 0))


def test_the_value_of_a_dont_care_plays_no_part():
    table = TruthTable("0111", care="1101")
    masked = TruthTable(np.ma.masked_invalid([-1, 1, np.nan, 1]))
    assert table == TruthTable("0101", care=[1, 1, 0, 1]) == masked != TruthTable("0101")
    assert hash(table) == hash(masked)
    assert (table.values.tolist(), table.care.tolist()) == ([0, 1, 0, 1], [True, True, False, True])
    assert TruthTable("0111", care="1111").care is None


def test_an_array_never_drops_dont_cares():
    assert np.array([TruthTable("01"), TruthTable("11")]).tolist() == [[0, 1], [1, 1]]
    with pytest.raises(PylannError, match="don't-cares"):
        np.asarray(TruthTable("01", care="01"))


def test_a_table_pickles_with_its_names():
    table = TruthTable("0111", care="1101", name="or", input_names="ab")
    copy = pickle.loads(pickle.dumps(table))
    assert (copy, copy.name, copy.input_names) == (table, "or", ("a", "b"))
    assert repr(copy) == "<TruthTable 'or' of 2 inputs: 01-1>"


def test_a_function_may_not_spell_false_in_two_ways_across_calls():
    with pytest.raises(PylannError, match="both 0 and -1"):
        TruthTable.from_function(lambda x: -x[:, 0], 17)
