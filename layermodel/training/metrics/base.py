"""What all metrics share: their result type, and checked inputs in float64."""

import numpy as np
from numpy.typing import ArrayLike

from layermodel.errors import DataError
from layermodel.graph import Array


class Metric(float):
    """A number with a `note` that names its convention or, if it is NaN, says why it is undefined."""

    note: str

    def __new__(cls, value: float, note: str = "") -> "Metric":
        metric = super().__new__(cls, value)
        metric.note = note
        return metric


def undefined(reason: str) -> Metric:
    return Metric(np.nan, f"undefined: {reason}")


def column(values: ArrayLike, what: str, rows: int | None = None) -> Array:
    """One number per row. A shape that would broadcast against the labels is refused."""
    array = np.asarray(values, np.float64)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or rows not in (None, len(array)):
        wanted = "one number per row" + ("" if rows is None else f" for {rows} labels")
        raise DataError(f"The {what} have the shape {list(array.shape)}. Give {wanted}.")
    refuse_unless(~np.isnan(array), array, what, "Drop or fill such rows.")
    return array


def refuse_unless(allowed: Array, values: Array, what: str, advice: str) -> None:
    if not allowed.all():
        position = np.unravel_index(np.argmin(allowed), allowed.shape)
        raise DataError(f"The {what} hold {values[position]:g} in row {position[0]}. {advice}")


def shares(values: ArrayLike, what: str, rows: int | None = None) -> Array:
    array = column(values, what, rows)
    refuse_unless((array >= 0) & (array <= 1), array, what, "They must lie between 0 and 1.")
    return array


def binary_labels(labels: ArrayLike) -> Array:
    array = column(labels, "labels")
    refuse_unless((array == 0) | (array == 1), array, "labels", "They must be 0 or 1.")
    return array


def row_weights(weights: ArrayLike | None, rows: int) -> Array:
    if weights is None:
        return np.ones(rows)
    array = column(weights, "weights", rows)
    refuse_unless((array >= 0) & np.isfinite(array), array, "weights", "They must be finite and 0 or more.")
    return array


def weighted_mean(values: Array, weights: Array, note: str) -> Metric:
    counted = weights > 0  # an infinite value without weight must not make the mean NaN
    if not counted.any():
        return undefined("no row has any weight")
    return Metric(np.sum(values[counted] * weights[counted]) / weights.sum(), note)
