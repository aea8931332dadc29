"""Backward passes through any module, and which of a site's values they show to count.

A position at which no channel has a gradient, such as padding, has no effect on the output.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pylann.lann.forward.general.calls import Call
from pylann.sites import Site

_MOST_SIGNS = 2**16

Watcher = Callable[..., Tensor]
Rule = Literal["all", "mask", "gradient"]


class Probed(NamedTuple):
    """One call of a site: z, the gradient by φ(z), and the axis of their channels."""

    site: int
    z: Tensor
    gradient: Tensor
    axis: int | None


def backward(
    run: Callable[[Watcher], Tensor],
    weights: Tensor,
    seed: int,
    instead: Callable[[int, Tensor, int | None], bool] = lambda site, z, axis: False,
) -> tuple[Tensor, list[Probed]]:
    """f's (samples, outputs), and the gradients of Σ weights · f.

    Args:
        weights: (samples, outputs), or one for each output, which then get random signs.
        instead: sees each call first, and says whether it needs no gradient.
    """
    calls, probes = [], []

    def probed(site: int, z: Tensor, axis: int | None, exact: Callable[[], Tensor]) -> Tensor:
        if instead(site, z.detach(), axis):
            return exact()
        calls.append((site, z.detach().clone(), axis))
        probes.append(z.new_zeros(()).requires_grad_().expand_as(z))
        return exact() + probes[-1]

    with torch.enable_grad():
        y = run(probed)
        gradients: Sequence[Any] = [None] * len(probes)
        if probes and y.requires_grad:
            signed = weights if weights.ndim > 1 else _with_signs(weights, y, seed)
            # Given as `grad_outputs`, the weights would make torch import sympy, which is slow.
            total = (y * signed.to(y)).sum()
            with suppress(RuntimeError):  # An operation may have no derivative.
                gradients = torch.autograd.grad(total, probes, allow_unused=True)
    # Without a gradient, values are weighed by their density alone.
    return y.detach(), [
        Probed(site, z, torch.ones_like(z) if gradient is None else gradient, axis)
        for (site, z, axis), gradient in zip(calls, gradients, strict=True)
    ]


def used_positions(site: Site, gradient: Tensor, axis: int | None) -> Tensor | None:
    """For each position of each row, whether any channel has a gradient; None if all have."""
    if site.positions == 1:
        return None
    used = (gradient != 0 if axis is None else gradient.any(axis)).flatten()
    return None if used.all() else used


def kept(z: Tensor, axis: int | None, used: Tensor | None) -> tuple[Tensor, int | None]:
    """`z` at the `used` positions, and the axis of its channels."""
    if used is None:
        return z, axis
    if axis is None:
        return z.flatten()[used], None
    return z.movedim(axis, -1).reshape(len(used), -1)[used], 1


def by_neuron(z: Tensor, axis: int | None) -> Tensor:
    """(neurons, samples)."""
    return z.reshape(1, -1) if axis is None else z.movedim(axis, 0).reshape(z.shape[axis], -1)


class CountedValues:
    """Runs f on batches, and finds the values that count with as few backward passes as it can.

    The first batch with padding, and the first without, show for each site whether all positions
    count, or those of the attention mask. Only a site with another pattern needs a gradient again.

    Attributes:
        sizes: how many values each site had in the last run, counted or not.
    """

    def __init__(self, sites: Sequence[Site], run: Callable[[Call, Watcher], Tensor]) -> None:
        self._sites, self._run, self.sizes = sites, run, Counter[int]()
        self._rules: dict[bool, dict[int, Rule]] = {False: {}, True: {}}

    def run(self, call: Call, add: Callable[[int, Tensor, int | None], None]) -> Tensor:
        """f's outputs. `add(site, z, axis)` gets the values that count."""
        given = call.named.get("attention_mask")
        mask = given.flatten() != 0 if torch.is_tensor(given) and not given.all() else None
        # Under another name, padding shows as zeros among tokens, or as a mask that varies.
        whole = [t for t in call.tensors if not t.is_floating_point()]
        rules = self._rules[mask is not None or any(t.any() and not t.all() for t in whole)]

        self.sizes.clear()

        def by_rule(site: int, z: Tensor, axis: int | None) -> bool:
            self.sizes[site] += z.numel()
            rule = rules.get(site, "gradient")
            if (
                rule == "mask"
                and mask is not None
                and z.numel() == len(mask) * self._sites[site].neurons
            ):
                add(site, *kept(z, axis, mask))
                return True
            if rule == "all":
                add(site, z, axis)
            return rule == "all"

        def plainly(site: int, z: Tensor, axis: int | None, exact: Callable[[], Tensor]) -> Tensor:
            if not by_rule(site, z, axis):
                add(site, z, axis)
            return exact()

        if len(rules) == len(self._sites) and "gradient" not in rules.values():
            with torch.no_grad():
                return self._run(call, plainly)
        y, found = backward(partial(self._run, call), torch.ones(1), 0, by_rule)
        for site, z, gradient, axis in found:
            used = used_positions(self._sites[site], gradient, axis)
            add(site, *kept(z, axis, used))
            is_mask = used is not None and mask is not None and torch.equal(used, mask)
            rule: Rule = "all" if used is None else "mask" if is_mask else "gradient"
            rules[site] = rule if rules.get(site, rule) == rule else "gradient"
        return y


def _with_signs(weights: Tensor, y: Tensor, seed: int) -> Tensor:
    """Of the shape of `y`. For very many outputs, a few rows of signs take turns."""
    random, (samples, outputs) = torch.Generator().manual_seed(seed), y.shape
    distinct = min(samples, max(16, _MOST_SIGNS // outputs))
    signs = 2 * torch.randint(2, (distinct, outputs), generator=random) - 1
    flips = 2 * torch.randint(2, (samples, 1), generator=random) - 1
    return (signs * weights)[torch.arange(samples) % distinct].mul_(flips)
