"""Checks and rearrangements that many expansions apply to their inputs."""

import numpy as np

from layermodel import ops
from layermodel.errors import DataError, ModelError
from layermodel.graph import Dim, Size, Value, sizes


def shaped_like(x: Value, like: Value) -> Value:
    """`x` in the shape of `like`. Only sizes of 1 may differ, so [B] and [B, 1] never make [B, B]."""
    own, wanted = ([size for size in value.shape if size != 1] for value in (x, like))
    try:
        if x.ndim == like.ndim or len(own) == len(wanted):
            for a, b in zip(x.shape, like.shape) if x.ndim == like.ndim else zip(own, wanted):
                sizes.unify(a, b)
        elif sizes.hint(x.size) != 1:
            raise DataError("Their axes differ.")
        return x if x.shape == like.shape else ops.reshape(x, like.shape)
    except DataError as error:
        raise DataError(f"{like.type} and {x.type} must have the same shape. {error}") from None


def expect_vector(x: Value, what: str) -> None:
    if x.ndim != 1:
        raise DataError(f"The {what} must be a vector, not {x.type}. Flatten it first.")


def axes_from(x: Value, axis: int) -> range:
    return range(ops.normal_axis(axis, x.ndim), x.ndim)


def as_matrix(x: Value, axis: int) -> Value:
    """The axes before `axis` make up the rows, and the others the columns."""
    axis = axis if axis == x.ndim else ops.normal_axis(axis, x.ndim)
    return ops.reshape(x, (sizes.count(x.shape[:axis]), sizes.count(x.shape[axis:])))


def channel_axis(x: Value, order: str) -> int:
    """Where the channels are in a batch of images of any rank."""
    if order not in ("NCHW", "NHWC"):
        raise ModelError(f"The order {order!r} is unknown. Use 'NCHW' or 'NHWC'.")
    if x.ndim < 2:
        raise DataError(f"{x.type} has no channel axis. It needs the batch axis and at least one more.")
    return 1 if order == "NCHW" else x.ndim - 1


def scalar(x: Value) -> Value:
    return ops.reshape(x, ())


def along(x: Value, axis: int, ndim: int) -> Value:
    """A vector, shaped to broadcast along one axis."""
    return ops.align_left(x, ndim - ops.normal_axis(axis, ndim))


def from_start(ids: Value, size: Size) -> Value:
    """Negative ids count from the end."""
    if ids.known is not None and all(isinstance(n, Dim) or n >= 0 for n in ids.known.flat):
        return ids
    ids = ops.cast(ids, np.int64)
    return ops.where(ids < 0, ids + size, ids)


def widened(x: Value) -> Value:
    """At least float32, for sums that would be coarse in half precision."""
    return ops.cast(x, np.float32) if x.dtype == np.float16 else x


def unstack(x: Value, count: int) -> list[Value]:
    """The `count` slices of the last axis, each without that axis."""
    return [ops.squeeze(column, -1) for column in ops.split(x, [1] * count, -1)]


def expect_ordered(min: float | None, max: float | None) -> None:
    if min is not None and max is not None and min > max:
        raise ModelError(f"min is {min} and max is {max}. Give a min that is no larger than max.")
