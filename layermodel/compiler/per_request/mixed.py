"""Rules that work on the request's and the candidates' columns of a value apart."""

import itertools
import math
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.compiler.per_request.markers import (
    ELEMENTWISE,
    MIXED,
    REPEATED,
    build_mixed,
    is_once,
    is_one_row,
    mask_of,
    mixed,
    places_in_sides,
    row_operands,
    taken,
)
from layermodel.graph import (
    Array,
    Primitive,
    RuleSet,
    Shape,
    Value,
)
from layermodel.graph.rewriting import Rule
from layermodel.ops.primitives.indexing import GATHER
from layermodel.ops.primitives.reductions import REDUCE
from layermodel.ops.primitives.shapes import CONCAT, RESHAPE, SPLIT
from layermodel.ops.primitives.strings import HASH, LOOKUP

hoist = RuleSet()


def _each_side(op: Primitive, x: Value, **attrs: Any) -> Value:
    return mixed(op(x.inputs[0], **attrs), op(x.inputs[1], **attrs), mask_of(x))


def _by_elements(op: Primitive) -> Rule:
    def rule(*operands: Value, **attrs: Any) -> Value | None:
        varying = row_operands(operands)
        if not varying or not all(x.op is MIXED and mask_of(x) == mask_of(varying[0]) for x in varying):
            return None
        mask = mask_of(varying[0])
        sides = [x.inputs if x in varying else taken(x, mask, 1 + x.ndim - varying[0].ndim) for x in operands]
        shared, own = (op(*side, **attrs) for side in zip(*sides))
        return mixed(shared, own, mask)

    return rule


for _op in ELEMENTWISE:
    hoist(_op)(_by_elements(_op))


@hoist(RESHAPE)
def reshape_each_side(x: Value, *, shape: Shape) -> Value | None:
    fixed = [size for size in (*x.shape[1:], *shape[1:]) if isinstance(size, int) and size]
    if x.op is not MIXED or len(shape) < 2 or len(fixed) != x.ndim + len(shape) - 2:
        return None
    by_element = np.repeat(mask_of(x), math.prod(map(int, x.shape[2:]))).reshape(int(shape[1]), -1)
    if shape[0] != x.shape[0] or (by_element != by_element[:, :1]).any():
        return None
    shared, own = (ops.reshape(side, (side.shape[0], -1, *shape[2:])) for side in x.inputs)
    return mixed(shared, own, by_element[:, 0])


@hoist(GATHER)
def gather_each_side(x: Value, ids: Value, *, axis: int) -> Value | None:
    if axis == 0 and ids.op is MIXED:
        return mixed(ops.gather(x, ids.inputs[0]), ops.gather(x, ids.inputs[1]), mask_of(ids))
    positions = fixed_positions(x, ids, axis)
    return _picked(x, positions) if x.op is MIXED and positions is not None else None


def fixed_positions(x: Value, ids: Value, axis: int) -> Array | None:
    """The positions on axis 1 that a gather takes, if they are known and valid."""
    if axis != 1 or ids.ndim != 1 or ids.known is None or ids.known.dtype == object:
        return None
    size = x.shape[1]
    return ids.known if isinstance(size, int) and ((ids.known >= 0) & (ids.known < size)).all() else None


@hoist(SPLIT)
def split_each_side(x: Value, *, parts: Shape, axis: int) -> tuple[Value, ...] | None:
    if x.op is not MIXED or axis == 0 or not all(isinstance(part, int) for part in parts):
        return None
    if axis > 1:
        pieces = (ops.split(side, parts, axis) for side in x.inputs)
        return tuple(mixed(shared, own, mask_of(x)) for shared, own in zip(*pieces))
    bounds = itertools.pairwise(itertools.accumulate(map(int, parts), initial=0))
    return tuple(_picked(x, np.arange(start, stop)) for start, stop in bounds)


def _picked(x: Value, positions: Array) -> Value:
    """The given positions of a mixed value's axis 1."""
    chosen, place = np.array(mask_of(x))[positions], places_in_sides(x)[positions]

    def of_side(side: Value, places: Array) -> Value:
        start = int(places[0]) if len(places) else 0
        if np.array_equal(places, np.arange(start, start + len(places))):
            return ops.slice_axis(side, 1, start, start + len(places))
        return ops.gather(side, ops.constant(places), 1)

    shared, own = of_side(x.inputs[0], place[chosen]), of_side(x.inputs[1], place[~chosen])
    if not chosen.any():
        return own
    if not chosen.all():
        return mixed(shared, own, chosen)
    return REPEATED(shared, times=x.shape[0]) if is_once(x) else shared


@hoist(CONCAT)
def join_each_side(*parts: Value, axis: int) -> Value | None:
    if axis != 1 or not all(isinstance(part.shape[1], int) for part in parts):
        return None
    if any(map(is_once, parts)):  # a side that has a row per candidate cannot join one that has a single row
        parts = tuple(
            build_mixed(*x.inputs, **x.attrs) if x.op is MIXED and not is_once(x) else x for x in parts
        )
    shared = [part.inputs[0] for part in parts if part.op is MIXED or is_one_row(part)]
    own = [part.inputs[1] if part.op is MIXED else part for part in parts if not is_one_row(part)]
    if not shared or not own:
        return None
    return mixed(ops.concat(shared, 1), ops.concat(own, 1), itertools.chain(*map(mask_of, parts)))


def _by_columns(op: Primitive) -> Rule:
    def rule(*columns: Value, **attrs: Any) -> Value | None:
        mask = [is_one_row(column) for column in columns]
        if all(mask) or not any(mask):
            return None
        sides = []
        for chosen in (mask, [not shared for shared in mask]):
            own = {
                n: tuple(itertools.compress(a, chosen)) if isinstance(a, tuple) else a
                for n, a in attrs.items()
            }
            sides.append(op(*itertools.compress(columns, chosen), **own))
        return mixed(sides[0].inputs[0], sides[1], mask)

    return rule


for _op in (HASH, LOOKUP):
    hoist(_op)(_by_columns(_op))


@hoist(REDUCE)
def reduce_each_side(x: Value, *, kind: str, axes: tuple[int, ...]) -> Value | None:
    if x.op is not MIXED or 0 in axes:
        return None
    if 1 not in axes:
        return _each_side(REDUCE, x, kind=kind, axes=axes)
    combine = {"sum": ops.add, "prod": ops.multiply, "max": ops.maximum, "min": ops.minimum}[kind]
    return combine(*(REDUCE(side, kind=kind, axes=axes) for side in x.inputs))
