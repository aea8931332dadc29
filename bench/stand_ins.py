"""Networks that people would hand to a solver, each with its box, and the rivals for that job."""

from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import pylann
from bench.mnist import images, mnist_case, sample_file
from pylann.experiments.moons import moons_network, two_moons

_LUNAR_ACTOR = ["mlp_extractor.policy_net.0", "mlp_extractor.policy_net.2", "action_net"]


def _read(name, *arguments, **options):
    path = sample_file(f"models/{name}") or pytest.skip(f"{name} is not in PYLANN_SAMPLES")
    return pylann.as_network(path, *arguments, **options)


def _train(model, x, y, loss, steps, rate):
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
    x, y = (torch.as_tensor(each, dtype=torch.float32) for each in (x, y))
    for rows in torch.randint(len(x), (steps, 256)):
        optimizer.zero_grad()
        loss(model(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return pylann.as_network(model)


def _two_layers(inputs, first, second, outputs, activation):
    torch.manual_seed(0)
    hidden = [nn.Linear(inputs, first), activation(), nn.Linear(first, second), activation()]
    return nn.Sequential(*hidden, nn.Linear(second, outputs))


def _surrogate(function, inputs, width):
    """A tanh network that was trained on a function over ±1."""
    x = pylann.sample_box([-1] * inputs, 1, 50_000)
    model = _two_layers(inputs, width, width, 1, nn.Tanh)
    network = _train(model, x, function(*x.T)[:, np.newaxis], nn.MSELoss(), 3000, 0.01)
    return network, -np.ones(inputs), np.ones(inputs)


def _swing_up(position, speed, angle, spin):
    """A cart-pole's energy controller, which saturates."""
    energy = 2 * spin**2 + np.cos(np.pi * angle) - 1
    return np.tanh(energy * spin * np.cos(np.pi * angle) - position / 2 - speed / 2)


def _friedman(a, b, c, d, e, *others):
    """Friedman's first test function, with a term for seven more inputs."""
    a, b, c, d, e = (np.array([a, b, c, d, e]) + 1) / 2
    return np.sin(np.pi * a * b) + 2 * (c - 0.5) ** 2 + d + e / 2 + np.tanh(sum(others) / 2) / 2


def _moons():
    x = two_moons()[0].astype(np.float64)
    return moons_network(), x.min(axis=0), x.max(axis=0)


def _lunar_lander():
    high = np.array([1.0] * 6 + [0, 0])
    return _read("sb3_lunarlander_policy.pth", "tanh", layers=_LUNAR_ACTOR), -high, high


def _mnist_ball():
    sample_file("data/mnist.npz") or pytest.skip("mnist.npz is not in PYLANN_SAMPLES")
    image = images(part="test")[0][0].astype(np.float64)
    return mnist_case("L3M100T", False)[0], *np.clip([image - 0.01, image + 0.01], 0, 1)


CASES = {
    "wave": lambda: _surrogate(lambda t: np.exp(-t - 1) * np.sin(7 * t), 1, 32),
    "physics-informed": lambda: (_read("pinn_sigmoid_5x5.pt", "sigmoid"), [0, 0], [2, 1]),
    "process surrogate": lambda: (_read("idaes_sco2_tanh_4x20.keras"), [0, 0], [1, 1]),
    "two moons": _moons,
    "controller": lambda: _surrogate(_swing_up, 4, 64),
    "LunarLander": _lunar_lander,
    "Friedman": lambda: _surrogate(_friedman, 12, 32),
    "MNIST ball": _mnist_ball,
}


@cache
def case(name):
    """A network, and the lower and upper ends of its box."""
    network, low, high = CASES[name]()
    return network, np.array(low, np.float64), np.array(high, np.float64)


def least_relu_copy(network, x, new, tolerance, steps=4000, most=1024):
    """The fewest units with which two layers of ReLUs, trained on f, meet a relative tolerance.

    Their number is doubled, and then bisected to within a tenth. It returns `most` if it gives up.
    """
    y, wanted = network(x), network(new)
    spreads = abs(y - y.mean(axis=0)).mean(axis=0)
    scale = np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    x, new = (x - x.mean(axis=0)) / scale, (new - x.mean(axis=0)) / scale
    y, wanted = (y - y.mean(axis=0)) / spreads, (wanted - y.mean(axis=0)) / spreads

    def meets(units):
        model = _two_layers(x.shape[1], units - units // 2, units // 2, y.shape[1], nn.ReLU)
        copy = _train(model, x, y, nn.L1Loss(), steps, 0.02)
        return abs(copy(new) - wanted).mean() <= tolerance

    fails, passes = 8, 16
    while passes < most and not meets(passes):
        fails, passes = passes, 2 * passes
    while passes - fails > max(1, passes / 10):
        middle = (fails + passes) // 2
        fails, passes = (fails, middle) if meets(middle) else (middle, passes)
    return passes
