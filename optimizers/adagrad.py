"""Optimizers that divide by the root of all past squared gradients."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.core import GradientSlice, Net
from layermodel.errors import ArgumentError, ModelError
from layermodel.model.optimizer import Optimizer, ParameterInfo, State
from layermodel.model.optimizer_nets import step_counter
from layermodel.ops import Value, update_rules
from layermodel.optimizers.refusals import refuse_unsupported

_WEIGHT_SCALE_FIELDS = ("stepsize", "upper_bound_iter", "scale", "to_aux")


@dataclass
class AdagradOptimizer(Optimizer):
    """Adagrad (Duchi, Hazan and Singer, 2011): rarely updated weights take larger steps.

        g += weight_decay w          not for vectors, such as biases
        h = decay h + g^2            h starts at initial_accumulator
        w -= rate g / (sqrt(h) + epsilon)

    State: `squared_sum`. With `rowWise`, h is one number a row, `avg_squared_sum`, and grows by the row's
    mean g^2, which almost halves the memory that a table needs.

    - `counter_halflife` H, with `rowWise`: a row's weight decay is multiplied by H / c, where c counts the
      row's updates and forgets half of them in H steps. Rare rows then decay as much as frequent ones.
    - `weight_scale`: an object with `stepsize`, `upper_bound_iter`, `scale` and `to_aux`. After each step t
      for which t + 1 is a multiple of `stepsize` and below the bound, all of w, and with `to_aux` all of h,
      is multiplied by `scale`.
    - `output_effective_lr` keeps -rate / (sqrt(h) + epsilon) in `effective_lr`;
      `output_effective_lr_and_update` also keeps the change of w in `update`.
    - `pruning_options`, `swa_options` and `ema_options` are refused.
    """

    alpha: float = 0.01
    epsilon: float = 1e-4
    decay: float = 1
    weight_decay: float = 0.0
    policy: str = "fixed"
    sparse_dedup_aggregator: str | None = None
    rowWise: bool = False
    engine: str = ""
    lars: float | None = None
    output_effective_lr: bool = False
    output_effective_lr_and_update: bool = False
    pruning_options: Any = None
    swa_options: Any = None
    ema_options: Any = None
    weight_scale: Any = None
    counter_halflife: float = -1
    initial_accumulator: float = field(default=0.0, kw_only=True)

    _not_arguments = (
        *Optimizer._not_arguments,
        "weight_scale",
        "pruning_options",
        "swa_options",
        "ema_options",
    )

    def __post_init__(self) -> None:
        refuse_unsupported(self)
        self.expect("epsilon", "weight_decay", "initial_accumulator", at_least=0)
        self.expect("decay", at_least=0, at_most=1)
        self.expect("counter_halflife")
        if self.counter_halflife > 0 and not self.rowWise:
            raise ModelError(
                "AdagradOptimizer: counter_halflife counts the updates of rows. Set rowWise=True."
            )
        if self.weight_scale and not all(hasattr(self.weight_scale, x) for x in _WEIGHT_SCALE_FIELDS):
            raise ArgumentError(
                f"AdagradOptimizer: weight_scale is {self.weight_scale!r}. Give an object with the "
                f"attributes {', '.join(_WEIGHT_SCALE_FIELDS)}."
            )

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        weight_decay: float | Value = self.weight_decay if weight.ndim > 1 else 0
        if self.counter_halflife > 0:
            weight_decay = weight_decay * ops.cast(self._rarity(state), weight.dtype)
        return update_rules.adagrad(
            weight,
            grad,
            rate,
            state,
            epsilon=self.epsilon,
            decay=self.decay,
            weight_decay=weight_decay,
            row_wise=self.rowWise,
            initial=self.initial_accumulator,
            reports=2 if self.output_effective_lr_and_update else self.output_effective_lr,
        )

    def _rarity(self, state: State) -> Value:
        count = state.per_row("update_counter", dtype=np.float64)
        last_update = state.per_row("prev_update_iter", dtype=np.int64)
        rarity = ops.where(count.value > 0, self.counter_halflife / count.value, 1)
        halvings = ops.cast(state.step - last_update.value, np.float64) / self.counter_halflife
        count.value, last_update.value = 1 + count.value * ops.exp(-np.log(2) * halvings), state.step
        return rarity

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        super()._run(net, param_init_net, param_info)
        if self.weight_scale and self.alpha:
            *when, to_aux = _WEIGHT_SCALE_FIELDS
            arguments = {name: getattr(self.weight_scale, name) for name in when}
            param, step = param_info.blob, step_counter(net, param_init_net)
            squares = param + ("_avg_squared_sum" if self.rowWise else "_squared_sum")
            for blob in [param, squares] if getattr(self.weight_scale, to_aux) else [param]:
                sparse = isinstance(param_info.grad, GradientSlice)
                net.WeightScale([blob, step], blob, sparse=sparse, **arguments)


@dataclass
class DecayAdagradOptimizer(Optimizer):
    """Adagrad with momentum and decoupled weight decay.

        m = beta1 m + (1 - beta1) g
        v += g^2
        c = 1 - beta1^(t + 1)        1 without bias_correction_first
        w -= rate (m / c / (sqrt(v) + epsilon) + weight_decay w)

    State: `first_moment`, `second_moment`. A table gets plain Adagrad, with the state `squared_sum`.
    `beta2` has no effect, and `ema_options` is refused.
    """

    alpha: float = 0.01
    beta1: float = 0.0
    beta2: float = 0.999
    epsilon: float = 0.1
    weight_decay: float = 0.0
    ema_options: Any = None
    bias_correction_first: bool = True
    policy: str = "fixed"
    engine: str = ""

    _not_arguments = (*Optimizer._not_arguments, "ema_options")

    def __post_init__(self) -> None:
        refuse_unsupported(self)
        self.expect("beta1", at_least=0, below=1)
        self.expect("epsilon", "weight_decay", at_least=0)

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        if state.is_sparse:
            return update_rules.adagrad(weight, grad, rate, state, epsilon=self.epsilon)
        return update_rules.decay_adagrad(
            weight,
            grad,
            rate,
            state,
            beta1=self.beta1,
            epsilon=self.epsilon,
            weight_decay=self.weight_decay,
            bias_correction_first=self.bias_correction_first,
        )
