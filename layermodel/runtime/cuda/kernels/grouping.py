# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""Groups equal ids by a stable sort. One sort serves all calls, each on a padded line of `width` keys."""

from dataclasses import dataclass
from functools import partial

import torch
import triton
import triton.language as tl

from layermodel.runtime.cuda.kernels.arguments import Binding, KernelLaunch
from layermodel.runtime.cuda.kernels.ragged import BLOCK, count_below, own_line, places, vector
from layermodel.runtime.cuda.tasks import Launch

_ARGUMENTS = tl.constexpr(9)
_SORTED_BY_ONE_PROGRAM = 4096  # PyTorch sorts longer lines much faster as one


@triton.jit
def _own_ids(table, width):
    """The call's arguments, its count of ids, and where its keys start."""
    line = own_line(table, _ARGUMENTS)
    return line, tl.load(line), tl.program_id(1).to(tl.int64) * width


@triton.jit
def _ids(line, positions, live, dtype: tl.constexpr, limited: tl.constexpr):
    """The ids, with 0 for any that is out of range, and whether there was such a one."""
    given = tl.load(vector(line + 2, dtype) + positions, live, 0).to(tl.int64)
    ids = tl.where((given >= 0) & (given < tl.load(line + 1)), given, 0) if limited else given
    return ids, ids != given


@triton.jit(do_not_specialize=["width", "apart", "padding"])
def ids_as_keys(table, keys, width, apart, padding, failed, dtype: tl.constexpr, limited: tl.constexpr):
    line, count, first = _own_ids(table, width)
    i = places()
    ids, outside = _ids(line, i, i < count, dtype, limited)
    tl.store(failed, 1, tl.max(outside.to(tl.int32)) > 0)
    key = tl.where(i < count, ids, padding) + tl.program_id(1).to(tl.int64) * apart
    tl.store(keys + first + i, key.to(keys.dtype.element_ty), i < width)


@triton.jit(do_not_specialize=["width", "apart"])
def first_positions_as_keys(table, keys, width, apart, sorted_keys, origins):
    _, count, first = _own_ids(table, width)
    i = places()
    key = tl.load(sorted_keys + first + i, i < count, 0)
    head = tl.where(i < count, count_below(sorted_keys + first, count, key, i < count), count)
    key = (
        tl.load(origins + first + head, i < count, width - 1) % width + tl.program_id(1).to(tl.int64) * apart
    )
    origin = tl.load(origins + first + i, i < width, 0) % width
    tl.store(keys + first + origin, key.to(keys.dtype.element_ty), i < width)


@triton.jit
def _leads(keys, i, count):
    earlier = tl.load(keys + i - 1, (i > 0) & (i < count), 0)
    return (i < count) & ((i == 0) | (tl.load(keys + i, i < count, 0) != earlier))


@triton.jit(do_not_specialize=["width"])
def count_groups(table, keys, width, counts):
    _, count, first = _own_ids(table, width)
    found = tl.sum(_leads(keys + first, places(), count).to(tl.int32))
    tl.store(counts + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), found)


@triton.jit(do_not_specialize=["width"])
def write_groups(table, keys, width, origins, counts, dtype: tl.constexpr, limited: tl.constexpr):
    line, count, first = _own_ids(table, width)
    i, earlier = places(), tl.zeros([BLOCK], tl.int32)
    for done in range(0, tl.program_id(0), BLOCK):
        block = done + tl.arange(0, BLOCK)
        earlier += tl.load(
            counts + tl.program_id(1) * tl.num_programs(0) + block, block < tl.program_id(0), 0
        )
    leads, before = _leads(keys + first, i, count), tl.sum(earlier)
    group = before + tl.cumsum(leads.to(tl.int32), 0) - 1
    origin = tl.load(origins + first + i, i < count, 0)
    origin = tl.where(origin < width, origin, origin - first)
    starts = vector(line + 7, tl.int32)
    tl.store(vector(line + 4, dtype) + group, _ids(line, origin, leads, dtype, limited)[0].to(dtype), leads)
    if tl.load(line + 5) != 0:
        tl.store(vector(line + 5, tl.int32) + origin, group, i < count)
    tl.store(vector(line + 6, tl.int32) + i, origin.to(tl.int32), i < count)
    tl.store(starts + group, i.to(tl.int32), leads)
    if tl.program_id(0) == tl.num_programs(0) - 1:
        groups = before + tl.sum(leads.to(tl.int32))
        tl.store(starts + groups, count.to(tl.int32))
        tl.store(vector(line + 8, tl.int64), groups.to(tl.int64))


@dataclass(frozen=True)
class GroupIds:
    """Groups are in the order of their ids, or by a second sort `in_order` of first appearance."""

    dtype: str
    limited: bool
    in_order: bool
    magnitude: int  # keeps short lines from being padded to the length of far longer ones

    def launches(self, binding: Binding) -> list[Launch]:
        calls, table = binding.calls, binding.table
        width = max(2, *(binding.capacity(call.arguments[0].offset) for call in calls))
        limit = max(width, *(binding.capacity(call.arguments[1].offset) for call in calls))
        as_one = self.limited and width > _SORTED_BY_ONE_PROGRAM and limit * len(calls) < 1 << 63
        apart = limit if as_one else 0
        narrow = (self.limited and limit + apart * (len(calls) - 1) < 1 << 31) or (
            not self.limited and self.dtype != "int64"
        )
        key_type = torch.int32 if narrow else torch.int64
        padding = limit - 1 if self.limited else torch.iinfo(key_type).max
        scratch = partial(table.new_empty, (len(calls) * width,) if as_one else (len(calls), width))
        keys, ordered, origins = scratch(dtype=key_type), scratch(dtype=key_type), scratch()
        grid, kind = (triton.cdiv(width, BLOCK.value), len(calls)), (getattr(tl, self.dtype), self.limited)
        counts = table.new_empty(grid[0] * grid[1], dtype=torch.int32)
        sort = partial(torch.sort, keys, stable=True, dim=-1, out=(ordered, origins))
        again = KernelLaunch(first_positions_as_keys, grid, table, keys, width, apart, ordered, origins), sort
        return [
            KernelLaunch(ids_as_keys, grid, table, keys, width, apart, padding, binding.failed, *kind),
            sort,
            *(again if self.in_order else ()),
            KernelLaunch(count_groups, grid, table, ordered, width, counts),
            KernelLaunch(write_groups, grid, table, ordered, width, origins, counts, *kind),
        ]
