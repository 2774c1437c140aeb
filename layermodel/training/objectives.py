"""Chooses each label's loss, and measures what its task needs to know of the training rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layermodel import zoo
from layermodel.data import Dataset, DataSpec, LabelSpec, Source
from layermodel.errors import DataError, ModelError, did_you_mean
from layermodel.graph import Array
from layermodel.training.metrics.ranked import MAX_GRADE
from layermodel.training.settings import Settings
from layermodel.zoo.tasks import GROUP_LOSSES, Task

_KINDS = {
    "binary": "binary",
    "in_batch": "binary",
    "multiclass": "classes",
    "regression": "number",
    "graded": "number",
}
_OWN_LOSSES: dict[Any, str] = {zoo.listwise: "softmax", zoo.two_tower: "in_batch"}
_USUAL_GRADES = 30  # whole labels up to this, in groups, are taken for relevance
_MOST_ROWS_PAIRED = 4096  # a group's pairs are all in memory at once
_BLOCK = 1 << 16


def by_label(setting: str, given: Mapping[str, Any], source: Source, labels: Sequence[str]) -> dict[str, Any]:
    found = {source.find(name): value for name, value in given.items()}
    if others := [name for name in found if name not in labels]:
        raise ModelError(
            f"{setting} names {others[0]!r}, which is no label.{did_you_mean(others[0], labels)}"
        )
    return found


def asked_losses(
    settings: Settings, architecture: Any, source: Source, labels: Sequence[str]
) -> dict[str, str]:
    """The losses that the settings or the architecture name. The others follow from the labels."""
    if isinstance(settings.loss, Mapping):
        return by_label("loss", settings.loss, source, labels)
    loss = settings.loss or _OWN_LOSSES.get(architecture)
    return dict.fromkeys(labels, loss) if loss else {}


def label_kinds(losses: Mapping[str, str]) -> dict[str, str]:
    """How to read the labels whose loss decides that."""
    return {label: _KINDS[loss] for label, loss in losses.items() if loss in _KINDS}


def make_tasks(
    settings: Settings, spec: DataSpec, rows: Dataset, losses: Mapping[str, str], weights: Mapping[str, float]
) -> list[Task]:
    labels, weight, group = _targets(rows)
    if not weight.any():
        raise DataError(f"Every weight in column {spec.weight!r} is 0, so there is nothing to learn.")
    tasks = [
        _task(label, losses.get(label.column), labels[:, i], weight, group)
        for i, label in enumerate(spec.labels)
    ] or [Task("retrieval", "in_batch")]
    if len(tasks) > 1 and any(task.loss == "in_batch" for task in tasks):
        raise ModelError("The loss 'in_batch' takes one label or none. Choose one.")
    if settings.negative_rate != 1 and [task.loss for task in tasks] != ["binary"]:
        raise ModelError(
            "negative_rate needs a single label with the loss 'binary'; other scores would be biased."
        )
    # The recipe's penalties are set against rows of weight 1.
    scale, shift = 1 / weight.mean(dtype=np.float64), math.log(settings.negative_rate)
    return [replace(task, weight=float(weights.get(task.name, 1) * scale), shift=shift) for task in tasks]


def _targets(rows: Dataset) -> tuple[Array, Array, Array | None]:
    parts = [
        [None if x is None else x.copy() for x in (batch.labels, batch.weight, batch.group)]
        for batch in rows.batches(_BLOCK)
    ]
    labels, weight, group = (None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*parts))
    return labels, np.broadcast_to(np.float32(1), len(rows)) if weight is None else weight, group


def _task(label: LabelSpec, loss: str | None, y: Array, weight: Array, group: Array | None) -> Task:
    name, low, high = label.column, float(y.min()), float(y.max())
    if loss is None:
        graded = group is not None and low >= 0 and high <= _USUAL_GRADES and np.all(y == np.floor(y))
        loss = {"binary": "binary", "classes": "multiclass"}.get(
            label.kind, "graded" if graded else "regression"
        )
    if low == high and loss != "in_batch":
        raise DataError(
            f"Every training row has the same label in column {name!r}, so there is nothing to learn."
        )
    if loss in ("graded", *GROUP_LOSSES) and not 0 <= low <= high <= MAX_GRADE:
        raise DataError(
            f"Column {name!r} holds {low if low < 0 else high:g}, but the loss {loss!r} takes relevance "
            f"from 0 to {MAX_GRADE}. Rescale the labels, or use the loss 'regression'."
        )
    if loss in GROUP_LOSSES and group is not None:
        _check_groups(name, loss, y, group)

    def mean(values: Array) -> float:
        return float(np.sum(values * weight, dtype=np.float64) / np.sum(weight, dtype=np.float64))

    if loss == "multiclass":
        shares = np.bincount(y.astype(np.int64), weight, len(label.classes)) / weight.mean() + 1
        return Task(name, loss, label.classes, tuple(np.log(shares / shares.sum())))
    if loss == "regression":
        return Task(name, loss, offset=(mean(y),), scale=math.sqrt(mean(np.float64(y - mean(y)) ** 2)) or 1.0)
    if loss in ("binary", "graded"):
        scale = 2**high - 1
        rate = np.clip(mean(np.exp2(y) - 1) / scale, 1e-6, 1 - 1e-6)
        return Task(name, loss, offset=(math.log(rate / (1 - rate)),), scale=scale)
    return Task(name, loss)


def _check_groups(name: str, loss: str, y: Array, group: Array) -> None:
    _, first, inverse, sizes = np.unique(group, return_index=True, return_inverse=True, return_counts=True)
    if np.all(y == y[first][inverse]):
        raise DataError(
            f"No group holds two different labels in column {name!r}, so the loss {loss!r} has nothing to "
            "compare. Check the group's column, or use the loss 'binary'."
        )
    if loss != "softmax" and sizes.max() > _MOST_ROWS_PAIRED:
        raise DataError(
            f"A group has {sizes.max():,} rows, but the loss {loss!r} pairs at most {_MOST_ROWS_PAIRED:,}. "
            "Split the group, or use the loss 'softmax'."
        )
