"""Metrics that compare each row's prediction with its label."""

import math

import numpy as np
from numpy.typing import ArrayLike

from layermodel.errors import DataError
from layermodel.graph import Array
from layermodel.training.metrics.base import (
    LARGEST,
    Metric,
    column,
    floats,
    lies_within,
    refuse_unless,
    row_weights,
    shares,
    total,
    undefined,
    weighted_mean,
)

_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


def sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-_wide(logits)))


def log_loss(
    labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None, *, logits: bool = False
) -> Metric:
    """Mean binary cross-entropy in nats. With `logits=True` it is exact for confident predictions too."""
    y = shares(labels, "labels")
    return _log_loss(y, predictions, row_weights(weights, len(y)), logits)


def normalized_entropy(
    labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None, *, logits: bool = False
) -> Metric:
    """Log loss divided by that of predicting these rows' own positive rate everywhere."""
    y = shares(labels, "labels")
    w = row_weights(weights, len(y))
    loss = _log_loss(y, predictions, w, logits)
    rate = total(y, w) / ((len(y) if w is None else w.sum()) or 1)
    if not 0 < rate < 1 or (w is not None and not np.any((y < 1) & (w > 0))):
        return undefined("the labels hold one class only")
    entropy = -rate * math.log(rate) - (1 - rate) * math.log1p(-rate)
    return Metric(loss / entropy, "log loss over the entropy of these rows' positive rate")


def calibration(
    labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None, *, logits: bool = False
) -> Metric:
    """The sum of the predicted probabilities over the sum of the labels. 1 is right."""
    y = shares(labels, "labels")
    p = column(predictions, "logits", len(y)) if logits else shares(predictions, "probabilities", len(y))
    w = row_weights(weights, len(y))
    actual = total(y, w)
    if not actual > 0:
        return undefined("no label is positive")
    predicted = total(sigmoid(p) if logits else p, w)
    return Metric(predicted / actual, "predicted over actual positives; 1 is right")


def rmse(labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None) -> Metric:
    """The root of the mean squared error."""
    y = column(labels, "labels")
    columns = [column(predictions, "predictions", len(y)), y]
    mean = weighted_mean(_squared_errors, columns, row_weights(weights, len(y)), "in the label's unit")
    return Metric(np.sqrt(mean), mean.note)


def multiclass_log_loss(labels: ArrayLike, logits: ArrayLike, weights: ArrayLike | None = None) -> Metric:
    """Mean cross-entropy in nats of the softmax of `logits` [rows, classes]. Labels are class numbers."""
    y, z = _classes(labels, logits)
    return weighted_mean(_softmax_losses, [y, z], row_weights(weights, len(y)), "natural logarithm")


def accuracy(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> Metric:
    """The share of rows whose class has the highest of `scores` [rows, classes]."""
    y, z = _classes(labels, scores)
    return weighted_mean(_credits, [y, z], row_weights(weights, len(y)), "tied classes share a row's credit")


def _wide(x: Array) -> Array:
    return np.asarray(x, np.float64)


def _log_loss(y: Array, predictions: ArrayLike, weights: Array | None, logits: bool) -> Metric:
    if logits:
        z = column(predictions, "logits", len(y), (-LARGEST, LARGEST), "They must be finite.")
        return weighted_mean(_losses_of_logits, [y, z], weights, "natural logarithm")
    p = shares(predictions, "probabilities", len(y))
    return weighted_mean(_losses_of_probabilities, [y, p], weights, "natural logarithm")


def _losses_of_logits(y: Array, z: Array) -> Array:
    z = _wide(z)
    return np.maximum(z, 0) - y * z + np.log1p(np.exp(-np.abs(z)))


def _losses_of_probabilities(y: Array, p: Array) -> Array:
    if (y == y.round()).all():  # one logarithm does, of the chance that was given to what happened
        chance = np.subtract(1 - y, p, dtype=np.float64)
        return -np.log(np.abs(chance, out=chance).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY, chance))
    y, p = _wide(y), _wide(p).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return (y - 1) * np.log1p(-p) - y * np.log(p)


def _squared_errors(predictions: Array, y: Array) -> Array:
    return np.square(_wide(predictions) - _wide(y))


def _below_best(z: Array) -> Array:
    """Each score less its row's highest, as [classes, rows], since NumPy reduces short rows slowly."""
    by_class = np.array(z.T, np.float64, order="C")
    by_class -= by_class.max(0)
    return by_class


def _softmax_losses(y: Array, z: Array) -> Array:
    below = _below_best(z)
    own = below[y, np.arange(len(y))]
    return np.log(np.exp(below, out=below).sum(0)) - own


def _credits(y: Array, z: Array) -> Array:
    best = _below_best(z) == 0
    return best[y, np.arange(len(y))] / best.sum(0, np.int32)


def _classes(labels: ArrayLike, scores: ArrayLike) -> tuple[Array, Array]:
    y, z = column(labels, "labels"), floats(scores)
    if z.ndim != 2 or len(z) != len(y):
        raise DataError(f"The scores have the shape {list(z.shape)}. Give [{len(y)}, classes].")
    if not lies_within(z, -LARGEST, LARGEST):
        refuse_unless(np.isfinite(z), z, "scores", "They must be finite.")
    known = (y >= 0) & (y < z.shape[1]) & (y == np.floor(y))
    refuse_unless(known, y, "labels", f"They must be class numbers from 0 to {z.shape[1] - 1}.")
    return y.astype(np.int64), z
