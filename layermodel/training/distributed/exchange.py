"""Arrays from every process to every other, as one parcel each way."""

import itertools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from layermodel.graph import Array
from layermodel.training.distributed.buffers import cut_rows, padded, row_bytes, rows_in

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
    rows = {p: [list(map(len, bundle)) for bundle in bundles] for p, bundles in enumerate(sent) if p != rank}
    bounds = {process: _bounds(each, likes) for process, each in rows.items()}
    parcels = post.reserve([bounds[process][-1] if process in rows else 0 for process in range(len(sent))])
    for process, counts in rows.items():
        parcel, label = parcels[process], [*itertools.chain.from_iterable(counts)]
        np.ndarray(len(label), np.int64, parcel)[:] = label
        for bundle, like, each, start in zip(sent[process], likes, counts, bounds[process]):
            if bundle:
                np.concatenate(bundle, out=rows_in(parcel, start, sum(each), like))
    parcels = post.deliver()
    if not all(len(parcels[process]) for process in rows):
        return None
    return [
        sent[rank] if process == rank else _unpacked(parcel, likes, sent[rank])
        for process, parcel in enumerate(parcels)
    ]


def refuse(post: Post, processes: int) -> None:
    post.reserve([0] * processes)
    post.deliver()


def _unpacked(parcel: Array, likes: Sequence[Array], own: Bundles) -> Bundles:
    lengths = list(map(len, own))
    rows = cut_rows(np.ndarray(sum(lengths), np.int64, parcel).tolist(), lengths)
    return [
        cut_rows(rows_in(parcel, start, sum(each), like), each)
        for like, each, start in zip(likes, rows, _bounds(rows, likes))
    ]


def _bounds(rows: Sequence[Sequence[int]], likes: Sequence[Array]) -> list[int]:
    """Where each bundle starts in a parcel, and where that ends. Only a refusal is empty."""
    spans = [padded(sum(each) * row_bytes(like)) for each, like in zip(rows, likes)]
    return list(itertools.accumulate(spans, initial=padded(8 * sum(map(len, rows)) or 1)))
