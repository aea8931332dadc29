import json

import pytest

import pylann
from pylann import kernels
from pylann.experiments.moons import moons_network, two_moons


def test_the_demo_measures_the_two_moons_network(cli, backend):
    facts = json.loads(cli("demo", "--json", "--backend", backend).stdout)
    assert (facts["widths"], facts["backend"]) == ([2, 32, 128, 16, 2], backend)
    assert facts["complexity"] == pytest.approx(pylann.complexity(moons_network(), two_moons()[0]))


def test_the_demos_network_is_trained():
    x, labels = two_moons(2000, seed=7)
    assert (moons_network()(x).argmax(axis=1) == labels).mean() > 0.93


def test_the_demo_prints_a_table(cli):
    assert "network         2-32-128-16-2 tanh" in cli("demo").stdout


def test_info_shows_what_will_run(cli, monkeypatch):
    monkeypatch.setenv("PYLANN_THREADS", "5")
    facts = json.loads(cli("info", "--json").stdout)
    assert (facts["backends"], facts["threads"]) == (pylann.backends(), 5)
    assert kernels.select().instruction_set in cli("info").stdout


def test_help_lists_every_command(cli):
    shown = cli("--help").stdout
    for name in ("demo", "measure", "boolean", "sweep", "reproduce", "info"):
        assert f"\n  {name} " in shown


@pytest.mark.parametrize(
    "words", [("demo", "--threads", "0"), ("demo", "--colour"), ("measure",), ("dance",)]
)
def test_a_failure_is_one_line(cli, words):
    result = cli(*words)
    assert result.exit_code != 0
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
