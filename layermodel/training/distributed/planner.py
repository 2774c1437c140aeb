"""Decides which tables are split by rows, and which process holds each of the others."""

from collections.abc import Sequence
from dataclasses import dataclass

_MOST_MEMORY = 1.15  # on one process, in multiples of an even share
_MOST_TRAFFIC = 1.5


@dataclass(frozen=True)
class Table:
    """`memory` includes optimizer state, and `traffic` is what a row of a batch reads; both are in bytes.

    `split` is True or False where the model demands it.
    """

    memory: int
    traffic: float
    split: bool | None = None


def plan(tables: Sequence[Table], processes: int) -> list[int | None]:
    """Each table's owner, or None to split it.

    A whole table is cheaper: its ids need no sorting and its rows are pooled before they travel. So tables
    are split only until memory and traffic are nearly even.
    """
    memory, traffic = sum(t.memory for t in tables) or 1, sum(t.traffic for t in tables) or 1
    shares = [(t.memory / memory / _MOST_MEMORY, t.traffic / traffic / _MOST_TRAFFIC) for t in tables]
    split = {number for number, table in enumerate(tables) if table.split}
    while True:
        owners, loads = _place(shares, split, processes)
        excess = sorted(
            (-load[kind], process, kind)
            for process, load in enumerate(loads)
            for kind in (0, 1)
            if load[kind] > 1 / processes
        )
        for _, process, kind in excess:
            if free := [n for n, table in enumerate(tables) if owners[n] == process and table.split is None]:
                split.add(max(free, key=lambda n: shares[n][kind]))
                break
        else:
            return owners


def _place(
    shares: Sequence[tuple[float, float]], split: set[int], processes: int
) -> tuple[list[int | None], list[list[float]]]:
    """The largest table first, each to the process where it adds least to the squares of the loads."""
    loads = [[sum(shares[n][kind] for n in split) / processes for kind in (0, 1)] for _ in range(processes)]
    owners: list[int | None] = [None] * len(shares)
    for number in sorted(set(range(len(shares))) - split, key=lambda n: (-max(shares[n]), n)):
        memory, traffic = shares[number]
        owners[number] = owner = min(
            range(processes), key=lambda p: loads[p][0] * memory + loads[p][1] * traffic
        )
        loads[owner] = [loads[owner][0] + memory, loads[owner][1] + traffic]
    return owners, loads
