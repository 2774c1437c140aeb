"""Layers that combine several losses into one. Each takes a Struct of losses with one element each."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layermodel.core import BlobReference, Net
from layermodel.errors import ArgumentError
from layermodel.layers._common import advance, create_counter, expect_scalars, number, schedule, step
from layermodel.model import LayerModelHelper, ModelLayer, OptimizerLike, RegularizerLike
from layermodel.regularizers import BoundedGradientProjection, LogBarrier
from layermodel.schema import Struct


class ConstantWeight(ModelLayer):
    """`sum(weights[i] * loss[i])` over a Struct of n losses. The weights default to 1 / n."""

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        weights: Sequence[float] | None = None,
        name: str = "constant_weight",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.weights = [
            model.maybe_add_global_constant(f"{self.name}_weight_{i}", weight)
            for i, weight in enumerate(_one_weight_each(self, weights))
        ]
        self.output_schema = self.float_output()

    def add_ops(self, net: Net) -> None:
        _add_weighted_sum(self, net, self.weights)


class AdaptiveWeight(ModelLayer):
    """Learn each loss's weight from its uncertainty. `weights` are the first values, by default 1 / n.

    With `estimation_method="log_std"` the result is `sum(exp(-mu) * loss + mu) / 2`. With `"inv_var"` it is
    `sum(k * loss - log(k)) / 2`, and `pos_optim_method` keeps k positive: `"log_barrier"`, with the strength
    `reg_lambda`, or `"pos_grad_proj"`. `enable_diagnose` adds the current weights to the metrics.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        name: str = "adaptive_weight",
        optimizer: OptimizerLike | None = None,
        weights: Sequence[float] | None = None,
        enable_diagnose: bool = False,
        estimation_method: str = "log_std",
        pos_optim_method: str = "log_barrier",
        reg_lambda: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        doubled = 2 * _one_weight_each(self, weights)
        if not all(doubled > 0):
            raise self.error(f"the weights are {weights}. Each must be above 0.")
        self.estimation_method = str(estimation_method).lower()
        if self.estimation_method == "log_std":
            self.learned = self.create_param("mu", doubled.shape, -np.log(doubled), optimizer)
        elif self.estimation_method == "inv_var":
            keep_positive = _positivity(str(pos_optim_method).lower(), reg_lambda)
            self.learned = self.create_param(
                "k", doubled.shape, doubled, optimizer, regularizer=keep_positive
            )
        else:
            raise ArgumentError(f"estimation_method is {estimation_method!r}. Use 'log_std' or 'inv_var'.")
        self.weight_i = []
        for i in range(len(doubled)) if enable_diagnose else ():
            self.weight_i.append(self.get_next_blob_reference(f"adaptive_weight_{i}"))
            model.add_ad_hoc_plot_blob(self.weight_i[-1], np.float32)
        self.output_schema = self.float_output()

    def add_ops(self, net: Net) -> None:
        vectors = [step(net, "Reshape", loss, shape=[1]) for loss in self.input_record.field_blobs()]
        if self.estimation_method == "log_std":
            doubled, cost = step(net, "Exp", step(net, "Negative", self.learned)), self.learned
        else:
            doubled, cost = self.learned, step(net, "Negative", step(net, "Log", self.learned))
        terms = step(net, "Add", step(net, "Mul", doubled, step(net, "Concat", *vectors, axis=0)), cost)
        net.Scale(step(net, "SumElements", terms), self.output_schema(), scale=0.5)
        if self.weight_i:
            net.Split(step(net, "Scale", doubled, scale=0.5), self.weight_i, axis=0)


class HomotopyWeight(ModelLayer):
    """Shift weight from the first of two losses to the second as training goes on.

    A share r falls from 1, to a half after `half_life` steps and a quarter after `quad_life`. The weights are
    `min_weight + (max_weight - min_weight) * r` and the same with `1 - r`. The layer counts training steps
    itself, unless `atomic_iter` names a counter.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Struct,
        name: str = "homotopy_weight",
        min_weight: float = 0.0,
        max_weight: float = 1.0,
        half_life: float = 1e6,
        quad_life: float = 3e6,
        atomic_iter: BlobReference | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if (count := len(expect_scalars(self, 2))) != 2:
            raise self.error(f"it takes two losses, not {count}.")
        if not 0 < 2 * half_life < quad_life:
            raise self.error(
                f"quad_life ({quad_life}) must be over twice half_life ({half_life}), and that above 0."
            )
        if min_weight > max_weight:
            raise self.error(f"min_weight ({min_weight}) must not exceed max_weight ({max_weight}).")
        self.min_weight, self.max_weight = float(min_weight), float(max_weight)
        base = quad_life / half_life * (1 + math.sqrt(2)) / 2 - math.sqrt(2)
        self.gamma, self.power = (base - 1) / half_life, math.log(2) / math.log(base)
        self.counts_steps = atomic_iter is None
        self.atomic_iter = (
            create_counter(self, "steps", 1) if atomic_iter is None else BlobReference(atomic_iter)
        )
        self.output_schema = self.float_output()

    def add_train_ops(self, net: Net) -> None:
        if self.counts_steps:
            advance(net, self.atomic_iter)
        self.add_ops(net)

    def add_ops(self, net: Net) -> None:
        share = schedule(net, self.atomic_iter, "inv", gamma=self.gamma, power=self.power)
        moved = step(net, "Scale", share, scale=self.max_weight - self.min_weight)
        first = step(net, "Add", number(net, self.min_weight), moved)
        _add_weighted_sum(self, net, [first, step(net, "Sub", number(net, self.max_weight), moved)])


def _one_weight_each(layer: ModelLayer, weights: Sequence[float] | None) -> Any:
    count = len(expect_scalars(layer, 1))
    if weights is not None and len(weights) != count:
        raise layer.error(f"it has {count} losses, but {len(weights)} weights.")
    return np.full(count, 1 / count) if weights is None else np.asarray(weights, np.float64)


def _add_weighted_sum(layer: ModelLayer, net: Net, weights: Sequence[BlobReference]) -> None:
    pairs = zip(layer.input_record.field_blobs(), weights)
    net.WeightedSum([blob for pair in pairs for blob in pair], layer.output_schema())


def _positivity(method: str, reg_lambda: float) -> RegularizerLike:
    if method == "log_barrier":
        return LogBarrier(reg_lambda)
    if method == "pos_grad_proj":
        return BoundedGradientProjection(lb=0, left_open=True)
    raise ArgumentError(f"pos_optim_method is {method!r}. Use 'log_barrier' or 'pos_grad_proj'.")
