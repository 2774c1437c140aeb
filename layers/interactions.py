"""Layers that combine several dense inputs."""

from collections.abc import Sequence
from typing import Any

from layermodel.core import Net
from layermodel.errors import LayerModelError, did_you_mean
from layermodel.layers._common import expect_scalars, filled, step
from layermodel.model import LayerModelHelper, ModelLayer, OptimizerLike
from layermodel.schema import Struct

_SIMILARITIES = ("dot", "cosine_similarity")


class UnknownSimilarity(LayerModelError, NotImplementedError, ValueError):
    """`pairwise_similarity_func` names no similarity."""


class PairwiseSimilarity(ModelLayer):
    """The `dot` product or `cosine_similarity` of every pair of embeddings in a row.

    The input Struct has `all_embeddings` (n, d), or `x_embeddings` (n, d) and `y_embeddings` (m, d). The
    n * m results are flattened. An optional field `indices_to_gather`, one vector for the whole batch,
    picks some of them. `output_dim` is the number that remain.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        output_dim: int,
        pairwise_similarity_func: str = "dot",
        name: str = "pairwise_similarity",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        one_set = isinstance(input_record, Struct) and "all_embeddings" in input_record
        self.sides = ["all_embeddings"] if one_set else ["x_embeddings", "y_embeddings"]
        self.expect_fields(input_record, self.sides, ["indices_to_gather"])
        if one_set and ("x_embeddings" in input_record or "y_embeddings" in input_record):
            raise self.error("give either all_embeddings, or x_embeddings and y_embeddings.")
        if pairwise_similarity_func not in _SIMILARITIES:
            advice = did_you_mean(pairwise_similarity_func, _SIMILARITIES) or f" Use one of {_SIMILARITIES}."
            raise UnknownSimilarity(f"There is no similarity {pairwise_similarity_func!r}.{advice}")
        self.is_cosine = pairwise_similarity_func == "cosine_similarity"
        shapes = [self.expect_scalar(input_record[side]) for side in self.sides]
        if any(len(shape) != 2 for shape in shapes):
            raise self.error(
                f"a row holds embeddings as (n, d), not {shapes}. Stack them: Concat(add_axis=1)."
            )
        pairs = shapes[0][0] * shapes[-1][0]
        if "indices_to_gather" not in input_record and output_dim != pairs:
            raise self.error(f"output_dim is {output_dim}, but there are {pairs} pairs.")
        self.output_schema = self.float_output(self.expect_positive("output_dim", output_dim))

    def add_ops(self, net: Net) -> None:
        sides = [self.input_record[side]() for side in self.sides]
        if self.is_cosine:
            sides = [step(net, "Normalize", side, axis=-1) for side in sides]
        products = step(net, "BatchMatMul", sides[0], sides[-1], trans_b=1)
        if "indices_to_gather" in self.input_record:
            picked = step(
                net, "BatchGather", step(net, "Flatten", products), self.input_record.indices_to_gather()
            )
            net.Reshape(picked, self.output_schema(), shape=[0, *self.output_schema.field_type().shape])
        else:
            net.Flatten(products, self.output_schema())


class BlobWeightedSum(ModelLayer):
    """`sum(w_i * x_i)` over two or more inputs of one shape. Each `w_i` is one learned number, at first 1."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        init_weights: Sequence[float] | None = None,
        weight_optim: OptimizerLike | None = None,
        name: str = "blob_weighted_sum",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        shapes = [self.expect_scalar(part) for part in expect_scalars(self, 2)]
        if len(set(shapes)) > 1:
            raise self.error(f"its inputs must have one shape, but have {shapes}.")
        starts = [1.0] * len(shapes) if init_weights is None else list(init_weights)
        if len(starts) != len(shapes):
            raise self.error(f"it has {len(shapes)} inputs, but init_weights has {len(starts)} numbers.")
        self.weights = [
            self.create_param(f"w_{i}", [1], filled(w), weight_optim) for i, w in enumerate(starts)
        ]
        self.output_schema = self.float_output(*shapes[0])

    def add_ops(self, net: Net) -> None:
        pairs = zip(self.input_record.field_blobs(), self.weights)
        net.WeightedSum([blob for pair in pairs for blob in pair], self.output_schema(), grad_on_w=True)
