"""How kernels get their arguments. One launch serves many calls, such as the lookups of all tables.

A launch has a `table` on the device with a line per call: its rows, then its arguments. Each step fills
the tables anew, so a recorded launch serves any batch that fits its buffers.

A kernel that refuses the batch sets `failed`, and still leaves ids and offsets that are safe to follow. So
only the kernels that write state look at the flag, and they run after all others.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from layermodel.compiler.schedule import Call
from layermodel.graph import Array, Size
from layermodel.runtime.cuda.tasks import Launch

VECTOR = 16  # bytes that a thread moves at once, if their address is a multiple of that


class Binding(NamedTuple):
    calls: Sequence[Call]
    table: Array
    failed: Array
    capacity: Callable[[Size], int]  # the most that a size can be, in the buffers at hand


class Kernel(Protocol):
    """Calls with equal kernels can share a launch."""

    def launches(self, binding: Binding) -> list[Launch]: ...


class KernelLaunch:
    def __init__(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: int) -> None:
        self.kernel, self._grid, self._arguments, self._options = kernel, grid, arguments, options
        self._options["enable_fp_fusion"] = True

    def __call__(self, only_compile: bool = False) -> None:
        self.kernel.run(*self._arguments, grid=self._grid, warmup=only_compile, **self._options)
