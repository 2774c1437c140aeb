"""Primitives on ragged data, which is all rows' items in one array plus one length per row."""

import numpy as np

from layermodel.errors import DataError
from layermodel.graph import Array, Primitive, Size, Type, Value, sizes
from layermodel.ops.primitives import libraries, shapes
from layermodel.ops.primitives.base import BadOperand, Grads, Namespace, expect_integers, register
from layermodel.ops.primitives.elementwise import cast, equal, maximum
from layermodel.ops.primitives.reductions import cumsum
from layermodel.ops.primitives.sources import arange


def check_lengths(xp: Namespace, lengths: Array, total: int | None, operand: int) -> None:
    if lengths.shape[0] and xp.min(lengths) < 0:
        row = int(xp.argmin(lengths))
        raise BadOperand(
            operand, f"holds the length {int(lengths[row])} in row {row}. Lengths are 0 or more."
        )
    found = int(xp.sum(xp.astype(lengths, xp.float64)))  # integers could wrap around to the right total
    if total is not None and found != total:
        raise BadOperand(operand, f"adds up to {found}, but there are {total} values. The two must be equal.")


def _expect_lengths(x: Type, lengths: Type) -> None:
    expect_integers(lengths, "lengths")
    if lengths.ndim != 1 or x.ndim == 0:
        raise DataError(f"Ragged data is items with a vector of lengths, not {x} with {lengths}.")


class SegmentReduce(Primitive):
    """The sum or max of each row's items; zeros where a row has none."""

    @staticmethod
    def infer(x: Type, lengths: Type, *, kind: str) -> Type:
        _expect_lengths(x, lengths)
        return Type(x.dtype, (lengths.shape[0], *x.shape[1:]))

    @staticmethod
    def gradient(grad: Value, out: Value, x: Value, lengths: Value, *, kind: str) -> Grads:
        if kind == "sum":
            return repeat(grad, lengths, x.shape[0]), None
        ties = cast(equal(x, repeat(out, lengths, x.shape[0])), x.dtype)
        return ties * repeat(grad / maximum(segment_sum(ties, lengths), 1), lengths, x.shape[0]), None

    @staticmethod
    def compute(xp: Namespace, x: Array, lengths: Array, *, kind: str) -> Array:
        check_lengths(xp, lengths, x.shape[0], 1)
        return libraries.segment_reduce(x, lengths, kind)


class Repeat(Primitive):
    """Row i, `lengths[i]` times. `total` is the sum of the lengths, if that is known."""

    @staticmethod
    def infer(x: Type, lengths: Type, *, total: Size | None) -> Type:
        _expect_lengths(x, lengths)
        sizes.unify(x.shape[0], lengths.shape[0])
        return Type(x.dtype, (sizes.unknown("items") if total is None else total, *x.shape[1:]))

    @staticmethod
    def gradient(grad: Value, out: Value, x: Value, lengths: Value, *, total: Size | None) -> Grads:
        return segment_sum(grad, lengths), None

    @staticmethod
    def compute(xp: Namespace, x: Array, lengths: Array, *, total: int | None) -> Array:
        check_lengths(xp, lengths, total, 1)
        return xp.repeat(x, xp.astype(lengths, xp.int64), axis=0)


SEGMENT_REDUCE, REPEAT = register(SegmentReduce), register(Repeat)


def segment_sum(x: Value, lengths: Value) -> Value:
    """The sum of each row's items, where row i has the next `lengths[i]` of x."""
    return SEGMENT_REDUCE(x, lengths, kind="sum")


def segment_max(x: Value, lengths: Value) -> Value:
    """The maximum of each row's items; zeros for a row that has none."""
    return SEGMENT_REDUCE(x, lengths, kind="max")


def segment_mean(x: Value, lengths: Value) -> Value:
    """The mean of each row's items; zeros for a row that has none."""
    return segment_sum(x, lengths) / shapes.align_left(maximum(cast(lengths, x.dtype), 1), x.ndim)


def repeat(x: Value, lengths: Value, total: Size | None = None) -> Value:
    """Give `total` where it is known: a size that depends on data interrupts a compiled plan."""
    return REPEAT(x, lengths, total=total)


def segment_ids(lengths: Value, total: Size | None = None) -> Value:
    """Each item's row, as int64."""
    return repeat(arange(lengths.shape[0]), lengths, total)


def segment_positions(lengths: Value, total: Size | None = None) -> Value:
    """Each item's position within its row, as int64."""
    wide = cast(lengths, np.int64)
    starts = repeat(cumsum(wide, 0) - wide, lengths, total)
    return arange(starts.shape[0]) - starts
