"""Batches reach a model as its user would pass them, and a saved LANN knows its model again."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import pylann
from pylann import PylannError, UnsupportedModel
from pylann.cli import main
from tests.networks import random_rows

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = 2 * torch.from_numpy(random_rows(97, 4))
TOKENS = torch.arange(24 * 7).reshape(24, 7) * 11 % 30
MASK = (torch.arange(7) < 2 + torch.arange(24)[:, None] % 6).long()


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


def gap(lann, model, run):
    with torch.no_grad():
        return (run(lann.apply(model)) - run(model)).abs().mean().item()


def reloaded(lann, model):
    lann.save("saved.lann")
    return pylann.load("saved.lann", model)


class Skip(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 8), nn.Linear(8, 1)

    def forward(self, x, shift=None, scale=1.0):
        return self.b(torch.tanh(scale * self.a(x if shift is None else x + shift))) + x[:, :1]


class Tagger(nn.Module):
    def __init__(self, max_norm=None):
        super().__init__()
        self.embedding = nn.Embedding(30, 8, max_norm=max_norm)
        self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 2)

    def forward(self, input_ids, attention_mask):
        return self.b(F.gelu(self.a(3 * self.embedding(input_ids) * attention_mask[..., None])))


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(4, 4)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.Linear(6, 2)) for _ in range(4)
        )

    def forward(self, x):
        chosen, y = self.router(x).argmax(-1), x.new_zeros(*x.shape[:-1], 2)
        for number, expert in enumerate(self.experts):
            if (chosen == number).any():
                y[chosen == number] = expert(x[chosen == number])
        return y


def test_a_loaded_lann_has_the_pieces_of_every_branch():
    model = Experts()
    lann = pylann.build(model, ROWS, tolerance=0.01)
    assert gap(reloaded(lann, model), model, lambda m: m(ROWS)) == pytest.approx(lann.error, 1e-3)


def test_the_order_of_routed_rows_does_not_change_the_complexity():
    model = Experts()
    chosen = model.router(ROWS).argmax(1)
    order = chosen.argsort()
    first, second = (pylann.build(model, ROWS[o], max_pieces=3) for o in (order, order.flip(0)))
    assert [site.positions for site in first.sites] == [1] * len(chosen.unique())
    assert first.complexity == pytest.approx(second.complexity)


def test_there_is_no_complexity_where_rows_differ_in_the_positions_that_reach_a_site():
    assert pylann.build(Experts(), ROWS[:96].reshape(8, 12, 4), max_pieces=3).complexity is None


def test_a_mask_given_by_position_leaves_padding_out():
    model = Tagger()
    lann = pylann.build(model, (TOKENS, MASK), tolerance=0.02)
    assert gap(lann, model, lambda m: m(TOKENS, MASK)[MASK == 1]) == pytest.approx(lann.error, 1e-3)


def test_an_encoders_mask_does_not_cut_the_decoders_output():
    class Translator(Tagger):
        def forward(self, input_ids, attention_mask, decoder_input_ids):
            source = super().forward(input_ids, attention_mask).mean(1, keepdim=True)
            return source + super().forward(decoder_input_ids, torch.ones_like(attention_mask))

    model = Translator()
    data = {"input_ids": TOKENS, "attention_mask": MASK, "decoder_input_ids": TOKENS.flip(0)}
    lann = pylann.build(model, data, tolerance=0.02)
    assert gap(lann, model, lambda m: m(**data)) == pytest.approx(lann.error, 1e-3)


def test_a_model_that_takes_any_keyword_gets_all_but_the_labels():
    class Open(Skip):
        def forward(self, x, **others):
            return super().forward(x, **others)

    model, data = Open(), {"x": ROWS, "shift": ROWS.flip(0)}
    lann = pylann.build(model, data | {"labels": ROWS[:, 0]}, tolerance=0.02)
    assert gap(lann, model, lambda m: m(**data)) == pytest.approx(lann.error, 1e-3)
    assert "left out of the data: labels" in lann.structure.notes


def test_an_outputs_name_is_taken_as_it_is_spelled():
    class Named(Skip):
        def forward(self, x):
            return {"centred_score": super().forward(x), "other": x}

    assert pylann.build(Named(), ROWS, 0.02, output="centred_score").output == "centred_score"


def test_a_part_that_may_be_labels_or_an_argument_is_asked_about():
    with pytest.raises(PylannError, match="may be labels or the model's argument shift"):
        pylann.build(Skip(), DataLoader(TensorDataset(ROWS, ROWS), 32), tolerance=0.02)


def test_a_number_in_a_batch_is_saved_with_the_call():
    model = Skip()
    lann = pylann.build(model, [{"x": ROWS, "scale": 2.0}], tolerance=0.02)
    found = gap(reloaded(lann, model), model, lambda m: m(ROWS, scale=2.0))
    assert found == pytest.approx(lann.error, 1e-3)


def test_single_images_are_not_taken_for_batches_of_their_channels():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 3, 3))
    with pytest.raises(UnsupportedModel, match="stack single examples"):
        pylann.build(model, list(torch.randn(20, 3, 8, 8)), tolerance=0.01)


def test_a_squeezed_last_batch_of_one_row_counts():
    class Squeezed(Skip):
        def forward(self, x):
            return super().forward(x).squeeze()

    model = Squeezed()
    lann = pylann.build(model, DataLoader(ROWS, 32), tolerance=0.02)
    assert gap(lann, model, lambda m: m(ROWS)) == pytest.approx(lann.error, 1e-3)


def test_a_graph_may_come_as_a_sparse_matrix():
    class OnGraph(Skip):
        def forward(self, x, edges):
            return self.b(edges @ torch.tanh(edges @ self.a(x)))

    model, edges = OnGraph(), torch.eye(97).roll(1, 0).to_sparse()
    lann = pylann.build(model, [(ROWS, edges)], tolerance=0.02)
    assert gap(lann, model, lambda m: m(ROWS, edges)) == pytest.approx(lann.error, 1e-3)


def test_vmap_is_refused_by_name():
    class Mapped(Skip):
        def forward(self, x):
            return torch.vmap(lambda row: self.b(self.a(row).tanh()) + row[:1])(x)

    with pytest.raises(UnsupportedModel, match="vmap"):
        pylann.build(Mapped(), ROWS, tolerance=0.02)


@pytest.mark.parametrize(
    "make", [lambda: torch.randn(8), lambda: nn.Parameter(torch.randn(8, dtype=torch.cfloat))]
)
def test_plain_attributes_and_complex_weights_tell_models_apart(make):
    class Scaled(Skip):
        def forward(self, x):
            return self.b(torch.tanh(self.a(x) * self.factor.abs())) + x[:, :1]

    model = Scaled()
    model.factor = make()
    lann = pylann.build(model, ROWS, tolerance=0.02)
    assert reloaded(lann, model).error_on(ROWS) == pytest.approx(lann.error, 1e-3)
    model.factor.data.mul_(3)
    with pytest.raises(PylannError, match="weights are not those"):
        reloaded(lann, model)


def test_an_embedding_that_rescales_itself_is_left_as_it_was():
    model = Tagger(max_norm=1)
    before = model.embedding.weight.clone()
    lann = pylann.build(model, (TOKENS, MASK), tolerance=0.02)
    assert torch.equal(model.embedding.weight, before)
    assert lann.error_on((TOKENS, MASK)) == pytest.approx(lann.error, 1e-3)


def test_an_npz_file_gives_optional_arguments_too():
    np.savez("rows.npz", x=ROWS, shift=ROWS.flip(0))
    model = Skip()
    lann = pylann.build(model, "rows.npz", tolerance=0.02)
    assert gap(lann, model, lambda m: m(ROWS, ROWS.flip(0))) == pytest.approx(lann.error, 1e-3)


def test_the_arrays_of_an_npz_file_that_are_no_arguments_are_shown_as_left_out():
    np.savez("rows.npz", x=ROWS, shift=ROWS, labels=ROWS[:, 0], mean=ROWS[0])
    lann = pylann.build(Skip(), "rows.npz", tolerance=0.02)
    note = "arrays left out, as no input of the model: labels, mean"
    assert lann.to_dict()["data_notes"] == [note]
    assert note in repr(lann)


def test_a_model_that_makes_its_decoders_input_from_labels_is_asked_for_that_input():
    transformers = pytest.importorskip("transformers")
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=30, decoder_start_token_id=0, **sizes)
    model = transformers.T5ForConditionalGeneration(config)
    data = {"input_ids": TOKENS, "labels": TOKENS}
    with pytest.raises(UnsupportedModel, match="add decoder_input_ids to the data"):
        pylann.build(model, data, max_pieces=2)
    data["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(TOKENS)
    assert len(pylann.build(model, data, max_pieces=2).sites) == 2


def test_the_command_measures_an_export_for_sequences_of_any_length():
    model, names = Tagger().eval(), ["input_ids", "attention_mask"]
    axes = {name: {0: "rows", 1: "length"} for name in names}
    torch.onnx.export(
        model, (TOKENS, MASK), "m.onnx", input_names=names, dynamic_axes=axes, dynamo=False
    )
    np.savez("text.npz", input_ids=TOKENS, attention_mask=MASK, labels=MASK[:, 0])
    run = CliRunner().invoke(main, "measure m.onnx text.npz --tolerance 0.03 --save m.lann")
    assert run.exit_code == 0, run.output
    assert "no input of the model: labels" in run.stdout
    live = pylann.build(model, (TOKENS, MASK), tolerance=0.03)
    assert pylann.load("m.lann").error == pytest.approx(live.error, 0.02)


def test_the_keys_that_files_hold_for_sites_stay_the_same():
    lann = pylann.build(Skip(), ROWS, tolerance=0.02)
    assert lann.model.curves == [['["a", [["tanh", [0]]], 0]', 0, -1]]


def test_an_activation_that_only_a_later_batch_uses_is_a_site():
    class Sometimes(Skip):
        def forward(self, x):
            extra = torch.sigmoid(self.b(self.a(x))).mean(1, keepdim=True)
            return super().forward(x) + extra if x.max() > 50 else super().forward(x)

    model = Sometimes()
    assert "b:sigmoid" in pylann.build(model, [ROWS], tolerance=0.02).structure.notes[0]
    lann = pylann.build(model, [ROWS, 50 * ROWS], tolerance=0.02)
    assert [site.name for site in lann.sites] == ["a:tanh", "b:sigmoid"]
