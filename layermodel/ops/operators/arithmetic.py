"""Element-wise operators with several inputs."""

import functools
from collections.abc import Callable

from layermodel import ops
from layermodel.errors import ArgumentError, DataError
from layermodel.ops import Value, operator
from layermodel.ops.operands import shaped_like

Combine = Callable[[Value, Value], Value]


def lined_up(a: Value, b: Value, broadcast: bool, axis: int) -> Value:
    """Caffe2's older rule: with `broadcast`, the axes of b line up with those of a from `axis` on."""
    if not broadcast:
        return b
    if b.size == 1:
        return ops.reshape(b, ())
    if axis == -1:
        return b
    if not 0 <= axis <= a.ndim - b.ndim:
        raise DataError(f"{b.type} does not fit into {a.type} from axis {axis} on.")
    return ops.align_left(b, a.ndim - axis)


def _binary(name: str, combine: Combine, doc: str, no_gradient: bool = False) -> None:
    def expansion(a: Value, b: Value, *, broadcast: bool = False, axis: int = -1) -> Value:
        return combine(a, lined_up(a, b, broadcast, axis))

    expansion.__doc__ = f"{doc} Shapes broadcast as in NumPy, or from `axis` on if `broadcast` is set."
    operator(name, no_gradient=no_gradient)(expansion)


_binary("Add", ops.add, "a + b.")
_binary("Sub", ops.subtract, "a - b.")
_binary("Mul", ops.multiply, "a times b.")
_binary("Div", ops.divide, "a / b. Integers are truncated towards zero.")
_binary("LT", ops.less, "a < b.", no_gradient=True)
_binary("LE", ops.less_equal, "a <= b.", no_gradient=True)
_binary("GT", lambda a, b: a > b, "a > b.", no_gradient=True)
_binary("GE", lambda a, b: a >= b, "a >= b.", no_gradient=True)
_binary("EQ", ops.equal, "Whether a equals b.", no_gradient=True)
_binary("NE", lambda a, b: ~ops.equal(a, b), "Whether a differs from b.", no_gradient=True)
_binary("And", ops.logical_and, "Whether both are true.", no_gradient=True)
_binary("Or", ops.logical_or, "Whether either is true.", no_gradient=True)


@operator()
def Pow(
    x: Value,
    y: Value | None = None,
    *,
    exponent: float | None = None,
    broadcast: bool = False,
    axis: int = -1,
) -> Value:
    """x to the power `exponent`, or to the power of a second input."""
    if y is not None:
        return x ** lined_up(x, y, broadcast, axis)
    if exponent is None:
        raise ArgumentError("Pow needs the argument exponent, or a second input.")
    return x**exponent


@operator(no_gradient="condition")
def Where(condition: Value, a: Value, b: Value, *, broadcast_on_rows: bool = False) -> Value:
    """a where the condition holds, else b. With `broadcast_on_rows` there is one condition per row."""
    return ops.where(ops.align_left(condition, a.ndim) if broadcast_on_rows else condition, a, b)


def _fold(combine: Combine, first: Value, others: tuple[Value, ...]) -> Value:
    return functools.reduce(combine, (shaped_like(x, first) for x in others), first)


@operator()
def Sum(x: Value, *others: Value) -> Value:
    """The sum of inputs of one shape."""
    return _fold(ops.add, x, others)


@operator()
def Mean(x: Value, *others: Value) -> Value:
    """The mean of inputs of one shape."""
    return _fold(ops.add, x, others) / (1 + len(others))


@operator()
def Max(x: Value, *others: Value) -> Value:
    """The largest of inputs of one shape. On a tie the first gets the gradient."""
    return _fold(ops.maximum, x, others)


@operator()
def Min(x: Value, *others: Value) -> Value:
    """The smallest of inputs of one shape. On a tie the first gets the gradient."""
    return _fold(ops.minimum, x, others)


@operator(no_gradient=lambda arguments: () if arguments.get("grad_on_w") else ("w",), cycle=2)
def WeightedSum(x: Value, w: Value, *more: Value, grad_on_w: bool = False) -> Value:
    """x0 w0 + x1 w1 + ..., for weights of one element each, which get gradients only if `grad_on_w`."""
    if len(more) % 2:
        raise ArgumentError(
            f"WeightedSum takes pairs of a tensor and its weight, not {2 + len(more)} inputs."
        )
    first, *others = (a * ops.reshape(b, ()) for a, b in zip((x, *more[::2]), (w, *more[1::2])))
    return _fold(ops.add, first, tuple(others))
