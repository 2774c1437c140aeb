"""Element-wise operators with one input."""

import math
from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.ops import Value, operator
from layermodel.ops.operators.activations import Elu, Gelu, register_unary


def ceil(x: Value) -> Value:
    return -ops.floor(-x)


def round_half_even(x: Value) -> Value:
    below = ops.floor(x)
    up = (x - below > 0.5) | (ops.equal(x - below, 0.5) & ops.equal(below % 2, 1))
    return ops.where(up, below + 1, below)


def expm1(x: Value) -> Value:
    half = ops.tanh(ops.clip(x, -1, 1) / 2)
    return ops.where(abs(x) < 0.5, 2 * half / (1 - half), ops.exp(x) - 1)


def sinh(x: Value) -> Value:
    return (expm1(x) - expm1(-x)) / 2


def cosh(x: Value) -> Value:
    return (ops.exp(x) + ops.exp(-x)) / 2


def tan(x: Value) -> Value:
    return ops.sin(x) / ops.cos(x)


def atan(x: Value) -> Value:
    """Newton's method on the tangent. Three steps take a start that is within 0.004 to double precision."""
    large = abs(x) > 1
    z = ops.stop_gradient(ops.where(large, 1 / x, x))
    y = z * (math.pi / 4 + 0.273 * (1 - abs(z)))
    for _ in range(3):
        y += (z * ops.cos(y) - ops.sin(y)) * ops.cos(y)
    angle = ops.where(large, ops.sign(z + ops.sign(x)) * (math.pi / 2) - y, y)
    return ops.with_gradient(angle, [x], lambda grad: [grad / (1 + x * x)])


def asin(x: Value) -> Value:
    return atan(x / ops.sqrt((1 - x) * (1 + x)))


def acos(x: Value) -> Value:
    return 2 * atan(ops.sqrt((1 - x) / (1 + x)))


register_unary("OnnxAcos", acos, "The inverse cosine.")
register_unary("OnnxAsin", asin, "The inverse sine.")
register_unary("OnnxAtan", atan, "The inverse tangent.")
register_unary("OnnxCeil", ceil, "The smallest whole number that is not below x.", no_gradient=True)
register_unary("OnnxCosh", cosh, "The hyperbolic cosine.")
register_unary("OnnxExpm1", expm1, "exp(x) - 1, accurate near 0.")
register_unary("OnnxHardSwish", lambda x: x * ops.clip(x / 6 + 0.5, 0, 1), "x clip(x / 6 + 1 / 2, 0, 1).")
register_unary("OnnxMish", lambda x: x * ops.tanh(ops.softplus(x)), "x times tanh(softplus(x)).")
register_unary("OnnxReciprocal", lambda x: 1 / x, "1 / x.")
register_unary(
    "OnnxRound", round_half_even, "The nearest whole number; of two, the even one.", no_gradient=True
)
register_unary("OnnxSinh", sinh, "The hyperbolic sine.")
register_unary("OnnxTan", tan, "The tangent.")


@operator()
def OnnxHardSigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """alpha x + beta, kept within [0, 1]."""
    return ops.clip(alpha * x + beta, 0, 1)


@operator()
def OnnxSelu(x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    """gamma times `Elu`."""
    return gamma * Elu(x, alpha=alpha)


@operator()
def OnnxCelu(x: Value, *, alpha: float = 1.0) -> Value:
    """x where it is positive, else alpha (exp(x / alpha) - 1)."""
    return ops.where(x > 0, x, alpha * expm1(ops.minimum(x, 0) / alpha))


@operator()
def OnnxGelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    """x times the normal distribution function of x."""
    return Gelu(x, fast_gelu=approximate == "tanh")


@operator()
def OnnxSwish(x: Value, *, alpha: float = 1.0) -> Value:
    """x times sigmoid(alpha x)."""
    return x * ops.sigmoid(alpha * x)


@operator()
def OnnxThresholdedRelu(x: Value, *, alpha: float = 1.0) -> Value:
    """x where it is above alpha, else 0."""
    return ops.where(x > alpha, x, 0)


@operator()
def OnnxShrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    """0 within lambd of 0, and elsewhere x moved towards 0 by `bias`."""
    real = x if x.dtype.kind == "f" else ops.cast(x, np.float64)
    return ops.cast(ops.where(real < -lambd, real + bias, ops.where(real > lambd, real - bias, 0)), x.dtype)


@operator(no_gradient=True)
def OnnxIsInf(x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    """Whether x is one of the infinities asked for."""
    return ops.equal(abs(x), np.inf) & ops.where(x > 0, ops.constant(detect_positive), detect_negative)
