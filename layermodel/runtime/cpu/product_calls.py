"""Builds the call of a matrix product, with its epilogue."""

import math
from copy import copy
from dataclasses import replace

from layermodel.compiler.fusion import Group
from layermodel.compiler.native_ops import MATMUL_BY_GROUP, MATMUL_OVER_ROWS
from layermodel.compiler.schedule import Access, Argument, Call
from layermodel.compiler.views import allocate, capacity
from layermodel.graph import Node, Size, Type, sizes
from layermodel.runtime.cpu import sparse_calls
from layermodel.runtime.cpu.codegen.builder import FLOAT
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.codegen.vector_math import FUNCTIONS
from layermodel.runtime.cpu.kernels.matmul import Product, panel_width
from layermodel.runtime.cpu.loop_calls import BodyBuilder
from layermodel.runtime.cpu.product_operands import in_panels, paired, with_adjacent_columns
from layermodel.runtime.cpu.storage import Storage

_DEEPEST_IN_ONE_PASS = 1024
_EPILOGUE_CYCLES = 8  # the epilogue is repeated for each register of a tile, so it must be short
# Each block reads all of B. Short blocks keep activations in cache, which pays while B is cached too.
_SHORT_BLOCK, _LONG_BLOCK, _CACHED_ELEMENTS = 48, 144, 1 << 19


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
    pairs = bfloat16 and out.ndim == 2 and all(isinstance(x.shape[-1], int) for x in node.inputs)
    if not pairs and (first := sparse_calls.columns_to_take(node, a, b)):
        call = sparse_calls.sparse_call(storage, a, b.sliced(1, 0, first), epilogue)
        if first == columns:
            return call
        storage.calls.append(call)
        columns -= first
        b, epilogue = b.sliced(1, first, columns), _continued(epilogue, call, first)
    shape = (*(out.shape[axis] for axis in axes[:-1]), columns)
    if b.shape[-1] != columns:  # the product fills each row's whole capacity; nothing reads the surplus
        b = storage.copy(b, allocate(Type(FLOAT, b.shape)))
        b = replace(b, shape=(b.shape[0], columns))
    if pairs:
        a = paired(storage, a.transposed((1, 0))).transposed((1, 0))
    with storage.done_once_if_constant(b):
        b = paired(storage, b) if pairs else b
        depth = b.shape[-2]
        packed = len(b.shape) == 2 and isinstance(depth, int)
        b = in_panels(storage, b, panel_width()) if packed else with_adjacent_columns(storage, b)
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


def _continued(epilogue: BodyBuilder, call: Call, first: int) -> BodyBuilder:
    """The epilogue from a column on. It follows the call that fills the others, so readers wait for both."""
    rest = copy(epilogue)
    rest.operands = [view.sliced(1, first, view.shape[1] - first) for view in epilogue.operands]
    filled = (Access(replace(view, writers=(call,)), rows) for view, rows in epilogue.writes)
    rest.reads = [*epilogue.reads, *filled]
    return rest


def _fixed_depth(depth: Size) -> int | None:
    return depth if isinstance(depth, int) and depth <= _DEEPEST_IN_ONE_PASS else None
