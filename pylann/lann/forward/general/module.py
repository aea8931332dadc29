"""The forward pass of any torch module: its own `forward`, watched at its sites."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from pylann.data.rows import sample_indices
from pylann.errors import PylannError, UnsupportedModel
from pylann.kernels import Array, select, thread_count
from pylann.lann.forward.general.calls import Call, as_matrix
from pylann.lann.forward.general.data import Columns, ModelData, spaced
from pylann.lann.forward.general.gradients import (
    CountedValues,
    backward,
    by_neuron,
    kept,
    used_positions,
)
from pylann.lann.forward.general.running import ModuleOnData
from pylann.lann.forward.general.shelf import Shelf
from pylann.lann.forward.protocol import (
    GRADIENT_ROWS,
    AtSite,
    Gradients,
    Result,
    Tally,
    gradient_blocks,
)
from pylann.lann.options import Options
from pylann.models.torch.general import NewBranch, TracedModel
from pylann.progress import Advance
from pylann.sites import Site

_MOST_ON_DISK = 2**34  # Outputs beyond this are computed again.
_LEAST_RUN = 32  # A channel's values are left in place if so many lie in a row.
_SHARED_LANES = 16
_SAMPLED_VALUES = 2**16
_GRADIENT_SHARE = 1 / 8


class ModuleForward(ModuleOnData):
    """A torch module on its data. It meets `Forward`; its state is a `Call`.

    Batches run one after another, on torch's own threads. Outputs are (samples, outputs) tensors.
    """

    workers = 1

    def __init__(
        self, model: torch.nn.Module, traced: TracedModel, data: ModelData, options: Options
    ) -> None:
        super().__init__(model, traced, data, options)
        self.backend, self._shared = select(options.backend), options.share != "neuron"
        self.threads_in_batch = self.backend.arrays.threads(thread_count(options.threads))
        self.dtype: np.dtype = np.dtype(float if self.own_type == torch.float64 else np.float32)
        self._targets = Shelf(options.memory // 4)
        self.column_sums, self.samples = torch.zeros(self.outputs, dtype=torch.float64), 0

    def run(self, state: Call, at_site: AtSite, worker: int = 0) -> torch.Tensor:
        return as_matrix(self.result(state, at_site), state, self.output)

    @torch.no_grad()
    def result(self, call: Call, at_site: AtSite) -> torch.Tensor:
        """The chosen output in its own shape."""

        def in_lanes(site: int, z: torch.Tensor, lanes: int) -> torch.Tensor:
            outputs = at_site(site, self._placed(z.reshape(lanes, -1)))
            if self.backend.arrays.on_device(z) is None:
                outputs = self.backend.arrays.get(outputs)
            return torch.as_tensor(outputs).to(z).view(z.shape)

        def replaced(site: int, z: torch.Tensor, axis: int | None, exact: Any) -> torch.Tensor:
            if not z.numel():
                return z
            if axis is None or self._shared:
                return in_lanes(site, z, math.gcd(z.numel(), _SHARED_LANES))
            if z.is_contiguous() and z.stride(axis) >= _LEAST_RUN:  # In rounds of all channels.
                return in_lanes(site, z, math.prod(z.shape[: axis + 1]))
            moved = in_lanes(site, z.movedim(axis, 0), z.shape[axis])
            return torch.empty_like(z).copy_(moved.movedim(0, axis))

        return self._output(call, replaced)

    def buffer(self, worker: int, height: int, width: int) -> Array:
        return self.backend.arrays.empty((height, width), self.dtype)

    def targets(self, batch: int, call: Call) -> torch.Tensor:
        """f's outputs on a batch, on the host if they were kept."""
        if (held := self._targets.get(batch)) is not None:
            return torch.from_numpy(held)
        return self._finite(as_matrix(self._exact(call), call, self.output), batch)

    def pre_activations(self) -> list[np.ndarray]:
        found: list[list[np.ndarray]] = [[] for _ in self.sites]

        def note(site: int, z: torch.Tensor, axis: int | None, exact: Any) -> torch.Tensor:
            some = torch.from_numpy(sample_indices(z.numel(), _SAMPLED_VALUES))
            found[site].append(self.on_host(z.flatten()[some]))
            return exact()

        with torch.no_grad():
            for batch in spaced(len(self.data), 2 / len(self.data)):
                with suppress(NewBranch):  # `observe` comes to that.
                    self._output(self.start(batch), note)
        return [np.concatenate(values or [np.zeros(1)]) for values in found]

    def observe(self, tallies: Sequence[Tally], advance: Advance) -> float | None:
        largest, shapes, visited, is_even = 0.0, set(), set[int](), True
        self.column_sums[:], self.samples = 0, 0
        counted = CountedValues(self.sites, self._matrix)

        def add(site: int, z: torch.Tensor, axis: int | None) -> None:
            nonlocal largest
            if not z.numel():
                return
            if self._shared:
                z = z.reshape(math.gcd(self.sites[site].neurons, _SHARED_LANES), -1)
            else:
                z = by_neuron(z, axis)
            reach = float(self.backend.arrays.get(tallies[site].add(self._placed(z), None, 0)))
            if not reach < tallies[site].limit:
                raise PylannError(self._too_large(batch, self.sites[site].name))
            largest = max(largest, reach)
            visited.add(site)

        for batch in range(len(self.data)):
            call = self.start(batch)
            shapes.add(tuple(tensor.shape[1:] for tensor in call.tensors))
            try:
                y = counted.run(call, add)
            except NewBranch:
                self._follow_branch(call)
                return None
            if self.traced.may_have_woken:
                self.discover(call)
                if len(self.sites) > len(tallies):
                    return None
            self._keep(self._finite(y, batch), batch)
            advance(rows := len(call.tensors[0]))
            is_even &= all(_is_even(self.sites[i], n / rows) for i, n in counted.sizes.items())
        for site in set(range(len(self.sites))) - visited:
            add(site, torch.zeros(self.sites[site].neurons, 1), 0)
        if len(shapes) > 1 or not is_even:
            self.structure = replace(self.structure, inputs=None)
        return largest

    def map_gradients(
        self, weights: np.ndarray, reduce: Callable[[Gradients], Result]
    ) -> list[Result]:
        data, results, samples = self.data, [], np.zeros(len(self.sites))
        is_flat = self.samples == self.rows and all(site.positions == 1 for site in self.sites)

        def add(call: Call, at_outputs: Any, seed: int) -> None:
            _, found = backward(partial(self._matrix, call), torch.as_tensor(at_outputs), seed)
            by_site: list[list[Any]] = [[] for _ in self.sites]
            for site, z, gradient, axis in found:
                used = used_positions(self.sites[site], gradient, axis)
                by_site[site].append([by_neuron(*kept(each, axis, used)) for each in (z, gradient)])
            joined = list(map(self._joined, self.sites, by_site))
            samples[:] += [z.shape[1] for z, _ in joined]
            results.append(reduce(joined))

        if isinstance(data, Columns) and is_flat:  # As for a dense chain, with the same result.
            for rows, signed in gradient_blocks(self.rows, weights):
                add(self._caller(data.take(rows)), signed.T, 0)
            return results
        chosen = spaced(len(data), _GRADIENT_SHARE)
        for batch in np.random.default_rng(0).permutation(chosen).tolist():
            add(self.start(batch), weights, batch)
            if samples.min() >= GRADIENT_ROWS:
                break
        return results

    def _joined(self, site: Site, calls: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The z and the gradients of all of a site's calls, on the host."""
        calls = calls or [[torch.zeros(site.neurons, 0)] * 2]
        z, gradient = (self.on_host(torch.cat(each, 1)) for each in zip(*calls, strict=True))
        return z, gradient

    def _keep(self, y: torch.Tensor, batch: int) -> None:
        if y.shape[1] != self.outputs:
            raise UnsupportedModel(
                f"one batch has {self.outputs} outputs and another {y.shape[1]}: put the axis that "
                "varies before the last, with output="
            )
        self.column_sums += y.sum(0).double().cpu()
        self.samples += len(y)
        if self._targets.has_room(y.nbytes, _MOST_ON_DISK):
            self._targets.put(batch, y.cpu().contiguous().numpy(), y.nbytes)

    def _finite(self, y: torch.Tensor, batch: int) -> torch.Tensor:
        if not y.sum().isfinite() and not y.isfinite().all():
            raise PylannError(self._too_large(batch, "the output"))
        return y

    def _too_large(self, batch: int, place: str) -> str:
        for tensor in self.start(batch).tensors:
            if len(bad := (~tensor.isfinite()).nonzero()):
                row = int(bad[0, 0])
                where = f"row {row} of batch {batch}"
                if isinstance(self.data, Columns):
                    where = f"row {batch * self.data.size + row}"
                return f"{where} of the data (counting from 0) has NaN or infinity"
        return (
            f"batch {batch} of the data (counting from 0) gives NaN or a huge value at {place}: "
            "check the model's weights, and scale the data as it was scaled for training"
        )

    def _placed(self, z: torch.Tensor) -> Array:
        arrays = self.backend.arrays
        on_device = arrays.on_device(z)
        return arrays.put(self.on_host(z) if on_device is None else on_device, self.dtype)

    def on_host(self, z: torch.Tensor) -> np.ndarray:
        """A tensor as a contiguous array of `dtype`."""
        return z.detach().to("cpu", getattr(torch, self.dtype.name)).contiguous().numpy()


def _is_even(site: Site, values_a_row: float) -> bool:
    """Whether `positions` holds for every row. At an expert that gets whole rows it is a bound."""
    positions = values_a_row / site.neurons
    return positions == site.positions or positions < site.positions == 1
