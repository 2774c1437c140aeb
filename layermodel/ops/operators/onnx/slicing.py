"""Operators that cut off or add to the ends of axes."""

from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Size, sizes
from layermodel.graph.bounds import is_at_least, not_below_zero, smaller
from layermodel.ops import Value, operator
from layermodel.ops.operands import scalar
from layermodel.ops.operators.onnx.arithmetic import OnnxMax
from layermodel.ops.operators.onnx.common import with_gaps
from layermodel.ops.size_values import elements, integers_in, is_settled, sized_at_run_time, sizes_in

PadMode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]
BEYOND = (1 << 31) - 1  # a bound this far out means the end of the axis


def strided_slice(x: Value, axis: int, start: Size | Value, stop: Size | Value, step: int = 1) -> Value:
    """Python's `start:stop:step` on one axis. Bounds that are values may depend on the data."""
    size = x.shape[ops.normal_axis(axis, x.ndim)]
    if step == 0:
        raise DataError("A slice needs a step other than 0.")
    # Going backwards, the bounds lie one lower: from -1 to the last position.
    shift, sign = int(step < 0), -1 if step < 0 else 1
    step = sign * min(abs(step), BEYOND)
    start, stop = (sizes_in(n)[0] if isinstance(n, Value) and is_settled(n) else n for n in (start, stop))
    if isinstance(start, Value) or isinstance(stop, Value) or None in (sizes.hint(start), sizes.hint(stop)):
        first, last = (_position_in_data(ops.as_value(n, np.int64), size, shift) for n in (start, stop))
        count = sized_at_run_time(ops.relu(((last - first) * sign + (abs(step) - 1)) / abs(step)))
        return ops.gather(x, ops.arange(count) * step + first, axis)
    start, stop = _position(start, size, shift), _position(stop, size, shift)
    span = size - start if (stop, step) == (size, 1) else not_below_zero((stop - start) * sign)
    if step == 1:
        return x if span == size else ops.slice_axis(x, axis, start, start + span)
    return ops.gather(x, ops.arange((span + abs(step) - 1) // abs(step)) * step + start, axis)


def _position(bound: Size, size: Size, shift: int) -> Size:
    if isinstance(bound, int) and abs(bound) >= BEYOND:
        return (size if bound > 0 else 0) - shift
    if is_at_least(bound, 0):
        return smaller(bound + shift, size) - shift
    if is_at_least(-bound, 1):
        return not_below_zero(size + bound + shift) - shift
    is_negative = sizes.minimum(sizes.maximum(-bound, 0), 1)
    return sizes.minimum(not_below_zero(bound + size * is_negative + shift), size) - shift


def _position_in_data(bound: Value, size: Size, shift: int) -> Value:
    bound = ops.cast(scalar(bound), np.int64)
    return ops.clip(ops.where(bound < 0, bound + size, bound), -shift, size - shift)


@operator(no_gradient=("starts", "ends", "axes", "steps"))
@with_gaps
def OnnxSlice(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    """Python's slices on the given axes, by default the first ones."""
    count = int(starts.size)
    chosen = range(count) if axes is None else integers_in(axes)
    strides = [1] * count if steps is None else integers_in(steps)
    if not count == int(ends.size) == len(chosen) == len(strides):
        raise DataError("A slice needs one start, end, axis and step for each axis that it cuts.")
    for axis, start, end, step in zip(chosen, elements(starts), elements(ends), strides):
        if (
            step < 0 and start.known != -1
        ):  # unlike in Python, a start before the first element means that one
            start = OnnxMax(start, ops.as_value(-x.shape[ops.normal_axis(axis, x.ndim)], start.dtype))
        x = strided_slice(x, axis, start, end, step)
    return x


def pad_axis(
    x: Value, axis: int, before: Size, after: Size, mode: PadMode, fill: Value | None = None
) -> Value:
    """Negative amounts cut. The fill is zero by default."""
    axis = ops.normal_axis(axis, x.ndim)
    if not is_at_least(before, 0) or not is_at_least(after, 0):
        added = not_below_zero(before), not_below_zero(after)
        # A constant goes on first, since more than the whole axis may be cut. Others copy what is left.
        x = pad_axis(x, axis, *added, mode, fill) if mode == "constant" else x
        x = ops.slice_axis(x, axis, not_below_zero(-before), x.shape[axis] - not_below_zero(-after))
        return x if mode == "constant" else pad_axis(x, axis, *added, mode)
    size = x.shape[axis]
    if before == 0 and after == 0:
        return x
    if mode == "constant":
        fill = ops.constant("" if x.dtype.kind == "O" else 0, x.dtype) if fill is None else scalar(fill)
        ends = [ops.broadcast_to(fill, (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in (before, after)]
        return ops.concat([ends[0], x, ends[1]], axis)
    positions = ops.arange(before + size + after) - before
    if mode == "edge":
        positions = ops.clip(positions, 0, size - 1)
    elif mode == "wrap":
        positions %= size
    else:
        period = 2 * size - 2 * (mode == "reflect")
        positions = ops.minimum(positions % period, -(positions % period) + (period - (mode == "symmetric")))
    return ops.gather(x, positions, axis)


@operator(no_gradient="pads")
@with_gaps
def OnnxPad(
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: PadMode = "constant",
    value: float | None = None,
) -> Value:
    """Add to both ends of the axes. `pads` holds all the starts, and then all the ends."""
    chosen, amounts = range(x.ndim) if axes is None else integers_in(axes), sizes_in(pads)
    if len(amounts) != 2 * len(chosen):
        raise DataError(f"{len(chosen)} axes need {2 * len(chosen)} pads, not {list(amounts)}.")
    fill = fill if value is None else ops.constant(value, x.dtype)
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :]):
        x = pad_axis(x, axis, before, after, mode, fill)
    return x
