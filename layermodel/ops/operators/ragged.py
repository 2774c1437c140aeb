"""Operators on ragged data: all rows' items in one array, and one length per row."""

from layermodel import ops
from layermodel.ops import Value, operator


@operator(sparse_gradient="table", no_gradient=("ids", "lengths"))
def SparseLengthsSum(table: Value, ids: Value, lengths: Value) -> Value:
    """Sum each example's rows of the table: [ids] -> [batch, dim]."""
    return ops.segment_sum(ops.gather(table, ids), lengths)
