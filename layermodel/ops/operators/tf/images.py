"""TensorFlow's convolution and pooling, of any rank.

Sizes, strides and dilations have an entry for every axis of the input, the batch and the channels included.
"""

from collections.abc import Sequence
from typing import Any, Literal

from layermodel import ops
from layermodel.errors import DataError, ModelError
from layermodel.graph import Size
from layermodel.ops import Value, operator
from layermodel.ops.operators.onnx.convolution import OnnxConvTranspose
from layermodel.ops.size_values import sizes_in
from layermodel.ops.windows import Window, average_pool, convolve, max_pool

Layout = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]
Padding = Literal["VALID", "SAME", "EXPLICIT"]
_SLIDING = ("strides", "dilations", "explicit_paddings")


def _channels_last(x: Value, layout: Layout) -> Value:
    if x.ndim != len(layout):
        raise DataError(f"An image in the layout {layout} has {len(layout)} axes, unlike {x.type}.")
    return ops.move_axis(x, layout.index("C"), -1)


def _spatial(numbers: Sequence[int], layout: Layout, neutral: int) -> list[int]:
    numbers = numbers or [neutral] * len(layout)
    if len(numbers) != len(layout) or any(n != neutral for n, axis in zip(numbers, layout) if axis in "NC"):
        raise ModelError(f"{list(numbers)} needs a number per axis of {layout}, with {neutral} for N and C.")
    return [number for number, axis in zip(numbers, layout) if axis not in "NC"]


def _window(
    image: Sequence[Size],
    kernel: Sequence[Size],
    layout: Layout,
    padding: Padding,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    explicit_paddings: Sequence[int] = (),
) -> Window:
    pads = [*_spatial(explicit_paddings[::2], layout, 0), *_spatial(explicit_paddings[1::2], layout, 0)]
    window = Window(
        list(map(int, kernel)), _spatial(strides, layout, 1), _spatial(dilations, layout, 1), pads
    )
    return window.padded_to_same(image) if padding == "SAME" else window


@operator(more_arguments=_SLIDING)
def TfConv(
    x: Value,
    w: Value,
    *,
    padding: Padding,
    data_format: Layout = "NHWC",
    depthwise: bool = False,
    **sliding: Any,
) -> Value:
    """The cross-correlation with filters [*kernel, channels / groups, M].

    If `depthwise` they are [*kernel, channels, multiplier], and each channel is a group.
    """
    x, w = _channels_last(x, data_format), _channels_last(w, "NHWC" if len(data_format) == 4 else "NDHWC")
    *kernel, depth, count = map(int, w.shape)
    if depthwise:
        w, depth = ops.reshape(w, (*kernel, 1, depth * count)), 1
    window = _window(x.shape[1:-1], kernel, data_format, padding, **sliding)
    y = convolve(x, ops.move_axis(w, -1, 0), window, max(int(x.shape[-1]) // max(depth, 1), 1))
    return ops.move_axis(y, -1, data_format.index("C"))


@operator(no_gradient="shape", more_arguments=_SLIDING)
def TfConvBackpropInput(
    shape: Value, w: Value, x: Value, *, padding: Padding, data_format: Layout = "NHWC", **sliding: Any
) -> Value:
    """The transposed convolution: the gradient of `TfConv` by an input of this shape or image size."""
    x, wanted = _channels_last(x, data_format), sizes_in(shape)
    named = dict(zip(data_format if len(wanted) == x.ndim else "DHW"[-len(wanted) :], wanted))
    image = [int(size) for axis, size in named.items() if axis not in "NC"]
    window = _window(image, w.shape[:-2], data_format, padding, **sliding)
    if window.taps(image)[0].shape[:-1] != tuple(map(int, x.shape[1:-1])):
        raise DataError(f"Convolving an image of the sizes {image} does not give {x.type}.")
    y = OnnxConvTranspose(
        ops.move_axis(x, -1, 1),
        ops.transpose(w, (-1, -2, *range(w.ndim - 2))),
        group=int(named.get("C", w.shape[-2])) // int(w.shape[-2]),
        strides=window.strides,
        dilations=window.dilations,
        pads=window.pads,
        output_padding=[
            (size + sum(window.pads[i :: len(image)]) - (kernel - 1) * dilation - 1) % stride
            for i, (size, kernel, stride, dilation) in enumerate(
                zip(image, window.kernel, window.strides, window.dilations)
            )
        ],
    )
    return ops.move_axis(y, 1, data_format.index("C"))


@operator(more_arguments=_SLIDING)
def TfPool(
    x: Value,
    *,
    kind: Literal["max", "mean"],
    ksize: Sequence[int],
    padding: Padding,
    data_format: Layout = "NHWC",
    **sliding: Any,
) -> Value:
    """The maximum or the mean of each window. Padding does not count."""
    x = _channels_last(x, data_format)
    window = _window(x.shape[1:-1], _spatial(ksize, data_format, 1), data_format, padding, **sliding)
    return ops.move_axis((max_pool if kind == "max" else average_pool)(x, window), -1, data_format.index("C"))
