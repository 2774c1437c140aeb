"""TensorFlow's operators that move elements, where ONNX has none of the same meaning."""

from collections.abc import Sequence

import numpy as np

from layermodel import ops
from layermodel.errors import DataError
from layermodel.graph import Size, sizes
from layermodel.ops import Value, operator
from layermodel.ops.operands import from_start
from layermodel.ops.operators.onnx.indexing import OnnxGatherND
from layermodel.ops.operators.onnx.slicing import BEYOND, pad_axis, strided_slice
from layermodel.ops.size_values import (
    elements,
    integers_in,
    is_settled,
    new_size,
    sized_at_run_time,
    sizes_in,
)


@operator(no_gradient="condition")
def TfChecked(x: Value, condition: Value, *, problem: str) -> Value:
    """x, if the condition holds for each of its elements."""
    ops.require(condition, x, problem)
    return x


@operator(no_gradient="shape")
def TfReshape(x: Value, shape: Value) -> Value:
    """x in another shape, where -1 is worked out. The shape may be computed from the data."""
    entries, problem = elements(shape), "The new shape must have as many elements as the old."
    unknown = [] if shape.node is None else [entry for entry in entries if not is_settled(entry)]
    wanted = [-1 if entry in unknown else sizes_in(entry)[0] for entry in entries]
    if wanted.count(-1) > 1 or 0 in wanted:
        wanted = [sized_at_run_time(entry) if entry in unknown else n for entry, n in zip(entries, wanted)]
        unknown = []
    rest = sizes.count(size for size in wanted if size != -1)
    free = x.size // (sizes.maximum(rest, 1) if sizes.hint(rest) in (0, None) else rest)
    if -1 in wanted and sizes.hint(free) is None and not sizes.lone_symbol(free):
        free = new_size(ops.size_vector((free,)))  # unlike a formula, that can be tied to the batch size
    for entry in unknown:  # a lone one follows from the others, and need only be checked
        ops.require(ops.equal(entry, free) | ops.equal(entry, -1), entry, problem)
    wanted = [free if size == -1 else size for size in wanted]
    if sizes.hint(sizes.count(wanted) - x.size) is not None:
        return ops.reshape(x, wanted)
    # That the two counts agree shows only once the net runs, and a gather need not know it before.
    total = ops.as_value(sizes.count(wanted), np.int64)
    ops.require(ops.equal(total, x.size), total, problem)
    return ops.reshape(ops.gather(ops.reshape(x, [x.size]), ops.arange(sizes.count(wanted))), wanted)


@operator(no_gradient="axes")
def TfTranspose(x: Value, axes: Value) -> Value:
    """Permute the axes."""
    return ops.transpose(x, integers_in(axes))


@operator(no_gradient=("begin", "size"))
def TfSlice(x: Value, begin: Value, size: Value) -> Value:
    """On each axis, `size` positions from `begin` on; -1 takes all the rest."""
    if not begin.size == size.size == x.ndim:
        raise DataError(f"A slice of {x.type} needs a start and a size for each axis.")
    for axis, (start, count) in enumerate(zip(elements(begin), elements(size))):
        whole, stop = x.shape[axis], start + count
        wanted = None if count.known is None else sizes_in(count)[0]
        if wanted is None:
            stop = ops.where(count < 0, whole, stop)
        elif wanted == -1:
            stop = ops.as_value(whole, stop.dtype)
        if wanted != -1:
            # In this form the check of a whole axis is settled while tracing.
            fits = start <= 0 if wanted == whole else stop <= whole
            ops.require(fits, stop, f"A slice must end within axis {axis}.")
        ops.require(start >= 0, start, "A slice cannot start before 0.")
        x = strided_slice(x, axis, start, stop)
    return x


@operator(no_gradient=("begin", "end", "strides"))
def TfStridedSlice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """Python's indexing. Bit i of a mask marks entry i as open-ended, `...`, None or one index."""
    steps = integers_in(strides)
    if not begin.size == end.size == len(steps) or ellipsis_mask.bit_count() > 1:
        raise DataError("A slice needs a start, an end and a step for each entry, and at most one ellipsis.")
    takes_axis = [not (ellipsis_mask | new_axis_mask) >> i & 1 for i in range(len(steps))]
    if sum(takes_axis) > x.ndim:
        raise DataError(f"A slice of {sum(takes_axis)} axes does not fit {x.type}.")
    axis = 0
    for i, (start, stop, step) in enumerate(zip(elements(begin), elements(end), steps)):
        if ellipsis_mask >> i & 1:
            axis = x.ndim - sum(takes_axis[i:])
        elif new_axis_mask >> i & 1:
            x, axis = ops.expand_dims(x, axis), axis + 1
        elif shrink_axis_mask >> i & 1:
            x = _element(x, axis, start)
        else:
            far = BEYOND if step > 0 else -BEYOND
            x = strided_slice(
                x, axis, -far if begin_mask >> i & 1 else start, far if end_mask >> i & 1 else stop, step
            )
            axis += 1
    return x


def _element(x: Value, axis: int, index: Value) -> Value:
    size, position = x.shape[axis], None if index.known is None else sizes_in(index)[0]
    if isinstance(size, int) and isinstance(position, int) and -size <= position < size:
        return ops.squeeze(ops.slice_axis(x, axis, position % size, position % size + 1), axis)
    return ops.gather(x, from_start(index, size), axis)


@operator(no_gradient="part_sizes")
def TfSplitV(x: Value, part_sizes: Value, *, axis: int) -> Sequence[Value]:
    """Parts of the given sizes, of which one may be -1 and then takes the rest."""
    parts = sizes_in(part_sizes)
    rest = x.shape[ops.normal_axis(axis, x.ndim)] - sum(part for part in parts if part != -1)
    return ops.split(x, [rest if part == -1 else part for part in parts], axis)


@operator(no_gradient="ids")
def TfBatchGather(x: Value, ids: Value, *, axis: int, batch_dims: int) -> Value:
    """A gather on `axis`, with ids of their own for each position on the first `batch_dims` axes."""
    axis, batch = ops.normal_axis(axis, x.ndim), batch_dims + ids.ndim * (batch_dims < 0)
    if not 0 <= batch <= min(axis, ids.ndim):
        raise DataError(f"{batch_dims} batch axes do not fit the ids {ids.type} and axis {axis} of {x.type}.")
    ops.require(ids >= 0, ids, "Ids start at 0.")
    found = OnnxGatherND(ops.move_axis(x, axis, batch), ops.expand_dims(ids, -1), batch_dims=batch)
    passed = ids.ndim + axis - batch
    order = (*range(batch), *range(ids.ndim, passed), *range(batch, ids.ndim), *range(passed, found.ndim))
    return ops.transpose(found, order)


def _blocks(x: Value, block_shape: Value, margins: Value) -> tuple[list[int], list[tuple[Size, Size]]]:
    block, amounts = integers_in(block_shape), sizes_in(margins)
    if min(block, default=1) < 1 or len(block) >= x.ndim or len(amounts) != 2 * len(block):
        raise DataError(f"The blocks {block} and the margins {list(amounts)} do not fit {x.type}.")
    return block, list(zip(amounts[::2], amounts[1::2]))


@operator(no_gradient=("block_shape", "paddings"))
def TfSpaceToBatchND(x: Value, block_shape: Value, paddings: Value) -> Value:
    """Pad the axes after the first, cut them into blocks, and make a batch of each cell of a block."""
    block, pads = _blocks(x, block_shape, paddings)
    for axis, (before, after) in enumerate(pads, 1):
        x = pad_axis(x, axis, before, after, "constant")
    rank, rest = len(block), x.shape[1 + len(block) :]
    grid = [int(size) // step for size, step in zip(x.shape[1:], block)]
    cells = ops.reshape(x, (x.shape[0], *(n for pair in zip(grid, block) for n in pair), *rest))
    order = (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), *range(2 * rank + 1, cells.ndim))
    return ops.reshape(ops.transpose(cells, order), (x.shape[0] * sizes.count(block), *grid, *rest))


@operator(no_gradient=("block_shape", "crops"))
def TfBatchToSpaceND(x: Value, block_shape: Value, crops: Value) -> Value:
    """The inverse of `TfSpaceToBatchND`."""
    block, margins = _blocks(x, block_shape, crops)
    rank, batch = len(block), x.shape[0] // sizes.count(block)
    cells = ops.reshape(x, (*block, batch, *x.shape[1:]))
    order = (rank, *(n for i in range(rank) for n in (rank + 1 + i, i)), *range(2 * rank + 1, cells.ndim))
    spatial = [size * step for size, step in zip(x.shape[1:], block)]
    x = ops.reshape(ops.transpose(cells, order), (batch, *spatial, *x.shape[1 + rank :]))
    for axis, (before, after) in enumerate(margins, 1):
        x = ops.slice_axis(x, axis, before, x.shape[axis] - after)
    return x
