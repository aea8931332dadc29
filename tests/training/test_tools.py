"""The tracker, the pruner and customized L1, in real training loops."""

import copy
import csv
import gc
import io
import json
import math
import pickle
import weakref

import numpy as np
import pytest

import pylann
from pylann.experiments.moons import two_moons

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402

from pylann.training import ComplexityTracker, CustomizedL1, NeuronPruner  # noqa: E402

X, Y = map(torch.as_tensor, two_moons(256))


def plain(activation=nn.Tanh):
    torch.manual_seed(0)
    layers = [nn.Linear(2, 20), activation(), nn.Linear(20, 40), activation(), nn.Linear(40, 2)]
    return nn.Sequential(*layers)


class Tangled(nn.Module):
    """Its layers are registered backwards, and it has dropout and batch normalisation."""

    def __init__(self):
        torch.manual_seed(0)
        super().__init__()
        self.last, self.second, self.first = nn.Linear(12, 2), nn.Linear(8, 12), nn.Linear(2, 8)
        self.norm, self.dropout = nn.BatchNorm1d(12), nn.Dropout(0.2)

    def forward(self, x):
        return self.last(self.norm(self.second(self.dropout(self.first(x).tanh()))).tanh())


def loader(**options):
    return DataLoader(TensorDataset(X, Y), batch_size=64, shuffle=True, **options)


def adam(model):
    return torch.optim.Adam(model.parameters(), 0.02)


def train(model, optimizer, batches=((X, Y),), epochs=1, penalty=lambda: 0):
    for _ in range(epochs):
        for x, y in batches:
            optimizer.zero_grad()
            (nn.functional.cross_entropy(model(x), y) + penalty()).backward()
            optimizer.step()


def same_weights(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_each_record_is_a_build_of_the_model_as_it_is_then():
    model = plain()
    optimizer, tracker = adam(model), ComplexityTracker(model, X, 0.05, grid_size=100)
    for epoch in (1, 2):
        train(model, optimizer, epochs=10)
        lann = pylann.build(model, X, 0.05, grid_size=100)
        record = tracker.update(loss=torch.tensor(0.5, requires_grad=True))
        measures = {name: getattr(lann, name) for name in ("complexity", "error", "breakpoints")}
        assert json.loads(json.dumps(record)) == {"epoch": epoch, **measures, "loss": 0.5}
    assert tracker.history[0]["complexity"] < tracker.history[1]["complexity"]


@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("rows", [None, 100])
def test_tracking_on_the_training_loader_changes_no_weight(own_generator, rows):
    def trained(tracked):
        model = Tangled()
        batches = loader(generator=torch.Generator().manual_seed(1) if own_generator else None)
        optimizer = adam(model)
        tracker = ComplexityTracker(model, batches, rows=rows) if tracked else None
        for _ in range(3):
            train(model, optimizer, batches)
            assert not tracked or tracker.update()["complexity"] > 0
        return model

    assert same_weights(trained(True), trained(False))


def test_the_data_is_read_once():
    tracker = ComplexityTracker(plain(), (x for x in X.split(100)), 0.01, rows=256)
    expected = pylann.build(plain(), X, 0.01).error
    assert tracker.update()["error"] == tracker.update()["error"] == expected


def test_a_sample_does_not_depend_on_how_the_loader_shuffles():
    model = plain()
    one, other = (ComplexityTracker(model, loader(), 0.01, rows=50) for _ in range(2))
    assert one.update() == other.update()
    whole = ComplexityTracker(model, X, 0.01).update()
    assert one.history[0]["error"] != whole["error"]
    assert one.history[0]["complexity"] == pytest.approx(whole["complexity"], rel=0.1)


@pytest.mark.parametrize("rows", [None, 100])
def test_an_unreachable_tolerance_and_diverged_weights_are_recorded_as_nan(rows):
    model = plain()
    unreachable = ComplexityTracker(model, X, 1e-9, rows, grid_size=10)
    with pytest.warns(RuntimeWarning, match="epoch 1 is recorded as NaN: no piece is left"):
        assert math.isnan(unreachable.update()["complexity"])
    tracker = ComplexityTracker(model, X)
    tracker.update()
    model[0].weight.data[0] = math.nan
    with pytest.warns(RuntimeWarning, match="epoch 2 is recorded as NaN: .*NaN"):
        assert math.isnan(tracker.update()["error"])


def test_mistakes_are_refused_before_training():
    with pytest.raises(pylann.PylannError, match="grid_size"):
        ComplexityTracker(plain(), X, grid_size=1)
    with pytest.raises(pylann.PylannError, match="every epoch would get the same C"):
        ComplexityTracker(pylann.as_network(plain()), X)
    with pytest.raises(TypeError, match="gridsize"):
        ComplexityTracker(plain(), X, gridsize=100)
    with pytest.raises(pylann.PylannError, match="row 1 "):
        ComplexityTracker(plain(), [[0, 0], [0, math.inf]])
    with pytest.raises(pylann.PylannError, match="takes 2 input"):
        CustomizedL1(plain(), torch.zeros(5, 3))


def test_the_history_is_a_table(tmp_path):
    tracker = ComplexityTracker(plain(), X)
    tracker.update(0)
    tracker.update(5, **{"=loss": 2})
    tracker.to_csv(tmp_path / "history.csv")
    header, first, second = csv.reader((tmp_path / "history.csv").read_text().splitlines())
    assert header == ["epoch", "complexity", "error", "breakpoints", "'=loss"]
    assert (first[0], first[-1], second[0], second[-1]) == ("0", "", "5", "2.0")
    with pytest.raises(pylann.PylannError, match="another name"):
        tracker.update(error=0.1)


@pytest.mark.parametrize(("activation", "centre"), [(nn.Tanh, 0), (nn.Sigmoid, 0.5)])
def test_pruning_takes_the_neurons_furthest_from_the_linear_regime(activation, centre):
    model = plain(activation)
    furthest = [(model[:end](X) - centre).abs().mean(0).argsort(descending=True) for end in (2, 4)]
    pruner = NeuronPruner(model, X, adam(model), fraction=0.1)
    assert pruner.step() == 6
    for pruned, order, count in zip(pruner.pruned, furthest, (2, 4), strict=True):
        assert set(np.flatnonzero(pruned)) == set(order[:count].tolist())


def test_pruning_takes_at_least_one_and_stops_at_the_limit():
    model = plain()
    pruner = NeuronPruner(model, X, adam(model))
    assert [pruner.step() for _ in range(13)] == [3] + [2] * 5 + [1] * 5 + [0] * 2
    assert [pruned.sum() for pruned in pruner.pruned] == [6, 12]


@pytest.mark.parametrize("make", [plain, Tangled])
@pytest.mark.parametrize(
    "optimise",
    [
        adam,
        lambda model: torch.optim.AdamW(model.parameters(), 0.02, fused=True),
        lambda model: torch.optim.SGD(model.parameters(), 0.1, momentum=0.9),
    ],
)
def test_pruned_neurons_stay_pruned_while_the_rest_train(make, optimise):
    model = make()
    optimizer = optimise(model)
    train(model, optimizer, epochs=5)
    pruner = NeuronPruner(model, X, optimizer, fraction=0.25)
    pruner.step()
    before = pylann.as_network(model)
    train(model, optimizer, epochs=5)
    after = pylann.as_network(model)
    for layer, pruned in enumerate(pruner.pruned):
        assert pruned.any()
        assert not after.weights[layer][pruned].any()
        assert not after.biases[layer][pruned].any()
        assert (after.weights[layer] != before.weights[layer])[~pruned].any(axis=1).all()
    make().load_state_dict(model.state_dict())
    assert same_weights(copy.deepcopy(model), model)


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.SyncBatchNorm])
@pytest.mark.parametrize("norm_first", [True, False])
def test_clipped_training_after_pruning_is_that_of_a_narrower_model(norm, norm_first):
    def make(width):
        middle = [norm(width), nn.Tanh()][:: 1 if norm_first else -1]
        return nn.Sequential(nn.Linear(2, width), *middle, nn.Linear(width, 2)).double()

    def train_clipped(model, optimizer):
        for _ in range(20):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(X.double()), Y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

    torch.manual_seed(0)
    model, narrow = make(10), make(8)
    # After the activation, a pruned neuron's shift would act as a second bias of the outputs.
    for each in (model, narrow):
        each[1 if norm_first else 2].bias.requires_grad_(norm_first)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    train_clipped(model, optimizer)
    pruner = NeuronPruner(model, X, optimizer, fraction=0.2)
    pruner.step()
    kept, state = ~pruner.pruned[0], model.state_dict()
    narrow.load_state_dict(
        {name: v[kept] if v.shape[:1] == (10,) else v for name, v in state.items()}
        | {"3.weight": state["3.weight"][:, kept]}
    )
    train_clipped(model, optimizer)
    train_clipped(narrow, torch.optim.SGD(narrow.parameters(), 0.1))
    assert torch.allclose(model(X.double()), narrow(X.double()))


def test_pruned_neurons_stay_at_zero_within_a_line_search():
    model = plain()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=5, line_search_fn="strong_wolfe")
    pruner = NeuronPruner(model, X, optimizer, fraction=0.1)

    def closure():
        assert not model[2].weight[pruner.pruned[1]].any()
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(X), Y)).backward()
        return loss

    optimizer.step(closure)
    assert pruner.step() == 6
    assert optimizer.step(closure) > closure()


def test_another_optimizer_revives_no_neuron_but_trains_weights_that_were_reset():
    model = plain()
    pruner = NeuronPruner(model, X, adam(model))
    pruner.step()
    train(model, adam(model))
    assert not model[0].weight[pruner.pruned[0]].any()
    model.load_state_dict((fresh := plain()).state_dict())
    for each in (model, fresh):
        train(each, adam(each))
    assert same_weights(model, fresh)


def test_a_pruner_pickles_and_its_model_does_not_keep_it_alive():
    model = plain()
    pruner = NeuronPruner(model, X, adam(model))
    pruner.step()
    assert np.array_equal(pickle.loads(pickle.dumps(pruner)).pruned[0], pruner.pruned[0])
    pruner = weakref.ref(pruner)
    gc.collect()
    assert pruner() is None


def test_a_removed_pruner_lets_neurons_grow_back():
    model = plain()
    optimizer = adam(model)
    pruner = NeuronPruner(model, X, optimizer)
    pruner.step()
    pruner.remove()
    assert not model[0].weight[pruner.pruned[0]].any()
    train(model, optimizer)
    assert model[0].weight[pruner.pruned[0]].all()


def test_pruning_refuses_what_it_could_not_keep_at_zero():
    model = plain()
    with pytest.raises(pylann.PylannError, match="could grow back"):
        NeuronPruner(model, X, adam(plain()))
    with pytest.raises(pylann.PylannError, match="at most 1"):
        NeuronPruner(model, X, adam(model), fraction=5)
    nn.utils.parametrizations.weight_norm(model[0])
    with pytest.raises(pylann.UnsupportedModel, match="weight_norm"):
        NeuronPruner(model, X, adam(model))
    twice = nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
    with pytest.raises(pylann.UnsupportedModel, match="Linear of its own"):
        NeuronPruner(twice, X, adam(twice))
    assert not any(module._forward_hooks for module in twice.modules())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_customized_l1_weighs_incoming_weights_by_the_mean_slope(dtype):
    model, x = plain().to(dtype), X.to(dtype)
    penalty = CustomizedL1(model, x, weight=0.01)
    train(model, adam(model), [(x, Y)], epochs=10)
    with torch.inference_mode():
        penalty.update()
    slopes = [(1 - model[:end](x).detach() ** 2).mean(dim=0) for end in (2, 4)]
    coefficients = [0.01 * each / torch.cat(slopes).mean() for each in slopes]
    model.zero_grad()
    penalty().backward()
    for layer, expected, ours in zip(model[:4:2], coefficients, penalty.coefficients, strict=True):
        assert np.allclose(ours, expected)
        assert torch.allclose(layer.weight.grad, expected[:, None] * layer.weight.sign())
    assert model[4].weight.grad is None
    assert model[0].bias.grad is None


def test_the_coefficients_do_not_depend_on_how_the_loader_shuffles():
    loaders = (loader(generator=torch.Generator().manual_seed(seed)) for seed in (0, 1))
    one, other = (CustomizedL1(plain(), batches).coefficients for batches in loaders)
    assert all(map(np.array_equal, one, other))


def test_the_penalty_trains_after_validation_took_it_to_another_device():
    model = plain()
    penalty = CustomizedL1(model, X)
    model.to("meta")
    with torch.inference_mode():
        penalty()
    penalty().backward()
    assert model[0].weight.grad is not None


def test_a_resumed_run_ends_where_an_unbroken_one_does():
    def start():
        model = plain()
        optimizer = adam(model)
        tools = ComplexityTracker(model, X), NeuronPruner(model, X, optimizer)
        return model, optimizer, *tools, CustomizedL1(model, X)

    def go_on(model, optimizer, tracker, pruner, penalty):
        for _ in range(2):
            penalty.update()
            train(model, optimizer, epochs=3, penalty=penalty)
            pruner.step()
            tracker.update()
            penalty.weight *= 2
        train(model, optimizer, penalty=penalty)

    unbroken, resumed = start(), start()
    go_on(*unbroken)
    for part, state in zip(
        resumed, through_a_file([p.state_dict() for p in unbroken]), strict=True
    ):
        part.load_state_dict(state)
    assert unbroken[4]() == resumed[4]()
    go_on(*unbroken)
    go_on(*resumed)
    assert same_weights(unbroken[0], resumed[0])
    assert resumed[2].history == unbroken[2].history
    assert [record["epoch"] for record in resumed[2].history] == [1, 2, 3, 4]


def test_a_state_dict_that_does_not_fit_is_refused():
    penalty, tracker = CustomizedL1(plain(), X), ComplexityTracker(plain(), X)
    for tool, state, message in [
        (penalty, tracker.state_dict(), "not the state dict of a CustomizedL1"),
        (penalty, CustomizedL1(Tangled(), X).state_dict(), r"widths \[8, 12\]"),
        (penalty, penalty.state_dict() | {"version": 2}, "upgrade pylann"),
        (tracker, ComplexityTracker(plain(), X, 0.2).state_dict(), "cannot be continued"),
        (tracker, ComplexityTracker(plain(), X, output="centered").state_dict(), "centered"),
    ]:
        with pytest.raises(pylann.PylannError, match=message):
            tool.load_state_dict(state)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_tools_follow_a_model_to_the_gpu():
    model = plain()
    optimizer, tracker, penalty = adam(model), ComplexityTracker(model, X), CustomizedL1(model, X)
    pruner = NeuronPruner(model, X.cuda(), optimizer)
    model.cuda()
    pruner.step()
    penalty.update()
    train(model, optimizer, [(X.cuda(), Y.cuda())], epochs=20, penalty=penalty)
    assert not model[0].weight.cpu()[pruner.pruned[0]].any()
    assert tracker.update()["complexity"] > 0
