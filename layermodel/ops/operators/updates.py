"""Caffe2's update operators, for nets that are written by hand. They run the optimizers' own rules.

Each returns the parameter and then its state, and is meant to write them in place. `lr` is the negated
rate, except in the momentum operators and RmsProp. Sparse forms first sum the rows of a repeated id.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.ops import Rows, Value, operator
from layermodel.ops import update_rules as rules
from layermodel.ops.data_types import DataType, dtype_for_core_type
from layermodel.ops.updating import State, apply_update, stored_shape
from layermodel.ops.yellowfin import yellowfin

_update = operator(no_gradient=True)
_EPSILON = 1e-5


def _run(
    rule: Callable[..., Value],
    w: Value,
    state: dict[str, Value],
    g: Value | Rows,
    rate: Value | float,
    t: Value | int = 1,
    **settings: Any,
) -> list[Value]:
    rate, t = ops.as_value(rate, np.float32), ops.as_value(t, np.int64)
    new, result = apply_update(partial(rule, **settings), w, g, rate, t, state)
    return [new, *result.results().values()]


def _reports(w: Value, num_outputs: int) -> dict[str, Value]:
    return {name: ops.zeros_like(w) for name in ("effective_lr", "update")[: max(num_outputs - 2, 0)]}


@_update
def StateFill(
    parameter: Value,
    *,
    per: str = "element",
    value: float = 0,
    dtype: int = DataType.FLOAT,
    extra_shape: Sequence[int] = (),
) -> Value:
    """An optimizer's state at its start: `value` for each element or row of a parameter, or for all of it."""
    return ops.full(stored_shape(parameter.shape, per, extra_shape), value, dtype_for_core_type(dtype))


@_update
def ScatterWeightedSum(w: Value, w_factor: Value, ids: Value, *pairs: Value) -> Value:
    """The rows `ids` become w_factor times themselves plus each pair's rows times its one-element factor."""
    first, *rest = (rows * ops.reshape(factor, ()) for rows, factor in zip(pairs[::2], pairs[1::2]))
    return _run(lambda w, g, factor, state: factor * w + g, w, {}, Rows(ids, sum(rest, first)), w_factor)[0]


def _momentum_update(g: Value | Rows, m: Value, lr: Value, w: Value, **settings: Any) -> list[Value]:
    steps = []

    def rule(weight: Value, grad: Value, rate: Value, state: State) -> Value:
        steps.append(rules.momentum_step(grad, rate, state, **settings))
        return weight - steps[0]

    w, m = _run(rule, w, {"momentum": m}, g, lr)
    return [steps[0], m, w]


@_update
def MomentumSGDUpdate(
    g: Value, m: Value, lr: Value, w: Value, *, momentum: float = 0, nesterov: bool = False
) -> list[Value]:
    """`SgdOptimizer` with momentum. Returns the step that was subtracted, m and w."""
    return _momentum_update(g, m, lr, w, momentum=momentum, nesterov=nesterov)


@_update
def SparseMomentumSGDUpdate(
    g: Value, m: Value, lr: Value, w: Value, ids: Value, *, momentum: float = 0, nesterov: bool = False
) -> list[Value]:
    """MomentumSGDUpdate on the rows `ids`. Each id's row of the first output is that row's whole step."""
    step, m, w = _momentum_update(Rows(ids, g), m, lr, w, momentum=momentum, nesterov=nesterov)
    place = ops.unique(ops.reshape(ids, [ids.size]))[1]
    return [ops.reshape(ops.gather(step, place), g.shape), m, w]


@_update
def Adagrad(
    w: Value,
    h: Value,
    g: Value,
    lr: Value,
    *,
    epsilon: float = _EPSILON,
    decay: float = 1,
    weight_decay: float = 0,
    num_outputs: int,
) -> list[Value]:
    """`AdagradOptimizer`'s step. A third and fourth output are the effective rate and the change of w."""
    state = {"squared_sum": h, **_reports(w, num_outputs)}
    rule = partial(rules.adagrad, epsilon=epsilon, decay=decay, weight_decay=weight_decay)
    return _run(rule, w, state, g, -lr, reports=num_outputs - 2)


def _sparse_adagrad(state: str, row_wise: bool) -> Callable[..., list[Value]]:
    def expansion(
        w: Value,
        h: Value,
        ids: Value,
        g: Value,
        lr: Value,
        *,
        epsilon: float = _EPSILON,
        weight_decay: float = 0,
    ) -> list[Value]:
        """`AdagradOptimizer`'s step on the rows `ids`. In the row-wise form h has one number a row."""
        rule = partial(rules.adagrad, epsilon=epsilon, weight_decay=weight_decay, row_wise=row_wise)
        return _run(rule, w, {state: h}, Rows(ids, g), -lr)

    return expansion


operator("SparseAdagrad", no_gradient=True)(_sparse_adagrad("squared_sum", row_wise=False))
operator("RowWiseSparseAdagrad", no_gradient=True)(_sparse_adagrad("avg_squared_sum", row_wise=True))


@_update
def Adam(
    w: Value,
    m: Value,
    v: Value,
    g: Value,
    lr: Value,
    t: Value,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = _EPSILON,
) -> list[Value]:
    """`AdamOptimizer`'s step number t, where the first is 1."""
    state = {"first_moment": m, "second_moment": v}
    return _run(rules.adam, w, state, g, -lr, t, beta1=beta1, beta2=beta2, epsilon=epsilon)


def _sparse_adam(second: str, row_wise: bool) -> Callable[..., list[Value]]:
    def expansion(
        w: Value,
        m: Value,
        v: Value,
        ids: Value,
        g: Value,
        lr: Value,
        t: Value,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = _EPSILON,
        enableRAdam: bool = False,
    ) -> list[Value]:
        """`AdamOptimizer`'s step on the rows `ids`. In the row-wise form v has one number a row."""
        rule = partial(rules.adam, beta1=beta1, beta2=beta2, row_wise=row_wise, rectified=enableRAdam)
        return _run(rule, w, {"first_moment": m, second: v}, Rows(ids, g), -lr, t, epsilon=epsilon)

    return expansion


operator("SparseAdam", no_gradient=True)(_sparse_adam("second_moment", row_wise=False))
operator("RowWiseSparseAdam", no_gradient=True)(_sparse_adam("avg_second_moment", row_wise=True))


@_update
def DecayAdagrad(
    w: Value,
    m: Value,
    v: Value,
    g: Value,
    lr: Value,
    t: Value,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = _EPSILON,
    weight_decay: float = 0,
    bias_correction_first: bool = True,
) -> list[Value]:
    """`DecayAdagradOptimizer`'s step number t. beta2 has no effect."""
    rule = partial(rules.decay_adagrad, beta1=beta1, bias_correction_first=bias_correction_first)
    state = {"first_moment": m, "second_moment": v}
    return _run(rule, w, state, g, -lr, t, epsilon=epsilon, weight_decay=weight_decay)


@_update
def Adadelta(
    w: Value,
    h: Value,
    q: Value,
    g: Value | Rows,
    lr: Value,
    *,
    epsilon: float = _EPSILON,
    decay: float = 0.95,
) -> list[Value]:
    """`AdadeltaOptimizer`'s step."""
    state = {"squared_moment": h, "squared_moment_update": q}
    return _run(rules.adadelta, w, state, g, -lr, epsilon=epsilon, decay=decay)


@_update
def SparseAdadelta(
    w: Value,
    h: Value,
    q: Value,
    ids: Value,
    g: Value,
    lr: Value,
    *,
    epsilon: float = _EPSILON,
    decay: float = 0.95,
) -> list[Value]:
    """Adadelta on the rows `ids`."""
    return Adadelta(w, h, q, Rows(ids, g), lr, epsilon=epsilon, decay=decay)


@_update
def RmsProp(
    g: Value,
    h: Value,
    m: Value,
    lr: Value,
    *,
    decay: float = 0.9,
    momentum: float = 0,
    epsilon: float = _EPSILON,
) -> list[Value]:
    """Returns the step that `RmsPropOptimizer` subtracts from w, then h and m."""
    step = partial(rules.rms_prop_step, decay=decay, momentum=momentum, epsilon=epsilon)
    return _run(lambda _, *arguments: step(*arguments), g, {"mean_squares": h, "momentum": m}, g, lr)


@_update
def Wngrad(
    w: Value, b: Value, g: Value | Rows, lr: Value, *, epsilon: float = _EPSILON, num_outputs: int
) -> list[Value]:
    """`WngradOptimizer`'s step. A third and fourth output are the effective rate and the change of w."""
    state = {"moment": b, **_reports(w, num_outputs)}
    return _run(rules.wngrad, w, state, g, -lr, epsilon=epsilon, reports=num_outputs - 2)


@_update
def SparseWngrad(
    w: Value, b: Value, ids: Value, g: Value, lr: Value, *, epsilon: float = _EPSILON
) -> list[Value]:
    """Wngrad on the rows `ids`."""
    return Wngrad(w, b, Rows(ids, g), lr, epsilon=epsilon, num_outputs=2)


@_update
def Storm(
    w: Value, m: Value, total: Value, g: Value | Rows, lr: Value, *, momentum: float = 10, beta: float = 0.1
) -> list[Value]:
    """`StormOptimizer`'s step."""
    return _run(rules.storm, w, {"moment": m, "grad_sq_sum": total}, g, -lr, momentum=momentum, beta=beta)


@_update
def SparseStorm(
    w: Value,
    m: Value,
    total: Value,
    g: Value,
    ids: Value,
    lr: Value,
    *,
    momentum: float = 10,
    beta: float = 0.1,
) -> list[Value]:
    """Storm on the rows `ids`."""
    return Storm(w, m, total, Rows(ids, g), lr, momentum=momentum, beta=beta)


def _ftrl(state: str, sparse: bool, grouped: bool = False) -> Callable[..., list[Value]]:
    def expansion(
        w: Value,
        nz: Value,
        *gradient: Value,
        alpha: float = 0.005,
        beta: float = 1,
        lambda1: float = 0.001,
        lambda2: float = 0.001,
    ) -> list[Value]:
        """The FTRL optimizers' step. After nz come ids if sparse, then g, then optionally alpha."""
        g, rest = (Rows(*gradient[:2]), gradient[2:]) if sparse else (gradient[0], gradient[1:])
        rule = partial(rules.ftrl, beta=beta, lambda1=lambda1, lambda2=lambda2, grouped=grouped)
        return _run(rule, w, {state: nz}, g, rest[0] if rest else alpha)

    return expansion


operator("Ftrl", no_gradient=True)(_ftrl("ftrl_nz", sparse=False))
operator("SparseFtrl", no_gradient=True)(_ftrl("ftrl_nz", sparse=True))
operator("GFtrl", no_gradient=True)(_ftrl("gftrl_nz", sparse=False, grouped=True))


@_update
def YellowFin(
    w: Value,
    moment: Value,
    lr_avg: Value,
    mu_avg: Value,
    curv_win: Value,
    g_avg: Value,
    g2_avg: Value,
    scalars_memory: Value,
    g: Value,
    t: Value,
    *,
    beta: float = 0.999,
    curv_win_width: int = 20,
    zero_debias: bool = True,
    epsilon: float = 1e-6,
) -> list[Value]:
    """`YellowFinOptimizer`'s step number t. The rule does not need g2_avg, which comes back unchanged."""
    rule = partial(
        yellowfin, beta=beta, curv_win_width=curv_win_width, zero_debias=zero_debias, epsilon=epsilon
    )
    state = {"moment": moment, "lr_avg": lr_avg, "mu_avg": mu_avg, "curv_win": curv_win, "g_avg": g_avg}
    state |= {"g2_avg": g2_avg, "scalars_memory": scalars_memory}
    return _run(lambda w, g, rate, state: rule(w, g, state), w, state, g, 1, t)
