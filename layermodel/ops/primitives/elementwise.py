"""Element-wise primitives. Operands broadcast, and must have one element type; numbers take that type."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from layermodel.errors import DataError
from layermodel.graph import Array, Dim, Primitive, Type, Value
from layermodel.graph.dataflow import Operand
from layermodel.graph.types import STRING, DType, broadcast_shapes
from layermodel.ops.primitives import libraries
from layermodel.ops.primitives.base import Grads, Namespace, register
from layermodel.ops.primitives.shapes import reshape, sum_to_shape
from layermodel.ops.primitives.sources import constant, size_vector

_KIND_NAMES = {"f": "floating-point", "fiu": "numeric", "b": "boolean"}


class Elementwise(Primitive):
    """Base of the primitives that the compiler can fuse into one loop."""

    conditions: ClassVar[int] = 0  # leading operands that are booleans whatever the others are

    def __call__(self, *inputs: Any, **attrs: Any) -> Value:
        values = [x for x in inputs[self.conditions :] if isinstance(x, Value)]
        dtype = values[0].dtype if values else np.dtype(np.float32)
        return super().__call__(*(as_value(x, dtype) for x in inputs), **attrs)


def as_value(x: Operand, dtype: DTypeLike) -> Value:
    """A number or a symbolic size as a 0-d value. A value stays as it is."""
    if isinstance(x, Value):
        return x
    if isinstance(x, Dim):
        return cast(reshape(size_vector((x,)), ()), dtype)
    limits = np.iinfo(np.dtype(dtype).name) if np.dtype(dtype).kind in "iu" else None
    if limits and not (limits.min <= x <= limits.max and x == int(x)):
        raise DataError(f"The number {x} does not fit {np.dtype(dtype)}. Cast to a type that holds it first.")
    return constant(x, dtype)


def elementwise(
    name: str,
    doc: str,
    compute: Callable[..., Array],
    gradient: Callable[..., Sequence[Value | None]] | None = None,
    *,
    kinds: str = "f",
    boolean: bool = False,
    conditions: int = 0,
    folds_sizes: bool = False,
) -> Primitive:
    """Define a primitive for the NumPy `kinds` given. Its gradient may ignore broadcasting."""

    def infer(*operands: Type) -> Type:
        dtype = operands[conditions].dtype
        if any(x.dtype != np.bool_ for x in operands[:conditions]):
            raise DataError(f"The condition of {name} must be boolean, not {operands[0]}.")
        if any(x.dtype != dtype for x in operands[conditions:]):
            listed = " and ".join(map(str, operands[conditions:]))
            raise DataError(f"{name} needs one element type, but got {listed}. Cast one of them.")
        if dtype.kind not in kinds:
            raise DataError(
                f"{name} needs {_KIND_NAMES.get(kinds, 'other')} input, not {operands[conditions]}."
            )
        return Type(np.bool_ if boolean else dtype, broadcast_shapes(*(x.shape for x in operands)))

    def summed_gradient(grad: Value, out: Value, *inputs: Value) -> Grads:
        grads = gradient(grad, out, *inputs) if gradient else ()
        return tuple(None if g is None else sum_to_shape(g, x.shape) for g, x in zip(grads, inputs))

    members = {
        "__doc__": doc,
        "infer": staticmethod(infer),
        "compute": staticmethod(compute),
        "gradient": staticmethod(summed_gradient) if gradient else None,
        "conditions": conditions,
        "folds_sizes": folds_sizes,
    }
    return register(type(name, (Elementwise,), members))


def _divide(xp: Namespace, a: Array, b: Array) -> Array:
    if a.dtype == object or b.dtype == object:  # symbolic sizes are never negative
        return a // b
    if xp.isdtype(a.dtype, "real floating"):
        return a / b
    divisor = xp.where(b == 0, xp.ones_like(b), b)
    inexact = (a % divisor != 0) & ((a < 0) != (b < 0))
    quotient = a // divisor + xp.astype(xp.asarray(inexact), a.dtype)
    return xp.where(b == 0, xp.zeros_like(quotient), quotient)


def _remainder(xp: Namespace, a: Array, b: Array) -> Array:
    return a % (b if xp.isdtype(a.dtype, "real floating") else xp.where(b == 0, xp.ones_like(b), b))


def _sigmoid(xp: Namespace, x: Array) -> Array:
    small = xp.exp(-xp.abs(x))
    return xp.where(x >= 0, xp.ones_like(small), small) / (1 + small)


def _relu(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, xp.zeros_like(x))


def _power_gradient(g: Value, out: Value, x: Value, y: Value) -> tuple[Value, Value]:
    """At x = 0 a power below 1 is infinitely steep, and its gradient is taken as 0."""
    flat = equal(y, 0) | (equal(x, 0) & (y < 1))
    return where(flat, 0, g * y * x ** (y - 1)), where(x > 0, g * out * log(x), 0)


_NUMBERS, _ANY = "fiu", "fiubO"

identity = elementwise(
    "Identity", "x itself.", lambda xp, x: x, lambda g, out, x: (g,), kinds=_ANY, folds_sizes=True
)
stop_gradient = elementwise(
    "StopGradient", "x, through which no gradient passes.", lambda xp, x: x, kinds=_ANY, folds_sizes=True
)
add = elementwise(
    "Add", "a + b.", lambda xp, a, b: a + b, lambda g, out, a, b: (g, g), kinds=_NUMBERS, folds_sizes=True
)
subtract = elementwise(
    "Sub", "a - b.", lambda xp, a, b: a - b, lambda g, out, a, b: (g, -g), kinds=_NUMBERS, folds_sizes=True
)
multiply = elementwise(
    "Mul",
    "a times b.",
    lambda xp, a, b: a * b,
    lambda g, out, a, b: (g * b, g * a),
    kinds=_NUMBERS,
    folds_sizes=True,
)
divide = elementwise(
    "Div",
    "a / b. Integers are truncated towards zero, and give 0 where b is 0.",
    _divide,
    lambda g, out, a, b: (g / b, -g * out / b),
    kinds=_NUMBERS,
    folds_sizes=True,
)
remainder = elementwise(
    "Mod",
    "The remainder, with the sign of b. Integers give 0 where b is 0.",
    _remainder,
    lambda g, out, a, b: (g, -g * floor(a / b)),
    kinds=_NUMBERS,
)
power = elementwise("Pow", "a to the power b, for floats.", lambda xp, a, b: a**b, _power_gradient)
maximum = elementwise(
    "Maximum",
    "The larger one, or NaN if either is. On a tie the first gets the gradient.",
    lambda xp, a, b: xp.maximum(a, b),
    lambda g, out, a, b: (where(a >= b, g, 0), where(a >= b, 0, g)),
    kinds=_NUMBERS,
)
minimum = elementwise(
    "Minimum",
    "The smaller one, or NaN if either is. On a tie the first gets the gradient.",
    lambda xp, a, b: xp.minimum(a, b),
    lambda g, out, a, b: (where(a <= b, g, 0), where(a <= b, 0, g)),
    kinds=_NUMBERS,
)
negative = elementwise(
    "Neg", "-x.", lambda xp, x: -x, lambda g, out, x: (-g,), kinds=_NUMBERS, folds_sizes=True
)
absolute = elementwise(
    "Abs", "|x|.", lambda xp, x: xp.abs(x), lambda g, out, x: (g * sign(x),), kinds=_NUMBERS
)
sign: Primitive = elementwise("Sign", "-1, 0 or 1.", lambda xp, x: xp.sign(x), kinds=_NUMBERS)
floor: Primitive = elementwise("Floor", "The largest whole number not above x.", lambda xp, x: xp.floor(x))
# The gradient reads the output, so that the input need not be stored.
relu = elementwise("Relu", "max(x, 0).", _relu, lambda g, out, x: (where(out > 0, g, 0),), kinds=_NUMBERS)
sqrt = elementwise("Sqrt", "The square root.", lambda xp, x: xp.sqrt(x), lambda g, out, x: (g * 0.5 / out,))
exp = elementwise("Exp", "e to the power x.", lambda xp, x: xp.exp(x), lambda g, out, x: (g * out,))
log = elementwise("Log", "The natural logarithm.", lambda xp, x: xp.log(x), lambda g, out, x: (g / x,))
log1p = elementwise("Log1p", "log(1 + x).", lambda xp, x: xp.log1p(x), lambda g, out, x: (g / (1 + x),))
tanh = elementwise(
    "Tanh", "The hyperbolic tangent.", lambda xp, x: xp.tanh(x), lambda g, out, x: (g * (1 - out * out),)
)
sigmoid = elementwise("Sigmoid", "1 / (1 + exp(-x)).", _sigmoid, lambda g, out, x: (g * out * (1 - out),))
softplus = elementwise(
    "Softplus",
    "log(1 + exp(x)), finite for every finite x.",
    lambda xp, x: _relu(xp, x) + xp.log1p(xp.exp(-xp.abs(x))),
    lambda g, out, x: (g * sigmoid(x),),
)
erf = elementwise(
    "Erf",
    "The error function.",
    lambda xp, x: libraries.erf(x),
    lambda g, out, x: (g * exp(-x * x) * float(2 / np.sqrt(np.pi)),),
)
sin = elementwise("Sin", "The sine.", lambda xp, x: xp.sin(x), lambda g, out, x: (g * cos(x),))
cos: Primitive = elementwise("Cos", "The cosine.", lambda xp, x: xp.cos(x), lambda g, out, x: (-g * sin(x),))
less = elementwise("Less", "a < b.", lambda xp, a, b: a < b, kinds=_NUMBERS, boolean=True)
less_equal = elementwise("LessEqual", "a <= b.", lambda xp, a, b: a <= b, kinds=_NUMBERS, boolean=True)
equal = elementwise("Equal", "Whether a equals b.", lambda xp, a, b: a == b, kinds=_ANY, boolean=True)
logical_and = elementwise("And", "Whether both are true.", lambda xp, a, b: a & b, kinds="b")
logical_or = elementwise("Or", "Whether either is true.", lambda xp, a, b: a | b, kinds="b")
logical_not = elementwise("Not", "The opposite of a boolean.", lambda xp, x: ~x, kinds="b")
where: Primitive = elementwise(
    "Where",
    "a where the condition holds, else b.",
    lambda xp, condition, a, b: xp.where(condition, a, b),
    lambda g, out, condition, a, b: (None, where(condition, g, 0), where(condition, 0, g)),
    kinds=_ANY,
    conditions=1,
)


class Cast(Elementwise):
    """Floats are truncated towards zero."""

    @staticmethod
    def infer(x: Type, *, dtype: DType) -> Type:
        if STRING in (x.dtype, dtype):
            raise DataError(f"{x} cannot be cast to {Type(dtype, x.shape)}. Convert text before it is fed.")
        return Type(dtype, x.shape)

    @staticmethod
    def gradient(grad: Value, out: Value, x: Value, *, dtype: DType) -> Grads:
        # The gradient of a float16 table's rows stays in float32, since it would mostly round to zero.
        from_half_table = x.dtype == np.float16 and x.op is not None and x.op.name == "Gather"
        return (cast(grad, np.float32 if from_half_table else x.dtype),)

    @staticmethod
    def compute(xp: Namespace, x: Array, *, dtype: DType) -> Array:
        return xp.astype(x, libraries.library_dtype(xp, dtype))

    def fold(self, *known: Array, **attrs: Any) -> Array:
        holds_sizes = known[0].dtype == object and any(isinstance(item, Dim) for item in known[0].flat)
        return known[0] if holds_sizes and attrs["dtype"].kind == "i" else super().fold(*known, **attrs)


CAST = register(Cast)


def cast(x: Value, dtype: DTypeLike) -> Value:
    """x in another element type. Floats are truncated towards zero."""
    return x if x.dtype == np.dtype(dtype) else CAST(x, dtype=np.dtype(dtype))


def is_nan(x: Value) -> Value:
    """Whether each element is NaN."""
    return ~equal(x, x)


def is_finite(x: Value) -> Value:
    """Whether each element is neither NaN nor infinite."""
    return abs(x) < np.inf


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    """The gradient is 0 at and beyond the bounds. NaN stays NaN."""
    if low is not None:
        x = maximum(low, x)
    return x if high is None else minimum(high, x)
