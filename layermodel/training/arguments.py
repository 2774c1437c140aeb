"""Turns the arrays that scikit-learn passes beside the rows into columns of those rows."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from layermodel.data import Source
from layermodel.data.names import folded
from layermodel.errors import ArgumentError, DataError


class Targets(NamedTuple):
    """What `fit` and `evaluate` take beside the rows: each an array, the name of a column, or None."""

    y: Any = None
    group: Any = None
    weight: Any = None


def column_name(source: Source, given: Any, base: str) -> str | None:
    """The column that an argument names, or a name for its values that takes no feature's place."""
    return given if given is None or isinstance(given, str) else _unused(source, _own_name(given) or base)


def label_names(source: Source, y: Any, configured: list[str]) -> list[str]:
    """Labels replace the columns that they are named after, so that those cannot leak into the features."""
    if y is None or isinstance(y, str):
        return configured if y is None else [y]
    columns = _columns(y)
    own = [key if isinstance(key, str) else _own_name(values) for key, values in columns.items()]
    if all(own):
        return own
    if len(configured) == len(columns):
        return configured
    return [_unused(source, f"label_{key}" if len(columns) > 1 else "label") for key in columns]


def _own_name(values: Any) -> str:
    name = getattr(values, "name", "")
    return name if isinstance(name, str) else ""


def _unused(source: Source, name: str) -> str:
    taken = set(map(folded, source.columns))
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(name for name in names if folded(name) not in taken)


def _columns(y: Any) -> dict[Any, Any]:
    """The labels of several tasks by name or position."""
    if isinstance(y, Mapping):
        return dict(y)
    if (names := getattr(y, "column_names", getattr(y, "columns", None))) is not None:
        return {name: y[name] for name in names}
    return dict(enumerate(np.asarray(y).T)) if np.ndim(y) == 2 else {0: y}


def with_targets(
    source: Source, given: Targets, labels: Sequence[str], group: str | None, weight: str | None
) -> Source:
    columns: dict[str, Any] = {}
    if given.y is not None and not isinstance(given.y, str):
        arrays = list(_columns(given.y).values())
        if len(arrays) != len(labels):
            raise DataError(f"y has {len(arrays)} columns, but the model has {len(labels)} labels.")
        columns |= zip(labels, arrays)
    for what, name, values in ("group", group, given.group), ("sample_weight", weight, given.weight):
        if values is not None and not isinstance(values, str):
            if name is None:
                raise ArgumentError(f"{what} is given, but the training rows have none. Give it for both.")
            columns[name] = values
    return source.with_columns(columns) if columns else source


def unpacked(eval_set: Any) -> tuple[Any, Targets]:
    if isinstance(eval_set, list) and eval_set and isinstance(eval_set[0], tuple):
        if len(eval_set) > 1:
            raise ArgumentError(f"eval_set lists {len(eval_set)} sets. Give one.")
        eval_set = eval_set[0]
    if not isinstance(eval_set, tuple):
        return eval_set, Targets()
    if not 1 <= len(eval_set) <= 4:
        raise ArgumentError(
            "eval_set is (X, y), followed by the group and the sample weights if there are any."
        )
    return eval_set[0], Targets(*eval_set[1:])
