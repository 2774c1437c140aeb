"""The primitives that native kernels work in, and the rewrites that lead to them.

Ragged data gets offsets in place of lengths. Summing a sparse gradient's duplicates becomes a pooled
lookup over positions grouped by id, so one kernel serves both directions.
"""

import math
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.compiler import simplify
from layermodel.errors import DataError
from layermodel.graph import Array, Node, Primitive, RuleSet, Shape, Size, Type, Value, sizes
from layermodel.graph.types import broadcast_shapes
from layermodel.ops.primitives import libraries, random
from layermodel.ops.primitives.base import Namespace
from layermodel.ops.primitives.effects import REQUIRE, REQUIRE_FINITE
from layermodel.ops.primitives.elementwise import CAST, Elementwise
from layermodel.ops.primitives.indexing import GATHER, SCATTER_ADD, UNIQUE
from layermodel.ops.primitives.reductions import ARGSORT, MATMUL
from layermodel.ops.primitives.segments import REPEAT, SEGMENT_REDUCE, check_lengths
from layermodel.ops.primitives.shapes import CONCAT, RESHAPE, SPLIT, TRANSPOSE
from layermodel.ops.primitives.sources import SIZES

POSITION = np.dtype(np.int32)  # of items within one batch
_PARTS_OF_A_SLICE = 3  # of which the first and the last are never used
_LONGEST_ACTIVATION = 6


class Offsets(Primitive):
    """Where each row's items start, and the total last. Checks the lengths."""

    @staticmethod
    def infer(lengths: Type, *, total: Size) -> Type:
        return Type(POSITION, [lengths.shape[0] + 1])

    @staticmethod
    def compute(xp: Namespace, lengths: Array, *, total: int) -> Array:
        check_lengths(xp, lengths, total, 0)
        return np.cumulative_sum(lengths, dtype=POSITION, include_initial=True)


class ItemRows(Primitive):
    """The row that each item belongs to."""

    @staticmethod
    def infer(offsets: Type, *, total: Size) -> Type:
        return Type(POSITION, [total])

    @staticmethod
    def compute(xp: Namespace, offsets: Array, *, total: int) -> Array:
        return np.repeat(np.arange(len(offsets) - 1, dtype=POSITION), np.diff(offsets))


class Pool(Primitive):
    """Reduce the items between each of the first `rows` offsets and the next."""

    @staticmethod
    def infer(items: Type, offsets: Type, *, kind: str, rows: Size) -> Type:
        return Type(items.dtype, (rows, *items.shape[1:]))

    @staticmethod
    def compute(xp: Namespace, items: Array, offsets: Array, *, kind: str, rows: int) -> Array:
        return libraries.segment_reduce(items, np.diff(offsets[: rows + 1]), kind)


class GroupIds(Primitive):
    """Distinct ids, each id's group, the positions sorted by group, and the groups' offsets in those."""

    @staticmethod
    def infer(ids: Type) -> tuple[Type, ...]:
        per_id = Type(POSITION, ids.shape)
        return (
            Type(ids.dtype, [sizes.unknown("distinct")]),
            per_id,
            per_id,
            Type(POSITION, [ids.shape[0] + 1]),
        )

    @staticmethod
    def compute(xp: Namespace, ids: Array) -> tuple[Array, ...]:
        distinct, groups = libraries.unique_in_order(ids)
        offsets = np.cumulative_sum(np.bincount(groups, minlength=len(ids)), include_initial=True)
        return distinct, *(x.astype(POSITION) for x in (groups, np.argsort(groups, stable=True), offsets))


class MatMulOverRows(Primitive):
    """[rows, ..., m] and [rows, ..., n] give [..., m, n], summed over the rows: a weight's gradient."""

    @staticmethod
    def infer(a: Type, b: Type) -> Type:
        return Type(a.dtype, (*a.shape[1:], b.shape[-1]))

    @staticmethod
    def compute(xp: Namespace, a: Array, b: Array) -> Array:
        return np.moveaxis(a, 0, -1) @ np.moveaxis(b, 0, -2)


class MatMulByGroup(Primitive):
    """[rows, ..., k] and [..., k, n] give [rows, ..., n]: each field or member has its own matrix."""

    @staticmethod
    def infer(a: Type, b: Type) -> Type:
        return Type(a.dtype, (*a.shape[:-1], b.shape[-1]))

    @staticmethod
    def compute(xp: Namespace, a: Array, b: Array) -> Array:
        return np.moveaxis(np.moveaxis(a, 0, -2) @ b, -2, 0)


class RandomFraction(Elementwise):
    """The uniform number that `Random` draws at each position."""

    @staticmethod
    def infer(key: Type, positions: Type) -> Type:
        return Type(np.float32, broadcast_shapes(key.shape, positions.shape))

    @staticmethod
    def compute(xp: Namespace, key: Array, positions: Array) -> Array:
        return random.fractions_at(int(key), positions)


class Check(Primitive):
    """Stops the run. The array executor then repeats it and words the error."""

    has_effect = True

    @staticmethod
    def infer(condition: Type) -> tuple[()]:
        return ()

    @staticmethod
    def compute(xp: Namespace, condition: Array) -> tuple[()]:
        if not np.all(condition):
            raise DataError("A check failed.")
        return ()


# These are not registered, since exporters and other executors never meet them.
OFFSETS, ITEM_ROWS, POOL, GROUP_IDS = Offsets(), ItemRows(), Pool(), GroupIds()
MATMUL_OVER_ROWS, MATMUL_BY_GROUP = MatMulOverRows(), MatMulByGroup()
RANDOM_FRACTION, CHECK = RandomFraction(), Check()
PRODUCTS = (MATMUL, MATMUL_OVER_ROWS, MATMUL_BY_GROUP)

rewrite = RuleSet(simplify.rewrite)


@rewrite(REQUIRE)
def require_as_check(condition: Value, subject: Value, *, problem: str) -> tuple[Value, ...]:
    return CHECK.outputs(condition)


@rewrite(REQUIRE_FINITE)
def finite_as_check(x: Value, *, what: str) -> tuple[Value, ...]:
    return CHECK.outputs(ops.is_finite(x))


@rewrite(SEGMENT_REDUCE)
def pool_by_offsets(items: Value, lengths: Value, *, kind: str) -> Value:
    return POOL(items, OFFSETS(lengths, total=items.shape[0]), kind=kind, rows=lengths.shape[0])


@rewrite(REPEAT)
def repeat_by_gathering(x: Value, lengths: Value, *, total: Size | None) -> Value | None:
    """Kernels read through a gather, so the repeated rows are never stored."""
    return None if total is None else ops.gather(x, ITEM_ROWS(OFFSETS(lengths, total=total), total=total))


@rewrite(UNIQUE)
def group_ids(ids: Value) -> tuple[Value, Value] | None:
    if ids.dtype.kind != "i":
        return None
    distinct, groups, _, _ = GROUP_IDS.outputs(ids)
    return distinct, ops.cast(groups, np.int64)


@rewrite(SCATTER_ADD)
def pool_duplicates(rows: Value, ids: Value, *, size: Size, axis: int) -> Value | None:
    """Each distinct id's sum is then made by one task, in registers, just before its row is updated."""
    if (grouping := _grouping_of(ids)) is None or axis != 0:
        return None
    distinct, _, order, offsets = grouping.outputs
    return (
        POOL(ops.gather(rows, order), offsets, kind="sum", rows=size) if size == distinct.shape[0] else None
    )


@rewrite(ARGSORT)
def order_by_group(groups: Value) -> Value | None:
    """Grouping has sorted the positions already."""
    grouping = _grouping_of(groups)
    return None if grouping is None else ops.cast(grouping.outputs[2], np.int64)


def _grouping_of(groups: Value) -> Node | None:
    groups = groups.inputs[0] if groups.op is CAST and groups.dtype == np.int64 else groups
    return groups.node if groups.op is GROUP_IDS and groups.index == 1 else None


@rewrite(GATHER)
def reorder_operands(x: Value, order: Value, *, axis: int) -> Value | None:
    """Weighting a gradient's rows then happens inside the pooling loop."""
    if order.op is not GROUP_IDS or order.index != 2 or x.op is not ops.multiply or axis != 0:
        return None
    a, b = (ops.gather(y, order) if y.ndim == x.ndim and y.shape[0] == x.shape[0] else y for y in x.inputs)
    return a * b


@rewrite(MATMUL)
def product_over_rows(a: Value, b: Value) -> Value | None:
    """Kernels want the rows on the first axis, so the transposes that moved them away are undone."""
    if a.op is not TRANSPOSE or isinstance(a.shape[-1], int) or a.shape[:-2] != b.shape[:-2]:
        return None
    a, b = ops.move_axis(a, -1, 0), ops.move_axis(b, -2, 0)
    if 1 in (a.shape[-1], b.shape[-1]):
        return ops.reshape(ops.reduce_sum(a * b, 0), (*a.shape[1:], b.shape[-1]))
    return MATMUL_OVER_ROWS(a, b)


@rewrite(MATMUL)
def product_by_group(a: Value, b: Value) -> Value | None:
    grouped = a.ndim > 2 and a.shape[:-2] == b.shape[:-2] and b.type.is_static
    if a.op is not TRANSPOSE or isinstance(a.shape[-2], int) or not grouped:
        return None
    a = ops.move_axis(a, -2, 0)
    if a.shape[-1] == 1:
        return ops.move_axis(a * ops.squeeze(b, -2), 0, -2)
    if b.shape[-1] == 1:
        return ops.move_axis(ops.reduce_sum(a * ops.squeeze(b, -1), -1, keepdims=True), 0, -2)
    return ops.move_axis(MATMUL_BY_GROUP(a, b), 0, -2)


@rewrite(MATMUL)
def thin_product_as_loop(a: Value, b: Value) -> Value | None:
    """With a size of 1, a register tile would be mostly empty, and a loop also fuses with its neighbours."""
    if a.shape[-1] == 1:
        return a * b
    if b.shape[-1] == 1:
        return ops.reduce_sum(a * ops.transpose(b), -1, keepdims=True)
    return None


@rewrite(CONCAT)
def stack_as_concat(*parts: Value, axis: int) -> Value | None:
    """A model that both stacks and joins its embeddings then stores them once."""
    if axis != 1 or not all(
        p.op is RESHAPE and p.ndim == 3 and p.inputs[0].shape == p.shape[::2] for p in parts
    ):
        return None
    rows, _, width = parts[0].shape
    return ops.reshape(ops.concat([part.inputs[0] for part in parts], 1), (rows, len(parts), width))


@rewrite(RESHAPE)
def unstack_as_split(part: Value, *, shape: Shape) -> Value | None:
    """The gradient's side of `stack_as_concat`."""
    if part.op is not SPLIT or part.ndim != 3 or shape != part.shape[::2] or part.attrs["axis"] != 1:
        return None
    rows, count, width = part.inputs[0].shape
    if not isinstance(width, int) or part.attrs["parts"].count(1) != count:
        return None
    joined = ops.reshape(part.inputs[0], (rows, count * width))
    return SPLIT.outputs(joined, parts=(width,) * int(count), axis=1)[part.index]


@rewrite(ops.add)
def add_before_splitting(a: Value, b: Value) -> Value | None:
    """The gradients of two concatenations of the same features then take one loop, not one per feature."""
    if a.op is not SPLIT or b.op is not SPLIT or a.index != b.index or a.attrs != b.attrs:
        return None
    (x,), (y,) = a.inputs, b.inputs
    many = len(a.attrs["parts"]) > _PARTS_OF_A_SLICE
    return SPLIT.outputs(x + y, **a.attrs)[a.index] if many and x.shape == y.shape else None


@rewrite(TRANSPOSE)
def cancel_across_loop(x: Value, *, axes: tuple[int, ...]) -> Value | None:
    """Activations between two convolutions then keep the channels last."""
    if x.ndim < 3 or axes[0] != 0 or not isinstance(x.op, Elementwise) or not _undone_by(x, axes):
        return None
    full = (ops.reshape(y, (*[1] * (x.ndim - y.ndim), *y.shape)) for y in x.inputs)
    return x.op(*(ops.transpose(y, axes) for y in full), **x.attrs)


def _undone_by(x: Value, axes: tuple[int, ...], steps: int = _LONGEST_ACTIVATION) -> bool:
    """Whether x is a few element-wise steps from a transpose that `axes` undo."""
    if x.ndim != len(axes):
        return False
    if x.op is TRANSPOSE:
        return all(x.attrs["axes"][axis] == place for place, axis in enumerate(axes))
    return (
        steps > 0 and isinstance(x.op, Elementwise) and any(_undone_by(y, axes, steps - 1) for y in x.inputs)
    )


@rewrite(SIZES)
def one_size_at_a_time(*, items: Shape) -> Value | None:
    return ops.concat([ops.size_vector((item,)) for item in items], 0) if len(items) > 1 else None


@rewrite(random.RANDOM)
def random_as_loop(key: Value, *, shape: Shape, dtype: str = "float32", **distribution: Any) -> Value:
    if len(shape) > 1 and sizes.hint(shape[0]) is None:  # no kernel takes a multiple of such a size
        width = sizes.count(shape[1:])
        starts = ops.align_left(ops.arange(shape[0]) * width, len(shape))
        positions = starts + ops.reshape(ops.arange(width), shape[1:])
    else:
        positions = ops.reshape(ops.arange(sizes.count(shape)), shape)
    return ops.cast(random_at(key, positions, **distribution), dtype)


def random_at(key: Value, positions: Value, normal: bool, offset: float, scale: float) -> Value:
    """What `Random` draws at the given positions."""
    x = RANDOM_FRACTION(key, positions)
    if normal:
        x = ops.sqrt(-2 * ops.log(1 - x)) * ops.cos(2 * math.pi * RANDOM_FRACTION(-1 - key, positions))
    return x * scale + offset
