"""Rows in the order of their groups and scores, with their ties."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from layermodel.errors import DataError, ModelError
from layermodel.graph import Array
from layermodel.training.metrics.base import column

_LOW_HALF = (1 << 32) - 1


class Lists:
    """Rows sorted by group, then by falling score. A tie is a run of equal scores within a group.

    `order` and `group_bounds` cover all rows. Only ties that hold a label above 0 add to a metric, so all
    else has one entry for each row of those.
    """

    def __init__(self, labels: Array, scores: ArrayLike, groups: ArrayLike | None) -> None:
        rows = len(labels)
        score = column(scores, "scores", rows)
        self.order, group = ranked(score, None if groups is None else _group_numbers(groups, rows))
        opens_group = np.zeros(rows + 1, bool)
        opens_group[[0, -1]] = True
        if group is not None:
            opens_group[1:-1] = group[1:] != group[:-1]
        score, labels, opens_tie = score.take(self.order), labels.take(self.order), opens_group.copy()
        opens_tie[1:-1] |= score[1:] != score[:-1]
        self.group_bounds, tie_bounds = np.flatnonzero(opens_group), np.flatnonzero(opens_tie)

        self._rows = np.flatnonzero(labels > 0)
        self.tie_start, self.tie_stop, self._tie = self._rows, self._rows + 1, np.arange(len(self._rows))
        if len(tie_bounds) <= rows:
            tie, counts = opens_tie[:-1].cumsum() - 1, np.zeros(len(tie_bounds), bool)
            counts[tie.take(self._rows)] = True
            self._rows = np.flatnonzero(counts.take(tie))
            self._tie = tie.take(self._rows)
            self.tie_start, self.tie_stop = tie_bounds.take(self._tie), tie_bounds.take(self._tie + 1)
        self.labels = labels.take(self._rows).astype(np.float64, copy=False)
        self._firsts = self._rows.searchsorted(self.group_bounds)
        self._sizes = self._firsts[1:] - self._firsts[:-1]

    @cached_property
    def group(self) -> Array:
        return self.spread(np.arange(len(self._sizes)))

    @cached_property
    def rank(self) -> Array:
        return self._rows - self.spread(self.group_bounds[:-1] - 1)

    @cached_property
    def tie_size(self) -> Array:
        return self.tie_stop - self.tie_start

    @cached_property
    def place_in_tie(self) -> Array:
        return self._rows - self.tie_start

    def ideal(self) -> tuple[Array, Array]:
        """The order that is best within each group, and the ranks that it gives."""
        narrow = self.labels.astype(np.float32)
        order, _ = ranked(narrow if np.array_equal(narrow, self.labels) else self.labels, self.group)
        return order, np.arange(1, len(order) + 1) - self.spread(self._firsts[:-1])

    def of_all_rows(self, values: Array) -> Array:
        """These rows' entries of an array that is in `order`."""
        return values.take(self._rows)

    def spread(self, per_group: Array) -> Array:
        return per_group.repeat(self._sizes)

    def per_group(self, values: Array) -> Array:
        return np.bincount(self.group, values, len(self._sizes))

    def in_tie(self, values: Array) -> Array:
        """For each row, the total over its tie."""
        return np.bincount(self._tie, values).take(self._tie)

    def above_tie(self, values: Array) -> Array:
        """For each row, the total over the rows of its group with higher scores."""
        running = running_totals(values)
        return running.take(np.arange(len(values)) - self.place_in_tie) - self.spread(
            running[self._firsts[:-1]]
        )


def within(ranks: Array, k: int | None) -> Array | bool:
    if k is not None and k < 1:
        raise ModelError(f"The cut-off k is {k}. It must be 1 or more.")
    return k is None or ranks <= k


def running_totals(values: Array) -> Array:
    """Entry i is the sum of the first i values."""
    totals = np.zeros(len(values) + 1)
    np.cumsum(values, dtype=np.float64, out=totals[1:])
    return totals


def ranked(scores: Array, groups: Array | None) -> tuple[Array, Array | None]:
    """The order by group and then by falling score, and the groups in that order."""
    if scores.dtype == np.float32:
        bits = (0 - scores).view(np.int32)
        # As integers, negative floats are in reverse order.
        order = _sorted_with_positions(bits ^ ((bits >> 31) & 0x7FFFFFFF))
        order &= _LOW_HALF
    else:
        order = np.argsort(-scores)
    if groups is None:
        return order, None
    packed = _sorted_with_positions(groups.take(order))
    return order.take(packed & _LOW_HALF), np.right_shift(packed, 32, out=packed)


def _sorted_with_positions(keys: Array) -> Array:
    """Each 32-bit key above its position. Sorting these is several times as fast as `argsort`."""
    packed = np.left_shift(keys, 32, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    return packed


def _group_numbers(groups: ArrayLike, rows: int) -> Array:
    """As int32."""
    array = np.asarray(groups)
    if array.shape != (rows,):
        raise DataError(f"The groups have the shape {list(array.shape)}. Give one per row.")
    if array.dtype.kind in "iu" and np.array_equal(narrow := array.astype(np.int32), array):
        return narrow
    return np.unique(array, return_inverse=True)[1].astype(np.int32)
