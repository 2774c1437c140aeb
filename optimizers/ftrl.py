"""Follow-the-regularized-leader, which makes weights exactly zero."""

from dataclasses import dataclass
from typing import ClassVar

from layermodel.model.optimizer import Optimizer, State
from layermodel.ops import Value, update_rules


@dataclass
class FtrlOptimizer(Optimizer):
    """FTRL-Proximal (McMahan et al., 2013), with L1 strength `lambda1` and L2 strength `lambda2`.

        z += g - (sqrt(n + g^2) - sqrt(n)) w / alpha
        n += g^2
        D = (beta + sqrt(n)) / alpha + lambda2
        w = (lambda1 sign(z) - z) / D     where |z| > lambda1, else 0

    State: `ftrl_nz`, which holds n and z on a last axis of size 2. It follows no policy.
    """

    alpha: float = 0.01
    beta: float = 1e-4
    lambda1: float = 0
    lambda2: float = 0
    sparse_dedup_aggregator: str | None = None
    engine: str = ""

    follows_policy = False
    _grouped: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.expect("beta", "lambda1", "lambda2", at_least=0)

    def update(self, weight: Value, grad: Value, rate: Value, state: State) -> Value:
        strengths = {"beta": self.beta, "lambda1": self.lambda1, "lambda2": self.lambda2}
        return update_rules.ftrl(weight, grad, rate, state, **strengths, grouped=self._grouped)


class GFtrlOptimizer(FtrlOptimizer):
    """FTRL with the group lasso: each column, and so each input feature of an FC layer, is kept or zeroed.

    n, z and D are `FtrlOptimizer`'s. For a column of N values whose z has the norm Z:

        T = lambda1 sqrt(N)
        w = z (T / Z - 1) / D     where Z > T, else 0

    State: `gftrl_nz`. A group spans all rows, so tables are refused.
    """

    _grouped = True
