"""Primitives that pass data between the processes of a job, and where a table's rows lie among them.

Collectives have no array implementation: the compiler cuts a step into stages at them, and all that are due
between two stages travel together. They are not registered, since no operator expands into them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.graph import Array, Primitive, Size, Type
from layermodel.ops.primitives.base import Namespace


@dataclass(frozen=True)
class Placement:
    """A table lies whole on its `owner`. Without one, row i is row i // processes of process i % processes.

    Dealing rows out in turn spreads a run of popular ids over all processes.
    """

    rows: int
    processes: int
    owner: int | None = None

    def held_by(self, rank: int) -> range:
        if self.owner is None:
            return range(rank, self.rows, self.processes)
        return range(self.rows if rank == self.owner else 0)

    def shard_rows(self, rank: int) -> int:
        """A process without rows keeps an unused one, so that it runs the same kernels as the others."""
        return max(len(self.held_by(rank)), 1)


class Collective(Primitive):
    def fold(self, *known: Array, **attrs: Any) -> None:
        return None


class AllReduce(Collective):
    """The sum, prod, max or min over the processes, element by element."""

    @staticmethod
    def infer(x: Type, *, kind: str) -> Type:
        return x


class AllGather(Collective):
    """All processes' rows in order of rank, `size` in all, and how many came from each."""

    @staticmethod
    def infer(x: Type, *, size: Size, processes: int) -> tuple[Type, Type]:
        return Type(x.dtype, (size, *x.shape[1:])), Type(np.int64, [processes])


class AllToAll(Collective):
    """Sends the next `counts[p]` rows to each process p, or all rows to the process `to`.

    The results are as those of `AllGather`.
    """

    @staticmethod
    def infer(x: Type, *counts: Type, size: Size, processes: int, to: int | None) -> tuple[Type, Type]:
        return AllGather.infer(x, size=size, processes=processes)


class SortByOwner(Primitive):
    """For a table split by rows: the ids' rows in their shards, in order of process; each process's count;
    and where each id went.
    """

    @staticmethod
    def infer(ids: Type, *, processes: int) -> tuple[Type, Type, Type]:
        return ids, Type(np.int64, [processes]), Type(np.int64, ids.shape)

    @staticmethod
    def compute(xp: Namespace, ids: Array, *, processes: int) -> tuple[Array, Array, Array]:
        rows = ids // processes
        owners = (ids - rows * processes).astype(np.uint16)  # NumPy sorts short integers by counting
        order = np.argsort(owners, stable=True)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return rows[order], np.bincount(owners, minlength=processes), places


ALL_REDUCE, ALL_GATHER, ALL_TO_ALL, SORT_BY_OWNER = AllReduce(), AllGather(), AllToAll(), SortByOwner()
