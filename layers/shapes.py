"""Layers that join, cut and select."""

from collections.abc import Mapping, Sequence
from typing import Any

from layermodel import schema
from layermodel.core import BlobReference, Net
from layermodel.layers._common import expect_scalars
from layermodel.model import LayerModelHelper, ModelLayer
from layermodel.model.id_lists import metadata_of
from layermodel.schema import FeatureSpec, Metadata, Scalar, Struct


class Concat(ModelLayer):
    """Join the fields of a Struct, or a list of Scalars, along `axis`. The batch is axis 0.

    With `add_axis=1` the inputs are stacked on a new axis instead.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct | Sequence[Scalar],
        axis: int = 1,
        add_axis: int = 0,
        name: str = "concat",
        **kwargs: Any,
    ) -> None:
        record = schema.Tuple(*input_record) if isinstance(input_record, list | tuple) else input_record
        super().__init__(model, name, record, **kwargs)
        parts = expect_scalars(self, 1)
        if axis == 0 and add_axis:
            raise self.error("a new axis cannot come before the batch. Use axis=1 or more with add_axis.")
        self.axis, self.add_axis = axis, add_axis
        output = self.inferred_output()
        if axis == 1 and (columns := self._feature_columns(parts)):
            output.set_metadata(Metadata(feature_specs=FeatureSpec(feature_to_index=columns)))
        self.output_schema = output

    def _feature_columns(self, parts: list[Scalar]) -> dict[Any, Any]:
        """Where each feature's columns lie in the output."""
        columns: dict[Any, Any] = {}
        offset = 0
        for part in parts:
            specs, shape = metadata_of(part).feature_specs, part.field_type().shape
            own: Mapping[Any, Any] = (specs and specs.feature_to_index) or {}
            for feature, indices in own.items():
                columns.setdefault(feature, []).extend(index + offset for index in indices)
            offset += 1 if self.add_axis or not shape else shape[0]
        return columns

    def add_ops(self, net: Net) -> None:
        net.Concat(
            self.input_record.field_blobs(), self.output_schema(), axis=self.axis, add_axis=self.add_axis
        )


class Split(ModelLayer):
    """Cut `axis` into `num_splits` equal parts, or into the sizes in `split`. Returns a Tuple."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        num_splits: int = 1,
        axis: int = 1,
        name: str = "split",
        split: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape = self.expect_scalar(input_record)
        if not 1 <= axis <= len(shape):
            raise self.error(
                f"axis is {axis}, but the input has the shape {['batch', *shape]}. Pick a row's axis."
            )
        size = shape[axis - 1]
        if split is None:
            if size % self.expect_positive("num_splits", num_splits):
                raise self.error(
                    f"{size} columns do not divide into {num_splits} parts. Give sizes in split=."
                )
            split = [size // num_splits] * num_splits
        if sum(split) != size:
            raise self.error(f"the parts {list(split)} must add up to {size}, the size of axis {axis}.")
        self.axis, self.split = axis, list(split)
        self.output_schema = schema.Tuple(*[self.inferred_output(f"output_{i}") for i in range(len(split))])

    def add_ops(self, net: Net) -> None:
        net.Split(self.input_record(), self.output_schema.field_blobs(), split=self.split, axis=self.axis)


class GatherRecord(ModelLayer):
    """Select rows of a whole record, nested lists included. Takes a Struct of `indices` and `record`."""

    def __init__(
        self, model: LayerModelHelper, input_record: Struct, name: str = "gather_record", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.expect_fields(input_record, ["indices", "record"])
        record = self.input_record.record
        blobs = [self.get_next_blob_reference(path or "output") for path in record.field_names()]
        self.output_schema = schema.from_blob_list(record, blobs)

    def add_ops(self, net: Net) -> None:
        self._gather(net, self.input_record.record, self.output_schema, self.input_record.indices())

    def _gather(self, net: Net, source: Any, target: Any, rows: BlobReference) -> None:
        if isinstance(source, Scalar):
            net.Gather([source(), rows], target())
        elif isinstance(source, Struct):
            for (_, child), (_, output) in zip(source.get_children(), target.get_children()):
                self._gather(net, child, output, rows)
        else:
            net.Gather([source.lengths(), rows], target.lengths())
            first_leaf = source["values"].field_blobs()[0]
            items = net.ItemsOfRows([source.lengths(), rows, first_leaf], net.NextScopedBlob("items"))
            self._gather(net, source["values"], target["values"], items)
            if isinstance(source, schema.ListWithEvicted):
                net.Copy(source.field_blobs()[-1], target.field_blobs()[-1])
