"""Rounds a matrix to bfloat16, in the pairs along the depth that the dot-product instruction takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.runtime.cpu.codegen import vector_math
from layermodel.runtime.cpu.codegen.builder import FLOAT, Code, Num, Pointer
from layermodel.runtime.cpu.codegen.target import target

_LANES, _HALF = 16, np.dtype(np.int16)


def is_supported() -> bool:
    return target().has("avx512bf16")


@dataclass(frozen=True)
class Pairs:
    """Pairs neighbouring columns or, with `of_rows`, rows. A missing partner is zero.

    Arguments: rows, x, out.
    """

    of_rows: bool
    width: int
    x_stride: int
    out_stride: int

    def emit(self, module: Any, name: str) -> None:
        code = Code(module, name, 1)
        arguments = code.pointer(code.parameters[0])
        rows, x, out = arguments[0], code.pointer(arguments[1]), code.pointer(arguments[2])
        span = _LANES if self.of_rows else 2 * _LANES
        whole = self.width - self.width % span
        with code.loop(0, (rows + 1) // 2 if self.of_rows else rows) as row:
            with code.loop(0, whole, span) as column:
                self._convert(x, out + row * self.out_stride, rows, row, column, span)
            if whole < self.width:
                self._convert(x, out + row * self.out_stride, rows, row, whole, self.width - whole)
        code.finish(0)

    def _convert(self, x: Pointer, out: Pointer, rows: Num, row: Num, column: Num | int, count: int) -> None:
        code = x.code

        def load(source_row: Num, start: int) -> Num:
            mask = code.first_lanes(count - start, _LANES) if count - start < _LANES else None
            return (x + source_row * self.x_stride + (column + start) * FLOAT.itemsize).load(
                FLOAT, _LANES, mask
            )

        if self.of_rows:
            first, second = load(2 * row, 0), load(vector_math.minimum(2 * row + 1, rows - 1), 0)
            second = (2 * row + 1 < rows).select(second, 0)
        else:
            first, second = load(row, 0), load(row, _LANES)
        halves = code.call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", _HALF, second, first, lanes=2 * _LANES)
        if self.of_rows:
            halves = halves.shuffle(halves, [p // 2 + p % 2 * _LANES for p in range(2 * _LANES)])
        pairs = count if self.of_rows else -(-count // 2)
        dest = out + column * (FLOAT.itemsize if self.of_rows else FLOAT.itemsize // 2)
        dest.store(halves.bits_as(FLOAT), code.first_lanes(pairs, _LANES) if pairs < _LANES else None)
