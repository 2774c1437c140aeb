"""Optimizers that divide by the root of a moving average of squared gradients."""

from dataclasses import dataclass, field

from layermodel.errors import ModelError
from layermodel.model.optimizer import Optimizer, State
from layermodel.ops import Value, update_rules
from layermodel.optimizers.refusals import refuse_unsupported


@dataclass
class AdamOptimizer(Optimizer):
    """Adam (Kingma and Ba, 2015). With `weight_decay` it is AdamW (Loshchilov and Hutter, 2019).

        w *= 1 - rate weight_decay
        m = beta1 m + (1 - beta1) g
        v = beta2 v + (1 - beta2) g^2
        w -= rate sqrt(1 - beta2^t) / (1 - beta1^t) m / (sqrt(v) + epsilon)

    State: `first_moment`, `second_moment`. A table's rows move and decay only in steps that touch them.

    - `rowWise`: v is one number a row, `avg_second_moment`, and averages the row's mean g^2.
    - `enableRAdam` (Liu et al., 2020): with R = 2 / (1 - beta2) - 1 and r = R - 2 t beta2^t / (1 - beta2^t),
      the step is rate m / (1 - beta1^t) while r < 5, and afterwards Adam's times
      sqrt((r - 4) (r - 2) R / ((R - 4) (R - 2) r)).
    - `use_smart_decay`: a row last touched k steps ago (state `last_seen`) first catches up. Its moments
      decay by beta^k, and m beta1 (1 - beta1^(k - 1)) / (1 - beta1) is added to m in this one step. There is
      no bias correction.
    - `use_lr_adaption` is refused, so `lr_alpha` and `normalized_lr_adaption` have no effect.
    """

    alpha: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    policy: str = "fixed"
    use_lr_adaption: bool = False
    lr_alpha: float = 0.01
    normalized_lr_adaption: bool = True
    sparse_dedup_aggregator: str | None = None
    rowWise: bool = False
    engine: str = ""
    enableRAdam: bool = False
    use_smart_decay: bool = False
    weight_decay: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        refuse_unsupported(self)
        self.expect("beta1", "beta2", at_least=0, below=1)
        self.expect("epsilon", "weight_decay", at_least=0)
        if self.use_smart_decay and (self.rowWise or self.enableRAdam):
            raise ModelError("AdamOptimizer: use_smart_decay works with neither rowWise nor enableRAdam.")

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        if self.weight_decay:
            weight *= 1 - rate * self.weight_decay
        moments = {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}
        if self.use_smart_decay:
            return update_rules.smart_decay_adam(weight, grad, rate, state, **moments)
        return update_rules.adam(
            weight, grad, rate, state, **moments, row_wise=self.rowWise, rectified=self.enableRAdam
        )


@dataclass
class AdadeltaOptimizer(Optimizer):
    """Adadelta (Zeiler, 2012): steps are sized by recent steps over recent gradients.

        h = decay h + (1 - decay) g^2
        u = g sqrt(q + epsilon) / sqrt(h + epsilon)
        q = decay q + (1 - decay) u^2
        w -= rate u

    State: `squared_moment` h, `squared_moment_update` q.
    """

    alpha: float = 0.01
    epsilon: float = 1e-4
    decay: float = 0.95
    policy: str = "fixed"
    sparse_dedup_aggregator: str | None = None
    engine: str = ""

    def __post_init__(self) -> None:
        self.expect("epsilon", above=0)
        self.expect("decay", at_least=0, below=1)

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        return update_rules.adadelta(weight, grad, rate, state, epsilon=self.epsilon, decay=self.decay)


@dataclass
class RmsPropOptimizer(Optimizer):
    """RMSProp (Tieleman and Hinton, 2012), with optional momentum.

        h = decay h + (1 - decay) g^2
        m = momentum m + rate g / sqrt(h + epsilon)
        w -= m

    State: `mean_squares`, `momentum`.
    """

    alpha: float = 0.01
    decay: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-5
    policy: str = "fixed"
    engine: str = ""

    def __post_init__(self) -> None:
        self.expect("decay", at_least=0, below=1)
        self.expect("momentum", "epsilon", at_least=0)

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        return weight - update_rules.rms_prop_step(
            grad, rate, state, decay=self.decay, momentum=self.momentum, epsilon=self.epsilon
        )
