"""What all metrics share: their result type, checked inputs, and means in float64."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from layermodel.errors import DataError
from layermodel.graph import Array

LARGEST = float(np.finfo(np.float64).max)
_least, _most = np.minimum.reduce, np.maximum.reduce  # on few rows, the methods take half as long again
_BLOCK_ROWS = 8192  # a block's intermediate results stay in the cache


class Metric(float):
    """A number with a `note` that names its convention or, if it is NaN, says why it is undefined."""

    note: str

    def __new__(cls, value: float, note: str = "") -> "Metric":
        metric = super().__new__(cls, value)
        metric.note = note
        return metric


def undefined(reason: str) -> Metric:
    return Metric(np.nan, f"undefined: {reason}")


def floats(values: ArrayLike) -> Array:
    """float32 stays as it is, since widening a whole column takes longer than most metrics do."""
    array = np.asarray(values)
    return array if array.dtype == np.float32 else np.asarray(array, np.float64)


def column(
    values: ArrayLike,
    what: str,
    rows: int | None = None,
    limits: tuple[float, float] = (-np.inf, np.inf),
    advice: str = "",
) -> Array:
    """One number per row, within the limits. A shape that would broadcast against the labels is refused."""
    array = floats(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or rows not in (None, len(array)):
        wanted = "one number per row" + ("" if rows is None else f" for {rows} labels")
        raise DataError(f"The {what} have the shape {list(array.shape)}. Give {wanted}.")
    if not lies_within(array, *limits):
        array = array.astype(np.float64)
        refuse_unless(~np.isnan(array), array, what, "Drop or fill such rows.")
        refuse_unless((array >= limits[0]) & (array <= limits[1]), array, what, advice)
    return array


def lies_within(array: Array, low: float, high: float) -> bool:
    """False if there is a NaN."""
    return not array.size or (
        low <= float(_least(array, None)) and (high == np.inf or float(_most(array, None)) <= high)
    )


def refuse_unless(allowed: Array, values: Array, what: str, advice: str) -> None:
    if not allowed.all():
        position = np.unravel_index(np.argmin(allowed), allowed.shape)
        raise DataError(f"The {what} hold {values[position]:g} in row {position[0]}. {advice}")


def shares(values: ArrayLike, what: str, rows: int | None = None) -> Array:
    return column(values, what, rows, (0, 1), "They must lie between 0 and 1.")


def binary_labels(labels: ArrayLike) -> Array:
    array = column(labels, "labels")
    refuse_unless((array == 0) | (array == 1), array, "labels", "They must be 0 or 1.")
    return array


def row_weights(weights: ArrayLike | None, rows: int) -> Array | None:
    if weights is None:
        return None
    array = column(weights, "weights", rows, (0, LARGEST), "They must be finite and 0 or more.")
    return array.astype(np.float64, copy=False)


def total(values: Array, weights: Array | None) -> float:
    """The weighted sum of finite values."""
    return float(np.add.reduce(values if weights is None else values * weights, dtype=np.float64))


def weighted_mean(
    per_row: Callable[..., Array], columns: list[Array], weights: Array | None, note: str
) -> Metric:
    """The mean of what `per_row` makes of the columns, which it gets in blocks of rows."""
    rows, summed = len(columns[0]), 0.0
    whole = rows if weights is None else weights.sum()
    if not whole:
        return undefined("no row has any weight")
    for start in range(0, rows, _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        values = per_row(*[array[block] for array in columns])
        if weights is not None:  # an infinite value without weight must not make the mean NaN
            values = np.where(weights[block] > 0, values, 0) * weights[block]
        summed += np.add.reduce(values)
    return Metric(summed / whole, note)
