"""Fused loops as Triton kernels: element-wise work, reductions, pooled lookups and sparse updates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton

from layermodel.compiler.schedule import Call
from layermodel.runtime.cpu.kernels.body import Address
from layermodel.runtime.cpu.kernels.loop import Loop
from layermodel.runtime.cuda.kernels.source import (
    Extent,
    Generated,
    Source,
    Span,
    Split,
    block_for,
    lanes,
    number,
    triton_type,
)

_TILE = 1024  # elements that a program handles at once
_FEW_RESULTS, _MANY_TERMS = 1 << 14, 4096  # such a reduction is split, or it would leave the GPU idle
_LONG = 64  # a row with more items is pooled by a whole program
_ITEMS_AT_ONCE = 8  # a pooled lookup waits for memory, so it asks for several rows before it adds any
_POOLING_WARPS, _POOLING_PROGRAMS = 8, 32


def loop_kernel(loop: Loop, call: Call) -> Generated:
    sizes: list[Extent] = ["rows", *("extent" if size is None else size for size in loop.shape[1:])]
    name = "pooling" if loop.pooled else "reduction" if loop.reduction else "mapping"
    source = Source(name, loop.body, call, sizes, loop.row_elements)
    if loop.pooled:
        _Pooling(source, loop).write(call)
    elif loop.reduction:
        _Reduction(source, loop).write(call)
    else:
        spans = _kept_spans(sizes, _TILE, 256)
        tile = [span.block for span in spans]
        with source.checking(tile), source.each_tile(spans, len(tile)):
            source.steps(tile, range(len(sizes)))
    return source.kernel(_POOLING_WARPS if loop.pooled else 4)


def _kept_spans(sizes: Sequence[Extent], elements: int, widest: int) -> list[Span]:
    """The last axis has one to itself, so that its elements move as vectors."""
    *outer, last = range(len(sizes))
    if not outer:
        return [Span((last,), elements)]
    width = block_for(sizes[last], min(elements, widest))
    return [Span(tuple(outer), elements // width), Span((last,), width)]


class _Reduction:
    def __init__(self, source: Source, loop: Loop) -> None:
        self.source, self.loop = source, loop
        self.kept = range(len(loop.shape) - loop.reduced)
        self.out = len(loop.body.operands) - 1
        self.dtype = loop.body.operands[self.out].dtype
        self.neutral = _neutral(loop.reduction, np.dtype(self.dtype))
        self.combined = "{} + {}" if loop.reduction == "sum" else loop.reduction + "imum({}, {})"

    def write(self, call: Call) -> None:
        source, reduced = self.source, tuple(range(len(self.kept), len(self.loop.shape)))
        length = source.length(Span(reduced, 1))
        kept: list[Extent] = [call.rows if isinstance(call.rows, int) else "rows"]
        kept += source.sizes[1 : len(self.kept)]
        results = math.prod(size if isinstance(size, int) else _FEW_RESULTS + 1 for size in kept)
        across = min(triton.next_power_of_2(results), 4 if self._terms_are_adjacent() else 32)
        terms = Span(reduced, block_for(length, _TILE // across))
        spans = _kept_spans(kept, _TILE // terms.block, 256)
        tile = [span.block for span in (*spans, terms)]
        is_split = results <= _FEW_RESULTS and (isinstance(length, str) or length > _MANY_TERMS)
        if is_split:
            source.own_tile(spans, len(tile))
            source.share(terms, Split(terms, 64, 4 * terms.block, self.dtype))
            self._write_tile(terms, tile)
        else:
            source.share(terms, None)
            with source.each_tile(spans, len(tile)):
                self._write_tile(terms, tile)

    def _terms_are_adjacent(self) -> bool:
        largest = max(self.loop.body.operands, key=lambda operand: np.count_nonzero(operand.strides))
        return largest.strides[-1] == np.dtype(largest.dtype).itemsize

    def _write_tile(self, terms: Span, tile: list[int]) -> None:
        source, length = self.source, self.source.length(terms)
        whole = isinstance(length, int) and length % terms.block == 0
        source.add(f"partial = {number(self.neutral, self.dtype, tile)}")
        with source.checking(tile), source.within(f"for done in range(first, stop, {terms.block}):"):
            index = f"done + {lanes(terms.block, len(tile) - 1, len(tile))}"
            source.coordinates(terms.axes, index, None if whole else f"{{}} < {length}")
            source.add(f"partial = {self.combined.format('partial', self.terms(tile))}")
        source.add(f"result = {self.collapsed('partial', len(tile) - 1)}")
        results = [*tile[:-1], 1]
        with source.when_complete(results, self.combined, number(self.neutral, self.dtype)):
            source.store(Address(self.out), (), "result", results, source.live(self.kept))

    def terms(self, tile: list[int]) -> str:
        """Writes the body, and names a tile of its results."""
        source, axes = self.source, range(len(self.loop.shape))
        source.steps(tile, axes)
        value, neutral = source.name(self.loop.result), number(self.neutral, self.dtype, tile)
        source.add(f"all_{value} = tl.where({source.live(axes)}, {value}, {neutral})")
        return f"all_{value}"

    def collapsed(self, x: str, axis: int) -> str:
        kind = self.loop.reduction
        result = f"tl.{kind}({x}, {axis}, keep_dims=True).to({triton_type(self.dtype)})"
        if kind != "sum" and np.dtype(self.dtype).kind == "f":  # Triton's maximum and minimum skip NaN
            result += f" + tl.sum(tl.where({x} != {x}, {x}, 0), {axis}, keep_dims=True)"
        return result


class _Pooling(_Reduction):
    """Most rows have few items, and a few have very many: the duplicates of a batch's commonest ids."""

    def write(self, call: Call) -> None:
        source, inner = self.source, tuple(self.kept[1:])
        columns = Span(inner, min(triton.next_power_of_2(source.length(Span(inner, 1))), 128))
        tile = [128 * _POOLING_WARPS // max(columns.block, 4), columns.block]
        source.add("offsets = extent.to(tl.pointer_type(tl.int32))")
        self._long_rows(columns, tile)
        spans = Span((0,), tile[0]), columns
        with source.checking(tile), source.each_tile(spans, 2, _POOLING_PROGRAMS):
            source.add("start = tl.load(offsets + c0, m0, 0)")
            source.add("count = tl.load(offsets + c0 + 1, m0, 0) - start")
            source.add(f"short = count <= {_LONG}", "count = tl.where(short, count, 0)")
            self._items(tile, "tl.max(count)", 1, "start", "{} < start + count")
            result = "partial" if self.loop.reduction == "sum" else "tl.where(count > 0, partial, 0)"
            source.store(Address(self.out), (), result, tile, f"short & {source.live(self.kept)}")

    def _long_rows(self, columns: Span, tile: list[int]) -> None:
        """They come first, as they take longest. Neighbours go to different programs."""
        source, width, looked = self.source, self.source.length(columns), 32 * _POOLING_WARPS
        source.suffix = "_"
        turns = f"range(tl.program_id(0), rows, tl.num_programs(0) * {looked})"
        with source.checking(tile), source.within(f"for turn in {turns}:"):
            source.add(f"row = turn + tl.arange(0, {looked}) * tl.num_programs(0)", "seen = row < rows")
            source.add("counts = tl.load(offsets + row + 1, seen, 0) - tl.load(offsets + row, seen, 0)")
            source.add(f"waiting = tl.where(counts > {_LONG}, row, -1)", "chosen = tl.max(waiting)")
            with source.within("while chosen >= 0:"):
                source.coordinates([0], "chosen", None)
                source.add("start_ = tl.load(offsets + chosen)", "stop_ = tl.load(offsets + chosen + 1)")
                with source.within(f"for column in range(0, {width}, {columns.block}):"):
                    index = f"column + {lanes(columns.block, 1, 2)}"
                    source.coordinates(columns.axes, index, f"{{}} < {width}")
                    first = f"start_ + {lanes(tile[0], 0, 2)}"
                    self._items(tile, "stop_ - start_", tile[0], first, "{} < stop_")
                    source.add(f"result_ = {self.collapsed('partial_', 0)}")
                    source.store(Address(self.out), (), "result_", [1, tile[1]], source.live(self.kept))
                source.add("chosen = tl.max(tl.where(waiting < chosen, waiting, -1))")
        source.suffix = ""

    def _items(self, tile: list[int], count: str, step: int, first: str, test: str) -> None:
        source = self.source
        done, partial = "done" + source.suffix, "partial" + source.suffix
        source.add(f"{partial} = {number(self.neutral, self.dtype, tile)}")
        with (
            source.within(f"for {done} in range(0, {count}, {step * _ITEMS_AT_ONCE}):"),
            source.interleaved(_ITEMS_AT_ONCE, len(self.kept)),
        ):
            source.coordinates([len(self.kept)], f"{first} + ({done} + COPY * {step})", test)
            source.add(f"{partial} = {self.combined.format(partial, self.terms(tile))}")


def _neutral(kind: str, dtype: np.dtype[Any]) -> float:
    if kind == "sum":
        return 0
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if kind == "max" else high
