"""Operators that read and write by id."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Size
from layermodel.ops import Value, operator
from layermodel.ops.primitives.base import expect_integers
from layermodel.ops.size_values import sizes_in


def one_hot_mask(ids: Value, size: Size) -> Value:
    """Booleans with a new last axis that are true at each id. An id outside that axis is refused."""
    expect_integers(ids.type, "classes")
    wide = ops.cast(ids, np.int64)
    ops.require((wide >= 0) & (wide < size), ids, f"There are {size} classes, numbered from 0.")
    return ops.equal(ops.expand_dims(wide, -1), ops.arange(size))


def _sparse_on_first_axis(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    return () if arguments.get("axis") or arguments.get("dense_gradient") else ("data",)


@operator(sparse_gradient=_sparse_on_first_axis, no_gradient="ids")
def Gather(data: Value, ids: Value, *, axis: int = 0, dense_gradient: bool = False) -> Value:
    """The rows of `data` at `ids`. The gradient is sparse on axis 0, unless `dense_gradient`."""
    return ops.gather(data, ids, axis)


@operator(no_gradient="ids")
def BatchGather(data: Value, ids: Value, *, axis: int = 1) -> Value:
    """The same positions `ids` of axis 1, from each row."""
    return ops.gather(data, ids, axis)


@operator(no_gradient=True)
def OneHot(ids: Value, size: Value) -> Value:
    """float32 rows of `size` zeros with a one at each id: [B] -> [B, size]."""
    if size.size != 1:
        raise DataError(f"The number of classes must be one integer, not {size.type}.")
    return ops.cast(one_hot_mask(ids, sizes_in(size)[0]), np.float32)


@operator(no_gradient=True)
def CopyRowsToTensor(table: Value, ids: Value, row: Value) -> Value:
    """The table, with `row` written at each of `ids`."""
    ids = ops.reshape(ids, [ids.size])
    rows = ops.broadcast_to(ops.reshape(row, table.shape[1:]), (ids.size, *table.shape[1:]))
    return ops.set_rows(table, ids, rows)
