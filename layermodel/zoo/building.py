"""Puts features, an architecture and tasks together into a model."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from layermodel.data import Features
from layermodel.errors import ArgumentError, ModelError, did_you_mean
from layermodel.graph import Array
from layermodel.model import LayerModelHelper, Tags
from layermodel.schema import Scalar, Struct
from layermodel.zoo.histories import din, sasrec
from layermodel.zoo.inputs import Inputs, join, total
from layermodel.zoo.recipe import Recipe
from layermodel.zoo.retrieval import Towers, two_tower
from layermodel.zoo.tabular import dcn, deepfm, default, dlrm, final_mlp, fm, listwise, mmoe, wide_deep
from layermodel.zoo.tasks import GROUP_LOSSES, Task

Architecture = Callable[..., Scalar | Sequence[Scalar] | Towers]
MODELS: dict[str, Architecture] = {
    function.__name__: function
    for function in (
        default,
        wide_deep,
        fm,
        deepfm,
        dlrm,
        dcn,
        final_mlp,
        din,
        sasrec,
        mmoe,
        two_tower,
        listwise,
    )
}


class Built(NamedTuple):
    """A model, and the record where its preprocessing ends, which `Trainer` takes as `encoded`."""

    model: LayerModelHelper
    encoded: Struct


def find(architecture: str | Architecture, options: Mapping[str, Any] | None = None) -> Architecture:
    """The function of that name, once the options are known to fit it."""
    function = (
        MODELS.get(architecture.lower().replace("-", "_")) if isinstance(architecture, str) else architecture
    )
    if not callable(function):
        advice = did_you_mean(str(architecture), MODELS) or f" Use one of: {', '.join(MODELS)}."
        raise ModelError(f"There is no model {architecture!r}.{advice}")
    defaults = {p.name: p.default for p in list(inspect.signature(function).parameters.values())[3:]}
    for name, value in (options or {}).items():
        if name not in defaults:
            advice = did_you_mean(name, defaults) or f" It takes: {', '.join(defaults) or 'none'}."
            raise ArgumentError(f"The model {name_of(function)} has no option {name!r}.{advice}")
        if function in MODELS.values() and (wanted := _misfit(value, defaults[name])):
            raise ArgumentError(f"The option {name} of {name_of(function)} is {value!r}. Give {wanted}.")
    return function


def name_of(function: Architecture) -> str:
    """The name under which a model of this architecture is saved."""
    return getattr(function, "__name__", "custom")


def _misfit(value: Any, default: Any) -> str | None:
    if isinstance(default, tuple):
        return None if isinstance(value, list | tuple) else "a list"
    if isinstance(default, int):
        least = min(default, 1)
        fits = isinstance(value, Integral) and int(value) >= least
        return None if fits else f"a whole number of {least} or more"
    return None if isinstance(value, Real) else "a number"


def build(
    architecture: str | Architecture,
    features: Features,
    counts: Array,
    rows: int,
    tasks: Sequence[Task],
    options: Mapping[str, Any] | None = None,
    recipe: Recipe | None = None,
) -> Built:
    """A model whose outputs are `score` and `logit`: [batch], or [batch, columns] if there are several.

    `counts` are the uses of each table row in the `rows` training rows. There is one task per label.
    """
    function, recipe, spec = find(architecture, options), recipe or Recipe(), features.spec
    types = {"labels": (np.float32, (len(spec.labels),)), "weight": np.float32, "group": np.int64}
    targets = Struct(*[(name, Scalar(dtype)) for name, dtype in types.items() if getattr(spec, name)])
    model, encoded = features.new_model(name_of(function), targets)
    model.default_optimizer = recipe.dense_optimizer()
    inputs, widths = Inputs(model, features, encoded, counts, rows, recipe), [task.width for task in tasks]
    result: Any = function(model, inputs, widths, **(options or {}))
    towers, vectors = result if isinstance(result, Towers) else None, Struct()
    if towers:
        vectors = Struct(("user_vector", towers.user), ("item_vector", towers.item))
        result = model.ExpandDims(model.DotProduct([towers.user, towers.item], 1), 1, dims=[1])
    members = list(result) if isinstance(result, Iterable) and not isinstance(result, Scalar) else [result]
    if not members or not all(isinstance(z, Scalar) for z in members):
        raise ModelError(f"{model.name} returns {result!r:.60}. Return a layer's output, or a list of them.")
    if wrong := [list(z.dtype.shape) for z in members if z.dtype.shape != (sum(widths),)]:
        raise ModelError(
            f"{model.name} gives rows of the shape {wrong[0]}, but the tasks need [{sum(widths)}]."
        )
    by_task = list(zip(*(_parts(model, z, widths) for z in members)))
    with Tags(Tags.TRAIN_ONLY):
        model.loss = _loss(model, inputs, tasks, by_task, towers)
    with Tags(Tags.EXCLUDE_FROM_TRAIN):
        pairs = [task.add_outputs(model, of_task) for task, of_task in zip(tasks, by_task)]
        joined = [(name, join(model, *parts)) for name, parts in zip(("score", "logit"), zip(*pairs))]
        shape = [0] if sum(widths) == 1 else [0, sum(widths)]
        outputs = [(name, model.Reshape(x, 1, shape=shape, name=name)) for name, x in joined]
        model.output_schema = Struct(*outputs) + vectors
    return Built(model, encoded)


def _parts(model: LayerModelHelper, x: Scalar, widths: Sequence[int]) -> list[Scalar]:
    return [x] if len(widths) == 1 else list(model.Split(x, split=list(widths)))


def _loss(
    model: LayerModelHelper,
    inputs: Inputs,
    tasks: Sequence[Task],
    by_task: Sequence[Sequence[Scalar]],
    towers: Towers | None,
) -> Any:
    """Reported as a mean, and differentiated as the sum over rows and members, as the recipe expects."""
    targets = model.trainer_extra_schema.get("targets", Struct())
    others = Struct(*[(name, targets[name]) for name in ("weight", "group") if name in targets])
    labels = _parts(model, targets.labels, [1] * len(tasks)) if "labels" in targets else []
    terms = []
    for i, (task, members) in enumerate(zip(tasks, by_task)):
        if task.loss in GROUP_LOSSES and "group" not in others:
            raise ModelError(f"The loss {task.loss!r} compares rows within a group. Name the group's column.")
        if task.loss == "in_batch":
            losses = [
                _in_batch_loss(model, inputs, towers, [*labels, *others[["weight"] * ("weight" in others)]])
            ]
        else:
            target = task.target(model, labels[i])
            losses = [task.add_loss(model, z, target, others) for z in members]
        terms.append(model.Scale(total(model, *losses), 1, scale=task.weight / len(members)))
    return model.ScaleGradientByRows(
        [total(model, *terms), members[0]], 1, factor=float(len(members)), name="loss"
    )


def _in_batch_loss(
    model: LayerModelHelper, inputs: Inputs, towers: Towers | None, weights: list[Scalar]
) -> Any:
    if towers is None:
        raise ModelError(f"The loss 'in_batch' needs two towers, which {model.name} lacks. Use two_tower.")
    model.add_metric_field("ids", inputs.encoded.ids)  # tells validation which user met which item
    column = inputs.features.id_names.index(towers.item_id)
    ids = model.Slice(inputs.encoded.ids, 1, starts=[0, column], ends=[-1, column + 1])
    uses = np.maximum(inputs.counts, 1)
    uses[inputs.features.row_range(towers.item_id).start] = (
        1  # it stands for rare items, not for one popular one
    )
    shares = inputs.per_row("item_shares", uses / inputs.rows)
    record = Struct(
        ("query", towers.user),
        ("item", towers.item),
        ("item_id", ids),
        ("sampling_prob", model.Gather([Scalar(np.float32, shares), ids], 1)),
    )
    if weights:
        factors = [model.Reshape(x, 1, shape=[0]) for x in weights]
        record += Struct(("weight", factors[0] if len(factors) == 1 else model.Mul(factors, 1)))
    return model.InBatchSoftmaxLoss(record)
