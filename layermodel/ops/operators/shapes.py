"""Operators that move elements without changing them."""

from collections.abc import Sequence

import numpy as np

from layermodel import ops
from layermodel.errors import ArgumentError, DataError
from layermodel.graph import Shape, Size, sizes
from layermodel.ops import Value, operator
from layermodel.ops.operands import as_matrix, channel_axis
from layermodel.ops.size_values import sizes_in


def _axis_or_channels(x: Value, axis: int | None, order: str | None) -> int:
    if axis is not None:
        return axis
    return 1 if order is None else channel_axis(x, order)


@operator()
def Concat(
    x: Value, *others: Value, axis: int | None = None, add_axis: bool = False, order: str | None = None
) -> tuple[Value, Value]:
    """The inputs joined on `axis` (by default 1), which is a new one if `add_axis`; and their int32 sizes."""
    axis = _axis_or_channels(x, axis, order)
    parts = [ops.expand_dims(part, axis) if add_axis else part for part in (x, *others)]
    joined = ops.concat(parts, axis)
    return joined, ops.cast(ops.size_vector(tuple(part.shape[axis] for part in parts)), np.int32)


@operator(no_gradient="part_sizes")
def Split(
    x: Value,
    part_sizes: Value | None = None,
    *,
    num_outputs: int,
    axis: int | None = None,
    split: Sequence[int] = (),
    add_axis: bool = False,
    order: str | None = None,
) -> Sequence[Value]:
    """Parts of x on `axis` (by default 1): of the given sizes, or equal. `add_axis` drops that axis."""
    axis = ops.normal_axis(_axis_or_channels(x, axis, order), x.ndim)
    parts: Shape = tuple(split) if part_sizes is None else sizes_in(part_sizes)
    parts = parts or (x.shape[axis] // num_outputs,) * num_outputs
    if len(parts) != num_outputs or sizes.hint(sum(parts) - x.shape[axis]):
        raise DataError(
            f"Axis {axis} of {x.type} cannot be cut into {num_outputs} parts of sizes {list(parts)}."
            " Give one size per output, and sizes that add up."
        )
    pieces = ops.split(x, parts, axis)
    return [ops.squeeze(piece, axis) for piece in pieces] if add_axis else pieces


@operator(no_gradient="new_shape")
def Reshape(
    x: Value, new_shape: Value | None = None, *, shape: Sequence[int] | None = None
) -> tuple[Value, Value]:
    """x in another shape, where 0 keeps a size and -1 is worked out; and the old shape as int64."""
    wanted = shape if new_shape is None else sizes_in(new_shape)
    if wanted is None:
        raise ArgumentError("Reshape needs the argument shape, or the shape as a second input.")
    kept = [x.shape[axis] if size == 0 and axis < x.ndim else size for axis, size in enumerate(wanted)]
    return ops.reshape(x, kept), ops.size_vector(x.shape)


@operator()
def Flatten(x: Value, *, axis: int = 1) -> Value:
    """x as a matrix, whose rows are made up of the axes before `axis`."""
    return as_matrix(x, axis)


@operator()
def FlattenToVec(x: Value) -> Value:
    """x as a vector."""
    return ops.reshape(x, [x.size])


@operator()
def ExpandDims(x: Value, *, dims: Sequence[int]) -> Value:
    """Insert sizes of 1 at the given axes of the result."""
    return ops.expand_dims(x, *set(dims))


@operator()
def Squeeze(x: Value, *, dims: Sequence[int]) -> Value:
    """Drop the given axes, which have size 1."""
    return ops.squeeze(x, *dims)


@operator()
def Transpose(x: Value, *, axes: Sequence[int] = ()) -> Value:
    """Permute the axes; by default, reverse them."""
    return ops.transpose(x, axes or reversed(range(x.ndim)))


@operator()
def NCHW2NHWC(x: Value) -> Value:
    """Move the channels from axis 1 to the end."""
    return ops.move_axis(x, channel_axis(x, "NCHW"), -1)


@operator()
def NHWC2NCHW(x: Value) -> Value:
    """Move the channels from the end to axis 1."""
    return ops.move_axis(x, channel_axis(x, "NHWC"), 1)


@operator("Shape", no_gradient=True)
def shape_of(x: Value, *, axes: Sequence[int] = ()) -> Value:
    """The sizes of `axes`, by default all, as int64."""
    return ops.size_vector(tuple(x.shape[ops.normal_axis(axis, x.ndim)] for axis in axes or range(x.ndim)))


@operator("Size", no_gradient=True)
def size_of(x: Value) -> Value:
    """The number of elements, as int64 with no axes."""
    return ops.as_value(x.size, np.int64)


def _bound(bound: Size, size: Size) -> Size:
    if isinstance(bound, int) and bound < 0:
        return size if bound == -1 else sizes.maximum(size + 1 + bound, 0)
    return 0 if bound == 0 else sizes.minimum(bound, size)


@operator(no_gradient=("first", "last"))
def Slice(
    x: Value,
    first: Value | None = None,
    last: Value | None = None,
    *,
    starts: Sequence[Size] = (),
    ends: Sequence[Size] = (),
) -> Value:
    """Positions starts[i] <= p < ends[i] of each axis i. A negative bound e means size + 1 + e.

    The bounds may also be given as inputs.
    """
    starts, ends = starts if first is None else sizes_in(first), ends if last is None else sizes_in(last)
    if len(starts) != len(ends) or len(starts) > x.ndim:
        raise DataError(f"starts {list(starts)} and ends {list(ends)} need one bound per axis of {x.type}.")
    for axis, (start, end) in enumerate(zip(starts, ends)):
        start, end = _bound(start, x.shape[axis]), _bound(end, x.shape[axis])
        if not isinstance(end - start, int) and start != 0:  # a short batch leaves nothing between them
            end = sizes.maximum(start, end)
        if (start, end) != (0, x.shape[axis]):
            x = ops.slice_axis(x, axis, start, end)
    return x
