"""Operators that exist for one layer each."""

import numpy as np

from layermodel import ops
from layermodel.graph import sizes
from layermodel.ops import Value, operator
from layermodel.ops.data_types import DataType
from layermodel.ops.operators.fills import UniqueUniformFill
from layermodel.ops.operators.ragged import LengthsGather


@operator(no_gradient=True)
def BootstrapRows(x: Value, *, is_test: bool = False) -> Value:
    """As many int32 row numbers as x has rows, drawn with replacement; each row once if `is_test`."""
    rows = x.shape[0]
    drawn = ops.arange(rows) if is_test else ops.random_integers([rows], ops.as_value(rows, np.int64))
    return ops.cast(drawn, np.int32)


@operator(no_gradient=True)
def ItemsOfRows(lengths: Value, rows: Value, items: Value) -> Value:
    """The int64 positions, among all `items`, of those in the chosen rows."""
    return LengthsGather(ops.arange(items.shape[0]), lengths, rows)


@operator(no_gradient=True)
def ItemPositions(lengths: Value, items: Value, *, limit: int) -> Value:
    """Each item's int64 position within its row. A row may have up to `limit` items."""
    advice = f"Lists may have up to {limit} items here. Raise the categorical_limit of the lengths."
    ops.require(lengths <= limit, lengths, advice)
    return ops.segment_positions(lengths, items.shape[0])


@operator(no_gradient=True)
def ExtendWithSamples(ids: Value, *, count: int, limit: int) -> Value:
    """The ids, then other distinct ids below `limit`, drawn uniformly: `count` in all."""
    ops.require((ids >= 0) & (ids < limit), ids, f"Ids run from 0 to {limit - 1} here.")
    ops.require(
        ops.arange(ids.shape[0]) < count, ids, f"A batch may have up to {count} ids. Raise num_samples."
    )
    missing = ops.size_vector((sizes.maximum(count - ids.shape[0], 0),))
    others = UniqueUniformFill(missing, ids, min=0, max=limit - 1, dtype=DataType.INT64, input_as_shape=True)
    return ops.concat([ids, ops.cast(others, ids.dtype)], 0)


@operator(no_gradient=True)
def ClassLabels(label: Value) -> Value:
    """One int64 class per row, from a vector or a column of any number type."""
    label = ops.reshape(label, label.shape[:1])
    if label.dtype.kind == "f":
        whole = ops.is_finite(label) & ops.equal(ops.floor(label), label)
        ops.require(whole, label, "A class is a whole number. For distributions, set label_prob=True.")
    return ops.cast(label, np.int64)
