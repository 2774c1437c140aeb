"""Resampling, one axis at a time: each output is a weighted sum of a few inputs."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Array, Size
from layermodel.ops import Value, operator
from layermodel.ops.operators.onnx.common import with_gaps
from layermodel.ops.size_values import sizes_in

Mode = Literal["nearest", "linear", "cubic"]
Alignment = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def _sources(alignment: Alignment, size: int, count: int, scale: float, crop: Sequence[float]) -> Array:
    """Where in the input each output lies."""
    outputs = np.arange(count, dtype=np.float64)
    centred = (outputs + 0.5) / scale - 0.5
    match alignment:
        case "half_pixel_symmetric":
            return centred + size / 2 * (1 - count / (size * scale))
        case "pytorch_half_pixel" if count == 1:
            return outputs
        case "align_corners":
            return outputs * (size - 1) / (count - 1) if count > 1 else outputs
        case "asymmetric":
            return outputs / scale
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "tf_crop_and_resize":
            share = outputs / (count - 1) if count > 1 else outputs + 0.5
            return (crop[0] + share * (crop[1] - crop[0])) * (size - 1)
    return centred


def _nearest(sources: Array, rounding: Rounding) -> Array:
    sources = np.round(sources, 9)  # a tie must not depend on how the scale was rounded
    shifted = sources + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    return (np.ceil if rounding in ("round_prefer_floor", "ceil") else np.floor)(shifted).astype(np.int64)


def _filter(sources: Array, mode: Mode, stretch: float, a: float) -> tuple[Array, Array]:
    """Positions and weights [outputs, taps], by a triangle or by Keys's cubic."""
    reach = math.ceil((1 if mode == "linear" else 2) * stretch)
    taps = np.floor(sources).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(taps - sources[:, None]) / stretch
    if mode == "linear":
        return taps, np.maximum(1 - d, 0)
    return taps, np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (d < 2) * a * (d - 1) * (d - 2) ** 2)


def _targets(
    lengths: Sequence[Size], scales: Value | None, sizes: Value | None, policy: str
) -> list[tuple[int, float] | None]:
    """Each axis's new size and scale. None leaves the axis alone, and so keeps a batch size free."""
    if sizes is not None and sizes.size != 0:
        pairs = list(zip(lengths, sizes_in(sizes)))
        if policy == "stretch":
            return [None if old == new else (int(new), int(new) / int(old)) for old, new in pairs]
        scale = (min if policy == "not_larger" else max)(int(new) / int(old) for old, new in pairs)
        return [(int(int(old) * scale + 0.5), scale) for old in lengths]
    factors = [] if scales is None else ops.contents(scales).tolist()
    if not all(0 < factor < math.inf for factor in factors):
        raise DataError(f"The scales {factors} must be above 0.")
    return [None if f == 1 else (int(np.float32(f) * int(old)), f) for old, f in zip(lengths, factors)]


@operator(no_gradient=("roi", "scales", "sizes"))
@with_gaps
def OnnxResize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: Mode = "nearest",
    coordinate_transformation_mode: Alignment = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    antialias: bool = False,
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
) -> Value:
    """x resampled to `sizes`, or by `scales`, on the given axes."""
    chosen = [ops.normal_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    region = (
        ops.contents(roi).tolist() if crops and roi is not None else [0] * len(chosen) + [1] * len(chosen)
    )
    if len(targets) != len(chosen) or len(region) != 2 * len(chosen):
        raise DataError(
            f"Resizing {len(chosen)} axes needs a scale or a size for each, and two bounds to crop."
        )
    y = x if mode == "nearest" or x.dtype.kind == "f" else ops.cast(x, np.float32)
    for i, (axis, target) in enumerate(zip(chosen, targets)):
        crop = region[i :: len(chosen)]
        if target is None and crop == [0, 1]:
            continue
        size = int(x.shape[axis])
        count, scale = target or (size, 1.0)
        sources = _sources(coordinate_transformation_mode, size, count, scale, crop)
        if mode == "nearest":
            y = ops.gather(y, ops.constant(_nearest(sources, nearest_mode).clip(0, size - 1)), axis)
        else:
            taps, weights = _filter(sources, mode, max(1 / scale, 1) if antialias else 1, cubic_coeff_a)
            weights *= (taps >= 0) & (taps < size) if exclude_outside else 1
            weights /= np.where(totals := weights.sum(1, keepdims=True), totals, 1)
            spread = ops.align_left(ops.constant(weights, y.dtype), x.ndim - axis + 1)
            y = ops.reduce_sum(ops.gather(y, ops.constant(taps.clip(0, size - 1)), axis) * spread, axis + 1)
        if crops:
            outside = ops.align_left(ops.constant((sources < 0) | (sources > size - 1)), x.ndim - axis)
            y = ops.where(outside, extrapolation_value, y)
    return ops.cast(y, x.dtype)
