"""Lays out a matrix product's operands for the tiled kernel, and builds its call."""

import math
from dataclasses import replace

import numpy as np

from layermodel import ops
from layermodel.compiler.fusion import Group
from layermodel.compiler.native_ops import MATMUL_BY_GROUP, MATMUL_OVER_ROWS
from layermodel.compiler.schedule import Access, Argument, Call
from layermodel.compiler.simplify import number
from layermodel.compiler.views import OWN_ROW, View, allocate, capacity
from layermodel.graph import Node, Size, Type, Value, sizes
from layermodel.ops.primitives.shapes import RESHAPE, TRANSPOSE
from layermodel.runtime.cpu.codegen.builder import FLOAT, INT
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.codegen.vector_math import FUNCTIONS
from layermodel.runtime.cpu.kernels import sparse_matmul
from layermodel.runtime.cpu.kernels.bfloat16 import Pairs
from layermodel.runtime.cpu.kernels.matmul import Product, panel_width
from layermodel.runtime.cpu.kernels.sparse_matmul import SparseProduct
from layermodel.runtime.cpu.loop_calls import BodyBuilder
from layermodel.runtime.cpu.storage import Storage

_DEEPEST_IN_ONE_PASS, _SHALLOWEST_SPARSE = 1024, 32
_EPILOGUE_CYCLES = 8  # the epilogue is repeated for each register of a tile, so it must be short
# Each block reads all of B. Short blocks keep activations in cache, which pays while B is cached too.
_SHORT_BLOCK, _LONG_BLOCK, _CACHED_ELEMENTS = 48, 144, 1 << 19
_SPARSE_BLOCK = 96


def fits_epilogue(product: Node, group: Group) -> bool:
    cycles = sum(FUNCTIONS[node.op.name][1] if node.op.name in FUNCTIONS else 1 for node in group.nodes)
    fixed_columns = isinstance(product.outputs[0].shape[-1], int)
    return (
        cycles <= _EPILOGUE_CYCLES and fixed_columns and _fixed_depth(product.inputs[0].shape[-1]) is not None
    )


def product_call(storage: Storage, node: Node, epilogue: BodyBuilder, bfloat16: bool = False) -> Call:
    """Small per-example products stay in float32: converting would cost them more than it saves."""
    out = node.outputs[0]
    a, b = map(storage.plain, node.inputs)
    axes = list(range(out.ndim))  # the output's axes in the kernel's order: batch, m, n
    if node.op is MATMUL_OVER_ROWS:
        a, b = a.transposed([*axes[1:], 0]), b.transposed([*axes[1:-1], 0, axes[-1]])
    elif node.op is MATMUL_BY_GROUP:
        axes = [*axes[1:-1], 0, axes[-1]]
        a = a.transposed(axes)
    columns, row_axis = capacity(out.shape[-1]), axes.index(0)
    shape = (*(out.shape[axis] for axis in axes[:-1]), columns)
    pairs = bfloat16 and out.ndim == 2 and all(isinstance(x.shape[-1], int) for x in node.inputs)
    if out.ndim == 2 and b.shape[-1] == columns and not pairs and _skips_zeros(node.inputs[0], a, columns):
        return _sparse_call(storage, a, b, epilogue)
    if b.shape[-1] != columns:  # the product fills each row's whole capacity; nothing reads the surplus
        b = storage.copy(b, allocate(Type(FLOAT, b.shape)))
        b = replace(b, shape=(b.shape[0], columns))
    if pairs:
        a = _paired(storage, a.transposed((1, 0))).transposed((1, 0))
    with storage.done_once_if_constant(b):
        b = _paired(storage, b) if pairs else b
        depth = b.shape[-2]
        packed = len(b.shape) == 2 and isinstance(depth, int)
        b = _packed(storage, b, panel_width()) if packed else _with_adjacent_columns(storage, b)
    a = a.broadcast((*shape[:-1], depth))
    if packed:
        b_strides, panel_stride = (0,) * (out.ndim - 2), b.strides[0]
    else:
        b = b.broadcast((*shape[:-2], depth, columns))
        b_strides, panel_stride = b.strides[:-2], panel_width() * FLOAT.itemsize
    fixed = tuple(None if axis == row_axis else int(size) for axis, size in enumerate(shape))
    strides = a.strides[:-1], a.strides[-1], b_strides, b.strides[-2], panel_stride
    kernel = Product(epilogue.body(axes), fixed, _fixed_depth(depth), *strides, pairs)

    a = a.transposed([axes.index(axis) for axis in range(out.ndim)])
    b_per_row = b_strides[0] if b_strides and row_axis == 0 else 0
    operands = Argument(a.buffer, a.offset, a.strides[0]), Argument(b.buffer, b.offset, b_per_row)
    arguments = [Argument(None, depth), *operands, *epilogue.arguments()]
    reads = [Access(a, a.row_source()), Access(b, b.row_source() if b_per_row else None), *epilogue.reads]
    cost = sizes.count(out.shape[1:-1]) * (depth + 4) * math.ceil(columns / target().lanes / 2)
    call = Call(
        kernel, out.shape[0], arguments, reads, epilogue.writes, cost, storage.origin, epilogue.may_fail
    )
    block = _SHORT_BLOCK if isinstance(depth, int) and depth * columns <= _CACHED_ELEMENTS else _LONG_BLOCK
    call.wants_rows = 1 if b_per_row else -(-block // (fixed[-2] or 1))
    call.row_multiple = 1 if fixed[-2] else 2
    return call


def _skips_zeros(value: Value, a: View, columns: int) -> bool:
    deep = not isinstance(a.shape[1], int) or a.shape[1] >= _SHALLOWEST_SPARSE
    return deep and FLOAT.itemsize in a.strides and sparse_matmul.pays(columns) and _is_rectified(value)


def _is_rectified(value: Value) -> bool:
    """Whether it is the result or the gradient of a ReLU, perhaps with dropout."""
    if value.op is ops.where:
        return 0 in map(number, value.inputs[1:])
    if value.op in (ops.multiply, RESHAPE, TRANSPOSE):
        return any(map(_is_rectified, value.inputs))
    return value.op is ops.relu


def _sparse_call(storage: Storage, a: View, b: View, epilogue: BodyBuilder) -> Call:
    (rows, depth), columns, width = a.shape, int(b.shape[1]), sparse_matmul.panel_width()
    packed, constant = isinstance(depth, int), b.buffer and b.buffer.array
    finite = constant is not None and bool(np.isfinite(constant).all())
    with storage.done_once_if_constant(b):
        b = _packed(storage, b, width) if packed else _with_adjacent_columns(storage, b)
    sums, nonzeros = allocate(Type(FLOAT, (rows, columns)), padded=True), allocate(Type(INT, (rows,)))
    strides = *a.strides, b.strides[-2], b.strides[0] if packed else width * FLOAT.itemsize, sums.strides[0]
    kernel = SparseProduct(epilogue.body((0, 1)), columns, *strides, packed, finite)
    left, *room = (Argument(view.buffer, view.offset, view.strides[0]) for view in (a, sums, nonzeros))
    arguments = [Argument(None, depth), left, Argument(b.buffer, b.offset), *room, *epilogue.arguments()]
    reads = [Access(a, a.row_source()), Access(b), *epilogue.reads]
    writes = [*epilogue.writes, Access(sums, OWN_ROW), Access(nonzeros, OWN_ROW)]
    cost = (depth + 8) * math.ceil(columns / target().lanes / 3)
    call = Call(kernel, rows, arguments, reads, writes, cost, storage.origin, epilogue.may_fail)
    call.wants_rows = _SPARSE_BLOCK if packed else _LONG_BLOCK
    return call


def _fixed_depth(depth: Size) -> int | None:
    return depth if isinstance(depth, int) and depth <= _DEEPEST_IN_ONE_PASS else None


def _with_adjacent_columns(storage: Storage, b: View) -> View:
    columns = int(b.shape[-1])
    if b.strides[-1] == FLOAT.itemsize or columns == 1:
        return b
    # Only a buffer's first size may be symbolic.
    order = sorted(range(len(b.shape)), key=lambda axis: isinstance(b.shape[axis], int))
    b = b.transposed(order)
    wide = allocate(Type(FLOAT, (*b.shape[:-1], columns + -columns % target().lanes)))
    copy = storage.copy(b, wide.sliced(len(order) - 1, 0, columns))
    return copy.transposed([order.index(axis) for axis in range(len(order))])


def _packed(storage: Storage, b: View, widest: int) -> View:
    """B as [panel, depth, columns of the panel], so that a tile reads it in order."""
    depth, columns = map(int, b.shape)
    width = min(widest, columns + -columns % target().lanes)
    whole, rest = divmod(columns, width)
    packed = allocate(Type(FLOAT, (whole + bool(rest), depth, width)))
    copies = []
    for first, panels, used in ((0, whole, width), (whole, 1, rest)):
        if panels and used:
            source = b.sliced(1, first * width, used)
            source = source.rearranged((panels, depth, used), lambda strides: (width * strides[1], *strides))
            copies.append(storage.copy(source, packed.sliced(0, first, panels).sliced(2, 0, used)))
    return replace(packed, writers=tuple(call for copy in copies for call in copy.writers))


def _paired(storage: Storage, x: View) -> View:
    """[depth, n] as [depth / 2, n] pairs of bfloat16, which then move about as if they were float32."""
    of_rows = not isinstance(x.shape[0], int) or (
        isinstance(x.shape[1], int) and x.strides[0] != FLOAT.itemsize
    )
    x = x if of_rows else x.transposed((1, 0))
    if (x, of_rows) not in storage.paired:
        source = _with_adjacent_columns(storage, x)
        rows, width = x.shape[0], int(x.shape[1])
        out = allocate(
            Type(FLOAT, ((rows + 1) // 2, width) if of_rows else (rows, (width + 1) // 2)), padded=True
        )
        kernel = Pairs(of_rows, width, source.strides[0], out.strides[0])
        dest = Argument(out.buffer, 0, out.strides[0] // (1 + of_rows))
        arguments = [Argument(source.buffer, source.offset, source.strides[0]), dest]
        reads, writes = (
            [Access(source, source.row_source())],
            [Access(out, None if of_rows else out.row_source())],
        )
        call = Call(
            kernel, rows, arguments, reads, writes, width // 8 + 1, storage.origin, needs_even_blocks=of_rows
        )
        storage.calls.append(call)
        storage.paired[x, of_rows] = replace(out, writers=(call,))
    return storage.paired[x, of_rows] if of_rows else storage.paired[x, of_rows].transposed((1, 0))
