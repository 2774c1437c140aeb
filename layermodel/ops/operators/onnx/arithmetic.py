"""Element-wise operators with several inputs. Arithmetic on shapes keeps their sizes symbolic."""

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.graph import Array, Size
from layermodel.graph.bounds import is_at_least, larger, smaller
from layermodel.ops import Value, operator
from layermodel.ops.data_types import dtype_for_core_type
from layermodel.ops.operators.arithmetic import Combine, lined_up
from layermodel.ops.operators.onnx import common
from layermodel.ops.operators.onnx.common import with_gaps
from layermodel.ops.size_values import from_sizes, holds_sizes

Decide = Callable[[Size], bool | None]  # from a - b to the comparison's result, if that is always the same


def power(x: Value, y: Value) -> Value:
    """The result has the type of x. Integers are multiplied, so they stay exact."""
    if x.dtype.kind == "f":
        return x ** ops.cast(y, x.dtype)
    if y.dtype.kind == "f":
        return ops.cast(ops.cast(x, np.float64) ** ops.cast(y, np.float64), x.dtype)
    result, square, rest = ops.where((y < 0) & ~ops.equal(abs(x), 1), ops.zeros_like(x), 1), x, abs(y)
    for _ in range(6):  # a larger exponent overflows, unless x is 0, 1 or -1
        result = ops.where(ops.equal(rest % 2, 1), result * square, result)
        square, rest = square * square, rest / 2
    return ops.where(rest > 0, result * square, result)


def fmod(a: Value, b: Value) -> Value:
    """The remainder with the sign of a."""
    rest = abs(a) % abs(b)
    return ops.where(a < 0, -rest, rest)


def _each(function: Callable[[Size, Size], object], a: Value, b: Value) -> Array:
    left, right = (ops.contents(x, symbolic=True) for x in (a, b))
    return np.asarray(np.frompyfunc(function, 2, 1)(left, right), "O")


def _on_sizes(combine: Combine, of_sizes: Callable[[Size, Size], Size]) -> Combine:
    def result(a: Value, b: Value) -> Value:
        if holds_sizes(a, b):
            return from_sizes(_each(of_sizes, a, b), a.dtype)
        return combine(a, b)

    return result


def _comparison(compare: Combine, decide: Decide) -> Combine:
    def result(a: Value, b: Value) -> Value:
        if holds_sizes(a, b):
            verdicts = _each(lambda m, n: decide(m - n), a, b)
            if None not in verdicts.flat:
                return ops.constant(verdicts, np.bool_)
        return compare(a, b)

    return result


def _is_negative(gap: Size) -> bool | None:
    return True if is_at_least(-gap, 1) else False if is_at_least(gap, 0) else None


def _is_zero(gap: Size) -> bool | None:
    return True if gap == 0 else False if is_at_least(gap, 1) or is_at_least(-gap, 1) else None


_less = _comparison(ops.less, _is_negative)
_less_equal = _comparison(ops.less_equal, lambda gap: _is_negative(gap - 1))


def _binary(name: str, combine: Combine, doc: str, no_gradient: bool = False) -> None:
    def expansion(a: Value, b: Value, *, broadcast: bool = False, axis: int = -1) -> Value:
        return combine(*common.broadcast(a, lined_up(a, b, broadcast, axis)))

    expansion.__doc__ = doc
    operator(f"Onnx{name}", no_gradient=no_gradient)(expansion)


_binary("Add", ops.add, "a + b.")
_binary("Sub", ops.subtract, "a - b.")
_binary("Mul", ops.multiply, "a times b.")
_binary("Div", ops.divide, "a / b. Integers are truncated towards zero.")
_binary("Pow", power, "a to the power b, in the type of a.")
_binary("Equal", _comparison(ops.equal, _is_zero), "Whether a equals b.", no_gradient=True)
_binary("Less", _less, "a < b.", no_gradient=True)
_binary("LessOrEqual", _less_equal, "a <= b.", no_gradient=True)
_binary("Greater", lambda a, b: _less(b, a), "a > b.", no_gradient=True)
_binary("GreaterOrEqual", lambda a, b: _less_equal(b, a), "a >= b.", no_gradient=True)
_binary("And", ops.logical_and, "Whether both are true.", no_gradient=True)
_binary("Or", ops.logical_or, "Whether either is true.", no_gradient=True)
_binary("Xor", lambda a, b: ~ops.equal(a, b), "Whether just one is true.", no_gradient=True)


@operator()
def OnnxMod(a: Value, b: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    """The remainder, with the sign of b, or with that of a if `fmod`."""
    return _REMAINDERS[fmod](*common.broadcast(a, b))


_REMAINDERS = _on_sizes(ops.remainder, lambda a, b: a - a // b * b), fmod


@operator()
def OnnxSum(x: Value, *others: Value) -> Value:
    """The sum of the inputs."""
    return functools.reduce(ops.add, common.broadcast(x, *others))


@operator()
def OnnxMean(x: Value, *others: Value) -> Value:
    """The mean of the inputs."""
    return OnnxSum(x, *others) / (1 + len(others))


@operator()
def OnnxMax(x: Value, *others: Value) -> Value:
    """The largest of the inputs."""
    return functools.reduce(_on_sizes(ops.maximum, larger), common.broadcast(x, *others))


@operator()
def OnnxMin(x: Value, *others: Value) -> Value:
    """The smallest of the inputs."""
    return functools.reduce(_on_sizes(ops.minimum, smaller), common.broadcast(x, *others))


@operator(no_gradient="condition")
def OnnxWhere(condition: Value, a: Value, b: Value) -> Value:
    """a where the condition holds, else b."""
    if holds_sizes(condition, a, b):
        return from_sizes(np.where(*(ops.contents(x, symbolic=True) for x in (condition, a, b))), a.dtype)
    return ops.where(*common.broadcast(condition, a, b))


@operator()
@with_gaps
def OnnxClip(
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    """x kept within bounds that are inputs or arguments. The upper one wins."""
    return ops.clip(x, min if low is None else low, max if high is None else high)


@operator()
def OnnxPRelu(x: Value, slope: Value, *, opset: int = 7) -> Value:
    """x where it is positive, else x times the slope. Up to opset 6 there is one slope per channel."""
    slope = ops.align_left(slope, x.ndim - 1) if opset < 7 and x.ndim > 1 else slope
    return ops.where(x < 0, ops.multiply(*common.broadcast(x, slope)), x)


@operator()
def OnnxCast(x: Value, *, to: int) -> Value:
    """x as the `DataType` `to`."""
    return ops.cast(x, dtype_for_core_type(to))


@operator(no_gradient="like")
def OnnxCastLike(x: Value, like: Value) -> Value:
    """x in the element type of `like`."""
    return ops.cast(x, like.dtype)
