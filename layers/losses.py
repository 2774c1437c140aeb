"""Regression, multi-label and pairwise losses."""

import math
from typing import Any

from layermodel import schema
from layermodel.core import BlobReference, Net
from layermodel.layers._common import number, step
from layermodel.layers._loss import RowLoss, as_column, as_target, expect_one_number
from layermodel.model import LayerModelHelper
from layermodel.model.id_lists import describe
from layermodel.schema import Struct


class BatchMSELoss(RowLoss):
    """The mean of `weight * (prediction - label) ** 2 / 2` over a Struct of those; `weight` is optional."""

    def __init__(
        self, model: LayerModelHelper, input_record: Struct, name: str = "batch_mse_loss", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, ["prediction", "label"], **kwargs)

    def add_ops(self, net: Net) -> None:
        error = step(net, "Sub", self.column(net, "prediction"), self.given(net, "label"))
        self.add_total(net, _half_square(net, error))


class BatchHuberLoss(RowLoss):
    """Like `BatchMSELoss` for errors up to `delta`, and growing by `delta` per unit of error beyond it."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        name: str = "batch_huber_loss",
        delta: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, ["prediction", "label"], **kwargs)
        if not delta > 0:
            raise self.error(f"delta is {delta}. Use a number above 0.")
        self.delta = float(delta)

    def add_ops(self, net: Net) -> None:
        error = step(net, "Abs", step(net, "Sub", self.column(net, "prediction"), self.given(net, "label")))
        near = step(net, "Clip", error, max=self.delta)
        beyond = step(net, "Scale", step(net, "Sub", error, near), scale=self.delta)
        self.add_total(net, step(net, "Add", _half_square(net, near), beyond))


class BatchSigmoidCrossEntropyLoss(RowLoss):
    """The mean logistic loss over all elements of `prediction`, which holds logits, and `label`.

    The two fields have one shape. An optional field `weight` scales each row.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        name: str = "batch_sigmoid_cross_entropy_loss",
        **kwargs: Any,
    ) -> None:
        fields = ["prediction", "label"]
        super().__init__(model, name, input_record, fields, any_shape=fields, **kwargs)
        shapes = [self.expect_scalar(input_record[field]) for field in fields]
        if shapes[0] != shapes[1] and not set(shapes) <= {(), (1,)}:
            raise self.error(f"prediction and label must have one shape, but are {describe(input_record)}.")
        self.width = math.prod(shapes[0])

    def add_ops(self, net: Net) -> None:
        blobs = self.input_record.prediction(), as_target(net, self.input_record.label())
        matrices = [step(net, "Reshape", blob, shape=[0, self.width]) for blob in blobs]
        self.add_total(net, as_column(net, step(net, "SigmoidCrossEntropyWithLogits", *matrices)))


class _PairLoss(RowLoss):
    """A loss over each row's one positive score and its list of negative ones."""

    def __init__(self, model: LayerModelHelper, name: str, input_record: Struct, **kwargs: Any) -> None:
        fields = ["pos_prediction", "neg_prediction"]
        super().__init__(model, name, input_record, fields, ["weight"], fields[1:], **kwargs)
        self.negatives = self.input_record.neg_prediction
        if not isinstance(self.negatives, schema.List):
            raise self.error(f"neg_prediction must be a List of scores, but is {describe(self.negatives)}.")
        expect_one_number(self, "neg_prediction:values", self.negatives["values"])

    def _per_pair(self, net: Net, per_row: BlobReference) -> BlobReference:
        return step(net, "LengthsTile", per_row, *self.negatives.field_blobs()[:2])

    def _gaps(self, net: Net) -> BlobReference:
        """How far each negative lies above its row's positive."""
        negatives = as_column(net, self.negatives["values"]())
        return step(net, "Sub", negatives, self._per_pair(net, self.column(net, "pos_prediction")))

    def weights(self, net: Net) -> BlobReference:
        return self._per_pair(net, super().weights(net))


class BPRLoss(_PairLoss):
    """Bayesian personalised ranking: the sum of `log(1 + exp(negative - positive))` over all negatives.

    The input Struct has `pos_prediction`, one score per row, and `neg_prediction`, a List of scores. An
    optional field `weight` scales each row.
    """

    def __init__(
        self, model: LayerModelHelper, input_record: Struct, name: str = "bpr_loss", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)

    def add_ops(self, net: Net) -> None:
        self.add_total(net, step(net, "Softplus", self._gaps(net)), average=False)


class MarginRankLoss(_PairLoss):
    """The sum, or mean, of `max(0, margin - positive + negative)` over all negatives.

    The input is that of `BPRLoss`.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        name: str = "margin_rank_loss",
        margin: float = 0.1,
        average_loss: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if margin < 0:
            raise self.error(f"margin is {margin}. Use 0 or more.")
        self.margin, self.average_loss = margin, average_loss

    def add_ops(self, net: Net) -> None:
        shortfalls = step(net, "Relu", step(net, "Add", self._gaps(net), number(net, self.margin)))
        self.add_total(net, shortfalls, self.average_loss)


def _half_square(net: Net, x: BlobReference) -> BlobReference:
    return step(net, "Scale", step(net, "Sqr", x), scale=0.5)
