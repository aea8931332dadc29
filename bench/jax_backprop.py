"""The sweep's protocol in JAX: jit, a batch of networks, and a scan over rows and epochs."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp

RATE, MOMENTUM = 0.05, 0.3


class _OneNetwork:
    """As JAX is usually written, for `vmap`."""

    @staticmethod
    def forward(layers, x):
        for weights, bias in layers:
            x = jax.nn.sigmoid(x @ weights + bias)
        return x[..., 0]

    @classmethod
    def descent(cls, layers, x, y):
        return jax.grad(lambda layers: -RATE / 2 * (cls.forward(layers, x) - y) ** 2)(layers)


class _NetworksLast:
    """Every array has a last axis of networks. With `jax.grad` this is half as fast, or less."""

    @staticmethod
    def signals(layers, x):
        found = [x]
        for weights, bias in layers:
            z = bias + sum(found[-1][..., i, None, :] * row for i, row in enumerate(weights))
            found.append(jax.nn.sigmoid(z))
        return found

    @classmethod
    def forward(cls, layers, x):
        return cls.signals(layers, x)[-1][..., 0, :]

    @classmethod
    def descent(cls, layers, x, y):
        *signals, output = cls.signals(layers, x)
        delta, found = RATE * (y - output) * output * (1 - output), []
        for (weights, _), signal in zip(layers[::-1], signals[::-1], strict=True):
            found.insert(0, (signal[:, None] * delta, delta))
            delta = (weights * delta).sum(1) * signal * (1 - signal)
        return found


def _train(layout, unroll, widths, epochs, flat, table, training, validation):
    networks = flat.shape[1:]
    layers = []
    for inputs, neurons in pairwise(widths):
        block, flat = jnp.split(flat, [neurons * (inputs + 1)])
        block = block.reshape(neurons, inputs + 1, *networks)
        layers.append((block[:, :-1].swapaxes(0, 1), block[:, -1]))

    def examples(rows):
        x = jnp.stack([rows >> bit & 1 for bit in range(widths[0])[::-1]], 1)
        return x.astype("f4"), jnp.take_along_axis(table, rows, 0).astype("f4")

    train, check = examples(training), examples(validation)

    def error(layers, x, y):
        return jnp.mean((layout.forward(layers, x) - y) ** 2, 0)

    def row(state, example):
        layers, velocity = state
        descent = layout.descent(layers, *example)
        velocity = jax.tree.map(lambda v, push: MOMENTUM * v + push, velocity, descent)
        return (jax.tree.map(jnp.add, layers, velocity), velocity), None

    def epoch(carried, number):
        state, best = carried
        state, _ = jax.lax.scan(row, state, train, unroll=unroll)
        now = (error(state[0], *check), number, state[0])
        return (state, jax.tree.map(partial(jnp.where, now[0] < best[0]), now, best)), None

    best = jnp.full(networks, jnp.inf), jnp.zeros(networks, int), layers
    start = (layers, jax.tree.map(jnp.zeros_like, layers)), best
    ((last, _), (_, best_epoch, best)), _ = jax.lax.scan(epoch, start, jnp.arange(1, epochs + 1))
    all_inputs, _ = examples(jnp.indices(table.shape)[0])
    return best_epoch, error(last, *train), layout.forward(best, all_inputs)


def compile_trainer(widths, epochs, *arrays, networks_last=False, unroll=4, options=None):
    """A function of (weights, tables, training, validation) that gives what the kernels write.

    With XLA's own settings, an `unroll` of 4 is faster than 1, 8 or 16. `options` are XLA's.
    """

    def transposed(*arrays):
        found = _train(_NetworksLast, unroll, widths, epochs, *(array.T for array in arrays))
        return tuple(array.T for array in found)

    mapped = jax.vmap(partial(_train, _OneNetwork, unroll, widths, epochs))
    trainer = jax.jit(transposed if networks_last else mapped).lower(*arrays).compile(options)
    return lambda *arrays: jax.block_until_ready(trainer(*arrays))
