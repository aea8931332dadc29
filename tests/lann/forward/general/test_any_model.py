"""Builds on models that are no dense chain. The judge is `apply`, run as a user would run it."""

import copy
import json
import pickle
import tracemalloc

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import pylann
from pylann import PylannError, UnsupportedModel
from pylann.lann.forward.general.error import ModuleErrors
from pylann.training import ComplexityTracker
from tests.lann.forward.general.models import (
    Any,
    Text,
    lenet,
    recurrent,
    residual,
    strong,
    token_batches,
)
from tests.networks import random_network, random_rows

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = torch.from_numpy(random_rows(120, 64).reshape(-1, 1, 8, 8))
ROWS = torch.from_numpy(random_rows(200, 4))
SERIES = torch.from_numpy(random_rows(60, 12).reshape(-1, 4, 3))
METHODS = pytest.mark.parametrize("method", ["tangent", "fitted"])
CASES = {
    "LeNet": (lenet, IMAGES),
    "max pooling": (lambda: lenet(nn.SiLU, nn.MaxPool2d), IMAGES),
    "channels last": (lambda: lenet().to(memory_format=torch.channels_last), IMAGES),
    "residual": (residual, ROWS),
    "LSTM": (lambda: recurrent(nn.LSTM), SERIES),
    "GRU": (lambda: recurrent(nn.GRU), SERIES),
    "own curve": (
        lambda: strong(
            Any(
                lambda m, x: m.b((z := m.a(x)) + z.sin() ** 2), a=nn.Linear(4, 5), b=nn.Linear(5, 2)
            )
        ),
        ROWS,
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.no_grad()
def true_error(lann, model, x):
    return (lann.apply(model)(x) - model(x)).abs().mean().item()


@METHODS
@pytest.mark.parametrize("name", CASES)
def test_the_error_is_that_of_the_applied_model(name, method):
    model, x = CASES[name][0](), CASES[name][1]
    lann = pylann.build(model, x, 0.02, method=method)
    assert 0.01 < lann.error <= 0.02
    assert lann.error == pytest.approx(true_error(lann, model, x), rel=1e-3)
    assert lann.error_on(x[:40]) == pytest.approx(true_error(lann, model, x[:40]), rel=1e-3)
    np.testing.assert_allclose(lann(x), lann.apply(model)(x).detach(), atol=1e-5)


def test_every_back_end_gives_the_same_lann(backend):
    model = lenet().double()
    ours, theirs = (
        pylann.build(model, IMAGES[:20], max_pieces=4, backend=b) for b in (backend, "auto")
    )
    assert ours.error == pytest.approx(theirs.error)


@pytest.mark.parametrize("share", ["neuron", "layer", "model"])
def test_c_counts_each_position_and_each_maximum(share):
    lann = pylann.build(
        lenet(pool=nn.MaxPool2d), IMAGES, share=share, max_pieces=4, method="fitted"
    )
    sites = [(site.activation, site.neurons, site.positions) for site in lann.sites]
    assert sites == [("tanh", 3, 36), ("tanh", 4, 4)]
    assert [k.tolist() for k in lann.pieces] == (
        [[4] * 3, [4] * 4] if share == "neuron" else [[4]] * 2
    )
    assert lann.breakpoints == {"neuron": 21, "layer": 6, "model": 3}[share]
    by_level = np.array([3 * 3 * 36, 6 * 3 * 9, 3 * 4 * 4])
    assert lann.complexity == pytest.approx(64 * np.log(by_level + 1).sum())
    assert (lann.left_exact, lann.bounds_regions) == ((), True)


@METHODS
def test_a_dense_chain_gets_the_same_pieces_on_the_general_path(method):
    network = random_network((3, 9, 7, 2), ["tanh", "silu"], dtype=np.float64)
    x, options = random_rows(3000, 3, dtype=np.float64), {"method": method, "exhaustive": True}
    dense = pylann.build(network, x, 0.03, **options)
    general = pylann.build(network.to_torch(), x, 0.03, output=lambda y, batch: y, **options)
    assert not isinstance(general.model, pylann.Network)
    assert (general.steps, general.complexity) == (dense.steps, dense.complexity)
    assert general.error == pytest.approx(dense.error)
    for ours, theirs in zip(general.tables, dense.tables, strict=True):
        np.testing.assert_allclose(ours.lines, theirs.lines, atol=1e-9)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_the_regions_of_a_convolutional_network_stay_below_e_to_the_c(activation):
    layers = [nn.Linear(2, 6), nn.Unflatten(1, (1, 6)), nn.Conv1d(1, 2, 3), activation()]
    layers += [nn.MaxPool1d(2), nn.Conv1d(2, 2, 2), activation(), nn.Flatten(), nn.Linear(2, 1)]
    model = strong(nn.Sequential(*layers)).double()
    x = torch.cartesian_prod(*[torch.linspace(-3, 3, 200, dtype=torch.float64)] * 2)
    lann = pylann.build(model, x[::7], max_pieces=3)
    y = lann.apply(model)(x.requires_grad_())
    (slopes,) = torch.autograd.grad(y.sum(), x)
    maps = torch.cat([slopes, y - (slopes * x).sum(1, keepdim=True)], 1).detach()
    assert 10 < len(maps.round(decimals=7).unique(dim=0)) <= np.exp(lann.complexity)


@pytest.mark.parametrize("tolerance", [0.1, 0.03, 0.01])
@pytest.mark.parametrize("batch", [4, 60])
def test_the_stop_is_a_crossing_found_in_few_passes(monkeypatch, tolerance, batch):
    model, batches, passes = lenet(), list(IMAGES.split(batch)), []
    errors = pylann.tolerance_curve(model, [IMAGES], tolerance / 2, exhaustive=True).error
    measure = ModuleErrors.measure
    monkeypatch.setattr(ModuleErrors, "measure", lambda *a: passes.append(1) or measure(*a))
    lann = pylann.build(model, batches, tolerance)
    assert errors[lann.steps] <= tolerance < errors[lann.steps - 1]
    assert len(passes) <= 10


def test_a_tolerance_that_the_pieces_cannot_meet_is_an_error():
    with pytest.raises(pylann.ToleranceNotReached):
        pylann.build(lenet(), IMAGES, 1e-4, max_pieces=3)


@METHODS
def test_padding_counts_neither_in_the_error_nor_in_the_pieces(method):
    model, batches = strong(Text()), token_batches()
    options = {"method": method, "share": "model", "max_pieces": 6, "output": "centered"}
    lann = pylann.build(model, iter(batches), **options)
    assert (lann.complexity, lann.bounds_regions) == (None, False)
    assert "layer_norm" in lann.left_exact
    other = pylann.build(model, token_batches(padding=7), **options)
    np.testing.assert_allclose(other.tables[0].lines, lann.tables[0].lines, atol=1e-6)
    gaps, g = [], lann.apply(model)
    for tokens, mask, _ in (batch.values() for batch in batches):
        gap = (g(tokens, mask)["logits"] - model(tokens, mask)["logits"])[mask == 1]
        gaps.append(gap - gap.mean(1, keepdim=True))
    assert lann.error == pytest.approx(torch.cat(gaps).abs().mean().item(), rel=1e-3)


def test_a_hugging_face_model_takes_a_tokenizers_output():
    from transformers import BatchEncoding, DistilBertConfig, DistilBertForSequenceClassification

    sizes = {"vocab_size": 20, "dim": 8, "hidden_dim": 12, "n_layers": 2, "n_heads": 2}
    model = strong(DistilBertForSequenceClassification(DistilBertConfig(**sizes)), 20)
    batch = token_batches()[0]
    del batch["labels"]
    lann = pylann.build(model, BatchEncoding(batch), share="model", max_pieces=4, method="fitted")
    assert [site.activation for site in lann.sites] == ["gelu", "gelu", "relu"]
    gaps = lann.apply(model)(**batch).logits - model(**batch).logits
    assert lann.error == pytest.approx(gaps.abs().mean().item(), rel=1e-3)


@pytest.mark.parametrize(
    "given",
    [
        lambda x: x.double().numpy(),
        lambda x: x[:, 0],
        lambda x: (x, torch.zeros(len(x))),
        lambda x: TensorDataset(x, torch.zeros(len(x))),
        lambda x: DataLoader(TensorDataset(x, torch.zeros(len(x))), 32, shuffle=True),
        lambda x: (part.numpy() for part in x.split(50)),
        lambda x: [{"image": part, "label": part[:, 0, 0, 0]} for part in x.split(50)],
    ],
)
def test_every_form_of_data_gives_the_same_lann(given):
    model = lenet()
    ours, theirs = (pylann.build(model, data, max_pieces=5) for data in (given(IMAGES), IMAGES))
    assert (ours.rows, ours.complexity) == (120, theirs.complexity)
    assert ours.error == pytest.approx(theirs.error, rel=1e-4)


def test_flat_rows_need_their_shape_and_a_frame_keeps_its_names():
    model, frame = lenet(), pd.DataFrame(IMAGES.flatten(1).numpy()).add_prefix("p")
    with pytest.raises(UnsupportedModel, match="input_shape="):
        pylann.build(model, frame, 0.05)
    lann = pylann.build(model, frame, 0.05, input_shape=(1, 8, 8))
    assert lann.complexity == pylann.complexity(model, IMAGES, 0.05)
    assert lann.error_on(frame.iloc[:, ::-1]) == pytest.approx(lann.error)


def test_rows_of_differing_length_have_breakpoints_but_no_c():
    model = strong(nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 2)))
    for data in ([SERIES, SERIES[:, :2]], iter([SERIES, SERIES[:, :2]])):
        lann = pylann.build(model, data, 0.02)
        assert (lann.complexity, lann.rows) == (None, 120)
        tokens = torch.cat([SERIES.flatten(0, 1), SERIES[:, :2].flatten(0, 1)])
        assert lann.error == pytest.approx(true_error(lann, model, tokens), rel=1e-3)


def test_a_branch_that_only_a_late_batch_takes_is_found():
    def forward(m, x):
        return m.c(m.a(x).tanh() if len(x) != 7 else m.b(x).sigmoid())

    model = strong(Any(forward, a=nn.Linear(4, 5), b=nn.Linear(4, 5), c=nn.Linear(5, 2)))
    batches, pick = [ROWS[:50], ROWS[50:57]], lambda y, batch: y
    lann = pylann.build(model, batches, 0.01, output=pick, method="fitted")
    assert [site.activation for site in lann.sites] == ["tanh", "sigmoid"]
    errors = [len(x) * true_error(lann, model, x) for x in batches]
    assert lann.error == pytest.approx(sum(errors) / 57, rel=1e-3)
    with pytest.raises(PylannError, match="never saw"):
        pylann.build(model, batches[:1], 0.01, output=pick).error_on(batches)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_measured_as_it_runs(dtype):
    model = lenet().to(dtype)
    lann = pylann.build(model, IMAGES, 0.05)
    gaps = lann.apply(model)(IMAGES.to(dtype)).float() - model(IMAGES.to(dtype)).float()
    assert lann.error == pytest.approx(gaps.abs().mean().item(), rel=0.01)


def test_one_of_several_outputs_is_chosen_by_name_or_by_a_function():
    inner = lenet()
    model = Any(lambda m, x: {"mean": (y := m.net(x)), "spread": 3 * y}, net=inner)
    with pytest.raises(UnsupportedModel, match=r"gives mean, spread.*output="):
        pylann.build(model, IMAGES, 0.05)
    expected = pylann.complexity(inner, IMAGES, 0.05)
    assert pylann.complexity(model, IMAGES, 0.05, output="mean") == expected
    assert pylann.complexity(model, IMAGES, 0.15, output=lambda y, _: y["spread"]) == expected
    lann = pylann.build(model, IMAGES, 0.01, output=lambda y, _: y["mean"].sigmoid())
    gaps = lann.apply(model)(IMAGES)["mean"].sigmoid() - inner(IMAGES).sigmoid()
    assert lann.error == pytest.approx(gaps.abs().mean().item(), rel=1e-3)
    assert len(lann.sites) == 2


def test_the_json_has_the_factors_around_a_stretched_activation(tmp_path):
    lann = pylann.build(lenet(nn.SELU), IMAGES, max_pieces=30, share="model", method="fitted")
    lann.to_json(tmp_path / "m.json")
    (table,) = json.loads((tmp_path / "m.json").read_text())["tables"]
    (a, b), (c, d), (own,) = table["before"][0], table["after"][0], table["functions"]
    x = np.linspace(-2, 2, 9)
    piece = np.searchsorted(own["breakpoints"], z := a * x + b)
    found = c * (np.take(own["slopes"], piece) * z + np.take(own["intercepts"], piece)) + d
    np.testing.assert_allclose(found, torch.selu(torch.from_numpy(x)), atol=5e-3)
    with pytest.raises(PylannError, match="to_json"):
        lann.to_csv(tmp_path / "m.csv")


def test_a_relative_error_divides_by_each_outputs_spread():
    model = lenet()
    model[-1].weight.data[0] *= 100
    lann, y = pylann.build(model, IMAGES, 0.05, relative=True), model(IMAGES)
    gaps = (lann.apply(model)(IMAGES) - y).abs() / (y - y.mean(0)).abs().mean(0)
    assert lann.error == pytest.approx(gaps.mean().item(), rel=1e-3)


def test_bad_data_and_mixed_rows_are_refused():
    x = IMAGES.clone()
    x[77, 0, 3, 3] = torch.nan
    with pytest.raises(PylannError, match="row 77 of the data"):
        pylann.build(lenet(), x, 0.1)
    mixing = Any(lambda m, x: m.net(x - x.mean(0)), net=lenet())
    with pytest.raises(UnsupportedModel, match="other rows of its batch"):
        pylann.build(mixing, IMAGES, 0.1)
    lann = pylann.build(mixing, [IMAGES], 0.1)
    assert lann.error == pytest.approx(true_error(lann, mixing, IMAGES), rel=1e-3)


def test_the_model_and_the_random_state_are_left_as_they_were():
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1), nn.Dropout(), lenet()).train()
    before, state, x = copy.deepcopy(model.state_dict()), torch.get_rng_state(), IMAGES.clone()
    pylann.build(model, x, 0.05, method="fitted").apply(model)
    assert all(module.training for module in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(
        (model.state_dict(), torch.get_rng_state(), x), (before, state, IMAGES)
    )


def test_what_needs_a_dense_chain_says_so():
    model = lenet()
    lann = pylann.build(model, IMAGES, 0.1)
    for call in (
        lambda: pylann.ablation(model, IMAGES),
        lambda: pylann.build(model, IMAGES, 0.1, method="joint"),
        lambda: pylann.output_range(model, 0, 1, input_shape=IMAGES.shape[1:]),
        lambda: pylann.training.NeuronPruner(model, IMAGES, torch.optim.SGD(model.parameters())),
        lambda: lann.certify(0, 1),
        lann.to_relu,
        lann.amplification,
        lambda: lann.affine(IMAGES),
        lambda: lann.count_regions(0, 1),
        lambda: pylann.error_propagation(lann, IMAGES),
    ):
        with pytest.raises(UnsupportedModel, match="needs a dense chain") as refusal:
            call()
        assert "pylann.build" not in str(refusal.value)
        assert "lann.apply" not in str(refusal.value)


def test_a_saved_lann_holds_no_weights_and_refuses_other_ones(tmp_path):
    model, batches = strong(Text()), token_batches()
    lann = pylann.build(model, batches, 0.02, share="model", relative=True)
    lann.save(path := tmp_path / "m.lann")
    assert set(np.load(path)) == {"header", "units", "pieces_0", "starts_0", "lines_0"}
    for bare in (pylann.load(path), pickle.loads(pickle.dumps(lann))):
        assert (repr(bare), repr(bare.sites)) == (repr(lann), repr(lann.sites))
        with pytest.raises(PylannError, match="holds no weights"):
            bare.error_on(batches)
        tokens, mask, _ = batches[0].values()
        torch.testing.assert_close(bare.apply(model)(tokens, mask), lann.apply()(tokens, mask))
    assert pylann.load(path, copy.deepcopy(model)).error_on(batches) == pytest.approx(lann.error)
    model.head.bias.data[0] += 1e-3
    for call in (lambda: pylann.load(path, model), lann.apply, lambda: lann.error_on(batches)):
        with pytest.raises(PylannError, match="weights are not those"):
            call()


def test_outputs_beyond_the_memory_are_spooled_or_computed_again(monkeypatch):
    model = nn.Sequential(lenet(), nn.LayerNorm(3), nn.Linear(3, 20_000))
    batches = list(IMAGES.split(3)) * 3
    roomy = pylann.build(model, batches, max_pieces=3)
    tracemalloc.start()
    spooled = pylann.build(model, batches, max_pieces=3, memory=2**20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.setattr("pylann.lann.forward.general.module._MOST_ON_DISK", 0)
    again = pylann.build(model, batches, max_pieces=3, memory=2**20)
    assert roomy.error == spooled.error == pytest.approx(again.error)
    assert peak < 4 * 360 * 20_000 / 4


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU])
def test_one_channel_may_have_more_samples_than_a_packed_count_holds(activation):
    model = nn.Sequential(nn.Conv1d(1, 1, 1), activation(), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    model[0].weight.data.fill_(1), model[0].bias.data.fill_(0)
    values = torch.tensor([-1.0] + [1.5] * 7)
    few, many = (values.repeat(1, 1, count) for count in (1, 2**19))
    lann = pylann.build(model, [many, many], max_pieces=2, method="fitted")
    assert lann.pieces[0].tolist() == [2]
    assert true_error(lann, model, few) < 1e-3


def test_the_tracker_and_the_curve_follow_any_model():
    model, loader = lenet(), DataLoader(TensorDataset(IMAGES), 20)
    lann = pylann.build(model, loader, 0.05)
    assert ComplexityTracker(model, loader, 0.05).update()["complexity"] == lann.complexity
    estimate = ComplexityTracker(model, IMAGES, 0.05, rows=60).update()
    assert estimate["complexity"] == pytest.approx(lann.complexity, rel=0.05)
    curve = pylann.tolerance_curve(model, IMAGES, 0.02)
    assert curve.complexity_at(0.05) == pytest.approx(lann.complexity, rel=0.05)
    record = ComplexityTracker(strong(Text()), token_batches(), 0.02).update()
    assert np.isnan(record["complexity"])
    assert record["breakpoints"] > 0


def test_the_command_measures_an_onnx_file_or_an_architecture(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = lenet()
    torch.onnx.export(model, (IMAGES[:1],), "m.onnx", dynamo=False)
    torch.save(model.state_dict(), "m.pt")
    np.save("x.npy", IMAGES)
    expected = pylann.build(model, IMAGES, 0.05)
    assert pylann.complexity("m.onnx", "x.npy", 0.05) == expected.complexity
    assert "--architecture" in cli("measure", "m.pt", "x.npy").stderr
    outputs = "--tolerance 0.05 --held-out x.npy --export g.onnx --save g.npz --plot g.png --json"
    for source in (
        ["m.onnx"],
        ["m.pt", "--architecture", "tests.lann.forward.general.models:lenet"],
    ):
        facts = json.loads(cli("measure", source[0], "x.npy", *source[1:], *outputs.split()).stdout)
        assert facts["complexity"] == expected.complexity
        assert facts["held_out_error"] == pytest.approx(expected.error, rel=1e-4)
        session = onnxruntime.InferenceSession("g.onnx")
        (g,) = session.run(None, {session.get_inputs()[0].name: IMAGES.numpy()})
        np.testing.assert_allclose(g, expected(IMAGES), atol=1e-4)
    assert "2 site(s) of tanh" in cli("measure", "m.onnx", "x.npy", "--tolerance", 0.05).stdout


def test_the_command_takes_an_array_for_each_of_a_graphs_inputs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, batch = strong(Text()), token_batches()[0]
    del batch["labels"]
    names = {"input_names": list(batch), "output_names": ["logits", "hidden"]}
    torch.onnx.export(model, tuple(batch.values()), "m.onnx", dynamo=False, **names)
    np.savez("x.npz", **batch)
    facts = json.loads(cli("measure", "m.onnx", "x.npz", "--max-pieces", 5, "--json").stdout)
    assert facts["complexity"] is None
    assert facts["error"] == pytest.approx(pylann.build(model, batch, max_pieces=5).error, rel=1e-2)
