"""From raw rows to a trained model: what `Ranker.fit` does."""

import json
import math
import os
import sys
import time
import warnings
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from layermodel import zoo
from layermodel.data import Prepared, Source, matching_rows, open_source, prepare
from layermodel.data.shelf import return_free_memory
from layermodel.errors import ModelError
from layermodel.model.summary import Summary
from layermodel.serving import SavedModel
from layermodel.serving.storage import PathLike, as_path
from layermodel.training import checkpoint as checkpoints
from layermodel.training import objectives, scoring
from layermodel.training.callbacks import ProgressBar, TensorBoard
from layermodel.training.distributed import is_first_process
from layermodel.training.job import current_job
from layermodel.training.measures import Metrics
from layermodel.training.met_pairs import MetPairs
from layermodel.training.progress import Progress, metrics_to_json
from layermodel.training.settings import Settings, names_in
from layermodel.training.trainer import Trainer
from layermodel.zoo.tabular import members_for
from layermodel.zoo.tasks import GROUP_LOSSES, Task

_LARGE = 1_000_000  # rows, from which on a run is short and checked by its steps
_ROWS_BETWEEN_CHECKS = 2_000_000
_REPORT_ROWS = 4000


@dataclass(frozen=True)
class Fitted:
    model: SavedModel
    progress: Progress
    metrics: Metrics  # of the validation rows
    summary: Summary
    sample: Any  # some raw validation rows, as an Arrow table; None without validation


@dataclass(frozen=True)
class Course:
    """How long and in what steps to train, where the settings leave that open."""

    epochs: int
    batch_size: int
    check_every: int
    patience: int | None
    averaging: float

    @staticmethod
    def choose(settings: Settings, rows: int, valid_rows: int) -> "Course":
        large = rows > _LARGE
        batch_size = settings.batch_size or min(max(2 ** round(math.log2(1.5 * math.sqrt(rows))), 64), 4096)
        stops_early = valid_rows and settings.schedule == "constant"
        between = min(rows / 2, max(_ROWS_BETWEEN_CHECKS, 5 * valid_rows))
        return Course(
            epochs=settings.epochs or ((10 if large else 60) if stops_early else (1 if large else 8)),
            batch_size=batch_size,
            check_every=math.ceil(between / batch_size),
            patience=settings.patience or (2 if large else None),
            averaging=(0.0 if large else 0.75) if settings.averaging is None else settings.averaging,
        )


def checkpoint_beside(folder: PathLike) -> Path:
    """Where `layermodel train` keeps the checkpoint of the model in `folder`."""
    path = as_path(folder).resolve()
    return path.parent / f"{path.name}.checkpoint"


def fit(settings: Settings, source: Source, valid: Source | None, earlier: SavedModel | None) -> Fitted:
    architecture, options = zoo.find(settings.model, settings.options), dict(settings.options or {})
    labels = [source.find(name) for name in names_in("label", settings.label or source.label)]
    if not labels and (architecture is not zoo.two_tower or settings.loss not in (None, "in_batch")):
        raise ModelError(f"Name the label's column (--label). The columns are: {', '.join(source.columns)}.")
    losses = objectives.asked_losses(settings, architecture, source, labels)
    task_weights = objectives.by_label("task_weights", settings.task_weights or {}, source, labels)
    if settings.checkpoint is not None:
        checkpoints.FORMAT.check_destination(settings.checkpoint)
    with _prepare(settings, source, valid, labels, losses, earlier) as data:
        for note in data.notes:
            warnings.warn(note, stacklevel=3)
        rows, valid_rows = len(data.train), len(data.valid or ())
        _say(settings, f"{data.spec.describe()}\n{rows:,} rows for training, {valid_rows:,} for validation")
        tasks = objectives.make_tasks(settings, data.spec, data.train, losses, task_weights)
        if earlier:
            tasks = _continued(tasks, earlier, data)
        course = Course.choose(settings, rows, valid_rows)
        recipe = zoo.Recipe(
            settings.learning_rate,
            settings.weight_decay,
            settings.embedding_rate,
            settings.embedding_decay,
            settings.id_dropout,
            settings.schedule,
            steps=course.epochs * data.train.count_batches(course.batch_size),
        )
        if architecture is zoo.default and not options.get("members"):
            options["members"] = members_for(rows)
        model, encoded = zoo.build(
            architecture, data.features, data.train.counts, rows, tasks, options, recipe
        )
        met = None
        if architecture is zoo.two_tower and tasks[0].loss == "in_batch" and data.valid:
            met = MetPairs.find(data.features, options["item"], data.train, data.valid)
        return_free_memory()
        trainer = Trainer(
            model,
            seed=settings.seed,
            device=settings.device,
            precision=settings.precision,
            metrics=partial(scoring.measure, tasks, met=met),
            freeze=names_in("freeze", settings.freeze),
            encoded=encoded,
            features=data.spec,
        )
        if earlier and settings.init_from is not None:
            _say(settings, _warm_start(trainer, earlier, settings.init_from, data))
        _say(
            settings,
            f"{model.name}: {model.summary().trainable:,} parameters, batches of {course.batch_size}",
        )
        progress = _train(settings, trainer, data, course)
        check = progress.best or progress.checks[-1]
        metadata = {
            "model": model.name,
            "options": {name: value for name, value in options.items() if _is_plain(value)},
            "tasks": [asdict(task) for task in tasks],
            "joins": _joined_columns(settings, data),
            "join_files": [
                os.fspath(join.table) if isinstance(join.table, str | os.PathLike) else ""
                for join in settings.joined_tables()
            ],
            "unused": [x for x in source.columns if x not in (*data.spec.by_name, *data.spec.columns)],
            "rows": {"train": rows, "valid": valid_rows},
            "course": asdict(course) | {"seed": settings.seed},
            "learned": trainer.learned,
            "last_check": [progress.step, progress.checks[-1].train_loss],
            "metrics": metrics_to_json(check.metrics),
        }
        metadata = json.loads(
            json.dumps(metadata, default=lambda x: x.tolist())
        )  # searches pass NumPy's numbers
        sample = data.valid_sample(_REPORT_ROWS) if valid_rows else None
        return Fitted(trainer.saved_model(metadata), progress, check.metrics, model.summary(), sample)


def _prepare(
    settings: Settings,
    source: Source,
    valid: Source | None,
    labels: list[str],
    losses: dict[str, str],
    earlier: SavedModel | None,
) -> Prepared:
    group, said = settings.group or source.group, time.monotonic()
    if not group and (listed := [loss for loss in losses.values() if loss in GROUP_LOSSES]):
        raise ModelError(f"The loss {listed[0]!r} compares rows within a group. Name its column (--group).")

    def report(stage: str, rows: int) -> None:
        nonlocal said
        if time.monotonic() > said + 5:
            _say(settings, f"{stage}: {rows:,} rows")
            said = time.monotonic()

    return prepare(
        source,
        valid=valid,
        label=labels,
        task=objectives.label_kinds(losses),
        positive=settings.positive,
        weight=settings.weight,
        group=group,
        time=settings.time,
        drop=names_in("drop", settings.drop),
        categorical=names_in("categorical", settings.categorical),
        features=settings.features or {},
        valid_share=settings.valid_share,
        whole_groups=any(loss in GROUP_LOSSES for loss in losses.values()),
        negative_rate=settings.negative_rate,
        seed=settings.seed,
        like=earlier.features if earlier else None,
        progress=report,
        spread=current_job(settings.device).spread,
    )


def _train(settings: Settings, trainer: Trainer, data: Prepared, course: Course) -> Progress:
    callbacks = [*settings.callbacks, *[ProgressBar()] * settings.verbose]
    if settings.tensorboard is not None:
        callbacks.append(TensorBoard(settings.tensorboard))
    if settings.resume and settings.checkpoint is not None:
        found = checkpoints.FORMAT.exists(settings.checkpoint)
        _say(
            settings, f"Resuming from {settings.checkpoint}" if found else "No checkpoint yet: starting anew"
        )
    return trainer.fit(
        data.train,
        data.valid or None,
        **asdict(course),
        monitor=settings.monitor,
        callbacks=callbacks,
        checkpoint=settings.checkpoint,
        checkpoint_seconds=settings.checkpoint_seconds,
        resume=settings.resume,
    )


def _continued(tasks: list[Task], earlier: SavedModel, data: Prepared) -> list[Task]:
    """The earlier weights mean what they meant only with its features, offsets and scales."""
    spec, old = scoring.described(earlier)
    for what, then, now in (
        ("features", [f.name for f in spec.features], [f.name for f in data.spec.features]),
        ("tasks", *([(task.loss, *task.classes) for task in side] for side in (old, tasks))),
    ):
        if [str(item).lower() for item in then] != [str(item).lower() for item in now]:
            differing = sorted({*then} ^ {*now}, key=str) or "their order"
            raise ModelError(
                f"The earlier model has other {what}: they differ in {differing}. Give the columns and "
                "losses that it was trained with, or train from scratch."
            )
    return [
        replace(
            task,
            offset=tuple(x + then.shift - task.shift for x in then.offset),
            scale=then.scale if task.loss == "regression" else task.scale,
        )
        for task, then in zip(tasks, old)
    ]


def _warm_start(trainer: Trainer, earlier: SavedModel, folder: PathLike, data: Prepared) -> str:
    """Optimizer state comes along if the checkpoint beside the earlier model is that of its own run."""
    old, note = dict(earlier.parameters), "\nIt has no checkpoint beside it, so the optimizers start afresh."
    if checkpoints.FORMAT.exists(beside := checkpoint_beside(folder)):
        stored = checkpoints.Checkpoint.read(beside)
        if [[check.step, check.train_loss] for check in stored.progress.checks[-1:]] == [
            earlier.metadata["last_check"]
        ]:
            old, note = stored.state | (stored.best or stored.average), ""
    prefixes = tuple(f"{name}_" for name in earlier.metadata["learned"])
    old = {name: array for name, array in old.items() if f"{name}_".startswith(prefixes)}
    pairs = matching_rows(scoring.described(earlier)[0], earlier.parameters, data.features)
    tables = [
        str(p.parameter) for x in trainer.model.layers if x.get_type() == "EmbeddingLookup" for p in x.params
    ]
    return f"{trainer.warm_start(old, dict.fromkeys(tables, pairs))}{note}"


def _joined_columns(settings: Settings, data: Prepared) -> list[tuple[str, list[str]]]:
    served = {feature.name for feature in data.spec.served} - set(data.spec.columns)
    return [
        (join.on, [name for name in open_source(join.table).columns if name in served])
        for join in settings.joined_tables()
    ]


def _is_plain(value: Any) -> bool:
    """Whether an option can be stored. That of a user's own function may be any object."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | np.number)


def _say(settings: Settings, text: str) -> None:
    if settings.verbose and is_first_process():
        print(text, file=sys.stderr, flush=True)
