# mypy: allow-untyped-defs, allow-untyped-decorators
"""Each element-wise primitive in Triton. NaN and infinity behave as in the array implementations."""

import triton
import triton.language as tl

from layermodel.ops.primitives import random

_KEY_ROUNDS, _ROUNDS = tl.constexpr(random.KEY_ROUNDS), tl.constexpr(random.ROUNDS)
_DROPPED_BITS, _LAST_BIT = tl.constexpr(32 - random.FRACTION_BITS), tl.constexpr(2.0**-random.FRACTION_BITS)


@triton.jit
def maximum(a, b):
    return tl.where((a < b) | (b != b), b, a)


@triton.jit
def minimum(a, b):
    return tl.where((a > b) | (b != b), b, a)


@triton.jit
def divide(a, b):
    if a.dtype == tl.float32:
        quotient = tl.div_rn(a, b)  # `/` may be two bits off
    elif a.dtype == tl.float64:
        quotient = a / b
    else:
        quotient = tl.where(b == 0, 0, a // tl.where(b == 0, 1, b))
    return quotient


@triton.jit
def remainder(a, b):
    rest = a % tl.where(b == 0, 1, b)
    return tl.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@triton.jit
def sqrt(x):
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@triton.jit
def log1p(x):
    """The factor x / (u - 1) makes up for the rounding of u."""
    u = x + 1
    return tl.where((u == 1) | (u == float("inf")), x, tl.log(u) * (x / (u - 1)))


@triton.jit
def sigmoid(x):
    small = tl.exp(-tl.abs(x))
    return tl.where(x >= 0, 1, small) / (small + 1)


@triton.jit
def tanh(x):
    """Near 0, u - 1 has few digits left, and the factor y / log(u) brings them back."""
    y = -2 * tl.abs(x)
    u = tl.exp(y)
    less_one = tl.where(u == 1, y, tl.where(y > -1, (u - 1) * (y / tl.log(u)), u - 1))
    return tl.where(x < 0, less_one, -less_one) / (less_one + 2)


@triton.jit
def power(a, b):
    """In float64, since the exponential magnifies the rounding of the logarithm."""
    x, y = a.to(tl.float64), b.to(tl.float64)
    size = tl.where((y == 0) | (tl.abs(x) == 1), 1, tl.exp(y * tl.log(tl.abs(x))))
    whole = tl.floor(y) == y
    signed = tl.where(whole & (tl.floor(y / 2) != y / 2), -size, size)
    return tl.where(x < 0, tl.where(whole | (x == float("-inf")), signed, float("nan")), size)


@triton.jit
def random_fraction(key, position):
    """As `random.fractions`, for the first 2^32 positions."""
    key = key.to(tl.uint64)
    for i in tl.static_range(3):
        key = (key ^ (key >> _KEY_ROUNDS[i][0])) * tl.full((), _KEY_ROUNDS[i][1], tl.uint64)
    bits = position.to(tl.uint32)
    for i in tl.static_range(2):
        bits = bits + (key >> (32 * i)).to(tl.uint32)
        bits = (bits ^ (bits >> _ROUNDS[i][0])) * tl.full((), _ROUNDS[i][1], tl.uint32)
    bits = (bits ^ (bits >> 15)) >> _DROPPED_BITS
    return bits.to(tl.float32) * _LAST_BIT


# By primitive name: its source, with a place for each operand.
FUNCTIONS = {
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Div": "divide({0}, {1})",
    "Mod": "remainder({0}, {1})",
    "Pow": "power({0}, {1})",
    "Maximum": "maximum({0}, {1})",
    "Minimum": "minimum({0}, {1})",
    "Neg": "-{0}",
    "Abs": "tl.abs({0})",
    "Sign": "tl.where({0} != {0}, {0}, ({0} > 0).to(tl.int8) - ({0} < 0).to(tl.int8))",
    "Floor": "tl.floor({0})",
    "Relu": "tl.where({0} < 0, 0, {0})",
    "Sqrt": "sqrt({0})",
    "Exp": "tl.exp({0})",
    "Log": "tl.log({0})",
    "Log1p": "log1p({0})",
    "Tanh": "tanh({0})",
    "Sigmoid": "sigmoid({0})",
    "Softplus": "tl.where({0} < 0, 0, {0}) + log1p(tl.exp(-tl.abs({0})))",
    "Erf": "tl.erf({0})",
    "Sin": "tl.sin({0})",
    "Cos": "tl.cos({0})",
    "Less": "{0} < {1}",
    "LessEqual": "{0} <= {1}",
    "Equal": "{0} == {1}",
    "And": "{0} & {1}",
    "Or": "{0} | {1}",
    "Not": "~{0}",
    "Where": "tl.where({0}, {1}, {2})",
    "RandomFraction": "random_fraction({0}, {1})",
}
