"""The forward pass of one chain of fully connected layers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from pylann.data.rows import DEFAULT_MEMORY, open_rows
from pylann.errors import PylannError
from pylann.kernels import Array, select, thread_count
from pylann.kernels.protocol.lann import PANEL
from pylann.lann.forward.batches import Batches, KeptValues
from pylann.lann.forward.protocol import AtSite, Changes, Gradients, Result, Tally, gradient_blocks
from pylann.network import Network
from pylann.progress import Advance
from pylann.sites import structure_of

Visitor = Callable[[int, Array, Array], None]

# With fewer inputs, multiplying a row again is quicker than gathering its scattered kept values.
_LEAST_GATHERED_INPUTS = 400


class DenseChain:
    """A network on its rows. It meets `Forward`; its state is the first layer's values.

    Args:
        keep: whether many passes will follow, so that those values are worth keeping. The first
            pass must then check them.
        centre: whether to take each row's mean from its outputs.

    Attributes:
        model: the network that the user has, whose outputs `network` may have centred.
        targets: f's outputs, once it has been observed.
    """

    threads_in_batch = 1

    def __init__(
        self, model: Network, batches: Batches, keep: bool = False, centre: bool = False
    ) -> None:
        self.model, self.network = model, (network := centred(model) if centre else model)
        self.structure, self.batches, self.rows = structure_of(network), batches, len(batches.rows)
        self.sites, self.outputs, self.dtype = (
            self.structure.sites,
            network.widths[-1],
            network.dtype,
        )
        self.backend, self.workers = batches.backend, batches.threads
        self.targets: KeptValues | None = None
        self._arrays = arrays = batches.arrays
        self._weights = [arrays.put(matrix) for matrix in network.weights]
        self._biases = [arrays.put(bias[:, np.newaxis]) for bias in network.biases]
        room = max(network.widths[1:]) * batches.columns
        self._scratch = arrays.empty((batches.threads, 2, room), self.dtype)
        # The other half of the spare memory is for the pieces and the search for the stop.
        batch_bytes = batches.size * network.widths[1] * self.dtype.itemsize
        count = batches.spare_bytes // 2 // batch_bytes
        self._kept = KeptValues(batches, network.widths[1], count) if keep else None
        self._filled: set[int] = set()

    @cached_property
    def panels(self) -> np.ndarray:
        """The weights and biases after the first layer's, as `chain_errors` takes them."""
        layers = []
        for weights, biases in zip(self.network.weights[1:], self.network.biases[1:], strict=True):
            padded = np.zeros((-(-len(biases) // PANEL) * PANEL, weights.shape[1] + 1), self.dtype)
            padded[: len(biases), :-1], padded[: len(biases), -1] = weights, biases
            layers.append(padded.reshape(-1, PANEL, padded.shape[1]).transpose(0, 2, 1))
        return np.concatenate(layers, axis=None)

    def start(self, batch: int) -> Array:
        if self._kept is None or batch >= self._kept.count:
            z = self._first_layer(self.batches[batch])
            if self._kept is None:
                self.batches.require_finite(batch, 0, z)
            return z
        if batch not in self._filled:
            self._first_layer(self.batches[batch], self._kept[batch])
            self._filled.add(batch)
        return self._kept[batch]

    def start_on(self, rows: np.ndarray) -> Array:
        kept = self._kept
        is_kept = kept and len(self._filled) == kept.count and rows.max() < kept.rows
        if kept and is_kept and self.network.widths[0] >= _LEAST_GATHERED_INPUTS:
            return kept.take(rows)
        return self._first_layer(rows)

    def run(self, state: Array, at_site: AtSite, worker: int, first_site: int = 0) -> Array:
        z = state
        for site in range(first_site, len(self.sites)):
            outputs = at_site(site, z)
            if isinstance(outputs, Changes):
                z = self._layer_by_changes(site + 1, outputs, worker)
            else:
                room = self._room(worker, 0, len(self._weights[site + 1]), outputs.shape[1])
                z = self._layer(site + 1, outputs, room)
        return z

    def buffer(self, worker: int, height: int, width: int) -> Array:
        if height * width > self._scratch.shape[2]:
            return self._arrays.empty((height, width), self.dtype)
        return self._room(worker, 1, height, width)

    def run_f(self, batch: int, state: Array, worker: int, visit: Visitor | None = None) -> Array:
        """f's outputs on a batch, which must be finite. `visit(site, z, φ(z))` sees each site."""
        outputs = self.run(state, self._exact(visit), worker)
        self.batches.require_finite(batch, len(self.sites), outputs)
        return outputs

    def pre_activations(self) -> list[np.ndarray]:
        sample, size = self.batches.rows.sample(), self.batches.columns
        with np.errstate(all="ignore"):
            parts = [self._hidden(sample[i : i + size], 0) for i in range(0, len(sample), size)]
        return [np.hstack(site) for site in zip(*parts, strict=True)]

    def observe(self, tallies: Sequence[Tally], advance: Advance) -> float:
        batches = self.batches
        targets = self.targets = KeptValues(batches, self.outputs, batches.count)

        def run_batch(batch: int, worker: int) -> list[Any]:
            reaches = []

            def visit(site: int, z: Array, outputs: Array) -> None:
                reaches.append(reach := tallies[site].add(z, outputs, worker))
                limit = tallies[site].limit
                batches.require(reach < limit, batch, site, z, 0.999 * limit)

            targets[batch][...] = outputs = self.run_f(batch, self.start(batch), worker, visit)
            advance(outputs.shape[1])
            return reaches

        return max(batches.run_then(run_batch, lambda _, *all: max(map(float, all), default=0.0)))

    def map_gradients(
        self, weights: np.ndarray, reduce: Callable[[Gradients], Result]
    ) -> list[Result]:
        blocks = gradient_blocks(self.rows, weights)

        def run_block(index: int, worker: int) -> Result:
            rows, gradient = blocks[index]
            found = []
            for site, z in reversed(list(enumerate(self._hidden(rows, worker)))):
                found.append((z, self.network.weights[site + 1].T @ gradient))
                gradient = found[-1][1] * self.sites[site].curve.slope(z)
            return reduce(found[::-1])

        return self.batches.run(run_block, len(blocks))

    def _hidden(self, rows: np.ndarray, worker: int) -> list[np.ndarray]:
        """Each site's z in f, on the host."""
        hidden: list[np.ndarray] = []
        at_site = self._exact(lambda site, z, outputs: hidden.append(self._arrays.get(z).copy()))
        self.run(self._first_layer(rows), at_site, worker)
        return hidden

    def _exact(self, visit: Visitor | None) -> AtSite:
        def at_site(site: int, z: Array) -> Array:
            outputs = self.sites[site].curve.function(z)
            if visit:
                visit(site, z, outputs)
            return outputs

        return at_site

    def _first_layer(self, rows: slice | np.ndarray, out: Array | None = None) -> Array:
        return self._layer(0, self.batches.rows.among(self._arrays, rows).T, out)

    def _layer(self, layer: int, values: Array, out: Array | None) -> Array:
        return self._arrays.affine(self._weights[layer], values, self._biases[layer], out)

    def _layer_by_changes(self, layer: int, outputs: Changes, worker: int) -> np.ndarray:
        """The neurons that all versions share are multiplied only once."""
        weights = self._weights[layer]
        result = self._room(worker, 0, len(weights), outputs.changed.shape[1])
        np.dot(weights.take(outputs.changing, axis=1), outputs.changed, out=result)
        by_version = result.reshape(len(weights), -1, outputs.common.shape[1])
        by_version += self._layer(layer, outputs.common, None)[:, np.newaxis]
        return result

    def _room(self, worker: int, buffer: int, height: int, width: int) -> Array:
        return self._scratch[worker, buffer, : height * width].reshape(height, width)


@contextmanager
def open_chain(
    network: Network,
    data: Any,
    backend: str = "auto",
    threads: int | None = None,
    centre: bool = False,
) -> Iterator[DenseChain]:
    """`network` on `data`, ready for a pass."""
    chosen = select(backend)
    with open_rows(data, network, arrays=chosen.arrays) as rows, chosen.arrays.in_use():
        batches = Batches(rows, network.widths, chosen, thread_count(threads), DEFAULT_MEMORY)
        yield DenseChain(network, batches, centre=centre)


def centred(network: Network) -> Network:
    """The network that gives each row's outputs less their mean, which a softmax ignores."""
    if network.widths[-1] == 1:
        raise PylannError('output="centered" needs several outputs, and the network has one')
    weights, biases = (
        [*each[:-1], each[-1] - each[-1].mean(axis=0)] for each in (network.weights, network.biases)
    )
    return network.replaced(weights=weights, biases=biases)
