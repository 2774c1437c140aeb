"""Finds the matrix products whose left operand is largely zero, and builds their calls."""

import math

import numpy as np

from layermodel import ops
from layermodel.compiler.schedule import Access, Argument, Call
from layermodel.compiler.simplify import number
from layermodel.compiler.views import OWN_ROW, View, allocate
from layermodel.graph import Node, Type, Value
from layermodel.ops.primitives.shapes import RESHAPE, TRANSPOSE
from layermodel.runtime.cpu.codegen.builder import FLOAT, INT
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.kernels import sparse_matmul
from layermodel.runtime.cpu.kernels.sparse_matmul import SparseProduct
from layermodel.runtime.cpu.loop_calls import BodyBuilder
from layermodel.runtime.cpu.product_operands import in_panels, with_adjacent_columns
from layermodel.runtime.cpu.storage import Storage

_SMALLEST = 64  # with less depth, or fewer rows, finding the zeros costs what skipping them saves
_BLOCK, _GRADIENT_BLOCK = 96, 144  # rows that share the fetching of each patch of B


def columns_to_take(node: Node, a: View, b: View) -> int:
    """How many of the first columns of A [m, k] times B [k, n] are best made by skipping A's zeros."""
    if len(a.shape) != 2 or len(b.shape) != 2 or not isinstance(b.shape[1], int):
        return 0
    large = all(size >= _SMALLEST for size in a.shape if isinstance(size, int))
    worthwhile = large and FLOAT.itemsize in a.strides and _is_rectified(node.inputs[0])
    return sparse_matmul.paying_columns(b.shape[1]) if worthwhile else 0


def _is_rectified(value: Value) -> bool:
    """Whether it is zero wherever some ReLU is. Dropout alone leaves too few zeros."""
    factors = [value]
    for x in factors:
        masked = x.op is ops.where and number(x.inputs[2]) == 0
        condition = x.inputs[0] if masked else x
        if x.op is ops.relu or (masked and condition.op is ops.less and condition.inputs[1].op is ops.relu):
            return True
        sources = x.inputs[1:2] if masked else x.inputs if x.op in (ops.multiply, RESHAPE, TRANSPOSE) else ()
        factors += [source for source in sources if source not in factors]
    return False


def sparse_call(storage: Storage, a: View, b: View, epilogue: BodyBuilder) -> Call:
    (rows, depth), columns, width = a.shape, int(b.shape[1]), sparse_matmul.panel_width()
    packed, constant = isinstance(depth, int), b.buffer.array if b.buffer else None
    finite = constant is not None and bool(np.isfinite(constant).all())
    with storage.done_once_if_constant(b):
        b = in_panels(storage, b, width) if packed else with_adjacent_columns(storage, b)
    sums, nonzeros = allocate(Type(FLOAT, (rows, columns)), padded=True), allocate(Type(INT, (rows,)))
    panel_stride = b.strides[0] if packed else width * FLOAT.itemsize
    strides = a.strides[0], a.strides[1], b.strides[-2], panel_stride, sums.strides[0]
    kernel = SparseProduct(epilogue.body((0, 1)), columns, *strides, packed, finite)
    left, *room = (Argument(view.buffer, view.offset, view.strides[0]) for view in (a, sums, nonzeros))
    arguments = [Argument(None, depth), left, Argument(b.buffer, b.offset), *room, *epilogue.arguments()]
    reads = [Access(a, a.row_source()), Access(b), *epilogue.reads]
    writes = [*epilogue.writes, Access(sums, OWN_ROW), Access(nonzeros, OWN_ROW)]
    cost = (depth + 8) * math.ceil(columns / target().lanes / 3)
    call = Call(kernel, rows, arguments, reads, writes, cost, storage.origin, epilogue.may_fail)
    call.wants_rows = _BLOCK if packed else _GRADIENT_BLOCK
    return call
