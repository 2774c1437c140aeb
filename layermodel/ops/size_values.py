"""Sizes that arrive as values, such as an input that holds a shape. They stay symbolic if they can."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from layermodel import ops
from layermodel.graph import Array, Dim, Shape, Size, Value, sizes
from layermodel.ops.operands import scalar
from layermodel.ops.primitives.base import expect_integers
from layermodel.ops.primitives.shapes import CONCAT


def holds_sizes(*values: Value) -> bool:
    """Whether all are known integers, and some are symbolic."""
    known = [x.known for x in values if x.known is not None and x.dtype.kind in "ib"]
    return len(known) == len(values) and any(array.dtype == object for array in known)


def from_sizes(items: Array, dtype: DTypeLike = np.int64) -> Value:
    array = np.asarray(items, object)
    return ops.cast(ops.reshape(ops.size_vector(tuple(array.flat)), array.shape), dtype)


def _worked_out(x: Value) -> Array | None:
    """What x holds, if it follows from sizes alone. Floats cannot be symbolic, so those sizes get fixed."""
    if x.known is not None:
        return x.known
    pending, seen = [x], {x}
    for value in pending:
        if value.known is not None:
            if value.known.dtype != value.dtype and None in map(sizes.hint, value.known.flat):
                return None
        elif value.node is None or not value.type.is_static:
            return None
        else:
            pending += set(value.inputs) - seen
            seen.update(value.inputs)

    @functools.cache
    def result(value: Value) -> Array | None:
        if value.known is not None or value.op is None:
            return ops.contents(value)
        inputs = list(map(result, value.inputs))
        found = None if any(array is None for array in inputs) else value.op.fold(*inputs, **value.attrs)
        return (
            None if found is None else np.asarray(found[value.index] if isinstance(found, tuple) else found)
        )

    return result(x)


def original(x: Value) -> Value:
    """The value that x is a copy of. An operator whose gradient is taken gets copies of its inputs."""
    while x.op is ops.identity:
        (x,) = x.inputs
    return x


def pieces(x: Value) -> Sequence[Value]:
    """The vectors that x was joined from. Some may be known although x is not."""
    x = original(x)
    is_joined = x.known is None and x.op is CONCAT and x.ndim == 1
    return [piece for part in x.inputs for piece in pieces(part)] if is_joined else [x]


def sizes_in(x: Value) -> Shape:
    """The integers that x holds. If they depend on the data, the net is traced for that data."""
    found = [(piece, _worked_out(piece)) for piece in pieces(x)]
    known = (
        piece if piece.known is not None or array is None else ops.constant(array) for piece, array in found
    )
    return tuple(size for piece in known for size in _held_sizes(piece))


def _held_sizes(x: Value) -> Shape:
    expect_integers(x.type, "sizes")
    return tuple(item if isinstance(item, Dim) else int(item) for item in ops.contents(x, symbolic=True).flat)


def is_settled(x: Value) -> bool:
    """Whether `sizes_in` can answer without the data."""
    return all(_worked_out(piece) is not None for piece in pieces(x))


def sized_at_run_time(count: Value) -> Size:
    """One integer as a size. If it depends on the data, the size is known only once the net runs."""
    return sizes_in(count)[0] if is_settled(count) else new_size(count)


def new_size(count: Value) -> Size:
    """One integer as a symbol of its own, which gets its value once the net runs."""
    return ops.repeat(ops.constant([True]), ops.reshape(count, [1])).shape[0]


def elements(x: Value) -> list[Value]:
    """A vector's elements, each with no axes."""
    flat = (ops.reshape(piece, [piece.size]) for piece in pieces(x))
    return [
        scalar(item)
        for piece in flat
        if piece.size != 0
        for item in ops.split(piece, [1] * int(piece.size), 0)
    ]


def shape_in(x: Value) -> Shape:
    """The sizes in a vector. A shape that is fed as such is fixed; one computed from data is left free."""
    return (
        sizes_in(x)
        if original(x).node is None or is_settled(x)
        else tuple(map(sized_at_run_time, elements(x)))
    )


def integers_in(x: Value) -> list[int]:
    return [int(item) for item in sizes_in(x)]
