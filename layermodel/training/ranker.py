"""`Ranker`: raw rows in, a trained model out, in the manner of scikit-learn."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from layermodel import zoo
from layermodel.data import DataSpec, Source, open_source
from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.serving import Predictor, SavedModel
from layermodel.serving.storage import PathLike
from layermodel.training import fitting, inheriting, scoring
from layermodel.training.arguments import Targets, column_name, label_names, unpacked, with_targets
from layermodel.training.job import current_job
from layermodel.training.measures import Metrics
from layermodel.training.metrics import shortfall
from layermodel.training.progress import Progress, metrics_from_json
from layermodel.training.retrieval import Retrieved, top_items
from layermodel.training.settings import NAMES, Settings, check_names, names_in

_NOT_FITTED = "The Ranker has not been trained. Call fit, or Ranker.load."


class Ranker(Settings):
    """A model of the zoo with its preprocessing, trained with early stopping.

    Rows are a path, glob or list of them, a pandas, Polars or Arrow table, a list of dicts or a 2D array.
    The keywords are the fields of `Settings`; `set_params` also takes `options__dim` and the like. Fitting
    sets `predictor_`, `metrics_` (of the validation rows) and `progress_`.
    """

    metrics_: Metrics
    progress_: Progress
    _model: SavedModel
    _fitted: fitting.Fitted | None  # what the report is made from
    _predictor: Predictor | None

    def __init__(self, /, model: str | zoo.Architecture = "default", **settings: Any) -> None:
        check_names(list(settings))
        super().__init__(model, **settings)

    def fit(
        self, X: Any, y: Any = None, group: Any = None, sample_weight: Any = None, eval_set: Any = None
    ) -> Self:
        """Train. `y`, `group` and `sample_weight` are one value per row, or name a column of `X`.

        `eval_set` is rows with the same columns, or a tuple `(X, y[, group[, sample_weight]])`. Without it,
        a part of `X` is set aside.
        """
        if self.__sklearn_is_fitted__():
            inheriting.require_function(self.model, self._model, "Ranker.load(folder, model={})")
        self.check()
        settings: Settings = copy.copy(self)
        targets = Targets(y, group, sample_weight)
        vars(settings).update({name: x.item() for name, x in vars(self).items() if isinstance(x, np.generic)})
        source = open_source(X, joins=self.joined_tables(), **self._dialect)
        earlier = None if self.init_from is None else SavedModel.load(self.init_from)
        if earlier:
            scoring.described(earlier)
            settings.joins = [*self.joins, *(more := inheriting.joins_for(source, earlier))]
            source = open_source(source, joins=more)
        settings.label = label_names(source, y, names_in("label", self.label))
        settings.group = column_name(source, group, "group") or self.group
        settings.weight = column_name(source, sample_weight, "weight") or self.weight
        if earlier:
            settings = inheriting.continuing(settings, earlier, source)
        names = names_in("label", settings.label), settings.group, settings.weight
        valid = None
        if eval_set is not None:
            rows, given = unpacked(eval_set)
            shape = DataSpec((), columns=source.own_columns)
            valid = open_source(rows, joins=settings.joined_tables(), trained=shape, **self._dialect)
            valid = with_targets(valid, given, *names)
        fitted = fitting.fit(settings, with_targets(source, targets, *names), valid, earlier)
        self._use(fitted.model)
        self._fitted = fitted
        self.progress_ = fitted.progress
        return self

    def predict(self, X: Any) -> Array:
        """Each row's probability, value or ranking score; [rows, columns] if there are several."""
        return scoring.predict(self.predictor_, self._open(X), "score")

    def predict_proba(self, X: Any) -> Array:
        """[rows, classes], in the order of `classes_`."""
        order, scores = np.argsort(self._classes()), self.predict(X)
        return (np.stack([1 - scores, scores], 1) if scores.ndim == 1 else scores)[:, order]

    def evaluate(self, X: Any, y: Any = None, group: Any = None, sample_weight: Any = None) -> Metrics:
        """The metrics on labelled rows."""
        spec, _ = scoring.described(self.predictor_.model)
        names = [label.column for label in spec.labels], spec.group, spec.weight
        return scoring.assess(
            self.predictor_, with_targets(self._open(X), Targets(y, group, sample_weight), *names)
        ).metrics

    def score(self, X: Any, y: Any = None, group: Any = None, sample_weight: Any = None) -> float:
        """The AUC or NDCG@10 where there is one, else the first metric, negated if it is a loss."""
        found = self.evaluate(X, y, group, sample_weight)
        name = next((name for name in ("auc", "ndcg@10") if name in found), next(iter(found)))
        return -shortfall(name, found[name])

    def retrieve(
        self, users: Any, items: Any, k: int = 10, exclude: Sequence[Iterable[int]] | None = None
    ) -> Retrieved:
        """A two-tower model's k best rows of `items` for each user, bar the positions in `exclude`."""
        return top_items(self.predictor_, self._open(users), self._open(items), k, exclude)

    def save(self, folder: PathLike) -> None:
        """Write the model and, for one that was trained here, `report.html`."""
        current_job(self.device).once(lambda: self._write(folder))

    def _write(self, folder: PathLike) -> None:
        model, attachments = self.predictor_.model, {}
        if self._fitted is not None:
            from layermodel.training.report import render

            attachments["report.html"] = render(self._fitted, self.predictor_)
        model.save(folder, attachments=attachments)

    @classmethod
    def load(cls, folder: PathLike, **settings: Any) -> Self:
        """Open a saved model. Give `joins` again unless the rows to score hold the joined columns.

        To train it anew, give a function of your own again, as `model`.
        """
        model = SavedModel.load(folder)
        ranker = cls(**inheriting.stored_settings(model) | settings)
        ranker._use(model)
        return ranker

    @property
    def predictor_(self) -> Predictor:
        """The trained model as a `Predictor`."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(_NOT_FITTED)
        if self._predictor is None:
            self._predictor = Predictor.from_model(self._model, self.precision)
        return self._predictor

    @property
    def classes_(self) -> Array:
        """The label's values, sorted; as numbers if all are."""
        return np.sort(self._classes())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Every setting, by name."""
        return {name: getattr(self, name) for name in NAMES}

    def set_params(self, **settings: Any) -> Self:
        """Change settings. `options__dim` changes one of the model's options."""
        nested = {
            key.removeprefix("options__"): settings.pop(key) for key in list(settings) if "options__" in key
        }
        check_names(list(settings))
        vars(self).update(settings)
        if nested:
            self.options = {**(self.options or {}), **nested}
        return self

    if not TYPE_CHECKING:  # or type checkers would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name == "progress_" and self.__sklearn_is_fitted__():
                raise NotFittedError(
                    "A loaded Ranker has no progress_. Its learning curves are in its report."
                )
            if name in ("metrics_", "progress_"):
                raise NotFittedError(_NOT_FITTED)
            return super().__getattribute__(name)

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        inputs = InputTags(allow_nan=True, string=True, categorical=True)
        if self.loss in (None, "binary", "multiclass"):
            return Tags("classifier", TargetTags(False), classifier_tags=ClassifierTags(), input_tags=inputs)
        return Tags("regressor", TargetTags(False), regressor_tags=RegressorTags(), input_tags=inputs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predictor": None, "_fitted": None}

    def __repr__(self) -> str:
        values = [(field.name, getattr(self, field.name), field.default) for field in fields(Settings)]
        changed = [f"{name}={x!r:.80}" for name, x, default in values if repr(x) != repr(default)]
        return f"Ranker({', '.join(changed)})"

    @property
    def _dialect(self) -> dict[str, Any]:
        return {"header": self.header, "separator": self.separator, "decimal": self.decimal}

    def _classes(self) -> Array:
        spec, tasks = scoring.described(self.predictor_.model)
        if [task.loss for task in tasks] not in (["binary"], ["multiclass"]):
            raise NotFittedError("Only a model with one binary or multi-class label has classes.")
        texts = spec.labels[0].classes
        classes = np.array(tasks[0].classes or (texts[0], texts[-1]))
        return classes.astype(np.int64) if all(c.removeprefix("-").isdecimal() for c in classes) else classes

    def _use(self, model: SavedModel) -> None:
        self._model, self._fitted = model, None
        self._predictor = None
        self.metrics_ = metrics_from_json(model.metadata["metrics"])

    def _open(self, rows: Any) -> Source:
        return scoring.open_for(self.predictor_.model, rows, self.joined_tables(), **self._dialect)


class NotFittedError(ModelError, AttributeError):
    """An attribute that only a trained model has is missing, as `hasattr` expects to hear."""
