"""Puts tables together again for a saved model: in files, one set per machine, and never in memory."""

import math
import os
import socket
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from layermodel.graph import Array
from layermodel.ops.primitives.collectives import Placement
from layermodel.training.distributed.cluster import Cluster

_CHUNK = 1 << 24  # bytes


def whole_tables(
    shards: Mapping[str, Array], placements: Mapping[str, Placement], cluster: Cluster
) -> dict[str, Array]:
    """Read-only maps of temporary files, which vanish with the last array that uses them."""
    machines = cluster.share([socket.gethostname(), os.environ.get("GROUP_RANK")])
    keepers = [machines.index(machine) for machine in machines]
    keeper = keepers[cluster.rank]
    with tempfile.TemporaryDirectory(prefix="layermodel-", ignore_cleanup_errors=True) as own:
        folder = Path(cluster.share(own)[keeper])
        for number, (name, shard) in enumerate(shards.items()):
            with Path(own, str(number)).open("wb") as file:
                step = max(_CHUNK // shard[:1].nbytes, 1)
                for start in range(0, placements[name].rows, step):
                    rows = range(start, min(start + step, placements[name].rows))
                    file.write(_gather(shard, placements[name], rows, set(keepers), cluster).data)
        cluster.share(None)  # all files are written
        tables = {
            name: np.asarray(
                np.memmap(folder / str(n), x.dtype, "r", shape=(placements[name].rows, *x.shape[1:]))
            )
            for n, (name, x) in enumerate(shards.items())
        }
        cluster.share(None)  # and mapped, so their names can go
    return tables


def _gather(shard: Array, placement: Placement, rows: range, keepers: set[int], cluster: Cluster) -> Array:
    """The bytes of some of a table's rows on the keepers, and no rows elsewhere."""
    held = [placement.held_by(rank) for rank in range(cluster.size)]
    # In each shard, the rows that come before a given one of the table.
    spans = [[len(range(x.start, min(x.stop, end), x.step)) for end in (rows.start, rows.stop)] for x in held]
    keeps, width = cluster.rank in keepers, math.prod(shard.shape[1:]) * shard.itemsize
    own = shard.reshape(len(shard), -1).view(np.uint8)[slice(*spans[cluster.rank])]
    counts = [(stop - start) * keeps for start, stop in spans]
    received = np.empty((sum(counts), width), np.uint8)
    sent = [len(own) * (rank in keepers) for rank in range(cluster.size)]
    cluster.all_to_all(np.tile(own, (len(keepers), 1)), received, (counts, sent))
    result = np.empty_like(received)
    for own_rows, (start, _), part in zip(held, spans, np.split(received, np.cumsum(counts)[:-1])):
        if len(part):
            result[own_rows[start] - rows.start :: own_rows.step] = part
    return result
