"""Every line of a table is used, noted as left out, or a reason to refuse."""

import json
import re
import tempfile
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import qmc

import pylann
from pylann import PylannError
from pylann.data.files import DataFile, open_array
from pylann.data.text import open_text
from pylann.frames import frame_rows

X = np.random.default_rng(0).normal(20, 3, (30, 2)).round(2)
RUNS = "run,u,v\n" + "".join(f"{i},{u},{v}\n" for i, (u, v) in enumerate(X, 1))
FRAME = pd.DataFrame(X, columns=["u", "v"])
PLAIN = "".join(f"{u},{v}\n" for u, v in X)


def row(label, values):
    return f"{label},{values[0]:.2f},{values[1]:.2f}\n"


@pytest.fixture
def read(tmp_path):
    def opened(text, columns="", inputs=2, names=None, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        file = DataFile(str(tmp_path / "t.csv"), None, columns.split(), **options)
        with open_array(file, inputs, names, 2**20) as found:
            return found

    return opened


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["°C\n1\n", "€;£\n1;2\n", "1,2\n" * 40_000 + "Größe\n"], ids=len)
def test_text_is_decoded_wherever_its_first_special_letter_is(tmp_path, encoding, text):
    (tmp_path / "t").write_bytes(text.encode(encoding))
    with open_text(tmp_path / "t") as file:
        assert file.read() == text


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (RUNS + row("Yhteensä", X.sum(0)), "line 32 left out as a summary: 'Yhteensä"),
        (RUNS + row("", X.sum(0)) + "# end\n", "line 32 left out as a summary"),
        (RUNS + row("Moyenne", X.mean(0)) + row("Écart", X.std(0)), "lines 32 to 33 .* summary"),
        (RUNS + row("Σ", X.sum(0)) + row("Ø", X.mean(0)), "lines 32 to 33 .* summary"),
        (RUNS + row("Summa", [X[:, 0].sum(), X[:, 1].mean()]), "summary"),
        ("u,v\n" + PLAIN + row("", X.sum(0))[1:], "summary"),
        ("u,v\n" + PLAIN + f"Totale,{X[:, 1].sum():.2f}\n", "summary"),
        (RUNS + "\nConfidential,,\n", "line 33 left out as a footer"),
        (RUNS + "Source: the lab\n", "line 32 left out as a footer"),
        ("Probes:,u,v\nu,v,run\n" + PLAIN.replace("\n", ",7\n"), "line 1 left out as a title"),
        ("% Model: a, b\n% u  v\n" + PLAIN.replace(",", "  "), "line 1 left out as comments"),
        ("% u v\n" + "".join(f"{u} {v}\n" for u, v in X), ""),
        ("% fat,u,v\n" + RUNS[8:], "columns left out: % fat"),
        ("|u|v|\n|:--|--:|\n" + "".join(f"|{u}|{v}|\n" for u, v in X), "line 2 .* a rule"),
        ("u | v\n--- | ---\n" + PLAIN.replace(",", " | "), "line 2 .* a rule"),
        ("u,v\n,\n" + PLAIN, "1 empty line.* from line 2"),
        ("u,v\nm³/h,°C\n" + PLAIN, "line 2 left out as units"),
        ("u,v\n[furlongs],[]\n" + PLAIN, "line 2 left out as units"),
        (
            "u,v,later,more,most\n" + PLAIN.replace("\n", ",1,2,3\n").replace(",1,2,3", ",,,", 9),
            "columns left out: later, more, most",
        ),
        ('"u" "v"\n' + "".join(f'"r{u}" {u} {v}\n' for u, v in X), "left out: the index"),
        ("u,v\n" + "".join(f'"{u}","{v}"\n' for u, v in X).replace(".", ","), "decimal commas"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_is_no_data_is_left_out_and_noted(read, text, note):
    found = read(text, "u v")
    assert found.array.tolist() == X.tolist()
    assert re.search(note, "\n".join(found.notes))


@pytest.mark.parametrize("bad", ["", "?", "-", "oops", "#DIV/0!", "NA", "out of range"])
@pytest.mark.parametrize("place", [0, 1, 15, 30])
@pytest.mark.parametrize("form", ["Mon,{0},{0}", "7,{0},{0}", "7,{0},1.5", "7,1.5,{0}", "Mon,{0},"])
def test_a_damaged_row_never_vanishes(read, bad, place, form):
    rows = RUNS.splitlines()[1:]
    rows.insert(place, form.format(bad))
    for columns in "u v", "1:3":
        with pytest.raises(PylannError, match=f"line {place + 2}:"):
            read("\n".join(["run,u,v", *rows]), columns)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RUNS + row("Mediaan", np.median(X, 0)), "line 32: .* labelled unlike"),
        (RUNS + row("Lo", X.min(0)) + row("Hi", X.max(0)) + row("Avg", X.mean(0)), "line 32"),
        ("run,u,v\na,1,1\nb,2,2\nTotal,3,3\n", "line 4"),
        ("u,v\n" + PLAIN + row("", X.mean(0))[1:] + "3.1,2.9\n", "line 32: .* is the mean"),
        (pd.concat([FRAME, FRAME.describe()]).to_csv(), "line 3[23]"),
        ("400.5,410.5\n" + PLAIN, "--header or --no-header"),
        ("ERR,ERR\n" + PLAIN, "--header or --no-header"),
        (RUNS + RUNS, "line 32"),
        ("1,2,3\n" + RUNS, "line 1: .* above the header"),
        ("u,v\n" + RUNS[8:], "line 1: .* does not fit the 3"),
        ('run,u,v\n"a,1,2\n"b,3,4\nc,5,6\n', "line 2: a quote is not closed"),
        ("u,v,\n" + "1,2,\n" * 300 + "1,2,3\n" + "1,2,\n" * 30, "line 302: 3 cell"),
        ("u;v\n" + "0;0\n" * 70_000 + "1.000;5\n" + "0;0\n" * 30, "line 70002: .* thousands"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_doubtful_line_is_refused(read, text, message):
    with pytest.raises(PylannError, match=message):
        read(text, "u v")


@pytest.mark.parametrize("place", [0, 5, 29])
@pytest.mark.parametrize("header", [True, False])
def test_a_missing_value_in_a_single_column_is_no_empty_line(read, place, header):
    text = FRAME.u.mask(FRAME.index == place).to_csv(index=False, header=header)
    with pytest.raises(PylannError, match=f"line {place + 1 + header}: .* is empty"):
        read(text, inputs=1)


FINE = np.random.default_rng(1).normal(5, 2, (60, 3)).round(4)


def lines(x, labels=None):
    texts = [",".join(f"{value:.10g}" for value in values) + "\n" for values in x]
    return "".join(map("{},{}".format, labels, texts) if labels else texts)


@pytest.mark.parametrize("on_top", [False, True])
@pytest.mark.parametrize("statistic", [np.mean, np.median, np.std, np.var, np.min, np.max])
def test_a_statistic_without_a_label_is_refused_at_either_end(read, statistic, on_top):
    x = np.insert(FINE, 0 if on_top else 60, statistic(FINE, 0).round(4), 0)
    with pytest.raises(PylannError, match=f"line {2 if on_top else 62}: .*--all-rows"):
        read("a,b,c\n" + lines(x), inputs=3)
    assert read("a,b,c\n" + lines(x), inputs=3, all_rows=True).array.tolist() == x.tolist()


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize(
    ("statistic", "groups"),
    [
        (np.sum, np.split(FINE, 2)),
        (np.mean, np.split(FINE, 3)),
        (np.sum, np.split(np.rint(10 * FINE), 20)),
        (np.sum, np.split(FINE, [1, 30])),
    ],
)
def test_subtotals_are_refused(read, statistic, groups, above):
    x = np.vstack([np.insert(g, 0 if above else len(g), statistic(g, 0), 0) for g in groups])
    with pytest.raises(PylannError, match=r"is the (sum|mean)"):
        read("a,b,c\n" + lines(np.r_[x, FINE[: 0 if above else 20]].round(4)), inputs=3)


def test_a_subtotal_far_down_is_named_by_its_line(read):
    x = np.random.default_rng(0).normal(5, 2, (20_000, 2)).round(3)
    with pytest.raises(PylannError, match=r"line 19002: .* is the sum"):
        read("u,v\n" + lines(np.insert(x, 19_000, x[:19_000].sum(0), 0)))


@pytest.mark.parametrize("place", [0, 60])
@pytest.mark.parametrize(("label", "statistic"), [("Höchstwert", np.max), ("Zentral", np.median)])
def test_a_label_of_its_own_gives_away_a_coarse_statistic(read, label, statistic, place):
    x, labels = np.rint(FINE), ["north", "south"] * 30
    labels.insert(place, label)
    with pytest.raises(PylannError, match=f"line {place + 2}: '{label}"):
        read("g,a,b,c\n" + lines(np.insert(x, place, statistic(x, 0), 0), labels), "1:", 3)
    assert len(read("g,a,b,c\n" + lines(np.r_[x, [[3, 6, 4]]], labels), "1:", 3).array) == 61


TIMES = np.arange(200) / 8
ORDINARY = {
    "grid": np.stack(np.meshgrid(*[np.linspace(0.137, 7.437, 11)] * 3), -1).reshape(-1, 3),
    "two runs": np.c_[np.repeat([1, 2], 200), np.tile(TIMES, 2), np.tile(TIMES**2, 2)],
    "ramps": np.c_[TIMES, TIMES * 1.37, TIMES * 0.211],
    "simulation": np.c_[1 + TIMES / 26, 2 + np.sin(TIMES / 3) / 3, 5 * np.exp(-TIMES / 9)],
    "Sobol": qmc.Sobol(4, scramble=False).random(64) * [13, 7, 21, 11] + [2, 4, 6, 8],
    "hypercube": np.argsort(FINE, axis=0),
    "one-hot": np.eye(4)[np.arange(50) ** 2 % 7 % 4],
    "centre point": [*product([20.15, 24.35], [1.125, 1.375], [70.3, 80.9]), (22.25, 1.25, 75.6)],
}


@pytest.mark.parametrize("name", ORDINARY)
def test_regular_data_is_taken_for_no_summary_header_or_counter(read, name):
    x = np.array(ORDINARY[name], float)
    np.testing.assert_allclose(read(lines(x), inputs=x.shape[1]).array, x, 1e-9)


@pytest.mark.parametrize(
    ("first", "x"),
    [
        ("4000.5,3998.6,3996.7", FINE),
        ("6,5,4", FINE),
        ("1,2", FINE[:, :2] - 4),
        ("60,2", np.rint(FINE[:, :2])),
        ("60", FINE[:, :1] / 9),
        (",".join(str(400 + 2 * i) for i in range(12)), np.rint(100 * FINE).reshape(-1, 12)),
    ],
    ids=lambda value: value[:9] if isinstance(value, str) else "",
)
def test_a_first_line_of_numbers_unlike_the_rest_needs_the_users_word(read, first, x):
    with pytest.raises(PylannError, match="--header or --no-header"):
        read(f"{first}\n{lines(x)}", inputs=x.shape[1])
    np.testing.assert_allclose(read(f"{first}\n{lines(x)}", "", x.shape[1], header=True).array, x)


@pytest.mark.parametrize(
    "counter",
    [range(892, 952), np.delete(np.arange(61), 17), np.argsort(FINE[:, 2]), range(1, 4)],
    ids=["from 892", "with a gap", "shuffled", "short"],
)
@pytest.mark.parametrize("place", [0, 2])
def test_a_row_counter_is_an_input_only_if_asked_for(read, counter, place):
    x = np.insert(FINE[: len(counter), :2], place, counter, 1)
    with pytest.raises(PylannError, match=f"column '{'abc'[place]}' counts the rows"):
        read("a,b,c\n" + lines(x), inputs=3)
    assert read("a,b,c\n" + lines(x), "0:3", 3).array.tolist() == x.tolist()


def test_names_are_matched_wherever_rows_are_given():
    network = pylann.Network([[[0.1, -0.2]], [[3.0]]], [[2.0], None], "tanh")
    for names in ["u", "v"], [450, 550], [1, 0]:
        frame = FRAME.set_axis(names, axis=1)
        lann, other = pylann.build(network, frame), frame.iloc[:, ::-1]
        for function in lann, lann.network, lann.to_relu():
            np.testing.assert_allclose(function(other), function(X))
            np.testing.assert_allclose(function(other.iloc[3]), function(X[3]))
        for data in other, [row for _, row in other.iterrows()]:
            assert lann.error_on(data) == pytest.approx(lann.error)


def test_a_last_row_that_is_a_sum_or_mean_by_chance_is_data(read):
    assert len(read("u\n1\n2\n3\n6\n", inputs=1).array) == 4
    assert len(read("u,v\n0,0\n.25,.125\n.50,.250\n.75,.375\n").array) == 4
    assert len(read("u,v\n-1,-1\n-1,1\n1,-1\n1,1\n0,0\n").array) == 5


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("u;v\n" + "0;0\n" * 70_000 + "1,5;2\n" * 20, [1.5, 2]),
        ("u;v\n1,450;2,5\n", [1.45, 2.5]),
        ("u;v\n1.450;2.5\n", [1.45, 2.5]),
        ("u;v\n1.450,5;1 234\n", [1450.5, 1234]),
        ('u,v\n"1,450.5",1.450\n', [1450.5, 1.45]),
    ],
    ids=lambda value: str(value[-20:]),
)
def test_other_numbers_show_the_decimal_mark(read, text, last):
    assert read(text).array[-1].tolist() == last


def test_columns_are_matched_by_name(read):
    text = "V,note,U\n1,a,2\n"
    frame = pd.DataFrame({"V": [1], "note": ["a"], "U": [2]})
    for found in (
        read(text, names=["u", "v"]),
        read(text, "V U", names=["u", "v"]),
        read(text, "0 1", names=["u", "v"], held_out=True),
        frame_rows(frame, 2, ["u", "v"]),
        frame_rows(frame.to_records(index=False), 2, ["u", "v"]),
    ):
        assert (found.array.tolist(), found.columns) == ([[2, 1]], ("U", "V"))
        assert found.notes == ("columns left out: note",)


def test_other_names_need_the_users_word(read):
    assert "taken for the inputs a, b" in read(RUNS, "v u", names=["a", "b"]).notes[0]
    with pytest.raises(PylannError, match="no column is called 'a'"):
        read(RUNS, "v u", names=["a", "b"], held_out=True)
    with pytest.raises(PylannError, match="put 'u' in place 1"):
        read(RUNS, "v u", names=["u", "b"])
    assert read(RUNS, "u v", names=["u", "b"]).columns == ("u", "v")


def test_data_without_names_is_taken_in_its_order(read):
    for found in (
        read(PLAIN, names=["b", "a"]),
        read(pd.DataFrame(X).to_csv(), names=["b", "a"]),
        frame_rows(pd.DataFrame(X), 2, ["b", "a"]),
    ):
        assert (found.array.tolist(), found.columns) == (X.tolist(), None)


@pytest.mark.parametrize(
    "name", ["Label", "sample_id", "Unnamed: 0.1", "y", "target", "ClassLabel", "No."]
)
def test_a_label_is_an_input_only_if_asked_for(read, name):
    frame = pd.DataFrame(X, columns=["u", name])
    with pytest.raises(PylannError, match="--columns 0:2"):
        read(frame.to_csv(index=False))
    with pytest.raises(PylannError, match="to_numpy"):
        frame_rows(frame, 2, None)
    assert frame_rows(frame, 2, ["u", name]).array.tolist() == X.tolist()
    assert read("x,y\n" + PLAIN).columns == ("x", "y")


COUNTED = np.c_[np.arange(30), X[:, 0]]
CENTRED = np.r_[X, X.mean(0, keepdims=True).round(2)]


@pytest.mark.parametrize(
    ("text", "advice", "rows"),
    [
        ("u,label\n" + PLAIN, "--columns 0:2", X),
        ("".join(f"{i:g},{u}\n" for i, u in COUNTED), "--columns 0:2", COUNTED),
        (RUNS, "--columns 1:", X),
        ("0,1\n" + PLAIN, "--header", X),
        ("0,1\n" + PLAIN, "--no-header", np.r_[[[0, 1]], X]),
        ("u;v\n1.450;2\n980;1\n", "--decimal point", [[1.45, 2], [980, 1]]),
        ("u;v\n1.450;2\n980;1\n", "--decimal comma", [[1450, 2], [980, 1]]),
        ("u\tv\n1,450\t2.5\n980\t1\n", "--decimal point", [[1450, 2.5], [980, 1]]),
        ("u\n1,5\n2,25\n", "--decimal comma", [[1.5], [2.25]]),
        ("u,v\n" + "".join(f"{u},{v}\n" for u, v in CENTRED), "--all-rows", CENTRED),
    ],
    ids=lambda value: value[:15] if isinstance(value, str) else "",
)
def test_following_an_errors_advice_works(cli, tmp_path, text, advice, rows):
    rows = np.array(rows, float)
    weights = np.random.default_rng(0).normal(size=(4, rows.shape[1])) / abs(rows).max(0)
    network = pylann.Network([weights, np.ones((1, 4))], [None, None], "tanh")
    network.to_onnx(model := tmp_path / "m.onnx")
    (path := tmp_path / "t.csv").write_text(text)
    np.save(tmp_path / "x.npy", rows)
    assert advice in " ".join(cli("measure", model, path).stderr.split())
    measure = ("measure", "--relative", "--json", model)
    followed = json.loads(cli(*measure, path, *advice.split()).stdout)
    right = json.loads(cli(*measure, tmp_path / "x.npy").stdout)
    assert (followed["rows"], followed["error"]) == (right["rows"], right["error"])
    with pytest.raises(PylannError, match=r"in Python, .*an array"):
        pylann.build(network, path)
    assert pylann.build(network, rows, relative=True).rows == len(rows)


@pytest.mark.parametrize(
    ("text", "columns", "advice", "mended", "chosen"),
    [
        ("Run 7, May\nu,v\n", "", "Delete the line", "u,v\n", ""),
        ("Run 7, May\nu,v\n", "", "by name with --columns", "Run 7, May\nu,v\n", "u v"),
        ("u,v\nells,stones\n", "u v", "in brackets", "u,v\n[ells],[stones]\n", "u v"),
        ("u,U\n", "U_ u", "give a position", "u,U\n", "0 1"),
        ("u,v,w\n", "u v", "one name", "u,v\n", "u v"),
    ],
)
def test_mending_a_header_as_advised_works(read, text, columns, advice, mended, chosen):
    with pytest.raises(PylannError, match=advice):
        read(text + PLAIN, columns)
    assert read(mended + PLAIN, chosen).array.tolist() == X.tolist()


def test_a_temporary_folder_that_fails_is_named(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text(PLAIN)
    file = DataFile(str(tmp_path / "t.csv"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(PylannError, match=r"gone .*set TMPDIR"), open_array(file, 2, None, 64):
        pass
    with open_array(file, 2, None, 2**20) as found:
        assert found.array.tolist() == X.tolist()


@settings(max_examples=150)
@given(st.data())
def test_a_table_is_read_exactly_however_it_was_saved(read, monkeypatch, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    monkeypatch.setattr("pylann.data.tables.numbers._BLOCK_CHARACTERS", pick(40, 2**18))
    random = np.random.default_rng(data.draw(st.integers(0, 1000)))
    values = random.normal(pick(0, 5000), 100, (pick(1, 5, 40), pick(1, 2, 4))).round(4)
    names = ["Größe", "b", "c", "d"][: values.shape[1]]
    separator, mark, quote = pick(*",;\t|"), pick(*".,"), pick("", '"')
    quote = '"' if separator == mark else quote
    rows = [
        [f"day {i}", *(f"{v:.4f}".replace(".", mark) for v in row), pick("", "ok", "3")]
        for i, row in enumerate(values)
    ]
    rows[0][-1] = "ok"  # A first word below nothing but numbers may label a summary.
    damaged = pick(None, None, 0, len(rows) // 2, len(rows) - 1)
    if damaged is not None:
        rows[damaged][pick(*range(1, 1 + len(names)))] = pick("", "?", "bad", "1x")
    if len(rows) > 5 and pick(False, True):
        rows.append(["Suma", *(f"{v:.4f}".replace(".", mark) for v in values.sum(0)), ""])
    lines = [
        separator.join(quote + c + quote for c in r) for r in [["when", *names, "note"], *rows]
    ]
    lines.insert(data.draw(st.integers(0, len(lines))), pick("", "# a remark", separator * 2))
    lines = [*pick([], ["A title"], ["A title", ""]), *lines, *pick([], ["", "The end"])]
    text = pick("\n", "\r\n").join(lines)
    options = {"inputs": len(names), "encoding": pick("utf-8", "utf-16", "cp1252")}
    options |= pick({"names": names}, {"columns": f"1:{1 + len(names)}"})
    if damaged is None:
        assert read(text, **options).array.tolist() == values.tolist()
    else:
        with pytest.raises(PylannError):
            read(text, **options)


def test_following_the_advice_on_names_works(tmp_path):
    network = pylann.Network([[[0.1, -0.2]], [[3.0]]], [[2.0], None], "tanh")
    lann, renamed = pylann.build(network, FRAME), FRAME.set_axis(["a", "b"], axis=1)
    renamed.to_csv(tmp_path / "t.csv", index=False)
    for data in renamed, tmp_path / "t.csv":
        with pytest.raises(PylannError, match=r"rename them, .*passing an array"):
            lann.error_on(data)
    FRAME[["v", "u"]].to_csv(tmp_path / "t.csv")
    for data in renamed.to_numpy(), tmp_path / "t.csv":
        assert lann.error_on(data) == pytest.approx(lann.error)
