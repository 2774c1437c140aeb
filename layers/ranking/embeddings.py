"""Layers that turn ids and coded numbers into one vector per field."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from layermodel import schema
from layermodel.core import BlobReference, Net
from layermodel.layers._common import filled
from layermodel.model import LayerModelHelper, ModelLayer, OptimizerLike
from layermodel.schema import Field, Scalar


class EmbeddingLookup(ModelLayer):
    """Replace every id of a record by its row of one table `w` [rows, dim], without pooling.

    Each leaf holds ids, in any shape, and gains a last axis. `w` starts normal with the deviation `std`, but
    at 0 in the ranges `zero_rows`. `decay` is a blob with an L2 coefficient for each row: in training, every
    use of a row adds `decay[id] * row` to its gradient.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Field,
        rows: int,
        dim: int,
        std: float = 0.05,
        zero_rows: Iterable[range] = (),
        decay: BlobReference | None = None,
        weight_optim: OptimizerLike | None = None,
        name: str = "embedding",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape = self.expect_positive("rows", rows), self.expect_positive("dim", dim)
        bounds = [bound for span in zero_rows for bound in (span.start, span.stop)]
        fill = ("GaussianRowsFill", {"std": float(std), "zero_rows": bounds or None}) if std else filled(0)
        self.w, self.decay = self.create_param("w", shape, fill, weight_optim), decay
        paths = input_record.field_names()
        outputs = [
            self.float_output(*self.expect_scalar(leaf), dim, name=path or "output")
            for path, leaf in zip(paths, input_record.all_scalars())
        ]
        self.output_schema = outputs[0] if paths == [""] else schema.Struct(*zip(paths, outputs))

    def add_ops(self, net: Net) -> None:
        for ids, vectors in zip(self.input_record.field_blobs(), self.output_schema.field_blobs()):
            net.Gather([self.w, ids], vectors)

    def add_train_ops(self, net: Net) -> None:
        if self.decay is None:
            return self.add_ops(net)
        for ids, vectors in zip(self.input_record.field_blobs(), self.output_schema.field_blobs()):
            net.GatherWithDecay([self.w, ids, self.decay], vectors)


class IdDropout(ModelLayer):
    """In training, replace an id with the probability that the blob `chances` holds at that id.

    `replacements` has one id for each column of the input, or a single one.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        chances: BlobReference,
        replacements: Sequence[int],
        name: str = "id_dropout",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape = self.expect_scalar(input_record)
        if len(replacements) not in (1, *shape[-1:]):
            raise self.error(f"{len(replacements)} replacements do not fit rows of the shape {list(shape)}.")
        self.chances, self.replacements = chances, [int(item) for item in replacements]
        blob = self.get_next_blob_reference("output")
        self.output_schema = Scalar(input_record.field_type(), blob, input_record.metadata)

    def add_ops(self, net: Net) -> None:
        net.Alias(self.input_record(), self.output_schema())

    def add_train_ops(self, net: Net) -> None:
        net.SwapIds([self.input_record(), self.chances], self.output_schema(), replacements=self.replacements)


class FieldwiseFC(ModelLayer):
    """A linear map of its own for each field: (fields, K) -> (fields, output_dims). `w` starts at 0."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        output_dims: int,
        weight_optim: OptimizerLike | None = None,
        name: str = "fieldwise_fc",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        fields, width = expect_fields_of_vectors(self, input_record)
        shape = fields, width, self.expect_positive("output_dims", output_dims)
        self.w = self.create_param("w", shape, filled(0), weight_optim)
        self.output_schema = self.float_output(fields, output_dims)

    def add_ops(self, net: Net) -> None:
        net.FieldwiseFC([self.input_record(), self.w], self.output_schema())


def expect_fields_of_vectors(layer: ModelLayer, record: Any) -> tuple[int, int]:
    shape = layer.expect_scalar(record)
    if len(shape) != 2 or record.field_type().base != np.float32:
        raise layer.error(
            f"a row must be float32 (fields, dim), not {list(shape)}. Stack: Concat(add_axis=1)."
        )
    return shape[0], shape[1]
