import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import pylann
from pylann import activations
from tests.lann.handmade import random_network

ACTIVATIONS = [*activations.kinds(), "softplus(3)", "elu(0.3)", "leaky_relu(0.2)", "hardtanh(0, 6)"]
# Ordinary rows, and rows that drive every neuron far into its tails.
X = np.random.default_rng(0).normal(size=(2, 50, 3)) * [[[2]], [[500]]]


def run_in_torch(network, x, folder, **options):
    torch = pytest.importorskip("torch")
    return network.to_torch(**options)(torch.from_numpy(x)).detach().numpy()


def run_in_onnxruntime(network, x, folder, **options):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    path = folder / "model.onnx"
    network.to_onnx(path, **options)
    onnx.checker.check_model(path, full_check=True)
    return runtime.InferenceSession(path).run(["output"], {"input": x})[0]


@pytest.fixture(params=[run_in_torch, run_in_onnxruntime])
def run(request, tmp_path):
    return lambda network, x, **options: request.param(network, x, tmp_path, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_export_computes_the_network(run, activation, dtype):
    network = random_network([3, 8, 8, 2], activation, dtype=dtype)
    precision = np.finfo(np.float32 if activation == "gelu" else dtype).eps
    for x in X.astype(dtype):
        exported, expected = run(network, x), network(x)
        assert exported.dtype == dtype
        assert abs(exported - expected).max() <= 30 * precision * abs(x).max()


def test_layers_keep_their_own_activations_and_there_may_be_none(run):
    for network in random_network([3, 4, 5, 1], ["silu", "tanh"]), random_network([3, 2]):
        np.testing.assert_allclose(run(network, X[0]), network(X[0]), atol=1e-13)


@pytest.mark.parametrize(
    ("head", "function"),
    [
        ("softmax", lambda y: softmax(y, axis=1)),
        ("log_softmax", lambda y: log_softmax(y, axis=1)),
        ("sigmoid", expit),
        ("hardtanh(0.0, 0.5)", lambda y: y.clip(0, 0.5)),
    ],
)
def test_the_head_is_put_back_unless_declined(run, head, function):
    network = random_network([3, 8, 4], head=head)
    np.testing.assert_allclose(run(network, X[0]), function(network(X[0])), atol=1e-13)
    np.testing.assert_allclose(run(network, X[0], head=False), network(X[0]), atol=1e-13)


@pytest.mark.parametrize("head", ["Split, then tanh", "tanh, then scale", "tanh(2)"])
def test_a_head_that_cannot_be_rebuilt_is_refused_until_declined(run, head, tmp_path):
    network = random_network([3, 8, 4], head=head)
    with pytest.raises(pylann.PylannError, match=r"cannot be rebuilt.*head=False"):
        run(network, X[0])
    assert not list(tmp_path.iterdir())
    np.testing.assert_allclose(run(network, X[0], head=False), network(X[0]), atol=1e-13)


def test_to_torch_shares_no_weights_and_draws_no_random_numbers():
    torch = pytest.importorskip("torch")
    network, state = random_network([3, 8, 2]), torch.get_rng_state()
    before = network(X[0])
    model = network.to_torch()
    model(torch.from_numpy(X[0])).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(network(X[0]), before)


def test_onnx_needs_no_torch(tmp_path):
    onnx = pytest.importorskip("onnx")
    program = (
        "import sys; sys.modules['torch'] = None; import pylann;"
        "pylann.Network([[[1.0]], [[1.0]]], [None, None], 'relu').to_onnx(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "model.onnx"], check=True)
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert [node.op_type for node in nodes] == ["Gemm", "Relu", "Gemm"]


def test_a_network_too_large_for_onnx_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("pylann.export.onnx._MAX_BYTES", 100)
    with pytest.raises(pylann.PylannError, match="holds 2 GiB"):
        random_network([3, 8, 2]).to_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_pylann_reads_its_own_exports_back(activation, tmp_path):
    pytest.importorskip("onnx")
    pytest.importorskip("torch")
    network = random_network([3, 8, 8, 2], activation, dtype=np.float32, head="softmax")
    network.to_onnx(tmp_path / "model.onnx")
    for model in network.to_torch(), tmp_path / "model.onnx":
        again = pylann.as_network(model)
        assert again.head == "softmax"
        np.testing.assert_allclose(again(X[0]), network(X[0]), atol=1e-4)
