"""Exact metrics, computed in float64 over all rows at once. Each result's `note` names its convention."""

from layermodel.training.metrics.base import Metric
from layermodel.training.metrics.pointwise import (
    accuracy,
    calibration,
    log_loss,
    multiclass_log_loss,
    normalized_entropy,
    rmse,
)
from layermodel.training.metrics.ranked import auc, grouped_auc, mean_average_precision, mrr, ndcg, recall

__all__ = [
    "Metric",
    "accuracy",
    "auc",
    "calibration",
    "grouped_auc",
    "log_loss",
    "mean_average_precision",
    "mrr",
    "multiclass_log_loss",
    "ndcg",
    "normalized_entropy",
    "recall",
    "rmse",
    "shortfall",
]

_HIGHER_IS_BETTER = frozenset({"accuracy", "auc", "grouped_auc", "hit_rate", "map", "mrr", "ndcg", "recall"})


def shortfall(name: str, value: float) -> float:
    """A number that falls as the metric of that name, such as `click/ndcg@10`, gets better."""
    family = name.rpartition("/")[2].partition("@")[0]
    return abs(value - 1) if family == "calibration" else -value if family in _HIGHER_IS_BETTER else value
