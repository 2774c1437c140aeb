"""Operators on ragged data: all rows' items in one array, and one length per row.

Those that make one result per item take the items as an optional last input. Only its first size is used:
knowing it in advance keeps a compiled plan in one piece.
"""

from collections.abc import Sequence

import numpy as np

from layermodel import ops
from layermodel.errors import ArgumentError, ModelError
from layermodel.graph import Size, sizes
from layermodel.ops import Value, operator
from layermodel.ops.operands import expect_vector
from layermodel.ops.primitives.base import expect_integers
from layermodel.ops.searching import last_positions, look_up, shifted


def _count(items: Value | None) -> Size | None:
    return None if items is None else items.shape[0]


def _offsets(lengths: Value) -> Value:
    expect_vector(lengths, "lengths")
    expect_integers(lengths.type, "lengths")
    return ops.cumsum(lengths, 0) - lengths


def _checked(lengths: Value, items: Value) -> Value:
    """The lengths, counted afresh from the items, which refuses them unless they add up."""
    return ops.segment_sum(ops.full(items.shape[:1], 1, lengths.dtype), lengths)


def _runs(items: Value, starts: Value, lengths: Value) -> Value:
    """Items `starts[i]` up to `starts[i] + lengths[i]`, one run after the other."""
    firsts = ops.repeat(ops.cast(starts, np.int64), lengths)
    return ops.gather(items, firsts + ops.segment_positions(lengths, firsts.shape[0]))


@operator(no_gradient=True)
def LengthsToSegmentIds(lengths: Value, items: Value | None = None) -> Value:
    """Each item's row, as int32."""
    expect_vector(lengths, "lengths")
    return ops.cast(ops.segment_ids(lengths, _count(items)), np.int32)


@operator(no_gradient=True)
def LengthsRangeFill(lengths: Value, items: Value | None = None) -> Value:
    """Each item's position within its row, as int32."""
    expect_vector(lengths, "lengths")
    return ops.cast(ops.segment_positions(lengths, _count(items)), np.int32)


@operator(no_gradient=True)
def LengthsToRanges(lengths: Value) -> Value:
    """Each row's offset and length: [B] -> [B, 2]."""
    ops.require(lengths >= 0, lengths, "Lengths are 0 or more.")
    return ops.stack([_offsets(lengths), lengths], 1)


@operator(no_gradient=True)
def LengthsToWeights(lengths: Value, items: Value | None = None, *, power: float = 0.5) -> Value:
    """For each item, its row's length to the power `-power`, as float32."""
    weights = 1 / ops.maximum(ops.cast(lengths, np.float32), 1) ** power
    return ops.repeat(weights, lengths, _count(items))


@operator(no_gradient=("lengths", "items"))
def LengthsTile(data: Value, lengths: Value, items: Value | None = None) -> Value:
    """Row i of the data, `lengths[i]` times."""
    return ops.repeat(data, lengths, _count(items))


@operator(no_gradient=("lengths", "rows"))
def LengthsGather(items: Value, lengths: Value, rows: Value) -> Value:
    """The items of the chosen rows."""
    expect_vector(rows, "rows")
    lengths = _checked(lengths, items)
    return _runs(items, ops.gather(_offsets(lengths), rows), ops.gather(lengths, rows))


@operator(no_gradient=True)
def MergeIdLists(lengths: Value, ids: Value, *more: Value) -> tuple[Value, Value]:
    """Each row's distinct ids from all the lists, rising. Inputs and outputs are lengths, then ids."""
    if len(more) % 2:
        raise ArgumentError(f"MergeIdLists takes pairs of lengths and ids, not {2 + len(more)} inputs.")
    lists = list(zip((lengths, *more[::2]), (ids, *more[1::2])))
    for some_lengths, some_ids in lists:
        expect_vector(some_lengths, "lengths")
        expect_vector(some_ids, "ids")
        expect_integers(some_ids.type, "ids")
        sizes.unify(some_lengths.shape[0], lengths.shape[0])
    dtype = ids.dtype if all(x.dtype == ids.dtype for _, x in lists) else np.dtype(np.int64)
    rows = ops.concat([ops.segment_ids(n, x.shape[0]) for n, x in lists], 0)
    ids = ops.concat([ops.cast(x, dtype) for _, x in lists], 0)
    by_id = ops.argsort(ids)
    order = ops.gather(by_id, ops.argsort(ops.gather(rows, by_id)))
    rows, ids = ops.gather(rows, order), ops.gather(ids, order)
    repeated = ops.equal(rows, shifted(rows)) & ops.equal(ids, shifted(ids)) & (ops.arange(ids.shape[0]) > 0)
    merged_lengths = ops.scatter_add(ops.cast(~repeated, np.int32), rows, lengths.shape[0])
    return merged_lengths, ops.gather(ids, ops.nonzero(~repeated))


@operator(no_gradient=("keys", "default", "lengths"))
def SparseToDenseMask(
    keys: Value,
    values: Value,
    default: Value,
    lengths: Value | None = None,
    *,
    mask: Sequence[int],
    return_presence_mask: bool = False,
) -> tuple[Value, Value]:
    """Each row's value for each key in `mask`, or the default; and whether the key was there.

    Of repeated keys the last wins. Without `lengths` there is one row, and no batch axis.
    """
    if len(set(mask)) < len(mask):
        raise ModelError(f"The mask {list(mask)} repeats a key. List each once.")
    expect_vector(keys, "keys")
    expect_integers(keys.type, "keys")
    count = sizes.unify(keys.shape[0], values.shape[0])
    shape = (len(mask),) if lengths is None else (lengths.shape[0], len(mask))
    table = ops.constant([(0, 0), *sorted((key, i + 1) for i, key in enumerate(mask))], np.int64)
    columns = look_up(table, keys)
    cells = columns if lengths is None else columns + ops.segment_ids(lengths, count) * len(mask)
    # Cell 0 collects the keys that are not in the mask.
    sources = last_positions(ops.where(columns > 0, cells, 0), 1 + sizes.count(shape)) + 1
    sources = ops.reshape(ops.slice_axis(sources, 0, 1, sources.shape[0]), shape)
    choices = ops.concat([ops.reshape(default, (1, *values.shape[1:])), values], 0)
    return ops.gather(choices, sources), sources > 0


def _chosen(rows: Size, ratio: float) -> Value:
    if not 0 <= ratio <= 1:
        raise ModelError(f"The dropout ratio is {ratio}. It must be from 0 to 1.")
    return ops.random_uniform([rows]) < ratio


@operator(no_gradient=True)
def SparseDropoutWithReplacement(
    ids: Value, lengths: Value, *, ratio: float = 0.0, replacement_value: int = 0
) -> tuple[Value, Value]:
    """With probability `ratio` a row, even an empty one, becomes `[replacement_value]`: ids, lengths."""
    expect_vector(ids, "ids")
    lengths = _checked(lengths, ids)
    dropped = _chosen(lengths.shape[0], ratio)
    starts, lengths = ops.where(dropped, ids.shape[0], _offsets(lengths)), ops.where(dropped, 1, lengths)
    return _runs(ops.concat([ids, ops.constant([replacement_value], ids.dtype)], 0), starts, lengths), lengths


@operator(no_gradient=True)
def SparseItemwiseDropoutWithReplacement(
    ids: Value, lengths: Value, *, ratio: float = 0.0, replacement_value: int = 0
) -> tuple[Value, Value]:
    """With probability `ratio` an id becomes `replacement_value`: ids, lengths."""
    expect_vector(ids, "ids")
    return ops.where(_chosen(ids.shape[0], ratio), replacement_value, ids), lengths
