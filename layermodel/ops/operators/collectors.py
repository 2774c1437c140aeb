"""Operators that keep rows of the batches they see. Each writes its state back into the blobs it read.

The buffer starts with no rows and grows to `num_to_collect`. The mutex is accepted for Caffe2's sake: a
step's writes come all at once, so nothing needs locking.
"""

import numpy as np

from layermodel import ops
from layermodel.errors import ArgumentError, DataError, ModelError
from layermodel.graph import Size, sizes
from layermodel.ops import Value, operator
from layermodel.ops.operands import expect_vector
from layermodel.ops.primitives.base import expect_integers
from layermodel.ops.searching import first_positions, last_positions


def _grown(buffer: Value, data: Value, capacity: int) -> Value:
    """The buffer with room for the data, up to its capacity. An empty one takes the data's type."""
    if capacity < 1:
        raise ModelError(f"num_to_collect is {capacity}. It must be 1 or more.")
    if not data.ndim or not buffer.ndim or (sizes.hint(buffer.shape[0]) or 0) > capacity:
        raise DataError(f"{buffer.type} cannot collect up to {capacity} rows of {data.type}.")
    if (buffer.dtype, buffer.shape[1:]) != (data.dtype, data.shape[1:]) and not int(buffer.shape[0]):
        buffer = ops.slice_axis(data, 0, 0, 0)
    held = buffer.shape[0]
    if sizes.hint(held) == capacity:
        sizes.unify(held, capacity)  # its size is final, so rows are written in place from now on
        return buffer
    room = sizes.minimum(capacity - held, data.shape[0])
    return ops.concat([buffer, ops.full((room, *data.shape[1:]), 0, data.dtype)], 0)


def _plus(seen: Value, rows: Size) -> Value:
    return seen + ops.as_value(rows, seen.dtype)


@operator(no_gradient=True)
def LastNWindowCollector(
    buffer: Value,
    cursor: Value,
    data: Value,
    mutex: Value | None = None,
    seen: Value | None = None,
    *,
    num_to_collect: int,
) -> tuple[Value, ...]:
    """Keep the latest rows in a ring: the buffer, where the next row will go, and the number of rows seen."""
    buffer, rows = _grown(buffer, data, num_to_collect), data.shape[0]
    kept = sizes.minimum(rows, num_to_collect)
    fills_all = ops.as_value(rows, np.int64) >= num_to_collect
    start = ops.where(fills_all, 0, ops.cast(ops.reshape(cursor, ()), np.int64))
    latest = ops.gather(data, ops.arange(kept) + (rows - kept))
    buffer = ops.set_rows(buffer, (start + ops.arange(kept)) % num_to_collect, latest)
    cursor = ops.reshape(ops.cast((start + kept) % num_to_collect, cursor.dtype), cursor.shape)
    return (buffer, cursor) if seen is None else (buffer, cursor, _plus(seen, rows))


def _newcomers(ids: Value, held: Value) -> Value:
    """The position of the first row of each object that is not held yet."""
    _, places = ops.unique(ops.concat([held, ids], 0))
    old, new = ops.split(places, [held.shape[0], ids.shape[0]], 0)
    firsts = first_positions(new, places.shape[0])
    return ops.nonzero((new >= old.shape[0]) & ops.equal(ops.gather(firsts, new), ops.arange(ids.shape[0])))


@operator(no_gradient=True)
def ReservoirSampling(
    buffer: Value,
    seen: Value,
    data: Value,
    mutex: Value | None = None,
    object_id: Value | None = None,
    object_to_pos: Value | None = None,
    pos_to_object: Value | None = None,
    *,
    num_to_collect: int,
) -> tuple[Value, ...]:
    """Keep a uniform sample of all rows so far: the buffer, and the number of rows seen.

    With `object_id`, a row whose object is held, or came earlier in the batch, is passed over. Two more
    outputs then give the pairs (object, position) and each position's object, as int64.
    """
    if object_id is not None:
        if pos_to_object is None:
            raise ArgumentError(
                "With object_id, ReservoirSampling needs object_to_pos and pos_to_object too."
            )
        expect_vector(object_id, "object ids")
        expect_integers(object_id.type, "object ids")
        sizes.unify(object_id.shape[0], data.shape[0])
        object_id, pos_to_object = ops.cast(object_id, np.int64), ops.cast(pos_to_object, np.int64)
        new = _newcomers(object_id, pos_to_object)
        data, object_id = ops.gather(data, new), ops.gather(object_id, new)
    turns = ops.cast(ops.reshape(seen, ()), np.int64) + ops.arange(data.shape[0])
    slots = ops.where(turns < num_to_collect, turns, ops.random_integers(turns.shape, turns + 1))
    taken = ops.nonzero(slots < num_to_collect)
    slots, places = ops.unique(ops.gather(slots, taken))
    winners = ops.gather(taken, last_positions(places, slots.shape[0]))

    def updated(state: Value, rows: Value) -> Value:
        return ops.set_rows(_grown(state, rows, num_to_collect), slots, ops.gather(rows, winners))

    results = updated(buffer, data), _plus(seen, data.shape[0])
    if object_id is None or pos_to_object is None:
        return results
    objects = updated(pos_to_object, object_id)
    return *results, ops.stack([objects, ops.arange(objects.shape[0])], 1), objects
