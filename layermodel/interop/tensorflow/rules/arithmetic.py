"""Element-wise maths, reductions, products, random numbers and strings."""

import numpy as np

from layermodel.graph.types import STRING
from layermodel.interop.importing import Unsupported
from layermodel.interop.tensorflow.messages import INT32, INT64
from layermodel.interop.tensorflow.rules.base import Call, Op, Operand, cast, rule, same_as
from layermodel.ops.data_types import data_type_for_dtype

_SAME = "Abs Cos Elu Erf Exp Floor Log Log1p Relu Sigmoid Sign Sin Softplus Softsign Sqrt StopGradient Tanh"
_AS_IN_ONNX = "Acos Asin Atan Ceil Cosh Expm1 IsInf LogSoftmax Reciprocal Selu Sinh Softmax Tan"
same_as(1, **{name: name for name in _SAME.split()})
same_as(1, **{name: f"Onnx{name}" for name in _AS_IN_ONNX.split()})
same_as(1, Inv="OnnxReciprocal", IsNan="IsNaN", LogicalNot="Not", Neg="Negative", Square="Sqr")
same_as(1, PlaceholderWithDefault="Copy", swish_f32="Swish")
same_as(2, **{name: f"Onnx{name}" for name in ("Div", "Equal", "Greater", "Less", "Mul", "Pow", "Sub")})
same_as(
    2,
    GreaterEqual="OnnxGreaterOrEqual",
    LessEqual="OnnxLessOrEqual",
    LogicalAnd="OnnxAnd",
    LogicalOr="OnnxOr",
)
same_as(2, FloorMod="OnnxMod", Maximum="OnnxMax", Minimum="OnnxMin", RealDiv="OnnxDiv")
same_as(3, SelectV2="OnnxWhere")


@rule("Add", "AddV2")
def _add(call: Call, a: str, b: str) -> Op:
    return Op("TfStringJoin" if call.dtype() == STRING else "OnnxAdd", a, b)


@rule("AddN")
def _add_all(call: Call, x: str, *others: str) -> Op:
    return Op("OnnxSum", x, *others)


@rule("BiasAdd", "BiasAddV1")
def _add_bias(call: Call, x: str, bias: str) -> Op:
    if call.choice("data_format", "NHWC", "NCHW") == "NCHW":
        return Op("Add", x, bias, broadcast=True, axis=1)
    return Op("Add", x, bias)


@rule("FloorDiv")
def _floor_divide(call: Call, a: str, b: str) -> Op:
    if call.dtype().kind == "f":
        return Op("Floor", Op("OnnxDiv", a, b))
    return Op("OnnxDiv", Op("OnnxSub", a, Op("OnnxMod", a, b)), b)


@rule("Mod", "TruncateMod")
def _truncated_remainder(call: Call, a: str, b: str) -> Op:
    return Op("OnnxMod", a, b, fmod=1)


@rule("DivNoNan")
def _divide_or_zero(call: Call, a: str, b: str) -> Op:
    # The divisor is replaced too, or the gradient would be NaN where it is 0.
    is_zero = Op("OnnxEqual", b, call.number(0))
    return Op(
        "OnnxWhere", is_zero, call.number(0), Op("OnnxDiv", a, Op("OnnxWhere", is_zero, call.number(1), b))
    )


@rule("MulNoNan")
def _multiply_or_zero(call: Call, a: str, b: str) -> Op:
    return Op("OnnxWhere", Op("OnnxEqual", b, call.number(0)), call.number(0), Op("OnnxMul", a, b))


@rule("SquaredDifference")
def _squared_difference(call: Call, a: str, b: str) -> Op:
    return Op("Sqr", Op("OnnxSub", a, b))


@rule("NotEqual")
def _differs(call: Call, a: str, b: str) -> Op:
    return Op("Not", Op("OnnxEqual", a, b))


@rule("Select")
def _select(call: Call, condition: str, a: str, b: str) -> Op:
    return Op("Where", condition, a, b, broadcast_on_rows=True)


@rule("ClipByValue")
def _clip(call: Call, x: str, low: str, high: str) -> Op:
    return Op("OnnxMax", Op("OnnxMin", x, high), low)


@rule("Rsqrt")
def _reciprocal_root(call: Call, x: Operand) -> Op:
    return Op("OnnxReciprocal", Op("Sqrt", x))


@rule("Erfc")
def _complementary_erf(call: Call, x: str) -> Op:
    return Op("Sub", call.number(1), Op("Erf", x))


@rule("Rint", "Round")
def _round(call: Call, x: str) -> Op:
    return Op("OnnxRound" if call.dtype().kind == "f" else "Copy", x)


@rule("Relu6")
def _relu6(call: Call, x: str) -> Op:
    return Op("Clip", x, min=0, max=6)


@rule("LeakyRelu")
def _leaky_relu(call: Call, x: str) -> Op:
    return Op("LeakyRelu", x, alpha=call.attr("alpha", "f", 0.2))


@rule("IsFinite")
def _is_finite(call: Call, x: str) -> Op:
    return Op("LT", Op("Abs", x), call.number(np.inf))


@rule("CheckNumerics", "CheckNumericsV2")
def _check_numerics(call: Call, x: str) -> Op:
    problem = f"The model allows only finite numbers here: {call.attr('message', 's', '')!r}."
    return Op("TfChecked", x, _is_finite(call, x), problem=problem)


@rule("Cast")
def _cast(call: Call, x: str) -> Op:
    if call.attr("Truncate", "b", False):
        raise Unsupported("Truncate")
    return cast(x, call.dtype("DstT", call.attr("DstT", "type")))


@rule("Bucketize")
def _bucketize(call: Call, x: str) -> Op:
    """A number on a boundary belongs to the bucket above it, and NaN to the last: so count from the top."""
    mirrored = [-boundary for boundary in reversed(call.attr("boundaries", "list.f"))]
    negated = Op("Negative", x if call.dtype() == np.float64 else cast(x, np.dtype(np.float32)))
    return Op("Sub", np.int32(len(mirrored)), Op("Bucketize", negated, boundaries=mirrored))


@rule("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")
def _reduce(call: Call, x: str, axes: str) -> Op:
    kind, keeps = (
        {"All": "Min", "Any": "Max"}.get(call.node.op, call.node.op),
        call.attr("keep_dims", "b", False),
    )
    return Op(f"OnnxReduce{kind}", x, axes, keepdims=keeps, noop_with_empty_axes=True)


@rule("ArgMax", "ArgMin")
def _position(call: Call, x: str, axis: str) -> Op:
    numbers = cast(x, np.dtype(np.int32)) if call.dtype() == np.bool_ else x
    position = Op(f"Onnx{call.node.op}", numbers, axis=call.integer(axis), keepdims=False)
    return cast(position, call.dtype("output_type", INT64))


@rule("Cumsum")
def _running_total(call: Call, x: str, axis: str) -> Op:
    return Op("OnnxCumSum", x, axis, **call.given(exclusive="b", reverse="b"))


@rule("TopKV2")
def _top(call: Call, x: str, k: str) -> list[Op]:
    both = Op("OnnxTopK", x, k, outputs=2)
    return [Op("Copy", both), cast(both.output(1), call.dtype("index_type", INT32))]


@rule("MatMul")
def _multiply(call: Call, a: str, b: str) -> Op:
    flip_a, flip_b = (call.attr(f"transpose_{side}", "b", False) for side in "ab")
    return Op("BatchMatMul", a, b, trans_a=flip_a, trans_b=flip_b)


@rule("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _multiply_batches(call: Call, a: str, b: str) -> Op:
    left, right = (cast(x, call.dtype("Tout")) if "Tout" in call.node.attrs else x for x in (a, b))
    flips = {"trans_a": call.attr("adj_x", "b", False), "trans_b": call.attr("adj_y", "b", False)}
    return Op("BatchMatMul", left, right, **flips)


@rule("Einsum")
def _einsum(call: Call, x: str, *others: str) -> Op:
    return Op("OnnxEinsum", x, *others, equation=call.attr("equation", "s"))


@rule("RandomStandardNormal", "RandomUniform")
def _random(call: Call, shape: str) -> Op:
    seeds = call.attr("seed", "i", 0), call.attr("seed2", "i", 0)
    return Op(
        "OnnxRandomUniform" if call.node.op == "RandomUniform" else "OnnxRandomNormal",
        Op("OnnxConstantOfShape", shape),
        dtype=int(data_type_for_dtype(call.dtype("dtype"))),
        random_seed=(seeds[0] * 65537 + seeds[1]) % (1 << 32) if any(seeds) else None,
    )


@rule("AsString")
def _as_string(call: Call, x: str) -> Op:
    fill = call.choice("fill", "", " ", "+", "-", "0", "#")
    return Op(
        "TfAsString", x, fill=fill, **call.given(precision="i", scientific="b", shortest="b", width="i")
    )


@rule("StringJoin")
def _join(call: Call, x: str, *others: str) -> Op:
    return Op("TfStringJoin", x, *others, **call.given(separator="s"))


@rule("StringToHashBucketFast")
def _hash(call: Call, x: str) -> Op:
    return Op("TfStringToHashBucketFast", x, num_buckets=call.attr("num_buckets", "i"))
