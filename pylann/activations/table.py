"""Every activation that pylann knows, each with its spellings in torch, ONNX and Keras.

The readers and the exports know no others. `Entry` describes the fields.
"""

import math
from typing import Any

import numpy as np

from pylann.activations.entries import Activation, Scaled, Spelling, entry, library_of
from pylann.errors import PylannError

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_SILU_INFLECTION = 2.39935728051547  # z·tanh(z/2) = 2


def _exp(z: Any) -> Any:
    return library_of(z).exp(z)


def _sigmoid(z: Any) -> Any:
    if library_of(z) is not np:
        return z.sigmoid()
    result = -z
    with np.errstate(over="ignore"):
        np.exp(result, out=result)
    result += 1
    return np.divide(1, result, out=result)


def _sigmoid_slope(z: Any) -> Any:
    small = _exp(-abs(z))
    return small / (1 + small) ** 2


def _heaviside(z: Any, at: float = 0.0) -> Any:
    return (z > at).astype(z.dtype) if library_of(z) is np else (z > at).to(z.dtype)


def _torch_module(name: str) -> Any:
    from pylann.activations import modules  # It imports torch.

    return getattr(modules, name)()


def _normal_cdf(z: Any) -> Any:
    if (library := library_of(z)) is not np:
        return library.special.ndtr(z)
    from scipy.special import ndtr

    return ndtr(z)


@entry(
    torch=[Spelling("Tanh")], onnx=[Spelling("Tanh")], keras=[Spelling("tanh"), Spelling("Tanh")]
)
def tanh() -> Activation:
    return Activation(
        lambda z: library_of(z).tanh(z),
        lambda z: 4 * _sigmoid_slope(2 * z),
        squash=1.0,
        output_range=(-1.0, 1.0),
    )


@entry(
    torch=[Spelling("Sigmoid")],
    onnx=[Spelling("Sigmoid")],
    keras=[Spelling("sigmoid"), Spelling("Sigmoid")],
    aliases=["logistic"],
)
def sigmoid() -> Activation:
    return Activation(_sigmoid, _sigmoid_slope, output_range=(0.0, 1.0))


def _softplus_in_onnx(g: Any, z: str, beta: float) -> str:
    if g.is_double:
        small = g.node("Exp", g.node("Neg", g.node("Abs", g.node("Mul", z, beta))))
        rest = g.node("Div", g.node("Log", g.node("Add", small, 1)), beta)
        return g.node("Add", g.node("Relu", z), rest)
    if beta == 1:
        return g.node("Softplus", z)
    return g.node("Div", g.node("Softplus", g.node("Mul", z, beta)), beta)


# Past its threshold torch returns z itself. That is exact from 15 in float32, from 40 in float64.
@entry(
    torch=[Spelling("Softplus", lambda given: given.get("threshold", 20) >= 15, beta=1)],
    onnx=[Spelling("Softplus")],
    keras=[Spelling("softplus"), Spelling("Softplus")],
    guess=lambda zero, *_: [math.log(2) / zero] if 0 < zero < 1e30 else None,
    to_torch=lambda nn, beta: nn.Softplus(beta, threshold=40),
    to_onnx=_softplus_in_onnx,
)
def softplus(beta: float = 1.0) -> Activation:
    if beta <= 0:
        raise PylannError(f"softplus needs a beta above 0, not {beta}")

    def function(z: Any) -> Any:
        return z.clip(min=0) + library_of(z).log(1 + _exp(-beta * abs(z))) / beta

    return Activation(function, lambda z: _sigmoid(beta * z), squash=beta / 2)


def _elu_in_onnx(g: Any, z: str, alpha: float) -> str:
    if not g.is_double:
        return g.node("Elu", z, alpha=alpha)
    left = g.node("Sub", g.node("Exp", g.node("Min", z, 0)), 1)
    return g.node("Add", g.node("Relu", z), g.node("Mul", left, alpha))


@entry(
    torch=[Spelling("ELU", lambda a: a.get("scale", 1) == a.get("input_scale", 1) == 1, alpha=1)],
    onnx=[Spelling("Elu", alpha=1.0)],
    keras=[Spelling("elu")],
    guess=lambda zero, one, minus_one, top, bottom: [(zero - bottom) / (one - zero)],
    to_onnx=_elu_in_onnx,
)
def elu(alpha: float = 1.0) -> Activation:
    return Activation(
        lambda z: z.clip(min=0) + alpha * (_exp(z.clip(max=0)) - 1),
        lambda z: library_of(z).where(z > 0, 1, alpha * _exp(z.clip(max=0))),
    )


@entry(
    torch=[Spelling("SiLU")],
    keras=[Spelling("silu"), Spelling("swish"), Spelling("Silu")],
    aliases=["swish"],
    to_onnx=lambda g, z: g.node("Mul", z, g.node("Sigmoid", z)),
)
def silu() -> Activation:
    return Activation(
        lambda z: z * _sigmoid(z),
        lambda z: _sigmoid(z) + z * _sigmoid_slope(z),
        inflections=(-_SILU_INFLECTION, _SILU_INFLECTION),
    )


def _is_exact(given: Any) -> bool:
    return given.get("approximate", "none") == "none"


def _gelu_in_onnx(g: Any, z: str) -> str:
    scaled = g.node("Div", z, math.sqrt(2))
    if g.is_double:  # onnxruntime has Erf in float32 alone.
        erf = g.cast(g.node("Erf", g.cast(scaled, "float32")), "float64")
    else:
        erf = g.node("Erf", scaled)
    return g.node("Mul", g.node("Mul", z, g.node("Add", erf, 1)), 0.5)


@entry(
    torch=[Spelling("GELU", _is_exact)],
    onnx=[Spelling("Gelu", _is_exact)],
    keras=[Spelling("gelu")],
    to_onnx=_gelu_in_onnx,
)
def gelu() -> Activation:
    return Activation(
        lambda z: z * _normal_cdf(z),
        lambda z: _normal_cdf(z) + z * _exp(-z * z / 2) / math.sqrt(2 * math.pi),
        inflections=(-math.sqrt(2), math.sqrt(2)),
    )


def _gelu_tanh_in_onnx(g: Any, z: str) -> str:
    cubic = g.node("Add", z, g.node("Mul", g.node("Pow", z, 3), 0.044715))
    tanh = g.node("Tanh", g.node("Mul", cubic, math.sqrt(2 / math.pi)))
    return g.node("Mul", g.node("Mul", z, g.node("Add", tanh, 1)), 0.5)


@entry(
    torch=[Spelling("GELU", lambda given: not _is_exact(given))],
    onnx=[Spelling("Gelu", lambda given: not _is_exact(given))],
    to_torch=lambda nn: nn.GELU("tanh"),
    to_onnx=_gelu_tanh_in_onnx,
)
def gelu_tanh() -> Activation:
    linear = 2 * math.sqrt(2 / math.pi)
    cubic = 0.044715 * linear
    inflection = 1.41850400879083

    def logit(z: Any) -> Any:
        return z * (linear + cubic * z * z)

    return Activation(
        lambda z: z * _sigmoid(logit(z)),
        lambda z: _sigmoid(logit(z)) + z * _sigmoid_slope(logit(z)) * (linear + 3 * cubic * z * z),
        inflections=(-inflection, inflection),
    )


@entry(
    aliases=["quickgelu"],
    to_torch=lambda nn: _torch_module("QuickGELU"),
    to_onnx=lambda g, z: g.node("Mul", z, g.node("Sigmoid", g.node("Mul", z, 1.702))),
)
def quick_gelu() -> Activation:
    inflection = _SILU_INFLECTION / 1.702
    return Activation(
        lambda z: z * _sigmoid(1.702 * z),
        lambda z: _sigmoid(1.702 * z) + 1.702 * z * _sigmoid_slope(1.702 * z),
        inflections=(-inflection, inflection),
    )


@entry(
    torch=[Spelling("Mish")],
    onnx=[Spelling("Mish")],
    keras=[Spelling("mish")],
    to_onnx=lambda g, z: g.node("Mul", z, g.node("Tanh", _softplus_in_onnx(g, z, 1))),
)
def mish() -> Activation:
    def gate(z: Any) -> Any:
        """tanh(softplus(z)), with one exponential. From 20 it rounds to 1."""
        grown = _exp(z.clip(max=20))
        grown = grown * (grown + 2)
        return grown / (grown + 2)

    return Activation(
        lambda z: z * gate(z),
        lambda z: gate(z) + z * (1 - gate(z) ** 2) * _sigmoid(z),
        inflections=(-2.25637639636079, 1.49057117948543),
    )


def _hardswish_in_onnx(g: Any, z: str) -> str:
    return g.node("Mul", z, g.node("Div", g.node("Clip", g.node("Add", z, 3), 0, 6), 6))


@entry(
    torch=[Spelling("Hardswish")],
    onnx=[Spelling("HardSwish")],
    keras=[Spelling("hard_silu"), Spelling("hard_swish"), Spelling("HardSilu")],
    aliases=["hard_swish", "hard_silu"],
    to_onnx=_hardswish_in_onnx,
)
def hardswish() -> Activation:
    return Activation(
        lambda z: z * ((z + 3).clip(0, 6) / 6),
        lambda z: (
            _heaviside(z, 3) + (_heaviside(z, -3) - _heaviside(z, 3)) * (z.clip(-3, 3) / 3 + 0.5)
        ),
        # Both take the slope of the parabola between them.
        inflections=(math.nextafter(-3, 0), 3.0),
    )


@entry(
    torch=[Spelling("Softsign")],
    onnx=[Spelling("Softsign")],
    keras=[Spelling("softsign"), Spelling("Softsign")],
    to_onnx=lambda g, z: g.node("Div", z, g.node("Add", g.node("Abs", z), 1)),
)
def softsign() -> Activation:
    return Activation(lambda z: z / (1 + abs(z)), lambda z: (1 / (1 + abs(z))) ** 2)


@entry(
    torch=[Spelling("sin")],
    onnx=[Spelling("Sin")],
    keras=[Spelling("Sin")],
    aliases=["sine"],
    to_torch=lambda nn: _torch_module("Sin"),
)
def sin() -> Activation:
    return Activation(
        lambda z: library_of(z).sin(z), lambda z: library_of(z).cos(z), None, period=2 * math.pi
    )


@entry(
    torch=[Spelling("ReLU")], onnx=[Spelling("Relu")], keras=[Spelling("relu"), Spelling("Relu")]
)
def relu() -> Activation:
    return Activation(lambda z: z.clip(min=0), _heaviside, kinks=(0.0,))


def _leaky_relu_in_onnx(g: Any, z: str, slope: float) -> str:
    if not g.is_double:
        return g.node("LeakyRelu", z, alpha=slope)
    left = g.node("Min", z, 0)
    return g.node("Add", g.node("Relu", z), g.node("Mul", left, slope))


@entry(
    torch=[Spelling("LeakyReLU", negative_slope=0.01)],
    onnx=[Spelling("LeakyRelu", alpha=0.01)],
    keras=[Spelling("leaky_relu", negative_slope=0.2)],
    aliases=["leakyrelu"],
    guess=lambda zero, one, minus_one, *_: (
        [(zero - minus_one) / (one - zero)] if minus_one != one else None
    ),
    to_onnx=_leaky_relu_in_onnx,
)
def leaky_relu(slope: float = 0.01) -> Activation:
    return Activation(
        lambda z: z.clip(min=0) + slope * z.clip(max=0),
        lambda z: _heaviside(z) + slope * (1 - _heaviside(z)),
        kinks=(0.0,),
    )


@entry(
    torch=[Spelling("Hardtanh", min_val=-1, max_val=1), Spelling("ReLU6", min_val=0, max_val=6)],
    keras=[Spelling("hard_tanh"), Spelling("relu6", low=0, high=6)],
    guess=lambda zero, one, minus_one, top, bottom: (
        [bottom, top] if -1e20 < np.float32(bottom) < np.float32(top) < 1e20 else None
    ),
    to_onnx=lambda g, z, low, high: g.node("Clip", z, low, high),
)
def hardtanh(low: float = -1.0, high: float = 1.0) -> Activation:
    if low >= high:
        raise PylannError(f"hardtanh needs its low end below its high end, not {low} and {high}")
    return Activation(
        lambda z: z.clip(low, high),
        lambda z: _heaviside(z, low) - _heaviside(z, high),
        kinks=(low, high),
    )


@entry(
    torch=[
        Spelling("SELU"),
        Spelling("elu", lambda a: a.get("input_scale", 1) == 1, alpha=1, scale=1),
    ],
    onnx=[Spelling("Selu", alpha=1.6732632, gamma=1.050701)],
    keras=[Spelling("selu")],
)
def selu(alpha: float = _SELU_ALPHA, scale: float = _SELU_SCALE) -> Scaled:
    return Scaled(f"elu({alpha})", after=(scale, 0.0))


@entry(
    torch=[Spelling("CELU", alpha=1)], onnx=[Spelling("Celu", alpha=1)], keras=[Spelling("celu")]
)
def celu(alpha: float = 1.0) -> Scaled:
    return Scaled("elu", (1 / alpha, 0.0), (alpha, 0.0))


@entry(onnx=[Spelling("Swish", alpha=1.0)])
def scaled_silu(alpha: float = 1.0) -> Scaled:
    return Scaled("silu", (alpha, 0.0), (1 / alpha, 0.0))


# Keras's "hard_sigmoid" is this curve in Keras 3 and the next in Keras 2, so it is not read.
@entry(torch=[Spelling("Hardsigmoid")])
def hardsigmoid() -> Scaled:
    return Scaled("hardtanh(-3, 3)", after=(1 / 6, 0.5))


@entry(onnx=[Spelling("HardSigmoid", alpha=0.2, beta=0.5)])
def clipped_line(slope: float = 0.2, intercept: float = 0.5) -> Scaled:
    return Scaled("hardtanh(0, 1)", before=(slope, intercept))
