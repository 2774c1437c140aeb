"""Times a run's kernel calls and array nodes for a profile."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from layermodel.compiler.schedule import Call
from layermodel.graph import Array, Node, Value
from layermodel.runtime import profile
from layermodel.runtime.array import ArrayExecutable, Known
from layermodel.runtime.cpu import tasks
from layermodel.runtime.cpu.codegen import jit
from layermodel.runtime.cpu.codegen.builder import Code
from layermodel.runtime.cpu.frame import Frame
from layermodel.runtime.cpu.kernels.loop import Loop

_KERNEL_NAMES = {
    "GroupIds": "grouping ids",
    "ItemRows": "list offsets",
    "Offsets": "list offsets",
    "Pairs": "rounding to bfloat16",
    "Product": "matrix product",
    "RunningTotal": "running total",
    "SparseProduct": "matrix product",
    "Transpose": "transpose",
}


class TimedArrayExecutable(ArrayExecutable):
    def compute(self, node: Node, values: dict[Value, Array], known: Known) -> None:
        if not profile.active:
            return super().compute(node, values, known)
        start = time.perf_counter()
        super().compute(node, values, known)
        profile.active[-1].add(node.origin, f"{profile.NOT_COMPILED}: {node.op}", time.perf_counter() - start)


@contextmanager
def timed_calls(frame: Frame, calls: list[Call], into: profile.Profile) -> Iterator[None]:
    ticks = np.zeros(len(calls), np.int64)
    frame.count_cycles_in(ticks)
    try:
        yield
    finally:
        frame.count_cycles_in(None)
    for call, seconds in zip(calls, (ticks * _seconds_per_tick()).tolist()):
        into.add(call.origin, _kernel_name(call), seconds)


def _kernel_name(call: Call) -> str:
    kernel = call.kernel
    if not isinstance(kernel, Loop):
        return _KERNEL_NAMES[type(kernel).__name__]
    if call.writes_state:
        return "sparse update" if any(write.view.lookups for write in call.writes) else "dense update"
    return "pooled lookup" if kernel.pooled else "reduction" if kernel.reduction else "element-wise loop"


@dataclass(frozen=True)
class _Clock:
    def emit(self, module: Any, name: str) -> None:
        code = Code(module, name, 0)
        code.finish(tasks.ticks(code))


@cache
def _seconds_per_tick() -> float:
    clock = ctypes.PYFUNCTYPE(ctypes.c_int64)(*jit.addresses([_Clock()]))
    start, first = time.perf_counter(), clock()
    time.sleep(0.02)
    return float((time.perf_counter() - start) / max(clock() - first, 1))
