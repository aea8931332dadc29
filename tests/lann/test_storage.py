import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import pylann
from pylann import Network, PylannError
from pylann.inputs import Inputs
from tests.networks import random_network, random_rows

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_1 = FIXTURES / "version-1.lann"


def rewritten(path, save=np.savez, header=(), **arrays):
    with np.load(VERSION_1) as archive:
        members = dict(archive) | arrays
    members["header"] = json.dumps(json.loads(str(members["header"])) | dict(header))
    with open(path, "wb") as file:
        save(file, **members)
    return path


def test_a_saved_lann_comes_back_whole(tmp_path):
    base, x = random_network((3, 6, 5, 2)), random_rows(200, 3)
    network = Network(base.weights, base.biases, ["elu(0.5)", "relu"], head="softmax", folded=["a"])
    lann = pylann.build(network, x, 0.01, relative=True)
    lann.save(tmp_path / "model")
    loaded = pylann.load(tmp_path / "model")
    assert repr(loaded) == repr(lann)
    assert (loaded.error_on(x), loaded.steps, loaded.rows) == (lann.error, lann.steps, 200)
    np.testing.assert_array_equal(loaded(x), lann(x))
    np.testing.assert_array_equal(loaded.amplification()[0], lann.amplification()[0])
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_what_was_read_is_saved_too(tmp_path):
    inputs = Inputs(("flow", "heat", "level"), None, "float16", (2,))
    network = random_network((3, 6, 2)).replaced(inputs=inputs, left_out=("b",), assumed=("c",))
    lann = pylann.build(network, x := 300 * random_rows(200, 3), 0.1)
    lann.save(tmp_path / "model")
    loaded = pylann.load(tmp_path / "model")
    assert (repr(loaded), loaded.network.inputs) == (repr(lann), inputs)
    np.testing.assert_array_equal(loaded.data.high, x.astype(np.float16).max(axis=0))
    assert loaded.to_relu().dtype == np.float64


def test_a_member_that_ends_early_by_its_own_header_fails_its_checksum(tmp_path):
    pylann.build(random_network((70, 70, 2)), random_rows(50, 70), 0.3).save(path := tmp_path / "m")
    data = bytearray(path.read_bytes())
    data[data.index(b"NUMPY", data.index(b"weights_0.npy")) + 7] -= 4
    path.write_bytes(data)
    with pytest.raises(PylannError, match=r"weights_0\.npy fails its checksum"):
        pylann.load(path)


def test_a_file_of_version_1_opens():
    # 2·tanh(x) + 1 on [−3, 3] at 0.2: three pieces, of which the middle one is 2x + 1.
    lann = pylann.load(VERSION_1)
    assert (lann.pieces[0].tolist(), lann.tolerance, lann.method) == ([3], 0.2, "tangent")
    assert lann.complexity == pytest.approx(np.log(3))
    assert lann([0.25])[0, 0] == 1.5
    assert lann.error_on(np.linspace(-3, 3, 601)) == pytest.approx(lann.error)


def test_a_file_of_version_2_opens_with_its_refitted_weights_and_certificate():
    lann, x = pylann.load(FIXTURES / "version-2.lann"), np.mgrid[-1:1:41j, -1:1:41j].reshape(2, -1)
    assert (lann.tolerance, lann.method, lann.refitted is not None) == (0.02, "joint", True)
    (w0, w1, w2), (b0, b1, b2) = lann.network.weights, lann.network.biases
    misses = abs(lann(x.T) - (np.tanh(np.tanh(x.T @ w0.T + b0) @ w1.T + b1) @ w2.T + b2))
    assert misses.mean() == pytest.approx(lann.error, rel=1e-4)
    assert misses.max() <= lann.certificate.bound[0] <= 1.2 * misses.max()


def convolution():
    """2·tanh(x₀ − x₁/2) + 1 for each neighbouring pair of three inputs."""
    model = nn.Sequential(nn.Conv1d(1, 1, 2), nn.Tanh(), nn.Conv1d(1, 1, 1))
    for tensor, values in zip(model.parameters(), ([1, -0.5], [0], [2], [1]), strict=True):
        tensor.data = torch.tensor(values, dtype=torch.float32).reshape(tensor.shape)
    return model, torch.linspace(-3, 3, 600).reshape(200, 1, 3)


def test_a_convolutional_file_of_version_2_opens_and_knows_its_model():
    path, (model, x) = FIXTURES / "version-2-convolution.lann", convolution()
    (pieces,) = pylann.load(path).pieces[0]
    assert pylann.load(path).complexity == pytest.approx(3 * np.log(2 * (pieces - 1) + 1))
    lann = pylann.load(path, model)
    assert abs(lann.apply()(x) - model(x)).mean().item() == pytest.approx(lann.error, rel=1e-4)


def test_a_newer_version_is_refused_by_name(tmp_path):
    with pytest.raises(PylannError, match=r"format version 3, .* upgrade"):
        pylann.load(rewritten(tmp_path / "new", header={"version": 3}))


@pytest.mark.parametrize(
    "damage",
    [
        {"starts_0": np.array([0, 99])},
        {"lines_0": np.zeros((3, 2))},
        {"units": np.array([print], object)},
        {"header": {"format": "other"}},
        {"save": np.savez_compressed, "padding": np.zeros(10**6)},
    ],
)
def test_a_wrong_archive_is_refused(tmp_path, damage):
    with pytest.raises(PylannError, match="not a LANN file"):
        pylann.load(rewritten(tmp_path / "bad", **damage))


@given(st.floats(0, 0.999), st.integers(1, 255), st.booleans())
def test_damaged_bytes_are_refused_or_harmless(tmp_path, place, flip, cut):
    data = bytearray(VERSION_1.read_bytes())
    at = int(place * len(data))
    data[at] ^= flip
    (tmp_path / "bad").write_bytes(data[:at] if cut else data)
    try:
        loaded = pylann.load(tmp_path / "bad")
    except PylannError:
        return
    np.testing.assert_array_equal(loaded([-2, 2]), pylann.load(VERSION_1)([-2, 2]))


@pytest.mark.parametrize(("on_full_disk", "status"), [("SIG_IGN", 1), ("SIG_DFL", -signal.SIGXFSZ)])
def test_a_full_disk_or_a_kill_while_saving_leaves_the_earlier_file(tmp_path, on_full_disk, status):
    target = tmp_path / "kept"
    target.write_text("earlier")
    script = f"""
import resource, signal, pylann
lann = pylann.load({str(VERSION_1)!r})
signal.signal(signal.SIGXFSZ, signal.{on_full_disk})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900))
lann.save({str(target)!r})
"""
    assert subprocess.run([sys.executable, "-Bc", script], capture_output=True).returncode == status
    assert target.read_text() == "earlier"


def test_a_model_with_the_same_weights_and_another_activation_is_refused(tmp_path):
    network, x = random_network((2, 4, 1), "tanh"), random_rows(100, 2)
    pylann.build(network, x, max_pieces=3).save(path := tmp_path / "tanh.lann")
    assert pylann.load(path, network).network.activations == ("tanh",)
    for other in ("sigmoid", np.arctan):
        with pytest.raises(PylannError, match="this LANN was built on tanh"):
            pylann.load(path, network.replaced(activations=other))
