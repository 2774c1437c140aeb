"""Operators that combine or order the elements along axes."""

from collections.abc import Callable, Sequence

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import sizes
from layermodel.ops import Value, operator
from layermodel.ops.operands import along, as_matrix, widened
from layermodel.ops.operators.normalization import log_softmax, softmax
from layermodel.ops.operators.onnx.slicing import pad_axis
from layermodel.ops.operators.reductions import argsort_falling
from layermodel.ops.size_values import from_sizes, holds_sizes, integers_in, sizes_in

Reduce = Callable[[Value, Sequence[int]], Value]


def _in_floats(function: Callable[[Value], Value], x: Value) -> Value:
    return function(x) if x.dtype.kind == "f" else ops.cast(function(ops.cast(x, np.float64)), x.dtype)


def _extreme(kind: str) -> Reduce:
    def reduce(x: Value, axes: Sequence[int]) -> Value:
        if x.dtype != np.bool_:
            return ops.reduce(x, kind, axes)
        return ops.reduce(ops.cast(x, np.int32), kind, axes) > 0

    return reduce


def _product(x: Value, axes: Sequence[int]) -> Value:
    if holds_sizes(x) and x.ndim == len(axes) == 1:
        return from_sizes(sizes.count(sizes_in(x)), x.dtype)
    return ops.reduce(x, "prod", axes)


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    def of_floats(x: Value) -> Value:
        peak = ops.stop_gradient(ops.reduce_max(x, axes, keepdims=True))
        peak = ops.where(ops.is_finite(peak), peak, 0)
        return ops.log(ops.reduce_sum(ops.exp(x - peak), axes)) + ops.squeeze(peak, *axes)

    return _in_floats(of_floats, x)


def _reduction(name: str, reduce: Reduce, what: str) -> None:
    def expansion(
        x: Value, axes: Value | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Value:
        chosen = sorted(
            {ops.normal_axis(axis, x.ndim) for axis in ([] if axes is None else integers_in(axes))}
        )
        chosen = chosen if chosen or noop_with_empty_axes else list(range(x.ndim))
        result = ops.cast(reduce(widened(x), chosen), x.dtype)
        return ops.expand_dims(result, *chosen) if keepdims else result

    expansion.__doc__ = f"The {what} over `axes`, by default all."
    operator(f"OnnxReduce{name}", no_gradient="axes")(expansion)


_reduction("Sum", ops.reduce_sum, "sum")
_reduction("Mean", ops.reduce_mean, "mean")
_reduction("Max", _extreme("max"), "maximum")
_reduction("Min", _extreme("min"), "minimum")
_reduction("Prod", _product, "product")
_reduction("L1", lambda x, axes: ops.reduce_sum(abs(x), axes), "sum of absolute values")
_reduction("L2", lambda x, axes: _in_floats(ops.sqrt, ops.reduce_sum(x * x, axes)), "Euclidean norm")
_reduction("SumSquare", lambda x, axes: ops.reduce_sum(x * x, axes), "sum of squares")
_reduction("LogSum", lambda x, axes: _in_floats(ops.log, ops.reduce_sum(x, axes)), "log of the sum")
_reduction("LogSumExp", _log_sum_exp, "log of the summed exponentials")


def position_of(kind: str, x: Value, axis: int, last: bool = False) -> Value:
    """Where the "max" or "min" is along an axis, which is kept. NaN counts as both."""
    found = ops.equal(x, ops.reduce(x, kind, axis, keepdims=True)) | ops.is_nan(x)
    positions = along(ops.arange(x.shape[axis]), axis, x.ndim)
    candidates = ops.where(found, positions, -1 if last else x.shape[axis])
    return ops.reduce(candidates, "max" if last else "min", axis, keepdims=True)


def _arg_reduction(kind: str) -> None:
    def expansion(
        x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Value:
        position = position_of(kind, x, axis, select_last_index)
        return position if keepdims else ops.squeeze(position, axis)

    expansion.__doc__ = f"The int64 position of the first or last {kind}imum along an axis."
    operator(f"OnnxArg{kind.title()}", no_gradient=True)(expansion)


_arg_reduction("max")
_arg_reduction("min")


@operator(no_gradient="k")
def OnnxTopK(
    x: Value, k: Value, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    """The k largest or smallest along an axis, always sorted, and their int64 positions."""
    rows, (count,) = ops.move_axis(x, axis, -1), sizes_in(ops.reshape(k, ()))
    if min(sizes.hint(count) or 0, sizes.hint(rows.shape[-1] - count) or 0) < 0:
        raise DataError(f"k is {count}. It must be from 0 to the size of axis {axis} of {x.type}.")
    positions = ops.slice_axis(argsort_falling(rows) if largest else ops.argsort(rows), -1, 0, count)
    return ops.move_axis(ops.take_along_last(rows, positions), -1, axis), ops.move_axis(positions, -1, axis)


@operator(no_gradient="axis")
def OnnxCumSum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    """Running totals along an axis. With `exclusive`, an element is not part of its own."""
    chosen = ops.normal_axis(integers_in(ops.reshape(axis, ()))[0], x.ndim)
    totals = ops.cumsum(ops.flip(x, chosen) if reverse else x, chosen)
    if exclusive:
        totals = ops.slice_axis(pad_axis(totals, chosen, 1, 0, "constant"), chosen, 0, x.shape[chosen])
    return ops.flip(totals, chosen) if reverse else totals


def _hardmax(x: Value, axes: Sequence[int]) -> Value:
    positions = along(ops.arange(x.shape[axes[0]]), axes[0], x.ndim)
    return ops.cast(ops.equal(positions, position_of("max", x, axes[0])), x.dtype)


def _over_one_axis(name: str, function: Reduce, what: str, no_gradient: bool = False) -> None:
    def expansion(x: Value, *, axis: int | None = None, opset: int = 13) -> Value:
        axis = ops.normal_axis((-1 if opset >= 13 else 1) if axis is None else axis, x.ndim)
        if opset >= 13 or axis == x.ndim - 1:
            return ops.cast(function(widened(x), [axis]), x.dtype)
        return ops.reshape(expansion(as_matrix(x, axis)), x.shape)

    expansion.__doc__ = f"{what} along an axis. Before opset 13, along all axes from that one on."
    operator(f"Onnx{name}", no_gradient=no_gradient)(expansion)


_over_one_axis("Softmax", softmax, "exp(x) over its sum")
_over_one_axis("LogSoftmax", log_softmax, "The logarithm of the softmax")
_over_one_axis("Hardmax", _hardmax, "1 at the first maximum and 0 elsewhere,", no_gradient=True)
