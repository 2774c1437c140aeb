"""Operators that turn raw columns into ids and scaled numbers."""

from collections.abc import Sequence

import numpy as np

from layermodel import ops
from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.graph.types import STRING
from layermodel.ops import Value, operator
from layermodel.ops.primitives.strings import HASH, LOOKUP, Vocabulary

# A cross folds 32-bit hashes together; these primes keep every product within int64.
_CROSS_FACTOR, _CROSS_MODULUS = 1_000_000_007, 4_294_967_291


@operator(no_gradient=True)
def VocabularyLookup(*inputs: Value, columns: int = 1) -> Value:
    """Columns [n], then each one's keys (bytes and offsets for strings) -> int64 [n, columns].

    A value's id is 1 + its position among the keys, or 0 if it is not one of them.
    """
    arrays = [2 if column.dtype == STRING else 1 for column in inputs[:columns]]
    if columns < 1 or len(inputs) != columns + sum(arrays):
        raise ModelError(f"{columns} such columns need {sum(arrays)} key tensors after them.")
    keys = inputs[columns:]
    if unknown := [value for value in keys if value.known is None]:
        # Asking for all at once saves the tracer from starting again for each.
        ops.contents(ops.concat([ops.cast(ops.reshape(v, [v.size]), np.int64) for v in unknown], 0))
    remaining = map(ops.contents, keys)
    vocabularies = tuple(Vocabulary(*(next(remaining) for _ in range(count))) for count in arrays)
    return LOOKUP(*inputs[:columns], vocabularies=vocabularies)


@operator(no_gradient=True)
def HashBuckets(*columns: Value, buckets: Sequence[int], seed: int = 0) -> Value:
    """String or int64 columns [n] -> int64 [n, columns]: MurmurHash3 modulo each column's bucket count."""
    if len(buckets) != len(columns) or min(buckets, default=0) < 1:
        raise ModelError(f"Give one positive bucket count for each column, not {list(buckets)}.")
    return HASH(*columns, seed=seed) % ops.constant(buckets, np.int64)


@operator(no_gradient=True)
def CrossBuckets(*columns: Value, buckets: int, seed: int = 0) -> Value:
    """String or int64 columns [n] -> int64 [n]: one bucket for each combination of values.

    Each value is hashed alone, which keeps ("ab", "c") and ("a", "bc") apart.
    """
    if buckets < 1:
        raise ModelError(f"The bucket count is {buckets}. Use 1 or more.")
    hashes = HASH(*columns, seed=seed)
    combined = ops.slice_axis(hashes, 1, 0, 1)
    for position in range(1, len(columns)):
        following = ops.slice_axis(hashes, 1, position, position + 1)
        combined = (combined * _CROSS_FACTOR + following) % _CROSS_MODULUS
    return ops.reshape(combined % buckets, hashes.shape[:1])


@operator(no_gradient=True)
def NumberBuckets(x: Value, boundaries: Value) -> Value:
    """The int64 count of boundaries strictly below each number. NaN gets one more than the last bucket."""
    below = ops.reduce_sum(ops.cast(ops.expand_dims(x, x.ndim) > boundaries, np.int64), [x.ndim])
    return ops.where(ops.is_nan(x), boundaries.shape[0] + 1, below)


@operator(no_gradient=True)
def SelectIds(*parts: Value, columns: Sequence[int], first_rows: Sequence[int]) -> Value:
    """Join id vectors and matrices side by side, pick columns, and add each one's first row: int32."""
    joined = ops.concat([part if part.ndim == 2 else ops.expand_dims(part, 1) for part in parts], 1)
    if list(columns) == list(range(columns[0], columns[0] + len(columns))):
        picked = ops.slice_axis(joined, 1, columns[0], columns[-1] + 1)
    else:
        picked = ops.gather(joined, ops.constant(columns, np.int64), 1)
    return ops.cast(picked + ops.constant(first_rows, np.int64), np.int32)


@operator(no_gradient=True)
def OffsetIds(ids: Value, *, first_row: int) -> Value:
    """Ids [n] or [n, 1] as a vector, counted from `first_row`."""
    return ops.reshape(ids, ids.shape[:1]) + first_row


@operator(no_gradient=True)
def Standardize(mean: Value, scale: Value, *columns: Value, log: Sequence[int]) -> Value:
    """Number columns [n] -> float32 [n, columns]: (x - mean) * scale, and 0 for NaN.

    Where `log` is set, x is first replaced by sign(x) ln(1 + |x|). The work is done in float64: a narrow
    column far from zero would otherwise magnify each runtime's own rounding of the logarithm.
    """
    x = ops.cast(ops.stack(list(columns), 1), np.float64)
    if any(log):
        logged = ops.sign(x) * ops.log(1 + abs(x))
        x = logged if all(log) else ops.where(ops.constant(log, np.bool_), logged, x)
    scaled = ops.cast((x - ops.cast(mean, np.float64)) * ops.cast(scale, np.float64), np.float32)
    return ops.where(ops.is_nan(scaled), 0, scaled)


@operator(no_gradient=("starts", "slopes", "centres"))
def PiecewiseCode(x: Value, starts: Value, slopes: Value, centres: Value) -> Value:
    """[B, N] -> [B, N, pieces]: how far each number has come through each piece, less its centre."""
    return ops.clip((ops.expand_dims(x, 2) - starts) * slopes, 0, 1) - centres


@operator(no_gradient=True)
def KeepLast(lengths: Value, values: Value, *, count: int) -> tuple[Value, Value]:
    """The lengths and values of lists cut to their last `count` items."""
    total = values.shape[0]
    from_end = ops.repeat(ops.cast(lengths, np.int64), lengths, total) - ops.segment_positions(lengths, total)
    return ops.minimum(lengths, count), ops.gather(values, ops.nonzero(from_end <= count))


@operator(no_gradient=True)
def FillRows(like: Value, *, value: Array) -> Value:
    """A vector that repeats one value for each row of the input."""
    return ops.broadcast_to(ops.constant(value.reshape(1)), like.shape[:1])
