"""Operators that turn numbers into ids: hashing, buckets and index maps.

An index map is a plain int64 array, so that it is saved like any parameter. Its first row holds
`max_elements` and whether it is frozen; the others hold a key and its number, sorted by key.
"""

from collections.abc import Sequence

import numpy as np

from layermodel import ops
from layermodel.errors import DataError, ModelError
from layermodel.ops import Value, operator
from layermodel.ops.operands import unstack
from layermodel.ops.primitives.base import expect_integers
from layermodel.ops.primitives.control_flow import branch
from layermodel.ops.searching import MOST_ENTRIES, look_up, sorted_unique


@operator(no_gradient=True)
def IndexHash(ids: Value, *, modulo: int, seed: int = 0) -> Value:
    """A hash of each id from 0 to `modulo` - 1. It depends on the ids' width, as Caffe2's does."""
    if ids.dtype not in (np.int32, np.int64):
        raise DataError(f"The ids must be int32 or int64, not {ids.type}. Convert them with astype.")
    if not 0 < modulo <= np.iinfo(ids.dtype).max:
        raise ModelError(f"modulo is {modulo}. For {ids.dtype} it runs from 1 to {np.iinfo(ids.dtype).max}.")
    half = 1 << (8 * ids.dtype.itemsize - 1)
    hashed = ops.constant((seed * 0xDEADBEEF + half) % (2 * half) - half, ids.dtype)
    for _ in range(ids.dtype.itemsize):
        byte = ids % 256
        hashed, ids = hashed * 65537 + ops.where(byte < 128, byte, byte - 256), (ids - byte) / 256
    return hashed % modulo


@operator(no_gradient=True)
def Bucketize(x: Value, *, boundaries: Sequence[float]) -> Value:
    """The number of boundaries strictly below x, as int32. NaN gives 0."""
    if list(boundaries) != sorted(boundaries):
        raise ModelError(f"The boundaries {list(boundaries)} are out of order. Sort them upwards.")
    x = x if x.dtype.kind == "f" else ops.cast(x, np.float64)
    return ops.reduce_sum(ops.cast(ops.expand_dims(x, -1) > ops.constant(boundaries, x.dtype), np.int32), -1)


@operator(no_gradient=True)
def Unique(x: Value) -> tuple[Value, Value]:
    """The distinct elements of a vector, rising, and each element's int32 position among them."""
    distinct, places = sorted_unique(x)
    return distinct, ops.cast(places, np.int32)


@operator("IntIndexCreate")
@operator()
def LongIndexCreate(*, max_elements: int = MOST_ENTRIES) -> Value:
    """An empty index map, which will number keys from 1 to `max_elements` - 1."""
    if max_elements < 1:
        raise ModelError(f"max_elements is {max_elements}. It must be 1 or more.")
    return ops.constant([[min(max_elements, MOST_ENTRIES), 0]], np.int64)


def _expect_index(index: Value) -> None:
    if index.dtype != np.int64 or index.ndim != 2 or index.shape[1] != 2:
        raise DataError(f"{index.type} is no index map. Make one with LongIndexCreate.")


def _with_keys(index: Value, keys: Value) -> Value:
    """The index with further distinct keys, which get the next numbers in their order."""
    rows = ops.concat([index, ops.stack([keys, ops.arange(keys.shape[0]) + index.shape[0]], 1)], 0)
    # The old keys are one sorted run, so a stable sort only merges the new ones into it.
    order = ops.argsort(unstack(ops.slice_axis(rows, 0, 1, rows.shape[0]), 2)[0])
    return ops.gather(rows, ops.concat([ops.constant([0], np.int64), order + 1], 0))


@operator(no_gradient=True, rewrites=lambda arguments: () if arguments.get("is_test") else ("index",))
def IndexGet(index: Value, keys: Value, *, num_outputs: int, is_test: bool = False) -> tuple[Value, Value]:
    """Each key's int64 number, and the index with the new keys, which are numbered as they first appear.

    If the index is frozen, or `is_test` is set, unknown keys give 0 and the index stays as it is.
    """
    expect_integers(keys.type, "keys")
    _expect_index(index)
    known = look_up(index, keys)
    if is_test:
        return known, index
    limit, frozen = unstack(ops.gather(index, ops.constant(0)), 2)
    is_new = ops.equal(known, 0) & ops.equal(frozen, 0)
    if num_outputs < 2:
        ops.require(~is_new, keys, "That key is new. To keep it, name the index as IndexGet's second output.")
        return known, index
    places = ops.nonzero(ops.reshape(is_new, [keys.size]))
    fresh, ranks = ops.unique(ops.gather(ops.reshape(ops.cast(keys, np.int64), [keys.size]), places))
    added = ops.scatter_add(ranks + index.shape[0], places, keys.size)
    numbers = known + ops.reshape(added, keys.shape)
    ops.require(numbers < limit, keys, "The index has no room for that key. Raise its max_elements.")
    grows = ops.as_value(fresh.shape[0], np.int64) > 0
    return numbers, branch(grows, lambda: [_with_keys(index, fresh)], lambda: [index])[0]


@operator(no_gradient=True)
def IndexFreeze(index: Value) -> Value:
    """The index, closed to new keys."""
    _expect_index(index)
    header, entries = ops.split(index, [1, index.shape[0] - 1], 0)
    return ops.concat([ops.maximum(header, ops.constant([0, 1], np.int64)), entries], 0)


@operator(no_gradient=True)
def IndexSize(index: Value) -> Value:
    """How many numbers are in use, counting 0, as int64 with no axes."""
    _expect_index(index)
    return ops.as_value(index.shape[0], np.int64)
