"""An error that says what to do is right: doing so gives the function that was meant."""

import json
import re
from ast import literal_eval

import numpy as np
import pytest

from pylann import PylannError, boolean
from pylann.boolean import TruthTable, files

ONES = "a,b,c,f\n0,1,1,1\n1,0,1,1\n1,1,0,1\n1,1,1,1\n"
ZEROS = "a,b,c,f\n0,0,0,0\n0,0,1,0\n0,1,0,0\n1,0,0,0\n"
BLANKS = ONES + ZEROS[8:].replace(",0\n", ",\n")
ROWS = "000 0\n001 0\n010 0\n011 1\n100 0\n101 1\n110 1\n111 1\n"
ADDER = "a,b,sum,carry\n0,0,0,0\n0,1,1,0\n1,0,1,0\n1,1,0,1\n"
GATED = "en,a,b,not,y\n0,x,x,1,0\n1,0,x,1,0\n1,1,0,1,0\n1,1,1,0,1\n"
WORDY = "a,b,f,why\n0,0,0,none\n0,1,1,one\n1,0,1,one\n1,1,0,both\n"
XOR = ".i 2\n.o 1\n01 1\n10 1\n"
MAJORITY, HALF_ADDER = ["00010111"], ["0110", "0001"]
QUICK = ("--epochs", 2, "--repeats", 1, "-a", 2)

# A file, its options and the advice; then the options or text that follow it, and the tables.
CASES = [
    ("t.csv", ONES, {}, "--unknown 0 .* unknown=0", {"unknown": 0}, MAJORITY),
    ("t.csv", BLANKS, {}, "--unknown 0", {"unknown": 0}, MAJORITY),
    ("t.csv", ZEROS, {}, r"\(or 1", {"unknown": 1}, MAJORITY),
    ("t.csv", ONES, {}, "or dont-care", {"unknown": "dont-care"}, ["---1-111"]),
    (
        "t.csv",
        "a,b,sum,carry\n0,1,1,\n1,0,1,\n1,1,,1\n",
        {},
        "--outputs .* --unknown 0",
        {"outputs": 2, "unknown": 0},
        HALF_ADDER,
    ),
    ("t.csv", GATED, {}, "how many .* --outputs", {"outputs": 2}, ["11111110", "00000001"]),
    ("t.csv", GATED, {}, "their names", {"outputs": "not,y"}, ["11111110", "00000001"]),
    ("t.csv", "and,a,b\n0,0,0\n0,0,1\n0,1,0\n1,1,1\n", {}, "names", {"outputs": "and"}, ["0001"]),
    ("t.csv", ADDER, {"outputs": "sum"}, "output too", {"outputs": "sum,carry"}, HALF_ADDER),
    ("t.csv", ADDER, {"outputs": "sum"}, "their number", {"outputs": 1}, ["0--0-01-"]),
    ("t.csv", ADDER, {"outputs": "s,c"}, "'sum', 'carry'", {"outputs": "sum,carry"}, HALF_ADDER),
    ("t.csv", ADDER[14:], {"outputs": "f"}, "give the number", {"outputs": 2}, HALF_ADDER),
    ("t.csv", "00 00\n01 10\n10 10\n11 01", {"outputs": 1}, "bits", {"outputs": 2}, HALF_ADDER),
    ("t.csv", WORDY, {}, "name it notes", WORDY.replace("why", "notes"), ["0110"]),
    ("t.csv", "a,f\n0,1\n,0\n", {}, "write 0, 1 or -", "a,f\n0,1\n1,0\n", ["10"]),
    ("t.csv", "a,f\n0,0\n1,-1\n", {}, "write 0 or -", "a,f\n0,0\n1,-\n", ["0-"]),
    ("t.txt", ROWS, {}, "--format .* format=", {"format": "csv"}, MAJORITY),
    ("t.truth", ROWS, {}, "give the format csv", {"format": "csv"}, MAJORITY),
    ("t.truth", ROWS.replace(" ", ""), {}, "give the format csv", {"format": "csv"}, MAJORITY),
    ("t.pla", ROWS, {}, "give the format csv", {"format": "csv"}, MAJORITY),
    ("t.pla", XOR[5:], {}, "add it", XOR, ["0110"]),
    ("t.pla", XOR.replace("10 1", ".e\n10 1"), {}, "remove this line", XOR, ["0110"]),
    ("t.truth", "01 10\n10 00\n", {}, "remove its spaces", "0110\n1000\n", HALF_ADDER),
    (
        "t.truth",
        "0001\n0110\n1000\n1110\n",
        {},
        "hexadecimal with 0x",
        "0x1\n0x6\n0x8\n0xe\n",
        ["1000", "0110", "0001", "0111"],
    ),
    ("t.truth", "e8", {}, "start the line with 0x", "0xe8", MAJORITY),
    ("t.truth", "e8", {}, "give the format hex", {"format": "hex"}, MAJORITY),
    ("t.truth", "0\n0\n0\n1\n", {}, "on one line, with row 0 last", "1000", ["0001"]),
]


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


def table_of(rows):
    return TruthTable(rows.replace("-", "0"), care=[row != "-" for row in rows])


@pytest.mark.parametrize(("name", "text", "options", "advice", "remedy", "expected"), CASES)
def test_advice_about_a_file_works(cli, tmp_path, name, text, options, advice, remedy, expected):
    path = tmp_path / name
    path.write_text(text)
    with pytest.raises(PylannError, match=advice):
        boolean.read(path, **options)
    for command in "boolean", "sweep":
        assert re.search(advice, cli(command, path, *flags(options)).stderr)

    if isinstance(remedy, str):
        path.write_text(remedy)
    else:
        options = remedy
    tables = list(map(table_of, expected))
    assert boolean.read(path, **options) == tables
    found = json.loads(cli("boolean", path, *flags(options), "--json").stdout)
    totals = np.array([output["total"] for output in found], float)
    assert totals == pytest.approx(boolean.complexity(tables).total, nan_ok=True)
    if tables[0].inputs > 1:
        swept = json.loads(cli("sweep", path, *flags(options), *QUICK, "--json").stdout)
        assert swept["inputs"] == tables[0].inputs
        assert swept["unknown_rows"] == [rows.count("-") for rows in expected]


def test_advice_about_a_csv_file_works_beside_other_formats(cli, tmp_path):
    (tmp_path / "t.csv").write_text(ONES)
    (tmp_path / "t.truth").write_text("# parity\n10010110")
    paths = tmp_path / "t.csv", tmp_path / "t.truth"
    assert "--unknown 0" in cli("sweep", *paths, *QUICK).stderr
    result = cli("sweep", *paths, *QUICK, "--unknown", 0, "--outputs", 1)
    assert result.exit_code == 0
    assert "t.truth: line 1 left out as comments" in result.stdout


def test_read_each_reads_what_is_too_large_for_read(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ROWS", 4)
    (tmp_path / "t.csv").write_text(ADDER)
    with pytest.raises(PylannError, match="read_each"):
        boolean.read(tmp_path / "t.csv")
    assert list(boolean.read_each(tmp_path / "t.csv")) == list(map(TruthTable, HALF_ADDER))


def xor(x):
    return x[:, 0] ^ x[:, 1]


@pytest.mark.parametrize("use", [TruthTable.from_function, boolean.estimate])
def test_advice_about_a_function_of_several_arguments_works(use):
    with pytest.raises(PylannError, match=r"one argument.*lambda x: x\[:, 0\] & x\[:, 1\]"):
        use(lambda a, b: a & b, 2)
    assert TruthTable.from_function(lambda x: x[:, 0] & x[:, 1], 2) == TruthTable("0001")


def test_advice_about_values_works(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame({"xor": [0, 1, 1, 0], "and": [0, 0, 0, 1]})
    column, partial = np.array([[0], [1], [1], [0]]), TruthTable("0110", care="1110")
    (tmp_path / "t.pla").write_text(XOR)
    for mistake, advice, remedy in [
        (6, "from_int", TruthTable.from_int(6, inputs=2)),
        ("011-", "care=", partial),
        (str(tmp_path / "t.pla"), "boolean.read", boolean.read(tmp_path / "t.pla")),
        (tmp_path / "t.pla", "boolean.read", boolean.read(tmp_path / "t.pla")),
        (xor, "from_function", TruthTable.from_function(xor, 2)),
        (column, "array.T", column.T),
        (frame, "output column", frame["xor"]),
        (frame, r"to_numpy\(\)\.T", frame.to_numpy().T),
        (frame.T.add_prefix("row"), "if each row", frame.T.to_numpy()),
    ]:
        with pytest.raises(PylannError, match=advice):
            boolean.complexity(mistake)
        assert np.ravel(boolean.complexity(remedy).c1)[0] == 1


def test_advice_about_a_data_frame_works_in_a_sweep():
    frame = pytest.importorskip("pandas").DataFrame({"xor": [0, 1, 1, 0], "and": [0, 0, 0, 1]})
    with pytest.raises(PylannError, match=r"frame\.to_numpy\(\)\.T"):
        boolean.sweep(frame)
    result = boolean.sweep(frame.to_numpy().T, [2], epochs=2, repeats=1)
    assert (result.inputs, result.generalization.shape) == (2, (1, 2, 1))


def test_both_readings_of_ambiguous_architectures_work():
    with pytest.raises(PylannError, match="ambiguous") as refusal:
        boolean.sweep("01101001", (4, 2))
    deep, shallow = map(literal_eval, re.findall(r"\[.*?\]", str(refusal.value)))
    assert boolean.sweep("01101001", deep, epochs=2).architectures == ((4, 2),)
    assert boolean.sweep("01101001", shallow, epochs=2).architectures == ((4,), (2,))


@pytest.mark.parametrize(
    ("mistake", "advice", "remedy"),
    [
        (("-a", "wide"), "as 50 or 250-10", ("-a", 50, "-a", "250-10")),
        (("--split", "half"), "three shares with commas", ("--split", "0.5,0.25,0.25")),
        (("--split", "50,25,25"), "add up to 1", ("--split", "0.5,0.25,0.25")),
    ],
)
def test_advice_about_a_sweeps_options_works(cli, mistake, advice, remedy):
    assert advice in cli("sweep", "--symmetric", 2, *QUICK, *mistake).stderr
    assert cli("sweep", "--symmetric", 2, *QUICK, *remedy).exit_code == 0


@pytest.mark.parametrize("setting", [("--seed", 3), ("--rate", 0.5), ("--initial-scale", 2.0)])
def test_a_store_takes_the_setting_that_it_names_or_another_store_does(cli, tmp_path, setting):
    sweep = "sweep", "--symmetric", 2, *QUICK, "--store"
    cli(*sweep, tmp_path / "a", *setting)
    name, value = re.search(r"made with (\w+) (\S+),", cli(*sweep, tmp_path / "a").stderr).groups()
    assert cli(*sweep, tmp_path / "a", f"--{name.replace('_', '-')}", value).exit_code == 0
    assert cli(*sweep, tmp_path / "b").exit_code == 0


def test_files_of_different_sizes_may_be_swept_each_by_itself(cli, tmp_path):
    paths = tmp_path / "two.truth", tmp_path / "three.truth"
    for path, text in zip(paths, ["0110", "11101000"], strict=True):
        path.write_text(text)
    assert "each size by itself" in cli("sweep", *paths, *QUICK).stderr
    assert [cli("sweep", path, *QUICK).stderr for path in paths] == ["", ""]
