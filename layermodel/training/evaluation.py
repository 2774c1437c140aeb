"""Runs the eval net over all rows, and only then computes metrics, so that none depends on the batches."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel.core import Net
from layermodel.errors import DataError
from layermodel.graph import Array
from layermodel.model import LayerModelHelper
from layermodel.training import measures
from layermodel.training.bound_net import BoundNet
from layermodel.training.measures import Metrics
from layermodel.training.metrics import Metric
from layermodel.training.rows import Rows

MetricsFunction = Callable[[Mapping[str, Array]], Mapping[str, float]]
BATCH_SIZE = 1024

# For each loss layer, its metrics and the fields of its input that they take.
_OF_LOSS_LAYERS: dict[str, tuple[Callable[..., Metrics], tuple[str, ...]]] = {
    "BatchLRLoss": (measures.binary, ("label", "logit", "weight")),
    "BatchMSELoss": (measures.regression, ("label", "prediction", "weight")),
    "BatchHuberLoss": (measures.regression, ("label", "prediction", "weight")),
    "BatchSoftmaxLoss": (measures.multiclass, ("label", "prediction", "weight")),
    "PairwiseLoss": (measures.ranking, ("label", "score", "weight", "group")),
    "LambdaRankLoss": (measures.ranking, ("label", "score", "weight", "group")),
    "ListwiseSoftmaxLoss": (measures.ranking, ("label", "score", "weight", "group")),
}


@dataclass(frozen=True)
class _Measure:
    layer: str
    compute: Callable[..., Metrics]
    blobs: list[str | None]


def _loss_layers(model: LayerModelHelper) -> list[Any]:
    return [layer for layer in model.layers if layer.get_type() in _OF_LOSS_LAYERS]


def group_blob(model: LayerModelHelper) -> str | None:
    """The blob that says which rows the model's ranking loss compares, if it has one."""
    groups = [layer.input_record.group for layer in _loss_layers(model) if "group" in layer.input_record]
    return str(groups[0]()) if groups else None


class Evaluation:
    """What there is to measure in an eval net: its loss, its loss layers' metrics and its scalar fields."""

    def __init__(self, model: LayerModelHelper, net: Net, extra: MetricsFunction | None) -> None:
        self.net, self._extra = net, extra
        losses = dict.fromkeys(map(str, model.loss.field_blobs())) if model.has_loss() else {}
        self._losses = [name for name in losses if net.BlobIsDefined(name)]
        self._measures = []
        for layer in _loss_layers(model):
            compute, fields = _OF_LOSS_LAYERS[layer.get_type()]
            record = layer.input_record
            blobs = [str(record[name]()) if name in record else None for name in fields]
            one_label = record.label.dtype.shape in ((), (1,))
            if one_label and all(net.BlobIsDefined(blob) for blob in layer.output_schema.field_blobs()):
                self._measures.append(_Measure(layer.name, compute, blobs))
        self._scalars = _blobs_by_name(net, model.metrics_schema)
        records = model.metrics_schema, net.output_record(), model.trainer_extra_schema
        self._columns = _blobs_by_name(net, *records) if extra else {}
        measured = (blob for measure in self._measures for blob in measure.blobs if blob)
        self._collected = list(dict.fromkeys([*measured, *self._columns.values()]))
        given = set(map(str, net.input_record().field_blobs()))
        self.keep = [x for x in (*self._losses, *self._scalars.values(), *self._collected) if x not in given]

    def run(self, bound: BoundNet, rows: Rows, state: MutableMapping[str, Array], batch_size: int) -> Metrics:
        if not len(rows):
            raise DataError("There are no rows to evaluate.")
        bound.bind(state)
        parts: dict[str, list[Array]] = {blob: [] for blob in self._collected}
        totals = dict.fromkeys(["loss"] * bool(self._losses) + list(self._scalars), 0.0)
        count = 0
        for size, batch in rows.batches(batch_size):
            results = {**dict(zip(rows.fields, batch)), **bound(batch)}
            count += size
            for blob, collected in parts.items():
                collected.append(np.array(results[blob], ndmin=1))
            for blob in self._losses:
                totals["loss"] += size * results[blob].sum(dtype=np.float64)
            for name, blob in self._scalars.items():
                if name in totals and _is_one_number(results[blob], size):
                    totals[name] += size * results[blob].item()
                else:
                    totals.pop(name, None)
        bound.sync()
        columns = {blob: np.concatenate(collected) for blob, collected in parts.items()}
        found = {
            name: Metric(total / count, "mean of batches, by their rows") for name, total in totals.items()
        }
        for measure in self._measures:
            prefix = f"{measure.layer}/" if len(self._measures) > 1 else ""
            values = measure.compute(*(blob and columns[blob] for blob in measure.blobs))
            found |= {prefix + name: value for name, value in values.items()}
        own = (
            self._extra({name: columns[blob] for name, blob in self._columns.items()}) if self._extra else {}
        )
        return found | {name: Metric(value, getattr(value, "note", "")) for name, value in own.items()}


def _is_one_number(array: Array, rows: int) -> bool:
    return bool(array.dtype.kind in "fiu" and array.size == 1 and (rows > 1 or not array.ndim))


def _blobs_by_name(net: Net, *records: Any) -> dict[str, str]:
    pairs: Sequence[tuple[str, Any]] = [
        pair
        for record in records
        if record is not None
        for pair in zip(record.field_names(), record.field_blobs())
    ]
    return {name: str(blob) for name, blob in pairs if net.BlobIsDefined(blob)}
