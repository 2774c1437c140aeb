"""The settings of a `Ranker`, which are also the keys of a `--config` file."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from inspect import signature
from numbers import Integral, Real
from typing import Any

from layermodel import zoo
from layermodel.data import Join
from layermodel.errors import ArgumentError, ModelError, did_you_mean
from layermodel.runtime.program import PRECISIONS
from layermodel.serving.storage import PathLike
from layermodel.training.progress import Callback
from layermodel.training.trainer import DEVICES, whole_number
from layermodel.zoo.recipe import SCHEDULES
from layermodel.zoo.tasks import check_loss

_LEAST = {"epochs": 1, "batch_size": 1, "patience": 1, "seed": 0}
_BELOW = dict.fromkeys(("valid_share", "averaging", "id_dropout"), 1.0) | dict.fromkeys(
    ("learning_rate", "weight_decay", "embedding_rate", "embedding_decay", "checkpoint_seconds"), math.inf
)
_CHOICES = {"device": DEVICES, "precision": PRECISIONS, "schedule": SCHEDULES}
_TYPES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "a text": (str, ("group", "weight", "time", "monitor", "separator", "decimal")),
    "true or false": (bool, ("header", "resume", "verbose")),
    "a path": (str | os.PathLike, ("init_from", "checkpoint", "tensorboard")),
    "a table of names and values": (Mapping, ("options", "features", "task_weights")),
    "a name or a table of names by label": (str | Mapping, ("loss",)),
    "a list": (list | tuple, ("joins", "callbacks")),
}


@dataclass(eq=False, repr=False)
class Settings:
    """None means that the value is chosen from the data. docs/training.md describes each setting."""

    model: str | zoo.Architecture = "default"
    options: Mapping[str, Any] | None = None
    # The columns
    label: str | Sequence[str] | None = None
    positive: Any = None
    group: str | None = None
    weight: str | None = None
    time: str | None = None
    drop: str | Sequence[str] = ()
    categorical: str | Sequence[str] = ()
    features: Mapping[str, Any] | None = None
    joins: Sequence[Join | Mapping[str, Any]] = ()
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    # The objective
    loss: str | Mapping[str, str] | None = None
    task_weights: Mapping[str, float] | None = None
    negative_rate: float = 1.0
    # The course of training
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float = zoo.Recipe.learning_rate
    weight_decay: float = zoo.Recipe.weight_decay
    embedding_rate: float = zoo.Recipe.embedding_rate
    embedding_decay: float = zoo.Recipe.embedding_decay
    id_dropout: float = zoo.Recipe.id_dropout
    schedule: str = "constant"
    averaging: float | None = None
    valid_share: float = 0.1
    monitor: str | None = None
    patience: int | None = None
    seed: int = 0
    init_from: PathLike | None = None
    freeze: str | Sequence[str] = ()
    # Where and how it runs
    device: str = "cpu"
    precision: str = "float32"
    checkpoint: PathLike | None = None
    checkpoint_seconds: float = 60
    resume: bool = False
    tensorboard: PathLike | None = None
    callbacks: Sequence[Callback] = ()
    verbose: bool = False

    def check(self) -> None:
        """Refuse a value of the wrong kind, before any data is read."""
        defaults = {field.name: field.default for field in fields(Settings)}
        given = {
            name: getattr(self, name)
            for name, default in defaults.items()
            if getattr(self, name) is not default
        }
        for name, value in given.items():
            if name in _LEAST:
                whole_number(name, value, _LEAST[name])
            elif name in _BELOW and not (_is_number(value) and 0 <= value < _BELOW[name]):
                most = "" if _BELOW[name] == math.inf else ", and less than 1"
                raise ModelError(f"{name} is {value!r}. Use a number of 0 or more{most}.")
            elif name in _CHOICES and value not in _CHOICES[name]:
                raise ModelError(f"{name} is {value!r}. Use one of: {', '.join(_CHOICES[name])}.")
            elif name in ("label", "drop", "categorical", "freeze"):
                names_in(name, value)
        for wanted, (kind, names) in _TYPES.items():
            for name in names:
                if name in given and not isinstance(given[name], kind):
                    raise ArgumentError(f"{name} is {given[name]!r}. Give {wanted}.")
        if not (_is_number(self.negative_rate) and 0 < self.negative_rate <= 1):
            raise ModelError(f"negative_rate is {self.negative_rate!r}. Use more than 0, and at most 1.")
        for task, weight in (self.task_weights or {}).items():
            if not (_is_number(weight) and 0 <= weight < math.inf):
                raise ModelError(f"The weight of the task {task!r} is {weight!r}. Use a number of 0 or more.")
        for loss in self.loss.values() if isinstance(self.loss, Mapping) else filter(None, [self.loss]):
            check_loss(loss)
        if not all(isinstance(callback, Callback) for callback in self.callbacks):
            raise ArgumentError(f"callbacks is {self.callbacks!r}. Give a list of training.Callback objects.")
        zoo.find(self.model, None if self.init_from else self.options)

    def joined_tables(self) -> list[Join]:
        """Each of `joins` as a `Join`."""
        for join in self.joins:
            if not isinstance(join, Join) and not (
                isinstance(join, Mapping) and set(join) == {"table", "on"}
            ):
                raise ArgumentError(f"joins holds {join!r}. Give each join its `table` and the key `on`.")
        return [join if isinstance(join, Join) else Join(**join) for join in self.joins]


NAMES = tuple(field.name for field in fields(Settings))


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if name not in NAMES:
            if any(name in list(signature(model).parameters)[3:] for model in zoo.MODELS.values()):
                raise ArgumentError(
                    f"{name!r} is an option of a model, not a setting. Put it under `options`."
                )
            advice = did_you_mean(name, NAMES) or f" The settings are: {', '.join(NAMES)}."
            raise ArgumentError(f"There is no setting {name!r}.{advice}")


def names_in(setting: str, value: Any) -> list[str]:
    """One name or several, as a list. A whole number names a data frame's column too."""
    value = value.tolist() if hasattr(value, "tolist") else value  # such as a data frame's `columns`
    names = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(name, str | Integral) for name in names):
        raise ArgumentError(f"{setting} is {value!r}. Give a name or a list of names.")
    return [str(name) for name in names]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
