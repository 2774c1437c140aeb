"""Operators that describe a blob."""

import numpy as np

from layermodel import ops
from layermodel.errors import ModelError
from layermodel.ops import Value, operator
from layermodel.ops.primitives.logging import show


@operator(no_gradient=True)
def Print(x: Value, *, every_n: int = 1, limit: int = 1000, label: str = "", to_file: bool = False) -> None:
    """Write the blob's first `limit` elements to standard error, in the first run and then every n runs."""
    _refuse_file(to_file)
    if every_n < 1:
        raise ModelError(f"every_n is {every_n}. It must be 1 or more.")
    show(x, label or x.name, int(limit), int(every_n))


@operator(no_gradient=True)
def Summarize(x: Value, *, to_file: bool = False) -> Value:
    """The least and greatest element, the mean and the sample standard deviation, as float32 [4]."""
    _refuse_file(to_file)
    x = ops.cast(x, np.float32)
    mean = ops.reduce_mean(x)
    variance = ops.reduce_sum((x - mean) ** 2) / ops.maximum(ops.as_value(x.size, x.dtype) - 1, 1)
    return ops.stack([ops.reduce_min(x), ops.reduce_max(x), mean, ops.sqrt(variance)], 0)


@operator(no_gradient=True)
def AccumulateHistogram(
    x: Value,
    total: Value | None = None,
    *,
    lower_bound: float = 0,
    upper_bound: float = 1,
    num_buckets: int = 1,
    num_outputs: int,
) -> list[Value]:
    """int64 counts of this run's elements, and `total` plus those.

    There are num_buckets + 2: below the bounds, equal left-closed buckets, and the rest, NaN included.
    """
    check_buckets(lower_bound, upper_bound, num_buckets)
    if total is None and num_outputs > 1:
        raise ModelError(
            f"The running total is state, so it must be an input too. Create it as {num_buckets + 2} "
            "int64 zeros, and pass it as the second input and the second output."
        )
    x = ops.reshape(ops.cast(x, np.float64), [x.size])
    inner = ops.minimum(
        ops.floor((x - lower_bound) * num_buckets / (upper_bound - lower_bound)) + 1, num_buckets
    )
    bucket = ops.where(x < lower_bound, 0, ops.where(x < upper_bound, inner, num_buckets + 1))
    counts = ops.scatter_add(ops.full(x.shape, 1, np.int64), ops.cast(bucket, np.int64), num_buckets + 2)
    return [counts] if total is None else [counts, total + counts]


def check_buckets(lower_bound: float, upper_bound: float, num_buckets: int) -> None:
    if num_buckets < 1 or not lower_bound < upper_bound:
        raise ModelError(
            f"There cannot be {num_buckets} buckets from {lower_bound} to {upper_bound}. Give at least one "
            "bucket, and a lower_bound below upper_bound."
        )


def _refuse_file(to_file: bool) -> None:
    if to_file:
        raise ModelError("to_file is not supported, as a net writes no files. Fetch the blob and save that.")
