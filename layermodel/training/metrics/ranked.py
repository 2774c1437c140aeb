"""Metrics of the order of scores. Tied rows count with the mean over all of their orders."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from layermodel.errors import DataError, ModelError
from layermodel.graph import Array
from layermodel.training.metrics.base import (
    Metric,
    binary_labels,
    column,
    refuse_unless,
    row_weights,
    undefined,
)

MAX_GRADE = 100  # 2^label must fit float32, in which nets compute
Empty = Literal["skip", "zero", "one"]
_EMPTY_RULES = {"skip": "skipped", "zero": "counted as 0", "one": "counted as 1"}


class _Lists:
    """Rows sorted by group, then by falling score. A tie is a run of equal scores within a group."""

    def __init__(self, scores: ArrayLike, groups: ArrayLike | None, rows: int) -> None:
        score = column(scores, "scores", rows)
        self.order = np.argsort(-score)
        group = np.zeros(rows, np.int64)
        if groups is not None:
            if np.shape(groups) != (rows,):
                raise DataError(f"The groups have the shape {list(np.shape(groups))}. Give one per row.")
            group = np.unique(np.asarray(groups), return_inverse=True)[1]
            self.order = self.order[np.argsort(group[self.order], kind="stable")]
        self.group, score = group[self.order], score[self.order]
        opens_group = np.diff(self.group, prepend=-1) != 0
        opens_tie = opens_group.copy()
        opens_tie[1:] |= score[1:] != score[:-1]
        self.tie = np.cumsum(opens_tie) - 1
        self._group_start = np.flatnonzero(opens_group)[self.group]
        self._tie_start = np.flatnonzero(opens_tie)[self.tie]

    @property
    def rank(self) -> Array:
        return np.arange(1, len(self.order) + 1) - self._group_start

    @property
    def place_in_tie(self) -> Array:
        return np.arange(len(self.order)) - self._tie_start

    def within(self, k: int | None) -> Array:
        if k is not None and k < 1:
            raise ModelError(f"The cut-off k is {k}. It must be 1 or more.")
        return self.rank <= (len(self.order) if k is None else k)

    def per_group(self, values: Array | None = None) -> Array:
        return np.bincount(self.group, values)

    def in_tie(self, values: Array | None = None) -> Array:
        """For each row, the total over its tie; by default the tie's size."""
        return np.bincount(self.tie, values)[self.tie]

    def above_tie(self, values: Array) -> Array:
        """For each row, the total over the rows of its group with higher scores."""
        running = np.cumsum(values) - values
        return running[self._tie_start] - running[self._group_start]


def _ordered_pairs(
    labels: ArrayLike, scores: ArrayLike, groups: ArrayLike | None, weights: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """Per group, the weight of rightly ordered pairs, of all pairs, and of rows."""
    y = binary_labels(labels)
    lists = _Lists(scores, groups, len(y))
    y, w = y[lists.order], row_weights(weights, len(y))[lists.order]
    positive, negative = w * y, w * (1 - y)
    right = lists.per_group(negative * (lists.above_tie(positive) + lists.in_tie(positive) / 2))
    return right, lists.per_group(positive) * lists.per_group(negative), lists.per_group(w)


def auc(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> Metric:
    """The share of (positive, negative) pairs in the right order. A pair weighs its weights' product."""
    right, pairs, _ = _ordered_pairs(labels, scores, None, weights)
    if not pairs.any():
        return undefined("the labels hold one class only")
    return Metric(right[0] / pairs[0], "exact; a tie counts one half")


def grouped_auc(
    labels: ArrayLike,
    scores: ArrayLike,
    groups: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    by_size: bool = True,
) -> Metric:
    """The mean AUC of the groups that hold both classes, weighted by their rows unless `by_size=False`."""
    right, pairs, sizes = _ordered_pairs(labels, scores, groups, weights)
    mixed = pairs > 0
    if not mixed.any():
        return undefined("no group holds both classes")
    mean = np.average(right[mixed] / pairs[mixed], weights=sizes[mixed] if by_size else None)
    how = "weighted by rows" if by_size else "unweighted"
    return Metric(mean, f"{how}; {np.sum(~mixed)} of {len(mixed)} groups skipped for holding one class")


def ndcg(
    labels: ArrayLike,
    scores: ArrayLike,
    groups: ArrayLike | None = None,
    k: int | None = None,
    *,
    gain: Literal["exponential", "linear"] = "exponential",
    empty: Empty = "skip",
) -> Metric:
    """Discounted gain of the first k rows over that of the ideal order, averaged over groups.

    The gain is `2^label - 1` or the label, and the discount `1 / log2(rank + 1)`. `empty` says how a group
    with nothing relevant counts.
    """
    if gain not in ("exponential", "linear"):
        raise ModelError(f"The gain {gain!r} is unknown. Use 'exponential' or 'linear'.")
    gains = _grades(labels)
    if gain == "exponential":
        refuse_unless(gains <= MAX_GRADE, gains, "labels", f"The gain 2^label needs {MAX_GRADE} or less.")
        gains = np.exp2(gains) - 1

    def discounted(lists: _Lists) -> Array:
        expected = lists.in_tie(gains[lists.order]) / lists.in_tie()
        return lists.per_group(expected * lists.within(k) / np.log2(lists.rank + 1))

    found, ideal = (discounted(_Lists(by, groups, len(gains))) for by in (scores, gains))
    return _mean_share(found, ideal, empty, f"gain {'label' if gain == 'linear' else '2^label - 1'}")


def recall(
    labels: ArrayLike,
    scores: ArrayLike,
    groups: ArrayLike | None = None,
    k: int = 10,
    *,
    empty: Empty = "skip",
) -> Metric:
    """The share of a group's relevant rows (label above 0) that are in its first k, averaged over groups."""
    lists, relevant = _relevant(labels, scores, groups)
    found = lists.per_group(lists.in_tie(relevant) / lists.in_tie() * lists.within(k))
    return _mean_share(found, lists.per_group(relevant), empty, "relevant: label above 0")


def mrr(
    labels: ArrayLike, scores: ArrayLike, groups: ArrayLike | None = None, *, empty: Empty = "skip"
) -> Metric:
    """Mean reciprocal rank of each group's first relevant row (label above 0)."""
    lists, relevant = _relevant(labels, scores, groups)
    size, hits = lists.in_tie(), lists.in_tie(relevant).astype(np.int64)
    later = size - lists.place_in_tie - 1
    possible = (lists.above_tie(relevant) == 0) & (hits > 0) & (later >= hits - 1)
    log_factorial = np.cumsum(np.log(np.maximum(np.arange(size.max(initial=0) + 1), 1)))

    def log_choose(n: Array, r: Array) -> Array:
        return log_factorial[n[possible]] - log_factorial[r[possible]] - log_factorial[(n - r)[possible]]

    # A place holds the first hit of its tie when all the other hits fall in later places.
    chance = np.zeros(len(relevant))
    chance[possible] = np.exp(log_choose(later, hits - 1) - log_choose(size, hits))
    some = np.minimum(lists.per_group(relevant), 1)
    return _mean_share(lists.per_group(chance / lists.rank), some, empty, "relevant: label above 0")


def mean_average_precision(
    labels: ArrayLike, scores: ArrayLike, groups: ArrayLike | None = None, *, empty: Empty = "skip"
) -> Metric:
    """The precision at each relevant row (label above 0), averaged within each group and then over groups."""
    lists, relevant = _relevant(labels, scores, groups)
    size, hits = lists.in_tie(), lists.in_tie(relevant)
    earlier = lists.above_tie(relevant) + lists.place_in_tie * (hits - 1) / np.maximum(size - 1, 1)
    found = lists.per_group(hits / size * (earlier + 1) / lists.rank)
    return _mean_share(found, lists.per_group(relevant), empty, "relevant: label above 0")


def _grades(labels: ArrayLike) -> Array:
    grades = column(labels, "labels")
    refuse_unless((grades >= 0) & np.isfinite(grades), grades, "labels", "Relevance is finite and 0 or more.")
    return grades


def _relevant(labels: ArrayLike, scores: ArrayLike, groups: ArrayLike | None) -> tuple[_Lists, Array]:
    grades = _grades(labels)
    lists = _Lists(scores, groups, len(grades))
    return lists, (grades[lists.order] > 0).astype(np.float64)


def _mean_share(found: Array, possible: Array, empty: Empty, convention: str) -> Metric:
    if empty not in _EMPTY_RULES:
        raise ModelError(f"The rule empty={empty!r} is unknown. Use one of: {', '.join(_EMPTY_RULES)}.")
    some = possible > 0
    values = found[some] / possible[some]
    if empty != "skip":
        values = np.append(values, np.full(np.sum(~some), float(empty == "one")))
    if not len(values):
        return undefined("no group holds a relevant row")
    rule = f"{np.sum(~some)} of {len(some)} groups {_EMPTY_RULES[empty]} for holding nothing relevant"
    return Metric(values.mean(), f"{convention}; ties averaged; {rule}")
