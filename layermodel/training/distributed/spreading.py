"""The work on the chunks of the input, dealt out in turn to the processes of each machine.

All get every result. It is not dealt out between machines: sending a result costs about as much as making it.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from layermodel.data.background import ahead
from layermodel.data.chunks import Chunk
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.distributed.items import from_bytes, to_bytes
from layermodel.training.distributed.posts import Mailbox
from layermodel.training.distributed.shared_memory import SharedMemory

_MOST_UNDER_WAY = 8  # chunks, on a machine; each holds them all until their results have come
_STRETCH = 4096  # bytes


def spread[In, Out](work: Callable[[In], Out], items: Iterable[In], cluster: Cluster) -> Iterator[Out]:
    """`map(work, items)`, on every process at once.

    A process takes another's result only if both have the same item, and agreed on the first result, which
    all work out. Otherwise it does the work itself, as it does if the work failed. So errors are those of
    one process, and processes with other rows or settings keep them, and are refused for that.
    """
    memory = SharedMemory(cluster)
    if len(members := memory.members) < 2:
        yield from ahead(work, items)
        return

    def attempt(numbered: tuple[int, In]) -> tuple[In, int, list[Out]]:
        number, item = numbered
        try:
            found = [work(item)] if not number or members[number % len(members)] == cluster.rank else []
        except Exception:
            found = []
        return item, _digest(item if number else found), found

    def offer(own: Any) -> list[Any]:
        to_bytes(own, mailbox.reserve_for_all)
        return [own if rank == cluster.rank else from_bytes(x) for rank, x in zip(members, mailbox.deliver())]

    mailbox, together, under_way = Mailbox(memory), True, min(2 * len(members), _MOST_UNDER_WAY)
    for number, (item, digest, found) in enumerate(ahead(attempt, enumerate(items), under_way)):
        if together:
            offers = offer([digest, found if number else []])
            together = all(other and other[0] == digest for other in offers)
            found = found or (offers[number % len(members)][1] if together else [])
        yield found[0] if found else work(item)
    if together:
        offer(None)  # tells any process that has more items


def _digest(item: Any) -> int:
    """Sums of short stretches stand in for the bytes, whose checksum would cost a third of the work."""
    digest = 0
    for buffer in _buffers(item):
        data = np.frombuffer(buffer, np.uint8)
        whole = len(data) - len(data) % _STRETCH
        sums = data[:whole].view(np.uint64).reshape(-1, _STRETCH // 8).sum(1)
        digest = zlib.crc32(data[whole:], zlib.crc32(sums, digest))
    return digest


def _buffers(item: Any) -> Iterator[Any]:
    if isinstance(item, tuple):
        for part in item:
            yield from _buffers(part)
    elif isinstance(item, Chunk):
        for array in (array for column in item.table.columns for array in column.chunks):
            texts = array.dictionary.buffers() if pa.types.is_dictionary(array.type) else []
            yield from filter(None, [*array.buffers(), *texts])
    else:
        yield item.encode() if isinstance(item, str) else to_bytes(item)
