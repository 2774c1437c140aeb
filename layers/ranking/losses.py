"""Losses that compare rows with each other."""

from typing import Any, ClassVar

from layermodel.core import Net
from layermodel.layers._common import step
from layermodel.layers._loss import RowLoss, expect_one_number
from layermodel.model import LayerModelHelper, ModelLayer, Tags
from layermodel.schema import Struct


class _GroupLoss(RowLoss):
    _OPERATOR: ClassVar[str]
    _ARGUMENTS: ClassVar[dict[str, Any]] = {}

    def __init__(self, model: LayerModelHelper, input_record: Struct, name: str, **kwargs: Any) -> None:
        super().__init__(model, name, input_record, ["score", "label", "group"], **kwargs)
        if input_record.group.field_type().base.kind not in "iu":
            raise self.error(f"the field 'group' must hold integers, not {input_record.group.field_type()}.")

    def add_ops(self, net: Net) -> None:
        record = self.input_record
        blobs = [record[field]() for field in ("score", "label", "group", "weight") if field in record]
        net.MeanLoss(step(net, self._OPERATOR, *blobs, **self._ARGUMENTS), self.output_schema())


class PairwiseLoss(_GroupLoss):
    """RankNet's loss: `ln(1 + exp(worse - better))`, averaged over each group's pairs, then over groups.

    The input Struct has `score`, `label` and `group`, and may have `weight`. Rows with one `group` id form a
    list, wherever they stand in the batch, and a pair is two of them with different labels. A pair weighs
    the geometric mean of its rows' weights. A row of weight 0, such as padding, is as if absent.
    """

    _OPERATOR = "PairwiseLogisticLoss"

    def __init__(
        self, model: LayerModelHelper, input_record: Struct, name: str = "pairwise_loss", **kwargs: Any
    ) -> None:
        super().__init__(model, input_record, name, **kwargs)


class LambdaRankLoss(_GroupLoss):
    """As `PairwiseLoss`, but a group's pairs are summed, each times the NDCG that its swap would change."""

    _OPERATOR = "PairwiseLogisticLoss"
    _ARGUMENTS: ClassVar[dict[str, Any]] = {"by_ndcg": True}

    def __init__(
        self, model: LayerModelHelper, input_record: Struct, name: str = "lambda_rank_loss", **kwargs: Any
    ) -> None:
        super().__init__(model, input_record, name, **kwargs)


class ListwiseSoftmaxLoss(_GroupLoss):
    """Cross-entropy between each group's shares of the gain `2^label - 1` and the softmax of its scores.

    The input is that of `PairwiseLoss`. A group without any gain has the loss 0.
    """

    _OPERATOR = "ListwiseSoftmaxLoss"

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        name: str = "listwise_softmax_loss",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, input_record, name, **kwargs)


class InBatchSoftmaxLoss(ModelLayer):
    """Each row's query must pick its own item among all items of the batch, by their dot product.

    The input Struct has the vectors `query` and `item`, and `item_id`. Other rows with a row's own id are no
    negatives for it. With `sampling_prob`, each item's chance to be in a row, its logarithm is taken from the
    item's logit, so that popular items are not punished for being met often. `weight` is optional.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        name: str = "in_batch_softmax_loss",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.expect_fields(input_record, ["query", "item", "item_id"], ["sampling_prob", "weight"])
        widths = self.expect_vector(input_record.query), self.expect_vector(input_record.item)
        if widths[0] != widths[1]:
            raise self.error(f"query and item must be equally wide, not {widths[0]} and {widths[1]}.")
        for field in ("item_id", "sampling_prob", "weight"):
            if field in input_record:
                expect_one_number(self, field, input_record[field])
        self.tags.add(Tags.EXCLUDE_FROM_PREDICTION)
        self.output_schema = self.float_output()

    def add_ops(self, net: Net) -> None:
        record = self.input_record
        blobs = [
            record[field]() for field in ("query", "item", "item_id", "sampling_prob") if field in record
        ]
        weights = [record.weight()] if "weight" in record else []
        net.MeanLoss([step(net, "InBatchSoftmaxLoss", *blobs), *weights], self.output_schema())
