"""Looking keys up, and resolving writes that collide, in terms of the primitives."""

import numpy as np

from layermodel import ops
from layermodel.graph import Size, Value

MOST_ENTRIES = (1 << 31) - 1


def look_up(table: Value, keys: Value) -> Value:
    """Each key's int64 value, or 0 if it is absent.

    The table is int64 [1 + entries, 2]: a row that is not searched, then (key, value) sorted by key.
    """
    entries, flat = table.shape[0] - 1, ops.reshape(table, [table.size])
    keys, last = ops.cast(keys, np.int64), ops.as_value(entries, np.int64)
    row = ops.zeros_like(keys)
    for bit in reversed(range((entries if isinstance(entries, int) else MOST_ENTRIES).bit_length())):
        probe = ops.minimum(row + (1 << bit), last)
        row = ops.where(ops.gather(flat, probe * 2) <= keys, probe, row)
    found = (row > 0) & ops.equal(ops.gather(flat, row * 2), keys)
    return ops.where(found, ops.gather(flat, row * 2 + 1), 0)


def count_ids(ids: Value, size: Size) -> Value:
    """How often each number below `size` occurs in a vector, as int32."""
    return ops.scatter_add(ops.full(ids.shape, 1, np.int32), ids, size)


def last_positions(ids: Value, size: Size) -> Value:
    """For each number below `size`, its last position in a vector of ids, or -1."""
    return ops.segment_max(ops.argsort(ids) + 1, count_ids(ids, size)) - 1


def first_positions(ids: Value, size: Size) -> Value:
    """For each number below `size`, its first position in a vector of ids, or that vector's length."""
    return -last_positions(ops.flip(ids, 0), size) + (ids.shape[0] - 1)


def sorted_unique(x: Value) -> tuple[Value, Value]:
    """A vector's distinct elements, rising, and each element's int64 position among them."""
    distinct, places = ops.unique(x)
    order = ops.argsort(distinct)
    return ops.gather(distinct, order), ops.gather(ops.argsort(order), places)


def shifted(x: Value) -> Value:
    """Each element's predecessor in a vector. The first is its own."""
    return ops.gather(x, ops.maximum(ops.arange(x.shape[0]) - 1, 0))
