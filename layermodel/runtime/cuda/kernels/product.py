"""Matrix products as Triton kernels, which finish each tile with the element-wise work that follows."""

import math
from dataclasses import dataclass

import triton

from layermodel.compiler.native_ops import MATMUL_BY_GROUP, MATMUL_OVER_ROWS
from layermodel.compiler.schedule import Access, Argument, Call, estimate
from layermodel.compiler.views import View
from layermodel.graph import Node
from layermodel.runtime.cpu.kernels.body import Address, Body
from layermodel.runtime.cpu.loop_calls import BodyBuilder
from layermodel.runtime.cpu.storage import Storage
from layermodel.runtime.cuda.kernels.arguments import VECTOR
from layermodel.runtime.cuda.kernels.source import Extent, Generated, Source, Span, Split, is_aligned, lanes

_PROCESSORS = 128  # about as many as an H100 has; a product wants at least a tile for each
_TILES = (128, 128), (128, 64), (64, 64), (64, 32), (32, 32)
_TERMS = 32  # that are multiplied at once
_DEEP, _MOST_PARTS, _LEAST_SHARE = 600, 32, 128  # a deep product with few tiles is split along its depth
# Three products on the tensor cores, of each number's high and low bits, stand in for one in float32.
_FLOAT32 = "tl.dot(a, b, result, input_precision='tf32x3')"
_BFLOAT16 = "tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16), result)"


@dataclass(frozen=True)
class Product:
    """The loop's axes are the result's, then the depth. The body's last two operands are the factors."""

    body: Body
    sizes: tuple[Extent, ...]
    bfloat16: bool


def product_call(storage: Storage, node: Node, epilogue: BodyBuilder, bfloat16: bool) -> Call:
    """Small per-example products stay in float32, as on the CPU."""
    out, (a, b) = node.outputs[0], map(storage.plain, node.inputs)
    axes = list(range(len(b.shape)))
    if node.op is MATMUL_OVER_ROWS:
        a, b = (x.transposed([*axes[1:], 0]) for x in (a, b))
    else:
        b = b.transposed([*axes[:-2], axes[-1], axes[-2]])
    depth = a.shape[-1]
    shape = (*out.shape, depth)
    a = _with_axis(a, -1).broadcast(shape)
    b = (b if node.op is MATMUL_BY_GROUP else _with_axis(b, -2)).broadcast(shape)
    body = epilogue.body(range(out.ndim))
    factors = BodyBuilder(shape)
    factors.operands = [a, b]
    body = body._replace(operands=body.operands + factors.body(range(len(shape))).operands)
    sizes: list[Extent] = ["rows", *map(int, out.shape[1:]), depth if isinstance(depth, int) else "extent"]
    kernel = Product(body, tuple(sizes), bfloat16 and out.ndim == 2)
    arguments = [Argument(None, depth), *epilogue.arguments(), *factors.arguments()]
    reads = [Access(a), Access(b), *epilogue.reads]
    return Call(kernel, out.shape[0], arguments, reads, epilogue.writes, 0, storage.origin, epilogue.may_fail)


def _with_axis(view: View, before: int) -> View:
    shape = (*view.shape[:before], 1, *view.shape[before:])
    return view.rearranged(shape, lambda strides: (*strides[:before], 0, *strides[before:]))


def product_kernel(product: Product, call: Call) -> Generated:
    return _Writer(product, call).kernel()


class _Writer:
    """Leading axes along which the second factor changes are a stack. The others are all a tile's rows."""

    def __init__(self, product: Product, call: Call) -> None:
        self.product, self.call = product, call
        self.source = Source("product", product.body, call, product.sizes)
        *leading, across, self.along = range(len(product.sizes))
        self.stacked = tuple(axis for axis in leading if product.body.operands[-1].strides[axis])
        self.sides = tuple(axis for axis in leading if axis not in self.stacked), (across,)
        self.depth = product.sizes[self.along]
        self.terms = Span((self.along,), 16 if isinstance(self.depth, int) and self.depth <= 16 else _TERMS)

    def kernel(self) -> Generated:
        source, depth, terms = self.source, self.depth, self.terms
        parts = 8 if isinstance(depth, str) else 4 if depth >= _DEEP else 1
        tile, tiles = self._tile(parts)
        source.own_tile([Span(self.stacked, 1), *map(Span, self.sides, tile)], 2)
        most = min(_MOST_PARTS, 2 * _PROCESSORS // tiles)
        source.share(terms, Split(terms, most, _LEAST_SHARE, "float32") if min(parts, most) > 1 else None)
        source.add(f"result = tl.zeros({tile}, tl.float32)", f"whole = stop - stop % {terms.block}")
        if isinstance(depth, str) or depth >= terms.block:
            with source.within(f"for done in range(first, whole, {terms.block}):"):
                self._multiply(tile, "done", masked=False)
        # Only the last terms are masked, since a mask has them loaded one by one.
        if isinstance(depth, str) or depth % terms.block:
            with source.within("if whole < stop:"):
                self._multiply(tile, "whole", masked=True)
        with source.when_complete(tile, "{} + {}", "0.0"), source.checking(tile):
            source.steps(tile, range(self.along))
        return source.kernel(1 if self.stacked and max(tile) <= 32 else 8 if min(tile) == 128 else 4)

    def _tile(self, parts: int) -> tuple[list[int], int]:
        """The largest tile that leaves no processor idle, and how many there are of it."""
        stack, *sides = (
            math.prod(int(self.product.sizes[axis]) if axis else estimate(self.call.rows) for axis in axes)
            for axes in (self.stacked, *self.sides)
        )
        for largest in _TILES:
            tile = [max(16, min(most, triton.next_power_of_2(side))) for most, side in zip(largest, sides)]
            tiles = max(1, stack * math.prod(map(triton.cdiv, sides, tile)))
            if tiles * parts >= _PROCESSORS:
                break
        return tile, tiles

    def _multiply(self, tile: list[int], start: str, masked: bool) -> None:
        source, block = self.source, self.terms.block
        for side, (name, shape) in enumerate(zip("ab", ([tile[0], block], [block, tile[1]]))):
            term, operand = f"({start} + {lanes(block, 1 - side, 2)})", len(source.body.operands) - 2 + side
            place = source.place(Address(operand)).replace(f"c{self.along}.", f"{term}.")
            mask = self._within_side(side) + f" & ({term} < stop)" * masked
            source.add(f"{name} = tl.load({place} + tl.zeros({shape}, tl.int64), {mask}, 0)")
        source.add(f"result = {_BFLOAT16 if self.product.bfloat16 else _FLOAT32}")

    def _within_side(self, side: int) -> str:
        """Whole vectors where rows are padded to them. The padding reaches no result that is stored."""
        (first, *more), strides = self.sides[side], self.source.body.operands[side - 2].strides
        length = self.product.sizes[first]
        uneven = [axis for axis, stride in enumerate(strides) if stride % VECTOR]
        padded = is_aligned(self.call.arguments[side - 2]) and uneven == [first] and strides[first] == 4
        if padded and not more and isinstance(length, int):
            return f"(c{first} < {length + -length % 4})"
        return self.source.live(self.sides[side])
