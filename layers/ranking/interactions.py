"""Layers in which features meet."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layermodel.core import Net
from layermodel.layers._common import step, uniform
from layermodel.layers.ranking._dense import Linear, chain
from layermodel.layers.ranking.embeddings import expect_fields_of_vectors
from layermodel.model import LayerModelHelper, ModelLayer, OptimizerLike
from layermodel.schema import Scalar


class MLP(ModelLayer):
    """FC, ReLU and dropout for each of the sizes `hidden`, then a plain FC to any `output_dims`."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        hidden: Sequence[int],
        output_dims: int | None = None,
        dropout: float = 0.0,
        weight_optim: OptimizerLike | None = None,
        name: str = "mlp",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        width, sizes = (
            self.expect_vector(input_record),
            hidden if output_dims is None else [*hidden, output_dims],
        )
        if not 0 <= dropout < 1:
            raise self.error(f"dropout is {dropout}. Use 0 or more, and less than 1.")
        self.maps, self.depth = chain(self, width, sizes, weight_optim), len(hidden)
        self.dropout = float(dropout)
        self.output_schema = self.float_output(sizes[-1] if sizes else width)

    def add_ops(self, net: Net, dropout: float = 0) -> None:
        x = self.input_record()
        for i, linear in enumerate(self.maps):
            x = linear(net, x)
            if i < self.depth:
                x = step(net, "Relu", x)
                x = step(net, "Dropout", x, ratio=dropout, is_test=False) if dropout else x
        net.Alias(x, self.output_schema())

    def add_train_ops(self, net: Net) -> None:
        self.add_ops(net, self.dropout)


class CrossNetwork(ModelLayer):
    """The cross layers of DCNv2: `x = x0 * (W x + b) + x`, `depth` times. A `rank` makes each W that low."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        depth: int = 3,
        rank: int | None = None,
        weight_optim: OptimizerLike | None = None,
        name: str = "cross",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        width, layers = self.expect_vector(input_record), range(self.expect_positive("depth", depth))
        inner = width if rank is None else min(self.expect_positive("rank", rank), width)
        self.projections = [
            self.create_param(f"v_{i}", [inner, width], uniform(width), weight_optim)
            if inner < width
            else None
            for i in layers
        ]
        self.maps = [Linear(self, i, inner, width, weight_optim) for i in layers]
        self.output_schema = self.float_output(width)

    def add_ops(self, net: Net) -> None:
        x = first = self.input_record()
        for projection, linear in zip(self.projections, self.maps):
            inner = x if projection is None else step(net, "MatMul", x, projection, trans_b=1)
            x = step(net, "Add", step(net, "Mul", first, linear(net, inner)), x)
        net.Alias(x, self.output_schema())


class DotInteraction(ModelLayer):
    """The dot product of each pair of different fields: (n, dim) -> (n (n - 1) / 2,)."""

    def __init__(
        self, model: LayerModelHelper, input_record: Scalar, name: str = "dot_interaction", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        fields, _ = expect_fields_of_vectors(self, input_record)
        if fields < 2:
            raise self.error("it needs two fields or more.")
        self.pairs = np.flatnonzero(np.tri(fields, k=-1)).astype(np.int32)
        self.output_schema = self.float_output(len(self.pairs))

    def add_ops(self, net: Net) -> None:
        x = self.input_record()
        products = step(net, "Flatten", step(net, "BatchMatMul", x, x, trans_b=1))
        net.BatchGather([products, net.Const(self.pairs, net.NextScopedBlob("pairs"))], self.output_schema())


class FactorizationMachine(ModelLayer):
    """The sum of the dot products of all pairs of fields, in linear time: (n, dim) -> (output_dims,).

    With several outputs, each weighs the `dim` terms of a dot product in its own way, by `w`.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Scalar,
        output_dims: int = 1,
        weight_optim: OptimizerLike | None = None,
        name: str = "factorization_machine",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        _, dim = expect_fields_of_vectors(self, input_record)
        several = self.expect_positive("output_dims", output_dims) > 1
        self.w = self.create_param("w", [output_dims, dim], uniform(1), weight_optim) if several else None
        self.output_schema = self.float_output(output_dims)

    def add_ops(self, net: Net) -> None:
        products = step(net, "PairwiseProducts", self.input_record())
        if self.w is None:
            net.ReduceSum(products, self.output_schema(), axes=[1], keepdims=1)
        else:
            net.MatMul([products, self.w], self.output_schema(), trans_b=1)
