"""The three training tools as one Lightning callback."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from pylann.errors import PylannError, import_extra, whole_number
from pylann.lann.stopping.rules import PAPER_TOLERANCE
from pylann.training.penalty import CustomizedL1
from pylann.training.pruner import FRACTION, LIMIT, NeuronPruner
from pylann.training.state import pack, require_own
from pylann.training.tracker import ComplexityTracker

if TYPE_CHECKING:
    from lightning import Callback, LightningModule, Trainer
else:
    Callback = import_extra("lightning", "lightning", "the Lightning callback").Callback

__all__ = ["ComplexityCallback"]

_TOOLS = ("tracker", "pruner", "l1")


class ComplexityCallback(Callback):
    """Logs C after each epoch of a Lightning training, and on request prunes and penalises.

    It logs "complexity" and "breakpoints". Checkpoints hold its state, so a training resumes.

    Args:
        model: the part of the `LightningModule` to measure; by default all of it, by its `forward`.
        data: anything that `pylann.build` takes; by default the training loader.
        tolerance: the same for every epoch, so that their values of C can be compared.
        rows: use a fixed sample of this many rows, rather than all, for all three tools.
        prune_every: take a step of a `NeuronPruner` after every so many epochs.
        fraction: how much of each layer's remaining neurons such a step prunes.
        limit: the greatest fraction of a layer that is ever pruned.
        l1_weight: the weight of a `CustomizedL1`. Add `penalty()` to the loss for it.
        name: tells several of these callbacks apart. It goes before the names in the log.
        options: further keywords of `pylann.build`, such as `method`.

    Attributes:
        tracker: the `ComplexityTracker`, once training has started.
        pruner: the `NeuronPruner`, if one was asked for.
        l1: the `CustomizedL1`, if one was asked for.

    Examples:
        >>> from pylann.training.lightning import ComplexityCallback
        >>> ComplexityCallback(tolerance=0.05, prune_every=2).history
        []
    """

    def __init__(
        self,
        model: torch.nn.Module | None = None,
        data: Any = None,
        tolerance: float = PAPER_TOLERANCE,
        rows: int | None = None,
        *,
        prune_every: int | None = None,
        fraction: float = FRACTION,
        limit: float = LIMIT,
        l1_weight: float | None = None,
        name: str = "",
        **options: Any,
    ) -> None:
        self._model, self._data, self._rows, self._name = model, data, rows, name
        self._tracking = {"tolerance": tolerance, "rows": rows, **options}
        self._pruning = (fraction, limit, rows)
        self._every = (
            prune_every if prune_every is None else whole_number(prune_every, "prune_every", 1)
        )
        self._l1_weight, self._penalised = l1_weight, False
        self.tracker: ComplexityTracker | None = None
        self.pruner: NeuronPruner | None = None
        self.l1: CustomizedL1 | None = None
        self._open_epoch: int | None = None
        # Lightning loads a checkpoint before the loader exists that the tools are made from.
        self._loaded: dict[str, Any] | None = None

    @property
    def history(self) -> list[dict[str, float]]:
        """The tracker's records, one an epoch."""
        return self._states().get("tracker", {}).get("history", [])

    @property
    def state_key(self) -> str:
        """Its place in a checkpoint."""
        return f"ComplexityCallback{self._name}"

    def penalty(self) -> torch.Tensor:
        """The customized L1 penalty, to add to the loss in `training_step`."""
        if self.l1 is None and self._l1_weight is not None:  # As in Lightning's first validation.
            return torch.zeros(())
        if self.l1 is None:
            raise PylannError(
                "there is no penalty: give the callback l1_weight=, and the Trainer the callback"
            )
        self._penalised = True
        return self.l1()

    def on_train_start(self, trainer: "Trainer", module: "LightningModule") -> None:
        """Make the tools for the `trainer`'s loader and optimizer, and for the `module`."""
        model = module if self._model is None else self._model
        if type(model).forward.__qualname__ == "LightningModule.forward":
            raise PylannError("the module has no forward: give the callback the model to measure")
        if self.tracker and self.tracker.model is not model and self._loaded is None:
            raise PylannError("this callback holds another model's history: make a new one")
        if self._data is None and trainer.world_size > 1:
            raise PylannError("each process's loader has other rows: give the callback data=")
        if self._every and len(trainer.optimizers) != 1:
            raise PylannError("pruning needs one optimizer, which trains all the hidden layers")
        data = trainer.train_dataloader if self._data is None else self._data
        states = self._loaded = self._states()  # A further `fit` goes on from the last.
        self.on_train_end()
        self.tracker = ComplexityTracker(model, data, **self._tracking)
        if self._every:
            self.pruner = NeuronPruner(model, data, trainer.optimizers[0], *self._pruning)
        if self._l1_weight is not None:
            self.l1 = CustomizedL1(model, data, self._l1_weight, self._rows)
        for name, tool in self._tools().items():
            if name in states:
                tool.load_state_dict(states[name])
        self._loaded = None

    def on_train_batch_start(self, trainer: "Trainer", *_: Any) -> None:
        """End the epoch before, which a `trainer` skips if it resumes from its last batch."""
        if self._open_epoch is not None and self._open_epoch < trainer.current_epoch:
            self._end_epoch(self._open_epoch)
        self._open_epoch = trainer.current_epoch

    def on_train_batch_end(self, *_: Any) -> None:
        """Refuse to go on if the loss lacks the penalty that was asked for."""
        if self.l1 and not self._penalised:
            raise PylannError(
                "l1_weight does nothing yet: add the callback's penalty() to the loss"
            )

    def on_train_epoch_end(self, trainer: "Trainer", module: "LightningModule") -> None:
        """Prune if the `trainer`'s epoch calls for it, then measure, and log by the `module`."""
        record = self._end_epoch(trainer.current_epoch)
        prefix = self._name and f"{self._name}/"
        module.log_dict({prefix + name: record[name] for name in ("complexity", "breakpoints")})

    def on_train_end(self, *_: Any) -> None:
        """Take the pruner's hooks off the model."""
        if self.pruner:
            self.pruner.remove()

    def on_exception(self, *_: Any) -> None:
        """As at the end of training."""
        self.on_train_end()

    def state_dict(self) -> dict[str, Any]:
        """The tools' states, which Lightning puts into each checkpoint."""
        return pack("ComplexityCallback", tools=self._states(), open_epoch=self._open_epoch)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved `state` when training starts."""
        require_own("ComplexityCallback", state)
        self._loaded, self._open_epoch = state["tools"], state["open_epoch"]

    def _end_epoch(self, index: int) -> dict[str, float]:
        assert self.tracker
        # Lightning counts from 0, and does so again in a further `fit`.
        epoch = 1 + max([index, *(int(record["epoch"]) for record in self.tracker.history)])
        if self.pruner and self._every and epoch % self._every == 0:
            self.pruner.step()
        if self.l1:
            self.l1.update()
        self._open_epoch = None
        return self.tracker.update(epoch)

    def _tools(self) -> dict[str, Any]:
        return {name: tool for name in _TOOLS if (tool := getattr(self, name))}

    def _states(self) -> dict[str, Any]:
        if self._loaded is not None:
            return self._loaded
        return {name: tool.state_dict() for name, tool in self._tools().items()}
