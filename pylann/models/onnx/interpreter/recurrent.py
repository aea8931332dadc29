"""RNN, GRU and LSTM, with their time steps written out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pylann.models.onnx.interpreter import elementwise
from pylann.models.onnx.interpreter.layout import require_one_of

State = tuple[Tensor, ...]
Curves = list[Callable[[Tensor], Tensor]]

_CURVES = ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "HardSigmoid")


def _rnn_step(x: Tensor, state: State, weight: Tensor, bias: Any, curves: Curves) -> State:
    return (curves[0](x + F.linear(state[0], weight, bias)),)


def _gru_step(x: Tensor, state: State, weight: Tensor, bias: Any, curves: Curves) -> State:
    (h,), (f, g) = state, curves
    (xz, xr, xn), (hz, hr, hn) = x.chunk(3, -1), F.linear(h, weight, bias).chunk(3, -1)
    reset, update = f(xr + hr), f(xz + hz)
    return ((1 - update) * g(xn + reset * hn) + update * h,)


def _gru_step_reset_first(
    x: Tensor, state: State, weight: Tensor, bias: Any, curves: Curves
) -> State:
    (h,), (f, g), gates = state, curves, 2 * weight.shape[1]
    x = x if bias is None else x + bias
    z, r = (x[:, :gates] + F.linear(h, weight[:gates])).chunk(2, -1)
    reset, update = f(r), f(z)
    return ((1 - update) * g(x[:, gates:] + F.linear(reset * h, weight[gates:])) + update * h,)


def _lstm_step(x: Tensor, state: State, weight: Tensor, bias: Any, curves: Curves) -> State:
    (h, c), (gate, g, squash) = state, curves
    i, o, f, new = (x + F.linear(h, weight, bias)).chunk(4, -1)
    c = gate(i) * g(new) + gate(f) * c
    return gate(o) * squash(c), c


def _recur(
    step: Callable[..., State],
    defaults: list[str],
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    weight_ih_reverse: Tensor | None = None,
    weight_hh_reverse: Tensor | None = None,
    bias_reverse: Tensor | None = None,
    *,
    activations: list[bytes] | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> State:
    """The last three inputs are not ONNX's: `fuse` gives a second direction its own weights."""
    require_one_of("direction", direction, "forward", "reverse", "bidirectional")
    require_one_of("input_forget", input_forget, 0)
    require_one_of("peepholes", peepholes is not None, False)
    require_one_of("layout", layout, 0)  # onnxruntime has no other.
    names = [name.decode() for name in activations] if activations else defaults * 2
    for name in names:
        require_one_of("activation", name, *_CURVES)
    if step is _gru_step and not linear_before_reset:
        step = _gru_step_reset_first
    initial = [initial_h, initial_c] if step is _lstm_step else [initial_h]
    zeros = x.new_zeros(x.shape[1], weight_hh.shape[2])
    results = []
    for d in range(1 + (direction == "bidirectional")):
        curves = [elementwise.OPERATORS[name] for name in names[d * len(defaults) :]]
        own, at = (weight_ih, weight_hh, bias), d
        if d and weight_ih_reverse is not None and weight_hh_reverse is not None:
            own, at = (weight_ih_reverse, weight_hh_reverse, bias_reverse), 0
        bias_ih, bias_hh = (None, None) if own[2] is None else own[2][at].chunk(2)
        state = tuple(zeros if each is None else each[d].expand_as(zeros) for each in initial)
        inputs = list(enumerate(F.linear(x, own[0][at], bias_ih).unbind()))
        ys = [zeros] * len(inputs)
        for t, x_t in inputs[::-1] if d or direction == "reverse" else inputs:
            new = step(x_t, state, own[1][at], bias_hh, curves[: len(defaults)])
            ys[t] = new[0]
            if lengths is not None:
                live = (lengths > t)[:, None]
                ys[t] = torch.where(live, new[0], zeros)
                new = tuple(torch.where(live, a, b) for a, b in zip(new, state, strict=True))
            state = new
        results.append((torch.stack(ys), *state))
    outputs, *states = zip(*results, strict=True)
    return torch.stack(outputs, 1), *map(torch.stack, states)


OPERATORS: dict[str, Callable[..., Any]] = {
    "RNN": partial(_recur, _rnn_step, ["Tanh"]),
    "GRU": partial(_recur, _gru_step, ["Sigmoid", "Tanh"]),
    "LSTM": partial(_recur, _lstm_step, ["Sigmoid", "Tanh", "Tanh"]),
}
