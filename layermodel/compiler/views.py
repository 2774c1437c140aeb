"""Buffers, and views that address their elements. Reshaping, slicing and gathering only change a view."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from layermodel.graph import Array, Shape, Size, Type, sizes
from layermodel.graph.types import DType
from layermodel.ops.primitives.libraries import CACHE_LINE

OWN_ROW = "own row"


@dataclass(eq=False)
class Buffer:
    """`rows` rows, `stride` bytes apart. The plan allocates it, unless it is an input or a constant."""

    rows: Size
    stride: int
    external: bool = False  # an input or an output: its address and layout are fixed
    array: Array = None  # the contents of a constant


class Lookup(NamedTuple):
    """Adds `id * stride` to each element's address. The ids must be below `limit`."""

    ids: View
    stride: int
    limit: Size
    proven: bool  # so that kernels need not check it


@dataclass(frozen=True)
class View:
    """Element i is at byte `offset + sum(i * strides)` of the buffer, plus what the lookups add.

    With no buffer, that number is the element itself, which serves for sizes and ranges. Only the first
    size may be symbolic. `writers` are the calls that must run before the view is read.
    """

    buffer: Buffer | None
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: Size = 0
    lookups: tuple[Lookup, ...] = ()
    writers: tuple[Any, ...] = field(default=(), compare=False)

    @property
    def is_plain(self) -> bool:
        return self.buffer is not None and not self.lookups

    def parts(self) -> Iterator[View]:
        """This view and the index views that reading it goes through."""
        yield self
        for lookup in self.lookups:
            yield from lookup.ids.parts()

    def row_source(self) -> Hashable:
        """What picks the buffer row that each row lies in: `OWN_ROW`, a vector of ids, or else None."""
        if self.buffer is None or not self.shape:
            return None
        across = [x for x in self.lookups if x.stride >= self.buffer.stride]
        steps = [
            *zip(self.shape[1:], self.strides[1:]),
            *((x.limit, x.stride) for x in self.lookups if x not in across),
        ]
        last = sizes.upper_bound(sum(((size - 1) * stride for size, stride in steps), self.offset))
        if last is None or last >= self.buffer.stride:
            return None
        if not across:
            return (
                OWN_ROW
                if (self.shape[0], self.strides[0]) == (self.buffer.rows, self.buffer.stride)
                else None
            )
        ids = across[0].ids
        simple = len(across) == 1 and across[0].stride == self.buffer.stride and not self.strides[0]
        return (
            (ids.buffer, ids.offset, ids.strides[0])
            if simple and ids.is_plain and not any(ids.strides[1:])
            else None
        )

    def rearranged(self, shape: Shape, strides: Callable[[tuple[int, ...]], Sequence[int]]) -> View:
        lookups = tuple(x._replace(ids=x.ids.rearranged(shape, strides)) for x in self.lookups)
        return replace(self, shape=shape, strides=tuple(strides(self.strides)), lookups=lookups)

    def transposed(self, axes: Sequence[int]) -> View:
        return self.rearranged(tuple(self.shape[a] for a in axes), lambda old: [old[a] for a in axes])

    def broadcast(self, shape: Shape) -> View:
        extra = [0] * (len(shape) - len(self.shape))
        return self.rearranged(
            shape, lambda old: extra + [0 if n == 1 else s for n, s in zip(self.shape, old)]
        )

    def sliced(self, axis: int, start: Size, size: Size) -> View:
        return replace(
            self,
            shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]),
            offset=self.offset + start * self.strides[axis],
            lookups=tuple(x._replace(ids=x.ids.sliced(axis, start, size)) for x in self.lookups),
        )

    def reshaped(self, shape: Shape) -> View | None:
        """None if no strides describe the result."""
        if any(_reshape_strides(self.shape, part.strides, shape) is None for part in self.parts()):
            return None
        return self.rearranged(shape, lambda old: _reshape_strides(self.shape, old, shape) or ())

    def gathered(self, axis: int, ids: View, proven: bool) -> View:
        before, after = self.shape[:axis], self.shape[axis + 1 :]
        shape = (*before, *ids.shape, *after)
        index = ids.rearranged(shape, lambda old: (*[0] * len(before), *old, *[0] * len(after)))
        lookups = [x._replace(ids=x.ids.gathered(axis, ids, proven)) for x in self.lookups]
        if self.strides[axis] or not proven:
            lookups.append(Lookup(index, self.strides[axis], self.shape[axis], proven))
        strides = (*self.strides[:axis], *[0] * len(ids.shape), *self.strides[axis + 1 :])
        return replace(self, shape=shape, strides=strides, lookups=tuple(lookups))


def capacity(size: Size) -> int:
    """The room that an axis other than the first takes."""
    return sizes.upper_bound(size) or int(size)


def allocate(type: Type, padded: bool = False, external: bool = False) -> View:
    """A view of a new buffer. Padded rows start on cache lines and are never a power of two apart."""
    inner = list(map(capacity, type.shape[1:]))
    strides = [math.prod(inner[axis:]) * type.dtype.itemsize for axis in range(len(inner) + 1)]
    if padded and strides[0] > CACHE_LINE:
        strides[0] += -strides[0] % CACHE_LINE
        strides[0] += CACHE_LINE * (strides[0] % (8 * CACHE_LINE) == 0)
    buffer = Buffer(type.shape[0] if type.shape else 1, strides[0], external)
    return View(buffer, type.dtype, type.shape, tuple(strides[: type.ndim]))


def constant_view(array: Array) -> View:
    view = allocate(Type(array.dtype, array.shape), external=True)
    assert view.buffer is not None
    view.buffer.array = np.require(array, requirements=["C", "A"])
    return view


def counter(start: Size, shape: Shape = (), strides: tuple[int, ...] = ()) -> View:
    return View(None, np.dtype(np.int64), shape, strides, start)


def _reshape_strides(old_shape: Shape, old_strides: Sequence[int], shape: Shape) -> list[int] | None:
    runs: list[tuple[Size, int]] = []  # evenly spaced stretches, innermost first
    for size, stride in zip(reversed(old_shape), reversed(old_strides)):
        if size != 1 and runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        elif size != 1:
            runs.append((size, stride))
    strides: list[int] = []
    taken: Size = 1
    for size in reversed(shape):
        if size != 1 and len(runs) > 1 and taken == runs[0][0]:
            runs, taken = runs[1:], 1
        strides.append(0 if size == 1 else int(taken) * runs[0][1])
        taken = taken * size
    return strides[::-1] if sizes.count(size for size, _ in runs) == taken and len(runs) < 2 else None
