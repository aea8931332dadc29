import json
from dataclasses import replace

import numpy as np
import pytest

from pylann import boolean
from pylann.experiments import franco


def test_the_full_plan_has_the_papers_size():
    symmetric, random, wide = franco.plan(quick=False).values()
    assert len(np.unique(symmetric["functions"], axis=0)) == 512
    assert (symmetric["repeats"], symmetric["epochs"]) == (5, 800)
    assert set(franco.TABLE_1) <= set(symmetric["architectures"])
    assert set(franco.TABLE_2) <= set(random["architectures"])
    by_level = boolean.complexity(random["functions"]).total.reshape(10, 100).mean(axis=1)
    np.testing.assert_allclose(by_level, np.arange(1, 11) / 10, atol=0.015)
    assert boolean.complexity(wide["functions"]).total.mean() == pytest.approx(0.75, abs=0.08)


def test_a_verdict_follows_the_sign_and_the_size_of_a_difference():
    sweeps = {name: boolean.sweep(**s | {"epochs": 1}) for name, s in franco.plan(True).items()}
    result = sweeps["symmetric"]
    made_up = np.random.default_rng(0).normal(0.7, 0.01, result.generalization.shape)
    made_up[result.index(5)] -= 0.1
    made_up[result.index(500)] += 0.1
    study = franco.Study(**sweeps | {"symmetric": replace(result, generalization=made_up)})
    verdicts = {c["than"]: c["verdict"] for c in franco.claims(study) if c["better"] == "250"}
    assert (verdicts["5"], verdicts["50"], verdicts["500"]) == ("holds", "not shown", "reversed")


def test_the_quick_study_writes_its_tables_and_figures(cli, tmp_path):
    pytest.importorskip("matplotlib")
    found = json.loads(cli("reproduce", "franco", "--quick", "--out", tmp_path, "--json").stdout)
    row = next(row for row in found["table1"] if row["architecture"] == "250-10")
    assert row["paper_generalization"] == 0.852
    assert 0.6 < row["generalization"] < 1
    names = {path.name for path in tmp_path.iterdir()}
    assert {"table1.csv", "table2.csv", "claims.csv", "figure1.png", "figure3.png"} <= names
    text = cli("reproduce", "franco", "--quick", "--out", tmp_path).stdout
    assert f"{row['generalization']:.3f}" in text
    assert "quick trial" in text
