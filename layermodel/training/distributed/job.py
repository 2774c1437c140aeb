"""What a `Trainer` does differently when it is one of several processes."""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from layermodel.core import Net
from layermodel.core.wire import input_names
from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.model import LayerModelHelper
from layermodel.ops.primitives.collectives import Placement
from layermodel.training.bound_net import BoundNet
from layermodel.training.checkpoint import Checkpoint
from layermodel.training.distributed.checkpoint import SharedCheckpoint
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.distributed.gathering import whole_tables
from layermodel.training.distributed.loop import SharedLoop
from layermodel.training.distributed.program import SharedProgram, stand_ins
from layermodel.training.distributed.shares import SharedNet
from layermodel.training.distributed.spreading import spread
from layermodel.training.distributed.tables import initialise
from layermodel.training.job import Job
from layermodel.training.loop import Loop
from layermodel.training.progress import Progress
from layermodel.training.rows import Rows
from layermodel.training.warm_start import RowPairs, WarmStart, warm_start


class SharedJob(Job):
    """Every process holds all dense parameters, and of each table in `placements` only its own rows."""

    def __init__(self, device: str) -> None:
        self._cluster = Cluster(device)

    def spread[In, Out](self, work: Callable[[In], Out], items: Iterable[In]) -> Iterator[Out]:
        return spread(work, items, self._cluster)

    def initial(self, model: LayerModelHelper, init_net: Net, nets: Sequence[Net]) -> dict[str, Array]:
        operators = [(op.type, *op.input, *op.output) for net in (init_net, *nets) for op in net.Proto().op]
        seed = init_net.Proto().device_option.random_seed
        self._cluster.require_same("layers or another seed", [zlib.crc32(repr(operators).encode()), seed])
        state, self.placements = initialise(model, init_net, nets, self._cluster.rank, self._cluster.size)
        return state

    def bind(
        self,
        net: Net,
        keep: Sequence[str],
        rows: Rows,
        state: MutableMapping[str, Array],
        fixed: Collection[str],
        precision: str,
    ) -> BoundNet:
        self._cluster.require_same("rows", rows.fingerprint())
        self._cluster.require_same("parameters", _digest(state, self.placements))
        program = partial(SharedProgram, cluster=self._cluster, placements=self.placements)
        constant = set(fixed) - self.placements.keys()
        return SharedNet(net, keep, rows.fields, state, constant, precision, program, cluster=self._cluster)

    def checkpoint(self, course: dict[str, Any], progress: Progress, state: dict[str, Array]) -> Checkpoint:
        self._cluster.require_same("settings", [course, progress.epochs])
        return SharedCheckpoint(course, progress, state, cluster=self._cluster, placements=self.placements)

    def loop(self, **settings: Any) -> Loop:
        return SharedLoop(**settings, cluster=self._cluster)

    def warm_start(
        self,
        state: MutableMapping[str, Array],
        learned: Collection[str],
        old: Mapping[str, Array],
        rows: Mapping[str, RowPairs],
    ) -> WarmStart:
        pairs = dict(rows)
        for name in (self.placements.keys() & learned & old.keys()) - rows.keys():
            if len(old[name]) != self.placements[name].rows:
                raise ModelError(
                    f"Table {name!r} has {self.placements[name].rows} rows, but had {len(old[name])} in the "
                    "earlier model. Keep its size, or train from scratch."
                )
            pairs[name] = np.arange(len(old[name])), np.arange(len(old[name]))

        def move(blob: str, pair: RowPairs) -> None:
            placement = self.placements.get(blob)
            held = placement.held_by(self._cluster.rank) if placement else range(len(state[blob]))
            source, target = map(np.asarray, pair)
            own = (target % held.step == held.start) & (target < held.stop)
            state[blob][target[own] // held.step] = old[blob][source[own]]

        shards = stand_ins(state, self.placements)
        whole = {**state, **shards}
        result = warm_start(whole, learned, old, pairs, move)
        state.update({name: array for name, array in whole.items() if name not in shards})
        result.rows = {name: counts for name, counts in result.rows.items() if name in rows}
        return result

    def whole(self, state: Mapping[str, Array], net: Net) -> Mapping[str, Array]:
        shards = {name: state[name] for name in input_names(net.Proto()) if name in self.placements}
        return {**state, **whole_tables(shards, self.placements, self._cluster)}

    def once(self, work: Callable[[], None]) -> None:
        self._cluster.on_first(work)


def _digest(state: Mapping[str, Array], placements: Mapping[str, Placement]) -> int:
    """Copies that start out different would stay so, unnoticed."""
    digest = zlib.crc32(repr(sorted(placements.items())).encode())
    for name, array in state.items():
        if name not in placements and not array.dtype.hasobject:
            digest = zlib.crc32(array.reshape(-1).view(np.uint8), digest)
    return digest
