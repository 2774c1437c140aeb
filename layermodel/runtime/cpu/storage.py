"""Where each value of a graph lives, and the copies that it takes to put it there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from layermodel.compiler import native_ops
from layermodel.compiler.schedule import Access, Argument, Call
from layermodel.compiler.views import View, allocate, constant_view, counter
from layermodel.graph import Graph, Node, Origin, Size, Type, Value
from layermodel.ops.primitives.indexing import GATHER
from layermodel.ops.primitives.reductions import CUMSUM
from layermodel.ops.primitives.shapes import BROADCAST, CONCAT, RESHAPE, SPLIT, TRANSPOSE
from layermodel.ops.primitives.sources import CONSTANT, IOTA, SIZES
from layermodel.runtime.cpu.constants import run_now
from layermodel.runtime.cpu.kernels.transpose import Transpose
from layermodel.runtime.cpu.loop_calls import BodyBuilder, loop_call


class Storage:
    """`views` holds each value once it has been computed; `calls` collects the work in order."""

    def __init__(self, graph: Graph) -> None:
        self.users = graph.users()
        self.calls: list[Call] = []
        self.origin = Origin()  # given to new calls
        self.inputs = [_input_view(value) for value in graph.inputs]
        self.views = dict(zip(graph.inputs, self.inputs))
        self.outputs = {name: allocate(value.type, external=True) for name, value in graph.outputs.items()}
        self.id_limits: dict[Value, Size] = {}  # ids that are known to lie below a limit
        self.paired: dict[tuple[View, bool], View] = {}  # bfloat16 forms that have been made
        self._places = {value: self.outputs[name] for name, value in graph.outputs.items()}
        for node in reversed(graph.nodes):
            self._place_inputs(node)

    def destination(self, value: Value) -> View:
        """Where the value's producer should write: straight into an output or a concatenation, if it can."""
        if value not in self._places:
            regrouped = any(
                user.op is RESHAPE and user.outputs[0].shape[:1] != value.shape[:1]
                for user in self.users[value]
            )
            self._places[value] = allocate(value.type) if regrouped else self.padded(value.type)
        return self._places[value]

    def padded(self, type: Type) -> View:
        return allocate(type, padded=True)

    def add(self, call: Call, *results: Value) -> None:
        self.calls.append(call)
        for value in results:
            self.views[value] = replace(self.destination(value), writers=(call,))

    def add_views(self, node: Node) -> None:
        """Lower a node that moves no data, or a concatenation, whose parts are mostly in place."""
        out, attrs, sources = node.outputs[0], node.attrs, [self.views[value] for value in node.inputs]
        if node.op is SPLIT:
            self.views.update(zip(node.outputs, _parts(sources[0], node.outputs, attrs["axis"])))
        elif node.op is CONCAT:
            whole = self.destination(out)
            parts = map(self.copy, sources, _parts(whole, node.inputs, attrs["axis"]))
            self.views[out] = replace(
                whole, writers=tuple({call: None for part in parts for call in part.writers})
            )
        elif node.op is RESHAPE:
            view = sources[0].reshaped(out.shape) or self.contiguous(node.inputs[0]).reshaped(out.shape)
            assert view is not None
            self.views[out] = view
        elif node.op is GATHER:
            self.views[out] = self.gathered(node.inputs[0], node.inputs[1], attrs["axis"])
        elif node.op is TRANSPOSE:
            self.views[out] = sources[0].transposed(attrs["axes"])
        elif node.op is BROADCAST:
            self.views[out] = sources[0].broadcast(out.shape)
        elif node.op is CONSTANT:
            self.views[out] = constant_view(attrs["value"])
        elif node.op is SIZES:
            self.views[out] = counter(attrs["items"][0], (1,), (0,))
        elif node.op is IOTA:
            self.views[out] = counter(0, out.shape, (1,))
            self.id_limits[out] = out.shape[0]

    def gathered(self, table: Value, ids: Value, axis: int) -> View:
        """Single numbers are looked up lane by lane, so a vector that is itself looked up is stored first."""
        source = self.plain(table) if table.ndim == 1 and self.views[table].lookups else self.views[table]
        return source.gathered(axis, self.views[ids], self.is_proven(ids, table.shape[axis]))

    def is_proven(self, ids: Value, limit: Size) -> bool:
        if ids.op is CONSTANT:
            return (
                isinstance(limit, int) and ids.attrs["value"].min() >= 0 and ids.attrs["value"].max() < limit
            )
        margin = limit - self.id_limits[ids] if ids in self.id_limits else None
        return isinstance(margin, int) and margin >= 0

    def plain(self, value: Value) -> View:
        """The value in memory, with nothing to look up."""
        if not self.views[value].is_plain:
            self.views[value] = self.copy(self.views[value], self.destination(value))
        return self.views[value]

    def contiguous(self, value: Value) -> View:
        view, fresh = self.views[value], allocate(value.type)
        dense = all(size == 1 or a == b for size, a, b in zip(view.shape, view.strides, fresh.strides))
        return view if view.is_plain and dense else self.copy(view, fresh)

    def copy(self, source: View, dest: View) -> View:
        """`dest`, holding the source's elements."""
        source = source.broadcast(dest.shape)
        if 0 in dest.shape:
            return dest
        if _same_elements(source, dest):
            return source
        call = _transposing_call(source, dest, self.origin)
        if call is None:
            builder = BodyBuilder(dest.shape)
            builder.store(dest, builder.load(source))
            call = loop_call(builder, self.origin)
        self.calls.append(call)
        return replace(dest, writers=(call,))

    @contextmanager
    def done_once_if_constant(self, source: View) -> Iterator[None]:
        """If the source is a constant, the calls added in this block run now, and leave constants."""
        start = len(self.calls)
        yield
        if source.buffer is not None and source.buffer.array is not None:
            for call in self.calls[start:]:
                run_now(call)
            del self.calls[start:]

    def _place_inputs(self, node: Node) -> None:
        if node.op is CONCAT:
            for value, part in zip(
                node.inputs, _parts(self.destination(node.outputs[0]), node.inputs, node.attrs["axis"])
            ):
                if value.op not in _DENSE_WRITERS:
                    self._places.setdefault(value, part)
        elif node.op is RESHAPE and node.outputs[0] in self._places:
            view = self._places[node.outputs[0]].reshaped(node.inputs[0].shape)
            if view and node.inputs[0].op not in _DENSE_WRITERS:
                self._places.setdefault(node.inputs[0], view)


# These kernels write contiguous vectors, so they cannot write into a column of something else.
_DENSE_WRITERS = (native_ops.OFFSETS, native_ops.ITEM_ROWS, native_ops.GROUP_IDS, CUMSUM)


def _input_view(value: Value) -> View:
    """An input that is there only to carry a size may have any shape; nothing reads it."""
    fixed = all(isinstance(size, int) for size in value.shape[1:])
    return allocate(value.type if fixed else Type(np.uint8, ()), external=True)


def _parts(whole: View, parts: tuple[Value, ...], axis: int) -> list[View]:
    views = []
    start: Size = 0
    for part in parts:
        views.append(whole.sliced(axis, start, part.shape[axis]))
        start = start + part.shape[axis]
    return views


def _same_elements(a: View, b: View) -> bool:
    same_steps = all(size == 1 or x == y for size, x, y in zip(a.shape, a.strides, b.strides))
    return a.is_plain and a.buffer is b.buffer and a.offset == b.offset and same_steps


def _transposing_call(source: View, dest: View, origin: Origin) -> Call | None:
    if len(dest.shape) == 2 and all(isinstance(size, int) for size in dest.shape):
        source, dest = source.broadcast((1, *source.shape)), dest.broadcast((1, *dest.shape))
    if (
        len(dest.shape) != 3
        or not source.is_plain
        or (source.strides[1], dest.strides[2], dest.dtype.itemsize) != (4, 4, 4)
    ):
        return None
    rows, height, width = dest.shape
    if not isinstance(height, int) or not isinstance(width, int) or min(height, width) < 4:
        return None
    kernel = Transpose(
        height, width, (source.strides[0], source.strides[2]), (dest.strides[0], dest.strides[1])
    )
    arguments = [Argument(view.buffer, view.offset, view.strides[0]) for view in (source, dest)]
    reads, writes = ([Access(view, view.row_source())] for view in (source, dest))
    return Call(kernel, rows, arguments, reads, writes, height * width // 2, origin)
