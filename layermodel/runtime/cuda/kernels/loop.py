"""Writes a fused loop as a Triton kernel: element-wise work, reductions, pooled lookups and sparse updates.

The loops are the ones that the CPU's lowering makes. No text of the user's reaches the source.
"""

import hashlib
import linecache
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import triton

from layermodel.runtime.cpu.kernels.body import SINKS, Address, Step
from layermodel.runtime.cpu.kernels.loop import Loop
from layermodel.runtime.cuda.devices import Launch
from layermodel.runtime.cuda.kernels import maths
from layermodel.runtime.cuda.kernels.arguments import FAILED, Binding

_BLOCK = 512  # elements that one program stores, unless it reduces
_TILE = 2048  # elements that a reduction reads at once
_RUN = 32  # neighbouring elements of a pooled result, which fill one memory transaction
_LONG = 64  # a row with more items is pooled by a whole program at a time


@dataclass(frozen=True)
class LoopKernel:
    """A program covers `block` results; a row has `per_row` of them, times the extent if `uses_extent`."""

    source: str
    block: int
    per_row: int
    uses_extent: bool

    def launches(self, binding: Binding) -> list[Launch]:
        most = max(
            binding.capacity(call.rows)
            * binding.capacity(call.arguments[0].offset if self.uses_extent else 1)
            for call in binding.calls
        )
        grid = (triton.cdiv(most * self.per_row, self.block), len(binding.calls))
        return [partial(_function(self.source)[grid], binding.table, binding.numbers)] if grid[0] else []


def loop_kernel(loop: Loop, one_row: bool) -> LoopKernel:
    writer = _Writer(loop)
    kept = loop.shape[1 : writer.kept]
    per_row = loop.row_elements * math.prod(size for size in kept if size is not None)
    if loop.pooled:
        block = writer.pooling()
    elif loop.reduction:
        block = writer.reduction(one_result=one_row and per_row == 1 and None not in kept)
    else:
        block = writer.mapping()
    return LoopKernel("\n".join(writer.lines) + "\n", block, per_row, None in kept)


@cache
def _function(source: str) -> Any:
    name = f"<layermodel loop {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = (
        len(source),
        None,
        source.splitlines(keepends=True),
        name,
    )  # Triton reads it back
    namespace = dict(vars(maths))
    exec(compile(source, name, "exec"), namespace)
    return triton.jit(namespace["loop"])


class _Writer:
    """In the source, `c0`, `c1`, ... are the coordinates, `a0`, ... the operands and `v0`, ... the steps."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.body = loop, loop.body
        self.kept = len(loop.shape) - loop.reduced
        self.sizes = ["rows", *("extent" if size is None else str(size) for size in loop.shape[1:])]
        self.lines, self._depth = ["def loop(table, numbers):"], 1
        self.add(
            f"table += tl.program_id(1) * {2 * (3 + len(self.body.operands))}", "launch = tl.load(table)"
        )
        self.add(
            f"rows = tl.where(tl.load(numbers + {FAILED}) < launch, 0, {_argument(1)}) * {loop.row_elements}"
        )
        self.add(f"extent = {_argument(2)}", f"total = {' * '.join(self.sizes[: self.kept])}")
        self.add("program = tl.program_id(0).to(tl.int64)")

    def add(self, *lines: str) -> None:
        self.lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def within(self, header: str) -> Iterator[None]:
        self.add(header)
        self._depth += 1
        yield
        self._depth -= 1

    def mapping(self) -> int:
        self._start(_BLOCK)
        self.add(f"index = program * {_BLOCK} + tl.arange(0, {_BLOCK})", "live = index < total")
        self._coordinates("index", range(self.kept))
        self._steps([_BLOCK])
        return _BLOCK

    def reduction(self, one_result: bool) -> int:
        fixed = [size for size in self.loop.shape[self.kept :] if size is not None]
        length = math.prod(fixed) if len(fixed) == self.loop.reduced else _TILE
        width = min(triton.next_power_of_2(length), _TILE if one_result else _TILE // 8)
        block = 1 if one_result else min(_TILE // width, _BLOCK)
        self._start(block)
        self.add(f"index = program * {block} + tl.arange(0, {block})[:, None]", "wanted = index < total")
        self._coordinates("index", range(self.kept))
        self.add(f"longest = {' * '.join(self.sizes[self.kept :]) or 1}", "length = longest")
        self._reduce(block, width)
        return int(block)

    def pooling(self) -> int:
        """Most rows have few items, and a few have very many: the duplicates of a batch's commonest ids.

        Those come first among the distinct ids, so neighbouring runs go to different programs.
        """
        self._start(_BLOCK)
        self.add(f"programs = (total + {_BLOCK - 1}) // {_BLOCK}", f"lane = tl.arange(0, {_BLOCK})[:, None]")
        self._items(f"(lane // {_RUN} * programs + program) * {_RUN} + lane % {_RUN}")
        self.add(f"has_long_rows = tl.max(length) > {_LONG}", f"wanted = wanted & (length <= {_LONG})")
        self.add("longest = tl.max(tl.where(wanted, length, 0))")
        self._reduce(_BLOCK, 2)
        self.add("run = program")
        first = len(self.lines)
        with self.within(f"while has_long_rows & (run * {_RUN} < total):"):
            self._items(f"run * {_RUN} + tl.arange(0, {_RUN})[:, None]")
            self.add(f"wanted = wanted & (length > {_LONG})", "longest = tl.max(tl.where(wanted, length, 0))")
            self._reduce(_RUN, _TILE // _RUN)
            self.add("run += programs")
        self.lines[first:] = map(_renamed, self.lines[first:])
        return _BLOCK

    def _start(self, block: int) -> None:
        with self.within(f"if program * {block} >= total:"):
            self.add("return")
        for i, operand in enumerate(self.body.operands):
            pointer = "" if operand.is_counter else f".to(tl.pointer_type({_stored(operand.dtype)}))"
            self.add(f"a{i} = {_argument(3 + i)}{pointer}")

    def _coordinates(self, index: str, axes: Sequence[int]) -> None:
        for axis in reversed(axes[1:]):
            self.add(f"c{axis} = {index} % {self.sizes[axis]}", f"{index} = {index} // {self.sizes[axis]}")
        self.add(*(f"c{axis} = {index}" for axis in axes[:1]))

    def _items(self, index: str) -> None:
        self.add(f"index = {index}", "wanted = index < total")
        self._coordinates("index", range(self.kept))
        self.add("offsets = extent.to(tl.pointer_type(tl.int32)) + c0")
        self.add("start = tl.load(offsets, mask=wanted, other=0)")
        self.add("length = tl.load(offsets + 1, mask=wanted, other=0) - start")

    def _reduce(self, block: int, width: int) -> None:
        kind, out = self.loop.reduction, len(self.body.operands) - 1
        dtype, value = self.body.operands[out].dtype, f"v{self.loop.result}"
        neutral = _number(_neutral(kind, np.dtype(dtype)), dtype, [block, width])
        combined = "{} + {}" if kind == "sum" else kind + "imum({}, {})"
        self.add(f"partial = {neutral}", "done = tl.full((), 0, tl.int64)")
        with self.within("while done < longest:"):
            self.add(f"item = done + tl.arange(0, {width})[None, :]", "live = wanted & (item < length)")
            self.add(*["item = item + start"] * self.loop.pooled)
            self._coordinates("item", range(self.kept, len(self.sizes)))
            self._steps([block, width])
            self.add(f"partial = tl.where(live, {combined.format('partial', value)}, partial)")
            self.add(f"done += {width}")
        self.add(f"result = tl.{kind}(partial, 1, keep_dims=True).to({_type(dtype)})")
        if kind != "sum" and np.dtype(dtype).kind == "f":  # Triton's maximum and minimum skip NaN
            self.add("result += tl.sum(tl.where(partial != partial, partial, 0), 1, keep_dims=True)")
        if kind != "sum" and self.loop.pooled:
            self.add("result = tl.where(length > 0, result, 0)")
        self.add(
            f"tl.store({self._place(Address(out), (), f'tl.zeros({[block, 1]}, tl.int64)')}, result, wanted)"
        )

    def _steps(self, tile: list[int]) -> None:
        """Every value fills the tile. All loads come before any store, so a body may update in place."""
        self.add(f"zero = tl.zeros({tile}, tl.int64)")
        for number, step in enumerate(self.body.steps):
            if step.op == "index":
                ids, limit = (f"v{i}.to(tl.int64)" for i in step.inputs)
                self.add(f"inside = ({ids} >= 0) & ({ids} < {limit})", _refusal("inside"))
                self.add("live = live & inside", f"v{number} = {ids}")
            elif step.op not in SINKS:
                self.add(f"v{number} = ({self._value(step, tile)}).to({_type(step.dtype)})")
        sinks = [step for step in self.body.steps if step.op in SINKS]
        if sum(step.op == "store" for step in sinks) > 1:
            self.add("tl.debug_barrier()")  # another thread may load the element that this one stores
        for step in sinks:
            if step.op == "check":
                self.add(_refusal(f"v{step.inputs[0]}"))
            else:
                function = "tl.store" if step.op == "store" else "tl.atomic_add"
                value = f"v{step.inputs[0]}.to({_stored(step.dtype)})"
                self.add(f"{function}({self._place(step.detail, step.inputs[1:])}, {value}, mask=live)")

    def _value(self, step: Step, tile: list[int]) -> str:
        if step.op == "constant":
            return _number(step.detail, step.dtype, tile)
        if step.op == "load":
            place = self._place(step.detail, step.inputs)
            is_counter = self.body.operands[step.detail.operand].is_counter
            return place if is_counter else f"tl.load({place}, mask=live, other=0)"
        template = "{0}" if step.op == "cast" else maths.FUNCTIONS[step.op]
        return template.format(*(f"v{i}" for i in step.inputs))

    def _place(self, address: Address, indices: Sequence[int], zero: str = "zero") -> str:
        operand = self.body.operands[address.operand]
        unit = 1 if operand.is_counter else np.dtype(operand.dtype).itemsize
        terms = [(f"c{axis}", stride) for axis, stride in enumerate(operand.strides)]
        terms += [(f"v{i}.to(tl.int64)", stride) for i, stride in zip(indices, address.index_strides)]
        offset = "".join(f" + {name} * {stride // unit}" for name, stride in terms if stride)
        return f"a{address.operand} + ({zero}{offset})"


def _renamed(line: str) -> str:
    """Triton carries a name that a loop assigns from before the loop, and then insists on its shape."""
    return _TILE_NAMES.sub(r"\g<0>_", line)


_TILE_NAMES = re.compile(r"(?<![.\w])(c\d+|index|wanted|offsets|start|length|longest|partial|done|result)\b")


def _argument(position: int) -> str:
    return f"(tl.load(table + {2 * position}) + tl.load(numbers + tl.load(table + {2 * position + 1})))"


def _refusal(condition: str) -> str:
    return f"tl.store(numbers + {FAILED} + zero, launch + zero, mask=live & ~{condition})"


def _type(dtype: str) -> str:
    return "tl.int1" if dtype == "bool" else f"tl.{dtype}"


def _stored(dtype: str) -> str:
    return "tl.uint8" if dtype == "bool" else f"tl.{dtype}"


def _number(value: float, dtype: str, tile: list[int]) -> str:
    text = repr(value) if math.isfinite(value) else f"float('{value}')"
    return f"tl.full({tile}, {text}, {_type(dtype)})"


def _neutral(kind: str, dtype: np.dtype[Any]) -> float:
    if kind == "sum":
        return 0
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if kind == "max" else high
