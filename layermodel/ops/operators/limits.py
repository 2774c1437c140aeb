"""Operators that limit or rescale gradients, rates and parameters."""

import numpy as np

from layermodel import ops
from layermodel.errors import ModelError
from layermodel.ops import Rows, Value, operator
from layermodel.ops import update_rules as rules
from layermodel.ops.updating import apply_constraint, flat_rows


def _scaled_down(g: Value, norm: Value, limit: Value) -> Value:
    return g * ops.where(norm > limit, limit / norm, 1)


@operator(no_gradient=True)
def ClipTensorByScaling(g: Value, norm: Value, factor: Value | None = None, *, threshold: float) -> Value:
    """g, scaled by threshold / norm if that is below 1. The threshold is first multiplied by `factor`."""
    limit = ops.as_value(threshold, g.dtype) if factor is None else threshold * ops.reshape(factor, ())
    return _scaled_down(g, ops.reshape(norm, ()), limit)


@operator(no_gradient=True)
def ClipGradientByNorm(
    w: Value, g: Value, ids: Value | None = None, *, threshold: float, p: int = 2, relative: bool = False
) -> tuple[Value, Value]:
    """g, scaled down to the p-norm `threshold`, or with `relative` to that times w's. Also |g| / |w| as [1].

    With `ids`, the norms are those of the summed rows and of w's touched rows.
    """
    whole = g
    if ids is not None:
        ids, whole = ops.merge_rows(*flat_rows(w, Rows(ids, g)))
        w = ops.gather(w, ids)
    norm, w_norm = (ops.reduce_sum(abs(x)) if p == 1 else ops.sqrt(rules.squared_norm(x)) for x in (whole, w))
    limit = threshold * w_norm if relative else ops.as_value(threshold, g.dtype)
    return _scaled_down(g, norm, limit), ops.reshape(ops.where(norm > 0, norm / w_norm, 0), [1])


@operator(no_gradient=True)
def ClipGradientByValue(g: Value, ids: Value | None = None, *, min: float, max: float) -> Value:
    """g, clipped. With `ids`, each id's summed row is clipped and shared equally among its occurrences."""
    if ids is None:
        return ops.clip(g, min, max)
    distinct, place = ops.unique(ids)
    total = ops.scatter_add(g, place, distinct.shape[0])
    uses = ops.scatter_add(ops.full(ids.shape, 1, g.dtype), place, distinct.shape[0])
    return ops.gather(ops.clip(total, min, max) / ops.align_left(uses, g.ndim), place)


@operator(no_gradient=True)
def Lars(
    w: Value,
    g: Value,
    decay: Value,
    trust: Value,
    lr_max: Value,
    *,
    offset: float = 0.5,
    lr_min: float = 0.02,
) -> Value:
    """trust / (|g| / |w| + decay + offset), or 1 while |w| is 0, kept within lr_min and lr_max; as [1]."""
    decay, trust, lr_max = (ops.reshape(x, ()) for x in (decay, trust, lr_max))
    factor = rules.lars_factor(w, g, decay + offset, trust)
    return ops.reshape(ops.maximum(ops.minimum(factor, lr_max), lr_min), [1])


@operator(no_gradient=True)
def EnsureClipped(
    w: Value,
    ids: Value | None = None,
    g: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    """w, with all of it or the rows `ids` clipped. g is not used."""
    return apply_constraint(lambda rows: ops.clip(rows, min, max), w, ids)


@operator(no_gradient=True)
def SparseNormalize(
    w: Value, ids: Value, g: Value | None = None, *, use_max_norm: bool = True, norm: float = 1
) -> Value:
    """w, with the rows `ids` scaled to `norm`; with `use_max_norm`, only the longer ones. g is not used."""
    return apply_constraint(lambda rows: rules.scale_rows_to(rows, norm, use_max_norm), w, ids)


@operator(no_gradient=True)
def SparseLpRegularizer(
    w: Value, ids: Value, g: Value | None = None, *, p: float = 2, reg_lambda: float = 1e-5
) -> Value:
    """w, with each of the rows `ids` shrunk once, as by the regularizer `SparseLpNorm`. g is not used."""
    if p not in (1, 2):
        raise ModelError(f"p is {p}. Use 1 or 2.")
    return apply_constraint(lambda rows: rules.shrink(rows, p, reg_lambda), w, ids)


@operator(no_gradient=True)
def WeightScale(
    w: Value,
    t: Value,
    *,
    stepsize: int,
    upper_bound_iter: int = 2**63 - 1,
    scale: float = 1,
    sparse: bool = False,
) -> Value:
    """w times `scale` if t + 1 is a multiple of `stepsize` and below the bound; otherwise w.

    With `sparse`, meant for tables, the steps in between touch no row.
    """
    if stepsize < 1:
        raise ModelError(f"stepsize is {stepsize}. It must be 1 or more.")
    following = ops.reshape(t, ()) + 1
    due = ops.equal(following % stepsize, 0) & (following < upper_bound_iter)
    if not sparse:
        return ops.where(due, w * scale, w)
    ids = ops.segment_positions(ops.reshape(ops.cast(due, np.int64) * w.shape[0], [1]))
    return ops.set_rows(w, ids, ops.gather(w, ids) * scale)
