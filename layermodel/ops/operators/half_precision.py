"""Operators for tables stored in float16."""

from collections.abc import Sequence

from layermodel.ops import Value, operator
from layermodel.ops.half_precision import table_rows
from layermodel.ops.primitives.random import random_half


@operator(no_gradient=True)
def Float16UniformFill(*, min: float = 0.0, max: float = 1.0, shape: Sequence[int] = ()) -> Value:
    """Uniform float16 between `min` and `max`."""
    return random_half(shape, min, max)


@operator(sparse_gradient="table", no_gradient="ids")
def TableRows(table: Value, ids: Value) -> Value:
    """`Gather`, except that a float16 table gives float32 rows."""
    return table_rows(table, ids)
