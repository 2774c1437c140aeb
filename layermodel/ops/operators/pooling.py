"""Operators that pool each row's items. A row without items gives zeros."""

from collections.abc import Callable

import numpy as np

from layermodel import ops
from layermodel.graph import Size, sizes
from layermodel.ops import Value, operator
from layermodel.ops.half_precision import table_rows
from layermodel.ops.operands import expect_vector
from layermodel.ops.searching import count_ids, shifted
from layermodel.ops.size_values import new_size

Pool = Callable[[Value, Value], Value]


def segment_log_sum_exp(x: Value, lengths: Value) -> Value:
    peak = ops.stop_gradient(ops.segment_max(x, lengths))
    peak = ops.where(ops.is_finite(peak), peak, 0)
    total = ops.segment_sum(ops.exp(x - ops.repeat(peak, lengths, x.shape[0])), lengths)
    return peak + ops.log(ops.where(ops.align_left(lengths, x.ndim) > 0, total, 1))


def segment_log_mean_exp(x: Value, lengths: Value) -> Value:
    counts = ops.align_left(ops.maximum(ops.cast(lengths, x.dtype), 1), x.ndim)
    return segment_log_sum_exp(x, lengths) - ops.log(counts)


def weighted_rows(rows: Value, weights: Value) -> Value:
    expect_vector(weights, "weights")
    sizes.unify(weights.shape[0], rows.shape[0])
    return rows * ops.align_left(weights, rows.ndim)


def _looked_up(table: Value, ids: Value) -> Value:
    expect_vector(ids, "ids")
    return table_rows(table, ids)


def segment_count(segment_ids: Value, given: int | None = None) -> Size:
    """One more than the largest id, as a size that is known once the net runs."""
    expect_vector(segment_ids, "segment ids")
    ops.require(segment_ids >= 0, segment_ids, "Segments are numbered from 0.")
    if given is not None:
        return given
    return new_size(ops.maximum(ops.reduce_max(ops.cast(segment_ids, np.int64)), -1) + 1)


def _pooling(kind: str, pool: Pool, what: str) -> None:
    def by_lengths(data: Value, lengths: Value) -> Value:
        return pool(data, lengths)

    def of_table(table: Value, ids: Value, lengths: Value) -> Value:
        return pool(_looked_up(table, ids), lengths)

    def by_sorted_ids(data: Value, segment_ids: Value) -> Value:
        count = segment_count(segment_ids)
        ops.require(segment_ids >= shifted(segment_ids), segment_ids, "Sort the segment ids upwards.")
        return pool(data, count_ids(segment_ids, count))

    by_lengths.__doc__ = f"The {what} of each row's items: [items, ...] -> [batch, ...]."
    of_table.__doc__ = f"The {what} of each example's rows of the table: [ids] -> [batch, ...]."
    by_sorted_ids.__doc__ = f"The {what} of the items of each segment, up to the last of the sorted ids."
    operator(f"Lengths{kind}", no_gradient="lengths")(by_lengths)
    operator(f"SparseLengths{kind}", sparse_gradient="table", no_gradient=("ids", "lengths"))(of_table)
    operator(f"SortedSegmentRange{kind}", no_gradient="segment_ids")(by_sorted_ids)


_pooling("Sum", ops.segment_sum, "sum")
_pooling("Mean", ops.segment_mean, "mean")
_pooling("Max", ops.segment_max, "maximum")
_pooling("LogSumExp", segment_log_sum_exp, "log of the summed exponentials")
_pooling("LogMeanExp", segment_log_mean_exp, "log of the mean exponential")


@operator(
    sparse_gradient="table",
    no_gradient=lambda arguments: ["ids", "lengths", *["weights"] * (not arguments.get("grad_on_weights"))],
)
def SparseLengthsWeightedSum(
    table: Value, weights: Value, ids: Value, lengths: Value, *, grad_on_weights: bool = False
) -> Value:
    """The weighted sum of each example's rows of the table. Weights are trained if `grad_on_weights`."""
    return ops.segment_sum(weighted_rows(_looked_up(table, ids), weights), lengths)


@operator(sparse_gradient="table", no_gradient=("weights", "ids", "lengths"))
def SparseLengthsWeightedMean(table: Value, weights: Value, ids: Value, lengths: Value) -> Value:
    """The weighted sum of each example's rows over the sum of its weights; zeros where that is 0."""
    total = ops.align_left(ops.segment_sum(weights, lengths), table.ndim)
    share = ops.where(ops.equal(total, 0), 0, 1 / total)
    return SparseLengthsWeightedSum(table, weights, ids, lengths) * share


@operator(no_gradient="segment_ids")
def UnsortedSegmentSum(data: Value, segment_ids: Value, *, num_segments: int | None = None) -> Value:
    """The sum of the items of each segment, up to the largest id or `num_segments`."""
    return ops.scatter_add(data, segment_ids, segment_count(segment_ids, num_segments))


@operator(no_gradient="segment_ids")
def UnsortedSegmentMean(data: Value, segment_ids: Value, *, num_segments: int | None = None) -> Value:
    """The mean of the items of each segment, up to the largest id or `num_segments`."""
    sums = UnsortedSegmentSum(data, segment_ids, num_segments=num_segments)
    counts = ops.cast(count_ids(segment_ids, sums.shape[0]), data.dtype)
    return sums / ops.align_left(ops.maximum(counts, 1), data.ndim)
