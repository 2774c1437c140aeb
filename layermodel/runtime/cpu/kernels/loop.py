"""The generated loop nest: element-wise work, reductions, pooled lookups and sparse updates."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.compiler.native_ops import POSITION
from layermodel.ops.primitives.libraries import CACHE_LINE
from layermodel.runtime.cpu.codegen import vector_math
from layermodel.runtime.cpu.codegen.builder import INT, WORD, Code, Num, Pointer
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.kernels.body import ONE_LANE, Address, Body, Emitter, Lanes, Operand, Place

_COMBINE: dict[str, Callable[[Num, Num], Num]] = {
    "sum": lambda a, b: a + b,
    "prod": lambda a, b: a * b,
    "max": vector_math.maximum,
    "min": vector_math.minimum,
}
_LINES_IN_FLIGHT = 128
_ACCUMULATORS = 8

Bounds = tuple[Num | int, Num | int]
Chunk = tuple[Num | int, Lanes]


@dataclass(frozen=True)
class Loop:
    """Runs a body over `shape`, whose first axis is the block's rows.

    A reduction combines step `result` over the last `reduced` axes into the last operand. A later size
    of None is the argument `extent`; in a `pooled` loop, `extent` points to the rows' offsets instead,
    and the first reduced axis runs over each row's items.

    Arguments: rows, extent, then the operands.
    """

    body: Body
    shape: tuple[int | None, ...]
    vector_axis: int | None
    row_elements: int = 1  # if above 1, the rows are contiguous and the first axis runs over their elements
    reduction: str = ""
    reduced: int = 0
    result: int = 0
    pooled: bool = False

    def emit(self, module: Any, name: str) -> None:
        code = Code(module, name, 1)
        code.finish(_Nest(self, code, code.pointer(code.parameters[0])).emit())


class _Nest:
    def __init__(self, loop: Loop, code: Code, arguments: Pointer) -> None:
        self.loop, self.code = loop, code
        self.width = 1 if loop.vector_axis is None else target().lanes
        self.rows, self.extent = arguments[0] * loop.row_elements, arguments[1]
        self.emitter = Emitter(code, loop.body, arguments + 2 * WORD, self.width)
        self.kept = len(loop.shape) - loop.reduced
        self.stream_axis = self.kept if loop.pooled else 0  # the one along which ids are read in order
        self.stream_stop = self._offset(self.rows) if loop.pooled else self.rows
        self.prefetches = bool(self.emitter.far_loads) and loop.vector_axis not in (None, self.stream_axis)

    def emit(self) -> Num:
        loop = self.loop
        if self.prefetches:
            start = self._offset(0) if loop.pooled else self.code.number(0)
            with self.code.loop(
                start, vector_math.minimum(self.stream_stop, start + self._distance())
            ) as ahead:
                self._prefetch(ahead)
        self._over_kept([0] * len(loop.shape), [a for a in range(self.kept) if a != loop.vector_axis])
        return self.emitter.status()

    def _over_kept(self, place: list[Num | int], axes: Sequence[int]) -> None:
        vector_axis = self.loop.vector_axis
        if axes:
            with self.code.loop(*self._bounds(axes[0], place)) as index:
                self._look_ahead(axes[0], index)
                self._over_kept(_moved(place, axes[0], index), axes[1:])
        elif vector_axis is None or vector_axis >= self.kept:
            self._element(place, [(0, ONE_LANE)])
        else:
            together = _ACCUMULATORS if self.loop.reduction else 1
            self._chunks(
                self._bounds(vector_axis, place), together, lambda chunks: self._element(place, chunks)
            )

    def _chunks(self, bounds: Bounds, together: int, visit: Callable[[list[Chunk]], None]) -> None:
        """Cover the vector axis with groups of whole vectors, then a masked one."""
        (start, stop), width, code, axis = bounds, self.width, self.code, self.loop.vector_axis or 0
        whole = Lanes(axis, width)
        for count in dict.fromkeys((together, 1)):
            span = count * width
            end = stop - (stop - start) % span
            if not (isinstance(end, int) and end == start):
                with code.loop(start, end, span) as first:
                    visit([(first + i * width, whole) for i in range(count)])
            if isinstance(end, int) and isinstance(stop, int):
                sizes = {first: min(width, stop - first) for first in range(end, stop, width)}
                if sizes:
                    visit(
                        [
                            (first, whole if n == width else Lanes(axis, width, code.first_lanes(n, width)))
                            for first, n in sizes.items()
                        ]
                    )
                return
            start = end
        with code.when(code.number(start) < stop):
            visit([(start, Lanes(axis, width, code.first_lanes(stop - start, width)))])

    def _element(self, place: list[Num | int], chunks: list[Chunk]) -> None:
        loop, code = self.loop, self.code
        places = [_moved(place, lanes.axis, first) if lanes.width > 1 else place for first, lanes in chunks]
        if not loop.reduction:
            for at, (_, lanes) in zip(places, chunks):
                self.emitter.run(at, lanes)
            return
        combine, dtype = _COMBINE[loop.reduction], np.dtype(loop.body.steps[loop.result].dtype)
        neutral = code.number(_neutral(loop.reduction, dtype), dtype, self.width)
        totals = [code.variable(neutral) for _ in chunks]
        across_lanes = loop.vector_axis is not None and loop.vector_axis >= self.kept

        def accumulate(inner: list[Num | int], items: list[Chunk]) -> None:
            for total, (first, lanes) in zip(totals, items):
                value = self.emitter.at(
                    _moved(inner, lanes.axis, first) if lanes.width > 1 else inner, lanes
                )(loop.result)
                total.set(
                    combine(
                        total.get(),
                        lanes.mask.select(value, neutral) if lanes.mask and across_lanes else value,
                    )
                )

        with ExitStack() as loops:
            inner = place
            for axis in range(self.kept, len(loop.shape)):
                if axis != loop.vector_axis:
                    index = loops.enter_context(code.loop(*self._bounds(axis, place)))
                    self._look_ahead(axis, index)
                    inner = _moved(inner, axis, index)
            if across_lanes:
                self._chunks(
                    self._bounds(loop.vector_axis or 0, place), 1, lambda items: accumulate(inner, items)
                )
            else:
                accumulate(inner, chunks)
        for total, at, (_, lanes) in zip(totals, places, chunks):
            value = _fold_lanes(total.get(), combine) if across_lanes else total.get()
            if loop.pooled and loop.reduction != "sum":
                start, stop = self._bounds(self.kept, place)
                value = (code.number(start) < stop).select(value, 0)
            self.emitter.store(Address(len(loop.body.operands) - 1), (), at, lanes, value)

    def _bounds(self, axis: int, place: Place) -> Bounds:
        if self.loop.pooled and axis == self.kept:
            return self._offset(place[0]), self._offset(place[0] + 1)
        return 0, self.rows if axis == 0 else self.loop.shape[axis] or self.extent

    def _offset(self, row: Num | int) -> Num:
        return (self.code.pointer(self.extent) + row * POSITION.itemsize).load(POSITION).to(INT)

    def _look_ahead(self, axis: int, index: Num) -> None:
        if self.prefetches and axis == self.stream_axis:
            self._prefetch(vector_math.minimum(index + self._distance(), self.stream_stop - 1))

    def _prefetch(self, position: Num) -> None:
        with ExitStack() as loops:
            place: list[Num | int] = [0] * len(self.loop.shape)
            for axis in self._id_axes():
                place[axis] = loops.enter_context(self.code.loop(0, self.loop.shape[axis] or 1))
            self.emitter.prefetch(_moved(place, self.stream_axis, position), self._row_bytes)

    def _id_axes(self) -> list[int]:
        """The other axes along which ids vary, as when they form a matrix."""
        tables = [self.loop.body.operands[step.detail.operand] for step in self.emitter.far_loads]
        others = set(range(1, len(self.loop.shape))) - {self.stream_axis, self.loop.vector_axis}
        return sorted(axis for axis in others if not any(table.strides[axis] for table in tables))

    def _row_bytes(self, table: Operand) -> int:
        spans = [stride * ((size or 1) - 1) for size, stride in zip(self.loop.shape, table.strides)]
        return sum(spans) + np.dtype(table.dtype).itemsize

    def _distance(self) -> int:
        tables = [self.loop.body.operands[step.detail.operand] for step in self.emitter.far_loads]
        lines = sum(-(-self._row_bytes(table) // CACHE_LINE) for table in tables)
        for axis in self._id_axes():
            lines *= self.loop.shape[axis] or 1
        return max(2, min(32, _LINES_IN_FLIGHT // lines))


def _moved(place: Place, axis: int, index: Num | int) -> list[Num | int]:
    return [*place[:axis], index, *place[axis + 1 :]]


def _neutral(reduction: str, dtype: np.dtype[Any]) -> float:
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"sum": 0, "prod": 1, "max": low, "min": high}[reduction]


def _fold_lanes(vector: Num, combine: Callable[[Num, Num], Num]) -> Num:
    while vector.lanes > 2:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(vector, range(half)), vector.shuffle(vector, range(half, 2 * half)))
    return combine(vector.lane(0), vector.lane(1))
