"""`pylann reproduce hu`, on made-up images and narrow networks."""

import csv
import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

import pylann
from pylann.experiments.images import DataSet, read_mnist
from pylann.experiments.moons import two_moons

pytest.importorskip("torch")
pytest.importorskip("matplotlib")

import torch

from pylann.experiments.convolutional import residual
from pylann.experiments.hu import beyond, protocol, runs
from pylann.experiments.hu.tables import Table

MOONS = DataSet(*two_moons(200), *two_moons(200, seed=1))
RUN = protocol.Run("MOON", "L3M30T", epochs=60, batch=200, rate=0.02, record_every=30)


def write_images(path, pixels):
    """Ten noisy classes that a few steps of training begin to tell apart."""
    random = np.random.default_rng(0)
    y = random.integers(10, size=160)
    x = random.integers(60, size=(10, pixels))[y] + random.integers(190, size=(160, pixels))
    np.savez(path, x_train=x[:100], y_train=y[:100], x_test=x[100:], y_test=y[100:])
    return path


def plain_tau(a, b):
    pairs = list(itertools.combinations(range(len(a)), 2))
    first, second = (np.sign([v[i] - v[j] for i, j in pairs]) for v in (a, b))
    return first @ second / np.sqrt((first @ first) * (second @ second))


def test_the_quick_study_writes_every_figure_and_table(cli, tmp_path, monkeypatch):
    for name, (widths, activation) in protocol.NETWORKS.items():
        narrow = tuple(4 + width // 30 for width in widths)
        monkeypatch.setitem(protocol.NETWORKS, name, (narrow, activation))
    mnist, cifar = write_images(tmp_path / "m.npz", 784), write_images(tmp_path / "c.npz", 3072)
    out = tmp_path / "out"
    words = ("--mnist", mnist, "--cifar", cifar, "--out", out, "--quick", "--json")
    tables = json.loads(cli("reproduce", "hu", *words).stdout)

    figures = {f"figure{number}" for number in range(3, 15)} | {"ranking", "convolutional"}
    assert {path.stem for path in out.glob("*.png")} == figures
    assert {path.stem for path in out.glob("*.csv")} == tables.keys() - {"quick"}
    assert [row["training"] for row in tables["table2"]] == ["NM", "PR", "C-L1", "L1", "L2"]
    assert len(tables["table3"]) == 9
    assert all(row["train"][0] <= 0.1 for row in tables["table3"])
    ranked = list(csv.DictReader((out / "ranked.csv").read_text().splitlines()))
    assert len(ranked) == 48
    assert ranked[0]["parameters"] == str(785 * 5 + 6 * 10)
    for row in tables["ranking"]:
        columns = ([float(each[name]) for each in ranked] for name in (row["predictor"], "gap"))
        assert row["tau"] == pytest.approx(plain_tau(*columns))


def test_a_run_is_trained_once_and_again_when_it_or_its_data_changes(tmp_path):
    first = runs.trained(RUN, MOONS, tmp_path)
    assert [record["epoch"] for record in first.history] == [1, 30, 60]
    assert first.history[-1]["complexity"] == first.lann.complexity
    (path,) = tmp_path.iterdir()
    written = path.stat().st_mtime_ns
    assert runs.trained(RUN, MOONS, tmp_path).history == first.history
    assert path.stat().st_mtime_ns == written
    runs.trained(replace(RUN, epochs=2), MOONS, tmp_path)
    runs.trained(RUN, MOONS.first(100), tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
    path.write_bytes(b"")
    with pytest.raises(pylann.PylannError, match="delete it to train again"):
        runs.trained(RUN, MOONS, tmp_path)


@pytest.mark.parametrize("regulariser", ["PR", "C-L1 large", "L1 large", "L2"])
def test_each_regulariser_shrinks_the_hidden_weights(regulariser):
    def size(run):
        return sum(abs(matrix).sum() for matrix in runs.train(run, MOONS)[0][:3])

    assert size(replace(RUN, regulariser=regulariser)) < size(RUN)


def test_a_convolutional_run_records_what_a_build_of_its_saved_network_gives(tmp_path):
    data = read_mnist(write_images(tmp_path / "m.npz", 784))
    run = protocol.Run("MNIST", "residual", epochs=15, batch=25, rate=0.01, record_every=15)
    last = beyond.recorded(run, data, tmp_path).history[-1]
    model, x = residual().eval(), torch.as_tensor(data.x_train).view(-1, 1, 28, 28)
    _, *arrays = np.load(next(tmp_path.glob("MNIST-*"))).values()
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, arrays), strict=True)))
    assert model[1].num_batches_tracked == 15 * 4
    assert last["train_accuracy"] == np.mean(model(x).argmax(1).numpy() == data.y_train)
    for kind, tolerance in (("absolute", 0.1), ("relative", 0.02)):
        lann = pylann.build(model, x, tolerance, relative=kind == "relative", output="centered")
        assert last[f"{kind}_complexity"] == lann.complexity > 0


def test_the_convolutional_part_runs_alone_and_compares_the_right_networks(cli, tmp_path):
    words = ("reproduce", "hu", "--only-convolutional", "--quick", "--out", tmp_path / "out")
    assert "--mnist" in cli(*words).stderr
    mnist = write_images(tmp_path / "m.npz", 784)
    tables = json.loads(cli(*words, "--mnist", mnist, "--json").stdout)
    assert tables.keys() == {"quick", "convolutional", "questions"}
    plain, l1, shuffled = tables["convolutional"][:3]
    assert shuffled["relative_complexity"] != plain["relative_complexity"]
    rises, falls, random = tables["questions"][1::4]
    assert rises["expected_higher"] == plain["relative_complexity"] != rises["expected_lower"]
    assert falls["expected_lower"] == l1["relative_complexity"] != falls["expected_higher"]
    assert random["expected_higher"] == shuffled["relative_complexity"]


@pytest.mark.parametrize(
    ("higher", "expected"),
    [([3, 4], "yes"), ([2, 9], "unclear"), ([0, 0.5], "opposite"), ([3, np.nan], "unclear")],
)
def test_an_answer_needs_all_seeds_apart(higher, expected):
    assert beyond.answer([1, 2], higher) == expected


def test_a_table_shows_means_and_keeps_each_seed():
    table = Table("t", "T", [{"name": "a", "paper_value": 1200, "ours": [1.0, 2.0, 3.0]}])
    assert table.cells() == [["name", "paper value", "ours"], ["a", "1,200", "2.00 ± 1.00"]]
    assert table.by_seed()[1] == [[seed, "a", 1200, seed + 1.0] for seed in range(3)]


def test_a_wrong_path_fails_before_any_training(cli, tmp_path):
    result = cli("reproduce", "hu", "--mnist", tmp_path / "none", "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "No such file" in result.stderr
    assert not (tmp_path / "out").exists()
