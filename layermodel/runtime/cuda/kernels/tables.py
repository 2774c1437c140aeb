# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""Kernels that pass a step's numbers between the CPU, the device and the other kernels' tables."""

import triton
import triton.language as tl

from layermodel.graph import Array
from layermodel.runtime.cuda.kernels.arguments import KernelLaunch

_BLOCK = tl.constexpr(1024)
_RECIPE = tl.constexpr(4)


@triton.jit(do_not_specialize=["count", "entries"])
def pass_numbers(source, numbers, count, recipes, entries, tables):
    for done in range(0, count, _BLOCK):
        i = done + tl.arange(0, _BLOCK)
        tl.store(numbers + i, tl.load(source + i, i < count, volatile=True), i < count)
    tl.debug_barrier()
    for done in range(0, entries, 4 * _BLOCK):
        entry = done + tl.arange(0, 4 * _BLOCK)
        live, recipe = entry < entries, recipes + entry * _RECIPE
        size, address = (
            tl.load(numbers + tl.load(recipe + 2, live, 0)),
            tl.load(numbers + tl.load(recipe + 3, live, 0)),
        )
        tl.store(tables + tl.load(recipe, live, 0), tl.load(recipe + 1, live, 0) + size + address, live)


def copying(source: Array, dest: Array) -> KernelLaunch:
    """Either may be pinned memory. For so few bytes, a kernel is quicker than a copy engine."""
    return KernelLaunch(pass_numbers, (1,), source, dest, len(dest), dest, 0, dest, num_warps=32)


def filling(tables: Array, recipes: Array, numbers: Array, sent: Array = None) -> KernelLaunch:
    """A recipe is a place in the tables, a constant, and two slots of `numbers` to add to it."""
    source, count = (numbers, 0) if sent is None else (sent, len(numbers))
    return KernelLaunch(
        pass_numbers, (1,), source, numbers, count, recipes, len(recipes), tables, num_warps=32
    )
