"""Stochastic gradient descent."""

from dataclasses import dataclass, field

from layermodel.model.optimizer import Optimizer, State
from layermodel.model.rule import Rule
from layermodel.ops import Value
from layermodel.ops.update_rules import momentum_step


class _Sgd(Rule):
    momentum: float
    nesterov: bool
    weight_decay: float

    def __post_init__(self) -> None:
        self.expect("momentum", "weight_decay", at_least=0)

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        """The rule that the three classes below share."""
        if self.weight_decay:
            grad += self.weight_decay * weight
        if not self.momentum:
            return weight - rate * grad
        return weight - momentum_step(grad, rate, state, momentum=self.momentum, nesterov=self.nesterov)


@dataclass
class SgdOptimizer(_Sgd, Optimizer):
    """Gradient descent, with optional momentum.

        g += weight_decay w
        m = momentum m + rate g
        w -= momentum m + rate g     with nesterov
        w -= m                       without

    State, if there is momentum: `momentum`.
    """

    base_learning_rate: float = 0.01
    policy: str = "fixed"
    momentum: float = 0.0
    nesterov: bool = True
    sparse_dedup_aggregator: str | None = None
    lars: float | None = None
    weight_decay: float = field(default=0.0, kw_only=True)


@dataclass
class MultiPrecisionSgdOptimizer(_Sgd, Optimizer):
    """`SgdOptimizer` with another default rate. A float16 parameter's step and momentum are float32."""

    base_learning_rate: float = 0.1
    momentum: float = 0.0
    policy: str = "fixed"
    nesterov: bool = True
    sparse_dedup_aggregator: str | None = None
    weight_decay: float = field(default=0.0, kw_only=True)


@dataclass
class FP16SgdOptimizer(_Sgd, Optimizer):
    """`MultiPrecisionSgdOptimizer` with weight decay by default."""

    base_learning_rate: float = 0.1
    momentum: float = 0.0
    policy: str = "fixed"
    nesterov: bool = True
    weight_decay: float = 1e-4
    sparse_dedup_aggregator: str | None = None
