"""Scores and metrics of a saved model on raw rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layermodel.data import Chunk, DataSpec, Join, Source, UnknownCounter, open_source, read_targets
from layermodel.errors import DataError, FormatError, ModelError
from layermodel.graph import Array
from layermodel.serving import Predictor, SavedModel
from layermodel.training import measures, metrics
from layermodel.training.measures import Metrics
from layermodel.training.met_pairs import MetPairs
from layermodel.training.metrics import Metric
from layermodel.training.metrics.ranked import MAX_GRADE
from layermodel.training.progress import metrics_from_json
from layermodel.zoo.tasks import Task

Columns = Mapping[str, Array]  # a model's outputs, and `targets:labels`, `targets:weight` and `targets:group`
_METADATA = {"model": str, "options": dict, "metrics": dict} | dict.fromkeys(
    ("tasks", "joins", "learned", "last_check"), list
)


@dataclass(frozen=True)
class Assessment:
    """`unknown` is, for each column of categories, the share of its values that the vocabulary lacks."""

    rows: int
    metrics: Metrics
    unknown: dict[str, float]


def described(model: SavedModel) -> tuple[DataSpec, list[Task]]:
    """The columns and tasks of a model that `Ranker` made."""
    if model.features is None or "tasks" not in model.metadata:
        raise ModelError(
            "This model does not say what its labels are: it was not made by `train` or `Ranker`."
        )
    try:
        _check_metadata(model.metadata)
        if lacking := {"score", "logit"}.difference(leaf.name for leaf in model.output_leaves):
            raise ValueError(f"it lacks the output {min(lacking)!r}")
        tasks = [Task(**task) for task in model.metadata["tasks"]]
        _check_labels(model.features, tasks)
        return model.features, tasks
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise FormatError(f"The model's description of its training is damaged: {error!r:.200}.") from None


def _check_labels(spec: DataSpec, tasks: Sequence[Task]) -> None:
    if not spec.labels and [task.loss for task in tasks] == ["in_batch"]:
        return
    for label, task in zip(spec.labels, tasks, strict=True):
        classes = label.classes if task.loss == "multiclass" else ()
        if task.classes != classes or task.loss == "binary" and not label.classes:
            raise ValueError(f"the classes of {label.column!r} do not fit its task")


def _check_metadata(stored: Mapping[str, Any]) -> None:
    for key, kind in _METADATA.items():
        if not isinstance(stored[key], kind) or key == "tasks" and not stored[key]:
            raise ValueError(f"{key} is {stored[key]!r}")
    metrics_from_json(stored["metrics"])
    for key, columns in stored["joins"]:
        if not all(isinstance(name, str) for name in (key, *columns)):
            raise ValueError(f"joins is {stored['joins']!r}")
    for key in "join_files", "unused":
        if not isinstance(names := stored.get(key, []), list) or not all(isinstance(x, str) for x in names):
            raise ValueError(f"{key} is {names!r}")


def score_names(tasks: Sequence[Task]) -> list[str]:
    """The name of each column of `score`."""
    if len(tasks) == 1:
        return list(tasks[0].classes) or ["score"]
    return [name for task in tasks for name in [f"{task.name}={c}" for c in task.classes] or [task.name]]


def open_for(model: SavedModel, rows: Any, joins: Sequence[Join] = (), **dialect: Any) -> Source:
    """The rows with the model's columns, joined with those tables whose columns they lack."""
    source = open_source(rows, trained=model.features, **dialect)
    for join in joins:
        columns = open_source(join.table).columns
        if _has(source, join.on) and sum(_has(source, name) for name in columns) < len(columns):
            source = source.joined(join)
    return source


def require_joined(model: SavedModel, source: Source) -> None:
    for key, columns in model.metadata.get("joins", ()):
        if lacking := [name for name in columns if not _has(source, name)]:
            raise DataError(
                f"{source.name} has no column {lacking[0]!r}. In training it came from a table joined on "
                f"{key!r}: join that table again (--join FILE:{key})."
            )


def _has(source: Source, name: str) -> bool:
    try:
        return bool(source.find(name))
    except DataError:
        return False


def scored(
    predictor: Predictor, source: Source, more: Sequence[str] = ()
) -> Iterator[tuple[Chunk, dict[str, Array]]]:
    """Each chunk, holding the model's columns and `more`, with its outputs."""
    spec = predictor.model.features
    require_joined(predictor.model, source)
    for chunk in source.chunks(None if spec is None else [*(f.name for f in spec.served), *more]):
        yield chunk, dict(predictor.predict(chunk).items())


def predict(predictor: Predictor, source: Source, output: str) -> Array:
    parts = [outputs[output] for _, outputs in scored(predictor, source)]
    leaf = predictor.model.outputs[output]  # type: ignore[index]
    return np.concatenate(parts) if parts else np.empty(0, leaf.dtype)


def targets_of(chunk: Chunk, spec: DataSpec) -> dict[str, Array]:
    targets = read_targets(chunk, spec)
    found = {
        "labels": targets.labels if spec.labels else None,
        "weight": targets.weight,
        "group": targets.group,
    }
    return {f"targets:{name}": array for name, array in found.items() if array is not None}


def assess(predictor: Predictor, source: Source) -> Assessment:
    spec, tasks = described(predictor.model)
    counter, parts = UnknownCounter(spec, predictor.model.parameters), []
    weight, group = (name if name and _has(source, name) else None for name in (spec.weight, spec.group))
    spec, more = replace(spec, weight=weight, group=group), [label.column for label in spec.labels]
    for chunk, outputs in scored(predictor, source, [*more, *filter(None, (weight, group))]):
        counter.add(chunk)
        parts.append(outputs | targets_of(chunk, spec))
    if not sum(len(part["logit"]) for part in parts):
        raise DataError(f"{source.name} has no rows to evaluate.")
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Assessment(len(columns["logit"]), measure(tasks, columns), counter.shares())


def evaluate(predictor: Predictor, rows: Any) -> Metrics:
    """The metrics of a `Ranker`'s model on files or rows that hold the labels."""
    return assess(predictor, open_for(predictor.model, rows)).metrics


def measure(tasks: Sequence[Task], columns: Columns, met: MetPairs | None = None) -> Metrics:
    """Every task's metrics. The first is the one to minimise or maximise; with several tasks, their sum."""
    logits = np.split(
        columns["logit"].reshape(len(columns["logit"]), -1), np.cumsum([t.width for t in tasks]), 1
    )
    each = [_measure(task, i, logit, columns, met) for i, (task, logit) in enumerate(zip(tasks, logits))]
    if len(tasks) == 1:
        return each[0]
    loss = sum(
        metrics.shortfall(*next(iter(found.items())))
        / (task.scale if task.loss == "regression" else 1)
        * task.weight
        for task, found in zip(tasks, each)
    )
    note = "weighted mean of each task's first metric, with RMSE in standard deviations"
    named = {
        f"{task.name}/{name}": value for task, found in zip(tasks, each) for name, value in found.items()
    }
    return {"loss": Metric(loss / (sum(task.weight for task in tasks) or 1), note)} | named


def _measure(task: Task, position: int, logits: Array, columns: Columns, met: MetPairs | None) -> Metrics:
    weights, groups = columns.get("targets:weight"), columns.get("targets:group")
    labels = columns["targets:labels"][:, position] if "targets:labels" in columns else np.ones(len(logits))
    if task.loss == "in_batch":
        counted = labels if weights is None else labels * weights
        among = met and (lambda rows, items: met.among(columns["ids"][rows], columns["ids"][items]))
        return measures.retrieval(columns["user_vector"], columns["item_vector"], counted, among or None)
    if task.loss == "multiclass":
        return measures.multiclass(labels, logits, weights)
    if task.loss == "binary":
        return measures.binary(labels, logits, weights, groups)
    found = {}
    if task.loss == "regression":
        found = measures.regression(labels, logits, weights)
    elif task.loss == "graded":
        share = np.clip((np.exp2(labels.astype(np.float64)) - 1) / task.scale, 0, 1)
        loss = metrics.log_loss(share, logits, weights, logits=True)
        found = {"log_loss": Metric(loss, "against each row's share of the largest gain in training")}
    elif groups is None:
        raise DataError(
            f"The loss {task.loss!r} is measured within groups, but the rows lack the group's column."
        )
    if groups is not None and (not found or np.all((labels >= 0) & (labels <= MAX_GRADE))):
        found |= measures.ranking(labels, logits, weights, groups)
    return found
