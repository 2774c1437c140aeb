"""Refuses a net whose results cannot fit in memory, before the system has to kill the process for it."""

import contextlib
import math
import os
from pathlib import Path

from layermodel.errors import ModelError
from layermodel.graph import Graph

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


def memory_limit() -> float:
    """In bytes. Windows has neither source, but refuses too large an allocation by itself."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
