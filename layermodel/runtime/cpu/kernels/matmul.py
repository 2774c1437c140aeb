"""The register-tiled matrix product, which applies its epilogue to each tile before storing it."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from layermodel.ops.primitives.libraries import CACHE_LINE
from layermodel.runtime.cpu.codegen import vector_math
from layermodel.runtime.cpu.codegen.builder import FLOAT, WORD, Code, Num, Pointer
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.kernels.body import Body, Emitter, Lanes, Place

DEPTH_CHUNK = 128  # a panel of B this deep stays in the nearest cache while every tile of the block uses it
_TALLEST = 12


def panel_width() -> int:
    """The columns that one tile covers."""
    return target().lanes * (4 if target().registers == 32 else 2)


@dataclass(frozen=True)
class Product:
    """C[..., m, n] = A[..., m, k] B[..., k, n], over `shape` = (..., m, n), whose first axis is the block's rows.

    Strides are in bytes: `a_strides` per axis before n, `b_strides` per axis before m. B's columns are
    adjacent within a panel. A `depth` of None is an argument and is taken in chunks; the body then only stores.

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

    def emit(self, module: Any, name: str) -> None:
        code = Code(module, name, 1)
        _Tiles(self, code, code.pointer(code.parameters[0])).emit()
        code.finish(0)


class _Tiles:
    def __init__(self, product: Product, code: Code, arguments: Pointer) -> None:
        self.product, self.code, self.lanes = product, code, target().lanes
        self.rows, self.depth = arguments[0], product.depth or arguments[1]
        self.a, self.b = code.pointer(arguments[2]), code.pointer(arguments[3])
        self.emitter = Emitter(code, product.body, arguments + 4 * WORD, self.lanes)
        self.first_chunk: Num | None = None

    def emit(self) -> None:
        product, code = self.product, self.code
        with ExitStack() as loops:
            batch = [loops.enter_context(code.loop(0, size or self.rows)) for size in product.shape[:-2]]
            a = self.a + sum((i * stride for i, stride in zip(batch, product.a_strides)), 0)
            b = self.b + sum((i * stride for i, stride in zip(batch, product.b_strides)), 0)
            depth = self.depth
            if isinstance(depth, Num):  # with no depth at all, one chunk still stores the zeros
                start = loops.enter_context(code.loop(0, vector_math.maximum(depth, 1), DEPTH_CHUNK))
                a, b = a + start * product.a_step, b + start * product.b_step
                depth, self.first_chunk = vector_math.minimum(depth - start, DEPTH_CHUNK), start.equals(0)
            panels, rest = divmod(product.shape[-1] or 0, panel_width())
            next_chunk = b + DEPTH_CHUNK * product.b_step
            if panels:
                with code.loop(0, panels) as panel:
                    here = b + panel * product.panel_stride
                    following = here + product.panel_stride
                    if self.first_chunk and not rest:
                        following = code.pointer(
                            (panel < panels - 1).select(following.address(), next_chunk.address())
                        )
                    self._panel(batch, a, here, following, panel * panel_width(), panel_width(), depth)
            if rest:
                self._panel(
                    batch,
                    a,
                    b + panels * product.panel_stride,
                    next_chunk,
                    panels * panel_width(),
                    rest,
                    depth,
                )

    def _panel(
        self,
        batch: Place,
        a: Pointer,
        b: Pointer,
        following: Pointer,
        column: Num | int,
        width: int,
        depth: Num | int,
    ) -> None:
        code, vectors = self.code, -(-width // self.lanes)
        tallest = min(_TALLEST, (target().registers - vectors - 2) // vectors)
        rows = self.product.shape[-2]
        if rows:
            tallest = -(-rows // -(-rows // tallest))  # tiles of nearly equal height
        heights = (tallest, rows % tallest) if rows else (tallest, tallest // 3, 1)
        done: Num | int = 0
        for height in filter(None, dict.fromkeys(heights)):
            end = (rows or self.rows) - ((rows or self.rows) - done) % height
            with code.loop(done, end, height) as row:
                # Each tile fetches one line per row of the next panel, so that no tile waits for memory.
                ahead = (
                    None if rows or height < tallest else following + (row // height % vectors) * CACHE_LINE
                )
                self._tile(
                    [*batch, row, column],
                    a + row * self.product.a_strides[-1],
                    b,
                    ahead,
                    height,
                    width,
                    depth,
                )
            done = end

    def _tile(
        self,
        place: Place,
        a: Pointer,
        b: Pointer,
        ahead: Pointer | None,
        height: int,
        width: int,
        depth: Num | int,
    ) -> None:
        product, code, lanes = self.product, self.code, self.lanes
        columns = range(0, width, lanes)
        masks = {j: None if j + lanes <= width else code.first_lanes(width - j, lanes) for j in columns}
        sums = {(i, j): code.variable(code.number(0, FLOAT, lanes)) for i in range(height) for j in columns}
        with code.loop(0, depth) as k:
            a_column, b_row = a + k * product.a_step, b + k * product.b_step
            right = {j: (b_row + j * FLOAT.itemsize).load(FLOAT, lanes, masks[j]) for j in columns}
            if ahead:
                (ahead + k * product.b_step).prefetch(locality=2)
            for i in range(height):
                left = (a_column + i * product.a_strides[-1]).load(FLOAT).splat(lanes)
                for j in columns:
                    sums[i, j].set(left.intrinsic("fmuladd", right[j], sums[i, j].get()))
        spots = {
            (i, j): ([*place[:-2], place[-2] + i, place[-1] + j], Lanes(len(place) - 1, lanes, masks[j]))
            for i, j in sums
        }
        if self.first_chunk:
            with code.when(~self.first_chunk):
                for key, total in sums.items():
                    total.set(total.get() + self.emitter.load(product.body.steps[-1].detail, (), *spots[key]))
        for key, total in sums.items():
            self.emitter.run(*spots[key], total.get())
