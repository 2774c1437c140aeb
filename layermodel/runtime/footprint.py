"""Refuses a net whose results cannot fit in memory, before the system has to kill the process for it."""

import contextlib
import math
import os
from pathlib import Path

from layermodel.errors import ModelError
from layermodel.graph import Graph, Node, Value
from layermodel.ops.primitives.sources import CONSTANT

_SURELY_FITS = 64 << 20


def check_fits_in_memory(graph: Graph) -> None:
    fixed = {name: value for name, value in graph.outputs.items() if value.type.is_static}
    needs = {name: int(value.size) * value.dtype.itemsize for name, value in fixed.items()}
    if (total := sum(needs.values())) > _SURELY_FITS and total > (limit := memory_limit()):
        largest = max(needs, key=needs.__getitem__)
        raise ModelError(
            f"The net needs {total / 1e9:,.1f} GB, but this machine has {limit / 1e9:,.1f} GB. Its largest "
            f"blob is {largest!r}, {fixed[largest].type}. Hash the ids into fewer rows, narrow the tables, "
            "or train on several processes."
        )
    for node in graph.nodes:
        for value in node.outputs:
            need = _least_elements(value) * value.dtype.itemsize
            if need > _SURELY_FITS and _grows(node, value) and need > (limit := memory_limit()):
                raise ModelError(
                    f"{node.origin} makes {value.type}, which needs {need / 1e9:,.1f} GB, but this machine "
                    f"has {limit / 1e9:,.1f} GB. Use a smaller shape."
                )


def _least_elements(value: Value) -> int:
    return math.prod(size for size in value.shape if isinstance(size, int))


def _grows(node: Node, value: Value) -> bool:
    """A table that is mapped from a file may be larger than memory, and so may its views."""
    return node.op is not CONSTANT and all(_least_elements(x) < _least_elements(value) for x in node.inputs)


def memory_limit() -> float:
    """In bytes. Windows has neither source, but refuses too large an allocation by itself."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
