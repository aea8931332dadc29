import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from pylann import PylannError, boolean, kernels
from pylann.boolean.sweeps.store import open_store
from tests.boolean.sweeps.trials import (
    FUNCTIONS,
    CountingExecutor,
    assert_same,
    small_sweep,
    stored_runs,
    wait_until,
)

ROOT = Path(__file__).parents[3]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.sqlite"


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_a_store_gains_functions_repeats_and_architectures(store):
    functions = FUNCTIONS[[0, 1, 2, 1, 1]]
    small_sweep(FUNCTIONS[[1, 5, 1]], [4, 2], repeats=1, store=store)
    with CountingExecutor(1) as executor:
        grown = small_sweep(functions, store=store, executor=executor)
        assert executor.runs == 2 * 5 * 2 - 2
        assert_same(grown, small_sweep(functions))
        fewer = small_sweep(FUNCTIONS[1], repeats=1, store=store, executor=executor)
        assert executor.runs == 18
        assert_same(fewer, small_sweep(FUNCTIONS[1], repeats=1))


@pytest.mark.parametrize("inputs", [3, 5])
def test_a_table_is_not_taken_for_one_of_fewer_inputs(store, inputs):
    values = FUNCTIONS[1, : 2**inputs]
    wider = boolean.TruthTable(np.tile(values, 2), np.repeat([1, 0], len(values)))
    small_sweep(values, store=store)
    assert_same(small_sweep(wider, store=store), small_sweep(wider))


def test_a_sweep_writes_while_another_is_reading(store, monkeypatch):
    monkeypatch.setattr("pylann.boolean.sweeps.store._ROWS_AT_ONCE", 3)
    first = small_sweep(FUNCTIONS, [4], store=store)
    with open_store(store, first.settings) as reader:
        pages = reader.read((4,))
        count = len(next(pages).repeats)
        small_sweep(FUNCTIONS, [2], store=store)
        assert count + sum(len(page.repeats) for page in pages) == first.best_epoch.size
    assert stored_runs(store) == 2 * first.best_epoch.size


def test_a_csv_file_does_not_replace_a_store(store, cli):
    result = small_sweep(store=store)
    before = store.read_bytes()
    with pytest.raises(PylannError, match="is a sweep store"):
        result.to_csv(store)
    run = cli("sweep", "--symmetric", "3", "--csv", str(store))
    assert "is a sweep store" in run.stderr
    assert not run.stdout
    assert store.read_bytes() == before


def test_a_store_must_be_a_path():
    with pytest.raises(PylannError, match="path of a file"):
        small_sweep(store=True)


def test_each_run_records_its_back_end(store, backend):
    small_sweep(store=store, backend=backend)
    found = execute(store, "SELECT DISTINCT backend, instruction_set FROM runs")
    assert found == [(backend, kernels.select(backend).instruction_set)]


def test_an_undefined_complexity_comes_back_as_nan(store):
    table = boolean.TruthTable(FUNCTIONS[1], np.bitwise_count(np.arange(64)) % 2)
    first = small_sweep(table, store=store)
    assert np.isnan(first.learned_complexity).all()
    assert_same(first, small_sweep(table, store=store))
    assert first.by_level() == []


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"epochs": 11},
        {"rate": 0.1},
        {"momentum": 0},
        {"split": (0.6, 0.2, 0.2)},
        {"initial_scale": 1},
        {"bipolar": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_setting_is_refused_by_name(store, change):
    small_sweep(store=store)
    before = store.read_bytes()
    with pytest.raises(PylannError, match=f"was made with {next(iter(change))} "):
        small_sweep(store=store, **change)
    assert store.read_bytes() == before


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 2", "format version 2.*upgrade"),
        ("PRAGMA application_id = 0", "not a sweep store"),
        ("UPDATE runs SET mean_weights = '[1]'", "damaged"),
        ("UPDATE runs SET copy = -1", "damaged"),
        ("DROP TABLE runs", "cannot be used"),
    ],
)
def test_a_foreign_or_damaged_database_is_left_alone(store, statement, message):
    small_sweep(store=store)
    execute(store, statement)
    before = store.read_bytes()
    with pytest.raises(PylannError, match=message):
        small_sweep(store=store)
    assert store.read_bytes() == before


@pytest.mark.parametrize("text", ["x", "my,results\n" * 200])
def test_another_kind_of_file_is_left_alone(store, text):
    store.write_text(text)
    with pytest.raises(PylannError, match=r"runs\.sqlite"):
        small_sweep(store=store)
    assert store.read_text() == text


def test_a_store_of_format_1_opens_and_its_runs_still_repeat(store):
    shutil.copy(ROOT / "tests/fixtures/sweep-1.sqlite", store)
    with CountingExecutor(1) as executor:
        kept = small_sweep(store=store, executor=executor)
    assert executor.runs == 0
    np.testing.assert_allclose(kept.train_error, small_sweep().train_error, atol=1e-6)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_after_a_kill_the_same_call_does_only_what_is_left(store, ending):
    words = f"-m pylann sweep --symmetric 5 -a 300 --repeats 2 --threads 1 --store {store}"
    with subprocess.Popen([sys.executable, *words.split()], cwd=ROOT) as process:
        wait_until(lambda: stored_runs(store))
        process.send_signal(getattr(signal, ending))
    assert 0 < (done := stored_runs(store)) < 128
    functions = boolean.symmetric_functions(5)
    with CountingExecutor(1) as executor:
        resumed = boolean.sweep(functions, [300], repeats=2, store=store, executor=executor)
    assert executor.runs == 128 - done
    assert_same(resumed, boolean.sweep(functions, [300], repeats=2))
