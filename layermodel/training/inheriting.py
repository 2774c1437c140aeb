"""The settings that a saved model passes on to its next training."""

import copy
from typing import Any

from layermodel import zoo
from layermodel.data import Join, Source
from layermodel.data.names import folded
from layermodel.errors import ModelError
from layermodel.serving import SavedModel
from layermodel.training import scoring
from layermodel.training.settings import Settings, names_in


def stored_settings(model: SavedModel) -> dict[str, Any]:
    """What the model's columns meant, and its architecture."""
    spec, tasks = scoring.described(model)
    labels = [label.column for label in spec.labels]
    used = {*spec.by_name, *labels, spec.group, spec.weight, spec.time}
    positive = {
        label.column: list(label.classes[-label.positives :])
        for label in spec.labels
        if label.kind == "binary"
    }
    losses = {label: task.loss for label, task in zip(labels, tasks)}
    return {
        "model": model.metadata["model"],
        "options": model.metadata["options"],
        "label": labels,
        "positive": (positive if len(labels) > 1 else next(iter(positive.values()), None)) or None,
        "loss": losses if len(labels) > 1 else tasks[0].loss,
        "group": spec.group,
        "weight": spec.weight,
        "time": spec.time,
        "drop": [name for name in (*spec.columns, *model.metadata.get("unused", ())) if name not in used],
    }


def require_function(name: Any, model: SavedModel, call: str) -> None:
    """Refuse the bare name of the function that built the model. `call` shows how to pass it."""
    if name == model.metadata["model"] and name not in zoo.MODELS:
        raise ModelError(
            f"The earlier model was built by the function {name!r}, and a saved model holds no code. "
            f"Pass that function again: {call.format(name)}."
        )


def joins_for(source: Source, earlier: SavedModel) -> list[Join]:
    """The files that the earlier model was joined with, where the rows lack their columns."""
    present = set(map(folded, source.columns))
    files = earlier.metadata.get("join_files", ())
    return [
        Join(file, key)
        for (key, columns), file in zip(earlier.metadata["joins"], files)
        if file and not present.issuperset(map(folded, columns))
    ]


def continuing(settings: Settings, earlier: SavedModel, source: Source) -> Settings:
    """The settings, with those that they leave open taken from the earlier model."""
    scoring.require_joined(earlier, source)
    stored, result = stored_settings(earlier), copy.copy(settings)
    present = set(map(folded, source.columns))
    result.model = stored["model"] if settings.model == "default" else settings.model
    require_function(result.model, earlier, "Ranker({}, init_from=...)")
    if zoo.name_of(zoo.find(result.model)) == stored["model"]:
        result.options = stored["options"] | dict(settings.options or {})
    result.label = settings.label or stored["label"]
    if list(map(folded, names_in("label", result.label))) == list(map(folded, stored["label"])):
        result.loss = settings.loss or stored["loss"]
        result.positive = stored["positive"] if settings.positive is None else settings.positive
    for role in "group", "weight", "time":
        if getattr(settings, role) is None and stored[role] and folded(stored[role]) in present:
            setattr(result, role, stored[role])
    named = [*names_in("categorical", settings.categorical), *map(str, settings.features or ())]
    droppable = present - set(map(folded, named))
    result.drop = [*names_in("drop", settings.drop), *(x for x in stored["drop"] if folded(x) in droppable)]
    return result
