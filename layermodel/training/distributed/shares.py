"""A process's share of a batch."""

from collections.abc import Iterator, Sequence
from typing import Any

from layermodel import schema
from layermodel.core import Net
from layermodel.graph import Array
from layermodel.runtime.program import Results
from layermodel.training.bound_net import BoundNet
from layermodel.training.distributed.cluster import Cluster


class Share(list[Array]):
    """The arrays of a batch, with only this process's rows."""


class SharedNet(BoundNet):
    """Takes a `Share`, or a whole batch, which an evaluation has at hand for its metrics."""

    def __init__(
        self, net: Net, keep: Sequence[str], fields: Sequence[str], *args: Any, cluster: Cluster
    ) -> None:
        super().__init__(net, keep, fields, *args)
        self._cluster, places = cluster, {name: place for place, name in enumerate(fields)}
        self._cuts = [
            (places[name], places.get(lengths))
            for name, lengths in dict(_lengths_of(net.input_record(), "")).items()
            if name in places
        ]
        self._lengths = {lengths for _, lengths in self._cuts}

    def __call__(self, batch: Sequence[Array]) -> Results:
        return super().__call__(batch if isinstance(batch, Share) else self._share(batch))

    def _share(self, batch: Sequence[Array]) -> Share:
        """Rows are shared evenly, and a list's items go with their row."""
        own, rank, processes = Share(batch), self._cluster.rank, self._cluster.size
        items: dict[int | None, tuple[int, int]] = {}
        for place, lengths in self._cuts:
            whole = batch[place]
            rows = len(whole)
            start, stop = items.get(lengths) or (rows * rank // processes, rows * (rank + 1) // processes)
            own[place] = whole[start:stop]
            if place in self._lengths:
                first = int(whole[:start].sum())
                items[place] = first, first + int(own[place].sum())
        return own


def _lengths_of(field: Any, lengths: str) -> Iterator[tuple[str, str]]:
    """Each leaf's blob, and that of the lengths that count its rows, if it lies in a list."""
    if isinstance(field, schema.Scalar):
        yield str(field()), lengths
        return
    for _, child in field.get_children():
        counted = isinstance(field, schema.List) and child is not field.lengths
        yield from _lengths_of(child, str(field.lengths()) if counted else lengths)
