"""Regularizers that act after the optimizer. Of a table they change each touched row once, and no other."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.errors import ModelError
from layermodel.model.regularizer import Regularizer
from layermodel.ops import Value
from layermodel.ops.update_rules import scale_rows_to, shrink


@dataclass
class MaxNorm(Regularizer):
    """Scales each row whose Euclidean norm is above `norm` down to it.

    `dtype` has no effect: the parameter's own element type is used.
    """

    norm: float = 1.0
    dtype: Any = None

    _not_arguments = ("dtype",)

    def __post_init__(self) -> None:
        self.expect("norm", above=0)

    def constrain(self, weight: Value) -> Value:
        return scale_rows_to(weight, self.norm, only_down=True)


@dataclass
class ConstantNorm(Regularizer):
    """Scales each row to the Euclidean norm `norm`. A row of zeros stays zero."""

    norm: float = 1.0

    def __post_init__(self) -> None:
        self.expect("norm", above=0)

    def constrain(self, weight: Value) -> Value:
        return scale_rows_to(weight, self.norm, only_down=False)


@dataclass
class SparseLpNorm(Regularizer):
    """Shrinks the touched rows, whatever the learning rate.

    With p = 1 each value moves reg_lambda towards 0 and stops there. With p = 2, w *= 1 - reg_lambda.
    """

    p: float
    reg_lambda: float

    def __post_init__(self) -> None:
        if self.p not in (1, 2):
            raise ModelError(f"{type(self).__name__}: p is {self.p!r}. Use 1 or 2.")
        self.expect("reg_lambda", at_least=0, at_most=1 if self.p == 2 else np.inf)

    def constrain(self, weight: Value) -> Value:
        return shrink(weight, self.p, self.reg_lambda)


class SparseL1Norm(SparseLpNorm):
    """Moves each value of the touched rows reg_lambda towards 0, and stops there."""

    def __init__(self, reg_lambda: float) -> None:
        super().__init__(1, reg_lambda)


class SparseL2Norm(SparseLpNorm):
    """Multiplies the touched rows by 1 - reg_lambda."""

    def __init__(self, reg_lambda: float) -> None:
        super().__init__(2, reg_lambda)


@dataclass
class BoundedGradientProjection(Regularizer):
    """Clips each value to the interval from `lb` to `ub`; None is no bound.

    An open end moves inward by `epsilon` (1e-9 by default), and at least to the next float.
    """

    lb: float | None = None
    ub: float | None = None
    left_open: bool = False
    right_open: bool = False
    epsilon: float | None = None

    def __post_init__(self) -> None:
        if self.epsilon is not None:
            self.expect("epsilon", above=0)
        low, high = self._bounds(np.float32)
        if not (-np.inf if low is None else low) <= (np.inf if high is None else high):
            raise ModelError(f"{self!r} leaves no value. Give an lb that is below ub.")

    def constrain(self, weight: Value) -> Value:
        return ops.clip(weight, *self._bounds(weight.dtype.type))

    def _bounds(self, number: Any) -> tuple[float | None, float | None]:
        def inward(bound: float | None, is_open: bool, direction: int) -> float | None:
            if bound is None or not is_open:
                return bound
            moved = number(bound + direction * (self.epsilon or 1e-9))
            return float(np.nextafter(moved, direction * np.inf) if moved == number(bound) else moved)

        return inward(self.lb, self.left_open, 1), inward(self.ub, self.right_open, -1)
