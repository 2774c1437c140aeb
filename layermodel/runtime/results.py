"""A compiled run's outputs. The next run writes the same memory, unless the caller has taken it over."""

from collections.abc import Mapping
from typing import NamedTuple

from layermodel.graph import Array
from layermodel.graph.types import DType
from layermodel.ops.primitives.libraries import aligned_empty

_WORTH_TAKING = 1 << 19  # bytes; a smaller array is sooner copied than replaced


class Output(NamedTuple):
    """The room for an output, and the slots that hold its address and, less `extra_rows`, its row count."""

    shape: tuple[int, ...]
    dtype: DType
    address_slot: int
    rows_slot: int
    extra_rows: int


class OutputBuffers(dict[str, Array]):
    """The outputs by name, as views of the memory that kernels find through `slots`.

    A run asks for a refresh when its outputs' row counts differ from `last_rows`.
    """

    def __init__(self, outputs: Mapping[str, Output], slots: Array, last_rows: Array) -> None:
        self._outputs, self._slots, self._last_rows = outputs, slots, last_rows
        self._rooms: dict[str, Array] = {}
        self._taken: set[str] = set()
        for name in outputs:
            self._allocate(name)
        self.refresh()

    def refresh(self) -> None:
        self._taken.clear()
        for name, output in self._outputs.items():
            room = self._rooms[name]
            self[name] = room[: self._slots[output.rows_slot] + output.extra_rows] if room.ndim else room

    def take(self, name: str) -> Array:
        array = self[name]
        if name in self._taken or 2 * len(array) < len(self._rooms[name]):  # or keep much memory alive
            return array.copy()
        self._taken.add(name)
        self._allocate(name)
        return array

    def _allocate(self, name: str) -> None:
        output = self._outputs[name]
        self._rooms[name] = room = aligned_empty(output.shape, output.dtype)
        self._slots[output.address_slot] = room.ctypes.data
        self._last_rows[:] = -1


def owned(results: Mapping[str, Array], name: str) -> Array:
    """One of a run's results, as an array that no later run changes."""
    array = results[name]
    if array.nbytes < _WORTH_TAKING or type(results) is not OutputBuffers:
        return array.copy()
    return results.take(name)
