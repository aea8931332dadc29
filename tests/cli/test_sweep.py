import errno
import json
import socket

import pytest

from pylann import boolean

QUICK = ("--epochs", 10, "--repeats", 2, "-a", 3, "-a", "4-2")


def test_json_has_the_functions_results(cli):
    options = ("--rate", 1, "--momentum", 0.5, "--split", "0.6,0.2,0.2", "--initial-scale", 2)
    run = cli("sweep", "--symmetric", 4, *QUICK, *options, "--bipolar", "--seed", 7, "--json")
    found = json.loads(run.stdout)
    expected = boolean.sweep(
        boolean.symmetric_functions(4),
        [3, (4, 2)],
        epochs=10,
        repeats=2,
        rate=1,
        momentum=0.5,
        split=(0.6, 0.2, 0.2),
        initial_scale=2,
        bipolar=True,
        seed=7,
    )
    assert found["architectures"] == expected.by_architecture()
    assert found["levels"] == expected.by_level()


def test_a_table_a_plot_and_a_store_are_written(cli, tmp_path):
    pytest.importorskip("matplotlib")
    csv, picture, store = (tmp_path / name for name in ("runs.csv", "plot.png", "runs.sqlite"))
    outputs = ("--csv", csv, "--plot", picture, "--store", store)
    run = cli("sweep", "--quasi-random", 5, "--count", 2, *QUICK, *outputs)
    assert run.stdout.startswith("20 functions of 5 inputs")
    assert "Generalisation by level" in run.stdout
    assert len(csv.read_text().splitlines()) == 1 + 2 * 20 * 2
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert store.read_bytes().startswith(b"SQLite")


def test_files_are_swept_together(cli, tmp_path):
    (tmp_path / "a.truth").write_text("11101000\n10010110\n")
    (tmp_path / "b.pla").write_text(".i 3\n.o 1\n11- 1\n")
    run = cli("sweep", tmp_path / "a.truth", tmp_path / "b.pla", *QUICK)
    assert run.stdout.startswith("3 functions of 3 inputs")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give one of"),
        ("f.truth --symmetric 3", "give one of"),
        ("missing.pla", "No such file"),
        ("f.truth --csv f.truth", "would replace an input"),
        ("f.truth --csv out --store ./out", "would replace an input"),
        ("f.truth --csv nowhere/runs.csv", "its folder is missing"),
        ("f.truth --store f.truth", "would replace an input"),
        ("f.truth -a 5,10", "as 50 or 250-10"),
        ("f.truth --split half", "three shares"),
        ("--quasi-random 20 --count 1000", "at most 51"),
        ("f.truth --scheduler=", "needs an address"),
    ],
)
def test_a_mistake_is_one_line_and_touches_no_file(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.truth").write_text("11101000")
    run = cli("sweep", *words.split())
    assert run.exit_code != 0
    assert message in run.stderr
    assert len(run.stderr.splitlines()) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["11101000"]


def test_an_absent_scheduler_is_named(cli):
    dask = pytest.importorskip("dask")
    pytest.importorskip("distributed")
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        ours.bind(("127.0.0.1", 0))  # Held, but not listening.
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        run = cli("sweep", "--symmetric", 3, "--scheduler", address)
    assert f"no Dask scheduler answers at {address}" in run.stderr


def test_the_runs_are_written_though_the_output_is_a_closed_pipe(cli, tmp_path, monkeypatch):
    def closed_pipe(result):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    monkeypatch.setattr("pylann.cli.sweep._print_levels", closed_pipe)
    table = tmp_path / "runs.csv"
    cli("sweep", "--symmetric", "3", "-a", "2", "--epochs", "2", "--csv", str(table))
    assert len(table.read_text().splitlines()) == 1 + 16 * 5
