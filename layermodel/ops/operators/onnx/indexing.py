"""Operators that read, write or find by position. A negative position counts from the end."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Shape, Size, sizes
from layermodel.ops import Value, operator
from layermodel.ops.operands import along, from_start, scalar, unstack
from layermodel.ops.searching import count_ids, first_positions, sorted_unique
from layermodel.ops.size_values import sized_at_run_time

Reduction = Literal["none", "add", "mul", "max", "min"]


@operator(sparse_gradient=lambda arguments: () if arguments.get("axis") else ("data",), no_gradient="ids")
def OnnxGather(data: Value, ids: Value, *, axis: int = 0) -> Value:
    """The slices of `data` at `ids`. The gradient is sparse on axis 0."""
    axis = ops.normal_axis(axis, data.ndim)
    return ops.gather(data, from_start(ids, data.shape[axis]), axis)


def _checked(ids: Value, size: Size) -> Value:
    """Within a flat position, an id that is out of range would land in a neighbour."""
    ids = ops.cast(ids, np.int64)
    ops.require((ids >= -size) & (ids < size), ids, f"The axis has {size} positions.")
    return from_start(ids, size)


def _flat(coordinates: Sequence[Value], shape: Shape) -> Value:
    flat = coordinates[0]
    for coordinate, size in zip(coordinates[1:], shape[1:]):
        flat = flat * size + coordinate
    return flat


def _element_positions(shape: Shape, ids: Value, axis: int) -> Value:
    axis = ops.normal_axis(axis, len(shape))
    if ids.ndim != len(shape):
        raise DataError(f"The positions {ids.type} need as many axes as the data, which has {len(shape)}.")
    grid = [along(ops.arange(size), i, ids.ndim) for i, size in enumerate(ids.shape)]
    coordinates = [*grid[:axis], ids, *grid[axis + 1 :]]
    sure = [i != axis and ids.shape[i] == shape[i] for i in range(ids.ndim)]
    return _flat([x if ok else _checked(x, n) for x, n, ok in zip(coordinates, shape, sure)], shape)


def _slice_positions(shape: Shape, ids: Value, batch_dims: int) -> tuple[Value, int]:
    """Flat positions among the leading axes, and how many axes those are."""
    depth = batch_dims + int(ids.shape[-1]) if ids.ndim else 0
    if not batch_dims < depth <= len(shape) or batch_dims >= ids.ndim:
        raise DataError(f"The last axis of {ids.type} does not name axes of a tensor of shape {list(shape)}.")
    grid = [
        along(ops.arange(sizes.unify(ids.shape[i], shape[i])), i, ids.ndim - 1) for i in range(batch_dims)
    ]
    given = [_checked(x, size) for x, size in zip(unstack(ids, depth - batch_dims), shape[batch_dims:])]
    return _flat([*grid, *given], shape), depth


@operator(no_gradient="ids")
def OnnxGatherElements(data: Value, ids: Value, *, axis: int = 0) -> Value:
    """For each element of `ids`, the element of `data` whose position on `axis` it names."""
    return ops.gather(ops.reshape(data, [data.size]), _element_positions(data.shape, ids, axis))


@operator(no_gradient="ids")
def OnnxGatherND(data: Value, ids: Value, *, batch_dims: int = 0) -> Value:
    """The slices of `data` at the coordinates in the last axis of `ids`."""
    positions, depth = _slice_positions(data.shape, ids, batch_dims)
    slices, rest = sizes.count(data.shape[:depth]), data.shape[depth:]
    if not rest or isinstance(rest[0], int):
        return ops.gather(ops.reshape(data, (slices, *rest)), positions)
    # `x[:, i, j]` is exported with the batch axis moved back. These transpositions cancel those.
    rows = ops.transpose(data, [*range(depth, data.ndim), *range(depth)])
    found = ops.gather(ops.reshape(rows, (*rest, slices)), positions, -1)
    return ops.transpose(found, [*range(len(rest), found.ndim), *range(len(rest))])


def _scatter(data: Value, depth: int, positions: Value, updates: Value, reduction: Reduction) -> Value:
    count, rest = sizes.count(data.shape[:depth]), data.shape[depth:]
    table, ids = ops.reshape(data, (count, *rest)), ops.reshape(positions, [positions.size])
    rows = ops.reshape(updates, (ids.size, *rest))
    if reduction == "none":
        return ops.reshape(ops.set_rows(table, ids, rows), data.shape)
    if reduction == "add":
        return ops.reshape(table + ops.scatter_add(rows, ids, count), data.shape)
    # Each update gets a slot of its own beside the old row, and the slots are then reduced.
    order, uses = ops.argsort(ids), ops.cast(count_ids(ids, count), np.int64)
    slots = sized_at_run_time(ops.relu(ops.reduce_max(uses))) + 1
    old = ops.broadcast_to(ops.expand_dims(table, 1), (count, slots, *rest))
    old = ops.where(along(ops.arange(slots) > 0, 1, old.ndim), 1, old) if reduction == "mul" else old
    places = ops.gather(ids, order) * slots + ops.segment_positions(uses, ids.size) + 1
    filled = ops.set_rows(ops.reshape(old, (count * slots, *rest)), places, ops.gather(rows, order))
    kind = "prod" if reduction == "mul" else reduction
    return ops.reshape(ops.reduce(ops.reshape(filled, old.shape), kind, 1), data.shape)


@operator(no_gradient="ids")
def OnnxScatterElements(
    data: Value, ids: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    """`data` with the elements that `OnnxGatherElements` would read replaced by, or combined with, others."""
    return _scatter(data, data.ndim, _element_positions(data.shape, ids, axis), updates, reduction)


@operator(no_gradient="ids")
def OnnxScatterND(data: Value, ids: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    """`data` with the slices that `OnnxGatherND` would read replaced by, or combined with, others."""
    positions, depth = _slice_positions(data.shape, ids, 0)
    return _scatter(data, depth, positions, updates, reduction)


@operator(no_gradient=True)
def OnnxOneHot(ids: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    """A new axis that holds `values[1]` at each id and `values[0]` elsewhere."""
    size = sized_at_run_time(ops.cast(depth, np.int64))
    hot = ops.equal(ops.expand_dims(from_start(ops.cast(ids, np.int64), size), -1), ops.arange(size))
    off, on = map(scalar, ops.split(values, [1, 1], 0))
    return ops.move_axis(ops.where(hot, on, off), -1, axis)


@operator(no_gradient=True)
def OnnxNonZero(x: Value) -> Value:
    """The coordinates of the elements that are not zero, as int64 [axes, count]."""
    flat = ops.nonzero(ops.cast(ops.reshape(x, [x.size]), np.bool_))
    coordinates = [flat / sizes.count(x.shape[axis + 1 :]) % size for axis, size in enumerate(x.shape)]
    return ops.stack(coordinates, 0) if coordinates else ops.full((0, flat.size), 0, np.int64)


@operator(no_gradient="condition")
def OnnxCompress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """The slices along `axis`, or the elements, for which the condition is true."""
    return ops.gather(ops.reshape(x, [x.size]) if axis is None else x, ops.nonzero(condition), axis or 0)


@operator(no_gradient=True)
def OnnxUnique(x: Value, *, axis: int | None = None, sorted: bool = True) -> tuple[Value, ...]:
    """The distinct elements or slices, their first positions, the group of each, and the groups' sizes."""
    keys = x = ops.reshape(x, [x.size]) if axis is None else x
    if x.ndim > 1:
        slices = ops.move_axis(x, axis or 0, 0)
        rows, width = slices.shape[0], int(sizes.count(slices.shape[1:]))
        keys = ops.full([rows], 0, np.int64)
        for column in unstack(ops.reshape(slices, (rows, width)), width):
            keys = sorted_unique(keys * rows + sorted_unique(column)[1])[1]
    distinct, groups = sorted_unique(keys) if sorted else ops.unique(keys)
    count = distinct.size
    first = first_positions(groups, count)
    return ops.gather(x, first, axis or 0), first, groups, ops.cast(count_ids(groups, count), np.int64)


@operator(no_gradient="lengths")
def OnnxReverseSequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    """x with the first `lengths[i]` steps of each example reversed."""
    steps, ends = along(ops.arange(x.shape[time_axis]), time_axis, x.ndim), along(lengths, batch_axis, x.ndim)
    sources = ops.where(steps < ends, ends - 1 - steps, steps)
    return OnnxGatherElements(x, ops.broadcast_to(sources, x.shape), axis=time_axis)
