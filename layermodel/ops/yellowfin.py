"""YellowFin's update rule, which estimates curvature and noise to choose its own rate and momentum."""

import numpy as np

from layermodel import ops
from layermodel.graph import Value
from layermodel.ops.update_rules import average, squared_norm, step_number
from layermodel.ops.updating import State


def yellowfin(
    weight: Value,
    grad: Value,
    state: State,
    *,
    initial_rate: float = 0,
    initial_momentum: float = 0,
    beta: float,
    curv_win_width: int,
    zero_debias: bool,
    epsilon: float,
) -> Value:
    state.require_dense("YellowFin")
    velocity = state.per_element("moment")
    rate = state.per_parameter("lr_avg", initial_rate)
    momentum = state.per_parameter("mu_avg", initial_momentum)
    window = state.per_parameter("curv_win", shape=[curv_win_width])
    mean_grad = state.per_element("g_avg")
    memory = state.per_parameter("scalars_memory", shape=[5])
    velocity.value = momentum.value * velocity.value + rate.value * grad
    mean_grad.value = average(mean_grad.value, grad, beta)

    square = ops.maximum(squared_norm(grad), epsilon)
    places = ops.arange(curv_win_width)
    window.value = ops.where(
        ops.equal(places, (state.step - 1) % curv_win_width), ops.log(square), window.value
    )
    least = ops.reduce_min(ops.where(places < state.step, window.value, np.inf))
    greatest = ops.reduce_max(ops.where(places < state.step, window.value, -np.inf))

    news = map(_wide, (ops.sqrt(square), square, least, greatest))
    *olds, old_distance = (_wide(ops.reshape(part, ())) for part in ops.split(memory.value, [1] * 5, 0))
    norm, square, least, greatest = (average(old, new, beta) for old, new in zip(olds, news))
    distance = average(old_distance, norm / square, beta)
    memory.value = ops.stack([norm, square, least, greatest, distance], 0)

    bias = 1 - beta ** step_number(state) if zero_debias else 1
    low, high = (ops.maximum(ops.exp(x / bias), epsilon) for x in (least, greatest))
    variance = ops.maximum(square / bias - _wide(squared_norm(mean_grad.value)) / (bias * bias), epsilon)
    best = _best_momentum((distance / bias * low) ** 2 / (2 * variance), ops.sqrt(high / low))
    for slot, target in ((momentum, best), (rate, (1 - ops.sqrt(best)) ** 2 / low)):
        slot.value = ops.where(state.step > 1, average(_wide(slot.value), target, beta), _wide(slot.value))
    return weight - velocity.value


def _best_momentum(p: Value, root_of_range: Value) -> Value:
    """x solves the cubic p x = (1 - x)^3, by Vieta's substitution."""
    y = -(((ops.sqrt(p * p + 4 * p**3 / 27) + p) / 2) ** (1 / 3))
    x = y - p / (3 * y) + 1
    return ops.maximum(x * x, ((root_of_range - 1) / (root_of_range + 1)) ** 2)


def _wide(x: Value) -> Value:
    """The cubic's terms overflow or cancel in float32."""
    return ops.cast(x, np.float64)
