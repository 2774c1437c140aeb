"""The metrics that go with each kind of target. Early stopping watches the first of each set."""

from collections.abc import Callable

import numpy as np

from layermodel.graph import Array
from layermodel.training import metrics
from layermodel.training.metrics import Metric
from layermodel.training.metrics.base import undefined

Metrics = dict[str, Metric]
# From the rows of some queries and of the candidates, the places in their scores that are to be left out.
Met = Callable[[Array, Array], tuple[Array, Array]]
_RETRIEVAL_PAIRS = 1 << 24  # query-item scores worked out at a time, and a quarter of the most in all


def binary(
    labels: Array, logits: Array, weights: Array | None = None, groups: Array | None = None
) -> Metrics:
    result = {"log_loss": metrics.log_loss(labels, logits, weights, logits=True)}
    hard = np.all((labels == 0) | (labels == 1))
    if hard:
        result["auc"] = metrics.auc(labels, logits, weights)
    result["normalized_entropy"] = metrics.normalized_entropy(labels, logits, weights, logits=True)
    result["calibration"] = metrics.calibration(labels, logits, weights, logits=True)
    return result | (ranking(labels, logits, weights, groups) if hard and groups is not None else {})


def ranking(labels: Array, scores: Array, weights: Array | None, groups: Array) -> Metrics:
    """Only the AUCs use the weights; the others leave out rows of weight 0."""
    counted = slice(None) if weights is None else weights.ravel() > 0
    lists = labels.ravel()[counted], scores.ravel()[counted], groups.ravel()[counted]
    result = {
        "ndcg@10": metrics.ndcg(*lists, k=10),
        "mrr": metrics.mrr(*lists),
        "map": metrics.mean_average_precision(*lists),
        "recall@10": metrics.recall(*lists, k=10),
    }
    if np.all((labels == 0) | (labels == 1)):
        result["auc"] = metrics.auc(labels, scores, weights)
        result["grouped_auc"] = metrics.grouped_auc(labels, scores, groups.ravel(), weights)
    return result


def multiclass(labels: Array, logits: Array, weights: Array | None = None) -> Metrics:
    return {
        "log_loss": metrics.multiclass_log_loss(labels, logits, weights),
        "accuracy": metrics.accuracy(labels, logits, weights),
    }


def regression(labels: Array, predictions: Array, weights: Array | None = None) -> Metrics:
    return {"rmse": metrics.rmse(labels, predictions, weights)}


def retrieval(queries: Array, items: Array, weights: Array, met: Met | None = None) -> Metrics:
    """How well each row of some weight picks its own item out of the distinct items of all rows."""
    rows = np.flatnonzero(weights > 0)
    if not len(rows):
        return {"retrieval_loss": undefined("no row is positive")}
    whole = np.ascontiguousarray(items).view(f"V{items[0].nbytes}").ravel()
    _, first, own = np.unique(whole, return_index=True, return_inverse=True)
    together = max(_RETRIEVAL_PAIRS // len(first), 256)
    rows = rows[:: -(-len(rows) // (4 * together))]
    losses, hits, new_losses = [], [], []
    for part in np.split(rows, range(together, len(rows), together)):
        scores = queries[part] @ items[first].T
        scores -= scores.max(axis=1, keepdims=True)
        mine = scores[np.arange(len(part)), own[part], None]
        above, tied = np.count_nonzero(scores > mine, axis=1), np.count_nonzero(scores == mine, axis=1)
        hits.append(np.clip((10 - above) / tied, 0, 1))
        losses.append(np.log(np.exp(scores, out=scores).sum(axis=1, dtype=np.float64)) - mine[:, 0])
        if met:
            scores[met(part, first)] = 0
            scores[np.arange(len(part)), own[part]] = 0
            with np.errstate(divide="ignore"):
                rivals = np.log(scores.sum(axis=1, dtype=np.float64))
            new_losses.append(np.logaddexp(rivals - mine[:, 0], 0))
    note = f"{len(rows):,} positive rows against the {len(first):,} distinct items of all rows"
    return {
        name: Metric(np.average(np.concatenate(values), weights=weights[rows]), note + more)
        for name, values, more in (
            ("new_item_loss", new_losses, ", less those that the user met in training"),
            ("retrieval_loss", losses, ""),
            ("hit_rate@10", hits, ""),
        )
        if values
    }
