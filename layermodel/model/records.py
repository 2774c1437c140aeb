"""What a model declares as its results: outputs, losses, metrics and predictions."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from layermodel.core import BlobReference
from layermodel.core.blobs import Blob, auto_names
from layermodel.errors import ArgumentError, ModelError
from layermodel.schema import Field, Scalar, Struct


class ModelResults:
    """The part of `LayerModelHelper` that holds its result records."""

    def __init__(self) -> None:
        self._results: dict[str, Field] = {}
        self._penalties: list[BlobReference] = []  # the regularizers' terms in the latest train net
        self._metrics = Struct()
        self._predictions: list[tuple[Any, float]] = []
        self.ad_hoc_plot_blobs: list[Blob] = []

    @property
    def output_schema(self) -> Any:
        """What the predict net returns. The train and eval nets return the metrics too."""
        return self._result("output_schema")

    @output_schema.setter
    def output_schema(self, record: Any) -> None:
        self._set_result("output_schema", record)

    def clear_output_schema(self) -> None:
        """Forget the outputs, so that they can be set again."""
        self._results.pop("output_schema", None)

    def add_output_schema(self, name: str, value: Field) -> None:
        """Add a field to the outputs."""
        outputs = as_struct(self._results.get("output_schema", Struct()), "output")
        self._results["output_schema"] = _with_field(
            outputs, name, _scalar_or_struct(value, "output"), "output"
        )

    @property
    def preproc_output_schema(self) -> Any:
        """A record that Caffe2 programs set once and read back. It does not affect the nets."""
        return self._result("preproc_output_schema")

    @preproc_output_schema.setter
    def preproc_output_schema(self, record: Any) -> None:
        self._set_result("preproc_output_schema", record)

    @property
    def loss(self) -> Any:
        """Training minimises the sum of all its elements. The train net adds the regularizers' terms."""
        if not self._penalties:
            return self._result("loss")
        terms = Struct(*[(str(blob), Scalar(np.float32, blob)) for blob in self._penalties])
        return as_struct(self._results.get("loss", Struct()), "unnamed") + terms

    @loss.setter
    def loss(self, record: Any) -> None:
        self._set_result("loss", record)

    def has_loss(self) -> bool:
        """Whether a loss is set, or the latest train net has a regularizer's term."""
        return "loss" in self._results or bool(self._penalties)

    def add_loss(self, loss: Field, name: str = "unnamed") -> None:
        """Add a term to the loss. A name that is taken gets a suffix."""
        losses = as_struct(self._results.get("loss", Struct()), "unnamed")
        free = next(candidate for candidate in auto_names(name) if candidate not in losses)
        self._results["loss"] = _with_field(losses, free, _scalar_or_struct(loss, "loss"), "loss")

    @property
    def metrics_schema(self) -> Struct:
        """Extra outputs of the train and eval nets."""
        return self._metrics

    def add_metric_field(self, name: str, value: Any) -> None:
        """Add a field to what the train and eval nets return."""
        self._metrics = _with_field(self._metrics, name, value, "metric")

    def filter_metrics_schema(self, white_set: Collection[str]) -> None:
        """Keep only the named metrics."""
        self._metrics = Struct(*[child for child in self._metrics.get_children() if child[0] in white_set])

    def add_ad_hoc_plot_blob(self, blob: Blob, dtype: DTypeLike | None = None) -> None:
        """Add a blob to the metrics, under its own name."""
        self.add_metric_field(str(blob), Scalar(dtype or (np.float64, (1,)), BlobReference(blob)))
        self.ad_hoc_plot_blobs.append(blob)

    @property
    def prediction(self) -> list[tuple[Any, float]]:
        """The pairs of record and weight that were added. They do not affect the nets."""
        if not self._predictions:
            raise ModelError("The model has no prediction yet. Call model.add_prediction(record).")
        return self._predictions

    def add_prediction(self, prediction: Any, weight: float = 1.0) -> None:
        """Append a record and its weight to `prediction`."""
        if prediction is None:
            raise ArgumentError("A prediction is a record, not None.")
        self._predictions.append((prediction, weight))

    def _result(self, name: str) -> Field:
        if name not in self._results:
            raise ModelError(f"The model has no {name} yet. Assign a record to model.{name}.")
        return self._results[name]

    def _set_result(self, name: str, record: Any) -> None:
        if name in self._results:
            advice = {
                "loss": " Add a term with add_loss.",
                "output_schema": " Add to it with add_output_schema.",
            }
            raise ModelError(f"model.{name} is set already.{advice.get(name, '')}")
        if not isinstance(record, Field):
            raise ArgumentError(f"model.{name} is a record, such as a layer's output, not {record!r}.")
        self._results[name] = record


def as_struct(record: Field, name: str) -> Struct:
    """The record, or a Struct that holds it under `name`."""
    return record if isinstance(record, Struct) else Struct((name, record))


def _scalar_or_struct(record: Any, kind: str) -> Field:
    if not isinstance(record, Scalar | Struct):
        raise ArgumentError(f"Each {kind} is a Scalar or a Struct, not {record!r}. Wrap a List in a Struct.")
    return record


def _with_field(record: Struct, name: str, value: Any, kind: str) -> Struct:
    if name in record:
        raise ModelError(f"The model already has the {kind} {name!r}. Choose another name.")
    return record + Struct((name, value))
