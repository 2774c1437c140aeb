"""Builds the body of a loop from views and nodes, and from it a call of the loop kernel."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layermodel.compiler.schedule import Access, Argument, Call, estimate
from layermodel.compiler.views import View, counter
from layermodel.graph import Origin, Shape, Size
from layermodel.graph.types import DType
from layermodel.ops.primitives.libraries import CACHE_LINE
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.codegen.vector_math import FUNCTIONS
from layermodel.runtime.cpu.kernels.body import Address, Body, Operand, Step
from layermodel.runtime.cpu.kernels.loop import Loop

_CACHED_BYTES = 256 << 10  # rows of a smaller table are not worth prefetching
_TYPICAL_ROWS, _TYPICAL_ITEMS = 256, 4
_GATHER_CYCLES, _MEMORY_CYCLES = 16, 12  # per scattered vector, and per cache line of a large table


class BodyBuilder:
    """Collects the steps of a loop over `shape`. `arrange` gives a view that shape."""

    def __init__(self, shape: Shape, arrange: Callable[[View], View] | None = None) -> None:
        self.shape = shape or (1,)
        self._arrange = arrange or (lambda view: view.broadcast(self.shape))
        self.operands: list[View] = []
        self.steps: list[Step] = []
        self.reads: list[Access] = []
        self.writes: list[Access] = []
        self._numbers: dict[Hashable, int] = {}

    def step(self, op: str, dtype: DType, *inputs: int, detail: Any = None) -> int:
        step = Step(op, dtype.name, inputs, detail)
        if step not in self._numbers:
            self._numbers[step] = len(self.steps)
            self.steps.append(step)
        return self._numbers[step]

    def load(self, view: View) -> int:
        return self._load(self._arrange(view))

    def store(self, view: View, value: int, op: str = "store", one_to_one: bool = True) -> None:
        view = self._arrange(view)
        address, indices = self._address(view)
        self.step(op, view.dtype, value, *indices, detail=address)
        self.writes.append(Access(view, view.row_source() if one_to_one else None))
        if op == "add_to":
            self.reads.append(self.writes[-1])

    def body(self, axes: Sequence[int]) -> Body:
        operands = (
            Operand(v.dtype.name, tuple(v.strides[a] for a in axes), v.buffer is None) for v in self.operands
        )
        return Body(tuple(operands), tuple(self.steps))

    def arguments(self) -> list[Argument]:
        return [Argument(view.buffer, view.offset, view.strides[0]) for view in self.operands]

    @property
    def may_fail(self) -> bool:
        return any(step.op in ("check", "index") for step in self.steps)

    def _load(self, view: View) -> int:
        address, indices = self._address(view)
        self.reads.append(Access(view, view.row_source()))
        return self.step("load", view.dtype, *indices, detail=address)

    def _address(self, view: View) -> tuple[Address, list[int]]:
        indices = []
        for lookup in view.lookups:
            index = self._load(lookup.ids)
            if not lookup.proven:
                limit = self._load(counter(lookup.limit).broadcast(self.shape))
                index = self.step("index", np.dtype(np.int64), index, limit)
            indices.append(index)
        if view not in self._numbers:
            self._numbers[view] = len(self.operands)
            self.operands.append(view)
        far = any(isinstance(x.limit, int) and x.limit * x.stride > _CACHED_BYTES for x in view.lookups)
        return Address(self._numbers[view], tuple(x.stride for x in view.lookups), far), indices


def loop_call(builder: BodyBuilder, origin: Origin) -> Call:
    """A loop that only stores and checks."""
    return _call(builder, origin, 0, None)


def reduction_call(
    builder: BodyBuilder,
    origin: Origin,
    kind: str,
    result: int,
    out: View,
    reduced: int,
    offsets: View | None,
) -> Call:
    """Reduce the last `reduced` axes of the loop into `out`, or pool the last axis by `offsets`."""
    rank = len(builder.shape)
    kept = out.broadcast(builder.shape[: rank - reduced])
    out = kept.rearranged(builder.shape, lambda strides: (*strides, *[0] * reduced))
    builder.operands.append(out)
    builder.writes.append(Access(out, out.row_source()))
    call = _call(builder, origin, reduced, offsets)
    assert isinstance(call.kernel, Loop)
    call.kernel = replace(call.kernel, reduction=kind, result=result)
    return call


def _call(builder: BodyBuilder, origin: Origin, reduced: int, offsets: View | None) -> Call:
    rows, first_reduced = builder.shape[0], len(builder.shape) - reduced
    axes, sizes = _merged_axes(builder, first_reduced, pooled=offsets is not None)
    row_elements = 1
    if len(axes) == 2 and not reduced and _adjacent(builder, 0, axes[1], sizes[1]):
        row_elements, axes, sizes = int(sizes[1]), axes[1:], [rows * sizes[1]]
    body = builder.body(axes)
    typical = [size if isinstance(size, int) else _TYPICAL_ROWS for size in sizes]
    if offsets is not None:  # the last axis is one row's items
        typical[-1] = _TYPICAL_ITEMS
    # The choice sets the order of additions, so it must not depend on the batch that happened to come first.
    vector_axis, cycles = _best_vector_axis(body, typical, first=int(offsets is not None))
    if offsets is not None:
        typical[-1] = 1 + estimate(sizes[-1]) // max(estimate(rows), 1)
    extent = next((Argument(None, size) for size in sizes[1:] if not isinstance(size, int)), Argument(None))
    if offsets is not None:
        extent = Argument(offsets.buffer, offsets.offset, offsets.dtype.itemsize)
        builder.reads.append(Access(offsets))
    fixed = range(1, len(sizes) - (offsets is not None))
    shape = tuple(
        size if axis in fixed and isinstance(size, int) else None for axis, size in enumerate(sizes)
    )
    reduced = sum(axis >= first_reduced for axis in axes)
    kernel = Loop(body, shape, vector_axis, row_elements, reduced=reduced, pooled=offsets is not None)
    cost: Size = math.ceil(cycles * row_elements * math.prod(typical[1:]))
    if extent.buffer is None and extent.offset != 0:
        cost = -(-cost // typical[sizes.index(extent.offset, 1)]) * extent.offset
    call = Call(kernel, rows, [extent, *builder.arguments()], builder.reads, builder.writes, cost, origin)
    call.may_fail = builder.may_fail
    if vector_axis == 0 and row_elements == 1:
        call.row_multiple = target().lanes
        call.wants_rows = 8 * target().lanes if reduced else 1
    return call


def _merged_axes(builder: BodyBuilder, first_reduced: int, pooled: bool) -> tuple[list[int], list[Size]]:
    """Drops inner sizes of 1, and merges neighbours that every operand steps through evenly."""
    axes: list[int] = [0]
    sizes: list[Size] = [builder.shape[0]]
    for axis, size in enumerate(builder.shape[1:], 1):
        same_role = (axes[-1] >= first_reduced) == (axis >= first_reduced)
        if (
            len(axes) > 1
            and same_role
            and isinstance(sizes[-1], int)
            and size != 1
            and _adjacent(builder, axes[-1], axis, size)
        ):
            axes[-1], sizes[-1] = axis, sizes[-1] * size
        elif size != 1 or (pooled and axis == first_reduced):
            axes.append(axis)
            sizes.append(size)
    return axes, sizes


def _adjacent(builder: BodyBuilder, outer: int, inner: int, size: Size) -> bool:
    if not isinstance(size, int) or any(step.detail.far for step in builder.steps if step.op == "load"):
        return False
    return all(view.strides[outer] == size * view.strides[inner] for view in builder.operands)


def _best_vector_axis(body: Body, sizes: Sequence[int], first: int) -> tuple[int | None, float]:
    """The axis to vectorise, if any from `first` on pays, and the rough cycles per element."""
    work = sum(FUNCTIONS[step.op][1] if step.op in FUNCTIONS else 1 for step in body.steps)
    options: dict[int | None, float] = {}
    for axis in reversed(range(first, len(sizes))):
        varies: list[bool] = []
        cycles = work
        for step in body.steps:
            stored = step.op in ("store", "add_to")
            varies.append(any(varies[i] for i in step.inputs[stored:]))
            if isinstance(step.detail, Address):
                operand = body.operands[step.detail.operand]
                stride, size = operand.strides[axis], np.dtype(operand.dtype).itemsize
                if step.op == "add_to" and (varies[-1] or not stride):
                    break  # two lanes might add to one element
                scattered = varies[-1] or (stride != size and (stored or stride != 0))
                if scattered and not operand.is_counter:
                    cycles += 3 if stride == 2 * size and not varies[-1] else _GATHER_CYCLES
                cycles += _MEMORY_CYCLES * step.detail.far * target().lanes * size // CACHE_LINE
                varies[-1] |= stride != 0
        else:
            options[axis] = cycles * -(-sizes[axis] // target().lanes) / sizes[axis]
    options[None] = 2 * work + _MEMORY_CYCLES * sum(
        step.op == "load" and step.detail.far for step in body.steps
    )
    return min(options.items(), key=lambda option: option[1])
