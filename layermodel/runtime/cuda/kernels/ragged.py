# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""Kernels that work on lengths. They take the arguments of their namesakes on the CPU."""

from dataclasses import dataclass

import triton
import triton.language as tl

from layermodel.runtime.cuda.kernels.arguments import Binding, KernelLaunch
from layermodel.runtime.cuda.tasks import Launch

BLOCK = tl.constexpr(1024)
_SCANNED = tl.constexpr(4096)


@triton.jit
def own_line(table, count: tl.constexpr):
    """This call's `count` arguments."""
    return table + tl.program_id(1) * (count + 1) + 1


@triton.jit
def vector(address, dtype: tl.constexpr):
    return tl.load(address).to(tl.pointer_type(dtype))


@triton.jit
def places():
    return tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def count_below(ascending, count, x, live):
    """A binary search in each lane."""
    below = tl.zeros([BLOCK], tl.int64)
    step = tl.full((), 1, tl.int64)
    while 2 * step <= count:
        step *= 2
    while step > 0:
        inside = live & (below + step <= count)
        below += tl.where(inside & (tl.load(ascending + below + step - 1, inside, 0) < x), step, 0)
        step //= 2
    return below


@triton.jit
def offsets(table, failed, dtype: tl.constexpr):
    """Whatever the lengths, the offsets ascend and stay within the total."""
    line = own_line(table, 4)
    rows, total = tl.load(line), tl.load(line + 1)
    lengths, out = vector(line + 2, dtype), vector(line + 3, tl.int32)
    most = tl.minimum(total, (1 << 31) - 1)
    tl.store(out, 0)
    found, bad = tl.full((), 0, tl.int64), tl.zeros([_SCANNED], tl.int32)
    for done in range(0, rows, _SCANNED):
        i = done + tl.arange(0, _SCANNED)
        given = tl.load(lengths + i, i < rows, 0).to(tl.int64)
        length = tl.minimum(tl.maximum(given, 0), most)
        bad |= (length != given).to(tl.int32)
        tl.store(out + i + 1, tl.minimum(found + tl.cumsum(length, 0), most).to(tl.int32), i < rows)
        found += tl.sum(length)
    tl.store(failed, 1, (found != total) | (tl.max(bad) > 0) | (total > most))


@triton.jit
def item_rows(table):
    """The last row also takes the items that refused lengths leave over."""
    line, item = own_line(table, 4), places()
    live = item < tl.load(line + 3)
    owner = count_below(vector(line + 1, tl.int32) + 1, tl.load(line) - 1, item + 1, live)
    tl.store(vector(line + 2, tl.int32) + item, owner.to(tl.int32), live)


@triton.jit
def running_total(table, failed, dtype: tl.constexpr):
    line = own_line(table, 3)
    count, source, out = tl.load(line), vector(line + 1, dtype), vector(line + 2, dtype)
    total = tl.full((), 0, dtype)
    for done in range(0, count, _SCANNED):
        i = done + tl.arange(0, _SCANNED)
        x = tl.load(source + i, i < count, 0)
        tl.store(out + i, (total + tl.cumsum(x, 0)).to(dtype), i < count)
        total = (total + tl.sum(x)).to(dtype)


@dataclass(frozen=True)
class Scan:
    """The offsets of lengths if `checked`, or else running totals. Each call is one program."""

    dtype: str
    checked: bool

    def launches(self, binding: Binding) -> list[Launch]:
        kernel, grid = offsets if self.checked else running_total, (1, len(binding.calls))
        return [
            KernelLaunch(kernel, grid, binding.table, binding.failed, getattr(tl, self.dtype), num_warps=16)
        ]


@dataclass(frozen=True)
class ItemRows:
    """It takes the count of items as a further argument."""

    def launches(self, binding: Binding) -> list[Launch]:
        most = max(binding.capacity(call.arguments[-1].offset) for call in binding.calls)
        return [KernelLaunch(item_rows, (triton.cdiv(most, BLOCK.value), len(binding.calls)), binding.table)]
