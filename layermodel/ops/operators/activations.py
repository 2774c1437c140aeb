"""Element-wise operators with one input."""

import math
from collections.abc import Callable

from layermodel import ops
from layermodel.errors import ModelError, did_you_mean
from layermodel.ops import Value, operator
from layermodel.ops.data_types import DataType, dtype_for_core_type
from layermodel.ops.operands import expect_ordered


def register_unary(
    name: str, function: Callable[[Value], Value], doc: str, no_gradient: bool = False
) -> None:
    def expansion(x: Value) -> Value:
        return function(x)

    expansion.__doc__ = doc
    operator(name, no_gradient=no_gradient)(expansion)


register_unary("Relu", ops.relu, "max(x, 0). The gradient at 0 is 0.")
register_unary("Sigmoid", ops.sigmoid, "1 / (1 + exp(-x)).")
register_unary("Tanh", ops.tanh, "The hyperbolic tangent.")
register_unary("Exp", ops.exp, "e to the power x.")
register_unary("Log", ops.log, "The natural logarithm.")
register_unary("Log1p", ops.log1p, "log(1 + x), accurate near 0.")
register_unary("Sqrt", ops.sqrt, "The square root.")
register_unary("Sqr", lambda x: x * x, "x times x.")
register_unary("Abs", ops.absolute, "The absolute value. The gradient at 0 is 0.")
register_unary("Negative", ops.negative, "-x.")
register_unary("Sin", ops.sin, "The sine.")
register_unary("Cos", ops.cos, "The cosine.")
register_unary("Erf", ops.erf, "The error function.")
register_unary("Softplus", ops.softplus, "log(1 + exp(x)), finite for every finite x.")
register_unary("Softsign", lambda x: x / (1 + abs(x)), "x / (1 + |x|).")
register_unary("Swish", lambda x: x * ops.sigmoid(x), "x times sigmoid(x).")
register_unary("Sign", ops.sign, "-1, 0 or 1.", no_gradient=True)
register_unary("Floor", ops.floor, "The largest whole number that is not above x.", no_gradient=True)
register_unary("Not", ops.logical_not, "The opposite of a boolean.", no_gradient=True)
register_unary("IsNaN", ops.is_nan, "Whether x is NaN.", no_gradient=True)
register_unary("StopGradient", ops.stop_gradient, "x, through which no gradient passes.", no_gradient=True)
for _name in ("Copy", "Alias", "EnsureCPUOutput", "CopyFromCPUInput"):
    register_unary(_name, ops.identity, "x itself.")


@operator()
def Gelu(x: Value, *, fast_gelu: bool = False) -> Value:
    """x times the normal distribution function of x, which `fast_gelu` approximates with tanh."""
    if fast_gelu:
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


@operator()
def LeakyRelu(x: Value, *, alpha: float = 0.01) -> Value:
    """x where it is positive, else alpha x."""
    return ops.where(x > 0, x, alpha * x)


@operator()
def Elu(x: Value, *, alpha: float = 1.0) -> Value:
    """x where it is positive, else alpha (exp(x) - 1)."""
    return ops.where(x > 0, x, alpha * (ops.exp(ops.minimum(x, 0)) - 1))


@operator()
def Logit(x: Value, *, eps: float = 1e-6) -> Value:
    """log(p / (1 - p)), where p is x kept within [eps, 1 - eps]."""
    # Clipping 1 - x by itself keeps it above 0 even where 1 - eps rounds to 1.
    return ops.log(ops.clip(x, eps, 1 - eps) / ops.clip(1 - x, eps, 1 - eps))


@operator()
def Scale(x: Value, *, scale: float = 1.0) -> Value:
    """x times a number."""
    return x * scale


@operator()
def Clip(x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    """x kept within the bounds. The gradient is 0 at and beyond them."""
    expect_ordered(min, max)
    return ops.clip(x, min, max)


@operator()
def Cast(x: Value, *, to: int | str = DataType.FLOAT, from_type: int | str | None = None) -> Value:
    """x as the `DataType` `to`, given by number or name. Floats are truncated towards zero."""
    if isinstance(to, str):
        if to.upper() not in DataType.__members__:
            raise ModelError(f"{to!r} is no element type.{did_you_mean(to, DataType.__members__)}")
        to = DataType[to.upper()]
    return ops.cast(x, dtype_for_core_type(to))


@operator(no_gradient=True)
def StumpFunc(x: Value, *, threshold: float = 0.0, low_value: float = 0.0, high_value: float = 0.0) -> Value:
    """`high_value` where x is above the threshold, else `low_value`."""
    return ops.where(x > threshold, ops.constant(high_value, x.dtype), low_value)


@operator(no_gradient=True)
def Mod(x: Value, *, divisor: int, sign_follow_divisor: bool = False) -> Value:
    """The remainder of integers. It has the sign of x, unless `sign_follow_divisor`."""
    if divisor == 0:
        raise ModelError("The divisor is 0. Give another number.")
    if sign_follow_divisor:
        return x % divisor
    rest = x % abs(divisor)
    return ops.where((x < 0) & (rest > 0), rest - abs(divisor), rest)


@operator()
def ReplaceNaN(x: Value, *, value: float = 0.0) -> Value:
    """x, with `value` in place of NaN."""
    return ops.where(ops.is_nan(x), value, x)
