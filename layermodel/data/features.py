"""Fitted features, and the layers that apply them to a model's raw inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layermodel import schema
from layermodel.core import BlobReference, NameScope, Net, NetDef
from layermodel.core.wire import arguments_of
from layermodel.data.names import field_name
from layermodel.data.rows import value_converter
from layermodel.data.specs import DTYPES, LIST_KINDS, DataSpec, FeatureSpec
from layermodel.graph import Array
from layermodel.model import LayerModelHelper, Tags
from layermodel.ops.primitives.strings import Vocabulary
from layermodel.schema import Field, List, Map, Scalar, Struct


class Features:
    """The specs with their vocabularies and statistics. All ids index one space of `rows` rows.

    `vocabularies` are by table, and `samples` hold training values of each number column.
    """

    def __init__(
        self, spec: DataSpec, vocabularies: Mapping[str, Vocabulary], samples: Mapping[str, Array]
    ) -> None:
        self.spec, self.vocabularies = spec, vocabularies
        self.rows = sum(map(len, spec.row_ranges.values()))
        self.number_names = [feature.name for feature in spec.of_kind("number")]
        self.id_names = [feature.name for feature in spec.of_kind("category", "bucketed", "cross")]
        self.list_names = [feature.name for feature in spec.of_kind(*LIST_KINDS)]
        self.vector_names = [feature.name for feature in spec.of_kind("vector")]
        self._means, self._deviations, self._scaled = [], [], {}
        for name in self.number_names:
            x = np.sort(samples[name][~np.isnan(samples[name])]).astype(np.float64)
            x = np.sign(x) * np.log1p(np.abs(x)) if spec[name].log else x
            x = x if len(x) else np.zeros(1)
            self._means.append(x.mean())
            self._deviations.append(x.std() if x[0] < x[-1] else 0.0)
            self._scaled[name] = ((x - x.mean()) / (self._deviations[-1] or np.inf)).astype(np.float32)

    def row_range(self, name: str) -> range:
        """The rows of a feature's table. The first is its unknown row."""
        return self.spec.row_ranges[self.spec[name].table_name]

    def distinct(self, name: str) -> int:
        """How many different values a number had in the sample, or how many a table tells apart."""
        if name in self._scaled:
            return 1 + int(np.count_nonzero(np.diff(self._scaled[name])))
        return self.spec[name].rows - 1

    def quantiles(self, pieces: int) -> Array:
        """float32 [numbers, pieces + 1], in standardised units. A column with few values repeats its last."""
        edges = np.zeros((len(self._scaled), pieces + 1), np.float32)
        for row, x in zip(edges, self._scaled.values()):
            found = np.unique(x[np.linspace(0, len(x) - 1, pieces + 1).round().astype(int)])
            row[:] = np.pad(found, (0, pieces + 1 - len(found)), "edge")
        return edges

    def piecewise_code(self, model: LayerModelHelper, numbers: Scalar, pieces: int = 16) -> Any:
        """`encoded.numbers` as float32 [numbers, pieces]: a code over quantiles, with a mean of 0."""
        edges = self.quantiles(pieces)
        centres = np.zeros((len(edges), pieces))
        for row, points, x in zip(centres, edges, self._scaled.values()):
            some = x[:: max(len(x) // 4096, 1), None]
            row[:] = np.clip(
                (some - points[:-1]) / np.where(np.diff(points), np.diff(points), np.inf), 0, 1
            ).mean(0)
        return model.PiecewiseLinear(numbers, edges, centres, name="features/piecewise")

    def new_model(
        self, name: str, targets: Struct | None = None, *, train_only_inputs: bool = False
    ) -> tuple[LayerModelHelper, Any]:
        """A model whose inputs are the raw columns, and the record of its encoded features.

        `targets` becomes `model.trainer_extra_schema.targets`. Train-only features take their serving
        value, unless `train_only_inputs` makes them inputs too.
        """
        given = [f for f in self.spec.features if f.leaves and (train_only_inputs or f.serving_value is None)]
        inputs = Struct(*((field_name(feature.name), _raw_field(feature)) for feature in given))
        model = LayerModelHelper(name, inputs, Struct(), keep_blobs=True)
        if targets is not None and targets.all_scalars():
            model.add_trainer_extra_schema(Struct(("targets", targets)))
        raw = dict(zip((feature.name for feature in given), model.input_feature_schema))
        with Tags(Tags.PREPROCESSING), NameScope("features"):
            any_column = model.input_feature_schema.all_scalars()[0]
            for feature in self.spec.features:
                if feature.leaves and feature.name not in raw:
                    value = value_converter(feature)(feature.serving_value)
                    raw[feature.name] = model.FixedValue(any_column, value, DTYPES[feature.dtype])
            return model, self._encode(model, raw)

    def tensors(self) -> dict[str, Array]:
        """The frozen parameters of the feature layers, by blob name."""
        return frozen_tensors(self.new_model("features")[0])

    def _encode(self, model: LayerModelHelper, raw: Mapping[str, Any]) -> Struct:
        # Lookups and hashes come first and together, since each switch to native code and back has a cost.
        parts, owners = self._single_ids(model, raw)
        lists = {name: self._list_ids(model, self.spec[name], raw[name]) for name in self.list_names}
        fields: list[tuple[str, Any]] = []
        if self.number_names:
            columns = schema.Tuple(*(raw[name] for name in self.number_names))
            logs = [self.spec[name].log for name in self.number_names]
            fields += [("numbers", model.StandardizeNumbers(columns, self._means, self._deviations, logs))]
        for field, names in (("number_ids", self.number_names), ("ids", self.id_names)):
            if names:
                fields.append((field, self._joined(model, parts, owners, names)))
        fields += [(f"lists:{field_name(name)}", ids) for name, ids in lists.items()]
        for name in self.vector_names:
            filled = model.ReplaceNaN(raw[name], 1, name="filled")
            # No gradient may reach a raw column, which the train step is not given.
            fields.append((f"vectors:{field_name(name)}", model.StopGradient(filled, 1, name="vector")))
        return Struct(*fields)

    def _single_ids(
        self, model: LayerModelHelper, raw: Mapping[str, Any]
    ) -> tuple[list[Any], list[list[str]]]:
        """Blobs of ids within each feature's own table, and the features whose columns each holds."""
        spec = self.spec
        known = [f for f in spec.of_kind("category") if not f.is_hashed] + spec.of_kind("number")
        hashed = [f for f in spec.of_kind("category") if f.is_hashed]
        parts, owners = [], []

        def add(features: Sequence[FeatureSpec], ids: Any) -> Any:
            parts.append(ids)
            owners.append([feature.name for feature in features])
            return ids

        if known:
            columns, tables = schema.Tuple(*(raw[f.name] for f in known)), [f.table_name for f in known]
            vocabularies = [self.vocabularies[table] for table in tables]
            add(known, model.VocabularyIds(columns, vocabularies, list(map(field_name, tables))))
        if hashed:
            add(
                hashed,
                model.HashFeatures(schema.Tuple(*(raw[f.name] for f in hashed)), [f.buckets for f in hashed]),
            )
        crossed = dict(raw)
        for feature in spec.of_kind("bucketed"):
            crossed[feature.name] = add([feature], model.BucketIds(raw[feature.name], feature.boundaries))
        for feature in spec.of_kind("cross"):
            add(
                [feature],
                model.CrossFeatures(schema.Tuple(*map(crossed.get, feature.columns)), feature.rows - 1),
            )
        return parts, owners

    def _joined(
        self, model: LayerModelHelper, parts: list[Any], owners: list[list[str]], names: list[str]
    ) -> Any:
        used = [(part, held) for part, held in zip(parts, owners) if set(held) & set(names)]
        places = {name: place for place, name in enumerate(name for _, held in used for name in held)}
        columns, first_rows = [places[name] for name in names], [self._first_row(name) for name in names]
        return model.JoinIds(schema.Tuple(*(part for part, _ in used)), columns, first_rows, self.rows)

    def _list_ids(self, model: LayerModelHelper, feature: FeatureSpec, items: List) -> Any:
        first_row, table = self._first_row(feature.name), feature.table_name
        if feature.is_hashed:
            ids = model.HashFeatures(items, feature.buckets, first_row=first_row)
        else:
            ids = model.VocabularyIds(items, [self.vocabularies[table]], [field_name(table)], first_row)
        ids = ids.clone()
        ids.all_scalars()[1].set_metadata(schema.Metadata(categorical_limit=self.rows))
        return model.LastItems(ids, feature.max_length) if feature.max_length else ids

    def _first_row(self, name: str) -> int:
        """The row of a feature's id 0. Only a vocabulary gives that id to unknown values."""
        return self.row_range(name).start + (not self.spec[name].has_vocabulary)


def _raw_field(feature: FeatureSpec) -> Field:
    first, *rest = (Scalar((leaf.dtype, leaf.shape), BlobReference(leaf.blob)) for leaf in feature.leaves)
    if not rest:
        return first
    return List(rest[0], first) if len(rest) == 1 else Map(rest[0], rest[1], lengths_blob=first)


def frozen_tensors(model: LayerModelHelper) -> dict[str, Array]:
    """The parameters of a model that has only feature layers."""
    params = [param for layer in model.layers for param in layer.params]
    return {str(param.parameter): arguments_of(param.initializer)["value"] for param in params}


def without_preprocessing(net: Net, encoded: Struct) -> Net:
    """A copy of a train or eval net that starts from the encoded features, and so sees only numbers."""
    proto = net.Proto()
    made, kept = set(map(str, encoded.field_blobs())), []
    for op in reversed(proto.op):
        if made.isdisjoint(op.output):
            kept.append(op)
        else:
            made.update(op.input)
    cut = NetDef()
    cut.CopyFrom(proto)
    del cut.op[:], cut.external_input[:]
    cut.op.extend(reversed(kept))
    cut.external_input.extend(name for name in proto.external_input if name not in made)
    result, inputs = Net(cut), net.input_record()
    result.set_input_record(encoded + inputs[["targets"]] if "targets" in inputs else encoded)
    if net.output_record() is not None:
        result.set_output_record(net.output_record())
    return result
