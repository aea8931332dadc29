"""The module that computes g."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from pylann.lann.pieces import PieceTable
from pylann.models.torch.general import Pieces, with_pieces
from tests.models.torch.general.tracing import around, rows, trace

HARDTANH = np.array([0, 3]), np.array([[-np.inf, 0, -1], [-1, 1, 0], [1, 0, 1]])


def hardtanhs(traced):
    """The same function at every site, written once for each neuron."""
    counts = [site.neurons for site in traced.structure.sites]
    return [(3 * np.arange(n + 1), np.tile(HARDTANH[1], (n, 1))) for n in counts]


class Residual(nn.Module):
    def __init__(self, first=None, second=None):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = first or nn.ReLU(inplace=True), second or Swish()
        self.conv, self.norm, self.head = nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Linear(6, 3)

    def forward(self, image, gain=None):
        h = self.norm(self.conv(image))
        h += image
        return self.second(self.head(self.first(h).flatten(1)) * (gain or 2))


class Swish(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(3, 2, batch_first=True)

    def forward(self, image):
        return self.rnn(image)[0][:, -1]


def applied(model):
    traced = trace(model, rows(4, 2, 3))
    return with_pieces(traced, hardtanhs(traced)).eval()


@pytest.mark.parametrize("sizes", [[1], [5], [1, 1, 1], [1, 9, 4]])
def test_pieces_agree_with_their_table_also_at_breakpoints(sizes):
    rng = np.random.default_rng(0)
    lines = rng.normal(size=(sum(sizes), 3))
    lines[:, 0] = np.concatenate([np.arange(size) - 2 for size in sizes])
    table = PieceTable.from_sizes(np.array(sizes), lines)
    z = rng.integers(-8, 16, (7, 3, 5)) / 2
    expected = np.stack([table[v % len(sizes)](z[:, v]) for v in range(3)], axis=1)
    np.testing.assert_allclose(Pieces(table.starts, table.lines)(torch.tensor(z), 1), expected)


def test_half_precision_computes_in_float32():
    pieces = Pieces(np.array([0, 1]), np.array([[-np.inf, 1000.1, -1000.0]])).half()
    y = pieces(torch.ones(1, dtype=torch.float16), None)
    assert (y.dtype, y.item()) == (torch.float16, pytest.approx(0.1, abs=1e-3))


def test_it_is_the_model_written_with_those_functions():
    model, x = Residual(), rows(7, 2, 3)
    g, expected = applied(model), Residual(nn.Hardtanh(), nn.Hardtanh()).eval()
    assert inspect.signature(g.forward) == inspect.signature(model.forward)
    for twin in (g, copy.deepcopy(g), pickle.loads(pickle.dumps(g))):
        torch.testing.assert_close(twin(x, gain=3.0), expected(x, gain=3.0))
    with torch.inference_mode():
        torch.testing.assert_close(g(image=x), expected(x))
    torch.testing.assert_close(g.double()(x.double()), expected.double()(x.double()))
    assert g.bfloat16()(x.bfloat16()).dtype == torch.bfloat16
    assert g.to("meta")(x.bfloat16().to("meta")).is_meta


def test_it_runs_under_torch_compile():
    g, x = applied(Residual()), rows(7, 2, 3)
    torch.testing.assert_close(torch.compile(g, backend="eager")(x), g(x))


def test_it_trains_its_own_copy():
    model, x = Residual(), rows(7, 2, 3)
    g, expected = applied(model).train(), Residual(nn.Hardtanh(), nn.Hardtanh())
    for module in (g, expected):
        module(x).square().sum().backward()
        torch.optim.SGD(module.parameters(), lr=0.1).step()
    torch.testing.assert_close(g.model.state_dict(), expected.state_dict())
    torch.testing.assert_close(model.state_dict(), Residual().state_dict())


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "derive",
    [
        nn.utils.weight_norm,
        nn.utils.parametrizations.weight_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_derived_weights_are_copied(derive):
    model, expected, x = Residual(), Residual(nn.Hardtanh(), nn.Hardtanh()).eval(), rows(3, 2, 3)
    derive(model.head), derive(expected.head)
    g = applied(model)
    torch.testing.assert_close(g(x), expected(x))
    torch.testing.assert_close(copy.deepcopy(g)(x), expected(x))


def test_an_activation_that_the_data_never_reached_warns():
    model = around(lambda z: z.tanh() if len(z) == 2 else z.sigmoid())
    g = with_pieces(trace(model, rows(2, 3)), [HARDTANH])
    with pytest.warns(UserWarning, match="computed exactly"):
        torch.testing.assert_close(g(rows(3, 3)), model(rows(3, 3)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("kind", [Residual, Recurrent])
def test_it_exports_to_onnx_with_any_batch(kind, dynamo, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    g, path, x = applied(kind()), tmp_path / "g.onnx", 3 * rows(7, 2, 3)
    free = {"dynamic_shapes" if dynamo else "dynamic_axes": {"image": {0: "batch"}}}
    torch.onnx.export(g, (rows(4, 2, 3),), path, input_names=["image"], dynamo=dynamo, **free)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"image": x.numpy()})
    np.testing.assert_allclose(y, g(x).detach(), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_a_language_model_exports_to_onnx(dynamo, tmp_path):
    onnxruntime, transformers = map(pytest.importorskip, ["onnxruntime", "transformers"])
    pytest.importorskip("onnxscript")
    sizes = {"vocab_size": 40, "n_embd": 8, "n_layer": 1, "n_head": 2}
    torch.manual_seed(0)
    config = transformers.GPT2Config(**sizes, use_cache=False, initializer_range=1.0)
    model, ids = transformers.GPT2Model(config).eval(), torch.arange(35).reshape(7, 5)
    batch = {"input_ids": ids, "attention_mask": (ids != 4).long()}
    few, path = {name: x[:3] for name, x in batch.items()}, tmp_path / "g.onnx"
    g = with_pieces(trace(model, pick=lambda result: result[0], **few), [HARDTANH])
    free = {"dynamic_shapes" if dynamo else "dynamic_axes": {name: {0: "batch"} for name in batch}}
    torch.onnx.export(g, (), path, kwargs=few, input_names=list(batch), dynamo=dynamo, **free)
    (y,) = onnxruntime.InferenceSession(path).run(None, {k: x.numpy() for k, x in batch.items()})
    model.h[0].mlp.act = nn.Hardtanh()
    np.testing.assert_allclose(y, model(**batch)[0].detach(), atol=1e-4)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_pieces_of_a_large_tensor_have_the_right_values_and_gradients(monkeypatch, axis):
    monkeypatch.setattr("pylann.models.torch.general.pieces._CHUNK", 1)
    lines = np.array([[-np.inf, 0, 0], [0, 1, 0], [-np.inf, -1, 0], [0, 1, 0]])  # ReLU, and |z|.
    z = torch.randn(1001, 2, generator=torch.Generator().manual_seed(0)).requires_grad_()
    expected = torch.stack([z[:, 0].relu(), z[:, 1].abs()], 1)
    pieces = Pieces(np.array([0, 2, 4]), lines)
    found = pieces(z.T, 0).T if axis == 0 else pieces(z, axis)
    assert torch.equal(found, expected)
    assert torch.equal(*(torch.autograd.grad(y.sum(), z)[0] for y in (found, expected)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_pieces_that_are_recorded_on_a_large_batch_take_any_other(monkeypatch):
    monkeypatch.setattr("pylann.models.torch.general.pieces._CHUNK", 1)
    relu = Pieces(np.array([0, 2]), np.array([[-np.inf, 0, 0], [0, 1, 0]]))
    large, other = torch.ones(1001, 2), torch.linspace(-1, 1, 6).reshape(3, 2)
    exported = torch.export.export(relu, (large,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    for recorded in torch.jit.trace(relu, large), exported.module():
        assert torch.equal(recorded(other), other.relu())
