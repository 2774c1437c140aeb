"""Matrix products, and products and distances row by row."""

from layermodel import ops
from layermodel.graph import sizes
from layermodel.ops import Value, operator
from layermodel.ops.operands import as_matrix, shaped_like
from layermodel.ops.operators.normalization import unit_length


def _flattened_from(x: Value, axis: int) -> Value:
    """Merge the axes from `axis` on. The leading ones stay apart, so rows stay rows for the compiler."""
    axis = axis if axis == x.ndim else ops.normal_axis(axis, x.ndim)
    return ops.reshape(x, (*(x.shape[:axis] or (1,)), sizes.count(x.shape[axis:])))


def _affine(x: Value, w: Value, b: Value | None, axis: int) -> Value:
    y = _flattened_from(x, axis) @ w
    if b is not None:
        y = y + ops.reshape(b, w.shape[1:])
    return ops.reshape(y, (*x.shape[:axis], w.shape[1]))


@operator()
def FC(x: Value, w: Value, b: Value | None = None, *, axis: int = 1, axis_w: int = 1) -> Value:
    """x times the transpose of w [N, K], plus b. The axes of x from `axis` on make up K."""
    return _affine(x, ops.transpose(as_matrix(w, axis_w)), b, axis)


@operator()
def FCTransposed(x: Value, w: Value, b: Value | None = None, *, axis: int = 1, axis_w: int = 1) -> Value:
    """x times w [K, N], plus b. The axes of x from `axis` on make up K."""
    return _affine(x, as_matrix(w, axis_w), b, axis)


@operator()
def MatMul(
    a: Value, b: Value, *, trans_a: bool = False, trans_b: bool = False, axis_a: int = 1, axis_b: int = 1
) -> Value:
    """The product of two matrices. Inputs of another rank are flattened at `axis_a` and `axis_b`."""
    return BatchMatMul(as_matrix(a, axis_a), as_matrix(b, axis_b), trans_a=trans_a, trans_b=trans_b)


@operator()
def BatchMatMul(a: Value, b: Value, *, trans_a: bool = False, trans_b: bool = False) -> Value:
    """The matrix product of the last two axes, as `numpy.matmul`."""
    left = ops.expand_dims(a, 0) if a.ndim == 1 else ops.transpose(a) if trans_a else a
    right = ops.expand_dims(b, 1) if b.ndim == 1 else ops.transpose(b) if trans_b else b
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    if len(added) == 2:
        return ops.reshape(left @ right, [1])
    return ops.squeeze(left @ right, *added)


def _row_sums(x: Value) -> Value:
    return ops.reduce_sum(x, range(1, x.ndim)) if x.ndim else ops.reshape(x, [1])


@operator()
def DotProduct(a: Value, b: Value) -> Value:
    """Each row's dot product: [B, ...] -> [B]."""
    return _row_sums(a * shaped_like(b, a))


@operator()
def CosineSimilarity(a: Value, b: Value) -> Value:
    """The cosine of each pair of rows, and 0 if either is all zeros: [B, ...] -> [B]."""
    return _row_sums(unit_length(a, range(1, a.ndim)) * unit_length(shaped_like(b, a), range(1, a.ndim)))


@operator()
def L1Distance(a: Value, b: Value) -> Value:
    """Each row's sum of absolute differences: [B, ...] -> [B]."""
    return _row_sums(abs(a - shaped_like(b, a)))


@operator()
def SquaredL2Distance(a: Value, b: Value) -> Value:
    """Half of each row's sum of squared differences: [B, ...] -> [B]."""
    difference = a - shaped_like(b, a)
    return _row_sums(difference * difference) * 0.5
