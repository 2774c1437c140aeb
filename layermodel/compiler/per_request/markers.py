"""The two markers, and how the values that they stand for are built in the end."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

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

Mask = tuple[bool, ...]  # for each position of axis 1, whether it is the request's


class Repeated(Primitive):
    @staticmethod
    def infer(x: Type, *, times: Size) -> Type:
        return Type(x.dtype, (times * x.shape[0], *x.shape[1:]))

    def fold(self, *known: Array, **attrs: Any) -> None:
        return None


class Mixed(Primitive):
    @staticmethod
    def infer(shared: Type, own: Type, *, mask: Mask) -> Type:
        return Type(own.dtype, (own.shape[0], len(mask), *own.shape[2:]))


REPEATED, MIXED = Repeated(), Mixed()  # not registered, since no executor meets them
ELEMENTWISE: list[Primitive] = [op for op in PRIMITIVES.values() if isinstance(op, Elementwise)]
lower = RuleSet()


def same_for_all_rows(x: Value, ndim: int) -> bool:
    return x.op not in (REPEATED, MIXED) and (x.ndim < ndim or x.shape[0] == 1)


def is_one_row(x: Value) -> bool:
    return x.op is REPEATED and x.inputs[0].shape[0] == 1


def mask_of(x: Value) -> Mask:
    return x.attrs["mask"] if x.op is MIXED else (is_one_row(x),) * int(x.shape[1])


def mixed(shared: Value, own: Value, mask: Iterable[bool]) -> Value:
    return MIXED(shared, own, mask=tuple(map(bool, mask)))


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
