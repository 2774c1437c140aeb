"""Arrays laid out in plain bytes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layermodel.graph import Array
from layermodel.ops.primitives.libraries import CACHE_LINE, aligned_empty


def cut_rows(array: Array, counts: Sequence[int]) -> list[Array]:
    return [array[start:stop] for start, stop in itertools.pairwise(itertools.accumulate(counts, initial=0))]


def padded(size: Any) -> Any:
    return size + -size % CACHE_LINE


class Room:
    """Memory that is kept, since fresh pages cost more than the copy into them."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def bytes(self, size: int) -> Array:
        if len(self._memory) < size:
            self._memory = aligned_empty((size + size // 4,), np.dtype(np.uint8), zeroed=True)
        return self._memory[:size]

    def rows(self, count: int, like: Array) -> Array:
        return rows_in(self.bytes(count * row_bytes(like)), 0, count, like)


def row_bytes(like: Array) -> int:
    return int(like.itemsize * math.prod(like.shape[1:]))


def rows_in(memory: Array, start: int, rows: int, like: Array) -> Array:
    return np.ndarray((rows, *like.shape[1:]), like.dtype, memory, start)
