"""Arrays from every process to every other, as one parcel each way."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from layermodel.graph import Array
from layermodel.ops.primitives.libraries import CACHE_LINE, aligned_empty

Bundles = Sequence[Sequence[Array]]  # the arrays of one bundle differ only in their number of rows


class Post(Protocol):
    """Carries bytes. Every process calls `reserve`, fills what that returns, and calls `deliver`."""

    def reserve(self, sizes: list[int]) -> list[Array]:
        """A parcel for each process."""

    def deliver(self) -> list[Array]:
        """The parcel from each process, valid until the next call of `reserve`."""


def exchange(post: Post, rank: int, likes: Sequence[Array], sent: Sequence[Bundles]) -> list[Bundles] | None:
    """The bundles from each process, given those for each; or None, if some process has called `refuse`.

    All send a given process equally many arrays in a bundle, with rows like those of its entry in `likes`.
    A parcel starts with their row counts. The process's own bundles stay where they are.
    """
    rows = [[[len(array) for array in bundle] for bundle in bundles] for bundles in sent]
    counts = [np.array([*itertools.chain.from_iterable(each)], np.int64) for each in rows]
    bounds = [_bounds(each, likes) for each in rows]
    parcels = post.reserve([0 if process == rank else each[-1] for process, each in enumerate(bounds)])
    for process, parcel in enumerate(parcels):
        if process != rank:
            parcel[: counts[process].nbytes] = counts[process].view(np.uint8)
            for bundle, like, each, start in zip(sent[process], likes, rows[process], bounds[process]):
                if bundle:
                    np.concatenate(bundle, out=_view(parcel, start, sum(each), like))
    parcels = post.deliver()
    if not all(len(parcel) for process, parcel in enumerate(parcels) if process != rank):
        return None
    return [
        sent[rank] if process == rank else _unpacked(parcel, likes, sent[rank])
        for process, parcel in enumerate(parcels)
    ]


def refuse(post: Post, processes: int) -> None:
    post.reserve([0] * processes)
    post.deliver()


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
        return _view(self.bytes(count * _row_bytes(like)), 0, count, like)


def _unpacked(parcel: Array, likes: Sequence[Array], own: Bundles) -> Bundles:
    lengths = list(map(len, own))
    rows = cut_rows(parcel[: 8 * sum(lengths)].view(np.int64).tolist(), lengths)
    return [
        cut_rows(_view(parcel, start, sum(each), like), each)
        for like, each, start in zip(likes, rows, _bounds(rows, likes))
    ]


def _bounds(rows: Sequence[Sequence[int]], likes: Sequence[Array]) -> list[int]:
    """Where each bundle starts in a parcel, and where that ends. Only a refusal is empty."""
    spans = [padded(sum(each) * _row_bytes(like)) for each, like in zip(rows, likes)]
    return list(itertools.accumulate(spans, initial=padded(8 * sum(map(len, rows)) or 1)))


def _row_bytes(like: Array) -> int:
    return int(like.itemsize * math.prod(like.shape[1:]))


def _view(memory: Array, start: int, rows: int, like: Array) -> Array:
    return np.ndarray((rows, *like.shape[1:]), like.dtype, memory, start)
