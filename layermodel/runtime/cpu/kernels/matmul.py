"""The register-tiled matrix product, which applies its epilogue to each tile before storing it."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from layermodel.ops.primitives.libraries import CACHE_LINE
from layermodel.runtime.cpu.codegen import vector_math
from layermodel.runtime.cpu.codegen.builder import FLOAT, WORD, Code, Num, Pointer, Variable
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.kernels.body import Body, Emitter, Lanes, Place

DEPTH_CHUNK = 128  # a panel this deep stays in the nearest cache while every tile of the block uses it
_TALLEST = 12


def panel_width() -> int:
    """The columns that one tile covers."""
    return target().lanes * (4 if target().registers == 32 else 2)


@dataclass(frozen=True)
class Product:
    """C[..., m, n] = A[..., m, k] B[..., k, n] over `shape` = (..., m, n). A size of None is the rows.

    Strides are in bytes: `a_strides` per axis before n, `b_strides` per axis before m, the steps per k.
    B's columns are adjacent within a panel. A `depth` of None is an argument and is taken in chunks; the
    body then only stores. With `pairs`, each element of A and B is two bfloat16 numbers, for two k.

    Arguments: rows, depth, A, B, then the body's operands.
    """

    body: Body
    shape: tuple[int | None, ...]
    depth: int | None
    a_strides: tuple[int, ...]
    a_step: int
    b_strides: tuple[int, ...]
    b_step: int
    panel_stride: int
    pairs: bool

    def emit(self, module: Any, name: str) -> None:
        code = Code(module, name, 1)
        _Tiles(self, code, code.pointer(code.parameters[0])).emit()
        code.finish(0)


class _Panel(NamedTuple):
    b: Pointer
    following: Pointer  # the panel to be used next
    column: Num | int
    width: int


class _Tiles:
    def __init__(self, product: Product, code: Code, arguments: Pointer) -> None:
        self.product, self.code, self.lanes = product, code, target().lanes
        self.rows, self.depth = arguments[0], product.depth or arguments[1]
        self.a, self.b = code.pointer(arguments[2]), code.pointer(arguments[3])
        self.emitter = Emitter(code, product.body, arguments + 4 * WORD, self.lanes)
        self.first_chunk: Num | None = None

    def emit(self) -> None:
        product, code, width = self.product, self.code, panel_width()
        with ExitStack() as loops:
            batch = [loops.enter_context(code.loop(0, size or self.rows)) for size in product.shape[:-2]]
            self.a += sum((i * stride for i, stride in zip(batch, product.a_strides)), 0)
            self.b += sum((i * stride for i, stride in zip(batch, product.b_strides)), 0)
            if isinstance(self.depth, Num):  # with no depth at all, one chunk still stores the zeros
                start = loops.enter_context(code.loop(0, vector_math.maximum(self.depth, 1), DEPTH_CHUNK))
                self.a, self.b = self.a + start * product.a_step, self.b + start * product.b_step
                self.depth, self.first_chunk = (
                    vector_math.minimum(self.depth - start, DEPTH_CHUNK),
                    start.equals(0),
                )
            panels, rest = divmod(product.shape[-1] or 0, width)
            next_chunk = self.b + DEPTH_CHUNK * product.b_step
            if panels:
                with code.loop(0, panels) as number:
                    here = self.b + number * product.panel_stride
                    following = here + product.panel_stride
                    if self.first_chunk and not rest:
                        is_last = number.equals(panels - 1)
                        following = code.pointer(is_last.select(next_chunk.address(), following.address()))
                    self._panel(batch, _Panel(here, following, number * width, width))
            if rest:
                self._panel(
                    batch, _Panel(self.b + panels * product.panel_stride, next_chunk, panels * width, rest)
                )

    def _panel(self, batch: Place, panel: _Panel) -> None:
        vectors, rows = -(-panel.width // self.lanes), self.product.shape[-2]
        tallest = min(_TALLEST, (target().registers - vectors - 2) // vectors)
        if rows:
            tallest = -(-rows // -(-rows // tallest))  # tiles of nearly equal height
        heights = (tallest, rows % tallest) if rows else (tallest, tallest // 3, 1)
        done: Num | int = 0
        for height in filter(None, dict.fromkeys(heights)):
            end = (rows or self.rows) - ((rows or self.rows) - done) % height
            with self.code.loop(done, end, height) as row:
                self._tile([*batch, row], panel, height, looks_ahead=not rows and height == tallest)
            done = end

    def _tile(self, place: Place, panel: _Panel, height: int, looks_ahead: bool) -> None:
        product, code, lanes = self.product, self.code, self.lanes
        columns = range(0, panel.width, lanes)
        masks = {
            j: code.first_lanes(panel.width - j, lanes) if j + lanes > panel.width else None for j in columns
        }
        sums = {(i, j): code.variable(code.number(0, FLOAT, lanes)) for i in range(height) for j in columns}
        spots = {
            (i, j): ([*place[:-1], place[-1] + i, panel.column + j], Lanes(len(place), lanes, masks[j]))
            for i, j in sums
        }
        a = self.a + place[-1] * product.a_strides[-1]
        # Each tile fetches one line per row of the next panel, so that no tile waits for memory.
        ahead = [
            (panel.following + place[-1] // height % len(columns) * CACHE_LINE, product.b_step)
        ] * looks_ahead
        if looks_ahead and self.first_chunk and product.a_step > FLOAT.itemsize:
            ahead.append((a + DEPTH_CHUNK * product.a_step, product.a_step))
        with code.loop(0, self.depth) as k:
            b_row = panel.b + k * product.b_step
            right = {j: (b_row + j * FLOAT.itemsize).load(FLOAT, lanes, masks[j]) for j in columns}
            for pointer, step in ahead:
                (pointer + k * step).prefetch(locality=2)
            for i in range(height):
                left = (a + k * product.a_step + i * product.a_strides[-1]).load(FLOAT).splat(lanes)
                for j in columns:
                    self._accumulate(sums[i, j], left, right[j])
        if self.first_chunk:
            with code.when(~self.first_chunk):
                for key, total in sums.items():
                    total.set(total.get() + self.emitter.load(product.body.steps[-1].detail, (), *spots[key]))
        for key, total in sums.items():
            self.emitter.run(*spots[key], total.get())

    def _accumulate(self, total: Variable, left: Num, right: Num) -> None:
        if not self.product.pairs:
            total.set(left.intrinsic("fmuladd", right, total.get()))
            return
        halves = (x.bits_as(np.int16).value for x in (right, left))
        total.set(self.code.call("llvm.x86.avx512bf16.dpbf16ps.512", FLOAT, total.get(), *halves))
