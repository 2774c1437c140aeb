"""The work on the chunks of the input, dealt out to the processes in turn. All get every result."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from layermodel.data.background import ahead
from layermodel.data.chunks import Chunk
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.distributed.items import to_bytes

_UNDER_WAY = 8  # chunks, on all processes together; each holds them all until their results have come


def spread[In, Out](work: Callable[[In], Out], items: Iterable[In], cluster: Cluster) -> Iterator[Out]:
    """`map(work, items)`, on every process at once.

    A process takes another's result only if both have the same item, and agreed on the first result, which
    all work out. Otherwise it does the work itself, as it does if the work failed. So errors are those of
    one process, and processes with other rows or settings keep them, and are refused for that.
    """

    def attempt(numbered: tuple[int, In]) -> tuple[In, int, list[Out]]:
        number, item = numbered
        try:
            found = [work(item)] if not number or number % cluster.size == cluster.rank else []
        except Exception:
            found = []
        return item, _digest(item if number else found), found

    together = True
    for number, (item, digest, found) in enumerate(ahead(attempt, enumerate(items), _UNDER_WAY)):
        if together:
            offers = cluster.share([digest, found if number else []])
            together = all(offer and offer[0] == digest for offer in offers)
            if together and not found:
                found = cast(list[Out], offers[number % cluster.size][1])
        yield found[0] if found else work(item)
    if together:
        cluster.share(None)  # tells any process that has more items


def _digest(item: Any) -> int:
    if isinstance(item, tuple):
        return zlib.crc32(repr(list(map(_digest, item))).encode())
    if isinstance(item, str):
        item = item.encode()
    if isinstance(item, Chunk):
        item = [item.table, item.rows, item.decimal]
    return zlib.crc32(item if isinstance(item, bytes) else to_bytes(item))
