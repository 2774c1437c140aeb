"""The two forms of a value in a job: whole and equal everywhere, or one contiguous part on each process."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.errors import ModelError
from layermodel.graph import Dim, Size, Symbol, Value, sizes
from layermodel.ops.primitives.collectives import ALL_GATHER


class Shares:
    """Maps the values of the original graph to those of the new one, and converts between the forms.

    The original's symbols keep their meaning, which is a size over all processes. A divided symbol also has
    a size on this process. A value can be in parts if exactly one of its axes is a multiple of one.
    """

    def __init__(self, rank: int, processes: int) -> None:
        self.rank, self.processes = rank, processes
        self.divided: dict[Symbol, Size] = {}
        self.of_fields: set[Symbol] = set()
        self.parts: dict[Value, Value] = {}
        self.wholes: dict[Value, Value] = {}
        self._gathered: dict[Value, Value] = {}
        self._starts: dict[Symbol, Value] = {}

    def add_fields(self, fields: Sequence[Value]) -> None:
        for field in fields:
            if (symbol := sizes.lone_symbol(field.shape[0])) and symbol not in self.divided:
                self.divide(symbol, sizes.unknown(symbol.name))
        self.of_fields = set(self.divided)
        for field in fields:
            if self.axis(field) != 0:
                raise ModelError(
                    f"The model fixes the number of rows of {field.name!r}, so processes cannot share a "
                    "batch. Leave the batch size open, as with -1 in a Reshape, or train on one process."
                )

    def multiple(self, size: Size) -> tuple[int, Symbol] | None:
        """The factor and the symbol, if the size is a multiple of a divided symbol."""
        size = sizes.resolve(size)
        match list(size.terms.items()) if isinstance(size, Dim) else None:
            case [((symbol,), factor)] if symbol in self.divided:
                return factor, symbol
        return None

    def divided_axes(self, value: Value) -> list[int]:
        return [axis for axis, size in enumerate(value.shape) if sizes.symbols(size) & self.divided.keys()]

    def axis(self, value: Value) -> int | None:
        """The axis along which the value can be in parts."""
        axes = self.divided_axes(value)
        return axes[0] if len(axes) == 1 and self.multiple(value.shape[axes[0]]) else None

    def local(self, attr: Any) -> Any:
        """A size, shape or other attribute as it is for a part."""
        if type(attr) is tuple:
            return tuple(map(self.local, attr))
        multiple = self.multiple(attr) if isinstance(attr, Dim) else None
        return self.divided[multiple[1]] * multiple[0] if multiple else attr

    def whole(self, value: Value) -> Value:
        if value in self.wholes:
            return self.wholes[value]
        if value not in self._gathered:
            axis = self.axis(value) or 0
            rows = self.gather(ops.move_axis(self.parts[value], axis, 0), value.shape[axis])
            self._gathered[value] = ops.move_axis(rows, 0, axis)
            self._gathered[value].name = value.name
        return self._gathered[value]

    def part(self, value: Value) -> Value:
        """A value without a divided axis is its own part."""
        axis = self.axis(value)
        if axis is None:
            return self.whole(value)
        if value not in self.parts:
            self.parts[value] = self.cut(self.wholes[value], axis)
        return self.parts[value]

    def rows(self, value: Value) -> Value:
        """This process's rows of any value. Values with equally many rows are cut alike."""
        return self.part(value) if self.axis(value) == 0 else self.cut(self.whole(value))

    def cut(self, whole: Value, axis: int = 0) -> Value:
        return ops.gather(whole, self.positions(whole.shape[axis]), axis)

    def gather(self, rows: Value, size: Size) -> Value:
        return ALL_GATHER(rows, size=size, processes=self.processes)

    def positions(self, size: Size) -> Value:
        """Those of `size` positions that are this process's. Any size but a divided one is shared evenly."""
        if multiple := self.multiple(size):
            return ops.arange(self.local(size)) + self._starts[multiple[1]] * multiple[0]
        start, stop = (size * rank // self.processes for rank in (self.rank, self.rank + 1))
        return ops.arange(stop - start) + start

    def divide(self, symbol: Symbol, size: Size) -> None:
        """Declare the symbol's size on this process. One exchange finds its sum and each part's start."""
        self.divided[symbol] = size
        marks = ops.full([size], 0, np.uint8)
        _, counts = ALL_GATHER.outputs(marks, size=Dim({(symbol,): 1}), processes=self.processes)
        earlier = ops.constant(np.arange(self.processes) < self.rank, np.int64)
        self._starts[symbol] = ops.reduce_sum(counts * earlier)
