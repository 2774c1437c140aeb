"""What ONNX's operators share: skipped inputs, broadcasting, and sizes that arrive as values."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from layermodel import ops
from layermodel.graph import Array, Dim, Shape, Size, sizes
from layermodel.ops import Value, operands
from layermodel.ops.primitives.shapes import CONCAT


def with_gaps[F: Callable[..., Any]](expansion: F) -> F:
    """Adds the argument `absent`: the positions of optional inputs that are skipped."""

    @functools.wraps(expansion)
    def filled(*inputs: Value, absent: Sequence[int] = (), **arguments: Any) -> Any:
        spread: list[Value | None] = list(inputs)
        for position in absent:
            spread.insert(position, None)
        return expansion(*spread, **arguments)

    signature = inspect.signature(expansion)
    gaps = inspect.Parameter("absent", inspect.Parameter.KEYWORD_ONLY, default=(), annotation=Sequence[int])
    parameters = sorted([*signature.parameters.values(), gaps], key=lambda parameter: parameter.kind)
    vars(filled)["__signature__"] = signature.replace(parameters=parameters)
    return cast(F, filled)


def allow_stretching(*shapes: Shape) -> None:
    """Primitives stretch only a fixed size of 1, so fix the free sizes that are 1 now and must stretch."""
    for axis in range(-max(map(len, shapes)), 0):
        column = [shape[axis] for shape in shapes if len(shape) >= -axis]
        if any(sizes.hint(size) not in (1, None) for size in column):
            for size in column:
                if sizes.hint(size) == 1:
                    sizes.unify(size, 1)


def broadcast(*values: Value) -> tuple[Value, ...]:
    """The values, ready to broadcast by NumPy's rule."""
    allow_stretching(*(x.shape for x in values))
    return values


def holds_sizes(*values: Value) -> bool:
    """Whether all are known integers, and some are symbolic."""
    known = [x.known for x in values if x.known is not None and x.dtype.kind in "ib"]
    return len(known) == len(values) and any(array.dtype == object for array in known)


def from_sizes(items: Array, dtype: DTypeLike = np.int64) -> Value:
    array = np.asarray(items, object)
    return ops.cast(ops.reshape(ops.size_vector(tuple(array.flat)), array.shape), dtype)


def is_at_least(size: Size, bound: int) -> bool:
    """Whether that holds for every batch."""
    gap = sizes.resolve(size - bound)
    if isinstance(gap, int):
        return gap >= 0

    def is_natural(symbol: sizes.Symbol) -> bool:
        if symbol.formula is None:
            return True
        return (any if symbol.formula[0] == "max" else all)(is_at_least(n, 0) for n in symbol.formula[1:])

    return all(factor > 0 and all(map(is_natural, product)) for product, factor in gap.terms.items())


def larger(a: Size, b: Size) -> Size:
    return a if is_at_least(a - b, 0) else b if is_at_least(b - a, 0) else sizes.maximum(a, b)


def smaller(a: Size, b: Size) -> Size:
    return b if is_at_least(a - b, 0) else a if is_at_least(b - a, 0) else sizes.minimum(a, b)


def not_below_zero(size: Size) -> Size:
    return larger(size, 0)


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
    return tuple(size for piece in known for size in operands.sizes_in(piece))


def is_settled(x: Value) -> bool:
    """Whether `sizes_in` can answer without the data."""
    return all(_worked_out(piece) is not None for piece in pieces(x))


def sized_at_run_time(count: Value) -> Size:
    """One integer as a size. If it depends on the data, the size is known only once the net runs."""
    if is_settled(count):
        return sizes_in(count)[0]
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


def scalar(x: Value) -> Value:
    return ops.reshape(x, ())


def along(x: Value, axis: int, ndim: int) -> Value:
    """A vector, shaped to broadcast along one axis."""
    return ops.align_left(x, ndim - ops.normal_axis(axis, ndim))


def from_start(ids: Value, size: Size) -> Value:
    """Negative ids count from the end."""
    if ids.known is not None and all(isinstance(n, Dim) or n >= 0 for n in ids.known.flat):
        return ids
    ids = ops.cast(ids, np.int64)
    return ops.where(ids < 0, ids + size, ids)


def flip(x: Value, axis: int) -> Value:
    return ops.gather(x, -ops.arange(x.shape[axis]) + (x.shape[axis] - 1), axis)


def widened(x: Value) -> Value:
    """At least float32, for sums that would be coarse in half precision."""
    return ops.cast(x, np.float32) if x.dtype == np.float16 else x
