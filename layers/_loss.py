"""What the loss layers share."""

import math
from collections.abc import Sequence
from typing import Any

from layermodel.core import BlobReference, DataType, Net
from layermodel.layers._common import step
from layermodel.model import LayerModelHelper, ModelLayer, Tags
from layermodel.model.id_lists import describe
from layermodel.schema import Scalar, Struct


class RowLoss(ModelLayer):
    """A loss over a Struct whose fields hold one number per row. It is left out of the predict net.

    Every field becomes a [batch, 1] column, so that no two of them can broadcast to [batch, batch].
    """

    def __init__(
        self,
        model: LayerModelHelper,
        name: str,
        input_record: Struct,
        required: Sequence[str],
        optional: Sequence[str] = ("weight",),
        any_shape: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.expect_fields(input_record, required, optional)
        for field in (*required, *optional):
            if field in input_record and field not in any_shape:
                expect_one_number(self, field, input_record[field])
        self.tags.add(Tags.EXCLUDE_FROM_PREDICTION)
        self.output_schema = self.float_output()

    def column(self, net: Net, field: str) -> BlobReference:
        """A field that is trained through."""
        return as_column(net, self.input_record[field]())

    def given(self, net: Net, field: str) -> BlobReference:
        """A label or weight: float32, and not trained through."""
        return as_column(net, as_target(net, self.input_record[field]()))

    def weights(self, net: Net) -> BlobReference:
        """The weight of each loss that `add_total` gets."""
        return self.given(net, "weight")

    def add_total(self, net: Net, losses: BlobReference, average: bool = True) -> None:
        """Write the weighted mean or sum of a column of losses to the output."""
        if "weight" in self.input_record:
            losses = step(net, "Mul", losses, self.weights(net))
        net.SumElements(losses, self.output_schema(), average=average)


def expect_one_number(layer: ModelLayer, field: str, record: Any) -> None:
    if not isinstance(record, Scalar) or math.prod(record.field_type().shape) != 1:
        raise layer.error(f"the field {field!r} must hold one number per row, but is {describe(record)}.")


def as_column(net: Net, blob: BlobReference) -> BlobReference:
    return step(net, "Reshape", blob, shape=[0, 1])


def as_target(net: Net, blob: BlobReference) -> BlobReference:
    return step(net, "StopGradient", step(net, "Cast", blob, to=DataType.FLOAT))
