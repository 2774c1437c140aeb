"""Which rows make up each batch."""

from typing import NamedTuple

import numpy as np

from layermodel.graph import Array


class BatchPlan(NamedTuple):
    """One process's rows of batch i are `order[cuts[i] : cuts[i + 1]]`, of `sizes[i]` on all processes."""

    order: Array
    cuts: Array
    sizes: Array


def plan_batches(
    rows: int,
    groups: Array | None,
    batch_size: int,
    random: np.random.Generator | None,
    rank: int,
    processes: int,
) -> BatchPlan:
    """`groups` number each row's group from 0, and keep it in one batch. `random` shuffles rows or groups."""
    cuts = np.append(np.arange(0, rows, batch_size), rows)
    if groups is None:
        order = random.permutation(rows) if random else np.arange(rows)
    else:
        groups = random.permutation(groups.max(initial=0) + 1)[groups] if random else groups
        order, bounds = np.argsort(groups, kind="stable"), offsets_of(np.bincount(groups))
        cuts = np.unique(bounds[np.searchsorted(bounds, cuts)])
    sizes = np.diff(cuts)
    if processes == 1:
        return BatchPlan(order, cuts, sizes)
    first, end = (sizes * share // processes for share in (rank, rank + 1))
    return BatchPlan(order[ranges(cuts[:-1] + first, end - first)], offsets_of(end - first), sizes)


def offsets_of(lengths: Array) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Array, lengths: Array) -> Array:
    """start, start + 1, ... for each start and length."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
