"""From maps keyed by feature id to one column per feature."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layermodel.core import Net
from layermodel.errors import ArgumentError
from layermodel.layers._common import step
from layermodel.model import AccessedFeatures, LayerModelHelper, ModelLayer
from layermodel.model.id_lists import describe, metadata_of
from layermodel.schema import FeatureSpec, Field, Scalar, Struct

# The outputs that hold a type's items. A FLOAT has none, as its values go straight into the columns.
_ITEM_FIELDS = {
    "FLOAT": (),
    "ID_LIST": ("values",),
    "EMBEDDING": ("values",),
    "ID_SCORE_LIST": ("ids", "scores"),
}


class FeatureSparseToDense(ModelLayer):
    """Pick features by id out of a Struct of Maps. `input_specs` pairs each field with a `FeatureSpec`.

    The n columns follow the spec's `feature_ids`, and other ids are ignored. A field gives, by its type:

    - `FLOAT`: (n,) values. An absent feature is `default_dense_value`, which is 0 or NaN.
    - `ID_LIST`, `EMBEDDING`: `values`, all the input's items, and (n, 2) `ranges` of offset and length into
      them. An absent feature is (0, 0).
    - `ID_SCORE_LIST`: `ranges`, `ids` and `scores`.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        input_specs: Sequence[tuple[str, FeatureSpec]],
        name: str = "feature_sparse_to_dense",
        default_dense_value: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if default_dense_value and not math.isnan(default_dense_value):
            raise self.error(f"default_dense_value is {default_dense_value}. Use 0 or NaN.")
        self.default_dense_value = model.global_constants["NAN" if default_dense_value else "ZERO"]
        self.input_specs = list(input_specs)
        self.expect_fields(input_record, [field for field, _ in self.input_specs])
        self.output_schema = Struct(*[(field, self._output(field, spec)) for field, spec in self.input_specs])

    def _output(self, field: str, spec: FeatureSpec) -> Field:
        if spec.feature_type not in _ITEM_FIELDS:
            raise ArgumentError(
                f"Layer {self.name!r}: field {field!r} has the feature_type {spec.feature_type!r}, which is "
                f"not supported. Use one of: {', '.join(_ITEM_FIELDS)}."
            )
        ids = _ids_of(spec)
        if not ids or (spec.feature_names is not None and len(spec.feature_names) != len(ids)):
            raise self.error(f"the spec of {field!r} needs feature_ids, one for each of its feature_names.")
        names, leaves = _ITEM_FIELDS[spec.feature_type], self.input_record[field].all_scalars()
        if len(leaves) != 3 + len(names):
            raise self.error(
                f"{field!r} is no Map to {spec.feature_type}: {describe(self.input_record[field])}."
            )
        output: Field
        if names:
            ranges = Scalar((np.int32, (len(ids), 2)), self.get_next_blob_reference(f"{field}_ranges"))
            items = [
                (
                    name,
                    Scalar(leaf.field_type(), self.get_next_blob_reference(f"{field}_{name}"), leaf.metadata),
                )
                for name, leaf in zip(names, leaves[3:])
            ]
            output = Struct(("ranges", ranges), *items)
        else:
            output = self.float_output(len(ids), name=f"{field}_output")
        for leaf in output.all_scalars():
            leaf.set_metadata(metadata_of(leaf)._replace(feature_specs=spec))
        return output

    def add_ops(self, net: Net) -> None:
        for field, spec in self.input_specs:
            lengths, keys, values, *items = self.input_record[field].field_blobs()
            columns, *item_outputs = self.output_schema[field].field_blobs()
            default = self.default_dense_value
            if items:
                values, default = (
                    step(net, "LengthsToRanges", values),
                    self.model.global_constants["ZERO_RANGE"],
                )
            net.SparseToDenseMask([keys, values, default, lengths], columns, mask=_ids_of(spec))
            for item, output in zip(items, item_outputs):
                net.Alias(item, output)

    def get_accessed_features(self) -> dict[str, list[AccessedFeatures]]:
        return {
            field: [AccessedFeatures(str(spec.feature_type), set(_ids_of(spec)))]
            for field, spec in self.input_specs
        }


def _ids_of(spec: FeatureSpec) -> list[int]:
    return [] if spec.feature_ids is None else list(map(int, spec.feature_ids))
