"""Writes a body of the CPU's lowering as Triton source. No text of the user's reaches it.

In the source, `c0`, `c1`, ... are the coordinates, `m0`, ... say where they are in range, `a0`, ... are the
operands and `v0`, ... the steps. A value spans only the axes of the tile along which it varies, so an id is
read once for a whole row.
"""

import hashlib
import linecache
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from layermodel.compiler.schedule import Argument, Call
from layermodel.runtime.cpu.kernels.body import SINKS, Address, Body, Step
from layermodel.runtime.cuda.kernels import maths
from layermodel.runtime.cuda.kernels.arguments import VECTOR, Binding, KernelLaunch
from layermodel.runtime.cuda.tasks import Launch

_PROGRAMS = 4096  # fill a GPU twice over; more would mostly find that a size is far below its capacity
_FEWEST_PROGRAMS = 128  # of one call, which may be much larger than the others of its launch

Extent = int | str  # a number, "rows" or "extent"


class Span(NamedTuple):
    """Axes of the loop, flattened, that a tile covers `block` elements of."""

    axes: tuple[int, ...]
    block: int


class Split(NamedTuple):
    """A long sum is shared by up to `most` programs, which take at least `least` terms each."""

    span: Span
    most: int
    least: int
    dtype: str


@dataclass(frozen=True)
class Generated:
    source: str
    sizes: tuple[Extent, ...]
    row_elements: int
    spans: tuple[Span, ...]
    split: Split | None
    fewest_programs: int  # if not 0, each program takes many tiles
    warps: int

    def launches(self, binding: Binding) -> list[Launch]:
        def blocks(call: Call, span: Span, block: int) -> int:
            return -(-self._length(span, call, binding) // block)

        calls = len(binding.calls)
        tiles = max(math.prod(blocks(call, x, x.block) for x in self.spans) for call in binding.calls)
        parts, extra = 1, []
        if split := self.split:
            parts = min(split.most, max(blocks(call, split.span, split.least) for call in binding.calls))
            room = calls * tiles * parts * math.prod(span.block for span in self.spans)
            extra = [
                binding.table.new_empty(room, dtype=getattr(torch, split.dtype)),
                binding.table.new_zeros(calls * tiles, dtype=torch.int32),
            ]
        if self.fewest_programs:
            fewest = min(self.fewest_programs, max(binding.capacity(call.rows) for call in binding.calls))
            tiles = min(max(tiles, fewest), max(_PROGRAMS // calls, _FEWEST_PROGRAMS))
        arguments = binding.table, binding.failed, *extra
        return [KernelLaunch(_function(self.source), (tiles, calls, parts), *arguments, num_warps=self.warps)]

    def _length(self, span: Span, call: Call, binding: Binding) -> int:
        def size(axis: int) -> int:
            if self.sizes[axis] == "rows":
                return binding.capacity(call.rows) * self.row_elements
            return int(
                binding.capacity(call.arguments[0].offset)
                if self.sizes[axis] == "extent"
                else self.sizes[axis]
            )

        return math.prod(map(size, span.axes))


@cache
def _function(source: str) -> Any:
    name = f"<layermodel kernel {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name  # Triton reads it back
    namespace = dict(vars(maths))
    exec(compile(source, name, "exec"), namespace)
    return triton.jit(namespace[source.split("(")[0].removeprefix("def ")])


class Source:
    """One kernel. The call's arguments are the extent, then the body's operands."""

    def __init__(
        self, name: str, body: Body, call: Call, sizes: Sequence[Extent], row_elements: int = 1
    ) -> None:
        self._name, self.body, self.sizes, self._row_elements = name, body, tuple(sizes), row_elements
        self._lines: list[str] = []
        self._depth = 1
        self._spans: tuple[Span, ...] = ()
        self._split: Split | None = None
        self._fewest_programs = 0
        self.masks: dict[str, frozenset[str]] = {}  # those that say where each name's value may be followed
        self.suffix = ""  # Triton insists that a name keeps its shape, even from one loop to the next
        self.may_fail = any(step.op in ("check", "index") for step in body.steps)
        self.add(f"table += tl.program_id(1) * {1 + len(call.arguments)}")
        rows = "tl.load(table)"
        if call.writes_state:
            rows = f"tl.where(tl.load(failed) == 0, {rows}, 0)"
        if isinstance(call.rows, int) and call.rows % 4 == 0:
            rows = f"tl.multiple_of({rows}, 4)"
        self.add(f"rows = {rows} * {row_elements}", "extent = tl.load(table + 1)")
        for i, (operand, argument) in enumerate(zip(body.operands, call.arguments[1:], strict=True)):
            address = f"tl.load(table + {2 + i})"
            if not operand.is_counter:
                address += f".to(tl.pointer_type({_stored(operand.dtype)}))"
                address = f"tl.multiple_of({address}, {VECTOR})" if is_aligned(argument) else address
            self.add(f"a{i} = {address}")

    def kernel(self, warps: int = 4) -> Generated:
        extra = ", partials, arrivals" if self._split else ""
        text = "\n".join([f"def {self._name}(table, failed{extra}):", *self._lines, ""])
        layout = self._spans, self._split, self._fewest_programs
        return Generated(text, self.sizes, self._row_elements, *layout, warps)

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def within(self, header: str) -> Iterator[None]:
        self.add(header)
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def interleaved(self, copies: int, axis: int) -> Iterator[None]:
        """Repeats each line of the block for each `COPY` of the axis, so that their loads overlap."""
        start = len(self._lines)
        yield
        own = re.compile(rf"\b(\w*v\d+|[cm]{axis}){self.suffix}\b")
        self._lines[start:] = [
            own.sub(rf"\g<0>x{copy}", line).replace("COPY", str(copy))
            for line in self._lines[start:]
            for copy in range(copies)
        ]

    def length(self, span: Span) -> Extent:
        sizes = [self.sizes[axis] for axis in span.axes]
        fixed = math.prod(size for size in sizes if isinstance(size, int))
        names = [size for size in sizes if isinstance(size, str)]
        return " * ".join([*names, *[str(fixed)] * (fixed != 1)]) if names else fixed

    @contextmanager
    def each_tile(self, spans: Sequence[Span], rank: int, fewest_programs: int = 1) -> Iterator[None]:
        """The programs take turns over the tiles. The spans are a tile's first axes, of `rank`."""
        self._fewest_programs = fewest_programs
        self._count_tiles(spans)
        with self.within("while tile < tiles:"):
            self._enter_tile(rank)
            yield
            self.add("tile += tl.num_programs(0)")

    def own_tile(self, spans: Sequence[Span], rank: int) -> None:
        """Each program has one tile. Spans before the last `rank` must have blocks of 1."""
        self._count_tiles(spans)
        with self.within("if tile >= tiles:"):
            self.add("return")
        self._enter_tile(rank)

    def _count_tiles(self, spans: Sequence[Span]) -> None:
        self._spans = tuple(spans)
        self.add(f"tiles = {' * '.join(map(self._blocks, spans))}", "tile = tl.program_id(0).to(tl.int64)")

    def _blocks(self, span: Span) -> str:
        length = self.length(span)
        return (
            str(-(-length // span.block)) if isinstance(length, int) else f"tl.cdiv({length}, {span.block})"
        )

    def _enter_tile(self, rank: int) -> None:
        self.add("rest = tile")
        scalars = max(0, len(self._spans) - rank)
        for number, span in reversed(list(enumerate(self._spans))):
            start = f"rest % {self._blocks(span)}" if number else "rest"
            index = f"{start} * {span.block}"
            if number >= scalars:
                index += f" + {lanes(span.block, number - scalars, rank)}"
            length = self.length(span)
            whole = span.block == 1 or (isinstance(length, int) and length % span.block == 0)
            self.coordinates(span.axes, index, None if whole else f"{{}} < {length}")
            self.add(*[f"rest = rest // {self._blocks(span)}"] * bool(number))

    def coordinates(self, axes: Sequence[int], index: str, test: str | None) -> None:
        """Names the coordinates of a flat index, which is in range where `test` holds."""
        if not axes:
            return
        names = [f"c{axis}{self.suffix}" for axis in axes]
        masks = [f"m{axes[0]}{self.suffix}"] * bool(test)
        self.add(f"{names[0]} = {index}", *[f"{mask} = {(test or '').format(names[0])}" for mask in masks])
        for axis, name in zip(axes[:0:-1], names[:0:-1]):
            self.add(f"{name} = {names[0]} % {self.sizes[axis]}", f"{names[0]} //= {self.sizes[axis]}")
        self.masks |= dict.fromkeys(names, frozenset(masks))

    def live(self, axes: Iterable[int]) -> str:
        return _all(self.masks[f"c{axis}{self.suffix}"] for axis in axes)

    def share(self, span: Span, split: Split | None) -> None:
        """This program adds up the terms from `first` to `stop`."""
        length, self._split = self.length(span), split
        if split is None:
            self.add("first = 0", f"stop = {length}")
            return
        self.add(f"terms = tl.full((), 0, tl.int64) + {length}")
        self.add(
            f"share = tl.maximum(tl.cdiv(terms, {split.most * span.block}) * {span.block}, {split.least})"
        )
        self.add("parts = tl.maximum(tl.cdiv(terms, share), 1)")
        with self.within("if tl.program_id(2) >= parts:"):
            self.add("return")
        self.add("first = tl.program_id(2) * share", "stop = tl.minimum(first + share, terms)")

    @contextmanager
    def when_complete(self, tile: Sequence[int], combined: str, neutral: str) -> Iterator[None]:
        """The last program to finish its share of `result` combines them all, always in the same order."""
        if self._split is None:
            yield
            return
        size = math.prod(tile)
        at_once = max(2, min(16, 16384 // size))
        spread = [
            f"{lanes(n, axis, len(tile))} * {math.prod(tile[axis + 1 :])}" for axis, n in enumerate(tile)
        ]
        self.add("owner = tl.program_id(1) * tl.num_programs(0) + tile")
        self.add(f"shares = partials + owner * tl.num_programs(2) * {size} + ({' + '.join(spread)})")
        self.add(f"tl.store(shares + tl.program_id(2) * {size}, result)", "tl.debug_barrier()")
        with self.within("if tl.atomic_add(arrivals + owner, 1) == parts - 1:"):
            self.add("tl.store(arrivals + owner, 0)", f"result = tl.zeros_like(result) + {neutral}")
            with (
                self.within(f"for part in range(0, parts.to(tl.int32), {at_once}):"),
                self.within(f"for later in tl.static_range({at_once}):"),
            ):
                place, there = f"shares + (part + later) * {size}", f"{_one(tile)} + part + later < parts"
                self.add(f"term = tl.load({place}, {there}, {neutral}, cache_modifier='.cg')")
                self.add(f"result = {combined.format('result', 'term')}")
            yield

    @contextmanager
    def checking(self, tile: Sequence[int]) -> Iterator[None]:
        """Failed checks are stored only after the block, since no load may overtake a store."""
        self.add(*[f"refused{self.suffix} = tl.zeros({list(tile)}, tl.int1)"] * self.may_fail)
        yield
        self.add(*[f"tl.store(failed, 1, tl.max(refused{self.suffix}.to(tl.int32)) > 0)"] * self.may_fail)

    def steps(self, tile: Sequence[int], axes: Iterable[int]) -> None:
        """The body, over these axes of the loop. All loads precede any store, so it may update in place."""
        live = self.live(axes)
        for number, step in enumerate(self.body.steps):
            name, inputs = self.name(number), [self.name(i) for i in step.inputs]
            self.masks[name] = frozenset().union(*(self.masks[x] for x in inputs))
            if step.op == "index":
                self.add(f"{name} = {inputs[0]}.to(tl.int64)")
                self.add(f"in_{name} = ({name} >= 0) & ({name} < {inputs[1]})")
                self._refuse(f"in_{name}", live)
                self.masks[name] |= {f"in_{name}"}
            elif step.op == "load":
                self.masks[name] = self._masks_of(step.detail, inputs)
                self.add(f"{name} = {self._load(step.detail, inputs, tile)}.to({triton_type(step.dtype)})")
            elif step.op not in SINKS:
                self.add(f"{name} = ({_value(step, inputs, len(tile))}).to({triton_type(step.dtype)})")
        sinks = [step for step in self.body.steps if step.op in SINKS]
        if sum(step.op == "store" for step in sinks) > 1:
            self.add("tl.debug_barrier()")  # another thread may load the element that this one stores
        for step in sinks:
            value, *indices = map(self.name, step.inputs)
            if step.op == "check":
                self._refuse(value, live)
            else:
                mask = " & ".join([live, *sorted(self._masks_of(step.detail, indices))])
                self.store(step.detail, indices, value, tile, mask, adds=step.op == "add_to")

    def name(self, step: int) -> str:
        return f"v{step}{self.suffix}"

    def _load(self, address: Address, indices: Sequence[str], tile: Sequence[int]) -> str:
        place, masks = f"{self.place(address, indices)} + {_one(tile)}", self._masks_of(address, indices)
        if self.body.operands[address.operand].is_counter:
            return f"({place})"
        return f"tl.load({place}, {_all([masks])}, 0)" if masks else f"tl.load({place})"

    def store(
        self,
        address: Address,
        indices: Sequence[str],
        value: str,
        tile: Sequence[int],
        mask: str,
        adds: bool = False,
    ) -> None:
        place = f"{self.place(address, indices)} + tl.zeros({list(tile)}, tl.int64)"
        value = f"{value}.to({_stored(self.body.operands[address.operand].dtype)})"
        self.add(
            f"tl.atomic_add({place}, {value}, {mask}, 'relaxed')"
            if adds
            else f"tl.store({place}, {value}, {mask})"
        )

    def place(self, address: Address, indices: Sequence[str] = ()) -> str:
        operand = self.body.operands[address.operand]
        unit = 1 if operand.is_counter else np.dtype(operand.dtype).itemsize
        terms = [f"{name}.to(tl.int64) * {stride // unit}" for name, stride in self._terms(address, indices)]
        return f"a{address.operand} + ({' + '.join(terms) or 0})"

    def _terms(self, address: Address, indices: Sequence[str]) -> list[tuple[str, int]]:
        strides = self.body.operands[address.operand].strides
        terms = [(f"c{axis}{self.suffix}", stride) for axis, stride in enumerate(strides) if stride]
        return [*terms, *zip(indices, address.index_strides)]

    def _masks_of(self, address: Address, indices: Sequence[str]) -> frozenset[str]:
        return frozenset().union(*(self.masks[name] for name, _ in self._terms(address, indices)))

    def _refuse(self, condition: str, live: str) -> None:
        self.add(f"refused{self.suffix} |= {live} & ~{condition}")


def is_aligned(argument: Argument) -> bool:
    return isinstance(argument.offset, int) and argument.offset % VECTOR == 0


def block_for(size: Extent, most: int) -> int:
    """The largest power of two up to `most` that covers the size with little waste."""
    if isinstance(size, str):
        return most
    block = min(triton.next_power_of_2(size), most)
    while block > 32 and -size % block > size // 8:
        block //= 2
    return int(block)


def lanes(count: int, axis: int, rank: int) -> str:
    spread = ", ".join(":" if other == axis else "None" for other in range(rank))
    return f"tl.arange(0, {count})" + f"[{spread}]" * (rank > 1)


def triton_type(dtype: str) -> str:
    return "tl.int1" if dtype == "bool" else f"tl.{dtype}"


def number(value: float, dtype: str, tile: Sequence[int] = ()) -> str:
    text = repr(value) if math.isfinite(value) else f"float('{value}')"
    return f"tl.full({list(tile)}, {text}, {triton_type(dtype)})"


def _value(step: Step, inputs: Sequence[str], rank: int) -> str:
    if step.op == "constant":
        return number(step.detail, step.dtype, [1] * rank)
    return {"cast": "{0}", "product": "result"}.get(step.op, maths.FUNCTIONS.get(step.op, "")).format(*inputs)


def _one(tile: Sequence[int]) -> str:
    """Adding this makes a tile of one element. Triton's interpreter cannot spread a comparison of scalars."""
    return f"tl.zeros({[1] * len(tile)}, tl.int32)"


def _all(masks: Iterable[frozenset[str]]) -> str:
    return " & ".join(sorted(frozenset().union(*masks))) or "tl.full([1], True, tl.int1)"


def _stored(dtype: str) -> str:
    return "tl.uint8" if dtype == "bool" else f"tl.{dtype}"
