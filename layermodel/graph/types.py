"""The type of a value: an element type and a shape whose sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from layermodel.errors import DataError
from layermodel.graph import sizes
from layermodel.graph.sizes import Dim, Shape, Size, Symbol

type Array = Any  # a NumPy array, or a tensor of the library that an executor uses
type DType = np.dtype[Any]

STRING = np.dtype(object)  # arrays of Python strings


class Type:
    """An element type and a shape. A size is an int, or a `Dim` if it varies from batch to batch."""

    __slots__ = ("_current_at", "_shape", "dtype", "is_static")

    def __init__(self, dtype: DTypeLike, shape: Iterable[Size]) -> None:
        self.dtype: DType = np.dtype(dtype)
        self._current_at = sizes.last_tie
        self._shape = tuple(sizes.resolve(size) if isinstance(size, Dim) else int(size) for size in shape)
        self.is_static = not any(isinstance(size, Dim) for size in self._shape)

    @property
    def shape(self) -> Shape:
        """The sizes, with all that has been learnt about them filled in."""
        if not self.is_static and self._current_at != (now := sizes.last_tie):
            self._shape, self._current_at = tuple(map(sizes.resolve, self._shape)), now
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and self.dtype == other.dtype and self.shape == other.shape

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape))

    def __repr__(self) -> str:
        return f"{'string' if self.dtype == STRING else self.dtype.name}{list(self.shape)}"


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule, except that only a fixed size of 1 stretches: a batch of one row never does."""
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if isinstance(size, int) and size == 1:
                continue
            if isinstance(result[axis], int) and result[axis] == 1:
                result[axis] = size
            elif isinstance(size, int) and isinstance(result[axis], int) and size != result[axis]:
                raise DataError(f"The shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast.")
            else:
                result[axis] = sizes.unify(result[axis], size)
    return tuple(result)


def bind_shapes(types: Sequence[Type], shapes: Sequence[Sequence[int]], known: dict[Symbol, int]) -> bool:
    """Whether real shapes fit the types. Symbols met for the first time are added to `known`."""
    pending = []
    for expected, shape in zip(types, shapes):
        if expected.is_static:
            if expected.shape != tuple(shape):
                return False
        elif expected.ndim != len(shape):
            return False
        else:
            for size, actual in zip(expected.shape, shape):
                if symbol := sizes.lone_symbol(size):
                    known.setdefault(symbol, actual)
                pending.append((size, actual))
    return all(sizes.evaluate(size, known) == actual for size, actual in pending)
