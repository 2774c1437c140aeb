# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""Kernels that work on lengths and ids. They take the arguments of their namesakes on the CPU."""

from dataclasses import dataclass
from functools import partial

import torch
import triton
import triton.language as tl

from layermodel.runtime.cuda.devices import Launch
from layermodel.runtime.cuda.kernels import arguments
from layermodel.runtime.cuda.kernels.arguments import Binding

_FAILED = tl.constexpr(arguments.FAILED)
_BLOCK = tl.constexpr(1024)


@triton.jit
def _argument(row, numbers, position: tl.constexpr):
    return tl.load(row + 2 * position + 4) + tl.load(numbers + tl.load(row + 2 * position + 5))


@triton.jit
def _vector(row, numbers, position: tl.constexpr, dtype: tl.constexpr):
    return _argument(row, numbers, position).to(tl.pointer_type(dtype))


@triton.jit
def _start(table, numbers, count: tl.constexpr):
    """This call's row of `count` arguments, and whether every earlier launch has passed."""
    row = table + tl.program_id(1) * (2 * count + 4)
    return row, tl.load(numbers + _FAILED) >= tl.load(row)


@triton.jit
def _places():
    return tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)


@triton.jit
def _count_below(ascending, count, x, live, or_equal: tl.constexpr):
    """A binary search in each lane."""
    below = tl.zeros([_BLOCK], tl.int64)
    step = tl.full((), 1, tl.int64)
    while 2 * step <= count:
        step *= 2
    while step > 0:
        inside = live & (below + step <= count)
        seen = tl.load(ascending + below + step - 1, mask=inside, other=0)
        below += tl.where(inside & ((seen <= x) if or_equal else (seen < x)), step, 0)
        step //= 2
    return below


@triton.jit
def offsets(table, numbers, dtype: tl.constexpr):
    row, passed = _start(table, numbers, 4)
    if passed:
        rows, total = _argument(row, numbers, 0), _argument(row, numbers, 1)
        lengths, out = _vector(row, numbers, 2, dtype), _vector(row, numbers, 3, tl.int32)
        tl.store(out, 0)
        done, found, bad = tl.full((), 0, tl.int64), tl.full((), 0, tl.int64), tl.zeros([_BLOCK], tl.int32)
        while done < rows:
            i = done + tl.arange(0, _BLOCK)
            length = tl.load(lengths + i, mask=i < rows, other=0).to(tl.int64)
            bad |= ((length < 0) | (length > total)).to(tl.int32)
            tl.store(out + i + 1, (found + tl.cumsum(length, 0)).to(tl.int32), mask=i < rows)
            found += tl.sum(length)
            done += _BLOCK
        tl.store(
            numbers + _FAILED, tl.load(row), mask=(found != total) | (tl.max(bad) > 0) | (total >= 1 << 31)
        )


@triton.jit
def item_rows(table, numbers):
    row, passed = _start(table, numbers, 3)
    if passed:
        rows, starts, item = _argument(row, numbers, 0), _vector(row, numbers, 1, tl.int32), _places()
        live = item < tl.load(starts + rows)
        owner = _count_below(starts + 1, rows, item, live, True)
        tl.store(_vector(row, numbers, 2, tl.int32) + item, owner.to(tl.int32), mask=live)


@triton.jit
def running_total(table, numbers, dtype: tl.constexpr):
    row, passed = _start(table, numbers, 3)
    count = tl.where(passed, _argument(row, numbers, 0), 0)
    source, out = _vector(row, numbers, 1, dtype), _vector(row, numbers, 2, dtype)
    done, total = tl.full((), 0, tl.int64), tl.full((), 0, dtype)
    while done < count:
        i = done + tl.arange(0, _BLOCK)
        x = tl.load(source + i, mask=i < count, other=0)
        tl.store(out + i, (total + tl.cumsum(x, 0)).to(dtype), mask=i < count)
        total = (total + tl.sum(x)).to(dtype)
        done += _BLOCK


@triton.jit
def _own_ids(table, numbers, width):
    """The call's row, its count of ids, and where its line starts in the scratch matrices."""
    row, passed = _start(table, numbers, 9)
    return row, tl.where(passed, _argument(row, numbers, 0), 0), tl.program_id(1).to(tl.int64) * width


@triton.jit
def sort_keys(table, numbers, keys, width, dtype: tl.constexpr, limited: tl.constexpr, padding: tl.constexpr):
    row, count, line = _own_ids(table, numbers, width)
    i = _places()
    ids = tl.load(_vector(row, numbers, 2, dtype) + i, mask=i < count, other=0).to(tl.int64)
    if limited:
        outside = (i < count) & ((ids < 0) | (ids >= _argument(row, numbers, 1)))
        tl.store(numbers + _FAILED, tl.load(row), mask=tl.max(outside.to(tl.int32)) > 0)
    tl.store(keys + line + i, tl.where(i < count, ids, padding).to(keys.dtype.element_ty), mask=i < width)


@triton.jit
def mark_groups(table, numbers, keys, origins, heads, marks, width):
    """At the position where an id first appears: one group in the high half, and its size in the low half."""
    _, count, line = _own_ids(table, numbers, width)
    i = _places()
    key = tl.load(keys + line + i, mask=i < count, other=0)
    head = _count_below(keys + line, count, key, i < count, False)
    leads = (i < count) & (head == i)
    size = _count_below(keys + line, count, key, leads, True) - head
    origin = tl.load(origins + line + i, mask=i < width, other=0)
    tl.store(heads + line + i, head, mask=i < count)
    tl.store(marks + line + origin, tl.where(leads, size + (1 << 32), 0), mask=i < width)


@triton.jit
def write_groups(table, numbers, keys, origins, heads, marks, totals, width, dtype: tl.constexpr):
    row, count, line = _own_ids(table, numbers, width)
    i = _places()
    live = i < count
    earlier_lines = tl.load(totals + line) - tl.load(marks + line)
    head = tl.load(heads + line + i, mask=live, other=0)
    origin = tl.load(origins + line + i, mask=live, other=0)
    first = line + tl.load(origins + line + head, mask=live, other=0)
    before = tl.load(totals + first, mask=live, other=0) - tl.load(marks + first, mask=live, other=0)
    group = (before - earlier_lines) >> 32
    start = before - earlier_lines - (group << 32)
    leads, starts = live & (head == i), _vector(row, numbers, 7, tl.int32)
    key = tl.load(keys + line + i, mask=leads, other=0)
    tl.store(_vector(row, numbers, 4, dtype) + group, key.to(dtype), mask=leads)
    tl.store(_vector(row, numbers, 5, tl.int32) + origin, group.to(tl.int32), mask=live)
    tl.store(_vector(row, numbers, 6, tl.int32) + start + i - head, origin.to(tl.int32), mask=live)
    tl.store(starts + group, start.to(tl.int32), mask=leads)
    if tl.program_id(0) == 0:
        groups = (tl.load(totals + line + width - 1) - earlier_lines) >> 32
        tl.store(starts + groups, count.to(tl.int32))
        tl.store(_vector(row, numbers, 8, tl.int64), groups)


@dataclass(frozen=True)
class Scan:
    """The offsets of lengths if `checked`, or else running totals. Each call is one program."""

    dtype: str
    checked: bool

    def launches(self, binding: Binding) -> list[Launch]:
        kernel = (offsets if self.checked else running_total)[(1, len(binding.calls))]
        return [partial(kernel, binding.table, binding.numbers, getattr(tl, self.dtype))]


@dataclass(frozen=True)
class ItemRows:
    def launches(self, binding: Binding) -> list[Launch]:
        most = max(binding.capacity(call.writes[0].view.shape[0]) for call in binding.calls)
        return [partial(item_rows[_grid(most, binding)], binding.table, binding.numbers)]


@dataclass(frozen=True)
class GroupIds:
    """Groups in order of first appearance. One stable sort serves all calls, each on a padded line."""

    dtype: str
    limited: bool
    narrow: bool  # the ids fit 32 bits, which sort in half the time
    magnitude: int  # keeps short lines from being padded to the length of far longer ones

    def launches(self, binding: Binding) -> list[Launch]:
        width = max(2, *(binding.capacity(call.arguments[0].offset) for call in binding.calls))
        scratch = partial(binding.numbers.new_empty, (len(binding.calls), width))
        key_type = torch.int32 if self.narrow else torch.int64
        unsorted, keys = scratch(dtype=key_type), scratch(dtype=key_type)
        origins, heads, marks, totals = (scratch() for _ in range(4))
        grid, shared, dtype = _grid(width, binding), (binding.table, binding.numbers), getattr(tl, self.dtype)
        return [
            partial(
                sort_keys[grid], *shared, unsorted, width, dtype, self.limited, torch.iinfo(key_type).max
            ),
            partial(torch.sort, unsorted, stable=True, dim=1, out=(keys, origins)),
            partial(mark_groups[grid], *shared, keys, origins, heads, marks, width),
            partial(torch.cumsum, marks.view(-1), 0, out=totals.view(-1)),
            partial(write_groups[grid], *shared, keys, origins, heads, marks, totals, width, dtype),
        ]


def _grid(most: int, binding: Binding) -> tuple[int, int]:
    return max(1, triton.cdiv(most, _BLOCK.value)), len(binding.calls)
