"""Operators that make new tensors.

The shape is the argument `shape`, or that of the input `like`, or what `like` holds if `input_as_shape`
is set. `extra_shape` is appended to it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from layermodel import ops
from layermodel.errors import ModelError
from layermodel.graph import Array, Shape, sizes
from layermodel.graph.dataflow import Operand
from layermodel.graph.types import STRING
from layermodel.ops import Value, operator
from layermodel.ops.data_types import DataType, dtype_for_core_type
from layermodel.ops.operands import expect_ordered
from layermodel.ops.size_values import sizes_in

Dims = Sequence[int]


def _shape(like: Value | None, shape: Dims, input_as_shape: bool, extra_shape: Dims) -> Shape:
    given = shape if like is None else sizes_in(like) if input_as_shape else like.shape
    result = (*given, *extra_shape)
    if any((sizes.hint(size) or 0) < 0 for size in result):
        raise ModelError(f"The shape {list(result)} has a negative size. Sizes are 0 or more.")
    return result


def _bounds(low: Value | None, high: Value | None, min: float, max: float) -> tuple[Operand, Operand]:
    if low is not None and high is not None:
        return ops.reshape(low, ()), ops.reshape(high, ())
    if low is not None:
        raise ModelError("The lower bound is an input, but the upper one is not. Pass both or neither.")
    expect_ordered(min, max)
    return min, max


@operator()
def TensorFill(*, value: Array, shape: Dims | None = None) -> Value:
    """A given tensor of any element type and shape, stored exactly."""
    if shape is not None and list(shape) != list(value.shape):
        raise ModelError(
            f"The given tensor has the shape {list(value.shape)}, where {list(shape)} is needed."
        )
    return ops.constant(value)


@operator(no_gradient=True)
def ConstantFill(
    like: Value | None = None,
    element: Value | None = None,
    *,
    value: Any = 0.0,
    dtype: int | None = None,
    shape: Dims = (),
    input_as_shape: bool = False,
    extra_shape: Dims = (),
) -> Value:
    """Every element is `value`, or the input `element`. An integer gives int64 unless `dtype` says else."""
    full_shape = _shape(like, shape, input_as_shape, extra_shape)
    if element is not None:
        return ops.broadcast_to(ops.reshape(element, ()), full_shape)
    if dtype is None:
        inferred = {int: DataType.INT64, str: DataType.STRING}
        dtype = inferred.get(type(value), DataType.FLOAT)
    if dtype == DataType.STRING and not value:
        value = ""
    return ops.broadcast_to(ops.as_value(value, dtype_for_core_type(dtype)), full_shape)


def _given_tensor_fill(name: str, default_dtype: DTypeLike) -> None:
    @operator(name, no_gradient=True)
    def fill(
        like: Value | None = None,
        *,
        values: Any = (),
        dtype: int | None = None,
        shape: Dims | None = None,
        input_as_shape: bool = False,
        extra_shape: Dims = (),
    ) -> Value:
        """The `values`, row by row."""
        array = np.asarray(values, default_dtype if dtype is None else dtype_for_core_type(dtype))
        whole = array.shape if array.size != 1 else ()
        full_shape = _shape(like, whole if shape is None else shape, input_as_shape, extra_shape)
        if array.size != int(sizes.count(full_shape)):
            raise ModelError(f"{array.size} values do not fill the shape {list(full_shape)}.")
        return ops.constant(array.reshape([int(size) for size in full_shape]))


_given_tensor_fill("GivenTensorFill", np.float32)
_given_tensor_fill("GivenTensorDoubleFill", np.float64)
_given_tensor_fill("GivenTensorInt16Fill", np.int16)
_given_tensor_fill("GivenTensorIntFill", np.int32)
_given_tensor_fill("GivenTensorInt64Fill", np.int64)
_given_tensor_fill("GivenTensorBoolFill", np.bool_)
_given_tensor_fill("GivenTensorStringFill", STRING)


@operator()
def GivenTensorByteStringToUInt8Fill(*, values: Sequence[str], shape: Dims) -> Value:
    """The bytes of one string, as uint8."""
    data = "".join(values).encode(errors="surrogateescape")
    return ops.reshape(ops.constant(np.frombuffer(data, np.uint8)), shape)


@operator(no_gradient=True)
def UniformFill(
    like: Value | None = None,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = 0.0,
    max: float = 1.0,
    shape: Dims = (),
    input_as_shape: bool = False,
    extra_shape: Dims = (),
) -> Value:
    """Uniform float32 between `min` and `max`, which may also be given as inputs."""
    full_shape = _shape(like, shape, input_as_shape, extra_shape)
    start, stop = _bounds(low, high, min, max)
    if isinstance(start, Value):
        return ops.cast(ops.random_uniform(full_shape), start.dtype) * (-start + stop) + start
    return ops.random_uniform(full_shape, min, max)


@operator(no_gradient=True)
def UniformIntFill(
    like: Value | None = None,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: int = 0,
    max: int = 1,
    shape: Dims = (),
    input_as_shape: bool = False,
    extra_shape: Dims = (),
) -> Value:
    """Uniform int32 from `min` to `max`, both included. They may also be given as inputs."""
    start, stop = (ops.cast(ops.as_value(x, np.int32), np.int64) for x in _bounds(low, high, min, max))
    full_shape = _shape(like, shape, input_as_shape, extra_shape)
    nothing_drawn = ops.equal(ops.as_value(sizes.count(full_shape), np.int64), 0)
    ops.require(
        (start <= stop) | nothing_drawn, start, "The lower bound must be no larger than the upper one."
    )
    draws = ops.random_integers(full_shape, stop - start + 1)
    return ops.cast(draws + start, np.int32)


@operator(no_gradient=True)
def UniqueUniformFill(
    like: Value | None = None,
    avoid: Value | None = None,
    *,
    min: int,
    max: int,
    dtype: int = DataType.INT32,
    shape: Dims = (),
    input_as_shape: bool = False,
    extra_shape: Dims = (),
) -> Value:
    """Distinct integers from `min` to `max`, both included, none of which is in `avoid`."""
    expect_ordered(min, max)
    for bound in (min, max):
        ops.as_value(bound, dtype_for_core_type(dtype))  # refuses a bound that the type cannot hold
    full_shape, choices = _shape(like, shape, input_as_shape, extra_shape), max - min + 1
    taken = ops.full([0], 0, np.int64) if avoid is None else ops.cast(ops.reshape(avoid, [-1]), np.int64)
    wanted = sizes.count(full_shape)
    # Drawing with replacement and dropping repeats costs nothing the size of the range. The run of
    # consecutive numbers at the end is reached only when nearly all of the range is asked for.
    draws = ops.random_integers([4 * (wanted + taken.size) + 32], choices)
    reserve = (ops.random_integers([1], choices) + ops.arange(wanted + taken.size)) % choices
    distinct, places = ops.unique(ops.concat([taken, draws + min, reserve + min], 0))
    skipped = ops.maximum(ops.reduce_max(ops.slice_axis(places, 0, 0, taken.size)), -1) + 1
    count = ops.as_value(wanted, np.int64)
    ops.require(
        skipped + count <= distinct.shape[0],
        count,
        f"There are not that many unused integers from {min} to {max}. Ask for fewer, or widen the range.",
    )
    chosen = ops.reshape(ops.gather(distinct, ops.arange(wanted) + skipped), full_shape)
    return ops.cast(chosen, dtype_for_core_type(dtype))


@operator(no_gradient=True)
def GaussianFill(
    like: Value | None = None,
    *,
    mean: float = 0.0,
    std: float = 1.0,
    shape: Dims = (),
    input_as_shape: bool = False,
    extra_shape: Dims = (),
) -> Value:
    """Normal float32."""
    if std < 0:
        raise ModelError(f"std is {std}. A standard deviation is 0 or more.")
    return ops.random_normal(_shape(like, shape, input_as_shape, extra_shape), mean, std)


def _fan(shape: Shape, axis: int) -> int:
    """The number of elements for each position of one axis."""
    axis = ops.normal_axis(axis, len(shape))
    return int(sizes.count((*shape[:axis], *shape[axis + 1 :]))) or 1


@operator(no_gradient=True)
def XavierFill(
    like: Value | None = None, *, shape: Dims = (), input_as_shape: bool = False, extra_shape: Dims = ()
) -> Value:
    """Uniform float32 with variance shape[0] / size."""
    full_shape = _shape(like, shape, input_as_shape, extra_shape)
    bound = math.sqrt(3 / _fan(full_shape, 0))
    return ops.random_uniform(full_shape, -bound, bound)


@operator(no_gradient=True)
def MSRAFill(
    like: Value | None = None, *, shape: Dims = (), input_as_shape: bool = False, extra_shape: Dims = ()
) -> Value:
    """Normal float32 with variance 2 shape[1] / size."""
    full_shape = _shape(like, shape, input_as_shape, extra_shape)
    return ops.random_normal(full_shape, 0, math.sqrt(2 / _fan(full_shape, 1)))
