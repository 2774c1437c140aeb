"""Convolution and pooling of images [batch, channels, *spatial]."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Size
from layermodel.ops import Value, operator
from layermodel.ops.operands import along, channel_axis
from layermodel.ops.operators.onnx.reductions import position_of
from layermodel.ops.operators.onnx.slicing import pad_axis
from layermodel.ops.windows import Window, average_pool, convolve, gather_windows, max_pool

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
_SLIDING = ("kernel_shape", "strides", "dilations", "pads")
_POOLING = (*_SLIDING, "ceil_mode")


def _window(
    x: Value,
    auto_pad: AutoPad,
    kernel_shape: Sequence[Size] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    ceil_mode: bool = False,
) -> Window:
    kernel, ones = [int(size) for size in kernel_shape], [1] * len(kernel_shape)
    window = Window(kernel, strides or ones, dilations or ones, pads or [0, 0] * len(kernel))
    if auto_pad.startswith("SAME"):
        return window.padded_to_same(x.shape[2:], auto_pad == "SAME_LOWER")
    return replace(window, ceil=bool(ceil_mode) and auto_pad == "NOTSET")


def _channels_last(x: Value) -> Value:
    return ops.move_axis(x, channel_axis(x, "NCHW"), -1)


def _channels_first(y: Value, bias: Value | None = None) -> Value:
    return ops.move_axis(y if bias is None else y + bias, -1, 1)


@operator(more_arguments=_SLIDING)
def OnnxConv(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    **sliding: Any,
) -> Value:
    """The cross-correlation with filters [M, channels / group, *kernel], plus b [M]."""
    window = _window(x, auto_pad, **{"kernel_shape": w.shape[2:], **sliding})
    return _channels_first(convolve(_channels_last(x), _channels_last(w), window, group), b)


@operator(more_arguments=_SLIDING)
def OnnxConvTranspose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **sliding: Any,
) -> Value:
    """The gradient of a convolution by its input, with filters [channels, M / group, *kernel], plus b [M]."""
    window, rank = _window(x, "NOTSET", **{"kernel_shape": w.shape[2:], **sliding}), x.ndim - 2
    if w.ndim != x.ndim or len(output_padding) not in (0, rank) or 0 < len(output_shape) < rank:
        raise DataError(f"The filters {w.type}, the output's padding and its shape must fit {x.type}.")
    x = _channels_last(x)
    for i, (kernel, stride, dilation) in enumerate(zip(window.kernel, window.strides, window.dilations)):
        size, reach = int(x.shape[1 + i]), (kernel - 1) * dilation
        full = (size - 1) * stride + reach + 1 + (output_padding[i] if output_padding else 0)
        start, count = window.pads[i], full - window.pads[i] - window.pads[rank + i]
        if output_shape or auto_pad.startswith("SAME"):
            count = output_shape[i - rank] if output_shape else size * stride
            start = (max(full - count, 0) + (auto_pad != "SAME_UPPER")) // 2
        # Zeros go between and around the inputs, and an ordinary convolution with mirrored filters follows.
        sources, off_grid = np.divmod(np.arange(count + reach) + start - reach, stride)
        sources[(off_grid > 0) | (sources < 0) | (sources > size)] = size
        x, w = (
            ops.gather(pad_axis(x, 1 + i, 0, 1, "constant"), ops.constant(sources), 1 + i),
            ops.flip(w, 2 + i),
        )
    depth, count_per_group = w.shape[0] // group, w.shape[1]
    filters = ops.move_axis(ops.reshape(w, (group, depth, *w.shape[1:])), 1, -1)
    filters = ops.reshape(filters, (group * count_per_group, *filters.shape[2:]))
    return _channels_first(
        convolve(x, filters, replace(window, strides=[1] * rank, pads=[0, 0] * rank), group), b
    )


@operator(more_arguments=_POOLING)
def OnnxMaxPool(
    x: Value, *, num_outputs: int, auto_pad: AutoPad = "NOTSET", storage_order: int = 0, **sliding: Any
) -> Sequence[Value]:
    """The maximum of each window, and its position in all of x."""
    window, image = _window(x, auto_pad, **sliding), _channels_last(x)
    y = _channels_first(max_pool(image, window))
    if num_outputs < 2:
        return [y]
    spatial = [int(size) for size in x.shape[2:]]
    area, taps = math.prod(spatial), window.taps(spatial)[0]
    numbering = np.append(np.arange(area).reshape(spatial, order="F" if storage_order else "C"), area)
    patches = gather_windows(ops.cast(image, np.float64), window, -math.inf)
    chosen = ops.squeeze(position_of("max", patches, -2), -2)
    chosen += ops.constant(np.arange(0, taps.size, taps.shape[-1]).reshape(*taps.shape[:-1], 1))
    within = _channels_first(ops.gather(ops.constant(numbering[taps.ravel()]), chosen))
    planes = along(ops.arange(x.shape[0]), 0, x.ndim) * x.shape[1] + along(ops.arange(x.shape[1]), 1, x.ndim)
    return y, planes * area + within


@operator(more_arguments=_POOLING)
def OnnxAveragePool(
    x: Value, *, auto_pad: AutoPad = "NOTSET", count_include_pad: bool = False, **sliding: Any
) -> Value:
    """The mean of each window."""
    return _channels_first(
        average_pool(_channels_last(x), _window(x, auto_pad, **sliding), count_include_pad)
    )


@operator(more_arguments=_POOLING)
def OnnxLpPool(x: Value, *, auto_pad: AutoPad = "NOTSET", p: int = 2, **sliding: Any) -> Value:
    """The p-norm of each window."""
    powers = gather_windows(abs(_channels_last(x)) ** p, _window(x, auto_pad, **sliding))
    return _channels_first(ops.reduce_sum(powers, -2) ** (1 / max(p, 1)))


@operator()
def OnnxGlobalAveragePool(x: Value) -> Value:
    """The mean of each channel."""
    return ops.reduce_mean(x, range(2, x.ndim), keepdims=True)


@operator()
def OnnxGlobalMaxPool(x: Value) -> Value:
    """The maximum of each channel."""
    return ops.reduce_max(x, range(2, x.ndim), keepdims=True)
