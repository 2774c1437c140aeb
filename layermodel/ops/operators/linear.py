"""Matrix products."""

from layermodel import ops
from layermodel.graph import sizes
from layermodel.ops import Value, operator


def flatten_from(x: Value, axis: int) -> Value:
    """Merge the axes from `axis` on. The leading ones stay apart, so rows stay rows for the compiler."""
    axis = ops.normal_axis(axis, x.ndim)
    return ops.reshape(x, (*(x.shape[:axis] or (1,)), sizes.count(x.shape[axis:])))


@operator()
def FC(x: Value, w: Value, b: Value, *, axis: int = 1, axis_w: int = 1) -> Value:
    """x times the transpose of w [N, K], plus b. The axes of x from `axis` on make up K."""
    w = ops.reshape(w, (sizes.count(w.shape[:axis_w]), sizes.count(w.shape[axis_w:])))
    y = flatten_from(x, axis) @ ops.transpose(w) + ops.reshape(b, w.shape[:1])
    return ops.reshape(y, (*x.shape[:axis], w.shape[0]))
