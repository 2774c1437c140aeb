"""Operators on boxes within images."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Size
from layermodel.ops import Value, operator
from layermodel.ops.operands import scalar, unstack
from layermodel.ops.operators.onnx.common import with_gaps
from layermodel.ops.operators.onnx.functions import ceil
from layermodel.ops.operators.onnx.indexing import OnnxNonZero
from layermodel.ops.operators.reductions import argsort_falling
from layermodel.ops.primitives.control_flow import loop
from layermodel.ops.size_values import sized_at_run_time


def _pixels(x: Value, images: Value, rows: Value, columns: Value) -> Value:
    """[boxes, height, samples, width, samples, channels], for rows and columns [boxes, bins, samples]."""
    if x.ndim != 4:
        raise DataError(f"Boxes lie in images [batch, channels, height, width], not in {x.type}.")
    batch, channels, height, width = x.shape
    rows, columns = ops.cast(ops.clip(rows, 0, height - 1), np.int64), ops.clip(columns, 0, width - 1)
    lines = ops.expand_dims(ops.align_left(ops.cast(images, np.int64), 3) * height + rows, 3, 4)
    places = lines * width + ops.expand_dims(ops.cast(columns, np.int64), 1, 2)
    return ops.gather(ops.reshape(ops.move_axis(x, 1, -1), (batch * height * width, channels)), places)


def _outer(of_rows: Value, of_columns: Value) -> Value:
    return ops.expand_dims(of_rows, 3, 4, 5) * ops.expand_dims(of_columns, 1, 2, 5)


def _up_to_most(counts: Value) -> Value:
    most = sized_at_run_time(ops.maximum(ops.reduce_max(ops.cast(counts, np.int64)), 1))
    return ops.cast(ops.arange(most), counts.dtype)


def _samples(
    start: Value, extent: Value, bins: int, ratio: int, size: Size
) -> tuple[list[tuple[Value, Value]], Value]:
    """Along one axis: each sample's two neighbours with their weights, and its share of its bin."""
    start, width = ops.align_left(start, 3), ops.align_left(extent, 3) / bins
    count = ops.full(width.shape, ratio, width.dtype) if ratio > 0 else ceil(width)
    number = ops.constant(np.arange(ratio), width.dtype) if ratio > 0 else _up_to_most(count)
    count, bin_number = ops.maximum(count, 1), ops.constant(np.arange(bins)[:, None], width.dtype)
    # A box that needs fewer samples than the largest repeats its last, which leaves a maximum as it is.
    at = start + width * (bin_number + (ops.minimum(number, count - 1) + 0.5) / count)
    inside, at = ops.cast((at >= -1) & (at <= size), at.dtype), ops.clip(at, 0, size - 1)
    low = ops.floor(at)
    share = ops.broadcast_to(ops.cast(number < count, at.dtype) / count, at.shape)
    return [(low, inside * (1 - (at - low))), (low + 1, inside * (at - low))], share


@operator(no_gradient=("rois", "batch_indices"))
def OnnxRoiAlign(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Each box (x1, y1, x2, y2) as bins that pool bilinear samples: [boxes, channels, height, width]."""
    centred = coordinate_transformation_mode == "half_pixel"
    left, top, right, bottom = unstack(rois * spatial_scale - 0.5 * centred, 4)
    height, width = (n if centred else ops.maximum(n, 1) for n in (bottom - top, right - left))
    rows, row_share = _samples(top, height, output_height, sampling_ratio, x.shape[-2])
    columns, column_share = _samples(left, width, output_width, sampling_ratio, x.shape[-1])
    corners = [_pixels(x, batch_indices, r, c) * _outer(a, b) for r, a in rows for c, b in columns]
    if mode == "max":
        return ops.move_axis(ops.reduce_max(ops.stack(corners, -1), (2, 4, 6)), -1, 1)
    samples = sum(corners[1:], corners[0]) * _outer(row_share, column_share)
    return ops.move_axis(ops.reduce_sum(samples, (2, 4)), -1, 1)


def _cells(first: Value, last: Value, bins: int, size: Size) -> tuple[Value, Value]:
    """The positions [boxes, bins, cells] in each bin along one axis, and 1 where the bin is not empty."""
    first, width = ops.align_left(first, 3), ops.align_left(ops.maximum(last - first + 1, 1), 3) / bins
    number = ops.constant(np.arange(bins)[:, None], first.dtype)
    start = ops.clip(ops.floor(number * width) + first, 0, size)
    stop = ops.clip(ceil((number + 1) * width) + first, 0, size)
    return ops.minimum(start + _up_to_most(stop - start), stop - 1), ops.cast(stop > start, first.dtype)


@operator(no_gradient="rois")
def OnnxMaxRoiPool(
    x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    """The maximum of each bin of each box (image, x1, y1, x2, y2); 0 for a bin outside the image."""
    images, *corners = unstack(rois, 5)
    left, top, right, bottom = (ops.sign(n) * ops.floor(abs(n) * spatial_scale + 0.5) for n in corners)
    rows, has_rows = _cells(top, bottom, pooled_shape[0], x.shape[-2])
    columns, has_columns = _cells(left, right, pooled_shape[-1], x.shape[-1])
    cells = ops.where(_outer(has_rows, has_columns) > 0, _pixels(x, images, rows, columns), 0)
    return ops.move_axis(ops.reduce_max(cells, (2, 4)), -1, 1)


@operator(no_gradient=True)
@with_gaps
def OnnxNonMaxSuppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: bool = False,
) -> Value:
    """Rows (image, class, box) of the best boxes of each class that overlap no better one that was kept."""
    if boxes.ndim != 3 or scores.ndim != 3:
        raise DataError(f"{boxes.type} must be [batch, boxes, 4], and {scores.type} [batch, classes, boxes].")
    first, second = ops.split(ops.expand_dims(boxes, 1), [2, 2], -1)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    order = argsort_falling(scores)
    places = order + ops.align_left(ops.arange(boxes.shape[0]) * boxes.shape[1], 3)
    low, high = (
        ops.gather(ops.reshape(corner, (boxes.size // 4, 2)), places)
        for corner in (ops.minimum(first, second), ops.maximum(first, second))
    )
    area = ops.reduce(high - low, "prod", -1)

    def any_left(candidates: Value) -> Value:
        return ops.reduce_max(ops.cast(candidates, np.int32)) > 0

    def keep_best(step: Value, go_on: Value, left: Value, kept: Value) -> list[Value]:
        best = left & ops.equal(ops.cumsum(ops.cast(left, np.int32), -1), 1)
        best_low, best_high = (
            ops.reduce_sum(ops.where(ops.expand_dims(best, -1), x, 0), 2, keepdims=True) for x in (low, high)
        )
        shared = ops.reduce(ops.relu(ops.minimum(high, best_high) - ops.maximum(low, best_low)), "prod", -1)
        overlap = shared / (area + ops.reduce(best_high - best_low, "prod", -1) - shared)
        left &= ~best & ~(overlap > (0 if iou_threshold is None else scalar(iou_threshold)))
        return [any_left(left), left, kept | best]

    left = ops.take_along_last(scores, order) > (
        -math.inf if score_threshold is None else scalar(score_threshold)
    )
    limit = 0 if most is None else most
    _, kept = loop(keep_best, limit, any_left(left), [left, ops.zeros_like(left)])
    found = ops.slice_axis(ops.transpose(OnnxNonZero(kept)), 1, 0, 2)
    chosen = ops.gather(ops.reshape(order, [order.size]), ops.nonzero(ops.reshape(kept, [kept.size])))
    return ops.concat([found, ops.expand_dims(chosen, 1)], 1)
