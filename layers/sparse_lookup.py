"""Embedding tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layermodel.core import BlobReference, DataType, Net
from layermodel.core.wire import array_to_tensor
from layermodel.errors import did_you_mean
from layermodel.layers._common import expect_limit, filled, given_or, step, uniform
from layermodel.model import (
    Initializer,
    LayerModelHelper,
    LayerPsParam,
    ModelLayer,
    NoOptim,
    OptimizerLike,
    RegularizerLike,
)
from layermodel.model.id_lists import id_leaves, metadata_of
from layermodel.schema import Field, Scalar

_FOR_BOTH = ("Sum", "Mean", "WeightedSum", "WeightedMean", "None")
_PER_COLUMN = ("Max", "LogSumExp", "LogMeanExp")
_LEARNED_SCORES = ("PositionWeighted", "RecencyWeighted")


class SparseLookup(ModelLayer):
    """Look ids up in a table `w` of shape [categorical_limit, *inner_shape], and pool each row's embeddings.

    The input is a List of ids, a Map from ids to scores, or a Scalar with one id per row. An empty list
    gives zeros. Only the rows in a batch are updated. With embeddings e, scores s and n ids in a list:

    | `reducer` | Ids | Ids with scores |
    |---|---|---|
    | `Sum`, `Mean` | sum(e), sum(e) / n | the same |
    | `WeightedSum` | sum(e) | sum(s e) |
    | `WeightedMean` | sum(e) / n | sum(s e) / sum(s), or 0 if that sum is 0 |
    | `Sqrt` | sum(e) / sqrt(n) | |
    | `Max`, `LogSumExp`, `LogMeanExp` | per column | |
    | `PositionWeighted`, `RecencyWeighted` | | sum(s e), and the scores are trained too |
    | `"None"` | one output row per id | the same |

    `use_external_weights` makes `Sum` act like `PositionWeighted`. If the input has evicted ids, training
    first resets their rows to the frozen `reinit_vec`. The table starts uniform within
    `sqrt(uniform_weight_init_scale_numerator / categorical_limit)`.

    `half_precision` stores the table in float16. Outputs, gradients and optimizer state stay float32, and
    updates are rounded stochastically, so that small ones are not lost. A `weight_init` must then be an
    array or a `UniformFill`.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Field,
        inner_shape: int | Sequence[int],
        reducer: str = "Sum",
        weight_init: Initializer | None = None,
        weight_optim: OptimizerLike | None = None,
        name: str = "sparse_lookup",
        regularizer: RegularizerLike | None = None,
        use_external_weights: bool = False,
        uniform_weight_init_scale_numerator: float = 1.0,
        half_precision: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.lengths: Scalar | None
        if isinstance(input_record, Scalar) and _holds_one_id(input_record):
            self.lengths, self.ids, self.scores, self.evicted = None, input_record, None, None
        else:
            self.lengths, self.ids, self.scores, self.evicted = id_leaves(input_record)
        self.reducer, self.use_external_weights = reducer, use_external_weights
        self._check_reducer()
        rows = expect_limit(self, self.ids)
        sizes = inner_shape if isinstance(inner_shape, Sequence) else [inner_shape]
        inner = [self.expect_positive("inner_shape", size) for size in sizes]
        self.shape = [rows, *inner]
        default = uniform(rows, uniform_weight_init_scale_numerator)
        if half_precision:
            default, weight_init = ("Float16UniformFill", default[1]), self._in_half_precision(weight_init)
        self._row_lookup = "TableRows" if half_precision else "Gather"
        average_length = None if self.lengths is None else metadata_of(self.lengths).expected_value
        usage = LayerPsParam(self.ids(), average_length)
        self.w = self.create_param(
            "w", self.shape, given_or(weight_init, default), weight_optim, usage, regularizer
        )
        if self.evicted is not None:
            fits_any_shape = isinstance(weight_init, tuple | list) and "Tensor" not in weight_init[0]
            fill = given_or(weight_init if fits_any_shape else None, default)
            self.reinit_vec = self.create_param("reinit_vec", inner, fill, NoOptim)
        self.scale_bias = self.create_param("scale_bias", [], filled(0), NoOptim)
        self.output_schema = self.float_output(*inner)

    def _in_half_precision(self, initializer: Initializer | None) -> Initializer | None:
        if isinstance(initializer, np.ndarray):
            return "TensorFill", {"value": array_to_tensor(initializer.astype(np.float16))}
        if initializer is None:
            return None
        if initializer[0] not in ("UniformFill", "Float16UniformFill"):
            raise self.error(
                f"half_precision needs float16, so it cannot use {initializer[0]}. Pass an array."
            )
        return "Float16UniformFill", dict(*initializer[1:])

    def _check_reducer(self) -> None:
        scored = self.scores is not None
        allowed = (*_FOR_BOTH, *(_LEARNED_SCORES if scored else ("Sqrt", *_PER_COLUMN)))
        if self.reducer not in allowed:
            advice = (
                did_you_mean(str(self.reducer), allowed) or f" Use one of: {', '.join(map(repr, allowed))}."
            )
            raise self.error(
                f"ids {'with' if scored else 'without'} scores have no reducer {self.reducer!r}.{advice}"
            )
        if self.use_external_weights and not (scored and self.reducer in ("Sum", "WeightedSum")):
            raise self.error("use_external_weights needs ids with scores, and the reducer 'Sum'.")

    def add_train_ops(self, net: Net) -> None:
        if self.evicted is not None:
            net.CopyRowsToTensor([self.w, self.evicted(), self.reinit_vec], self.w)
        self.add_ops(net)

    def add_ops(self, net: Net) -> None:
        reducer, ids, output = self.reducer, self.ids(), self.output_schema()
        if self.lengths is None:
            getattr(net, self._row_lookup)([self.w, step(net, "Reshape", ids, shape=[0])], output)
            return
        lengths = self.lengths()
        trains_scores = reducer in _LEARNED_SCORES or self.use_external_weights
        if reducer == "None":
            getattr(net, self._row_lookup)([self.w, ids], output)
        elif self.scores is not None and reducer == "WeightedMean":
            net.SparseLengthsWeightedMean([self.w, self.scores(), ids, lengths], output)
        elif self.scores is not None and (trains_scores or reducer == "WeightedSum"):
            inputs = [self.w, self.scores(), ids, lengths]
            net.SparseLengthsWeightedSum(inputs, output, grad_on_weights=trains_scores)
        elif reducer == "Sqrt":
            counts = step(net, "Clip", step(net, "Cast", lengths, to=DataType.FLOAT), min=1.0)
            total = step(net, "SparseLengthsSum", self.w, ids, lengths)
            net.Div([total, step(net, "Sqrt", counts)], output, broadcast=1, axis=0)
        else:
            getattr(net, f"SparseLengths{reducer.removeprefix('Weighted')}")([self.w, ids, lengths], output)

    def get_fp16_compatible_parameters(self) -> list[BlobReference]:
        return [self.w]


def _holds_one_id(scalar: Scalar) -> bool:
    return scalar.field_type().base.kind in "iu" and scalar.field_type().shape in ((), (1,))
