"""The operators that the backward pass itself puts into nets."""

import numpy as np

from layermodel import ops
from layermodel.ops import Rows, Value, operator


@operator(no_gradient=True)
def GradientSeed(loss: Value) -> Value:
    """Ones in the shape of a loss: the objective is the sum of its elements."""
    return ops.full(loss.shape, 1, loss.dtype)


@operator(no_gradient=True)
def JoinGradientSlices(*parts: Value) -> Rows:
    """Several sparse gradients of one table, given as pairs of ids and rows, as one."""
    ids = parts[::2]
    if len({part.dtype for part in ids}) > 1:
        ids = tuple(ops.cast(part, np.int64) for part in ids)
    return Rows(ops.concat(ids, 0), ops.concat(parts[1::2], 0))


@operator(no_gradient=True)
def MergeGradientSlices(ids: Value, rows: Value, *, average: bool = False) -> Rows:
    """A sparse gradient with each id once, and the sum or mean of its rows."""
    return ops.merge_rows(ids, rows, bool(average))
