"""The three formats of truth tables, through `boolean.read`."""

import json
import os
import pickle
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pylann import PylannError, boolean


@pytest.fixture
def read(tmp_path):
    def read_text(suffix, text, **options):
        path = tmp_path / f"table.{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return boolean.read(path, **options)

    return read_text


def spelled(tables):
    """Each table from row 0 on, with - for a don't-care."""
    return [
        "".join(np.where(True if t.care is None else t.care, t.values.astype(str), "-"))
        for t in tables
    ]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("", "1-000000"),
        (".type f", "11000000"),
        (".type fd", "1-000000"),
        (".type fr", "11--0---"),
        (".TYPE FDR", "1---0---"),
        (".type r", "11110111"),
        (".type dr", "1-110111"),
    ],
)
def test_a_pla_type_decides_what_rows_mean(read, kind, expected):
    text = f".i 3\n.o 1\n{kind}\n00- 1\n001 -\n100 0\n111 ~\n.e\n"
    assert spelled(read("pla", text)) == [expected]


PLA = ".i 2\n.o 2\n.ilb a b\n.ob or nb\n.p 3\n1- 10\n01 10\n-0 01\n.e\n"


@pytest.mark.parametrize(
    "text",
    [
        PLA,
        PLA.replace("\n", "\r\n"),
        PLA.replace("\n", "\r"),
        PLA.replace("\n", " \n\n  "),
        PLA.replace(" ", "\t"),
        PLA.replace(" ", "\xa0"),
        "\ufeff" + PLA,
        "Two gates, v1.2\n" + PLA,
        PLA.replace("\n", "# café .e\n").encode("latin-1"),
        PLA.replace(".e\n", "").rstrip(),
        PLA.replace(".e", ".end\nnotes"),
        PLA.replace(".i", ".I").replace(".o", ".O"),
        PLA.replace("1- 10", "12|4~"),
        PLA.replace("01 10", "34 43"),
        PLA.encode("utf-16"),
        PLA.replace("1- 10", "1-\n1\n0"),
        PLA.replace("1- 10", "1 - 1 0\n1-10"),
        PLA.replace("a b", "a\n  b"),
        PLA.replace(".p 3", ".phase 01"),
        ".na gates\n" + PLA.replace(".ob", ".olb"),
        "Gates\n-----\n" + PLA,
    ],
)
def test_a_pla_file_reads_the_same_however_it_was_typed(read, text):
    tables = read("pla", text)
    assert spelled(tables) == ["0111", "1010"]
    assert [(t.name, t.input_names) for t in tables] == [("or", ("a", "b")), ("nb", ("a", "b"))]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("01 10", "0 10", "line 7: 3 symbol"),
        ("01 10", "011 10", "line 7: 5 symbol"),
        ("-0 01", "-0 0", "line 8: 3 symbol"),
        ("01 10", "0é 10", "line 7: 'é' is not"),
        ("01 10", "0~ 10", "line 7: an input"),
        (".p 3", ".type fr", "line 8: output 0 .* row 10 is 0 on line 8 and 1 on line 6"),
        (".p 3", ".type x", "line 5: .type must"),
        (".p 3", ".tpye fr", "line 5: unknown keyword .tpye"),
        (".p 3", ".mv 3 1 4 2", "line 5: .* not Boolean"),
        (".p 3", ".i 3", "line 5: .i contradicts line 1"),
        (".i 2", ".i two", "line 1: .i needs one whole number"),
        (".i 2", ".i 65537", "line 1: 65,537 inputs is over the limit of 65,536"),
        (".o 2", ".o 999999999999", "line 2: .* outputs is over the limit"),
        (".o 2", ".o 0", "line 2: there are no outputs"),
        (".i 2", "11 11\n.i 2", "line 1: a row comes before"),
        (".o 2", "1111\n.o 2", "line 2: a row comes before"),
        (".i 2\n.o 2", ".i 1\n.o 3", r"line 6: 2 input\(s\), but .i is 1"),
        (PLA, ".i 4\n.o 2\n11 1\n00 1", r"line 3: 2 input\(s\), but .i is 4"),
        (PLA, ".i 32\n.o 1000000", "limit at 32 inputs is 256"),
        ("01 10\n", ".e\n01 10\n", "line 7: more rows follow .e"),
        ("a b", "a", "line 3: .ilb has 1 name"),
        ("-0 01\n.e\n", "", "line 5: the file ends after 2 rows"),
        (PLA, "", "no .i line"),
        (PLA, "00 1\n01 0\n", "no .i line"),
        (PLA, ".i 32\n.o 9", "read_each"),
    ],
)
def test_a_malformed_pla_file_names_its_line(read, old, new, cause):
    with pytest.raises(PylannError, match=cause):
        read("pla", PLA.replace(old, new))


@given(st.integers(1, 18), st.data())
def test_cubes_cover_the_rows_that_match_them(read, inputs, data):
    symbols = st.lists(st.sampled_from("---01"), min_size=inputs, max_size=inputs).map("".join)
    cubes = [*data.draw(st.lists(symbols, max_size=6)), "-" * (inputs - 1) + "1"]
    expected = np.zeros([2] * inputs, np.uint8)
    for cube in cubes:
        expected[tuple(slice(None) if c == "-" else int(c) for c in cube)] = 1
    (table,) = read("pla", f".i {inputs}\n.o 1\n" + "".join(f"{cube} 1\n" for cube in cubes))
    assert np.array_equal(table.values, expected.ravel())


@pytest.mark.parametrize(
    ("text", "format", "expected"),
    [
        ("1000\n0010", None, ["0001", "0100"]),
        ("\ufeff# and\r\n\r\n10 00 # row 0 is last\r\n", None, ["0001"]),
        ("0xE8\n0Xe8\n1110_1000\n", None, ["00010111"] * 3),
        ("0110", None, ["0110"]),
        ("0110", "hex", ["0000100010000000"]),
        ("1", None, ["1"]),
        ("1000".encode("utf-16"), None, ["0001"]),
    ],
)
def test_a_truth_file_ends_with_row_zero(read, text, format, expected):
    assert spelled(read("truth", text, format=format)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0110\n\n01e8\n", "line 3: 'e' is not a binary digit: for hexadecimal"),
        ("0xfg", "line 1: 'g' is not a hexadecimal"),
        ("0110\n011", "line 2: 3 rows"),
        ("0110\n01", "line 2: 2 rows, but the lines before have 4"),
        ("0\n1\n1\n0\n", "one digit a line"),
        ("0x", "line 1: 0 rows"),
        ("\n", "no truth table"),
        ("00 0\n01 1\n10 1\n11 0\n", "line 1: this may be a row"),
        ("00 00\n01 10\n10 10\n11 01\n", "line 1: this may be a row"),
        ("0000\n0011\n0110\n0101\n1100\n1111\n1010\n1001\n", "line 1: this may be a row"),
        ("0000\n0110\n1010\n1101\n", "line 1: this may be a row"),
    ],
)
def test_a_malformed_truth_file_names_its_line(read, text, cause):
    with pytest.raises(PylannError, match=cause):
        read("truth", text)


CSV = "a,b,out\n1,1,1\n0,0,0\n1,0,1\n"


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.replace(",", ";").replace("\n", "\r\n"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " "),
        "\ufeffA gate\n\n" + CSV + ",,\n",
        CSV.replace("0", "FALSE").replace("1", "True"),
        CSV.replace("0", "F").replace("1", "T"),
        CSV.replace("0", "L").replace("1", "H"),
        CSV.replace("0", "N").replace("1", "Y"),
        CSV.replace("0", "off").replace("1", "on"),
        CSV.replace("0", "-1"),
        "a,b,out\n1,1,1\n-1,-1,0\n1,-1,1\n",
        "a,b,out\n1,1,1\n0,0,-1\n1,0,1\n",
        CSV + "0,1,NA\n",
        CSV.replace("0", "0.0").replace("1", "1.0"),
        CSV.replace(",", ";").replace("0", "0,0").replace("1", "1,0"),
        CSV + "0,1,x\n1,1,1\n",
        CSV + "0,1,\n",
        "a,b,,out\n1,-,,1\n0,0,,0\n",
        "a,b,out,Notes\n1,1,1,both\n0,0,0,\n1,0,1,a alone\n",
        ",a,b,out\n0,1,1,1\n1,0,0,0\n2,1,0,1\n",
        "Row,a,b,out\n3,1,1,1\n0,0,0,0\n2,1,0,1\n",
        "a,b,out,minterm\n1,1,1,m3\n0,0,0,m0\n1,0,1,m2\n",
        "Nr,a,b,out\nm3,1,1,1\nm0,0,0,0\nm2,1,0,1\nm1,0,1,-\n",
        "a b,out\n11,1\n00,0\n10,1\n",
        "a b out\n11 1\n00 0\n10 1\n",
        "| a | b | out |\n|---|:-:|---|\n| 1 | 1 | 1 |\n| 0 | 0 | 0 |\n| 1 | 0 | 1 |\n",
        "a b | out\n----+----\n1 1 | 1\n0 0 | 0\n1 0 | 1\n",
        "ab out\n1- 1\n00 0\n",
        "a b | out\n1 1 | 1\n0 0 | 0\n1 0 | 1\n",
        CSV.encode("utf-16"),
        "case,a,b,out\n1,1,1,1\n2,0,0,0\n3,1,0,1\n4,0,1,x\n",
    ],
)
def test_a_csv_file_reads_the_same_however_it_was_saved(read, text):
    (table,) = read("csv", text)
    assert (spelled([table]), table.name, table.input_names) == (["0-11"], "out", ("a", "b"))


@pytest.mark.parametrize(
    ("text", "outputs", "expected"),
    [
        ("0,0,1\n0,1,0\n1,0,0\n", None, ["100-"]),
        ("x,f\n0,1\n1,0\n", None, ["10"]),
        ("x,f\nT,F\nF,F\n", None, ["00"]),
        ("F,T\nT,T\n", None, ["11"]),
        ("a,out\nF,T\nT,T\n", None, ["11"]),
        ("Input,Output\nx,f\n0,1\n1,0\n", None, ["10"]),
        ("X,Y,F\nT,T,T\nT,F,F\nF,T,F\n", None, ["-001"]),
        ("0,1,2\n0,0,1\n0,1,0\n1,0,0\n", None, ["100-"]),
        ("0,0,0,1\n1,0,1,0\n2,1,0,0\n3,1,1,1\n", None, ["1001"]),
        ("row,col,f\n0,0,1\n0,1,0\n1,0,0\n", None, ["100-"]),
        (",b,f\n0,0,1\n0,1,0\n1,0,0\n", None, ["100-"]),
        ('a,b,"f(a,b)"\n0,0,1\n1,1,0\n', "f(a,b)", ["1--0"]),
        ("x,y,f\n1,x,1\n0,1,0\n0,0,1\n", None, ["1011"]),
        ("a,b,sum,carry\n0,0,0,0\n0,1,1,0\n1,0,1,0\n1,1,0,1\n", None, ["0110", "0001"]),
        ("a,b,sum,carry\n0,0,0,0\n0,1,1,0\n1,0,1,-\n1,1,-,1\n", 2, ["011-", "00-1"]),
        ("a,b,|,p,q\n0,0,|,0,1\n1,0,|,1,0\n", None, ["0-1-", "1-0-"]),
        ("a,b,c,z\n0,0,0,1\n0,0,1,0\n", None, ["10------"]),
        ("en,a,p,q\n0,x,0,0\n1,0,0,1\n1,1,1,0\n", None, ["0001", "0010"]),
        ("x1,x0,f\n0,0,1\n0,1,0\n1,0,0\n", None, ["100-"]),
        ("0,1,y\n0,0,1\n0,1,0\n1,0,0\n", None, ["100-"]),
        ("coin,note,vend\n0,0,0\n0,1,1\n1,0,1\n", None, ["011-"]),
        (",a,f\n0,1,0\n1,0,1\n", None, ["10"]),
        ("00 00\n01 10\n11 01\n", None, ["01-0", "00-1"]),
        ("00 0 0\n01 1 0\n10 1 0\n11 0 1\n", None, ["0110", "0001"]),
        ("Inputs,,,Output\nx,y,z,f\n0,0,0,1\n0,0,1,0\n", None, ["10------"]),
        ("-1 1\n00 0\n", None, ["01-1"]),
        ("000\n011\n101\n110\n", None, ["0110"]),
        ("in,out\n00,01\n11,10\n", "out", ["0--1", "1--0"]),
        ("q,p,a\n0,1,0\n1,1,1\n", "p, q", ["11", "01"]),
        ("q,a,b\n0,1,0\n1,1,1\n", ["q"], ["--01"]),
        ("0,0,0,1\n1,1,1,0\n", 1, ["1------0"]),
        ("0,0,0,1\n1,1,1,0\n", 2, ["0--1", "1--0"]),
    ],
)
def test_the_outputs_of_a_csv_file_are_found_or_given(read, text, outputs, expected):
    assert spelled(read("csv", text, outputs=outputs)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV + "\n0,2,1\n", "line 6: '2' in column 'b' is not 0, 1"),
        (CSV + "0,1,maybe\n", "line 5: 'maybe' in column 'out'"),
        (CSV + "0,1,-1\n", "line 5: '-1' in column 'out' is unclear"),
        (CSV + "0,,1\n", "line 5: '' in column 'b' is no input"),
        (CSV + "0,1\n", "line 5: 2 cell"),
        (CSV + "1,1,0\n", "line 5: .* row 11 is 0 on line 5 and 1 on line 2"),
        ("a,b,p,q\n0,0,0,1\n1,1,1,0\n0,1,1,1\n", "unclear which columns"),
        ("a,b,c,f\n0,0,0,1\n1,1,1,0\n", "unclear which columns"),
        ("en,a,na,y\n0,x,0,0\n1,0,1,0\n1,1,0,1\n", "unclear which columns"),
        ("hot,wet,dark,go\n1,x,x,1\n0,1,x,1\n0,0,1,0\n0,0,0,0\n0,0,0,1\n", "line 6: .* 0 on"),
        ("hot,wet,dark,go\n1,x,x,1\n0,1,1,1\n0,0,0,0\n", "unclear which columns"),
        ("p,q,s,odd\n0,0,1,1\n0,1,0,1\n1,0,0,1\n1,1,1,1\n", "unclear which .* --unknown"),
        ("x1,x2,x3,z\n0,0,1,1\n0,1,0,0\n1,0,0,0\n1,1,1,1\n", "unclear which columns"),
        ("z,a,b\n0,0,0\n1,0,1\n1,1,0\n0,1,1\n", "unclear which columns"),
        ("bits,a,b,z\n00,0,0,0\n01,0,1,1\n10,1,0,1\n11,1,1,0\n", "unclear which columns"),
        ("ab/c,0,1\n00,0,0\n01,0,1\n11,1,1\n10,0,1\n", "unclear which columns"),
        ("fire,gas,door,bell,lamp\n1,x,x,1,0\n0,1,x,1,1\n0,0,1,0,1\n", "unclear which columns"),
        ("n,even,odd\n0,1,0\n1,0,1\n2,1,0\n3,0,1\n", "unclear which columns"),
        ("a,b,g,f\n0,0,0,1\n0,1,1,0\n1,0,1,1\n1,0,0,0\n", "unclear which columns"),
        ("out,a,b\n0,0,0\n1,0,1\n1,1,0\n0,1,1\n", "unclear which columns"),
        ("c,s,a,b\n0,0,0,0\n0,1,0,1\n0,1,1,0\n1,0,1,1\n", "unclear which columns"),
        ("a,b,c,out\n0,0,0,0\n0,1,1,0\n1,0,1,0\n1,1,0,1\n", "unclear which columns"),
        ("y,a,b\n0,0,0\n1,0,1\n1,1,0\n0,1,1\n", "unclear which columns"),
        ("a,b,g,f\n0,0,0,1\n0,1,1,0\n1,0,1,1\n", "unclear which columns"),
        ("a,b,s,c\n0,0,0,0\n0,1,1,0\n1,0,1,0\n1,0,0,1\n", "unclear which columns"),
        (CSV.replace("1,1,1", "2,2,1"), "line 2: '2' in column 'a'"),
        (CSV.replace("1,1,1", "l1,I,1"), "line 2"),
        ("a,b,p,q,r\n0,0,#N/A,#N/A,#N/A\n0,1,1,0,0\n1,0,1,1,1\n", "line 2"),
        ("in,out\n0,0\n1,1\n10,1\n11,0\n", "line 4: '10' .* leading zeros"),
        ("011 1\n01 0\n110 0\n", "line 2: '01' .* another number of bits"),
        ("a,b,s,c\n,0,0,0\n0,1,1,0\n1,0,1,0\n1,1,0,1\n", "line 2: '' in column 'a'"),
        ("0\n1\n", "line 1: a row needs at least one input and one output"),
        ("0" * 33 + ",0\n" + "0" * 32 + "1,1\n", "line 1: 33 inputs"),
    ],
)
def test_a_malformed_csv_file_names_its_line(read, text, cause):
    with pytest.raises(PylannError, match=cause):
        read("csv", text)


def test_an_output_that_is_left_unnamed_does_not_pass_for_an_input(read):
    adder = "a,b,sum,carry\n0,0,0,0\n0,1,1,0\n1,0,1,0\n1,1,0,1\n"
    with pytest.raises(PylannError, match="'carry' follows from the inputs"):
        read("csv", adder, outputs="sum")
    assert spelled(read("csv", adder, outputs=1)) == ["0--0-01-"]


def test_a_csv_pipe_is_refused_since_it_can_be_read_only_once(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(PylannError, match="not a regular file"):
        boolean.read(tmp_path / "pipe.csv")


def written(suffix, columns, order):
    """The text of a file with these outputs, and with its rows in this order if it has rows."""
    inputs = len(order).bit_length() - 1
    rows = [(f"{row:0{inputs}b}", "".join(column[row] for column in columns)) for row in order]
    if suffix == "truth":
        return "\n".join(column[::-1] for column in columns)
    if suffix == "csv":
        return "\n".join(",".join(left + right) for left, right in rows)
    return f".i {inputs}\n.o {len(columns)}\n" + "\n".join(map(" ".join, rows))


@st.composite
def files(draw, suffix):
    size = 2 ** draw(st.integers(1, 7))
    column = st.text("01" if suffix == "truth" else "01-", min_size=size, max_size=size)
    columns = draw(st.lists(column, min_size=1, max_size=3))
    return columns, written(suffix, columns, draw(st.permutations(range(size))))


@pytest.mark.parametrize("suffix", ["pla", "truth", "csv"])
@given(data=st.data())
def test_what_is_written_reads_back(read, suffix, data):
    columns, text = data.draw(files(suffix))
    assert spelled(read(suffix, text, outputs=len(columns) if suffix == "csv" else None)) == columns


@settings(max_examples=150)
@given(st.integers(2, 4), st.integers(2, 3), st.sampled_from(["y", "result", "z"]), st.data())
def test_an_output_never_passes_for_an_input(read, inputs, outputs, last, data):
    column = st.text("01", min_size=2**inputs, max_size=2**inputs)
    columns = data.draw(st.lists(column, min_size=outputs, max_size=outputs))
    lines = written("csv", columns, range(2**inputs)).split("\n")
    kept = data.draw(st.permutations(lines))[data.draw(st.integers(0, 2**inputs - 2)) :]
    header = ",".join([*"abcd"[:inputs], *["sum", "carry"][: outputs - 1], last])
    with suppress(PylannError):
        assert {table.inputs for table in read("csv", "\n".join([header, *kept]))} == {inputs}


@pytest.mark.parametrize(
    ("unknown", "expected"), [(0, "0-10"), (1, "0-11"), ("dont-care", "0-1-"), (None, "0-1-")]
)
@pytest.mark.parametrize("last", ["", "1,1,\n", "1,1,NA\n"])
def test_unknown_fills_missing_and_blank_rows_but_not_dont_cares(read, last, unknown, expected):
    (table,) = read("csv", "a,b,f\n0,0,0\n0,1,x\n1,0,1\n" + last, unknown=unknown)
    assert (spelled([table]), table.unknown_rows) == ([expected], expected.count("-"))


def test_an_output_of_one_value_is_read_if_no_row_is_missing(read):
    assert spelled(read("csv", "a,b,f\n0,0,1\n0,1,-\n1,0,1\n1,1,1\n")) == ["1-11"]


@pytest.mark.parametrize(
    ("suffix", "text", "expected"),
    [
        ("pla", PLA, []),
        (
            "pla",
            "Gates\n#a\n #b\n" + PLA.replace(".p 3", ".p 4\n.phase 01\n#11 11") + "\nbye",
            [
                "line 16 left out as text after .e",
                "line 1 left out as a title",
                "line 8 left out as wrong: .p 4, for 3 rows",
                "line 9 left out as a hint to other tools: .phase",
                "lines 2-3, 10 left out as comments",
            ],
        ),
        ("truth", "1000\n# 0110\n", ["line 2 left out as comments"]),
        ("csv", CSV, []),
        ("csv", CSV + "# 0,1,1", ["1 comment line(s) left out, from line 5"]),
        (
            "csv",
            "id,a,f,notes\n0,1,0,\n1,0,1,why\n",
            [f"column '{name}' left out as labels or remarks" for name in ("id", "notes")],
        ),
    ],
)
def test_what_is_left_out_is_listed(read, suffix, text, expected):
    table = pickle.loads(pickle.dumps(read(suffix, text)[0]))
    assert sorted(table.left_out) == sorted(expected)


def test_a_column_that_may_count_two_rows_is_no_input_unasked(read):
    with pytest.raises(PylannError, match=r"'step' may count .*name it row .*swap the rows"):
        read("csv", "step,a,f\n0,0,1\n1,1,0\n", outputs="f")
    assert spelled(read("csv", "row,a,f\n0,0,1\n1,1,0\n", outputs="f")) == ["10"]
    for text in "step,a,f\n1,1,0\n0,0,1\n", "a,b,f\n0,0,1\n1,1,0\n":
        assert spelled(read("csv", text, outputs="f")) == ["1--0"]


def test_a_title_above_a_csv_table_is_listed(read):
    assert "line 1" in read("csv", "My gate\n\n" + CSV)[0].left_out[0]


def test_a_row_that_is_the_sum_of_those_above_is_a_row(read):
    assert spelled(read("csv", "a,b,f\n0,0,0\n0,1,1\n1,0,0\n1,1,1\n")) == ["0101"]


@pytest.mark.parametrize("suffix", ["pla", "truth", "csv"])
@settings(max_examples=150)
@given(data=st.data())
def test_damaged_text_gives_tables_or_one_line_of_error(read, suffix, data):
    text = bytearray({"pla": PLA, "truth": "0xe8\n01101001\n", "csv": CSV}[suffix].encode())
    debris = st.binary(max_size=3) | st.text('01-~2.,;|#"\n\r ixoe', max_size=4).map(str.encode)
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(text)))
        text[start : start + data.draw(st.integers(0, 6))] = data.draw(debris)
    try:
        outcome = all(isinstance(table, boolean.TruthTable) for table in read(suffix, bytes(text)))
    except PylannError as error:
        outcome = "\n" not in str(error)
    assert outcome


def test_the_format_comes_from_the_suffix_unless_it_is_given(read):
    assert read("PLA", PLA) == read("txt", PLA, format="pla")
    with pytest.raises(PylannError, match="give the format"):
        read("txt", PLA)
    with pytest.raises(PylannError, match="0 columns named 'f'"):
        read("csv", CSV, outputs="f")
    with pytest.raises(PylannError, match="only a CSV file"):
        read("pla", PLA, outputs=1)


@pytest.mark.parametrize("suffix", ["pla", "truth"])
def test_a_file_past_the_limit_is_not_read(tmp_path, suffix):
    with open(tmp_path / f"huge.{suffix}", "wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(PylannError, match="over the limit of 1 GiB"):
        boolean.read(file.name)


def test_real_files_give_the_fractions_counted_pair_by_pair(samples, backend):
    expected = json.loads((samples / "boolean/expected.json").read_text())
    for name, outputs in expected.items():
        measured = boolean.complexity(boolean.read(samples / "boolean" / name), backend=backend)
        terms = zip(measured.differing_pairs, measured.known_pairs, strict=True)
        found = [list(map(Fraction, a.tolist(), b.tolist())) for a, b in terms]
        assert found == [[Fraction(output[term]) for output in outputs] for term in (0, 1)], name
