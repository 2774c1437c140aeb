"""Regularizers that add a term to the loss. The term covers the whole parameter, also if it is a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from layermodel import ops
from layermodel.core import BlobReference, Net
from layermodel.core.backward import Gradient
from layermodel.errors import ModelError
from layermodel.model.optimizer_nets import check_policy, step_counter
from layermodel.model.regularizer import Regularizer
from layermodel.ops import Value
from layermodel.ops.update_rules import squared_norm

_BARRIER = 1e-9


@dataclass
class _Weighted(Regularizer):
    reg_lambda: float

    def __post_init__(self) -> None:
        self.expect("reg_lambda", at_least=0)


@dataclass
class L1Norm(_Weighted):
    """Adds reg_lambda sum |w| to the loss. For a table's touched rows alone, use `SparseL1Norm`."""

    term_name = "l1_regularization"

    def penalty(self, weight: Value) -> Value:
        return self.reg_lambda * ops.reduce_sum(abs(weight))


@dataclass
class L2Norm(_Weighted):
    """Adds reg_lambda sum w^2 to the loss.

    On a table this is the whole-table penalty: every row is updated in every step. For the touched rows
    alone, use `SparseL2Norm` or the optimizer's `weight_decay`.
    """

    term_name = "l2_regularization"

    def penalty(self, weight: Value) -> Value:
        return self.reg_lambda * squared_norm(weight)


@dataclass
class ElasticNet(Regularizer):
    """Adds l1 sum |w| + l2 sum w^2 to the loss."""

    l1: float
    l2: float

    term_name = "elastic_net_regularization"

    def __post_init__(self) -> None:
        self.expect("l1", "l2", at_least=0)

    def penalty(self, weight: Value) -> Value:
        return self.l1 * ops.reduce_sum(abs(weight)) + self.l2 * squared_norm(weight)


@dataclass
class L1NormTrimmed(_Weighted):
    """Adds reg_lambda sum |w| to the loss, leaving out the k largest magnitudes of each row."""

    k: int

    term_name = "l1_trimmed_regularization"

    def __post_init__(self) -> None:
        super().__post_init__()
        _expect_counts(self, "k", [self.k])

    def penalty(self, weight: Value) -> Value:
        return self.reg_lambda * _trimmed_sum(weight, self.k)


@dataclass
class ElasticNetL1NormTrimmed(ElasticNet):
    """Adds `L1NormTrimmed(l1, k)`'s term and l2 sum w^2 to the loss."""

    k: int

    term_name = "elastic_net_l1_trimmed_regularization"

    def __post_init__(self) -> None:
        super().__post_init__()
        _expect_counts(self, "k", [self.k])

    def penalty(self, weight: Value) -> Value:
        return self.l1 * _trimmed_sum(weight, self.k) + self.l2 * squared_norm(weight)


@dataclass
class LpNorm(_Weighted):
    """Adds reg_lambda (sum c^p)^(1/p) to the loss, where c runs over the Euclidean norms of the columns.

    A column of an FC weight belongs to one input feature, so p < 1 switches whole features off.
    """

    p_value: float = 0.5

    term_name = "dense_feature_regularization"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.expect("p_value", above=0)

    def penalty(self, weight: Value) -> Value:
        powers = _power(_column_squares(weight), self.p_value / 2)
        return self.reg_lambda * _power(ops.reduce_sum(powers), 1 / self.p_value)


@dataclass
class L0ApproxNorm(_Weighted):
    """Adds reg_lambda max(0, sum min(c, alpha) / alpha - budget) to the loss, over the columns' norms c.

    The sum approximates the number of input features in use; `budget` of them are free.
    """

    alpha: float = 0.01
    budget: float = 0

    term_name = "dense_feature_regularization"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.expect("alpha", above=0)
        self.expect("budget", at_least=0)

    def penalty(self, weight: Value) -> Value:
        used = ops.reduce_sum(ops.minimum(self.alpha, _power(_column_squares(weight), 0.5))) / self.alpha
        return self.reg_lambda * ops.relu(used - self.budget)


@dataclass
class GroupL1Norm(_Weighted):
    """The group lasso: adds reg_lambda sum sqrt(n) sqrt(s + stabilizing_val) to the loss.

    `groups` lists the sizes n of consecutive groups of columns, and s is a group's sum of w^2.
    """

    groups: Sequence[int]
    stabilizing_val: float = 0

    term_name = "group_l1_regularization"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.expect("stabilizing_val", at_least=0)
        _expect_counts(self, "groups", self.groups)

    def penalty(self, weight: Value) -> Value:
        squares = _column_squares(weight)
        if squares.size != sum(self.groups):
            raise ModelError(
                f"The groups {list(self.groups)} cover {sum(self.groups)} columns, but the parameter has "
                f"{squares.size}. Make them add up to that."
            )
        columns = ops.reshape(squares, [squares.size])
        sums = ops.segment_sum(columns, ops.constant(self.groups, "int32")) + self.stabilizing_val
        weights = ops.constant([math.sqrt(n) for n in self.groups], weight.dtype)
        return self.reg_lambda * ops.reduce_sum(weights * _power(sums, 0.5))


@dataclass
class LogBarrier(_Weighted):
    """Keeps weights positive: adds -reg_lambda d(t) sum log max(w, 1e-9), and clips w to 1e-9 or more.

    d is the learning-rate policy `discount_policy` with `discount_options`; by default 1 / (1 + t).
    """

    discount_policy: str = "inv"
    discount_options: dict[str, Any] | None = None

    term_name = "log_barrier"
    _not_arguments = ("discount_policy", "discount_options")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_policy(self.discount_policy, self._options())

    def penalty(self, weight: Value) -> Value:
        return -self.reg_lambda * ops.reduce_sum(ops.log(ops.clip(weight, _BARRIER, None)))

    def constrain(self, weight: Value) -> Value:
        return ops.clip(weight, _BARRIER, None)

    def _options(self) -> dict[str, Any]:
        return self.discount_options or ({"gamma": 1, "power": 1} if self.discount_policy == "inv" else {})

    def _run_on_loss(
        self, net: Net, param_init_net: Net, param: BlobReference, grad: Gradient | None = None
    ) -> Any:
        term = super()._run_on_loss(net, param_init_net, param, grad)
        step, discount = step_counter(net, param_init_net), net.NextBlob(f"{term}_discount")
        net.LearningRate(step, discount, base_lr=1.0, policy=self.discount_policy, **self._options())
        return net.Mul([term, discount], net.NextBlob(f"{term}_discounted"))


def _column_squares(weight: Value) -> Value:
    return ops.reduce_sum(weight * weight, 0)


def _power(x: Value, exponent: float) -> Value:
    """x^exponent for x >= 0, with the gradient 0 at 0, where a root's would be infinite."""
    return ops.where(x > 0, ops.where(x > 0, x, 1) ** exponent, 0)


def _trimmed_sum(weight: Value, k: int) -> Value:
    size = abs(weight)
    rank = ops.argsort(ops.argsort(-ops.stop_gradient(size)))
    return ops.reduce_sum(ops.where(rank < k, 0, size))


def _expect_counts(regularizer: Regularizer, name: str, counts: Any) -> None:
    if not (
        isinstance(counts, Sequence)
        and counts
        and all(isinstance(n, Integral) and int(n) > 0 for n in counts)
    ):
        wanted = "a whole number" if name == "k" else "a list of whole numbers"
        value = getattr(regularizer, name)
        raise ModelError(f"{type(regularizer).__name__}: {name} is {value!r}. It must be {wanted} above 0.")
