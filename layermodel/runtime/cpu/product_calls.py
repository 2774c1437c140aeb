"""Lays out a matrix product's operands for the tiled kernel, and builds its call."""

import math
from dataclasses import replace

from layermodel.compiler.fusion import Group
from layermodel.compiler.native_ops import MATMUL_OVER_ROWS
from layermodel.compiler.schedule import Access, Argument, Call
from layermodel.compiler.views import View, allocate, constant_view
from layermodel.graph import Node, Size, Type, sizes
from layermodel.ops.primitives.libraries import aligned_empty
from layermodel.runtime.cpu.codegen.builder import FLOAT
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.codegen.vector_math import FUNCTIONS
from layermodel.runtime.cpu.kernels.matmul import Product, panel_width
from layermodel.runtime.cpu.loop_calls import BodyBuilder
from layermodel.runtime.cpu.storage import Storage

_DEEPEST_IN_ONE_PASS = 1024
_EPILOGUE_CYCLES = 8  # the epilogue is repeated for each register of a tile, so it must be short
_BLOCK_ROWS = 144


def fits_epilogue(product: Node, group: Group) -> bool:
    cycles = sum(FUNCTIONS[node.op.name][1] if node.op.name in FUNCTIONS else 1 for node in group.nodes)
    return cycles <= _EPILOGUE_CYCLES and _fixed_depth(product.inputs[0].shape[-1]) is not None


def product_call(storage: Storage, node: Node, epilogue: BodyBuilder) -> Call:
    shape = node.outputs[0].shape
    a, b = map(storage.plain, node.inputs)
    if node.op is MATMUL_OVER_ROWS:
        a = a.transposed((1, 0))
    depth, columns = b.shape[-2], int(shape[-1])
    a = a.broadcast((*shape[:-1], depth))
    if len(b.shape) == 2 and isinstance(depth, int):
        b = _packed(storage, b)
        b_strides, b_step, panel_stride, b_rows = (0,) * (len(shape) - 2), b.strides[1], b.strides[0], None
    else:
        if b.strides[-1] != FLOAT.itemsize and columns > 1:
            wide = allocate(Type(FLOAT, (*b.shape[:-1], columns + -columns % target().lanes)))
            b = storage.copy(b, wide.sliced(len(b.shape) - 1, 0, columns))
        b = b.broadcast((*shape[:-2], depth, columns))
        b_strides, b_step, panel_stride = b.strides[:-2], b.strides[-2], panel_width() * FLOAT.itemsize
        b_rows = b.row_source() if b_strides else None
    kernel = Product(
        epilogue.body(range(len(shape))),
        (None, *map(int, shape[1:])),
        _fixed_depth(depth),
        a.strides[:-1],
        a.strides[-1],
        b_strides,
        b_step,
        panel_stride,
    )
    operands = [
        Argument(a.buffer, a.offset, a.strides[0]),
        Argument(b.buffer, b.offset, b_strides[0] if b_strides else 0),
    ]
    reads = [Access(a, a.row_source()), Access(b, b_rows), *epilogue.reads]
    cost = sizes.count(shape[1:-1]) * (depth + 4) * math.ceil(columns / target().lanes / 2)
    arguments = [Argument(None, depth), *operands, *epilogue.arguments()]
    call = Call(kernel, shape[0], arguments, reads, epilogue.writes, cost, storage.origin, epilogue.may_fail)
    call.wants_rows = -(-_BLOCK_ROWS // math.prod(map(int, shape[1:-1])))
    call.row_multiple = 2 if len(shape) == 2 else 1
    return call


def _fixed_depth(depth: Size) -> int | None:
    return depth if isinstance(depth, int) and depth <= _DEEPEST_IN_ONE_PASS else None


def _packed(storage: Storage, b: View) -> View:
    """B as [panel, depth, columns of the panel], so that a tile reads it in order. A constant is packed once."""
    depth, columns = map(int, b.shape)
    width = min(panel_width(), columns + -columns % target().lanes)
    whole, rest = divmod(columns, width)
    shape = (whole + bool(rest), depth, width)
    if b.buffer is not None and b.buffer.array is not None:
        array = aligned_empty(shape, FLOAT, zeroed=True)
        for panel, start in zip(array, range(0, columns, width)):
            panel[:, : columns - start] = b.as_array()[:, start : start + width]
        return constant_view(array)
    packed = allocate(Type(FLOAT, shape))
    copies = []
    for first, panels, used in ((0, whole, width), (whole, 1, rest)):
        if panels and used:
            source = b.sliced(1, first * width, used).rearranged(
                (panels, depth, used), lambda s: (width * s[1], *s)
            )
            copies.append(storage.copy(source, packed.sliced(0, first, panels).sliced(2, 0, used)))
    return replace(packed, writers=tuple(call for copy in copies for call in copy.writers))
