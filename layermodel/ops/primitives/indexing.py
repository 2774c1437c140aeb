"""Primitives that read or write by id. An id outside its table is an error, never a wrap-around."""

import numpy as np

from layermodel.errors import DataError
from layermodel.graph import Array, Primitive, Size, Type, Value, sizes
from layermodel.ops.primitives import libraries, shapes
from layermodel.ops.primitives.base import (
    BadOperand,
    Grads,
    Namespace,
    Rows,
    expect_integers,
    normal_axis,
    register,
)
from layermodel.ops.primitives.elementwise import cast
from layermodel.ops.primitives.sources import arange, constant


def check_ids(xp: Namespace, ids: Array, rows: int, operand: int) -> None:
    flat = xp.reshape(ids, (-1,))
    if flat.shape[0] and (xp.min(flat) < 0 or xp.max(flat) >= rows):
        position = int(xp.nonzero((flat < 0) | (flat >= rows))[0][0])
        bad = int(flat[position])
        fix = f"Give the table {bad + 1} rows or more, or hash" if bad >= 0 else "Ids start at 0: map or hash"
        problem = (
            f"holds id {bad} at position {position}, but the table has {rows} rows. {fix} the ids first."
        )
        raise BadOperand(operand, problem)


class Gather(Primitive):
    """The axis is replaced by the axes of `ids`."""

    folds_sizes = True

    @staticmethod
    def infer(x: Type, ids: Type, *, axis: int) -> Type:
        expect_integers(ids, "ids")
        return Type(x.dtype, (*x.shape[:axis], *ids.shape, *x.shape[axis + 1 :]))

    @staticmethod
    def gradient(grad: Value, out: Value, x: Value, ids: Value, *, axis: int) -> Grads:
        ids = shapes.reshape(ids, [ids.size])
        grad = shapes.reshape(grad, (*x.shape[:axis], ids.size, *x.shape[axis + 1 :]))
        return Rows(ids, grad) if axis == 0 else scatter_add(grad, ids, x.shape[axis], axis), None

    @staticmethod
    def compute(xp: Namespace, x: Array, ids: Array, *, axis: int) -> Array:
        check_ids(xp, ids, x.shape[axis], 1)
        rows = xp.take(x, xp.astype(xp.reshape(ids, (-1,)), xp.int64, copy=False), axis=axis)
        return xp.reshape(rows, (*x.shape[:axis], *ids.shape, *x.shape[axis + 1 :]))

    def fold(self, *known: Array, **attrs: object) -> Array:
        return None if known[1].dtype == object else super().fold(*known, **attrs)


class ScatterAdd(Primitive):
    """Zeros with `size` positions on the axis; slice i of `x` is added at `ids[i]`."""

    @staticmethod
    def infer(x: Type, ids: Type, *, size: Size, axis: int) -> Type:
        _expect_id_vector(ids, x.shape[axis])
        return Type(x.dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :]))

    @staticmethod
    def gradient(grad: Value, out: Value, x: Value, ids: Value, *, size: Size, axis: int) -> Grads:
        return gather(grad, ids, axis), None

    @staticmethod
    def compute(xp: Namespace, x: Array, ids: Array, *, size: int, axis: int) -> Array:
        check_ids(xp, ids, size, 1)
        return xp.moveaxis(libraries.scatter_add(xp.moveaxis(x, axis, 0), ids, size), 0, axis)


class SetRows(Primitive):
    """The table with the rows at `ids` replaced. Equal ids must bring equal rows.

    When the result goes back into the table's own blob, only those rows are written.
    """

    @staticmethod
    def infer(table: Type, ids: Type, rows: Type) -> Type:
        if rows.dtype != table.dtype or not 0 < rows.ndim == table.ndim:
            raise DataError(f"The rows {rows} do not fit the table {table}.")
        for size, wanted in zip(rows.shape[1:], table.shape[1:]):
            sizes.unify(size, wanted)
        _expect_id_vector(ids, rows.shape[0])
        return table

    @staticmethod
    def gradient(grad: Value, out: Value, table: Value, ids: Value, rows: Value) -> Grads:
        return set_rows(grad, ids, shapes.zeros_like(rows)), None, gather(grad, ids)

    @staticmethod
    def compute(xp: Namespace, table: Array, ids: Array, rows: Array) -> Array:
        check_ids(xp, ids, table.shape[0], 1)
        result = xp.asarray(table, copy=True)
        result[xp.astype(ids, xp.int64)] = rows
        return result


class Unique(Primitive):
    """The distinct elements of a vector in order of first appearance, and each element's place among them."""

    @staticmethod
    def infer(x: Type) -> tuple[Type, Type]:
        if x.ndim != 1:
            raise DataError(f"Distinct values are taken of a vector, not of {x}. Flatten it first.")
        return Type(x.dtype, [sizes.unknown("distinct")]), Type(np.int64, x.shape)

    @staticmethod
    def compute(xp: Namespace, x: Array) -> tuple[Array, Array]:
        return libraries.unique_in_order(x)


class NonZero(Primitive):
    """The positions at which a boolean vector is true."""

    @staticmethod
    def infer(mask: Type) -> Type:
        if mask.ndim != 1 or mask.dtype != np.bool_:
            raise DataError(f"A mask must be a boolean vector, not {mask}.")
        return Type(np.int64, [sizes.unknown("selected")])

    @staticmethod
    def compute(xp: Namespace, mask: Array) -> Array:
        return xp.nonzero(mask)[0]


GATHER, SCATTER_ADD, SET_ROWS = register(Gather), register(ScatterAdd), register(SetRows)
UNIQUE, NONZERO = register(Unique), register(NonZero)


def _expect_id_vector(ids: Type, size: Size) -> None:
    expect_integers(ids, "ids")
    if ids.ndim != 1:
        raise DataError(f"The ids must be a vector, not {ids}.")
    sizes.unify(ids.shape[0], size)


def gather(x: Value, ids: Value, axis: int = 0) -> Value:
    """The slices of an axis at `ids`, whose axes replace it. An id outside the axis is refused."""
    return GATHER(x, ids, axis=normal_axis(axis, x.ndim))


def flip(x: Value, axis: int) -> Value:
    """x with one axis reversed."""
    return gather(x, -arange(x.shape[axis]) + (x.shape[axis] - 1), axis)


def scatter_add(x: Value, ids: Value, size: Size, axis: int = 0) -> Value:
    """Zeros with `size` positions on an axis, to which slice i of x is added at `ids[i]`."""
    return SCATTER_ADD(x, ids, size=size, axis=normal_axis(axis, x.ndim))


def set_rows(table: Value, ids: Value, rows: Value) -> Value:
    """The table with the rows at `ids` replaced. Equal ids must bring equal rows."""
    return SET_ROWS(table, ids, rows)


def unique(x: Value) -> tuple[Value, Value]:
    """A vector's distinct elements in order of first appearance, and each element's place among them."""
    values, inverse = UNIQUE.outputs(x)
    return values, inverse


def nonzero(mask: Value) -> Value:
    """The int64 positions at which a boolean vector is true."""
    if mask.known is not None and mask.known.dtype == np.bool_ and mask.ndim == 1:
        return constant(np.flatnonzero(mask.known), np.int64)  # its size is then known too
    return NONZERO(mask)


def merge_rows(ids: Value, rows: Value, average: bool = False) -> Rows:
    """A sparse gradient with each id once, and the sum or mean of its rows."""
    distinct, inverse = unique(ids)
    merged = scatter_add(rows, inverse, distinct.shape[0])
    if average:
        uses = scatter_add(shapes.full(ids.shape, 1, rows.dtype), inverse, distinct.shape[0])
        merged = merged / shapes.align_left(uses, merged.ndim)
    return Rows(distinct, merged)


def take_along_last(x: Value, positions: Value) -> Value:
    """`x[..., positions[..., j]]`, for positions within the last axis such as those of `argsort`."""
    starts = shapes.reshape(arange(sizes.count(x.shape[:-1])) * x.shape[-1], (*x.shape[:-1], 1))
    return gather(shapes.reshape(x, [x.size]), starts + cast(positions, np.int64))
