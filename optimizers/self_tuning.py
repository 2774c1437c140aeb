"""Optimizers that set one rate for a whole parameter from the norms of its gradients."""

from dataclasses import dataclass

from layermodel.model.optimizer import Optimizer, State
from layermodel.ops import Value, update_rules
from layermodel.ops.yellowfin import yellowfin


@dataclass
class WngradOptimizer(Optimizer):
    """WNGrad (Wu, Ward and Bottou, 2018).

        w -= rate g / (b + epsilon)
        b += sum(g^2) / (b + epsilon)     for a table, / b

    State: `moment` b, one number that starts at `moment_init`. The two output flags are Adagrad's.
    """

    alpha: float = 1.0
    epsilon: float = 1e-9
    policy: str = "fixed"
    sparse_dedup_aggregator: str | None = None
    engine: str = ""
    moment_init: float = 100.0
    lars: float | None = None
    output_effective_lr: bool = False
    output_effective_lr_and_update: bool = False

    def __post_init__(self) -> None:
        self.expect("epsilon", at_least=0)
        self.expect("moment_init", above=0)

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        reports = 2 if self.output_effective_lr_and_update else self.output_effective_lr
        return update_rules.wngrad(
            weight, grad, rate, state, epsilon=self.epsilon, initial=self.moment_init, reports=reports
        )


@dataclass
class StormOptimizer(Optimizer):
    """STORM (Cutkosky and Orabona, 2019): momentum that grows as the rate falls.

        S += sum(g^2)
        r = rate (beta + S)^(-1/3)
        m = g + (1 - momentum r^2) (m - g)
        w -= r m

    State: `moment` m, and `grad_sq_sum` S, one number that starts at `grad_sq_init`.
    """

    lr: float = 0.1
    momentum: float = 10.0
    beta: float = 0.1
    grad_sq_init: float = 0.01
    policy: str = "fixed"
    sparse_dedup_aggregator: str | None = None
    lars: float | None = None

    def __post_init__(self) -> None:
        self.expect("momentum", "grad_sq_init", at_least=0)
        self.expect("beta", at_least=0, above=-self.grad_sq_init)

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        return update_rules.storm(
            weight, grad, rate, state, momentum=self.momentum, beta=self.beta, initial=self.grad_sq_init
        )


@dataclass
class YellowFinOptimizer(Optimizer):
    """YellowFin (Zhang and Mitliagkas, 2017): momentum SGD that tunes its own rate L and momentum M.

    They start at `alpha` and `mu`. avg is a moving average with decay `beta`, which `zero_debias` divides by
    1 - beta^t.

        m = M m + L g;  w -= m
        q = max(sum(g^2), epsilon)
        lo, hi = exp(avg(least, greatest log q of the last curv_win_width steps))
        C = avg(q) - sum(avg(g)^2)
        D = avg(avg(sqrt(q)) / avg(q))

    From the second step on, x in (0, 1) solves (D lo)^2 x = 2 C (1 - x)^3, and with k = sqrt(hi / lo):

        u = max(x^2, ((k - 1) / (k + 1))^2)
        M = beta M + (1 - beta) u
        L = beta L + (1 - beta) (1 - sqrt(u))^2 / lo

    State: `moment`, `lr_avg`, `mu_avg`, `curv_win`, `g_avg`, `scalars_memory`. It follows no policy, and
    needs the whole gradient, so tables are refused.
    """

    alpha: float = 0.1
    mu: float = 0.0
    beta: float = 0.999
    curv_win_width: int = 20
    zero_debias: bool = True
    epsilon: float = 1e-6
    policy: str = "fixed"
    sparse_dedup_aggregator: str | None = None

    follows_policy = False

    def __post_init__(self) -> None:
        self.expect("mu", "beta", at_least=0, below=1)
        self.expect("curv_win_width", at_least=1)
        self.expect("epsilon", above=0)

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        return yellowfin(
            weight,
            grad,
            state,
            initial_rate=self.alpha,
            initial_momentum=self.mu,
            beta=self.beta,
            curv_win_width=int(self.curv_win_width),
            zero_debias=self.zero_debias,
            epsilon=self.epsilon,
        )
