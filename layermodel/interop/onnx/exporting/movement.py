"""ONNX forms of the primitives that make, move or pool elements."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layermodel.graph import Node, Size, Value
from layermodel.interop.onnx.exporting.arithmetic import computed_in, reduction
from layermodel.interop.onnx.exporting.builder import Builder, Tensor


def _constant(b: Builder, node: Node) -> Tensor:
    return b.constant(node.attrs["value"], name=node.outputs[0].name)


def _split(b: Builder, node: Node, x: Tensor) -> Sequence[Tensor]:
    parts = node.attrs["parts"]
    return b.outputs("Split", len(parts), x, b.sizes(parts), axis=node.attrs["axis"])


def _checked_ids(b: Builder, ids: Tensor, source: Value, size: Size) -> Tensor:
    """ONNX counts negative ids from the end, so they are moved to where onnxruntime refuses them."""
    ids = b.cast(ids, source.dtype, np.int64)
    if source.known is not None and source.known.dtype != object and (source.known >= 0).all():
        return ids
    beyond = b("Sub", ids, b("Squeeze", b.sizes([size])))
    return b("Where", b("Less", ids, b.constant(0, np.int64)), beyond, ids)


def _gather(b: Builder, node: Node, x: Tensor, ids: Tensor) -> Tensor:
    axis = node.attrs["axis"]
    return b("Gather", x, _checked_ids(b, ids, node.inputs[1], node.inputs[0].shape[axis]), axis=axis)


def _scatter_add(b: Builder, node: Node, x: Tensor, ids: Tensor) -> Tensor:
    """Not ScatterND, whose additions race in onnxruntime where ids repeat."""
    source, axis = node.inputs[0], node.attrs["axis"]
    wide = computed_in(source.dtype)
    ids = _checked_ids(b, ids, node.inputs[1], node.attrs["size"])
    along_axis = b.reshape(ids, [size if i == axis else 1 for i, size in enumerate(source.shape)])
    zeros = b("Expand", b.constant(0, wide), b.sizes(node.outputs[0].shape))
    positions = b("Expand", along_axis, b.sizes(source.shape))
    sums = b("ScatterElements", zeros, positions, b.cast(x, source.dtype, wide), axis=axis, reduction="add")
    return b.cast(sums, wide, source.dtype)


def _set_rows(b: Builder, node: Node, table: Tensor, ids: Tensor, rows: Tensor) -> Tensor:
    ids = _checked_ids(b, ids, node.inputs[1], node.inputs[0].shape[0])
    return b("ScatterND", table, b("Unsqueeze", ids, [1]), rows)


def _unique(b: Builder, node: Node, x: Tensor) -> Sequence[Tensor]:
    dtype = node.inputs[0].dtype
    wide = np.dtype(np.int64) if dtype.kind in "iub" else computed_in(dtype)
    values, _, inverse = b.outputs("Unique", 3, b.cast(x, dtype, wide), sorted=0)
    return b.cast(values, wide, dtype), inverse


def _checked_lengths(b: Builder, lengths: Tensor, source: Value, total: Size | None) -> Tensor:
    lengths = b.cast(lengths, source.dtype, np.int64)
    valid = b("GreaterOrEqual", lengths, [0])
    if total is not None:
        valid = b("Concat", valid, b("Equal", b("ReduceSum", lengths), b.sizes([total])), axis=0)
    b.require(valid, "lengths must be 0 or more, and add up to the number of values")
    # The lengths are used only once they have passed, so that bad ones allocate nothing.
    return b("Add", lengths, b.checks[-1])


def _segment_reduce(b: Builder, node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    """Pads every list to the longest with a neutral item, which is ten times as fast as scattering."""
    source, kind = node.inputs[0], node.attrs["kind"]
    wide, total = computed_in(source.dtype), source.shape[0]
    lengths = _checked_lengths(b, lengths, node.inputs[1], total)
    steps = b.count_up_to(b("ReduceMax", b("Concat", lengths, [1], axis=0)))
    starts = b("Unsqueeze", b("CumSum", lengths, b.constant(0, np.int64), exclusive=1), [1])
    is_item = b("Less", steps, b("Unsqueeze", lengths, [1]))
    positions = b("Where", is_item, b("Add", starts, steps), b.sizes([total]))
    neutral = 0 if kind == "sum" else -np.inf if wide.kind == "f" else np.iinfo(wide).min
    padding = b("Expand", b.constant(neutral, wide), b.sizes([1, *source.shape[1:]]))
    items = b("Concat", b.cast(x, source.dtype, wide), padding, axis=0)
    pooled = reduction(b, wide, b("Gather", items, positions), kind=kind, axes=(1,))
    if kind != "sum":
        filled = b.reshape(b("Greater", lengths, [0]), [node.outputs[0].shape[0], *[1] * (source.ndim - 1)])
        pooled = b("Where", filled, pooled, b.constant(0, wide))
    return b.cast(pooled, wide, source.dtype)


def _repeat(b: Builder, node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    """An item's row is the number of rows that end at or before it."""
    lengths = _checked_lengths(b, lengths, node.inputs[1], node.attrs["total"])
    axis = b.constant(0, np.int64)
    ends = b("CumSum", lengths, axis)
    zeros = b("Expand", [0], b("Add", b("ReduceSum", lengths), [1]))
    rows_ending = b("ScatterElements", zeros, ends, b("Expand", [1], b("Shape", ends)), reduction="add")
    return b("Gather", x, b("Slice", b("CumSum", rows_ending, axis), [0], [-1]))


def _broadcast(b: Builder, node: Node, x: Tensor) -> Tensor:
    return b("Expand", x, b.sizes(node.attrs["shape"]))


RULES: dict[str, Callable[..., Any]] = {
    "Broadcast": _broadcast,
    "Concat": lambda b, node, *parts: b("Concat", *parts, axis=node.attrs["axis"]),
    "Constant": _constant,
    "Gather": _gather,
    "Iota": lambda b, node: b.count_up_to(b.sizes([node.attrs["size"]])),
    "NonZero": lambda b, node, mask: b("Squeeze", b("NonZero", mask), [0]),
    "Repeat": _repeat,
    "Reshape": lambda b, node, x: b.reshape(x, node.attrs["shape"]),
    "ScatterAdd": _scatter_add,
    "SegmentReduce": _segment_reduce,
    "SetRows": _set_rows,
    "Sizes": lambda b, node: b.sizes(node.attrs["items"]),
    "Split": _split,
    "Transpose": lambda b, node, x: b("Transpose", x, perm=list(node.attrs["axes"])),
    "Unique": _unique,
}
