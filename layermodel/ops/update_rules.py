"""The maths of the built-in optimizers, shared by their classes and by the operators of the same names.

Each is a rule `(weight, grad, rate, state) -> new weight`. The classes' docstrings give the formulas.
"""

import numpy as np

from layermodel import ops
from layermodel.graph import Value
from layermodel.ops.updating import State, row_mean, row_sum

FLOAT32_MAX = float(np.finfo(np.float32).max)


def squared_norm(x: Value) -> Value:
    return ops.reduce_sum(x * x)


def average(old: Value, new: Value, decay: float) -> Value:
    """One step of an exponential moving average."""
    return decay * old + (1 - decay) * new


def step_number(state: State) -> Value:
    """In float64, since float32 loses most digits of 1 - 0.999^t, and cannot count past 2^24."""
    return ops.cast(state.step, np.float64)


def lars_factor(weight: Value, grad: Value, offset: float | Value, trust: float | Value = 1) -> Value:
    weight_norm, grad_norm = ops.sqrt(squared_norm(weight)), ops.sqrt(squared_norm(grad))
    factor = ops.minimum(trust / (grad_norm / weight_norm + offset), FLOAT32_MAX)
    return ops.where(weight_norm > 0, factor, 1)


def momentum_step(grad: Value, rate: Value, state: State, *, momentum: float, nesterov: bool) -> Value:
    velocity = state.per_element("momentum")
    velocity.value = momentum * velocity.value + rate * grad
    return momentum * velocity.value + rate * grad if nesterov else velocity.value


def adagrad(
    weight: Value,
    grad: Value,
    rate: Value,
    state: State,
    *,
    epsilon: float = 1e-5,
    decay: float = 1,
    weight_decay: float | Value = 0,
    row_wise: bool = False,
    initial: float = 0,
    reports: int = 0,
) -> Value:
    if isinstance(weight_decay, Value) or weight_decay:
        grad = grad + weight_decay * weight
    if row_wise:
        squares = state.per_row("avg_squared_sum", initial)
        squares.value = decay * squares.value + row_mean(grad * grad)
    else:
        squares = state.per_element("squared_sum", initial)
        squares.value = decay * squares.value + grad * grad
    return _scaled_step(weight, grad, rate / divisor(ops.sqrt(squares.value), epsilon), state, reports)


def divisor(root: Value, epsilon: float) -> Value:
    """With epsilon 0, an element that has never had a gradient must stay where it is, not become 0/0."""
    return root + epsilon if epsilon else ops.where(root > 0, root, 1)


def _scaled_step(weight: Value, grad: Value, rate: Value, state: State, reports: int) -> Value:
    """`reports` is how many of the effective rate and the update are also stored."""
    if reports > 0:
        state.per_element("effective_lr").value = -rate
    if reports > 1:
        state.per_element("update").value = -rate * grad
    return weight - rate * grad


def adam(
    weight: Value,
    grad: Value,
    rate: Value,
    state: State,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
    row_wise: bool = False,
    rectified: bool = False,
) -> Value:
    mean = state.per_element("first_moment")
    square = state.per_row("avg_second_moment") if row_wise else state.per_element("second_moment")
    mean.value = average(mean.value, grad, beta1)
    square.value = average(square.value, row_mean(grad * grad) if row_wise else grad * grad, beta2)
    t = ops.maximum(step_number(state), 1)
    scale, root = ops.sqrt(1 - beta2**t), divisor(ops.sqrt(square.value), epsilon)
    if rectified:
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * t * beta2**t / (1 - beta2**t)
        ratio = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        scale, root = ops.where(length >= 5, scale * ops.sqrt(ratio), 1), ops.where(length >= 5, root, 1)
    return weight - (rate * ops.cast(scale / (1 - beta1**t), rate.dtype)) * mean.value / root


def smart_decay_adam(
    weight: Value,
    grad: Value,
    rate: Value,
    state: State,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
) -> Value:
    mean, square = state.per_element("first_moment"), state.per_element("second_moment")
    last_seen = state.per_row("last_seen", dtype=np.int64)
    gap = ops.cast(ops.maximum(state.step - last_seen.value, 1), weight.dtype)
    last_seen.value = state.step
    missed = mean.value * (beta1 * (1 - beta1 ** (gap - 1)) / (1 - beta1))
    mean.value = beta1**gap * mean.value + (1 - beta1) * grad
    square.value = beta2**gap * square.value + (1 - beta2) * grad * grad
    return weight - rate * (mean.value + missed) / divisor(ops.sqrt(square.value), epsilon)


def decay_adagrad(
    weight: Value,
    grad: Value,
    rate: Value,
    state: State,
    *,
    beta1: float = 0.9,
    epsilon: float = 1e-5,
    weight_decay: float = 0,
    bias_correction_first: bool = True,
) -> Value:
    mean, squares = state.per_element("first_moment"), state.per_element("second_moment")
    mean.value = average(mean.value, grad, beta1)
    squares.value += grad * grad
    step = mean.value / divisor(ops.sqrt(squares.value), epsilon)
    if bias_correction_first:
        step *= ops.cast(1 / (1 - beta1 ** (step_number(state) + 1)), step.dtype)
    return weight - rate * (step + weight_decay * weight if weight_decay else step)


def adadelta(
    weight: Value, grad: Value, rate: Value, state: State, *, epsilon: float = 1e-5, decay: float = 0.95
) -> Value:
    squares, moves = state.per_element("squared_moment"), state.per_element("squared_moment_update")
    squares.value = average(squares.value, grad * grad, decay)
    move = grad * ops.sqrt((moves.value + epsilon) / (squares.value + epsilon))
    moves.value = average(moves.value, move * move, decay)
    return weight - rate * move


def rms_prop_step(
    grad: Value, rate: Value, state: State, *, decay: float, momentum: float, epsilon: float
) -> Value:
    squares, velocity = state.per_element("mean_squares"), state.per_element("momentum")
    squares.value = average(squares.value, grad * grad, decay)
    root = ops.sqrt(squares.value + epsilon)
    velocity.value = momentum * velocity.value + rate * grad / (root if epsilon else divisor(root, 0))
    return velocity.value


def wngrad(
    weight: Value,
    grad: Value,
    rate: Value,
    state: State,
    *,
    epsilon: float = 1e-5,
    initial: float = 0,
    reports: int = 0,
) -> Value:
    moment = state.per_parameter("moment", initial)
    before = moment.value
    moment.value += squared_norm(grad) / (before if state.is_sparse else before + epsilon)
    return _scaled_step(weight, grad, rate / (before + epsilon), state, reports)


def storm(
    weight: Value,
    grad: Value,
    rate: Value,
    state: State,
    *,
    momentum: float = 10,
    beta: float = 0.1,
    initial: float = 0,
) -> Value:
    moment, total = state.per_element("moment"), state.per_parameter("grad_sq_sum", initial)
    total.value += squared_norm(grad)
    rate = rate * (beta + total.value) ** (-1 / 3)
    moment.value += momentum * rate * rate * (grad - moment.value)  # 1 minus this factor would round to 1
    return weight - rate * moment.value


def ftrl(
    weight: Value,
    grad: Value,
    rate: Value,
    state: State,
    *,
    beta: float = 1,
    lambda1: float = 0.001,
    lambda2: float = 0.001,
    grouped: bool = False,
) -> Value:
    if grouped:
        state.require_dense("GFtrl")
    pair = state.per_element("gftrl_nz" if grouped else "ftrl_nz", extra_shape=[2])
    squares, z = (ops.reshape(half, weight.shape) for half in ops.split(pair.value, [1, 1], -1))
    total = squares + grad * grad
    z += grad - (ops.sqrt(total) - ops.sqrt(squares)) * weight / rate
    pair.value = ops.stack([total, z], -1)
    size, threshold = abs(z), ops.as_value(lambda1, z.dtype)
    if grouped and z.ndim:
        size = ops.sqrt(ops.reduce_sum(z * z, 0, keepdims=True))
        threshold *= ops.sqrt(ops.as_value(z.shape[0], z.dtype))
    shrunk = z * (threshold / size - 1) if grouped else threshold * ops.sign(z) - z
    return ops.where(size > threshold, shrunk / ((beta + ops.sqrt(total)) / rate + lambda2), 0)


def scale_rows_to(weight: Value, norm: float, only_down: bool) -> Value:
    """A row of zeros has no direction, and stays zero."""
    length = ops.sqrt(row_sum(weight * weight))
    return weight * ops.where(length > (norm if only_down else 0), norm / length, 1)


def shrink(weight: Value, p: float, amount: float) -> Value:
    return weight - ops.clip(weight, -amount, amount) if p == 1 else weight * (1 - amount)
