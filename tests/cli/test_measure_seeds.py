"""`pylann measure` on several seeds of several networks."""

import csv
import json
import os
import statistics
from pathlib import Path

import numpy as np
import pytest

import pylann
from pylann.cli.seeds import seed_groups
from tests.networks import random_network, random_rows

pytest.importorskip("matplotlib")
pytest.importorskip("onnx")

X = random_rows(200, 3)
NETWORKS = {
    name: [random_network(widths, seed=seed) for seed in range(3)]
    for name, widths in {"=wide": (3, 12, 2), "$deep$": (3, 5, 5, 2)}.items()
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seeds in NETWORKS.items():
        os.mkdir(name)
        for seed, network in enumerate(seeds):
            network.to_onnx(f"{name}/seed{seed}.onnx")
    np.save("x.npy", X)


def table(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("paths", "groups"),
    [
        ("r/a/seed0.pt r/a/seed1.pt r/b/seed0.pt", [("a", 0), ("a", 1), ("b", 0)]),
        ("a_seed_3_lr1.pt a_seed_10_lr1.pt b.pt", [("a_lr1", 3), ("a_lr1", 10), ("b", None)]),
        ("a/seed=0/last.pt a/seed=1/last.pt b/seed=0/last.pt", [("a", 0), ("a", 1), ("b", 0)]),
        ("seed1-a.pt aSeed2.pt aSeed3_b.pt", [("a", 1), ("a", 2), ("a_b", 3)]),
        ("run_seed7/seed0.pt run_seed7/seed1.pt", [("run_seed7", 0), ("run_seed7", 1)]),
        ("a_seed0.pt a_seed0.onnx", [("a.pt", 0), ("a.onnx", 0)]),
        ("run/epoch1.pt run/linseed2.pt", [("epoch1", None), ("linseed2", None)]),
    ],
)
def test_paths_that_differ_only_in_a_seed_are_one_group(paths, groups):
    assert list(seed_groups(paths.split()).values()) == groups


def test_one_command_gives_a_table_and_a_figure(cli):
    words = "x.npy --tolerance 0.05 --summary s.csv --csv all.csv --plot f.pdf --save lanns"
    run = cli("measure", *NETWORKS, *words.split())
    assert (run.exit_code, run.stderr) == (0, "")
    for row, line, seeds in zip(
        table("s.csv"), run.stdout.splitlines()[-2:], NETWORKS.values(), strict=True
    ):
        values = [pylann.complexity(network, X, 0.05) for network in seeds]
        expected = statistics.mean(values), statistics.stdev(values)
        assert (float(row["complexity"]), float(row["complexity_sd"])) == pytest.approx(expected)
        mean, _, deviation = line.split()[6:9]
        assert (float(mean), float(deviation)) == pytest.approx(expected, rel=0.05)
    assert [(row["group"], row["seeds"]) for row in table("s.csv")] == [
        ("'=wide", "0 1 2"),
        ("$deep$", "0 1 2"),
    ]
    assert [row["seed"] for row in table("all.csv")] == list("012012")
    assert pylann.load("lanns/$deep$-seed2.npz").complexity == values[2]
    picture = Path("f.pdf").read_bytes()
    assert picture.startswith(b"%PDF")
    assert b"/Type3" not in picture


def test_json_stays_a_list_of_models_and_a_summary_replaces_itself(cli):
    for _ in range(2):
        run = cli("measure", "=wide", "x.npy", "--json", "--summary", "s.csv")
        found = [(each["group"], each["seed"]) for each in json.loads(run.stdout)]
        assert found == [("=wide", 0), ("=wide", 1), ("=wide", 2)]


@pytest.mark.parametrize(
    ("name", "network", "message"),
    [
        ("=wide/seed01.onnx", "=wide", "do not name two different seeds"),
        ("=wide.onnx", "=wide", "do not name two different seeds"),
        ("=wide/seed3_seed4.onnx", "=wide", "more than one seed"),
        ("=wide/seed3.onnx", "$deep$", "layers differ"),
    ],
)
def test_what_is_ambiguous_is_measured_but_not_summed_up(cli, name, network, message):
    NETWORKS[network][0].to_onnx(name)
    words = ["measure", "=wide", *Path().glob("*.onnx"), "x.npy"]
    run = cli(*words)
    assert (run.exit_code, len(run.stdout.splitlines())) == (0, 5)
    assert message in run.stderr
    for option, path in [("--summary", "s.csv"), ("--plot", "f.png")]:
        run = cli(*words, option, path)
        assert (run.exit_code, os.path.exists(path)) == (1, False)
        assert message in run.stderr


def test_a_comparison_replaces_no_other_file(cli):
    Path("notes.png").write_text("mine")
    for words in ("--plot notes.png", "--summary notes.png", "--summary t.csv --csv t.csv"):
        run = cli("measure", "=wide", "x.npy", *words.split())
        assert (run.exit_code, run.stdout) == (1, "")
    assert Path("notes.png").read_text() == "mine"


def test_a_bootstrap_reaches_the_report_the_tables_and_the_json(cli):
    found = [pylann.bootstrap(network, X, 0.05, 3) for network in NETWORKS["=wide"]]
    errors = [statistics.stdev(each.samples) for each in found]
    assert errors[0] > 0
    words = ["x.npy", "--tolerance", 0.05, "--bootstrap", 3]
    text = " ".join(cli("measure", "=wide/seed0.onnx", *words).stdout.split())
    assert f"standard error {errors[0]:.4g} in C, from 3 resamples" in text
    run = cli("measure", "=wide", *words, "--json", "--csv", "all.csv", "--summary", "s.csv")
    for each, facts, row in zip(found, json.loads(run.stdout), table("all.csv"), strict=True):
        assert (facts["complexity"], facts["samples"]) == (each.complexity, each.samples.tolist())
        assert (float(row["interval_low"]), float(row["interval_high"])) == each.interval
    assert float(table("s.csv")[0]["bootstrap_se"]) == pytest.approx(statistics.mean(errors))
    run = cli("measure", "=wide", "--box", "0:1", "--max-error", 1, "--bootstrap", 3)
    assert "--bootstrap does not go with --max-error" in run.stderr
