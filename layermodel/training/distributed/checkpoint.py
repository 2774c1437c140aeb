"""Checkpoints in shards. A process writes only its own rows, and reads only those that it now holds."""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.ops.primitives.collectives import Placement
from layermodel.ops.primitives.libraries import aligned_empty
from layermodel.serving.storage import PathLike, require_finite
from layermodel.serving.tensor_file import write_tensors
from layermodel.training.checkpoint import FORMAT, Checkpoint
from layermodel.training.distributed.cluster import Cluster
from layermodel.training.distributed.program import stand_ins
from layermodel.training.distributed.stored import entry, shard_file

_CHUNK = 1 << 20  # elements


@dataclass
class SharedCheckpoint(Checkpoint):
    """The folder takes its place only once every process has written, so it is whole or absent."""

    cluster: Cluster = field(kw_only=True)
    placements: Mapping[str, Placement] = field(kw_only=True)

    def write(self, folder: PathLike, trained: Collection[str]) -> None:
        cluster, tensors = self.cluster, self._tensors()
        cluster.together(lambda: require_finite({name: self.state[name] for name in trained}))
        placed = {
            key: self.placements[name]
            for key in tensors
            if (name := key.partition("/")[2]) in self.placements
        }
        shards = {key: tensors.pop(key) for key in placed}

        def write_shards(draft: Path | None = None) -> list[str]:
            place = Path(cluster.on_first(lambda: str(draft)))
            return cluster.together(lambda: _write_shard(place, cluster.rank, shards))

        if cluster.rank:
            write_shards()
        contents = self._contents() | {"tables": {key: entry(shards[key], placed[key]) for key in placed}}
        cluster.on_first(lambda: FORMAT.write(folder, contents, tensors, add=write_shards))

    def resume(self, folder: PathLike) -> None:
        resume = super().resume
        self.cluster.together(lambda: resume(folder))

    def _outline(self) -> Mapping[str, Array]:
        return self.state | stand_ins(self.state, self.placements)

    def _take(self, arrays: dict[str, Array], name: str, source: Array) -> None:
        if name not in self.placements:
            return super()._take(arrays, name, source)
        if name not in arrays:
            arrays[name] = aligned_empty(self.state[name].shape, source.dtype, zeroed=True)
        _copy_rows(source, self.placements[name].held_by(self.cluster.rank), arrays[name])


def _copy_rows(table: Array, held: range, shard: Array) -> None:
    """Fill a shard from a whole or stored table, a chunk at a time."""
    step = max(_CHUNK // math.prod(shard.shape[1:]), 1)
    for start in range(0, len(held), step):
        part = held[start : start + step]
        shard[start : start + len(part)] = table[np.arange(part.start, part.stop, part.step)]


def _write_shard(draft: Path, rank: int, shards: Mapping[str, Array]) -> str:
    if not draft.is_dir():
        raise ModelError(
            f"Process {rank} cannot see {draft.parent}. Keep checkpoints on a file system that all machines "
            "share, under the same path."
        )
    path = draft / shard_file(rank)
    write_tensors(path, shards)
    with path.open("r+b") as file:  # the first process, on another machine, cannot flush it
        os.fsync(file.fileno())
    return path.name
