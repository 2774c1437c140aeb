"""Operators that rescale by statistics. Images are [batch, channels, ...]."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import sizes
from layermodel.ops import Value, operator
from layermodel.ops.operands import along, axes_from, channel_axis, widened
from layermodel.ops.operators.normalization import NormalizeL1, SpatialBN, moments, unit_length
from layermodel.ops.operators.onnx.slicing import pad_axis


def _standardised(x: Value, axes: Iterable[int], epsilon: float) -> tuple[Value, Value, Value]:
    mean, variance = moments(widened(x), axes)
    inverse_std = 1 / ops.sqrt(variance + epsilon)
    return ops.cast((widened(x) - mean) * inverse_std, x.dtype), mean, inverse_std


@operator(no_gradient=("mean", "var"))
def OnnxBatchNormalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    var: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
    spatial: Literal[1] = 1,
) -> tuple[Value, ...]:
    """Normalise each channel by `mean` and `var`; in training by the batch, which also moves those two."""
    data = widened(ops.expand_dims(x, 1) if x.ndim == 1 else x)
    scale, bias, old_mean, old_var = (ops.cast(vector, data.dtype) for vector in (scale, bias, mean, var))
    centre, variance = old_mean, old_var
    if training_mode:
        centre, variance = (ops.reshape(m, mean.shape) for m in moments(data, [0, *range(2, data.ndim)]))
    (y,) = SpatialBN(data, scale, bias, centre, variance, is_test=True, epsilon=epsilon)
    moved = (old * momentum + new * (1 - momentum) for old, new in ((old_mean, centre), (old_var, variance)))
    return ops.reshape(ops.cast(y, x.dtype), x.shape), *(ops.cast(m, mean.dtype) for m in moved)


@operator()
def OnnxInstanceNormalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    """Normalise each channel of each example."""
    return _standardised(x, range(2, x.ndim), epsilon)[0] * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


@operator()
def OnnxGroupNormalization(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """Normalise each group of channels of each example. Scale and bias are per channel or per group."""
    if num_groups < 1 or int(x.shape[channel_axis(x, "NCHW")]) % num_groups:
        raise DataError(f"The channels of {x.type} do not make {num_groups} equal groups.")
    row = sizes.count(x.shape[1:])
    y = _standardised(ops.reshape(x, (x.shape[0], num_groups, row // num_groups)), [2], epsilon)[0]
    y = ops.reshape(y, (x.shape[0], scale.size, row // scale.size))
    return ops.reshape(y * along(scale, 1, 3) + along(bias, 1, 3), x.shape)


@operator()
def OnnxLayerNormalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Value, Value, Value]:
    """Normalise over the axes from `axis` on. Also gives the float32 mean and inverse deviation."""
    y, mean, inverse_std = _standardised(x, axes_from(x, axis), epsilon)
    y = y * scale if bias is None else y * scale + bias
    return y, ops.cast(mean, np.float32), ops.cast(inverse_std, np.float32)


@operator()
def OnnxRMSNormalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """x over the root of its mean square on the axes from `axis` on, times `scale`."""
    x = widened(x)
    mean_square = ops.reduce_mean(x * x, axes_from(x, axis), keepdims=True)
    return ops.cast(x * (1 / ops.sqrt(mean_square + epsilon)), scale.dtype) * scale


@operator()
def OnnxLpNormalization(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    """x over its norm on one axis. A vector of zeros stays so."""
    return NormalizeL1(x, axis=axis) if p == 1 else unit_length(x, [axis])


@operator()
def OnnxLRN(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    """x over a power of the mean square of `size` neighbouring channels."""
    channels = x.shape[channel_axis(x, "NCHW")]
    squares = pad_axis(widened(x) ** 2, 1, (size - 1) // 2, size // 2, "constant")
    neighbours = ops.gather(squares, ops.expand_dims(ops.arange(channels), 1) + ops.arange(size), 1)
    return x / ops.cast((bias + alpha * ops.reduce_mean(neighbours, 2)) ** beta, x.dtype)
