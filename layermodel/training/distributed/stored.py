"""The tables of a checkpoint that several processes wrote, each its own rows to its own file."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from layermodel.errors import FormatError
from layermodel.graph import Array
from layermodel.ops.primitives.collectives import Placement
from layermodel.serving.storage import StoredFolder


def shard_file(rank: int) -> str:
    return f"shard-{rank:05}.safetensors"


def entry(shard: Array, placement: Placement) -> dict[str, Any]:
    """What the manifest says about a table."""
    shape = [placement.rows, *shard.shape[1:]]
    return {
        "shape": shape,
        "dtype": shard.dtype.name,
        "processes": placement.processes,
        "owner": placement.owner,
    }


def stored_tables(stored: StoredFolder) -> dict[str, "StoredTable"]:
    shard = cache(lambda rank: stored.map_file(shard_file(rank)))
    return {key: StoredTable(key, shard, **item) for key, item in stored.contents.get("tables", {}).items()}


class StoredTable:
    """Index it with a vector of row numbers, or convert it to an array. Only the files needed are opened."""

    def __init__(
        self,
        key: str,
        shard: Callable[[int], Mapping[str, Array]],
        shape: list[int],
        dtype: str,
        processes: int,
        owner: int | None,
    ) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self._key, self._shard, self._placement = key, shard, Placement(shape[0], processes, owner)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        if self._placement.owner is not None:
            return self._held_by(self._placement.owner)[rows]
        places, owners = np.divmod(rows, self._placement.processes)
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            result[owners == owner] = self._held_by(owner)[places[owners == owner]]
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[np.arange(len(self))], dtype)

    def _held_by(self, rank: int) -> Array:
        rows = self._shard(rank).get(self._key)
        if rows is None or rows.shape != (self._placement.shard_rows(rank), *self.shape[1:]):
            raise FormatError(f"The checkpoint's {shard_file(rank)} lacks its rows of {self._key!r}.")
        return rows
