"""The protocol of the sweep's trainer."""

from itertools import pairwise
from typing import Protocol

import numpy as np


def parameter_count(widths: np.ndarray) -> int:
    """The weights and biases of a network, from its widths as `train_networks` takes them."""
    return sum((inputs + 1) * neurons for inputs, neurons in pairwise(widths.tolist()))


class BackpropKernels(Protocol):
    def networks_per_batch(self, widths: np.ndarray, row_passes: int) -> int:
        """How many networks one call of `train_networks` should get. No result depends on it.

        `row_passes` is the training rows times the epochs. A batch is what a thread or a worker
        takes at a time, and what is lost of an interrupted sweep.
        """

    def train_networks(
        self,
        widths: np.ndarray,
        weights: np.ndarray,
        tables: np.ndarray,
        training: np.ndarray,
        validation: np.ndarray,
        epochs: int,
        rate: float,
        momentum: float,
        bipolar: bool,
        best_epoch: np.ndarray,
        train_error: np.ndarray,
        outputs: np.ndarray,
        stop: np.ndarray,
    ) -> None:
        """Train networks of one architecture by backpropagation, each on its own function.

        Each neuron is logistic. Input i of row r is bit N - 1 - i of r, and with `bipolar` a 0 is
        fed as -1. An epoch takes the training rows in order, and after each one does
        v = momentum * v - rate * d(½ (output - target)²)/dw and w += v, from v = 0. The best epoch
        is the first after which the mean squared error on the validation rows is least.

        The caller draws all random numbers, so every back end starts alike. A network's results
        do not depend on its place in the batch, nor on the other networks.

        widths       int32 (layers + 1,): the N inputs, one or more hidden layers, and 1.
        weights      float32 (networks, parameters): layer after layer, and in it each neuron's
                     incoming weights and then its bias. Replaced by those of the best epoch.
        tables       uint8 (networks, 2**N): the targets, 0 or 1.
        training     int32 (networks, rows): row numbers, at least one.
        validation   int32 (networks, rows): the same.
        best_epoch   int32 (networks,), written: from 1 to `epochs`.
        train_error  float32 (networks,), written: mean squared error after the last epoch.
        outputs      float32 (networks, 2**N), written: each row's output at the best epoch.
        stop         uint8 (1,): once another thread sets it, return within a fraction of a
                     second. What has been written is then meaningless.
        """
