"""Metrics that compare each row's prediction with its label."""

import numpy as np
from numpy.typing import ArrayLike

from layermodel.errors import DataError
from layermodel.graph import Array
from layermodel.training.metrics.base import (
    Metric,
    column,
    refuse_unless,
    row_weights,
    shares,
    undefined,
    weighted_mean,
)

_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


def sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def log_loss(
    labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None, *, logits: bool = False
) -> Metric:
    """Mean binary cross-entropy in nats. With `logits=True` it is exact for confident predictions too."""
    y = shares(labels, "labels")
    if logits:
        z = column(predictions, "logits", len(y))
        refuse_unless(np.isfinite(z), z, "logits", "They must be finite.")
        losses = np.logaddexp(0, z) - y * z
    else:
        p = np.clip(shares(predictions, "probabilities", len(y)), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        losses = -y * np.log(p) - (1 - y) * np.log1p(-p)
    return weighted_mean(losses, row_weights(weights, len(y)), "natural logarithm")


def normalized_entropy(
    labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None, *, logits: bool = False
) -> Metric:
    """Log loss divided by that of predicting these rows' own positive rate everywhere."""
    loss = log_loss(labels, predictions, weights, logits=logits)
    y = shares(labels, "labels")
    rate = weighted_mean(y, row_weights(weights, len(y)), "")
    if not 0 < rate < 1:
        return undefined("the labels hold one class only")
    entropy = -rate * np.log(rate) - (1 - rate) * np.log1p(-rate)
    return Metric(loss / entropy, "log loss over the entropy of these rows' positive rate")


def calibration(
    labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None, *, logits: bool = False
) -> Metric:
    """The sum of the predicted probabilities over the sum of the labels. 1 is right."""
    y = shares(labels, "labels")
    p = (
        sigmoid(column(predictions, "logits", len(y)))
        if logits
        else shares(predictions, "probabilities", len(y))
    )
    w = row_weights(weights, len(y))
    if not np.sum(w * y):
        return undefined("no label is positive")
    return Metric(np.sum(w * p) / np.sum(w * y), "predicted over actual positives; 1 is right")


def rmse(labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None) -> Metric:
    """The root of the mean squared error."""
    y = column(labels, "labels")
    errors = column(predictions, "predictions", len(y)) - y
    mean = weighted_mean(errors**2, row_weights(weights, len(y)), "in the label's unit")
    return Metric(np.sqrt(mean), mean.note)


def multiclass_log_loss(labels: ArrayLike, logits: ArrayLike, weights: ArrayLike | None = None) -> Metric:
    """Mean cross-entropy in nats of the softmax of `logits` [rows, classes]. Labels are class numbers."""
    y, z = _classes(labels, logits)
    losses = np.logaddexp.reduce(z, axis=1) - z[np.arange(len(y)), y]
    return weighted_mean(losses, row_weights(weights, len(y)), "natural logarithm")


def accuracy(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> Metric:
    """The share of rows whose class has the highest of `scores` [rows, classes]."""
    y, z = _classes(labels, scores)
    best = z == z.max(axis=1, keepdims=True, initial=-np.inf)
    hits = best[np.arange(len(y)), y] / best.sum(axis=1)
    return weighted_mean(hits, row_weights(weights, len(y)), "tied classes share a row's credit")


def _classes(labels: ArrayLike, scores: ArrayLike) -> tuple[Array, Array]:
    y, z = column(labels, "labels"), np.asarray(scores, np.float64)
    if z.ndim != 2 or len(z) != len(y):
        raise DataError(f"The scores have the shape {list(z.shape)}. Give [{len(y)}, classes].")
    refuse_unless(np.isfinite(z), z, "scores", "They must be finite.")
    known = (y >= 0) & (y < z.shape[1]) & (y == np.floor(y))
    refuse_unless(known, y, "labels", f"They must be class numbers from 0 to {z.shape[1] - 1}.")
    return y.astype(np.int64), z
