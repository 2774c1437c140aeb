"""Metrics of the order of scores. Tied rows count with the mean over all of their orders."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.training.metrics.base import (
    LARGEST,
    Metric,
    binary_labels,
    column,
    refuse_unless,
    row_weights,
    undefined,
)
from layermodel.training.metrics.lists import Lists, running_totals, within

MAX_GRADE = 100  # 2^label must fit float32, in which nets compute
Empty = Literal["skip", "zero", "one"]
_EMPTY_RULES = {"skip": "skipped", "zero": "counted as 0", "one": "counted as 1"}


def _ordered_pairs(
    labels: ArrayLike, scores: ArrayLike, groups: ArrayLike | None, weights: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """Per group, the weight of rightly ordered pairs, of all pairs, and of rows."""
    y = binary_labels(labels)
    lists, w = Lists(y, scores, groups), row_weights(weights, len(y))
    positive, negative = lists.labels, 1 - y.take(lists.order)
    if w is not None:
        w = w.take(lists.order)
        positive, negative = positive * lists.of_all_rows(w), negative * w
    # Summed from the last row up, so that the negatives below a tie are a difference from the group's end.
    later = running_totals(negative[::-1])[::-1]
    at_bounds = later.take(lists.group_bounds)
    below = (later.take(lists.tie_start) + later.take(lists.tie_stop)) / 2 - lists.spread(at_bounds[1:])
    positives = lists.per_group(positive)
    negatives = np.add.reduceat(negative, lists.group_bounds[:-1], dtype=np.float64)
    return lists.per_group(positive * below), positives * negatives, positives + negatives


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
    grades = _grades(labels)
    if gain == "exponential":
        refuse_unless(grades <= MAX_GRADE, grades, "labels", f"The gain 2^label needs {MAX_GRADE} or less.")
    lists = Lists(grades, scores, groups)
    gains = np.exp2(lists.labels) - 1 if gain == "exponential" else lists.labels

    def discounted(values: Array, ranks: Array) -> Array:
        return lists.per_group(values * within(ranks, k) / np.log2(ranks + 1))

    best, best_ranks = lists.ideal()
    found = discounted(lists.in_tie(gains) / lists.tie_size, lists.rank)
    ideal = discounted(gains.take(best), best_ranks)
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
    found = lists.per_group(lists.in_tie(relevant) / lists.tie_size * within(lists.rank, k))
    return _mean_share(found, lists.per_group(relevant), empty, "relevant: label above 0")


def mrr(
    labels: ArrayLike, scores: ArrayLike, groups: ArrayLike | None = None, *, empty: Empty = "skip"
) -> Metric:
    """Mean reciprocal rank of each group's first relevant row (label above 0)."""
    lists, relevant = _relevant(labels, scores, groups)
    size, hits = lists.tie_size, lists.in_tie(relevant).astype(np.int64)
    later = size - lists.place_in_tie - 1
    possible = np.flatnonzero((lists.above_tie(relevant) == 0) & (later >= hits - 1))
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
    size, hits = lists.tie_size, lists.in_tie(relevant)
    earlier = lists.above_tie(relevant) + lists.place_in_tie * (hits - 1) / np.maximum(size - 1, 1)
    found = lists.per_group(hits / size * (earlier + 1) / lists.rank)
    return _mean_share(found, lists.per_group(relevant), empty, "relevant: label above 0")


def _grades(labels: ArrayLike) -> Array:
    return column(labels, "labels", None, (0, LARGEST), "Relevance is finite and 0 or more.")


def _relevant(labels: ArrayLike, scores: ArrayLike, groups: ArrayLike | None) -> tuple[Lists, Array]:
    lists = Lists(_grades(labels), scores, groups)
    return lists, (lists.labels > 0).astype(np.float64)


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
