"""Tables stored in float16: they are read as float32, and written with stochastic rounding."""

import numpy as np

from layermodel import ops
from layermodel.graph import Value

_RELATIVE_STEP = 0.7 * 2.0**-10  # between half and one and a half spacings, at any float16
_SMALLEST = 2.0**-24


def table_rows(table: Value, ids: Value) -> Value:
    rows = ops.gather(table, ids)
    return ops.cast(rows, np.float32) if rows.dtype == np.float16 else rows


def rounded_stochastically(x: Value) -> Value:
    """One of the two float16 around x, with x as the mean, so that steps below the spacing still add up."""

    def nearest(x: Value) -> Value:
        return ops.cast(ops.cast(x, np.float16), np.float32)

    near = nearest(x)
    other = nearest(near + ops.sign(x - near) * ops.maximum(abs(near) * _RELATIVE_STEP, _SMALLEST))
    takes_other = ops.random_uniform(x.shape) * abs(other - near) < abs(x - near)
    return ops.cast(ops.where(takes_other, other, near), np.float16)
