"""Checks and conversions that many expansions apply to their inputs."""

from layermodel.errors import DataError, ModelError
from layermodel.graph import Dim, Shape, Value, sizes
from layermodel.ops.primitives.base import expect_integers, normal_axis
from layermodel.ops.primitives.shapes import reshape
from layermodel.ops.primitives.sources import contents


def shaped_like(x: Value, like: Value) -> Value:
    """`x` in the shape of `like`. Only sizes of 1 may differ, so [B] and [B, 1] never make [B, B]."""
    own, wanted = ([size for size in value.shape if size != 1] for value in (x, like))
    try:
        if x.ndim == like.ndim or len(own) == len(wanted):
            for a, b in zip(x.shape, like.shape) if x.ndim == like.ndim else zip(own, wanted):
                sizes.unify(a, b)
        elif sizes.hint(x.size) != 1:
            raise DataError("Their axes differ.")
        return x if x.shape == like.shape else reshape(x, like.shape)
    except DataError as error:
        raise DataError(f"{like.type} and {x.type} must have the same shape. {error}") from None


def expect_vector(x: Value, what: str) -> None:
    if x.ndim != 1:
        raise DataError(f"The {what} must be a vector, not {x.type}. Flatten it first.")


def sizes_in(x: Value) -> Shape:
    """The integers that an input holds, as sizes. Those that came from a shape stay symbolic."""
    expect_integers(x.type, "sizes")
    return tuple(item if isinstance(item, Dim) else int(item) for item in contents(x, symbolic=True).flat)


def axes_from(x: Value, axis: int) -> range:
    return range(normal_axis(axis, x.ndim), x.ndim)


def as_matrix(x: Value, axis: int) -> Value:
    """The axes before `axis` make up the rows, and the others the columns."""
    axis = axis if axis == x.ndim else normal_axis(axis, x.ndim)
    return reshape(x, (sizes.count(x.shape[:axis]), sizes.count(x.shape[axis:])))


def channel_axis(x: Value, order: str) -> int:
    """Where the channels are in a batch of images of any rank."""
    if order not in ("NCHW", "NHWC"):
        raise ModelError(f"The order {order!r} is unknown. Use 'NCHW' or 'NHWC'.")
    if x.ndim < 2:
        raise DataError(f"{x.type} has no channel axis. It needs the batch axis and at least one more.")
    return 1 if order == "NCHW" else x.ndim - 1
