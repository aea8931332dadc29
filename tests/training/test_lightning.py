"""The Lightning callback, against the same tools in a plain loop."""

import pytest

from pylann import PylannError

lightning = pytest.importorskip("lightning")

import torch  # noqa: E402
from lightning.pytorch.callbacks import ModelCheckpoint  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402

from pylann.training import ComplexityTracker, CustomizedL1, NeuronPruner  # noqa: E402
from pylann.training.lightning import ComplexityCallback  # noqa: E402
from tests.training.test_tools import X, Y, adam, plain, train  # noqa: E402

LOADER = DataLoader(TensorDataset(X, Y), batch_size=64)
ALL = {"tolerance": 0.05, "prune_every": 2, "fraction": 0.1, "l1_weight": 1e-3}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Classifier(lightning.LightningModule):
    def __init__(self, penalty=lambda: 0):
        super().__init__()
        self.model, self.penalty = plain(), penalty

    def forward(self, x):
        return self.model(x)

    def configure_optimizers(self):
        return adam(self)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1]) + self.penalty()

    def validation_step(self, batch):
        pass


def fit(module, epochs, *callbacks, checkpoint=None):
    trainer = lightning.Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=any(isinstance(each, ModelCheckpoint) for each in callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, LOADER, LOADER, ckpt_path=checkpoint)
    return trainer


@pytest.fixture(scope="module")
def by_hand():
    """The model and the history after four epochs."""
    model = plain()
    optimizer = adam(model)
    tracker, penalty = ComplexityTracker(model, LOADER, 0.05), CustomizedL1(model, LOADER, 1e-3)
    pruner = NeuronPruner(model, LOADER, optimizer, 0.1)
    for epoch in range(1, 5):
        train(model, optimizer, LOADER, penalty=penalty)
        if epoch % 2 == 0:
            pruner.step()
        penalty.update()
        tracker.update()
    return model, tracker.history


@pytest.mark.parametrize(
    "saving",
    [{}, {"save_on_train_epoch_end": False}, {"every_n_train_steps": 4}],
    ids=["after the epoch", "after validation", "after the last batch"],
)
def test_a_resumed_training_is_that_of_the_plain_loop(by_hand, tmp_path, saving):
    first, second = ComplexityCallback(**ALL), ComplexityCallback(**ALL)
    trainer = fit(
        Classifier(first.penalty), 4, first, ModelCheckpoint(tmp_path, save_top_k=-1, **saving)
    )
    assert first.history == by_hand[1]
    assert trainer.callback_metrics["complexity"] == pytest.approx(by_hand[1][-1]["complexity"])

    resumed = Classifier(second.penalty)
    fit(resumed, 4, second, checkpoint=tmp_path / "epoch=1-step=8.ckpt")
    assert second.history == by_hand[1]
    torch.testing.assert_close(resumed.model.state_dict(), by_hand[0].state_dict())


def test_a_further_fit_goes_on_and_leaves_no_hook():
    module, callback = Classifier(), ComplexityCallback(prune_every=2)
    fit(module, 2, callback)
    fit(module, 1, callback)
    assert [record["epoch"] for record in callback.history] == [1, 2, 3]
    assert (module.model[0].weight == 0).all(dim=1).sum() == 1
    assert not module.model[0].weight._post_accumulate_grad_hooks
    with pytest.raises(PylannError, match="another model's history"):
        fit(Classifier(), 1, callback)


def test_a_penalty_that_would_do_nothing_is_refused():
    with pytest.raises(PylannError, match=r"add the callback's penalty\(\)"):
        fit(Classifier(), 1, ComplexityCallback(l1_weight=1e-3))
    callback = ComplexityCallback()
    with pytest.raises(PylannError, match="l1_weight="):
        fit(Classifier(callback.penalty), 1, callback)


def test_a_module_without_forward_is_asked_for_its_model(monkeypatch):
    monkeypatch.delattr(Classifier, "forward")
    with pytest.raises(PylannError, match="give the callback the model"):
        fit(Classifier(), 1, ComplexityCallback())


def test_two_callbacks_are_told_apart_and_the_penalty_may_be_asked_for_early():
    first = ComplexityCallback(tolerance=0.05, l1_weight=1e-3)
    second = ComplexityCallback(tolerance=0.01, relative=True, name="relative")
    assert first.penalty() == 0
    logged = fit(Classifier(first.penalty), 1, first, second).callback_metrics
    assert logged["breakpoints"] == first.history[0]["breakpoints"]
    assert (
        logged["relative/breakpoints"] == second.history[0]["breakpoints"] != logged["breakpoints"]
    )
