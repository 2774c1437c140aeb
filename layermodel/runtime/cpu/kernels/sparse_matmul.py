"""The matrix product that skips A's zeros: after a ReLU, half or more of the activations and gradients.

One row's sums fill the registers, and each nonzero adds its row of B. That takes a load per multiply-add,
which processors sustain while B is in the nearest cache, so B is taken in small patches.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.ops.primitives.libraries import CACHE_LINE
from layermodel.runtime.cpu.codegen.builder import FLOAT, INT, WORD, Code, Num, Pointer
from layermodel.runtime.cpu.codegen.target import target
from layermodel.runtime.cpu.codegen.vector_math import maximum, minimum
from layermodel.runtime.cpu.kernels.body import Body, Emitter, Lanes

_PATCH_BYTES = 24 << 10
_VECTORS = 8  # with fewer sums, each multiply-add would wait for the one before
_NARROW = 3  # vectors


def panel_width() -> int:
    return _VECTORS * target().lanes


def paying_columns(columns: int) -> int:
    """How many of the first columns gain by skipping. Only 256-bit vectors have been timed.

    A narrow last panel takes nearly as long as a whole one, so it is left to the tiled product.
    """
    if target().lanes != 8 or columns < panel_width():
        return 0
    rest = columns % panel_width()
    return columns if rest > _NARROW * target().lanes else columns - rest


@dataclass(frozen=True)
class SparseProduct:
    """C[m, n] = A[m, k] B[k, n], where m is the rows. A is contiguous along m or k.

    Strides are in bytes, and B's columns are adjacent within a panel. Unless B is `packed`, each patch is
    copied. Unless it is also known to be `finite`, each is checked, since zero times infinity is not zero.

    Arguments: rows, depth, A, B, room for the sums and for a word per row, then the body's operands.
    """

    body: Body
    columns: int
    a_stride: int
    a_step: int
    b_step: int
    panel_stride: int
    sums_stride: int
    packed: bool
    finite: bool

    def emit(self, module: Any, name: str) -> None:
        code = Code(module, name, 1)
        _Patches(self, code, code.pointer(code.parameters[0])).emit()
        code.finish(0)


class _Patches:
    def __init__(self, product: SparseProduct, code: Code, arguments: Pointer) -> None:
        self.product, self.code, self.lanes = product, code, target().lanes
        self.rows, self.depth = arguments[0], arguments[1]
        self.a, self.b, self.sums, self.nonzeros = (code.pointer(arguments[i]) for i in range(2, 6))
        self.emitter = Emitter(code, product.body, arguments + 6 * WORD, self.lanes)
        self.width = panel_width()
        self.step = self.width * FLOAT.itemsize
        self.chunk = min(8 * WORD, _PATCH_BYTES // self.step)
        self.start = self.count = code.number(0)  # of the chunk of the depth that is being emitted
        self.patch = code.stack_lines(self.chunk * self.step // CACHE_LINE)

    def emit(self) -> None:
        product, code = self.product, self.code
        panels, rest = divmod(product.columns, self.width)
        with code.loop(0, maximum(self.depth, 1), self.chunk) as start:  # no depth still stores the zeros
            self.start, self.count = start, minimum(self.depth - start, self.chunk)
            self.a, self.b = self.a + start * product.a_step, self.b + start * product.b_step
            if product.a_step == FLOAT.itemsize:
                self._mark_along_rows()
            else:
                self._mark_across_rows()
            if panels:
                with code.loop(0, panels) as number:
                    self._patch(number, self.width)
            if rest:
                self._patch(code.number(panels), rest)

    def _mark_along_rows(self) -> None:
        """Set bit k of each row's word where A[row, k] is not zero."""
        code, whole = self.code, self.count.equals(self.chunk)
        for condition, mask in ((whole, None), (~whole, code.first_lanes(self.count, self.chunk))):
            with code.when(condition), code.loop(0, self.rows) as row:
                a = (self.a + row * self.product.a_stride).load(FLOAT, self.chunk, mask)
                self.nonzeros[row] = a.differs(0).as_bits()

    def _mark_across_rows(self) -> None:
        code, lanes = self.code, self.lanes
        with code.loop(0, self.rows, lanes) as row:
            used, halves = code.first_lanes(self.rows - row, lanes), []
            for first in (0, 32):
                bits, stop = code.variable(code.number(0, np.uint32, lanes)), minimum(self.count, first + 32)
                with code.loop(first, stop) as i:
                    a = self.a + row * FLOAT.itemsize + (stop + (first - 1) - i) * self.product.a_step
                    bits.set(bits.get() * 2 + a.load(FLOAT, lanes, used).differs(0).to(np.uint32))
                halves.append(bits.get().to(INT) << first)
            (self.nonzeros + row * WORD).store(halves[0] | halves[1], used)

    def _patch(self, number: Num, width: int) -> None:
        """Add one chunk of the depth to each row's sums in one panel."""
        product, code, lanes = self.product, self.code, self.lanes
        masks = {
            j: code.first_lanes(width - j, lanes) if j + lanes > width else None
            for j in range(0, width, lanes)
        }
        source = self.b + number * product.panel_stride
        is_last = (number + 1) * self.width >= product.columns
        following = code.pointer(
            is_last.select(
                (self.b + self.chunk * product.b_step).address(), (source + product.panel_stride).address()
            )
        )
        b, unskipped = self._fetch(source, masks)
        with code.loop(0, self.rows) as row:
            saved = self.sums + row * product.sums_stride + number * self.step
            sums = {j: code.variable(code.number(0, FLOAT, lanes)) for j in masks}
            with code.when(row < self.chunk):
                for line in range(0, self.step, CACHE_LINE):
                    (following + row * product.b_step + line).prefetch(locality=2)
            a, bits = self.a + row * product.a_stride, code.variable(self.nonzeros[row] | unskipped)
            with code.repeat_while(lambda: bits.get().differs(0)):
                k = bits.get().lowest_bit()
                bits.set(bits.get() & (bits.get() - 1))
                left = (a + k * product.a_step).load(FLOAT).splat(lanes)
                b_row = (b + k * self.step).settled()
                for j, total in sums.items():
                    right = (b_row + j * FLOAT.itemsize).load(FLOAT, lanes)
                    total.set(left.intrinsic("fmuladd", right, total.get()))
            with code.when(self.start > 0):  # added last, so that a deep sum gathers less rounding error
                for j, total in sums.items():
                    total.set(total.get() + (saved + j * FLOAT.itemsize).load(FLOAT, lanes))
            finished = self.start + self.chunk >= self.depth
            with code.when(~finished):
                for j, total in sums.items():
                    (saved + j * FLOAT.itemsize).store(total.get())
            with code.when(finished):
                for j, total in sums.items():
                    self.emitter.run([row, number * self.width + j], Lanes(1, lanes, masks[j]), total.get())

    def _fetch(self, source: Pointer, masks: dict[int, Num | None]) -> tuple[Pointer, Num]:
        """The patch with its rows side by side, and the bits of those that may not be skipped."""
        product, code, lanes = self.product, self.code, self.lanes
        if product.packed and product.finite:
            return source, code.number(0)
        zeros = [code.variable(code.number(0, FLOAT, lanes)) for _ in masks]
        with code.loop(0, self.count) as k:
            for zero, (j, mask) in zip(zeros, masks.items()):
                value = (source + k * product.b_step + j * FLOAT.itemsize).load(FLOAT, lanes, mask)
                zero.set(value.intrinsic("fmuladd", 0.0, zero.get()))
                if not product.packed:
                    (self.patch + k * self.step + j * FLOAT.itemsize).store(value)
        every = (self.count < 8 * WORD).select((code.number(1) << self.count) - 1, -1)
        spoilt = sum((zero.get() for zero in zeros[1:]), zeros[0].get()).differs(0).any()
        return source if product.packed else self.patch, spoilt.select(every, 0)
