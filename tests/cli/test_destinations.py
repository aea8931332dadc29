"""An output replaces an earlier result of its kind, and no other file."""

import os
from pathlib import Path

import numpy as np
import pytest

import pylann
from pylann import PylannError, boolean
from pylann.files import write_study_table
from pylann.plot.canvas import panels, save_figure
from tests.networks import random_network, random_rows

onnx = pytest.importorskip("onnx")
pytest.importorskip("matplotlib")

NETWORK, X = random_network((2, 5, 2)), random_rows(100, 2)
MEASURE = "measure m.onnx --box -2:2 --rows 100 --tolerance 0.2"
SWEEP = "sweep --symmetric 3 -a 2 --epochs 2 --repeats 1"
OUTPUTS = [
    (f"{MEASURE} --save", ".npz"),
    (f"{MEASURE} --csv", ".csv"),
    (f"{MEASURE} --plot", ".png"),
    (f"{MEASURE} --export", ".onnx"),
    (f"{MEASURE} --export", ".csv"),
    (f"{SWEEP} --csv", ".csv"),
    (f"{SWEEP} --plot", ".svg"),
    (f"{SWEEP} --store", ".sqlite"),
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    NETWORK.to_onnx("m.onnx")


def small_sweep(store):
    return boolean.sweep(boolean.symmetric_functions(3), [2], repeats=1, epochs=2, store=store)


def assert_refused(cli, words, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run = cli(*words.split())
    assert (run.exit_code, run.stdout) == (1, "")
    assert message in run.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(("words", "suffix"), OUTPUTS)
def test_no_option_writes_over_a_model_data_or_a_store(cli, words, suffix):
    random_network((2, 3, 1), "relu").to_onnx("relu.onnx")
    np.savez("train.npz", header=X)
    Path("truth.csv").write_text("a,b,f\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    small_sweep("runs.db")
    for name in ["relu.onnx", "train.npz", "truth.csv"] + ["runs.db"] * (suffix != ".sqlite"):
        for make in (os.symlink, os.link):
            make(name, f"out{suffix}")
            assert_refused(cli, f"{words} out{suffix}", f"out{suffix}")
            os.remove(f"out{suffix}")


@pytest.mark.parametrize(
    ("words", "suffix"), [*OUTPUTS, (f"{SWEEP} --plot", ".pdf"), (f"{SWEEP} --plot", ".jpg")]
)
def test_an_empty_file_and_an_earlier_result_are_replaced(cli, words, suffix):
    Path(f"out{suffix}").touch()
    assert [cli(*words.split(), f"out{suffix}").exit_code for _ in range(2)] == [0, 0]


def test_a_result_of_another_kind_stays(cli):
    cli(*MEASURE.split(), "--save", "kept")
    assert_refused(cli, f"{MEASURE} --csv kept", "not an earlier result of this kind")


TABLES = [f"{MEASURE} --csv", f"{MEASURE} --summary", f"{MEASURE} --export", f"{SWEEP} --csv"]


@pytest.mark.parametrize("earlier", TABLES)
def test_a_table_replaces_only_its_own_kind(cli, earlier):
    assert [cli(*earlier.split(), "t.csv").exit_code for _ in range(2)] == [0, 0]
    for later in sorted(set(TABLES) - {earlier}):
        assert_refused(cli, f"{later} t.csv", "not an earlier result of this kind")


def test_a_result_stays_while_it_is_an_input(cli):
    cli(*MEASURE.split(), "--export", "g.onnx")
    os.link("g.onnx", "same.onnx")
    assert_refused(cli, "measure g.onnx --box 0:1 --export same.onnx", "would replace an input")


def test_a_models_external_data_stays(cli):
    model = onnx.load("m.onnx")
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    assert_refused(cli, f"{MEASURE} --save m.data", "not an earlier result")


@pytest.mark.parametrize("ending", ["-journal", "-wal", "-shm"])
def test_a_stores_journal_is_no_place_for_a_file(cli, ending):
    assert_refused(cli, f"{SWEEP} --store runs --csv runs{ending}", "or another result")
    small_sweep("runs")
    for option in (f"{MEASURE} --csv", f"{SWEEP} --store"):
        assert_refused(cli, f"{option} runs{ending}", "is a journal of the sweep store")


def test_no_python_writer_replaces_a_store():
    result, lann = small_sweep("runs.png"), pylann.build(NETWORK, X, 0.2)
    before = Path("runs.png").read_bytes()
    figure, _ = panels(1, 1)
    writers = [lann.save, lann.to_csv, NETWORK.to_onnx, result.to_csv]
    for write in [*writers, lambda path: save_figure(figure, path)]:
        with pytest.raises(PylannError, match="is a sweep store"):
            write("runs.png")
    assert Path("runs.png").read_bytes() == before


def test_a_studys_table_replaces_only_itself():
    for seed in (0, 1):
        write_study_table("table.csv", ["seed", "network", "C"], [[seed, "a", 2]])
    with pytest.raises(PylannError, match="not an earlier result"):
        write_study_table("table.csv", ["seed", "data"], [])
    assert Path("table.csv").read_text() == "seed,network,C\n1,a,2\n"
