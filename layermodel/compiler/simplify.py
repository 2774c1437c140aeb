"""Rewrites that pay on every executor: less work, and no change in results beyond rounding."""

from typing import Any

import numpy as np

from layermodel import ops
from layermodel.graph import PRIMITIVES, Graph, Primitive, RuleSet, Shape, Value, rebuild
from layermodel.graph.rewriting import Rule
from layermodel.graph.types import broadcast_shapes
from layermodel.ops.autodiff import WITH_GRADIENT
from layermodel.ops.primitives.effects import ASSIGN, ASSIGN_ROWS, REQUIRE, REQUIRE_FINITE, require_finite
from layermodel.ops.primitives.elementwise import Elementwise
from layermodel.ops.primitives.indexing import GATHER, SET_ROWS, UNIQUE
from layermodel.ops.primitives.reductions import MATMUL, REDUCE
from layermodel.ops.primitives.segments import REPEAT
from layermodel.ops.primitives.shapes import BROADCAST, CONCAT, RESHAPE, SPLIT, TRANSPOSE
from layermodel.ops.primitives.sources import CONSTANT

_WORTH_PATCHING = 1 << 16  # elements; a smaller table is simply copied

rewrite = RuleSet()


def simplify(graph: Graph, rules: RuleSet = rewrite) -> Graph:
    return rebuild(graph, rules, _as_constant)


def _as_constant(value: Value) -> Value:
    if value.known is None or value.op in (CONSTANT, BROADCAST) or value.known.dtype != value.dtype:
        return value
    return ops.constant(value.known)


def number(value: Value) -> Any:
    """The number that a value holds, if it is a known single element; otherwise None."""
    known = value.known
    return known.item() if known is not None and known.size == 1 and known.dtype != object else None


@rewrite(ops.identity, ops.stop_gradient, WITH_GRADIENT)
def drop_markers(x: Value, *others: Value, **attrs: Any) -> Value:
    """These matter only while gradients are derived."""
    return x


@rewrite(RESHAPE)
def merge_reshapes(x: Value, *, shape: Shape) -> Value | None:
    if x.shape == shape:
        return x
    if x.op is BROADCAST and x.inputs[0].size == 1:
        return ops.broadcast_to(ops.reshape(x.inputs[0], ()), shape)
    return RESHAPE(x.inputs[0], shape=shape) if x.op is RESHAPE else None


@rewrite(TRANSPOSE)
def merge_transposes(x: Value, *, axes: tuple[int, ...]) -> Value | None:
    """Transposing a product's operands is free, so a weight's gradient is made in the weight's layout."""
    if axes == tuple(range(x.ndim)):
        return x
    if x.op is TRANSPOSE:
        return ops.transpose(x.inputs[0], [x.attrs["axes"][axis] for axis in axes])
    swaps_last_two = axes == (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)
    if x.op is MATMUL and swaps_last_two and x.inputs[0].op is TRANSPOSE:
        return ops.transpose(x.inputs[1]) @ ops.transpose(x.inputs[0])
    return None


@rewrite(BROADCAST)
def merge_broadcasts(x: Value, *, shape: Shape) -> Value | None:
    if x.shape == shape:
        return x
    return BROADCAST(x.inputs[0], shape=shape) if x.op is BROADCAST else None


@rewrite(CONCAT)
def drop_empty_parts(*parts: Value, axis: int) -> Value | None:
    filled = [part for part in parts if part.shape[axis] != 0] or [parts[0]]
    if len(filled) == 1:
        return filled[0]
    return CONCAT(*filled, axis=axis) if len(filled) < len(parts) else None


@rewrite(SPLIT)
def undo_concat(x: Value, *, parts: Shape, axis: int) -> tuple[Value, ...] | None:
    if len(parts) == 1:
        return (x,)
    joined = x.op is CONCAT and x.attrs["axis"] == axis
    return x.inputs if joined and tuple(part.shape[axis] for part in x.inputs) == parts else None


@rewrite(REDUCE)
def reduce_one_element(x: Value, *, kind: str, axes: tuple[int, ...]) -> Value | None:
    return ops.squeeze(x, *axes) if all(x.shape[axis] == 1 for axis in axes) else None


def _broadcast_last(op: Primitive) -> Rule:
    def rule(*operands: Value, **attrs: Any) -> Value | None:
        """Work on the small operands, and broadcast only the result."""
        if not any(x.op is BROADCAST for x in operands):
            return None
        small = [x.inputs[0] if x.op is BROADCAST else x for x in operands]
        return ops.broadcast_to(op(*small, **attrs), broadcast_shapes(*(x.shape for x in operands)))

    return rule


for _op in PRIMITIVES.values():
    if isinstance(_op, Elementwise):
        rewrite(_op)(_broadcast_last(_op))


def _without_neutral(a: Value, b: Value, neutral: int) -> Value | None:
    return a if number(b) == neutral and a.ndim >= b.ndim else None


@rewrite(ops.multiply)
def multiply_by_one(a: Value, b: Value) -> Value | None:
    result = _without_neutral(a, b, 1)
    return _without_neutral(b, a, 1) if result is None else result


@rewrite(ops.add)
def add_zero(a: Value, b: Value) -> Value | None:
    result = _without_neutral(a, b, 0)
    return _without_neutral(b, a, 0) if result is None else result


@rewrite(ops.divide)
def divide_by_one(a: Value, b: Value) -> Value | None:
    return _without_neutral(a, b, 1)


@rewrite(ops.power)
def cheap_power(x: Value, exponent: Value) -> Value | None:
    match number(exponent) if x.ndim >= exponent.ndim else None:
        case 1:
            return x
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 0.5:
            return ops.sqrt(x)
        case -1:
            return 1 / x
    return None


def is_distinct(ids: Value) -> bool:
    return ids.op is UNIQUE and ids.index == 0


@rewrite(UNIQUE)
def already_distinct(x: Value) -> tuple[Value, Value] | None:
    return (x, ops.arange(x.shape[0])) if is_distinct(x) else None


@rewrite(GATHER)
def read_rows_just_set(table: Value, ids: Value, *, axis: int) -> Value | None:
    """A regularizer that follows an optimizer then works on its rows, not on a copy of the table."""
    return table.inputs[2] if table.op is SET_ROWS and axis == 0 and table.inputs[1] is ids else None


@rewrite(GATHER)
def patch_rows_just_set(table: Value, ids: Value, *, axis: int) -> Value | None:
    """Other rows of a large table are read from the old one, and the few that changed are put over them."""
    large = isinstance(table.size, int) and table.size > _WORTH_PATCHING
    if table.op is not SET_ROWS or axis != 0 or ids.ndim != 1 or not large:
        return None
    old, changed, rows = table.inputs
    distinct, groups = ops.unique(ops.concat([ops.cast(x, np.int64) for x in (changed, ids)], 0))
    changed_groups, wanted_groups = ops.split(groups, [changed.shape[0], ids.shape[0]], 0)
    return ops.gather(ops.set_rows(ops.gather(old, distinct), changed_groups, rows), wanted_groups)


@rewrite(SET_ROWS)
def overwrite_rows_just_set(table: Value, ids: Value, rows: Value) -> Value | None:
    return (
        ops.set_rows(table.inputs[0], ids, rows) if table.op is SET_ROWS and table.inputs[1] is ids else None
    )


@rewrite(ASSIGN)
def assign_rows_only(state: Value, value: Value) -> tuple[()] | None:
    """A step must not cost the size of a table."""
    changes = []
    while value.op is SET_ROWS:
        value, ids, rows = value.inputs
        changes.append((ids, rows))
    if value is not state:
        return None
    for ids, rows in reversed(changes):
        ASSIGN_ROWS.outputs(state, ids, rows)
    return ()


@rewrite(REQUIRE_FINITE)
def check_before_repeating(x: Value, *, what: str) -> tuple[()] | None:
    """A sparse gradient's rows are checked at their source, so that they need never be stored."""
    scaled_repeat = x.op is ops.multiply and any(source.op is REPEAT for source in x.inputs)
    if x.op not in (REPEAT, RESHAPE, TRANSPOSE, BROADCAST, CONCAT) and not scaled_repeat:
        return None
    for source in x.inputs:
        require_finite(source, what)
    return ()


@rewrite(REQUIRE)
def drop_proven_check(condition: Value, subject: Value, *, problem: str) -> tuple[()] | None:
    return () if condition.known is not None and np.all(condition.known) else None
