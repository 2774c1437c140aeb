"""Operators that make or move elements without looking at them."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Array, Size, sizes
from layermodel.graph.bounds import not_below_zero
from layermodel.graph.types import broadcast_shapes
from layermodel.ops import Value, operator
from layermodel.ops.data_types import dtype_for_core_type
from layermodel.ops.operands import scalar, widened
from layermodel.ops.operators.onnx.common import allow_stretching
from layermodel.ops.operators.onnx.functions import ceil
from layermodel.ops.size_values import integers_in, original, shape_in, sized_at_run_time, sizes_in

BlockOrder = Literal["DCR", "CRD"]  # whether a block's cells or the channels vary slowest


@operator(no_gradient=True)
def OnnxShape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    """The sizes of the axes from `start` up to `end`, as int64."""
    return ops.size_vector(x.shape[start:end])


@operator(no_gradient="shape")
def OnnxReshape(x: Value, shape: Value, *, allowzero: bool = False) -> Value:
    """x in another shape, where -1 is worked out and 0 keeps a size unless `allowzero`."""
    shape = original(shape)
    if shape.op is ops.add and shape.known is None:
        # Adding a zero to x's own shape is how a file makes an output depend on a check.
        own, zero = shape.inputs
        if own.known is not None and zero.ndim == 0 and sizes_in(own) == x.shape:
            ops.require(ops.equal(zero, 0), zero, "The new shape must have as many elements as the old.")
            return x
    wanted = enumerate(sizes_in(shape))
    return ops.reshape(x, [x.shape[i] if n == 0 and not allowzero and i < x.ndim else n for i, n in wanted])


@operator(no_gradient="axes")
def OnnxSqueeze(x: Value, axes: Value | None = None) -> Value:
    """Drop the given axes, by default all of size 1."""
    if axes is not None:
        return ops.squeeze(x, *integers_in(axes))
    return ops.squeeze(x, *(axis for axis, size in enumerate(x.shape) if int(size) == 1))


@operator(no_gradient="axes")
def OnnxUnsqueeze(x: Value, axes: Value) -> Value:
    """Insert sizes of 1 at the given axes of the result."""
    return ops.expand_dims(x, *integers_in(axes))


@operator(no_gradient="shape")
def OnnxExpand(x: Value, shape: Value) -> Value:
    """x broadcast against a shape."""
    wanted = shape_in(shape)
    allow_stretching(x.shape, wanted)
    return ops.broadcast_to(x, broadcast_shapes(x.shape, wanted))


@operator(no_gradient=True)
def OnnxConstantOfShape(shape: Value, *, value: Array = None) -> Value:
    """A shape filled with one value, by default a float32 zero."""
    element = np.zeros((), np.float32) if value is None else value
    return ops.broadcast_to(scalar(ops.constant(element)), shape_in(shape))


def tile(x: Value, repeats: Sequence[Size]) -> Value:
    if len(repeats) != x.ndim:
        raise DataError(f"{x.type} needs one number of repeats for each axis, not {list(repeats)}.")
    for axis, count in enumerate(repeats):
        if count != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            copies = ops.broadcast_to(ops.expand_dims(x, axis), (*before, count, size, *after))
            x = ops.reshape(copies, (*before, count * size, *after))
    return x


@operator(no_gradient="repeats")
def OnnxTile(x: Value, repeats: Value) -> Value:
    """x repeated along each axis."""
    return tile(x, shape_in(repeats))


@operator()
def OnnxConcat(x: Value, *others: Value, axis: int) -> Value:
    """The inputs joined on an axis."""
    return ops.concat([x, *others], axis)


@operator(no_gradient="split")
def OnnxSplit(x: Value, split: Value | None = None, *, num_outputs: int, axis: int = 0) -> Sequence[Value]:
    """Parts of the given sizes, or equal ones of which the last may be smaller."""
    if split is not None:
        return ops.split(x, sizes_in(split), axis)
    whole = x.shape[ops.normal_axis(axis, x.ndim)]
    part = (whole + num_outputs - 1) // num_outputs
    return ops.split(x, [*[part] * (num_outputs - 1), whole - part * (num_outputs - 1)], axis)


@operator(no_gradient=True)
def OnnxRange(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """From `start` up to `limit` in steps of `delta`."""
    dtype = start.dtype
    start, limit, delta = (widened(scalar(x)) for x in (start, limit, delta))
    ops.require(~ops.equal(delta, 0), delta, "A range needs a step other than 0.")
    if dtype.kind == "f":
        count = sized_at_run_time(ops.cast(ops.relu(ceil((limit - start) / delta)), np.int64))
    elif (span := limit - start).known is not None and delta.known is not None and delta.known:
        (length,), (step,) = sizes_in(span if delta.known > 0 else -span), integers_in(abs(delta))
        count = not_below_zero((length + step - 1) // step)
    else:
        count = sized_at_run_time(ops.relu((span + delta - ops.sign(delta)) / delta))
    return ops.cast(ops.cast(ops.arange(count), start.dtype) * delta + start, dtype)


@operator(no_gradient=True)
def OnnxEyeLike(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    """A matrix like x with ones on diagonal k."""
    return ops.cast(ops.equal(_diagonals(x), k), x.dtype if dtype is None else dtype_for_core_type(dtype))


@operator(no_gradient="k")
def OnnxTrilu(x: Value, k: Value | None = None, *, upper: bool = True) -> Value:
    """The upper or lower triangles from diagonal k on, and zeros elsewhere."""
    first = 0 if k is None else scalar(k)
    return ops.where(_diagonals(x) >= first if upper else _diagonals(x) <= first, x, 0)


def _diagonals(x: Value) -> Value:
    if x.ndim < 2:
        raise DataError(f"{x.type} has no diagonals. It needs two axes or more.")
    return ops.arange(x.shape[-1]) - ops.expand_dims(ops.arange(x.shape[-2]), 1)


@operator()
def OnnxDepthToSpace(x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    """Spread the channels of NCHW images over square blocks."""
    _expect_blocks(x, blocksize)
    (batch, channels, height, width), block = x.shape, (blocksize, blocksize)
    depth = channels // math.prod(block)
    parts, order = ((*block, depth), (3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, *block), (1, 4, 2, 5, 3))
    cells = ops.transpose(ops.reshape(x, (batch, *parts, height, width)), (0, *order))
    return ops.reshape(cells, (batch, depth, height * blocksize, width * blocksize))


@operator()
def OnnxSpaceToDepth(x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    """Gather square blocks of NCHW images into channels."""
    _expect_blocks(x, blocksize)
    batch, channels, height, width = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    cells = ops.reshape(x, (batch, channels, height, blocksize, width, blocksize))
    cells = ops.transpose(cells, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return ops.reshape(cells, (batch, sizes.count(cells.shape[1:4]), height, width))


def _expect_blocks(x: Value, size: int) -> None:
    if x.ndim != 4 or size < 1:
        raise DataError(f"Blocks need images of four axes and a size from 1 up, not {x.type} and {size}.")
