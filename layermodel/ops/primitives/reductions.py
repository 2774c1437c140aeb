"""Primitives that combine elements along axes: reductions, the matrix product, scans and sorting."""

from collections.abc import Iterable

import numpy as np

from layermodel.errors import DataError
from layermodel.graph import Array, Primitive, Type, Value, sizes
from layermodel.graph.types import broadcast_shapes
from layermodel.ops.primitives import shapes
from layermodel.ops.primitives.base import Grads, Namespace, normal_axis, register
from layermodel.ops.primitives.elementwise import as_value, cast, equal, maximum, where
from layermodel.ops.primitives.indexing import flip

Axes = int | Iterable[int] | None


class Reduce(Primitive):
    """`kind` is sum, prod, max or min. The reduced axes are dropped; with no elements, the neutral value."""

    @staticmethod
    def infer(x: Type, *, kind: str, axes: tuple[int, ...]) -> Type:
        if x.dtype.kind not in "fiu":
            raise DataError(f"The {kind} of {x} is not defined. Cast it to a number type first.")
        return Type(x.dtype, [size for axis, size in enumerate(x.shape) if axis not in axes])

    @staticmethod
    def gradient(grad: Value, out: Value, x: Value, *, kind: str, axes: tuple[int, ...]) -> Grads:
        grad = shapes.expand_dims(grad, *axes)
        if kind == "sum":
            return (shapes.broadcast_to(grad, x.shape),)
        if kind == "prod":
            is_zero = equal(x, 0)
            safe = where(is_zero, 1, x)
            other_zeros = reduce_sum(cast(is_zero, x.dtype), axes, keepdims=True) - cast(is_zero, x.dtype)
            return (where(other_zeros > 0, 0, grad * reduce(safe, "prod", axes, keepdims=True) / safe),)
        ties = cast(equal(x, shapes.expand_dims(out, *axes)), x.dtype)
        return (ties * (grad / reduce_sum(ties, axes, keepdims=True)),)

    @staticmethod
    def compute(xp: Namespace, x: Array, *, kind: str, axes: tuple[int, ...]) -> Array:
        if kind in ("sum", "prod"):
            return getattr(xp, kind)(x, axis=axes, dtype=x.dtype)
        if all(x.shape[axis] for axis in axes):
            return getattr(xp, kind)(x, axis=axes)
        if xp.isdtype(x.dtype, "real floating"):
            neutral = -np.inf if kind == "max" else np.inf
        else:
            neutral = xp.iinfo(x.dtype).min if kind == "max" else xp.iinfo(x.dtype).max
        return xp.full(
            [size for axis, size in enumerate(x.shape) if axis not in axes], neutral, dtype=x.dtype
        )


class MatMul(Primitive):
    """[..., m, k] times [..., k, n]; the leading axes broadcast."""

    @staticmethod
    def infer(a: Type, b: Type) -> Type:
        if a.dtype != b.dtype or min(a.ndim, b.ndim) < 2:
            raise DataError(f"{a} and {b} cannot be multiplied: they must be matrices of one element type.")
        try:
            sizes.unify(a.shape[-1], b.shape[-2])
        except DataError:
            raise DataError(f"{a} and {b} cannot be multiplied: the inner sizes differ.") from None
        return Type(a.dtype, (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))

    @staticmethod
    def gradient(grad: Value, out: Value, a: Value, b: Value) -> Grads:
        grad_a = shapes.sum_to_shape(grad @ shapes.transpose(b), a.shape)
        if b.ndim == 2 < a.ndim:  # one product over all rows, not one per example and then a sum
            rows = sizes.count(a.shape[:-1])
            a, grad = shapes.reshape(a, (rows, b.shape[0])), shapes.reshape(grad, (rows, b.shape[1]))
        return grad_a, shapes.sum_to_shape(shapes.transpose(a) @ grad, b.shape)

    @staticmethod
    def compute(xp: Namespace, a: Array, b: Array) -> Array:
        return xp.matmul(a, b)


class CumSum(Primitive):
    """Running totals, each including its own element."""

    @staticmethod
    def infer(x: Type, *, axis: int) -> Type:
        return x

    @staticmethod
    def gradient(grad: Value, out: Value, x: Value, *, axis: int) -> Grads:
        # Subtracting the running total from the whole would lose small gradients that follow a large one.
        return (flip(cumsum(flip(grad, axis), axis), axis),)

    @staticmethod
    def compute(xp: Namespace, x: Array, *, axis: int) -> Array:
        return xp.cumulative_sum(x, axis=axis, dtype=x.dtype)


class ArgSort(Primitive):
    """The positions that sort the last axis upwards. Equal elements keep their order."""

    @staticmethod
    def infer(x: Type) -> Type:
        return Type(np.int64, x.shape)

    @staticmethod
    def compute(xp: Namespace, x: Array) -> Array:
        return xp.argsort(x, axis=-1, stable=True)


REDUCE, MATMUL, CUMSUM, ARGSORT = register(Reduce), register(MatMul), register(CumSum), register(ArgSort)


def _axes(x: Value, axes: Axes) -> tuple[int, ...]:
    listed = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    return tuple(sorted({normal_axis(axis, x.ndim) for axis in listed}))


def reduce(x: Value, kind: str, axes: Axes = None, keepdims: bool = False) -> Value:
    """The `sum`, `prod`, `max` or `min` over the axes, by default all."""
    axes = _axes(x, axes)
    if not axes:
        return x
    result = REDUCE(x, kind=kind, axes=axes)
    return shapes.expand_dims(result, *axes) if keepdims else result


def reduce_sum(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """The sum over the axes, by default all."""
    return reduce(x, "sum", axes, keepdims)


def reduce_max(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """The maximum over the axes, by default all. Ties share its gradient."""
    return reduce(x, "max", axes, keepdims)


def reduce_min(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """The minimum over the axes, by default all. Ties share its gradient."""
    return reduce(x, "min", axes, keepdims)


def reduce_mean(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """The mean of no elements is 0, so that an empty batch has loss 0."""
    axes = _axes(x, axes)
    count = as_value(sizes.count(x.shape[axis] for axis in axes), x.dtype)
    return reduce_sum(x, axes, keepdims) / maximum(count, 1)


def matmul(a: Value, b: Value) -> Value:
    """[..., m, k] times [..., k, n]; the leading axes broadcast."""
    return MATMUL(a, b)


def cumsum(x: Value, axis: int) -> Value:
    """Running totals along an axis, each including its own element."""
    return CUMSUM(x, axis=normal_axis(axis, x.ndim))


def argsort(x: Value) -> Value:
    """The int64 positions that sort the last axis upwards. Equal elements keep their order."""
    return ARGSORT(x)
