"""Exports of torch models, run as torch modules again."""

import copy
import io
import pickle

import pytest

onnx = pytest.importorskip("onnx")
torch = pytest.importorskip("torch")
pytest.importorskip("onnxruntime")

from torch import nn  # noqa: E402

import pylann  # noqa: E402
from pylann.errors import PylannError, UnsupportedModel  # noqa: E402
from pylann.models.onnx.interpreter.nodes import OPERATORS  # noqa: E402
from pylann.models.onnx.module import graph_module  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters warn of much.


class Wired(nn.Module):
    """`function(self, *inputs)`, with the given layers."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def lenet():
    return nn.Sequential(
        *(nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.Tanh(), nn.MaxPool2d(2)),
        *(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.Hardswish(), nn.Flatten(), nn.Linear(4, 3)),
    ), (torch.randn(40, 2, 6, 6),)


def residual():
    inner = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 6), nn.GELU(), nn.Linear(6, 4))
    return Wired(lambda m, x: torch.sin(m.out(x + m.inner(x))), inner=inner, out=nn.Linear(4, 2)), (
        torch.randn(40, 4),
    )


def recurrent(kind=nn.LSTM):
    rnn = kind(3, 4, batch_first=True, bidirectional=True)
    model = Wired(lambda m, x: m.out(m.rnn(x)[0][:, -1]).squeeze(-1), rnn=rnn, out=nn.Linear(8, 1))
    return model, (torch.randn(40, 3, 3),)


def gru():
    return recurrent(nn.GRU)


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    return Wired(lambda m, x: m.layer(x), layer=layer), (torch.randn(40, 3, 8),)


def bert():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 16, "vocab_size": 20, "initializer_range": 0.3}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    mask = (torch.arange(5) < torch.randint(2, 6, (40, 1))).long()
    model = Wired(lambda m, ids, mask: m.bert(ids, mask)[0], bert=transformers.BertModel(config))
    return model, (torch.randint(20, (40, 5)), mask)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def exported(model, inputs, rows=None, opset=14):
    """The older exporter's graph, for a fixed number of `rows` or for any."""
    names, file = [f"x{i}" for i in range(len(inputs))], io.BytesIO()
    torch.onnx.export(
        model.eval(),
        tuple(x[: rows or 2] for x in inputs),
        file,
        dynamo=False,
        opset_version=opset,
        input_names=names,
        dynamic_axes=None if rows else {name: {0: "rows"} for name in names},
    )
    return onnx.load_from_string(file.getvalue())


def assert_same(module, model, inputs):
    module.require_agreement(inputs, {})
    torch.testing.assert_close(module(*inputs), model(*inputs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("rows", [None, 1])
@pytest.mark.parametrize("make", [lenet, residual, recurrent, gru, encoder, bert])
def test_an_export_computes_its_model_on_all_rows_at_once(make, rows):
    model, inputs = make()
    module = graph_module(exported(model, inputs, rows), None)
    assert_same(module, model, inputs)
    assert rows is None or module._row_axes is not None


def test_the_newer_exporter_is_read_too():
    pytest.importorskip("onnxscript")
    model, inputs = encoder()
    program = torch.onnx.export(model.eval(), (inputs[0][:1],), dynamo=True, verbose=False)
    assert_same(graph_module(program.model_proto, None), model, inputs)


@pytest.mark.parametrize("make", [lenet, residual, recurrent, gru, encoder])
def test_an_export_measures_as_its_model_does(make, tmp_path):
    model, inputs = make()
    onnx.save(exported(model, inputs, rows=1), path := tmp_path / "model.onnx")
    found, expected = (pylann.build(each, inputs[0], 0.05) for each in (path, model))
    sites = [
        sorted((s.activation, s.neurons, s.positions) for s in x.sites) for x in (found, expected)
    ]
    assert sites[0] == sites[1]
    assert found.complexity == pytest.approx(expected.complexity, rel=0.02)


def test_spelled_out_layers_are_whole_again_and_keep_their_names():
    model, inputs = residual()
    module = graph_module(exported(model, [inputs[0][:, None]], opset=9), None)
    kinds = [node.kind for node in module._program.nodes]
    assert kinds == ["LayerNormalization", "Linear", "Gelu", "Linear", "Add", "Linear", "Sin"]
    torch.testing.assert_close(module.state_dict(), model.state_dict())


@pytest.mark.parametrize("make", [residual, recurrent, encoder])
def test_the_module_copies_pickles_exports_and_has_gradients(make):
    model, inputs = make()
    module = pickle.loads(pickle.dumps(copy.deepcopy(graph_module(exported(model, inputs), None))))
    assert_same(graph_module(exported(module, inputs), None), model, inputs)
    x = inputs[0].requires_grad_()
    gradients = [torch.autograd.grad(each(x)[..., 0].sum(), x) for each in (module, model)]
    torch.testing.assert_close(*gradients)


def test_a_graph_that_cannot_take_more_rows_is_run_in_groups():
    model = Wired(lambda m, x: m.out(x - x.mean()), out=nn.Linear(4, 2))
    x = torch.randn(5, 4)
    module = graph_module(exported(model, [x], rows=1), None)
    assert_same(module, lambda x: model.out(x - x.mean(1, keepdim=True)), [x])


def test_a_fixed_batch_takes_any_number_of_rows():
    model, inputs = recurrent()
    assert_same(graph_module(exported(model, inputs, rows=3), None), model, inputs)


def test_a_graph_for_one_vector_takes_rows():
    model, inputs = residual()
    assert_same(graph_module(exported(model, [inputs[0][0]], rows=4), None), model, inputs)


def test_a_first_axis_of_time_is_not_taken_for_rows():
    x = torch.randn(4, 1, 3)
    module = graph_module(exported(Wired(lambda m, x: m.rnn(x)[0], rnn=nn.GRU(3, 2)), [x], 4), None)
    with pytest.raises(UnsupportedModel, match="batch first"):
        module.require_agreement([x], {})


def test_half_precision_is_no_false_alarm():
    model, (x,) = residual()
    module = graph_module(exported(model.half(), [x.half()]), None)
    module.require_agreement([x], {})
    assert module(x).dtype == torch.float16


def test_a_wrong_operator_is_caught(monkeypatch):
    model, inputs = residual()
    module = graph_module(exported(model, inputs), None)
    monkeypatch.setitem(OPERATORS, "Sin", torch.tanh)
    with pytest.raises(UnsupportedModel, match="onnxruntime"):
        module.require_agreement(inputs, {})


def test_a_policy_gives_its_mean_and_its_scores_and_needs_no_state():
    def act(m, x, mask, state):
        mean, logits = m.mean(x), m.logits(x) - 1e8 * (1 - mask)
        return mean + torch.randn_like(mean), torch.multinomial(logits.softmax(1), 1), state + 0

    model = Wired(act, mean=nn.Linear(4, 2), logits=nn.Linear(4, 3))
    x, mask = torch.randn(5, 4), torch.tensor([[1.0, 0, 1]] * 5)
    module = graph_module(exported(model, [x, mask, x + 1]), None)
    assert module.row_shapes == {"x0": (4,), "x1": (3,)}
    module.require_agreement([x], {"x1": mask})
    mean, scores = module(x, mask).values()
    torch.testing.assert_close(mean, model.mean(x))
    torch.testing.assert_close(scores.exp(), (model.logits(x) + mask.log()).softmax(1))
    assert "the input x2 is not needed" in module.notes


def test_flat_rows_are_reshaped_and_other_axes_refused():
    model, (x,) = lenet()
    module = graph_module(exported(model, [x]), None)
    torch.testing.assert_close(module(x.flatten(1).double()), model(x))
    with pytest.raises(PylannError, match="channels first"):
        module(x.movedim(1, -1))
    with pytest.raises(PylannError, match=r"shape \(2, 6, 6\), but the data's have \(5,\)"):
        module(torch.zeros(3, 5))
    with pytest.raises(PylannError, match="inputs are x0, but the data gives image"):
        module(image=x)


def test_tokens_must_be_whole_numbers():
    model, ids = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 2)), torch.tensor([[1, 4], [0, 2]])
    module = graph_module(exported(model, [ids]), None)
    torch.testing.assert_close(module(ids.float()), model(ids))
    with pytest.raises(PylannError, match=r"x0 is int64, but the data has 0\.5"):
        module(ids / 2)


def test_external_data_comes_only_from_the_folder(tmp_path):
    model, inputs = residual()
    path = tmp_path / "model.onnx"
    onnx.save(exported(model, inputs), path, save_as_external_data=True, size_threshold=0)
    saved = onnx.load(path, load_external_data=False)
    assert_same(graph_module(saved, str(tmp_path)), model, inputs)
    saved.graph.initializer[0].external_data[0].value = "../weights"
    with pytest.raises(PylannError, match="outside its folder"):
        graph_module(saved, str(tmp_path))


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 15]> {graph}')


def test_a_branch_is_taken_by_the_shape():
    module = graph_module(
        parsed("""g (float[N, T] x) => (float[N, T] y) <int64[1] two = {2}> {
            size = Shape<start = 1>(x)
            short = Equal(size, two)
            y = If(short) <
                then_branch = a () => (float[N, T] z) { z = Tanh(x) },
                else_branch = b () => (float[N, T] z) { z = Sin(x) }
            >
        }"""),
        None,
    )
    assert_same(module, torch.tanh, [torch.randn(3, 2)])
    assert_same(module, torch.sin, [torch.randn(3, 4)])


def test_keras_layer_normalisation_is_whole_again():
    module = graph_module(
        parsed("""g (float[N, 3] x) => (float[N, 3] y)
        <float tiny = {0.001}, float[3] gamma = {1, 2, 3}, float[3] beta = {0, 1, 0}> {
            mean = ReduceMean<axes = [1]>(x)
            centred = Sub(x, mean)
            square = Mul(centred, centred)
            variance = ReduceMean<axes = [1]>(square)
            padded = Add(variance, tiny)
            deviation = Sqrt(padded)
            inverse = Reciprocal(deviation)
            gain = Mul(inverse, gamma)
            scaled = Mul(x, gain)
            offset = Mul(mean, gain)
            shift = Sub(beta, offset)
            y = Add(scaled, shift)
        }"""),
        None,
    )
    module.require_agreement([torch.randn(5, 3)], {})
    assert [node.kind for node in module._program.nodes] == ["LayerNormalization"]
