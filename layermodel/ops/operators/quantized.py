"""Lookups in compressed tables. Only the rows that are looked up get decoded, inside the lookup's kernel.

Each operator gathers its rows at `ids`. With `pooling`, it then does what `SparseLengths<pooling>` does.
"""

import math
from collections.abc import Sequence

import numpy as np

from layermodel import ops
from layermodel.errors import DataError, ModelError
from layermodel.ops import Value, operator
from layermodel.ops.operators.pooling import SparseLengthsWeightedMean, weighted_rows

POOLINGS = ("Sum", "Mean", "Max", "LogSumExp", "LogMeanExp", "WeightedSum", "WeightedMean")


def _pooled(rows: Value, lengths: Value | None, weights: Value | None, pooling: str | None) -> Value:
    if pooling is None and lengths is None:
        return rows
    if pooling not in POOLINGS or lengths is None or pooling.startswith("Weighted") != (weights is not None):
        raise ModelError(
            f"The pooling {pooling!r} does not fit the inputs. Pass lengths with one of "
            f"{', '.join(POOLINGS)}, and weights with the last two."
        )
    if weights is None:
        return ops.get_operator(f"Lengths{pooling}").expand([rows, lengths], {}, 1)[0]
    if pooling == "WeightedSum":
        return ops.segment_sum(weighted_rows(rows, weights), lengths)
    return SparseLengthsWeightedMean(rows, weights, ops.arange(rows.shape[0]), lengths)


def _decoded(codes: Value, scale: Value, offset: Value, ids: Value) -> Value:
    scale, offset = (ops.align_left(ops.gather(x, ids), codes.ndim) for x in (scale, offset))
    return ops.cast(codes, np.float32) * scale + offset


@operator(no_gradient=True)
def Float16Lookup(
    table: Value,
    ids: Value,
    lengths: Value | None = None,
    weights: Value | None = None,
    *,
    pooling: str | None = None,
) -> Value:
    """Rows of a float16 table, as float32."""
    return _pooled(ops.cast(ops.gather(table, ids), np.float32), lengths, weights, pooling)


@operator(no_gradient=True)
def Int8Lookup(
    codes: Value,
    scale: Value,
    offset: Value,
    ids: Value,
    lengths: Value | None = None,
    weights: Value | None = None,
    *,
    pooling: str | None = None,
) -> Value:
    """Rows `codes[i] * scale[i] + offset[i]`, with one uint8 code per element."""
    return _pooled(_decoded(ops.gather(codes, ids), scale, offset, ids), lengths, weights, pooling)


@operator(no_gradient=True)
def Int4Lookup(
    codes: Value,
    scale: Value,
    offset: Value,
    ids: Value,
    lengths: Value | None = None,
    weights: Value | None = None,
    *,
    row_shape: Sequence[int],
    pooling: str | None = None,
) -> Value:
    """As `Int8Lookup`, with a row's first half in the low four bits of its bytes and the rest in the high."""
    width = math.prod(row_shape)
    if codes.shape[1:] != ((width + 1) // 2,):
        raise DataError(f"The codes {codes.type} do not hold rows of shape {list(row_shape)}, two to a byte.")
    packed = ops.gather(codes, ids)
    halves = [
        _pooled(_decoded(h, scale, offset, ids), lengths, weights, pooling)
        for h in (packed % 16, packed / 16)
    ]
    rows = ops.slice_axis(ops.concat(halves, -1), -1, 0, width)
    return ops.reshape(rows, (*rows.shape[:-1], *row_shape))
