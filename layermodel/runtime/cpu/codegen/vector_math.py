"""Each element-wise primitive as native code. NaN and infinity behave as in the array implementations."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from layermodel.ops.primitives import random
from layermodel.runtime.cpu.codegen.builder import FLOAT, Like, Num, ir_type

_LN2_HIGH = 0.693359375  # few bits, so that multiplying it by an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH


def from_libm(name: str, *operands: Num) -> Num:
    """The C library's function, lane by lane: for float64, and for what ranking models rarely use."""
    code, numbers = operands[0].code, operands[0].code.matched(*operands)
    first, name = numbers[0], name + "f" * (numbers[0].dtype == FLOAT)
    results = [code.call(name, first.dtype, *(x.lane(i) for x in numbers)) for i in range(first.lanes)]
    if first.lanes == 1:
        return first.like(results[0].value)
    vector = ir.Constant(ir_type(first.dtype, first.lanes), None)
    for lane, result in enumerate(results):
        vector = code.ir.insert_element(vector, result.value, ir.IntType(32)(lane))
    return first.like(vector)


def polynomial(x: Num, coefficients: Sequence[float]) -> Num:
    """Lowest power first."""
    result = x.code.number(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = x.intrinsic("fmuladd", result, coefficient)
    return result


def maximum(a: Num, b: Like) -> Num:
    larger = (a < b).select(b, a)
    return b.differs(b).select(b, larger) if a.dtype.kind == "f" and isinstance(b, Num) else larger


def minimum(a: Num, b: Like) -> Num:
    smaller = (a > b).select(b, a)
    return b.differs(b).select(b, smaller) if a.dtype.kind == "f" and isinstance(b, Num) else smaller


def absolute(x: Num) -> Num:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def exp(x: Num) -> Num:
    """2^n e^r with |r| <= ln(2) / 2, where the Taylor series is exact to float32 after eight terms."""
    if x.dtype != FLOAT:
        return from_libm("exp", x)
    x = minimum(maximum(x, -104.0), 89.0)
    shifted = x * (1 / math.log(2)) + 1.5 * 2**23  # rounds to an integer, which lands in the low bits
    n, whole = shifted - 1.5 * 2**23, shifted.bits_as(np.int32) - 0x4B400000
    r = n.intrinsic("fmuladd", -_LN2_LOW, n.intrinsic("fmuladd", -_LN2_HIGH, x))
    result = polynomial(r, [1 / math.factorial(i) for i in range(8)])
    for half in (whole >> 1, whole - (whole >> 1)):  # in two steps, to reach infinity and subnormal numbers
        result = result * ((half + 127) << 23).bits_as(FLOAT)
    return result


def log(x: Num) -> Num:
    """n ln(2) + 2 atanh((m - 1) / (m + 1)), with m within a factor of sqrt(2) of 1."""
    if x.dtype != FLOAT:
        return from_libm("log", x)
    subnormal = x < 2.0**-126
    bits = subnormal.select(x * 2.0**24, x).bits_as(np.int32)
    exponent = (bits - int(np.float32(0.5**0.5).view(np.int32))) >> 23
    m = (bits - (exponent << 23)).bits_as(FLOAT)
    n = subnormal.select(exponent - 24, exponent).to(FLOAT)
    s = (m - 1) / (m + 1)
    result = n * _LN2_HIGH + (n * _LN2_LOW + s * polynomial(s * s, [2 / i for i in (1, 3, 5, 7, 9)]))
    special = (x < 0).select(math.nan, x.equals(0).select(-math.inf, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Num) -> Num:
    """The factor x / (u - 1) makes up for the rounding of u."""
    u = x + 1
    return (u.equals(1) | u.equals(math.inf)).select(x, log(u) * (x / (u - 1)))


def sigmoid(x: Num) -> Num:
    small = exp(-absolute(x))
    return (x >= 0).select(1.0, small) / (small + 1)


def tanh(x: Num) -> Num:
    if x.dtype != FLOAT:
        return from_libm("tanh", x)
    small = exp(absolute(x) * -2)
    near_zero = x * polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return (absolute(x) < 0.25).select(near_zero, ((1 - small) / (small + 1)).intrinsic("copysign", x))


def erf(x: Num) -> Num:
    """The Taylor series near 0, and formula 7.1.26 of Abramowitz and Stegun beyond."""
    if x.dtype != FLOAT:
        return from_libm("erf", x)
    series = [2 / math.sqrt(math.pi) * (-1) ** i / (math.factorial(i) * (2 * i + 1)) for i in range(7)]
    t = 1 / (absolute(x) * 0.3275911 + 1)
    tail = t * polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    far = (1 - tail * exp(-x * x)).intrinsic("copysign", x)
    return (absolute(x) < 0.6).select(x * polynomial(x * x, series), far)


def _safe_divisor(b: Num) -> Num:
    """Dividing by 0, or the least integer by -1, would kill the process."""
    return (b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)).select(1, b)


def divide(a: Num, b: Num) -> Num:
    if a.dtype.kind == "f":
        return a / b
    quotient = b.equals(0).select(0, a // _safe_divisor(b))
    return b.equals(-1).select(-a, quotient) if a.dtype.kind == "i" else quotient


def remainder(a: Num, b: Num) -> Num:
    rest = a % (b if a.dtype.kind == "f" else _safe_divisor(b))
    return (rest.differs(0) & (rest < 0).differs(b < 0)).select(rest + b, rest)


def random_fraction(key: Num, position: Num) -> Num:
    """As `random.fractions`, for the first 2^32 positions."""
    key = key.to(np.uint64)
    for shift, factor in random.KEY_ROUNDS:
        key = (key ^ (key >> shift)) * factor
    bits = position.to(np.uint32)
    for (shift, factor), half in zip(random.ROUNDS, (key, key >> 32)):
        bits = bits + half.to(np.uint32)
        bits = (bits ^ (bits >> shift)) * factor
    bits = (bits ^ (bits >> 15)) >> (32 - random.FRACTION_BITS)
    return bits.to(np.int32).to(FLOAT) * 2.0**-random.FRACTION_BITS


# By primitive name: its code, and its rough cost in cycles per vector.
FUNCTIONS: dict[str, tuple[Callable[..., Num], int]] = {
    "Add": (lambda a, b: a + b, 1),
    "Sub": (lambda a, b: a - b, 1),
    "Mul": (lambda a, b: a * b, 1),
    "Div": (divide, 5),
    "Mod": (remainder, 100),
    "Pow": (lambda a, b: from_libm("pow", a, b), 400),
    "Maximum": (maximum, 1),
    "Minimum": (minimum, 1),
    "Neg": (lambda x: -x, 1),
    "Abs": (absolute, 1),
    "Sign": (lambda x: (x > 0).select(1, (x < 0).select(-1, x)), 2),
    "Floor": (lambda x: x.intrinsic("floor"), 1),
    "Relu": (lambda x: maximum(x, 0), 1),
    "Sqrt": (lambda x: x.intrinsic("sqrt"), 8),
    "Exp": (exp, 10),
    "Log": (log, 15),
    "Log1p": (log1p, 20),
    "Tanh": (tanh, 20),
    "Sigmoid": (sigmoid, 15),
    "Softplus": (lambda x: maximum(x, 0) + log1p(exp(-absolute(x))), 30),
    "Erf": (erf, 25),
    "Sin": (lambda x: from_libm("sin", x), 300),
    "Cos": (lambda x: from_libm("cos", x), 300),
    "Less": (lambda a, b: a < b, 1),
    "LessEqual": (lambda a, b: a <= b, 1),
    "Equal": (lambda a, b: a.equals(b), 1),
    "And": (lambda a, b: a & b, 1),
    "Or": (lambda a, b: a | b, 1),
    "Not": (lambda x: ~x, 1),
    "Where": (lambda condition, a, b: condition.select(a, b), 1),
    "RandomFraction": (random_fraction, 8),
}
