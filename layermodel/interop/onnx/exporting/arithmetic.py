"""ONNX forms of the primitives that compute: element-wise maths, reductions and products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layermodel.errors import ModelError
from layermodel.graph import Node
from layermodel.graph.types import STRING, DType
from layermodel.interop.onnx.exporting.builder import Builder, Tensor
from layermodel.ops.primitives.elementwise import CAST

Formula = Callable[..., Tensor]  # takes the builder, the operands' type and the operands

_SAME_NAME = "Add Sub Mul Pow Neg Abs Floor Sqrt Exp Log Tanh Sin Cos Less Equal Sign"
_RENAMED = {"LessEqual": "LessOrEqual", "Maximum": "Max", "Minimum": "Min"}
_REDUCTIONS = {"sum": "ReduceSum", "prod": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def computed_in(dtype: DType) -> DType:
    """onnxruntime has kernels for few operators on the narrow types, so those are widened."""
    if dtype.kind in "iub":
        return np.dtype(np.int32 if dtype.itemsize < 4 or dtype == np.int32 else np.int64)
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def widened(formula: Formula) -> Callable[..., Tensor]:
    """A rule that applies the formula in a type that onnxruntime supports."""

    def rule(b: Builder, node: Node, *inputs: Tensor) -> Tensor:
        conditions = getattr(node.op, "conditions", 0)
        dtype, result = node.inputs[conditions].dtype, node.outputs[0].dtype
        if dtype == np.uint64:
            raise ModelError(f"{node.origin} computes in uint64, which onnxruntime cannot. Cast to int64.")
        wide = computed_in(dtype)
        made = formula(
            b,
            wide,
            *inputs[:conditions],
            *(b.cast(x, dtype, wide) for x in inputs[conditions:]),
            **node.attrs,
        )
        return made if node.op.name in ("Less", "LessEqual", "Equal") else b.cast(made, wide, result)

    return rule


def _operator(op_type: str) -> Formula:
    return lambda b, _, *inputs: b(op_type, *inputs)


def _guarded_division(b: Builder, op_type: str, dtype: DType, x: Tensor, y: Tensor) -> Tensor:
    """An integer divided by zero gives 0 here, and would stop onnxruntime's process."""
    if y.const_value is not None and y.const_value.numpy().all():
        return b(op_type, x, y)
    zero = b.constant(0, dtype)
    is_zero = b("Equal", y, zero)
    return b("Where", is_zero, zero, b(op_type, x, b("Where", is_zero, b.constant(1, dtype), y)))


def _divide(b: Builder, dtype: DType, x: Tensor, y: Tensor) -> Tensor:
    return b("Div", x, y) if dtype.kind == "f" else _guarded_division(b, "Div", dtype, x, y)


def _remainder(b: Builder, dtype: DType, x: Tensor, y: Tensor) -> Tensor:
    if dtype.kind != "f":
        return _guarded_division(b, "Mod", dtype, x, y)
    rest = b("Mod", x, y, fmod=1)  # has the sign of x, not of y
    signs_differ = b("Less", b("Mul", b("Sign", rest), b("Sign", y)), b.constant(0, dtype))
    return b("Where", signs_differ, b("Add", rest, y), rest)


def _relu(b: Builder, dtype: DType, x: Tensor) -> Tensor:
    return b("Relu", x) if dtype.kind == "f" else b("Max", x, b.constant(0, dtype))


def _log1p(b: Builder, dtype: DType, x: Tensor) -> Tensor:
    """Scaling by x over what was really added to 1 keeps tiny values exact."""
    one = b.constant(1, dtype)
    total = b("Add", x, one)
    scaled = b("Mul", b("Log", total), b("Div", x, b("Sub", total, one)))
    is_own_result = b("Or", b("Equal", total, one), b("Equal", x, b.constant(np.inf, dtype)))
    return b("Where", is_own_result, x, scaled)


def _sigmoid(b: Builder, dtype: DType, x: Tensor) -> Tensor:
    """onnxruntime's own Sigmoid errs by up to 1e-7 whatever the result, which ruins small probabilities."""
    return b("Reciprocal", b("Add", b("Exp", b("Neg", x)), b.constant(1, dtype)))


def _softplus(b: Builder, dtype: DType, x: Tensor) -> Tensor:
    return b("Add", b("Relu", x), _log1p(b, dtype, b("Exp", b("Neg", b("Abs", x)))))


def _erf(b: Builder, dtype: DType, x: Tensor) -> Tensor:
    return b.cast(b("Erf", b.cast(x, dtype, np.float32)), np.float32, dtype)


def reduction(b: Builder, dtype: DType, x: Tensor, *, kind: str, axes: tuple[int, ...]) -> Tensor:
    if kind != "sum" or dtype != np.int64:
        return b(_REDUCTIONS[kind], x, axes, keepdims=0)
    for axis in sorted(axes, reverse=True):  # ReduceSum goes through doubles, and is inexact above 2^53
        padded = b("Pad", x, [1, 0], b.constant(0, dtype), [axis])
        x = b("Gather", _cumsum(b, dtype, padded, axis=axis), b.constant(-1, np.int64), axis=axis)
    return x


def _reduce(b: Builder, node: Node, x: Tensor) -> Tensor:
    source = node.inputs[0]
    if (
        node.attrs["kind"] == "sum"
        and source.op is CAST
        and source.inputs[0].dtype == bool
        and source.dtype == np.int64
    ):
        return b("ReduceSum", x, node.attrs["axes"], keepdims=0)  # a count is small
    return widened(reduction)(b, node, x)


def _cumsum(b: Builder, dtype: DType, x: Tensor, *, axis: int) -> Tensor:
    return b("CumSum", x, b.constant(axis, np.int64))


def _cast(b: Builder, node: Node, x: Tensor) -> Tensor:
    source, target = node.inputs[0].dtype, node.outputs[0].dtype
    if STRING in (source, target):
        raise ModelError(f"{node.origin} converts between text and numbers, which ONNX does differently.")
    return b.cast(x, source, target)


def _argsort(b: Builder, node: Node, x: Tensor) -> Tensor:
    source = node.inputs[0]
    wide = b.cast(x, source.dtype, computed_in(source.dtype))
    return b.outputs("TopK", 2, wide, b.sizes(source.shape[-1:]), largest=0)[1]


def _require(b: Builder, node: Node, condition: Tensor, subject: Tensor) -> tuple[()]:
    b.require(condition, node.attrs["problem"])
    return ()


def _require_finite(b: Builder, node: Node, x: Tensor) -> tuple[()]:
    infinity = b.constant(np.inf, node.inputs[0].dtype)
    b.require(b("Less", b("Abs", x), infinity), f"{node.attrs['what']} is not finite")
    return ()


def _first_input(b: Builder, node: Node, x: Tensor, *others: Tensor) -> Tensor:
    return x


_FORMULAS: dict[str, Formula] = {
    **{name: _operator(name) for name in (*_SAME_NAME.split(), "MatMul", "Where")},
    **{name: _operator(op_type) for name, op_type in _RENAMED.items()},
    "CumSum": _cumsum,
    "Div": _divide,
    "Erf": _erf,
    "Log1p": _log1p,
    "Mod": _remainder,
    "Relu": _relu,
    "Sigmoid": _sigmoid,
    "Softplus": _softplus,
}
RULES: dict[str, Callable[..., Any]] = {
    **{name: widened(formula) for name, formula in _FORMULAS.items()},
    **{name: _operator(name) for name in ("And", "Or", "Not")},
    **dict.fromkeys(("Identity", "StopGradient", "WithGradient"), _first_input),
    "ArgSort": _argsort,
    "Cast": _cast,
    "Reduce": _reduce,
    "Require": _require,
    "Show": lambda b, node, x: (),  # printing is for debugging, and changes no result
    "RequireFinite": _require_finite,
}
