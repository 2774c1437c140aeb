"""Operators that rescale values by statistics of a row or of the batch, and dropout."""

from collections.abc import Iterable

import numpy as np

from layermodel import ops
from layermodel.errors import ModelError
from layermodel.graph import sizes
from layermodel.ops import Value, operator
from layermodel.ops.operands import axes_from, channel_axis

_SMALLEST_NORM = 1e-12


def unit_length(x: Value, axes: Iterable[int]) -> Value:
    """x over its Euclidean norm. A vector of zeros stays so, and gets no gradient."""
    squares = ops.reduce_sum(x * x, axes, keepdims=True)
    return x * ops.where(ops.equal(squares, 0), 0, 1 / ops.sqrt(ops.maximum(squares, _SMALLEST_NORM**2)))


def _below_maximum(x: Value, axes: Iterable[int]) -> Value:
    return x - ops.stop_gradient(ops.reduce_max(x, axes, keepdims=True))


def softmax(x: Value, axes: Iterable[int]) -> Value:
    axes = tuple(axes)
    powers = ops.exp(_below_maximum(x, axes))
    y = powers / ops.reduce_sum(powers, axes, keepdims=True)
    # The derived gradient would keep the powers and their sums as well as the result.
    return ops.with_gradient(y, [x], lambda g: [y * (g - ops.reduce_sum(g * y, axes, keepdims=True))])


def log_softmax(x: Value, axes: Iterable[int]) -> Value:
    axes = tuple(axes)
    shifted = _below_maximum(x, axes)
    return shifted - ops.log(ops.reduce_sum(ops.exp(shifted), axes, keepdims=True))


def moments(x: Value, axes: Iterable[int]) -> tuple[Value, Value]:
    """The mean and the biased variance, with the reduced axes kept."""
    axes = tuple(axes)
    mean = ops.reduce_mean(x, axes, keepdims=True)
    centred = x - ops.stop_gradient(mean)  # the variance is flat in the mean, so that path would add zero
    return mean, ops.reduce_mean(centred * centred, axes, keepdims=True)


@operator()
def Softmax(x: Value, *, axis: int = 1) -> Value:
    """exp(x) over its sum on all axes from `axis` on."""
    return softmax(x, axes_from(x, axis))


@operator()
def LogSoftmax(x: Value, *, axis: int = 1) -> Value:
    """The logarithm of `Softmax`, finite however small that is."""
    return log_softmax(x, axes_from(x, axis))


@operator()
def Normalize(x: Value, *, axis: int = -1) -> Value:
    """x over its Euclidean norm on one axis. A vector of zeros stays so."""
    return unit_length(x, [axis])


@operator()
def NormalizeL1(x: Value, *, axis: int = -1) -> Value:
    """x over the sum of its absolute values on one axis. A vector of zeros stays so."""
    norm = ops.reduce_sum(abs(x), axis, keepdims=True)
    return x * ops.where(ops.equal(norm, 0), 0, 1 / ops.maximum(norm, _SMALLEST_NORM))


@operator()
def LayerNorm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: bool = False,
) -> tuple[Value, Value, Value]:
    """(x - mean) / std over the axes from `axis` on, then the mean and std = sqrt(variance + epsilon).

    `scale` and `bias`, if given, have one element for each position on those axes.
    """
    axes = axes_from(x, axis)
    mean, variance = moments(x, axes)
    std = ops.sqrt(variance + epsilon)
    y = (x - mean) * (1 / std)
    if scale is not None:
        y = y * ops.reshape(scale, x.shape[axis:])
    if bias is not None:
        y = y + ops.reshape(bias, x.shape[axis:])
    return y, ops.reshape(mean, (*x.shape[:axis], 1)), ops.reshape(std, (*x.shape[:axis], 1))


@operator(no_gradient=("mean", "var"))
def SpatialBN(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    var: Value,
    *,
    is_test: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    order: str = "NCHW",
) -> tuple[Value, ...]:
    """Batch normalisation per channel, by the running `mean` and `var` if `is_test`.

    Training uses the batch's statistics, and also gives the new running mean and variance, the batch's
    mean and its inverse deviation. One value per channel says nothing about the variance, and leaves the
    running one as it is.
    """
    channel = channel_axis(x, order)
    channels, others = [x.shape[channel]], [axis for axis in range(x.ndim) if axis != channel]

    def per_channel(vector: Value) -> Value:
        return ops.align_left(ops.reshape(vector, channels), x.ndim - channel)

    centre, variance = (mean, var) if is_test else (ops.reshape(m, channels) for m in moments(x, others))
    inverse_std = 1 / ops.sqrt(variance + epsilon)
    y = (x - per_channel(centre)) * (per_channel(inverse_std) * per_channel(scale)) + per_channel(bias)
    if is_test:
        return (y,)
    count = ops.as_value(sizes.count(x.shape[axis] for axis in others), x.dtype)
    unbiased = variance * (count / ops.maximum(count - 1, 1))
    new_mean = ops.where(count > 0, momentum * mean + (1 - momentum) * centre, mean)
    new_var = ops.where(count > 1, momentum * var + (1 - momentum) * unbiased, var)
    return y, ops.stop_gradient(new_mean), ops.stop_gradient(new_var), centre, inverse_std


@operator()
def Dropout(x: Value, *, ratio: float = 0.5, is_test: bool = False) -> tuple[Value, Value]:
    """Zero each element with probability `ratio` and scale up the rest, unless `is_test`; and the mask."""
    if not 0 <= ratio < 1:
        raise ModelError(f"The dropout ratio is {ratio}. It must be at least 0 and below 1.")
    if is_test or ratio == 0:
        return x, ops.full(x.shape, True, np.bool_)
    kept = ops.random_uniform(x.shape) >= ratio
    return ops.where(kept, x * (1 / (1 - ratio)), 0), kept
