"""The two markers, and how the values that they stand for are built in the end."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.graph import (
    PRIMITIVES,
    Array,
    Primitive,
    RuleSet,
    Size,
    Type,
    Value,
)
from layermodel.ops.primitives.elementwise import Elementwise
from layermodel.ops.primitives.shapes import TRANSPOSE

Mask = tuple[bool, ...]  # for each position of axis 1, whether it is the request's


class Repeated(Primitive):
    @staticmethod
    def infer(x: Type, *, times: Size) -> Type:
        return Type(x.dtype, (times * x.shape[0], *x.shape[1:]))

    def fold(self, *known: Array, **attrs: Any) -> None:
        return None


class Mixed(Primitive):
    """The request's side is one row, until a cross layer gives it a row per candidate."""

    @staticmethod
    def infer(shared: Type, own: Type, *, mask: Mask) -> Type:
        return Type(own.dtype, (own.shape[0], len(mask), *own.shape[2:]))


REPEATED, MIXED = Repeated(), Mixed()  # not registered, since no executor meets them
ELEMENTWISE: list[Primitive] = [op for op in PRIMITIVES.values() if isinstance(op, Elementwise)]
lower = RuleSet()


def same_for_all_rows(x: Value, ndim: int) -> bool:
    return x.op not in (REPEATED, MIXED) and (x.ndim < ndim or x.shape[0] == 1)


def is_one_row(x: Value) -> bool:
    return x.op is REPEATED and is_once(x)


def is_once(x: Value) -> bool:
    """Whether the value has positions from the request that are the same for all candidates."""
    return x.op in (REPEATED, MIXED) and x.inputs[0].shape[0] == 1


def mask_of(x: Value) -> Mask:
    return x.attrs["mask"] if x.op is MIXED else (is_one_row(x),) * int(x.shape[1])


def places_in_sides(x: Value) -> Array:
    """For each position of a mixed value's axis 1, its position within its own side."""
    mask = np.array(mask_of(x))
    return np.where(mask, np.cumsum(mask), np.cumsum(~mask)) - 1


def mixed(shared: Value, own: Value, mask: Iterable[bool]) -> Value:
    return MIXED(shared, own, mask=tuple(map(bool, mask)))


def taken(x: Value, mask: Mask, axis: int) -> tuple[Value, Value]:
    """The request's and the candidates' positions of a value that is the same for all rows."""
    if axis < 0 or x.shape[axis] == 1:
        return x, x
    shared, own = (np.flatnonzero(np.array(mask) == side) for side in (True, False))
    if x.known is not None and x.known.dtype == x.dtype:
        return ops.constant(x.known.take(shared, axis)), ops.constant(x.known.take(own, axis))
    if x.op is TRANSPOSE:  # a large weight, whose parts must be constants to be packed ahead
        first, second = taken(x.inputs[0], mask, x.attrs["axes"][axis])
        return TRANSPOSE(first, **x.attrs), TRANSPOSE(second, **x.attrs)
    return ops.gather(x, ops.constant(shared), axis), ops.gather(x, ops.constant(own), axis)


def row_operands(operands: Sequence[Value]) -> list[Value]:
    """The operands of element-wise work that differ between rows; none unless they have the same axes."""
    ndim = max(x.ndim for x in operands)
    varying = [x for x in operands if ndim and not same_for_all_rows(x, ndim)]
    return varying if all(x.ndim == ndim for x in varying) else []


@lower(REPEATED)
def build_repeated(x: Value, *, times: Size) -> Value:
    if x.shape[0] == 1:
        return ops.broadcast_to(x, (times, *x.shape[1:]))
    return ops.reshape(ops.broadcast_to(x, (times, *x.shape)), (times * x.shape[0], *x.shape[1:]))


@lower(MIXED)
def build_mixed(shared: Value, own: Value, *, mask: Mask) -> Value:
    runs = [(side, len(list(run))) for side, run in itertools.groupby(mask)]
    pieces = {
        side: iter(ops.split(x, [length for of, length in runs if of == side], 1))
        for side, x in ((True, shared), (False, own))
    }
    parts = [next(pieces[side]) for side, _ in runs]
    return ops.concat([ops.broadcast_to(part, (own.shape[0], *part.shape[1:])) for part in parts], 1)
