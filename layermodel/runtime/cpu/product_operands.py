"""Copies of a matrix product's operands, in the layouts that its kernels read."""

from dataclasses import replace

from layermodel.compiler.schedule import Access, Argument, Call
from layermodel.compiler.views import View, allocate
from layermodel.graph import Type
from layermodel.runtime.cpu.codegen.builder import FLOAT
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.kernels.bfloat16 import Pairs
from layermodel.runtime.cpu.storage import Storage


def with_adjacent_columns(storage: Storage, b: View) -> View:
    columns = int(b.shape[-1])
    if b.strides[-1] == FLOAT.itemsize or columns == 1:
        return b
    # Only a buffer's first size may be symbolic.
    order = sorted(range(len(b.shape)), key=lambda axis: isinstance(b.shape[axis], int))
    b = b.transposed(order)
    wide = allocate(Type(FLOAT, (*b.shape[:-1], columns + -columns % target().lanes)))
    copy = storage.copy(b, wide.sliced(len(order) - 1, 0, columns))
    return copy.transposed([order.index(axis) for axis in range(len(order))])


def in_panels(storage: Storage, b: View, widest: int) -> View:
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


def paired(storage: Storage, x: View) -> View:
    """[depth, n] as [depth / 2, n] pairs of bfloat16, which then move about as if they were float32."""
    of_rows = not isinstance(x.shape[0], int) or (
        isinstance(x.shape[1], int) and x.strides[0] != FLOAT.itemsize
    )
    x = x if of_rows else x.transposed((1, 0))
    if (x, of_rows) not in storage.paired:
        source = with_adjacent_columns(storage, x)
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
