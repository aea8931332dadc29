"""The sweep's protocol in JAX: jit, vmap over networks, scan over rows and epochs."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp

RATE, MOMENTUM = 0.05, 0.3


def _forward(layers, x):
    for weights, bias in layers:
        x = jax.nn.sigmoid(x @ weights + bias)
    return x[..., 0]


def _train_one(widths, epochs, flat, table, training, validation):
    x = (jnp.arange(len(table))[:, None] >> jnp.arange(widths[0])[::-1] & 1).astype(jnp.float32)
    y = table.astype(jnp.float32)
    layers = []
    for fan_in, units in pairwise(widths):
        block = flat[: units * (fan_in + 1)].reshape(units, fan_in + 1)
        layers.append((block[:, :-1].T, block[:, -1]))
        flat = flat[block.size :]
    train, check = (x[training], y[training]), (x[validation], y[validation])

    def error(layers, x, y):
        return jnp.mean((_forward(layers, x) - y) ** 2)

    def row(state, example):
        layers, velocity = state
        gradient = jax.grad(error)(layers, *example)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v - RATE / 2 * g, velocity, gradient)
        return (jax.tree.map(jnp.add, layers, velocity), velocity), None

    def epoch(carried, number):
        state, best = carried
        state, _ = jax.lax.scan(row, state, train, unroll=4)  # Faster than 1, 8 or 16.
        now = (error(state[0], *check), number, state[0])
        return (state, jax.tree.map(partial(jnp.where, now[0] < best[0]), now, best)), None

    start = (layers, jax.tree.map(jnp.zeros_like, layers)), (jnp.inf, 0, layers)
    ((last, _), (_, best_epoch, best)), _ = jax.lax.scan(epoch, start, jnp.arange(1, epochs + 1))
    return best_epoch, error(last, *train), _forward(best, x)


def compile_trainer(widths, epochs, *arrays):
    """A function of (weights, tables, training, validation) that gives what the kernels write."""
    trainer = jax.jit(jax.vmap(partial(_train_one, widths, epochs))).lower(*arrays).compile()
    return lambda *arrays: jax.block_until_ready(trainer(*arrays))
