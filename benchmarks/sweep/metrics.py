"""Each metric, against scikit-learn and against a few lines of NumPy or Polars."""

import itertools
from functools import cache, partial

import numpy as np
import polars as pl
from sklearn import metrics as sklearn

from benchmarks.sweep.contest import Contest, require_close
from layermodel.training import metrics

GROUP_SIZE, CLASSES, K = 20, 10, 10
_LABEL, _SCORE = pl.col("label"), pl.col("score")
_RANK = _SCORE.rank("ordinal", descending=True)


def cases():
    for (name, (ours, peers)), rows in itertools.product(METRICS.items(), (500, 500_000)):
        yield f"{name}/n{rows}", partial(compare, ours, peers, rows)


@cache
class Rows:
    """Groups are scattered, and no scores tie."""

    def __init__(self, count):
        random = np.random.default_rng(0)
        self.scores = np.float32((random.permutation(count) + 0.5) / count)
        self.grades = np.float32(random.binomial(3, self.scores / 3))
        self.labels = np.minimum(self.grades, 1)
        self.groups = random.permutation(count) // GROUP_SIZE
        self.logits = random.standard_normal((count, CLASSES), np.float32)
        self.classes = random.integers(CLASSES, size=count)


def compare(ours, peers, count):
    ours, peers = (
        partial(ours, Rows(count)),
        {name: partial(call, Rows(count)) for name, call in peers.items()},
    )
    for name, call in peers.items():
        require_close(name, call(), ours(), 1e-5)
    return Contest(ours, peers)


def _log_loss(r):
    return -np.log(np.abs(1 - r.labels.astype(np.float64) - r.scores)).mean()


def _normalized(log_loss, r):
    rate = r.labels.mean(dtype=np.float64)
    return log_loss / -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate))


def _multiclass_log_loss(r):
    logits = r.logits - r.logits.max(1, keepdims=True).astype(np.float64)
    return (np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), r.classes]).mean()


def _auc_of(rank):
    positives = _LABEL.sum()
    return ((rank * _LABEL).sum() - positives * (positives + 1) / 2) / (positives * (pl.len() - positives))


def _frame(r, labels):
    return pl.LazyFrame({"label": labels, "score": r.scores, "group": r.groups}).cast({"label": pl.Float64})


def _mean_over_groups(expression, r, labels):
    """Groups for which the expression is NaN or null are left out."""
    per_group = _frame(r, labels).group_by("group").agg(value=expression)
    return per_group.select(pl.col("value").fill_nan(None).mean()).collect().item()


def _dcg(rank):
    return ((2**_LABEL - 1) * (rank <= K) / (rank + 1).log(2)).sum()


def _ndcg_in_sklearn(r):
    order = np.argsort(r.groups).reshape(-1, GROUP_SIZE)
    order = order[r.labels[order].any(1)]
    return sklearn.ndcg_score(2 ** r.grades[order] - 1, r.scores[order], k=K, ignore_ties=True)


def _of_lists(metric, expression):
    return lambda r: metric(r.labels, r.scores, r.groups), {
        "polars": lambda r: _mean_over_groups(expression, r, r.labels)
    }


_NDCG = _dcg(_RANK) / _dcg(_LABEL.rank("ordinal", descending=True))
_HITS = _LABEL.sort_by(_SCORE, descending=True)
METRICS = {
    "auc": (
        lambda r: metrics.auc(r.labels, r.scores),
        {
            "sklearn": lambda r: sklearn.roc_auc_score(r.labels, r.scores),
            "polars": lambda r: _frame(r, r.labels).select(_auc_of(_SCORE.rank())).collect().item(),
        },
    ),
    "log_loss": (
        lambda r: metrics.log_loss(r.labels, r.scores),
        {"sklearn": lambda r: sklearn.log_loss(r.labels, r.scores), "numpy": _log_loss},
    ),
    "normalized_entropy": (
        lambda r: metrics.normalized_entropy(r.labels, r.scores),
        {"numpy": lambda r: _normalized(_log_loss(r), r)},
    ),
    "calibration": (
        lambda r: metrics.calibration(r.labels, r.scores),
        {"numpy": lambda r: r.scores.sum(dtype=np.float64) / r.labels.sum(dtype=np.float64)},
    ),
    "multiclass_log_loss": (
        lambda r: metrics.multiclass_log_loss(r.classes, r.logits),
        {"numpy": _multiclass_log_loss},
    ),
    "accuracy": (
        lambda r: metrics.accuracy(r.classes, r.logits),
        {"sklearn": lambda r: sklearn.accuracy_score(r.classes, r.logits.argmax(1))},
    ),
    "rmse": (
        lambda r: metrics.rmse(r.grades, r.scores),
        {"sklearn": lambda r: sklearn.root_mean_squared_error(r.grades, r.scores)},
    ),
    "ndcg": (
        lambda r: metrics.ndcg(r.grades, r.scores, r.groups, K),
        {"sklearn": _ndcg_in_sklearn, "polars": lambda r: _mean_over_groups(_NDCG, r, r.grades)},
    ),
    "grouped_auc": _of_lists(metrics.grouped_auc, _auc_of(_SCORE.rank())),
    "mrr": _of_lists(metrics.mrr, 1 / _RANK.filter(_LABEL > 0).min()),
    "map": _of_lists(
        metrics.mean_average_precision,
        (_HITS * _HITS.cum_sum() / (pl.int_range(pl.len()) + 1)).sum() / _LABEL.sum(),
    ),
    "recall": _of_lists(partial(metrics.recall, k=K), (_LABEL * (_RANK <= K)).sum() / _LABEL.sum()),
}
