"""Operators that combine the elements along axes."""

from collections.abc import Callable, Sequence

import numpy as np

from layermodel import ops
from layermodel.errors import DataError, ModelError
from layermodel.graph import sizes
from layermodel.ops import Value, operator


def _reductions(kind: str, reduce: Callable[..., Value]) -> None:
    def over_axes(x: Value, *, axes: Sequence[int] = (), keepdims: bool = True) -> Value:
        return reduce(x, axes or None, bool(keepdims))

    def front(x: Value, *, num_reduce_dim: int = 1) -> Value:
        return reduce(x, range(num_reduce_dim))

    def back(x: Value, *, num_reduce_dim: int = 1) -> Value:
        return reduce(x, range(-num_reduce_dim, 0))

    over_axes.__doc__ = f"The {kind.lower()} over `axes`, by default all."
    front.__doc__ = f"The {kind.lower()} over the first `num_reduce_dim` axes."
    back.__doc__ = f"The {kind.lower()} over the last `num_reduce_dim` axes."
    operator(f"Reduce{kind}")(over_axes)
    operator(f"ReduceFront{kind}")(front)
    operator(f"ReduceBack{kind}")(back)


_reductions("Sum", ops.reduce_sum)
_reductions("Mean", ops.reduce_mean)
_reductions("Max", ops.reduce_max)
_reductions("Min", ops.reduce_min)


@operator()
def SumElements(x: Value, *, average: bool = False) -> Value:
    """The sum or mean of all elements, with no axes."""
    return ops.reduce_mean(x) if average else ops.reduce_sum(x)


@operator()
def SumSqrElements(x: Value, *, average: bool = False) -> Value:
    """The sum or mean of all squares, with no axes."""
    return SumElements(x * x, average=average)


@operator()
def AveragedLoss(x: Value) -> Value:
    """The mean of all elements, with no axes; 0 if there are none."""
    return ops.reduce_mean(x)


@operator()
def LpNorm(x: Value, *, p: float = 2, average: bool = False) -> Value:
    """The sum or mean of |x| to the power p, with shape [1]. No root is taken."""
    if p <= 0:
        raise ModelError(f"p is {p}. A norm needs p above 0.")
    powers = abs(x) if p == 1 else x * x if p == 2 else abs(x) ** p
    return ops.reshape(SumElements(powers, average=average), [1])


def argsort_falling(x: Value) -> Value:
    """The positions that sort the last axis downwards. Equal elements keep their order."""
    # Integers are complemented, since the most negative one has no negation.
    return ops.argsort(-x if x.dtype.kind == "f" else np.iinfo(x.dtype).max + np.iinfo(x.dtype).min - x)


@operator()
def TopK(x: Value, *, k: int, axis: int = -1) -> tuple[Value, Value, Value]:
    """The k largest along an axis, falling; their int64 positions on it; their positions in all of x.

    Of equal elements the earlier comes first.
    """
    rows = ops.move_axis(x, ops.normal_axis(axis, x.ndim), -1)
    if k < 1 or (sizes.hint(rows.shape[-1] - k) or 0) < 0:
        raise DataError(f"k is {k}. It must be from 1 to the size of axis {axis} of {x.type}.")
    positions = ops.slice_axis(argsort_falling(rows), -1, 0, k)
    everywhere = ops.move_axis(ops.reshape(ops.arange(x.size), x.shape), axis, -1)
    flat = ops.move_axis(ops.take_along_last(everywhere, positions), -1, axis)
    values = ops.gather(ops.reshape(x, [x.size]), flat)
    return values, ops.move_axis(positions, -1, axis), ops.reshape(flat, [flat.size])
