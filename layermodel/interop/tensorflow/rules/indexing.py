"""Operators that read, write, find or group by position or by key."""

import numpy as np

from layermodel.interop.tensorflow.messages import INT32
from layermodel.interop.tensorflow.rules.base import Call, Op, Operand, cast, int64, rule, same_as

_WIDE = np.dtype(np.int64)
_KINDS = ("Max", "Mean", "Min", "Prod", "SqrtN", "Sum")

same_as(
    4,
    LookupTableFind="TfLookupTableFind",
    LookupTableFindV2="TfLookupTableFind",
    SparseToDense="TfSparseToDense",
)


def _not_negative(ids: str) -> Op:
    """ONNX's operators would count these from the end."""
    wide = cast(ids, _WIDE)
    return Op("TfChecked", wide, Op("GE", wide, np.int64(0)), problem="Positions start at 0.")


@rule("Gather", "GatherV2", "ResourceGather")
def _gather(call: Call, x: str, ids: str, axis: str = "") -> Op:
    batch_dims = call.attr("batch_dims", "i", 0)
    along = call.integer(axis) if axis else batch_dims
    if batch_dims:
        return Op("TfBatchGather", x, ids, axis=along, batch_dims=batch_dims)
    return Op("Gather", x, ids, axis=along or None)


@rule("GatherNd", "ResourceGatherNd")
def _gather_slices(call: Call, x: str, ids: str) -> Op:
    call.choice("bad_indices_policy", "", "DEFAULT", "ERROR")
    return Op("OnnxGatherND", x, _not_negative(ids))


@rule("TensorScatterAdd", "TensorScatterMax", "TensorScatterMin", "TensorScatterUpdate")
def _scatter_into(call: Call, x: Operand, ids: str, updates: str) -> Op:
    call.choice("bad_indices_policy", "", "DEFAULT", "ERROR")
    reduction = {"Max": "max", "Min": "min", "Update": "none"}.get(
        call.node.op.removeprefix("TensorScatter"), "add"
    )
    return Op("OnnxScatterND", x, _not_negative(ids), updates, reduction=reduction)


@rule("ScatterNd")
def _scatter(call: Call, ids: str, updates: str, shape: str) -> Op:
    return _scatter_into(call, Op("OnnxExpand", call.number(0), shape), ids, updates)


@rule("OneHot")
def _one_hot(call: Call, ids: str, depth: str, on: str, off: str) -> Op:
    """A negative id marks no class, like one that is too large."""
    wide = cast(ids, _WIDE)
    classes = Op("OnnxWhere", Op("LT", wide, np.int64(0)), cast(depth, _WIDE), wide)
    return Op(
        "OnnxOneHot", classes, depth, Op("Concat", off, on, axis=0, add_axis=True), **call.given(axis="i")
    )


@rule("Where")
def _coordinates(call: Call, x: str) -> Op:
    return Op("Transpose", Op("OnnxNonZero", x))


@rule("Unique")
def _unique(call: Call, x: str) -> list[Op]:
    both = Op("TfUnique", x, outputs=2)
    return [Op("Copy", both), cast(both.output(1), call.dtype("out_idx", INT32))]


def _kind(call: Call) -> str:
    return next(kind for kind in _KINDS if f"Segment{kind}" in call.node.op).lower()


@rule("SegmentMax", "SegmentMean", "SegmentMin", "SegmentProd", "SegmentSum")
def _reduce_segments(call: Call, x: Operand, ids: str, count: str = "") -> Op:
    return Op("TfSegmentReduce", x, ids, count, kind=_kind(call))


@rule(
    *(
        f"SparseSegment{kind}{ending}"
        for kind in ("Mean", "SqrtN", "Sum")
        for ending in ("", "WithNumSegments")
    )
)
def _pool_rows(call: Call, table: str, rows: str, ids: str, count: str = "") -> Op:
    return _reduce_segments(call, Op("Gather", table, rows), ids, count)


@rule(*(f"UnsortedSegment{kind}" for kind in ("Max", "Min", "Prod", "Sum")))
def _reduce_unsorted(call: Call, x: str, ids: str, count: str) -> Op:
    return Op("TfUnsortedSegmentReduce", x, ids, count, kind=_kind(call))


@rule("Bincount")
def _count_all(call: Call, ids: str, count: str, weights: str) -> Op:
    return Op("TfBincount", Op("FlattenToVec", ids), count, Op("FlattenToVec", weights))


@rule("DenseBincount")
def _count_by_row(call: Call, ids: str, count: str, weights: str) -> Op:
    return Op("TfBincount", ids, count, weights, **call.given(binary_output="b"))


@rule("DynamicPartition")
def _partition(call: Call, x: str, partitions: str) -> Op:
    return Op("TfDynamicPartition", x, partitions, outputs=call.count("num_partitions"))


@rule("DynamicStitch", "ParallelDynamicStitch")
def _stitch(call: Call, *inputs: str) -> Op:
    count = call.count("N")
    pairs = zip(inputs, call.node.expect_inputs(2 * count)[count:])
    return Op("TfDynamicStitch", *(tensor for pair in pairs for tensor in pair))


@rule("SparseFillEmptyRows")
def _fill_empty_rows(call: Call, indices: str, values: str, shape: str, default: str) -> Op:
    return Op("TfSparseFillEmptyRows", indices, values, shape, default, outputs=4)


@rule("SparseReshape")
def _reshape_sparse(call: Call, indices: str, shape: str, new_shape: str) -> Op:
    return Op("TfSparseReshape", indices, shape, new_shape, outputs=2)


@rule("SparseTensorDenseMatMul")
def _multiply_sparse(call: Call, indices: str, values: str, shape: str, dense: str) -> Op:
    row = np.int64(call.attr("adjoint_a", "b", False))
    table = Op("Transpose", dense) if call.attr("adjoint_b", "b", False) else dense
    picked = Op("Gather", table, Op("Gather", indices, 1 - row, axis=1))
    weighted = Op("Mul", picked, Op("OnnxUnsqueeze", values, int64(1)))
    rows = Op("Gather", _not_negative(indices), row, axis=1)
    return Op("TfUnsortedSegmentReduce", weighted, rows, Op("Gather", shape, row), kind="sum")


@rule("LookupTableSize", "LookupTableSizeV2")
def _table_size(call: Call, keys: str, values: str) -> Op:
    return Op("Size", Op("TfUnique", keys))
