"""How many labels flip when random neurons of one layer are silenced (Figure 5)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pylann.errors import PylannError, whole_number
from pylann.kernels import Array
from pylann.lann.analysis.fractions import fraction_of_layer, whole_part
from pylann.lann.forward.dense import DenseChain
from pylann.lann.forward.opening import open_dense
from pylann.lann.options import Options
from pylann.notebook import html_tables
from pylann.progress import progress_bar

MOST_TRIALS = 10_000

_TASK_TRIALS = 32


@dataclass(frozen=True, eq=False, repr=False)
class Ablation:
    """How many labels changed when neurons were silenced: the result of `ablation`.

    Attributes:
        fractions: (fractions,): how much of a layer was silenced.
        flipped: (hidden layers, fractions, repeats): the fraction of rows whose label changed.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [None, None], "tanh")
        >>> pylann.ablation(net, [-1.0, 1.0], fractions=[0, 1], repeats=3).flipped.shape
        (1, 2, 3)
    """

    fractions: np.ndarray
    flipped: np.ndarray

    def __repr__(self) -> str:
        lines = ["Labels flipped", "ablated " + "".join(f"{f:9.1%}" for f in self.fractions)]
        for layer, means in enumerate(self.flipped.mean(axis=2)):
            lines.append(f"layer {layer:<2}" + "".join(f"{mean:9.2%}" for mean in means))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        columns: dict[str, Any] = {"ablated": [f"{each:.1%}" for each in self.fractions]}
        for layer, means in enumerate(self.flipped.mean(axis=2)):
            columns[f"layer {layer}"] = [f"{mean:.2%}" for mean in means]
        return html_tables("Labels flipped", [("repeats", self.flipped.shape[2])], columns)


def ablation(
    model: Any,
    data: Any,
    fractions: float | Sequence[float] = (0.05, 0.1, 0.2, 0.3, 0.5),
    *,
    repeats: int = 10,
    seed: int = 0,
    activation: str | Sequence[str] | None = None,
    layers: Sequence[str] | None = None,
    input_shape: Sequence[int] | None = None,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Ablation:
    """Fix the outputs of random neurons at 0, one layer at a time, and count the changed labels.

    A row's label is its greatest output or, with only one output, whether that is above 0.

    Args:
        model: a network of fully connected layers, in any form that `as_network` takes.
        data: (rows, inputs), or anything else that `build` takes.
        fractions: how much of a layer to silence, each from 0 to 1. It is rounded down to whole
            neurons, but only 0 gives none.
        repeats: how many random choices of neurons to try for each layer and fraction.
        seed: the same seed gives the same choices.
        activation: for a source that does not name it, as for `as_network`.
        layers: the layers to use, as for `as_network`.
        input_shape: the shape of one row, where the model leaves it open.
        backend: which kernels to run: "auto", "cuda", "cpp" or "numba".
        threads: how many CPU threads to use; by default all cores.
        progress: whether to show a progress bar; by default for long work on a terminal.

    Returns:
        The fraction of labels that changed in each trial.

    Examples:
        >>> import pylann
        >>> net = pylann.Network([[[1.0]], [[1.0]]], [None, None], "tanh")
        >>> pylann.ablation(net, [-2.0, -1.0, 1.0, 2.0], fractions=1, repeats=1).flipped
        array([[[0.5]]])
    """
    given = np.ravel(fractions).tolist()
    checked = np.array(
        [0.0 if each == 0 else fraction_of_layer(each, "a fraction") for each in given]
    )
    repeats = whole_number(repeats, "repeats", 1)
    if not 0 < (trials := len(checked) * repeats) <= MOST_TRIALS:
        raise PylannError(f"fractions times repeats must be from 1 to {MOST_TRIALS:,}")
    random = np.random.default_rng(whole_number(seed, "the seed"))
    options = Options(
        activation=activation,
        layers=layers,
        input_shape=input_shape,
        backend=backend,
        threads=threads,
    )
    with (
        open_dense(model, data, options) as f,
        progress_bar("Ablating", len(f.sites) * trials, "trials", progress) as advance,
    ):
        flips = np.zeros((len(f.sites), trials))
        for layer, width in enumerate(site.neurons for site in f.sites):
            counts = np.repeat(
                [max(each > 0, whole_part(each * width)) for each in checked], repeats
            )
            for start in range(0, trials, _TASK_TRIALS):
                some = slice(start, start + _TASK_TRIALS)
                kept = np.array([random.permutation(width) >= count for count in counts[some]])
                flips[layer, some] = _flipped(f, layer, kept.astype(f.dtype))
                advance(len(kept))
    return Ablation(checked, flips.reshape(len(flips), len(checked), repeats))


def _flipped(f: DenseChain, ablated: int, kept: np.ndarray) -> np.ndarray:
    """For each row of `kept`, a mask of a site's neurons: the fraction of labels that change."""
    arrays, masks = f.batches.arrays, f.batches.arrays.put(kept)

    def run_batch(batch: int, worker: int) -> list[Array]:
        intact: list[Array] = []
        state = f.start(batch)
        labels = _labels(f.run_f(batch, state, worker, lambda _, z, h: intact.append(h)))

        def at_site(mask: Array, site: int, z: Array) -> Array:
            if site == ablated:
                return intact[site] * mask[:, np.newaxis]
            return f.sites[site].curve.function(z)

        runs = (f.run(None, partial(at_site, mask), worker, ablated) for mask in masks)
        return [arrays.library.stack([(_labels(outputs) != labels).sum() for outputs in runs])]

    return f.batches.means(run_batch)[0]


def _labels(outputs: Array) -> Array:
    return outputs.argmax(axis=0) if len(outputs) > 1 else outputs[0] > 0
