"""`pylann measure --plot`."""

import json

import numpy as np
import pytest

from tests.networks import random_network, random_rows

pytest.importorskip("matplotlib")
pytest.importorskip("onnx")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random_network((3, 8, 2)).to_onnx("$a_$.onnx")
    random_network((3, 6, 5, 2), "sigmoid").to_onnx("b.onnx")
    np.save("x.npy", random_rows(200, 3))


@pytest.mark.parametrize("method", ["tangent", "fitted"])
def test_a_plot_is_written_and_changes_no_result(cli, tmp_path, method):
    words = ("measure", "$a_$.onnx", "x.npy", "--json", "--relative", "--method", method)
    assert json.loads(cli(*words, "--plot", "a.svg").stdout) == json.loads(cli(*words).stdout)
    assert "this LANN" in (tmp_path / "a.svg").read_text()


def test_several_models_get_a_picture_each(cli, tmp_path):
    result = cli("measure", "$a_$.onnx", "b.onnx", "x.npy", "--tolerance", 0.05, "--plot", "plots")
    assert result.exit_code == 0
    for name in ("$a_$.png", "b.png"):
        assert (tmp_path / "plots" / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("path", "message"), [("a.doc", "must end in"), ("x.npy", "replace")])
def test_a_wrong_path_is_refused_before_measuring(cli, path, message):
    result = cli("measure", "b.onnx", "x.npy", "--plot", path)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
