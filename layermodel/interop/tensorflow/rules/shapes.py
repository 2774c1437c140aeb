"""Operators that make or move elements without looking at them."""

import numpy as np

from layermodel.graph.types import STRING
from layermodel.interop.tensorflow.messages import INT32
from layermodel.interop.tensorflow.rules.base import Call, Op, Operand, cast, int64, rule, same_as
from layermodel.ops.operators.onnx.slicing import BEYOND

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")

same_as(2, BroadcastTo="OnnxExpand", ExpandDims="OnnxUnsqueeze", Reshape="TfReshape", Tile="OnnxTile")
same_as(2, Transpose="TfTranspose")
same_as(
    3,
    BatchToSpaceND="TfBatchToSpaceND",
    Range="OnnxRange",
    Slice="TfSlice",
    SpaceToBatchND="TfSpaceToBatchND",
)


@rule("Shape", "ShapeN")
def _shapes(call: Call, *inputs: str) -> list[Op]:
    return [cast(Op("OnnxShape", x), call.dtype("out_type", INT32)) for x in inputs]


@rule("Size")
def _size(call: Call, x: str) -> Op:
    return cast(Op("Size", x), call.dtype("out_type", INT32))


@rule("Rank")
def _rank(call: Call, x: str) -> Op:
    return cast(Op("Size", Op("OnnxShape", x)), np.dtype(np.int32))


@rule("Fill")
def _fill(call: Call, shape: str, value: str) -> Op:
    return Op("OnnxExpand", value, shape)


@rule("OnesLike", "ZerosLike")
def _fill_like(call: Call, x: str) -> Op:
    value = np.array("", STRING) if call.dtype() == STRING else call.number(call.node.op == "OnesLike")
    return Op("OnnxExpand", value, Op("OnnxShape", x))


@rule("Squeeze")
def _squeeze(call: Call, x: str) -> Op:
    axes = call.attr("squeeze_dims", "list.i", [])
    return Op("Squeeze", x, dims=axes) if axes else Op("OnnxSqueeze", x)


@rule("Concat")
def _concat(call: Call, axis: str, x: str, *others: str) -> Op:
    return Op("Concat", x, *others, axis=call.integer(axis))


@rule("ConcatV2")
def _concat_axis_last(call: Call, x: str, y: str, *others: str) -> Op:
    inputs = [x, y, *others]
    return _concat(call, inputs[-1], *inputs[:-1])


@rule("Pack")
def _pack(call: Call, x: str, *others: str) -> Op:
    return Op("Concat", x, *others, axis=call.attr("axis", "i", 0), add_axis=True)


@rule("Unpack")
def _unpack(call: Call, x: str) -> Op:
    return Op("Split", x, outputs=call.count("num"), axis=call.attr("axis", "i", 0), add_axis=True)


@rule("Split")
def _split(call: Call, axis: str, x: str) -> Op:
    return Op("Split", x, outputs=call.count("num_split"), axis=call.integer(axis))


@rule("SplitV")
def _split_unevenly(call: Call, x: str, sizes: str, axis: str) -> Op:
    return Op("TfSplitV", x, sizes, outputs=call.count("num_split"), axis=call.integer(axis))


@rule("StridedSlice")
def _slice(call: Call, x: str, begin: str, end: str, strides: str) -> Op:
    return Op("TfStridedSlice", x, begin, end, strides, **call.given(**dict.fromkeys(_MASKS, "i")))


@rule("ReverseV2")
def _reverse(call: Call, x: str, axes: str) -> Op:
    chosen = int64(*call.integers(axes))
    if not len(chosen):
        return Op("Copy", x)
    last = np.full_like(chosen, -1)
    return Op("OnnxSlice", x, last, last * BEYOND, chosen, last)


def _starts_then_ends(paddings: str) -> Operand:
    return Op("FlattenToVec", Op("Transpose", paddings))


@rule("Pad", "PadV2")
def _pad(call: Call, x: str, paddings: str, fill: str = "") -> Op:
    return Op("OnnxPad", x, _starts_then_ends(paddings), fill)


@rule("MirrorPad")
def _mirror(call: Call, x: str, paddings: str) -> Op:
    return Op(
        "OnnxPad", x, _starts_then_ends(paddings), mode=call.choice("mode", "REFLECT", "SYMMETRIC").lower()
    )


@rule("MatrixBandPart")
def _band(call: Call, x: Operand, below: str, above: str) -> Op:
    if (count := call.integer(below)) >= 0:
        x = Op("OnnxTrilu", x, np.int64(-count), upper=True)
    if (count := call.integer(above)) >= 0:
        x = Op("OnnxTrilu", x, np.int64(count), upper=False)
    return x if isinstance(x, Op) else Op("Copy", x)
