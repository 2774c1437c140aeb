"""Rules for matrix products of which a part is the same for all candidates."""

import itertools

import numpy as np

from layermodel import ops
from layermodel.compiler.per_request import low_rank
from layermodel.compiler.per_request.markers import (
    MIXED,
    is_once,
    mask_of,
    mixed,
    places_in_sides,
    same_for_all_rows,
    taken,
)
from layermodel.compiler.per_request.mixed import fixed_positions
from layermodel.graph import RuleSet, Value
from layermodel.ops.primitives.indexing import GATHER
from layermodel.ops.primitives.reductions import MATMUL
from layermodel.ops.primitives.shapes import RESHAPE, TRANSPOSE

_FIELDS_FIRST = (1, 0, 2)

hoist = RuleSet()


@hoist(MATMUL)
def multiply_each_side(a: Value, b: Value) -> Value | None:
    """The request's share of a first layer is one row, which then acts as a bias."""
    if a.op is not MIXED or b.ndim != 2:
        return None
    shared, own = a.inputs
    if a.ndim > 2:
        return mixed(shared @ b, own @ b, mask_of(a))
    for_shared, for_own = taken(b, mask_of(a), 0)
    return sum(low_rank.product_terms(shared, for_shared), own @ for_own)


@hoist(ops.add)
def add_biases_first(a: Value, b: Value) -> Value | None:
    """The layer's bias joins the request's share, so that each candidate gets one addition."""
    if a.op is not ops.add or a.ndim != 2 or not same_for_all_rows(b, 2) or a.inputs[0].op is not MATMUL:
        return None
    return a.inputs[0] + (a.inputs[1] + b) if same_for_all_rows(a.inputs[1], 2) else None


@hoist(TRANSPOSE)
def multiply_each_field(x: Value, *, axes: tuple[int, ...]) -> Value | None:
    """Where each field has a matrix of its own, the request's fields stay the request's."""
    if axes != _FIELDS_FIRST or x.op is not MATMUL:
        return None
    by_field, matrices = x.inputs
    if not _is_mixed_transposed(by_field, _FIELDS_FIRST) or matrices.ndim != 3 or not matrices.type.is_static:
        return None
    (fields,) = by_field.inputs
    if fields.shape[1] != x.shape[0]:
        return None
    shared, own = (
        ops.transpose(ops.transpose(side, axes) @ weights, axes)
        for side, weights in zip(fields.inputs, taken(matrices, mask_of(fields), 0))
    )
    return mixed(shared, own, mask_of(fields))


@hoist(GATHER)
def pair_each_side(x: Value, ids: Value, *, axis: int) -> Value | None:
    """The products of all pairs of vectors, block by block, so that no candidate holds the request's vectors.

    Those within the request then join its share of the next layer.
    """
    positions = fixed_positions(x, ids, axis)
    if positions is None or x.ndim != 2 or x.op is not RESHAPE or x.inputs[0].op is not MATMUL:
        return None
    a, transposed = x.inputs[0].inputs
    if a.op is not MIXED or not _is_mixed_transposed(transposed, (0, 2, 1)) or a.ndim != 3:
        return None
    (b,) = transposed.inputs
    rows, columns = np.divmod(positions, int(b.shape[1]))
    row_shared, column_shared = np.array(mask_of(a))[rows], np.array(mask_of(b))[columns]
    chosen = row_shared & column_shared
    if not (is_once(a) and is_once(b)) or x.shape[0] != a.shape[0] or chosen.all():
        return None
    rows, columns = places_in_sides(a)[rows], places_in_sides(b)[columns]

    blocks: dict[Value, int] = {}  # of the candidates' pairs, and where each starts
    places = np.zeros_like(positions)
    for first, second in itertools.product((0, 1), repeat=2):  # the sides: 0 is the request's
        within = (row_shared != first) & (column_shared != second)
        if not within.any():
            continue
        (left, i), (right, j) = (a.inputs[first], rows), (b.inputs[second], columns)
        if first < second:  # on the right, the request's vectors are one matrix for all candidates
            (left, i), (right, j) = (right, j), (left, i)
        block = _pairs(left, right)
        start = blocks.setdefault(block, sum(int(x.shape[1]) for x in blocks)) if first or second else 0
        places[within] = start + i[within] * right.shape[1] + j[within]
    own = ops.gather(ops.concat(list(blocks), 1), ops.constant(places[~chosen]), 1)
    if not chosen.any():
        return own
    return mixed(ops.gather(_pairs(a.inputs[0], b.inputs[0]), ops.constant(places[chosen]), 1), own, chosen)


def _pairs(a: Value, b: Value) -> Value:
    """[rows, m, width] and [rows or 1, n, width] give [rows, m * n]."""
    b = ops.squeeze(b, 0) if b.shape[0] != a.shape[0] else b
    return ops.reshape(a @ ops.transpose(b), (a.shape[0], a.shape[1] * b.shape[-2]))


def _is_mixed_transposed(x: Value, axes: tuple[int, ...]) -> bool:
    return x.op is TRANSPOSE and x.attrs["axes"] == axes and x.inputs[0].op is MIXED
