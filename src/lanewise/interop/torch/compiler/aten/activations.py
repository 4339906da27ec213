"""Activation functions, each with the op that PyTorch has for its gradient."""

from __future__ import annotations

import math

from lanewise.graph.stand_ins import StandIn
from lanewise.interop.torch.compiler.aten.table import Kind, computes
from lanewise.ops.elementwise import clip, minimum, where
from lanewise.ops.transcendental import erf, exp, expm1, log1p, sigmoid, tanh

_BETA, _KAPPA = math.sqrt(2 / math.pi), 0.044715  # of GELU's approximation

computes("relu")(lambda x: where(x < 0, False, x))
computes("threshold")(lambda x, threshold, value: where(x <= threshold, value, x))
computes("threshold_backward")(lambda g, x, threshold: where(x <= threshold, 0, g))
computes("leaky_relu")(lambda x, slope: where(x > 0, x, x * slope))
computes("leaky_relu_backward")(lambda g, x, slope, _is_result: where(x > 0, g, g * slope))
computes("_prelu_kernel")(lambda x, slope: where(x > 0, x, x * slope))
computes("hardtanh_backward")(lambda g, x, low, high: where((x > low) & (x < high), g, 0))
computes("hardsigmoid")(lambda x: clip(x + 3, 0, 6) / 6)
computes("hardsigmoid_backward")(lambda g, x: where((x > -3) & (x < 3), g / 6, 0))
computes("hardswish")(lambda x: x * clip(x + 3, 0, 6) / 6)
computes("hardswish_backward")(lambda g, x: where(x <= -3, 0, where(x >= 3, g, g * (x / 3 + 0.5))))
computes("sigmoid_backward")(lambda g, result: g * (1 - result) * result)
computes("tanh_backward")(lambda g, result: g * (1 - result * result))
computes("silu")(lambda x: x / (1 + exp(-x)))
computes("mish")(lambda x: x * tanh(log1p(exp(x))))
computes("native_dropout_backward")(lambda g, mask, scale: g * mask * scale)


@computes("_prelu_kernel_backward", kind=Kind.PASS)
def _prelu_backward(g: StandIn, x: StandIn, slope: StandIn) -> tuple[StandIn, StandIn]:
    return where(x > 0, g, g * slope), where(x > 0, 0, x * g)


@computes("silu_backward")
def _silu_backward(g: StandIn, x: StandIn) -> StandIn:
    gate = 1 / (1 + exp(-x))
    return g * gate * (1 + x * (1 - gate))


@computes("mish_backward")
def _mish_backward(g: StandIn, x: StandIn) -> StandIn:
    gate = tanh(log1p(exp(x)))
    return g * (gate + x * sigmoid(x) * (1 - gate * gate))


def _gelu_gate(x: StandIn, approximate: str) -> StandIn:
    """From -1 to 1."""
    if approximate == "tanh":
        return tanh(_BETA * (x + _KAPPA * (x * x * x)))
    return erf(x * math.sqrt(0.5))


@computes("gelu")
def _gelu(x: StandIn, *, approximate: str) -> StandIn:
    return 0.5 * x * (1 + _gelu_gate(x, approximate))


@computes("gelu_backward")
def _gelu_backward(g: StandIn, x: StandIn, *, approximate: str) -> StandIn:
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        density = 0.5 * _BETA * (1 - gate * gate) * (1 + 3 * _KAPPA * (x * x))
    else:
        density = 0.5 * _BETA * exp(-0.5 * x * x)
    return g * (0.5 * (1 + gate) + x * density)


@computes("elu")
def _elu(x: StandIn, alpha: float, scale: float, input_scale: float) -> StandIn:
    return where(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


@computes("elu_backward")
def _elu_backward(
    g: StandIn, alpha: float, scale: float, input_scale: float, is_result: bool, x: StandIn
) -> StandIn:
    slope = x + alpha * scale if is_result else exp(x * input_scale) * (alpha * scale)
    return where(x > 0, g * scale, g * input_scale * slope)


@computes("softplus")
def _softplus(x: StandIn, beta: float, threshold: float) -> StandIn:
    return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta)


@computes("softplus_backward")
def _softplus_backward(g: StandIn, x: StandIn, beta: float, threshold: float) -> StandIn:
    power = exp(x * beta)
    return where(x * beta > threshold, g, g * power / (power + 1))


def log_sigmoid(x: StandIn) -> StandIn:
    return minimum(x, 0) - log1p(exp(-abs(x)))


# The second result is the buffer that the gradient has on the CPU.
computes("log_sigmoid_forward", Kind.PASS)(lambda x: (log_sigmoid(x), exp(-abs(x))))
computes("log_sigmoid_backward")(lambda g, x, _buffer: g * sigmoid(-x))
