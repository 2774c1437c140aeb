"""The softmax loss, and smoothed labels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layermodel.core import BlobReference, Net
from layermodel.layers._common import step
from layermodel.layers._loss import as_target, expect_one_number
from layermodel.model import LayerModelHelper, ModelLayer
from layermodel.schema import Scalar, Struct


class BatchSoftmaxLoss(ModelLayer):
    """Cross-entropy over classes. Returns `softmax` and `loss`; the predict net has only the first.

    The input Struct has `prediction`, which holds logits, `label` and optionally `weight`. A label is a
    class, or a distribution if `label_prob`. With a K x K `label_smoothing_matrix`, the target is the
    label's row of it. The loss is `scale` times the weighted sum over rows, divided by the sum of the
    weights, or by the number of rows if `average_by_batch_size`. It is 0 if all weights are.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        name: str = "batch_softmax_loss",
        label_smoothing_matrix: ArrayLike | None = None,
        label_prob: bool = False,
        scale: float = 1.0,
        average_by_batch_size: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.expect_fields(input_record, ["prediction", "label"], ["weight"])
        if "weight" in input_record:
            expect_one_number(self, "weight", self.input_record.weight)
        self.smoothing = (
            None if label_smoothing_matrix is None else _square_matrix(self, label_smoothing_matrix)
        )
        one_number = self.expect_scalar(self.input_record.label) in ((), (1,))
        self.label_prob = label_prob and not (one_number and self.smoothing is not None)
        if not self.label_prob:
            expect_one_number(self, "label", self.input_record.label)
        self.scale, self.average_by_batch_size = float(scale), average_by_batch_size
        softmax = Scalar(self.input_record.prediction.field_type(), self.get_next_blob_reference("softmax"))
        self.output_schema = Struct(("softmax", softmax), ("loss", self.float_output(name="loss")))
        self.predict_output_schema = Struct(("softmax", softmax))

    def add_ops(self, net: Net) -> None:
        net.Softmax(self.input_record.prediction(), self.output_schema.softmax())

    def add_eval_ops(self, net: Net) -> None:
        label = self.input_record.label()
        label = as_target(net, label) if self.label_prob else step(net, "ClassLabels", label)
        if self.smoothing is not None:
            operands = (
                ("MatMul", label, self.smoothing) if self.label_prob else ("Gather", self.smoothing, label)
            )
            label = step(net, *operands)
        weight = [as_target(net, self.input_record.weight())] if "weight" in self.input_record else []
        net.SoftmaxWithLoss(
            [self.input_record.prediction(), label, *weight],
            self.output_schema.field_blobs(),
            label_prob=self.label_prob or self.smoothing is not None,
            scale=self.scale,
            average_by_batch_size=self.average_by_batch_size,
        )


class LabelSmooth(ModelLayer):
    """Soften labels.

    With two numbers as `smooth_matrix`, a label above 0.5 becomes the second and any other the first. With
    a K x K matrix, the label is a class and becomes that row.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        label: Scalar,
        smooth_matrix: ArrayLike,
        name: str = "label_smooth",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, label, **kwargs)
        expect_one_number(self, "label", label)
        self.values = np.asarray(smooth_matrix, np.float32)
        self.matrix = None if self.values.size == 2 else _square_matrix(self, self.values)
        self.output_schema = self.float_output(1 if self.matrix is None else len(self.values))

    def add_ops(self, net: Net) -> None:
        if self.matrix is None:
            (low, high), label = self.values.flat, as_target(net, self.input_record())
            net.StumpFunc(label, self.output_schema(), threshold=0.5, low_value=low, high_value=high)
        else:
            net.Gather([self.matrix, step(net, "ClassLabels", self.input_record())], self.output_schema())


def _square_matrix(layer: ModelLayer, values: ArrayLike) -> BlobReference:
    matrix = np.asarray(values, np.float32)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise layer.error(f"the smoothing matrix has the shape {list(matrix.shape)}. Give it K rows of K.")
    return layer.model.maybe_add_global_constant(f"{layer.name}_label_smoothing_matrix", matrix)
