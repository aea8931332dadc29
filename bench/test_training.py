"""The training tools, beside an epoch and beside one forward pass."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import pylann
from bench.limits import fastest_forward_pass
from bench.mnist import images, mnist_case
from pylann.training import ComplexityTracker, CustomizedL1, NeuronPruner


@pytest.mark.parametrize("rows", [None, 5000])
def test_tracking(race, quick, rows):
    network, x = mnist_case("L3M100T", quick)
    labels = torch.as_tensor(images()[1][: len(x)]).long()
    loader = DataLoader(TensorDataset(torch.as_tensor(x), labels), batch_size=128, shuffle=True)
    model = network.to_torch()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    tracker = ComplexityTracker(model, loader, rows=rows)

    def epoch():
        torch.set_flush_denormal(True)
        for inputs, targets in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
        torch.set_flush_denormal(False)

    record, _ = race(tracker.update, {"an epoch through a DataLoader": epoch}, rounds=4)
    assert record["complexity"] == pytest.approx(pylann.complexity(model, x, 0.1), rel=0.02)


def test_a_pruning_step(race, quick):
    network, x = mnist_case("L3M100T", quick)
    model = network.to_torch()
    furthest = model[:2](torch.as_tensor(x)).abs().mean(dim=0).argmax()
    pruner = NeuronPruner(model, x, torch.optim.Adam(model.parameters()), fraction=0.01)
    race(pruner.step, {"one forward pass": fastest_forward_pass(network, x)})
    assert pruner.pruned[0][furthest]


def test_a_penalty_update(race, quick):
    network, x = mnist_case("L3M100T", quick)
    penalty = CustomizedL1(network.to_torch(), x, weight=1)
    race(penalty.update, {"one forward pass": fastest_forward_pass(network, x)})
    slopes = np.concatenate(pylann.build(network, x, 0.1).mean_slopes)
    assert np.allclose(np.concatenate(penalty.coefficients), slopes / slopes.mean(), atol=1e-2)
