"""Cross layers of low rank, whose request's columns need never be built for each candidate.

In `x0 * (h @ V + b) + x`, the request's columns of x0 only scale those of V and b. So the result's are
`h @ M + row`, with M and the row made once per request, and a later product with W is `h @ (M @ W)`.
"""

from functools import cache
from typing import NamedTuple

from layermodel import ops
from layermodel.compiler.per_request.markers import MIXED, is_once, mask_of, mixed, same_for_all_rows, taken
from layermodel.graph import RuleSet, Value
from layermodel.ops.primitives.reductions import MATMUL

_USUAL_CANDIDATES = 128  # over which the work that is done once per request is taken to spread

hoist = RuleSet()


class _Affine(NamedTuple):
    """The row plus `h @ matrix` for each term. Only the h differ between candidates."""

    terms: dict[Value, Value]
    row: Value


@hoist(ops.multiply)
def scale_each_side(a: Value, b: Value) -> Value | None:
    """A thin product is made in two parts, to keep what it makes of the request's columns apart."""
    x, other = (a, b) if a.op is MIXED else (b, a)
    if x.op is not MIXED or not is_once(x) or x.ndim != 2 or other.shape != x.shape:
        return None
    mask, affine = mask_of(x), _as_affine(other)
    if affine is None or len(affine.terms) != 1 or _depth(affine) >= sum(mask):
        return None
    ((h, matrix),) = affine.terms.items()
    parts = zip(x.inputs, taken(matrix, mask, 1), taken(affine.row, mask, affine.row.ndim - 1))
    shared, own = (side * (h @ weights + row) for side, weights, row in parts)
    return mixed(shared, own, mask)


def product_terms(shared: Value, weights: Value) -> list[Value]:
    """Values that add up to `shared @ weights`, with the fewest multiplications."""
    affine = _as_affine(shared)
    if affine is None or not affine.terms or not weights.type.is_static:
        return [shared @ weights]
    depth, (width, outputs) = _depth(affine), map(int, weights.shape)
    if depth * outputs * (1 + width / _USUAL_CANDIDATES) >= (depth + outputs) * width:
        return [shared @ weights]
    terms = [h @ (matrix @ weights) for h, matrix in affine.terms.items()]
    return [*terms, ops.broadcast_to(affine.row, (1, width)) @ weights]


def _depth(affine: _Affine) -> int:
    return sum(int(matrix.shape[0]) for matrix in affine.terms.values())


def _as_affine(result: Value) -> _Affine | None:
    @cache
    def visit(x: Value) -> _Affine | None:
        if same_for_all_rows(x, 2):
            return _Affine({}, x)
        if x.shape != result.shape or x.op not in (MATMUL, ops.add, ops.multiply):
            return None
        a, b = x.inputs
        if x.op is MATMUL:
            return _Affine({a: b}, ops.constant(0, x.dtype)) if b.type.is_static else None
        first, second = visit(a), visit(b)
        if first is None or second is None:
            return None
        if x.op is ops.add:
            both = {h: matrix + second.terms[h] for h, matrix in first.terms.items() if h in second.terms}
            return _Affine(first.terms | second.terms | both, first.row + second.row)
        if first.terms and second.terms:
            return None
        (terms, row), factor = (first, b) if first.terms else (second, a)
        return _Affine({h: matrix * factor for h, matrix in terms.items()}, row * factor)

    return visit(result)
