"""Values that come from no input: constants, sizes and counting."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from layermodel.errors import ModelError
from layermodel.graph import Array, Dim, Primitive, Size, Type, Value, sizes
from layermodel.graph.types import STRING
from layermodel.ops.primitives.base import Namespace, register


class Constant(Primitive):
    @staticmethod
    def infer(*, value: Array) -> Type:
        return Type(value.dtype, value.shape)

    @staticmethod
    def compute(xp: Namespace, *, value: Array) -> Array:
        return xp.asarray(value)


class Sizes(Primitive):
    """Symbolic sizes as an int64 vector."""

    @staticmethod
    def infer(*, items: tuple[Size, ...]) -> Type:
        return Type(np.int64, [len(items)])

    @staticmethod
    def compute(xp: Namespace, *, items: tuple[int, ...]) -> Array:
        return xp.asarray(items, dtype=xp.int64)

    def fold(self, *known: Array, **attrs: Any) -> Array:
        return np.array([sizes.resolve(item) for item in attrs["items"]], object)


class Iota(Primitive):
    """0, 1, ..., size - 1 as int64."""

    @staticmethod
    def infer(*, size: Size) -> Type:
        return Type(np.int64, [size])

    @staticmethod
    def compute(xp: Namespace, *, size: int) -> Array:
        return xp.arange(size, dtype=xp.int64)

    def fold(self, *known: Array, **attrs: Any) -> Array:
        return np.arange(int(attrs["size"])) if int(attrs["size"]) <= 4096 else None


CONSTANT, SIZES, IOTA = register(Constant), register(Sizes), register(Iota)


class NeedsContents(ModelError):
    """An expansion needs what a value holds. The tracer starts again with its sources as constants."""

    def __init__(self, value: Value) -> None:
        super().__init__(f"The contents of {value} must be known before the net runs. Make it a constant.")
        self.value = value


def constant(value: Any, dtype: DTypeLike | None = None) -> Value:
    """An array as a value. It is not copied, and must not change afterwards."""
    array = np.asarray(value, dtype)
    return CONSTANT(value=array.astype(STRING) if array.dtype.kind in "SU" else array)


def size_vector(items: tuple[Size, ...]) -> Value:
    """Sizes, such as a value's shape, as an int64 vector."""
    return SIZES(items=tuple(items))


def arange(size: Size) -> Value:
    """0, 1, ..., size - 1 as int64."""
    return IOTA(size=size)


def contents(value: Value, symbolic: bool = False) -> Array:
    """What a value holds, for an expansion that depends on it, such as on a shape given as an input.

    With `symbolic`, the result may be an object array of sizes, which keeps the batch size free.
    """
    if value.known is None:
        raise NeedsContents(value)
    if value.known.dtype == value.dtype or symbolic:
        return value.known
    fixed = [int(item) if isinstance(item, Dim) else item for item in value.known.flat]
    return np.array(fixed, value.dtype).reshape(value.known.shape)
