"""Convolution, pooling, batch normalisation and resampling."""

from typing import Any

import numpy as np

from layermodel.interop.importing import Unsupported
from layermodel.interop.tensorflow.rules.base import Call, Op, Operand, cast, int64, rule

_FLOAT = np.dtype(np.float32)


def _layout(call: Call) -> str:
    return call.choice("data_format", *(("NDHWC", "NCDHW") if "3D" in call.node.op else ("NHWC", "NCHW")))


def _sliding(call: Call) -> dict[str, Any]:
    lists = call.given(strides="list.i", dilations="list.i", explicit_paddings="list.i")
    padding = call.choice("padding", "VALID", "SAME", "EXPLICIT")
    return {"data_format": _layout(call), "padding": padding} | {name: x or None for name, x in lists.items()}


@rule("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolve(call: Call, x: str, w: str) -> Op:
    return Op("TfConv", x, w, depthwise=call.node.op.startswith("Depthwise") or None, **_sliding(call))


@rule("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def _convolve_backwards(call: Call, shape: str, w: str, x: str) -> Op:
    return Op("TfConvBackpropInput", shape, w, x, **_sliding(call))


@rule("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", "MaxPoolV2")
def _pool(call: Call, x: str, ksize: str = "", strides: str = "") -> Op:
    window: dict[str, Any] = _sliding(call) | ({"strides": call.integers(strides)} if strides else {})
    window["ksize"] = call.integers(ksize) if ksize else call.attr("ksize", "list.i")
    if any(
        window["ksize"][i] != 1
        for i, axis in enumerate(_layout(call)[: len(window["ksize"])])
        if axis in "NC"
    ):
        raise Unsupported("pooling over the batch or the channels")
    return Op("TfPool", x, kind="max" if call.node.op.startswith("Max") else "mean", **window)


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _normalise(call: Call, x: Operand, scale: str, offset: str, mean: str, variance: str) -> Op:
    """Only the first output: the others serve training."""
    layout = call.choice("data_format", "NHWC", "NCHW", "NDHWC", "NCDHW")
    epsilon, channel, is_half = call.attr("epsilon", "f", 1e-4), layout.index("C"), call.dtype() != _FLOAT
    x = cast(x, _FLOAT) if is_half else x
    if call.attr("is_training", "b", True):
        axes = int64(*(axis for axis in range(len(layout)) if axis != channel))
        centred = Op("Sub", x, Op("OnnxReduceMean", x, axes))
        deviation = Op("Sqrt", Op("Add", Op("OnnxReduceMean", Op("Sqr", centred), axes), np.float32(epsilon)))
        scaled = Op("Mul", Op("Div", centred, deviation), scale, broadcast=True, axis=channel)
        y = Op("Add", scaled, offset, broadcast=True, axis=channel)
    else:
        order = "NCHW" if channel == 1 else "NHWC"
        y = Op("SpatialBN", x, scale, offset, mean, variance, is_test=True, epsilon=epsilon, order=order)
    return cast(y, call.dtype()) if is_half else y


@rule("DepthToSpace", "SpaceToDepth")
def _move_blocks(call: Call, x: str) -> Op:
    name, size = f"Onnx{call.node.op}", call.attr("block_size", "i")
    if _layout(call) == "NCHW":
        return Op(name, x, blocksize=size)
    return Op("NCHW2NHWC", Op(name, Op("NHWC2NCHW", x), blocksize=size))


@rule("ResizeBilinear", "ResizeNearestNeighbor")
def _resize(call: Call, x: str, size: str) -> Op:
    is_linear = call.node.op == "ResizeBilinear"
    alignment = "half_pixel" if call.attr("half_pixel_centers", "b", False) else "asymmetric"
    alignment = "align_corners" if call.attr("align_corners", "b", False) else alignment
    return Op(
        "OnnxResize",
        *(cast(x, _FLOAT) if is_linear else x, "", "", size),
        axes=[1, 2],
        mode="linear" if is_linear else "nearest",
        coordinate_transformation_mode=alignment,
        nearest_mode="floor" if alignment == "asymmetric" else "round_prefer_ceil",
    )
