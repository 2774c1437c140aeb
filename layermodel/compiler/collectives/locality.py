"""Which nodes give a part of their result, or a term of it, from the parts of their inputs."""

from layermodel.compiler.collectives.shares import Shares
from layermodel.graph import Node, sizes
from layermodel.ops.primitives.effects import REQUIRE, REQUIRE_FINITE
from layermodel.ops.primitives.elementwise import Elementwise
from layermodel.ops.primitives.indexing import GATHER, SCATTER_ADD
from layermodel.ops.primitives.random import RANDOM
from layermodel.ops.primitives.reductions import ARGSORT, CUMSUM, MATMUL, REDUCE
from layermodel.ops.primitives.segments import REPEAT, SEGMENT_REDUCE
from layermodel.ops.primitives.shapes import BROADCAST, CONCAT, RESHAPE, SPLIT, TRANSPOSE
from layermodel.ops.primitives.sources import IOTA
from layermodel.ops.primitives.strings import HASH, LOOKUP

_ALONG_ANY_AXIS = (BROADCAST, TRANSPOSE, REQUIRE, REQUIRE_FINITE, REDUCE, MATMUL, IOTA, LOOKUP, HASH)


def is_local(node: Node, shares: Shares) -> bool:
    """A primitive that is not named here runs on whole values, which is always right."""
    op, values = node.op, (*node.inputs, *node.outputs)
    divided = [value for value in values if shares.divided_axes(value)]
    if not divided or any(shares.axis(value) is None for value in divided):
        return False
    if isinstance(op, Elementwise) or op in _ALONG_ANY_AXIS:
        return True
    first, last = values[0], values[-1]
    before, after = shares.axis(first), shares.axis(last)
    if op is RESHAPE:
        return sizes.count(first.shape[:before]) == sizes.count(last.shape[:after])
    if op in (CONCAT, SPLIT, CUMSUM):
        return all(shares.axis(value) != node.attrs["axis"] for value in values)
    if op is GATHER:
        return bool(before != node.attrs["axis"])
    if op is SCATTER_ADD:
        return bool(after != node.attrs["axis"])
    if op is ARGSORT:
        return before != first.ndim - 1
    if op is RANDOM:
        return after == 0
    if op in (SEGMENT_REDUCE, REPEAT):  # a list's items are on the process that has its row
        return all(shares.axis(x) == 0 and sizes.symbols(x.shape[0]) <= shares.of_fields for x in values)
    return False


def combining(node: Node, shares: Shares) -> str | None:
    """How the processes' results are combined, if a local node reduces the divided axis away."""
    if not node.outputs or shares.axis(node.outputs[0]) is not None:
        return None
    return str(node.attrs["kind"]) if node.op is REDUCE else "sum"
