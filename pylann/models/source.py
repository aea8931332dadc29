"""A model that has been read, and is checked against its own runtime once there are rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pylann.data.rows import Rows
from pylann.errors import PylannError
from pylann.inputs import require_same_axes, rounded
from pylann.models.agreement import require_agreement
from pylann.models.folding import Activations, fold, split_head
from pylann.models.operations import Chain, Scale
from pylann.network import Network


def trial_rows(width: int) -> np.ndarray:
    """Random rows of several sizes. A prime number of them fits no wrong shape."""
    sizes = np.array([[0.01], [0.1], [0.3], [1], [1], [3], [10]])
    return np.random.default_rng(0).standard_normal((len(sizes), width)) * sizes


def with_unused(x: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The rows `x` at the places that are `asked` for, and elsewhere ones, which mask nothing."""
    whole = np.ones((len(x), len(asked)), x.dtype)
    whole[:, asked] = x
    return whole


class Source:
    """A network that has no runtime of its own to be checked against."""

    def __init__(self, network: Network, input_shape: tuple[int, ...] | None = None) -> None:
        if input_shape:
            if math.prod(input_shape) != network.widths[0]:
                raise PylannError(
                    f"the network takes {network.widths[0]} input(s), not rows of the shape "
                    f"{input_shape}: leave input_shape out"
                )
            require_same_axes(network.inputs.shape, input_shape)
            shape = network.inputs.shape or input_shape
            network = network.replaced(inputs=replace(network.inputs, shape=shape))
        self._network = network

    def takes(self, data: Any) -> tuple[int, tuple[str, ...] | None]:
        """How many values a row of `data` must have, and their names if the model has any."""
        return self._network.widths[0], self._network.inputs.names

    def network(self, rows: Rows | None = None) -> Network:
        """The network, checked on some of `rows`, or else on trial rows."""
        return self._network


class FoldedChain(Source):
    """A reader's chain, as a network."""

    def __init__(
        self, chain: Chain, activation: Activations, input_shape: tuple[int, ...] | None = None
    ) -> None:
        super().__init__(fold(chain, activation), input_shape)
        self._chain, self._asked = chain, chain.asked_for()

    def network(self, rows: Rows | None = None) -> Network:
        if rows is not None:
            self._require_same_order(rows.columns)
        if self._chain.run is not None:
            x = (
                self._trial_rows()
                if rows is None
                else rows.fitted_to(self._network).typical_and_extreme()
            )
            x = x.reshape(len(x), -1)
            expected = self._chain.run(with_unused(x, self._asked))
            self.require_outputs(x, expected, "trial rows" if rows is None else "your rows")
        return self._network

    def require_outputs(self, x: np.ndarray, expected: np.ndarray, rows: str) -> None:
        """Refuse unless the network gives `expected`, the model's outputs before its head."""
        x = rounded(x, self._network.inputs.rounded_to)
        body, whole = split_head(self._chain.ops)[0], with_unused(x, self._asked)
        require_agreement(self._network, x, expected, body, whole, self._chain.precision, rows)

    def _trial_rows(self) -> np.ndarray:
        x = trial_rows(len(self._asked))
        types = [argument.dtype or "float" for argument in self._chain.arguments]
        if any("float" not in kind for kind in types):
            return (abs(12 * x).round() % (2 if "bool" in types else 128))[:, self._asked]
        leading = next(i for i, op in enumerate(self._chain.ops) if not isinstance(op, Scale))
        for op in self._chain.ops[:leading][::-1]:  # So that the neurons do not saturate.
            assert isinstance(op, Scale)
            x = (x - op.shift) / np.where(op.scale == 0, 1, op.scale)
        return x[:, self._asked]

    def _require_same_order(self, columns: tuple[str, ...] | None) -> None:
        """Names that an exporter made up are not looked for, but a table may still have them."""
        own = tuple(argument.name for argument in self._chain.arguments)
        if columns and columns != own and sorted(columns) == sorted(own):
            raise PylannError(
                f"the model takes {', '.join(own)}, in this order: order the columns so"
            )
