"""Primitives that move elements without changing them."""

import builtins
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from layermodel.errors import DataError
from layermodel.graph import PRIMITIVES, Array, Primitive, Shape, Size, Type, Value, sizes
from layermodel.graph.types import broadcast_shapes
from layermodel.ops.primitives.base import Grads, Namespace, normal_axis, register
from layermodel.ops.primitives.sources import constant


class Reshape(Primitive):
    folds_sizes = True

    @staticmethod
    def infer(x: Type, *, shape: Shape) -> Type:
        if any(isinstance(size, int) and size < 0 for size in shape):
            raise DataError(f"{x} cannot be reshaped to {list(shape)}. Only one size may be negative, as -1.")
        try:
            sizes.unify(sizes.count(x.shape), sizes.count(shape))
        except DataError as error:
            raise DataError(f"{x} cannot be reshaped to {list(shape)}. {error}") from None
        return Type(x.dtype, shape)

    @staticmethod
    def gradient(grad: Value, out: Value, x: Value, *, shape: Shape) -> Grads:
        return (reshape(grad, x.shape),)

    @staticmethod
    def compute(xp: Namespace, x: Array, *, shape: tuple[int, ...]) -> Array:
        return xp.reshape(x, shape)


class Transpose(Primitive):
    folds_sizes = True

    @staticmethod
    def infer(x: Type, *, axes: tuple[int, ...]) -> Type:
        if sorted(axes) != list(range(x.ndim)):
            raise DataError(f"The axes {list(axes)} must name each axis of {x} once.")
        return Type(x.dtype, [x.shape[axis] for axis in axes])

    @staticmethod
    def gradient(grad: Value, out: Value, x: Value, *, axes: tuple[int, ...]) -> Grads:
        return (transpose(grad, [axes.index(axis) for axis in range(x.ndim)]),)

    @staticmethod
    def compute(xp: Namespace, x: Array, *, axes: tuple[int, ...]) -> Array:
        return xp.permute_dims(x, axes)


class Broadcast(Primitive):
    folds_sizes = True

    @staticmethod
    def infer(x: Type, *, shape: Shape) -> Type:
        if broadcast_shapes(x.shape, shape) != shape:
            raise DataError(f"{x} cannot be broadcast to {list(shape)}.")
        return Type(x.dtype, shape)

    @staticmethod
    def gradient(grad: Value, out: Value, x: Value, *, shape: Shape) -> Grads:
        return (sum_to_shape(grad, x.shape),)

    @staticmethod
    def compute(xp: Namespace, x: Array, *, shape: tuple[int, ...]) -> Array:
        return xp.broadcast_to(x, shape)


class Concat(Primitive):
    folds_sizes = True

    @staticmethod
    def infer(*parts: Type, axis: int) -> Type:
        shape = list(parts[0].shape)
        for part in parts[1:]:
            if part.dtype != parts[0].dtype or part.ndim != len(shape):
                raise DataError(f"{parts[0]} and {part} cannot be joined: type and rank must agree.")
            try:
                pairs = enumerate(zip(shape, part.shape))
                shape = [a + b if i == axis else sizes.unify(a, b) for i, (a, b) in pairs]
            except DataError as error:
                raise DataError(f"{parts[0]} and {part} cannot be joined on axis {axis}. {error}") from None
        return Type(parts[0].dtype, shape)

    @staticmethod
    def gradient(grad: Value, out: Value, *parts: Value, axis: int) -> Grads:
        return split(grad, [part.shape[axis] for part in parts], axis)

    @staticmethod
    def compute(xp: Namespace, *parts: Array, axis: int) -> Array:
        return xp.concat(parts, axis=axis)


class Split(Primitive):
    folds_sizes = True

    @staticmethod
    def infer(x: Type, *, parts: Shape, axis: int) -> tuple[Type, ...]:
        if any((sizes.hint(part) or 0) < 0 for part in parts):
            raise DataError(f"{x} cannot be cut into parts of {list(parts)} on axis {axis}.")
        sizes.unify(x.shape[axis], builtins.sum(parts))
        return tuple(Type(x.dtype, (*x.shape[:axis], part, *x.shape[axis + 1 :])) for part in parts)

    @staticmethod
    def gradient(grad: Any, out: Any, x: Value, *, parts: Shape, axis: int) -> Grads:
        return (concat(grad, axis) if len(parts) > 1 else grad,)

    @staticmethod
    def compute(xp: Namespace, x: Array, *, parts: tuple[int, ...], axis: int) -> tuple[Array, ...]:
        bounds = itertools.pairwise(itertools.accumulate(parts, initial=0))
        return tuple(x[(*[slice(None)] * axis, slice(start, stop), ...)] for start, stop in bounds)


RESHAPE, TRANSPOSE, BROADCAST = register(Reshape), register(Transpose), register(Broadcast)
CONCAT, SPLIT = register(Concat), register(Split)


def reshape(x: Value, shape: Iterable[Size]) -> Value:
    """One size may be -1, and is then worked out from the others."""
    shape = tuple(shape)
    if -1 in shape:
        rest = sizes.count(size for size in shape if size != -1)
        if shape.count(-1) > 1 or rest == 0:
            raise DataError(f"The -1 in the shape {list(shape)} is ambiguous. Give that size.")
        shape = tuple(x.size // rest if size == -1 else size for size in shape)
    return RESHAPE(x, shape=Type(x.dtype, shape).shape)


def expand_dims(x: Value, *axes: int) -> Value:
    """Insert sizes of 1 at the given axes of the result."""
    new = {normal_axis(axis, x.ndim + len(axes)) for axis in axes}
    old = iter(x.shape)
    return reshape(x, [1 if axis in new else next(old) for axis in range(x.ndim + len(new))])


def squeeze(x: Value, *axes: int) -> Value:
    """Drop the given axes, which have size 1."""
    gone = {normal_axis(axis, x.ndim) for axis in axes}
    for axis in gone:
        if sizes.hint(x.shape[axis]) not in (1, None):
            raise DataError(f"Axis {axis} of {x.type} cannot be dropped, as its size is not 1.")
        sizes.unify(x.shape[axis], 1)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


def align_left(x: Value, ndim: int) -> Value:
    """Append sizes of 1, so that a value per row broadcasts along the row."""
    return reshape(x, (*x.shape, *[1] * (ndim - x.ndim)))


def transpose(x: Value, axes: Iterable[int] | None = None) -> Value:
    """Permute the axes; by default, swap the last two."""
    order = (*range(x.ndim - 2), -1, -2) if axes is None else axes
    return TRANSPOSE(x, axes=tuple(normal_axis(axis, x.ndim) for axis in order))


def move_axis(x: Value, source: int, destination: int) -> Value:
    """Move one axis, and keep the order of the others."""
    axes = list(range(x.ndim))
    axes.insert(normal_axis(destination, x.ndim), axes.pop(normal_axis(source, x.ndim)))
    return transpose(x, axes)


def broadcast_to(x: Value, shape: Iterable[Size]) -> Value:
    """x stretched to a shape. Only a fixed size of 1 stretches."""
    return BROADCAST(x, shape=Type(x.dtype, shape).shape)


def full(shape: Iterable[Size], value: Any, dtype: DTypeLike) -> Value:
    """A shape filled with one number or string."""
    return broadcast_to(constant(value, dtype), shape)


def zeros_like(x: Value) -> Value:
    """Zeros of the type and shape of x."""
    return full(x.shape, 0, x.dtype)


def concat(parts: Sequence[Value], axis: int) -> Value:
    """Values of one type and rank, joined on an axis."""
    return CONCAT(*parts, axis=normal_axis(axis, parts[0].ndim))


def stack(parts: Sequence[Value], axis: int) -> Value:
    """Values of one type and shape, joined on a new axis."""
    return concat([expand_dims(part, axis) for part in parts], axis)


def split(x: Value, parts: Iterable[Size], axis: int) -> tuple[Value, ...]:
    """Parts of the given sizes along an axis."""
    return SPLIT.outputs(x, parts=Type(x.dtype, parts).shape, axis=normal_axis(axis, x.ndim))


def slice_axis(x: Value, axis: int, start: Size, stop: Size) -> Value:
    """Positions start <= i < stop of one axis. Both bounds lie within the axis."""
    return split(x, [start, stop - start, x.shape[axis] - stop], axis)[1]


def sum_to_shape(x: Value, shape: Shape) -> Value:
    """Undo broadcasting, as gradients must."""
    padded = (*[1] * (x.ndim - len(shape)), *shape)
    axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
    if axes:
        x = PRIMITIVES["Reduce"](x, kind="sum", axes=axes)
    return x if x.shape == shape else reshape(x, shape)
