"""Layers that drop part of their input at random."""

from typing import Any, ClassVar

from layermodel import schema
from layermodel.core import Net
from layermodel.model import LayerModelHelper, ModelLayer
from layermodel.model.id_lists import id_leaves
from layermodel.schema import Scalar


class Dropout(ModelLayer):
    """In training, zero each element with probability `ratio` and scale the rest by `1 / (1 - ratio)`.

    Elsewhere it changes nothing, unless `dropout_for_eval` is set, which affects prediction too.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        name: str = "dropout",
        ratio: float = 0.5,
        dropout_for_eval: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shape = self.expect_scalar(input_record)
        if not 0 <= ratio < 1:
            raise self.error(f"ratio is {ratio}. Use 0 or more, and less than 1.")
        self.ratio, self.dropout_for_eval = float(ratio), dropout_for_eval
        self.output_schema = Scalar(
            (input_record.field_type().base, shape), self.get_next_blob_reference("output")
        )

    def add_ops(self, net: Net) -> None:
        net.Dropout(
            self.input_record(), self.output_schema(), ratio=self.ratio, is_test=not self.dropout_for_eval
        )

    def add_train_ops(self, net: Net) -> None:
        net.Dropout(self.input_record(), self.output_schema(), ratio=self.ratio, is_test=False)


class SparseDropoutWithReplacement(ModelLayer):
    """Replace a whole id list, even an empty one, by `[replacement_value]`. Each net has its own rate."""

    _OPERATOR: ClassVar = "SparseDropoutWithReplacement"

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: schema.List,
        dropout_prob_train: float,
        dropout_prob_eval: float,
        dropout_prob_predict: float,
        replacement_value: int,
        name: str = "sparse_dropout",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.leaves = id_leaves(input_record)
        if self.leaves.scores is not None or self.leaves.evicted is not None:
            raise self.error("it takes a plain list of ids, without scores or evicted ids.")
        ratios = float(dropout_prob_train), float(dropout_prob_eval), float(dropout_prob_predict)
        if not all(0 <= ratio <= 1 for ratio in ratios) or not any(ratios):
            raise self.error(f"the probabilities are {ratios}. Each lies from 0 to 1, and not all are 0.")
        self.dropout_prob_train, self.dropout_prob_eval, self.dropout_prob_predict = ratios
        self.replacement_value = int(replacement_value)
        blobs = [self.get_next_blob_reference(path) for path in input_record.field_names()]
        self.output_schema = schema.from_blob_list(input_record, blobs)

    def _drop(self, net: Net, ratio: float) -> None:
        lengths, ids = self.output_schema.field_blobs()
        if ratio:
            getattr(net, self._OPERATOR)(
                [self.leaves.ids(), self.leaves.lengths()],
                [ids, lengths],
                ratio=ratio,
                replacement_value=self.replacement_value,
            )
        else:
            net.Copy(self.leaves.ids(), ids)
            net.Copy(self.leaves.lengths(), lengths)

    def add_ops(self, net: Net) -> None:
        self._drop(net, self.dropout_prob_predict)

    def add_eval_ops(self, net: Net) -> None:
        self._drop(net, self.dropout_prob_eval)

    def add_train_ops(self, net: Net) -> None:
        self._drop(net, self.dropout_prob_train)


class SparseItemwiseDropoutWithReplacement(SparseDropoutWithReplacement):
    """Replace single ids of a list by `replacement_value`. Each net has its own rate."""

    _OPERATOR: ClassVar = "SparseItemwiseDropoutWithReplacement"

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: schema.List,
        dropout_prob_train: float,
        dropout_prob_eval: float,
        dropout_prob_predict: float,
        replacement_value: int,
        name: str = "sparse_itemwise_dropout",
        **kwargs: Any,
    ) -> None:
        ratios = dropout_prob_train, dropout_prob_eval, dropout_prob_predict
        super().__init__(model, input_record, *ratios, replacement_value, name, **kwargs)
