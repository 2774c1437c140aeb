"""Sequences of tensors. One is held as a stack with a new first axis, so its items have one shape."""

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Size, sizes
from layermodel.ops import Value, operator
from layermodel.ops.data_types import DataType, dtype_for_core_type
from layermodel.ops.operands import from_start, scalar
from layermodel.ops.operators.onnx.slicing import BEYOND, strided_slice
from layermodel.ops.size_values import sizes_in


@operator(no_gradient=True)
def OnnxSequenceEmpty(*, dtype: int = DataType.FLOAT) -> Value:
    """A sequence without items."""
    return ops.full([0], 0, dtype_for_core_type(dtype))


@operator()
def OnnxSequenceConstruct(x: Value, *others: Value) -> Value:
    """The inputs as a sequence."""
    return ops.stack([x, *others], 0)


@operator(no_gradient=True)
def OnnxSequenceLength(sequence: Value) -> Value:
    """The number of items, as int64 with no axes."""
    return ops.as_value(sequence.shape[0], np.int64)


@operator(no_gradient="position")
def OnnxSequenceAt(sequence: Value, position: Value) -> Value:
    """One item."""
    return ops.gather(sequence, from_start(scalar(position), sequence.shape[0]))


@operator(no_gradient="position")
def OnnxSequenceInsert(sequence: Value, item: Value, position: Value | None = None) -> Value:
    """The sequence with one more item, by default at its end."""
    count, new = sequence.shape[0], ops.expand_dims(item, 0)
    longer = new if count == 0 else ops.concat([sequence, new], 0)
    if position is None:
        return longer
    at, places = _within(position, count, count + 1), ops.arange(count + 1)
    return ops.gather(
        longer, ops.where(ops.equal(places, at), count, places - ops.cast(places > at, np.int64))
    )


@operator(no_gradient="position")
def OnnxSequenceErase(sequence: Value, position: Value | None = None) -> Value:
    """The sequence without one item, by default the last."""
    count = sequence.shape[0]
    at = _within(ops.constant(-1) if position is None else position, count, count)
    places = ops.arange(sizes.maximum(count - 1, 0))
    return ops.gather(sequence, places + ops.cast(places >= at, np.int64))


def _within(position: Value, count: Size, limit: Size) -> Value:
    at = ops.cast(from_start(scalar(position), count), np.int64)
    ops.require((at >= 0) & (at < limit), position, f"The sequence has {count} items.")
    return at


@operator()
def OnnxConcatFromSequence(sequence: Value, *, axis: int, new_axis: bool = False) -> Value:
    """The items joined on an axis, or stacked on a new one."""
    axis = ops.normal_axis(axis, sequence.ndim - (not new_axis))
    x = ops.move_axis(sequence, 0, axis)
    merged = (*x.shape[:axis], sizes.count(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
    return x if new_axis else ops.reshape(x, merged)


@operator(no_gradient="split")
def OnnxSplitToSequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: bool = True
) -> Value:
    """Equal parts of x along an axis, by default of size 1."""
    axis = ops.normal_axis(axis, x.ndim)
    if split is None and not keepdims:
        return ops.move_axis(x, axis, 0)
    parts = {1} if split is None else set(sizes_in(split))
    if len(parts) != 1 or 0 in parts or int(x.shape[axis]) % int(next(iter(parts))):
        raise DataError(f"A sequence's items must have one shape, so {x.type} cannot be cut into {parts}.")
    (part,) = parts
    cut = ops.reshape(x, (*x.shape[:axis], x.shape[axis] // part, part, *x.shape[axis + 1 :]))
    return ops.move_axis(cut, axis, 0)


@operator(no_gradient=("split", "position"))
def OnnxSplitAt(x: Value, split: Value, position: Value, *, axis: int = 0, keepdims: bool = True) -> Value:
    """One item of `OnnxSplitToSequence`, whose parts may differ in size."""
    axis, parts = ops.normal_axis(axis, x.ndim), sizes_in(split)
    if split.ndim == 0:
        count = (x.shape[axis] + parts[0] - 1) // parts[0]
        start = _within(position, count, count) * scalar(ops.cast(split, np.int64))
        return strided_slice(x, axis, start, start + parts[0])
    at = _within(position, len(parts), len(parts))
    bounds = ops.size_vector((*(sum(parts[:i]) for i in range(len(parts))), BEYOND))
    return strided_slice(x, axis, ops.gather(bounds, at), ops.gather(bounds, at + 1))
