"""Transposes small matrices of 32-bit elements in registers, a square of vectors at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from layermodel.runtime.cpu.codegen.builder import FLOAT, Code, Num, Pointer
from layermodel.runtime.cpu.codegen.target import target


@dataclass(frozen=True)
class Transpose:
    """out[r, i, j] = x[r, j, i] for i < height and j < width. Strides are those of the first two axes.

    Arguments: rows, x, out.
    """

    height: int
    width: int
    x_strides: tuple[int, int]
    out_strides: tuple[int, int]

    def emit(self, module: Any, name: str) -> None:
        code = Code(module, name, 1)
        arguments = code.pointer(code.parameters[0])
        x, out = code.pointer(arguments[1]), code.pointer(arguments[2])
        with code.loop(0, arguments[0]) as row:
            for j, width in _squares(code, self.width):
                for i, height in _squares(code, self.height):
                    source = x + (row * self.x_strides[0] + j * self.x_strides[1] + i * FLOAT.itemsize)
                    dest = out + (row * self.out_strides[0] + i * self.out_strides[1] + j * FLOAT.itemsize)
                    self._square(code, source, dest, height, width)
        code.finish(0)

    def _square(self, code: Code, source: Pointer, dest: Pointer, height: int, width: int) -> None:
        lanes = target().lanes
        half = lanes // 2
        read, write = (
            None if count == lanes else code.first_lanes(count, lanes) for count in (height, width)
        )
        vectors = [(source + j * self.x_strides[1]).load(FLOAT, lanes, read) for j in range(width)]
        vectors += [code.number(0, FLOAT, lanes)] * (lanes - width)
        # Interleaving the upper and lower half of the vectors log2(lanes) times transposes them.
        picks = [[start + p // 2 + p % 2 * lanes for p in range(lanes)] for start in (0, half)]
        for _ in range(lanes.bit_length() - 1):
            vectors = [vectors[v].shuffle(vectors[v + half], pick) for v in range(half) for pick in picks]
        for i in range(height):
            (dest + i * self.out_strides[1]).store(vectors[i], write)


def _squares(code: Code, size: int) -> Iterator[tuple[Num | int, int]]:
    """Yields inside a loop over the whole vectors, and then once for the rest."""
    rest = size % target().lanes
    if size > rest:
        with code.loop(0, size - rest, target().lanes) as start:
            yield start, target().lanes
    if rest:
        yield size - rest, rest
