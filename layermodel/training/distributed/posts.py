"""The two ways in which parcels travel: through shared memory on one machine, and through PyTorch."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from layermodel.graph import Array
from layermodel.training.distributed.buffers import Room, cut_rows, padded
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.distributed.exchange import Post
from layermodel.training.distributed.shared_memory import SharedMemory


def open_posts(cluster: Cluster) -> Callable[[], Post]:
    """Makes posts of the fastest kind that all processes can use. Each keeps its own last parcels."""
    memory = SharedMemory(cluster)
    return partial(Mailbox, memory) if len(memory.members) == cluster.size else partial(Wire, cluster)


class Mailbox:
    """Spares a parcel two copies in a socket, and a wait the hand-over between PyTorch's threads.

    Two places take turns, since a process packs its next parcels while others may still read its last.
    """

    def __init__(self, memory: SharedMemory) -> None:
        self._memory, self._place, self._other = memory, range(0), range(0)

    def reserve(self, sizes: list[int]) -> list[Array]:
        self._place, self._other = self._other, self._place
        if len(self._place) < sum(sizes):
            self._place = self._memory.allocate(2 * sum(sizes))
        self._spans = list(itertools.pairwise(itertools.accumulate(sizes, initial=self._place.start)))
        return [self._memory.own(*span) for span in self._spans]

    def reserve_for_all(self, size: int) -> Array:
        """One parcel that every member reads."""
        (parcel,) = self.reserve([size])
        self._spans *= len(self._memory.members)
        return parcel

    def deliver(self) -> list[Array]:
        for rank, span in zip(self._memory.members, self._spans):
            self._memory.send(rank, *span)
        return list(map(self._memory.receive, self._memory.members))


class Wire:
    """An all-to-all needs its sizes beforehand, and asking for them would double the calls.

    So each pair of processes has an envelope, whose size all know. It is labelled with the size of the parcel
    inside, and with the sizes that its sender's envelopes need. Only when one must grow is the call repeated.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._label = cluster, padded(8 * (1 + cluster.size))
        self._envelopes = np.full((cluster.size, cluster.size), self._label)  # by sender and receiver
        self._sent, self._received = Room(), Room()

    def reserve(self, sizes: list[int]) -> list[Array]:
        old, needed = self._envelopes[self._cluster.rank], padded(np.array(sizes) + self._label)
        margin = padded(needed // 16) * (old > self._label)  # only for a size that has been seen to vary
        self._sizes, self._needed = sizes, np.where(needed > old, needed + margin, old)
        self._outgoing = self._sent.bytes(self._needed.sum())
        envelopes = self._labelled(self._outgoing, self._needed)
        return [envelope[self._label :][:size] for envelope, size in zip(envelopes, sizes)]

    def deliver(self) -> list[Array]:
        old, first = self._envelopes[self._cluster.rank], self._outgoing
        if len(first) != old.sum():
            self._labelled(first := np.zeros(old.sum(), np.uint8), old)
        envelopes = self._send(first)
        labels = np.stack([envelope[: 8 * (1 + len(old))] for envelope in envelopes]).view(np.int64)
        if (labels[:, 1:] != self._envelopes).any():
            self._envelopes = labels[:, 1:]
            envelopes = self._send(self._outgoing)
        return [envelope[self._label :][:size] for envelope, size in zip(envelopes, labels[:, 0].tolist())]

    def _labelled(self, memory: Array, spans: Array) -> list[Array]:
        envelopes = cut_rows(memory, spans.tolist())
        for envelope, size in zip(envelopes, self._sizes):
            label = envelope[: 8 * (1 + len(spans))].view(np.int64)
            label[0], label[1:] = size, self._needed
        return envelopes

    def _send(self, memory: Array) -> list[Array]:
        rank = self._cluster.rank
        counts = self._envelopes[:, rank].tolist(), self._envelopes[rank].tolist()
        received = self._received.bytes(sum(counts[0]))
        self._cluster.all_to_all(memory, received, counts)
        return cut_rows(received, counts[0])
