"""The three formats of truth tables, through `boolean.read`."""

import json
import os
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
        (".i 2", ".i 33", "line 1: 33 inputs, but the limit is 32"),
        (".o 2", ".o 999999999999", "line 2: .* outputs, but the limit"),
        (".o 2", ".o 0", "line 2: there are no outputs"),
        (".i 2", "11 11\n.i 2", "line 1: a row comes before"),
        (".o 2", "1111\n.o 2", "line 2: a row comes before"),
        (".i 2\n.o 2", ".i 1\n.o 3", r"line 6: 2 input\(s\), but .i is 1"),
        (PLA, ".i 4\n.o 2\n11 1\n00 1", r"line 3: 2 input\(s\), but .i is 4"),
        (PLA, ".i 32\n.o 1000000", "limit at 32 inputs is 256"),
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
        ("0110".encode("utf-16"), "UTF-16"),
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
        "a,b,out\n1,X,1\n0,0,0\n",
        "a,b,,out\n1,-,,1\n0,0,,0\n",
        "a,b,out,Notes\n1,1,1,both\n0,0,0,\n1,0,1,a alone\n",
        ",a,b,out\n0,1,1,1\n1,0,0,0\n2,1,0,1\n",
        "Row,a,b,out\n3,1,1,1\n0,0,0,0\n2,1,0,1\n",
        "a,b,out,minterm\n1,1,1,m3\n0,0,0,m0\n1,0,1,m2\n",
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
        ("a,b,sum,carry\n0,0,0,0\n0,1,1,0\n1,0,1,-\n1,1,-,1\n", None, ["011-", "00-1"]),
        ("a,b,|,p,q\n0,0,|,0,1\n1,0,|,1,1\n", None, ["0-1-", "1-1-"]),
        ("a,b,c,f\n0,0,0,1\n1,1,1,0\n", None, ["1------0"]),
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
        ("out,a,b\n0,0,0\n1,0,1\n1,1,0\n0,1,1\n", "unclear which columns"),
        ("c,s,a,b\n0,0,0,0\n0,1,0,1\n0,1,1,0\n1,0,1,1\n", "unclear which columns"),
        ("a,b,c,out\n0,0,0,0\n0,1,1,0\n1,0,1,0\n1,1,0,1\n", "unclear which columns"),
        ("y,a,b\n0,0,0\n1,0,1\n1,1,0\n0,1,1\n", "unclear which columns"),
        ("a,b,g,f\n0,0,0,1\n0,1,1,0\n1,0,1,1\n", "unclear which columns"),
        ("a,b,s,c\n0,0,0,0\n0,1,1,0\n1,0,1,0\n1,0,0,1\n", "unclear which columns"),
        (CSV.replace("1,1,1", "2,2,1"), "line 2: '2' in column 'a'"),
        (CSV.replace("1,1,1", "l1,I,1"), "line 2: 'l1' in column 'a'"),
        ("a,b,p,q,r\n0,0,#N/A,#N/A,#N/A\n0,1,1,0,0\n1,0,1,1,1\n", "line 2: '#N/A'"),
        ("in,out\n00,0\n01,1\n10,1\n", "line 4: '10' .* one to a cell"),
        ("a,b,s,c\n,0,0,0\n0,1,1,0\n1,0,1,0\n1,1,0,1\n", "line 2: '' in column 'a'"),
        ("0\n1\n", "line 1: a row needs at least one input and one output"),
        ("0," * 33 + "0\n" + "0," * 32 + "1,1\n", "line 1: 33 inputs"),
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
