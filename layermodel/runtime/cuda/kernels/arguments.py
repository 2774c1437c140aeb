"""How kernels get their arguments. One launch serves many calls, such as the lookups of all tables.

`table` has a row per call: the launch's number, the call's rows, then its arguments. Each entry is a pair,
a constant and a slot of `numbers` to add to it. The table stays as it is from step to step, and `numbers`
holds what changes, so a recorded launch serves any batch that fits its buffers.

A kernel that refuses the batch stores its launch's number in slot `FAILED`. Later launches then do nothing,
so they may rely on ids and lengths that earlier ones check.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from layermodel.compiler.schedule import Call
from layermodel.graph import Array, Size
from layermodel.runtime.cuda.devices import Launch

FAILED, ZERO, FIRST_SIZE = range(3)
NOT_FAILED = 1 << 62


class Binding(NamedTuple):
    calls: Sequence[Call]
    table: Array
    numbers: Array
    capacity: Callable[[Size], int]  # the most that a size can be, in the buffers at hand


class Kernel(Protocol):
    """Calls with equal kernels can share a launch."""

    def launches(self, binding: Binding) -> list[Launch]: ...
