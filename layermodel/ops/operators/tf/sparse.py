"""TensorFlow's operators on segments, and on sparse tensors as coordinates, values and a shape."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Size, sizes
from layermodel.ops import Value, operator
from layermodel.ops.operands import expect_vector, scalar, unstack
from layermodel.ops.operators.onnx.indexing import OnnxScatterND
from layermodel.ops.operators.pooling import segment_count
from layermodel.ops.searching import count_ids, last_positions, shifted
from layermodel.ops.size_values import shape_in, sized_at_run_time

Kind = Literal["sum", "mean", "sqrtn", "max", "min", "prod"]


def _flat(data: Value, ids: Value) -> tuple[Value, Value]:
    """One row of the data per id, where the ids have the shape of its first axes."""
    if data.ndim < ids.ndim:
        raise DataError(f"The ids {ids.type} must have the shape of the first axes of {data.type}.")
    for size, other in zip(data.shape, ids.shape):
        sizes.unify(size, other)
    return ops.reshape(data, (ids.size, *data.shape[ids.ndim :])), ops.reshape(ids, [ids.size])


def _reduce_runs(rows: Value, ids: Value, count: Size, kind: Kind, extreme_if_empty: bool) -> Value:
    if kind == "prod":
        ones = ops.full((count, *rows.shape[1:]), 1, rows.dtype)
        return OnnxScatterND(ones, ops.expand_dims(ids, 1), rows, reduction="mul")
    lengths = count_ids(ids, count)
    counts = ops.align_left(lengths, rows.ndim)
    if kind in ("max", "min"):
        limits = np.finfo(rows.dtype) if rows.dtype.kind == "f" else np.iinfo(rows.dtype)
        mirror = limits.max + limits.min  # subtracting from this reverses the order, and cannot overflow
        found = (
            ops.segment_max(rows, lengths)
            if kind == "max"
            else mirror - ops.segment_max(mirror - rows, lengths)
        )
        return ops.where(
            counts > 0, found, (limits.min if kind == "max" else limits.max) if extreme_if_empty else 0
        )
    sums, divisor = ops.segment_sum(rows, lengths), ops.cast(ops.maximum(counts, 1), rows.dtype)
    return sums if kind == "sum" else sums / (divisor if kind == "mean" else ops.sqrt(divisor))


@operator(no_gradient=("ids", "count"))
def TfSegmentReduce(data: Value, ids: Value, count: Value | None = None, *, kind: Kind) -> Value:
    """Reduce the rows of each segment, up to the last of the sorted ids or to `count`.

    An empty segment gives 0, or 1 for the product.
    """
    expect_vector(ids, "segment ids")
    ops.require(ids >= shifted(ids), ids, "Sort the segment ids upwards.")
    size = segment_count(ids) if count is None else sized_at_run_time(count)
    return _reduce_runs(*_flat(data, ids), size, kind, extreme_if_empty=False)


@operator(no_gradient=("ids", "count"))
def TfUnsortedSegmentReduce(data: Value, ids: Value, count: Value, *, kind: Kind) -> Value:
    """As `TfSegmentReduce`, for ids in any order and of any rank. Rows with a negative id are left out.

    The maximum of an empty segment is the type's lowest number, and its minimum the highest.
    """
    (rows, ids), size = _flat(data, ops.cast(ids, np.int64)), sized_at_run_time(count)
    ops.require(ids < size, ids, f"There are {size} segments, numbered from 0.")
    ids = ops.where(ids < 0, size, ids)
    if kind == "sum":
        return ops.slice_axis(ops.scatter_add(rows, ids, size + 1), 0, 0, size)
    order = ops.argsort(ids)
    reduced = _reduce_runs(
        ops.gather(rows, order), ops.gather(ids, order), size + 1, kind, extreme_if_empty=True
    )
    return ops.slice_axis(reduced, 0, 0, size)


@operator(no_gradient=True)
def TfBincount(ids: Value, count: Value, weights: Value, *, binary_output: bool = False) -> Value:
    """How often each number below `count` occurs in a vector, or in each row; or the sum of its weights."""
    if ids.ndim not in (1, 2):
        raise DataError(f"Numbers are counted in a vector or a matrix, not in {ids.type}.")
    ops.require(ids >= 0, ids, "Only numbers from 0 up can be counted.")
    size, ids = sized_at_run_time(_pinned(count)), ops.cast(ids, np.int64)
    rows = sizes.count(ids.shape[:-1])
    weights = ops.constant(1, weights.dtype) if binary_output or weights.size == 0 else weights
    places = ops.minimum(ids, size) + ops.reshape(ops.arange(rows) * (size + 1), (*ids.shape[:-1], 1))
    sums = ops.scatter_add(*_flat(ops.broadcast_to(weights, ids.shape), places), rows * (size + 1))
    counts = ops.slice_axis(ops.reshape(sums, (*ids.shape[:-1], size + 1)), -1, 0, size)
    return ops.minimum(counts, 1) if binary_output else counts


def _pinned(count: Value) -> Value:
    """Keras fixes the number of bins by clipping it from both sides to the same number."""
    if count.op is ops.minimum:
        for limit, raised in (count.inputs, count.inputs[::-1]):
            floors = [x.known for x in raised.inputs if raised.op is ops.maximum and x.known is not None]
            if limit.known is not None and any(np.array_equal(limit.known, floor) for floor in floors):
                return limit
    return count


@operator(no_gradient=True)
def TfUnique(x: Value) -> tuple[Value, Value]:
    """A vector's distinct elements in order of first appearance, and each one's int64 place among them."""
    return ops.unique(x)


@operator(no_gradient="partitions")
def TfDynamicPartition(data: Value, partitions: Value, *, num_outputs: int) -> Sequence[Value]:
    """For each output, the slices of the data whose partition is its number."""
    rows, ids = _flat(data, partitions)
    ops.require(
        (ids >= 0) & (ids < num_outputs), ids, f"There are {num_outputs} partitions, numbered from 0."
    )
    return [ops.gather(rows, ops.nonzero(ops.equal(ids, number))) for number in range(num_outputs)]


@operator(no_gradient="ids", cycle=2)
def TfDynamicStitch(ids: Value, data: Value, *more: Value) -> Value:
    """Merge pairs of positions and data. The last slice for a position wins, and a gap is zeros."""
    parts, places = zip(*map(_flat, (data, *more[1::2]), (ids, *more[::2])))
    rows, everywhere = ops.concat(parts, 0), ops.concat(places, 0)
    sources = last_positions(everywhere, segment_count(everywhere))
    gap = ops.full((1, *rows.shape[1:]), "" if rows.dtype.kind == "O" else 0, rows.dtype)
    return ops.gather(ops.concat([gap, rows], 0), sources + 1)


def _expect_coordinates(indices: Value, shape: Value) -> None:
    if (indices.ndim, shape.ndim) != (2, 1) or int(indices.shape[1]) != int(shape.size):
        raise DataError(
            f"Expected coordinates [items, rank] and a shape [rank], not {indices.type} and {shape.type}."
        )
    ops.require((indices >= 0) & (indices < shape), indices, "Coordinates must lie within the dense shape.")


@operator(no_gradient=("indices", "shape"))
def TfSparseFillEmptyRows(indices: Value, values: Value, shape: Value, default: Value) -> tuple[Value, ...]:
    """Give each empty row one item with the default.

    The results are the coordinates and values by row, which rows were empty, and where each item went.
    """
    _expect_coordinates(indices, shape)
    rank = int(indices.shape[1])
    rows = unstack(indices, rank)[0]
    is_empty = ops.equal(count_ids(rows, sized_at_run_time(unstack(shape, rank)[0])), 0)
    empty = ops.nonzero(is_empty)
    added = ops.expand_dims(empty, 1) * ops.cast(ops.equal(ops.arange(rank), 0), np.int64)
    order = ops.argsort(ops.concat([rows, empty], 0))
    # One size of its own, which can be tied to that of a twin such as the weights. A sum of two cannot.
    sources = ops.repeat(order, ops.full(order.shape, 1, np.int64))
    return (
        ops.gather(ops.concat([indices, added], 0), sources),
        ops.gather(ops.concat([values, ops.broadcast_to(scalar(default), empty.shape)], 0), sources),
        is_empty,
        ops.slice_axis(ops.argsort(order), 0, 0, rows.size),
    )


@operator(no_gradient=True)
def TfSparseReshape(indices: Value, shape: Value, new_shape: Value) -> tuple[Value, Value]:
    """The coordinates in another shape, and that shape with its -1 worked out."""
    _expect_coordinates(indices, shape)
    count = ops.reduce(shape, "prod")
    new_shape = ops.where(new_shape < 0, count / ops.reduce(abs(new_shape), "prod"), new_shape)
    total = ops.reduce(new_shape, "prod")
    ops.require(ops.equal(total, count), total, "The new shape must have as many elements as the old.")
    flat = ops.reduce_sum(indices * _strides(shape), 1, keepdims=True)
    return flat / _strides(new_shape) % new_shape, new_shape


def _strides(shape: Value) -> Value:
    axes = ops.arange(shape.size)
    return ops.reduce(ops.where(axes > ops.expand_dims(axes, 1), shape, 1), "prod", 1)


@operator(no_gradient=("indices", "shape"))
def TfSparseToDense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    """A tensor that holds the values at the coordinates, and the default elsewhere."""
    indices = ops.align_left(indices, 2)
    _expect_coordinates(indices, shape)
    # A copy, since a shape that is fed as such would be fixed, and this one changes with each batch.
    dense = ops.broadcast_to(scalar(default), shape_in(ops.identity(shape)))
    return OnnxScatterND(dense, indices, ops.broadcast_to(values, indices.shape[:1]))
