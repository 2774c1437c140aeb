"""The learning-rate policies: functions from the step to a multiplier of the rate."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from layermodel import ops
from layermodel.errors import ArgumentError, ModelError, did_you_mean
from layermodel.graph import Value

# Each takes the step as a 0-d float64 value and the base rate; its keyword-only parameters are its options.
Policy = Callable[..., Value | float]
POLICIES: dict[str, Policy] = {}


def policy(function: Policy) -> Policy:
    POLICIES[function.__name__] = function
    return function


def policy_keywords(name: str) -> dict[str, bool]:
    """A policy's options, and whether each is required."""
    if name not in POLICIES:
        advice = did_you_mean(str(name), POLICIES) or f" Use one of: {', '.join(POLICIES)}."
        raise ModelError(f"There is no learning-rate policy {name!r}.{advice}")
    parameters = inspect.signature(POLICIES[name]).parameters.values()
    return {p.name: p.default is p.empty for p in parameters if p.kind is p.KEYWORD_ONLY}


def multiplier(name: str, t: Value, base: float, options: Mapping[str, Any]) -> Value:
    keywords = policy_keywords(name)
    for key, value in options.items():
        if name == "composite" and key.startswith("sub_policy_"):
            continue
        if key not in keywords:
            advice = did_you_mean(key, keywords) or f" It takes: {', '.join(keywords) or 'nothing'}."
            raise ArgumentError(f"The policy {name!r} has no option {key!r}.{advice}")
        if not isinstance(value, Real | np.bool_) or math.isnan(value):
            raise ArgumentError(f"The option {key} of the policy {name!r} is {value!r}. Give a number.")
        expect_storable(f"The option {key} of the policy {name!r}", value)
    if missing := [key for key, required in keywords.items() if required and key not in options]:
        raise ArgumentError(f"The policy {name!r} needs {' and '.join(missing)}. Add {missing[0]}=...")
    return _number(POLICIES[name](t, base, **options))


def expect_storable(subject: str, value: Any) -> None:
    """A net holds its numbers as float32, in which a decay this slow would be none."""
    if 0 < 1 - float(value) <= 2.0**-25:
        raise ModelError(f"{subject} is {value}, which float32 rounds to 1. Use 0.9999999 or less.")


def _number(x: Value | float) -> Value:
    return ops.as_value(x, np.float64)


def _until(t: Value, end: float, before: Value | float, after: Value | float) -> Value:
    return ops.where(t < end, _number(before), _number(after))


def _positive(**options: float) -> None:
    for name, value in options.items():
        if not value > 0:
            raise ModelError(f"The policy's {name} is {value}. It must be above 0.")


@policy
def fixed(t: Value, base: float) -> float:
    """1."""
    return 1


@policy
def step(t: Value, base: float, *, stepsize: int, gamma: float) -> Value:
    """gamma^floor(t / stepsize)."""
    _positive(stepsize=stepsize, gamma=gamma)
    return gamma ** ops.floor(t / stepsize)


@policy
def exp(t: Value, base: float, *, gamma: float) -> Value:
    """gamma^t."""
    _positive(gamma=gamma)
    return gamma**t


@policy
def inv(t: Value, base: float, *, gamma: float, power: float) -> Value:
    """(1 + gamma t)^-power."""
    if gamma < 0:
        raise ModelError(f"The policy's gamma is {gamma}. It must be 0 or more.")
    return (1 + gamma * t) ** -power


@policy
def poly(t: Value, base: float, *, max_iter: int, power: float) -> Value:
    """(1 - t / max_iter)^power, and 0 from max_iter on."""
    _positive(max_iter=max_iter, power=power)
    return ops.maximum(1 - t / max_iter, 0) ** power


@policy
def gate(
    t: Value, base: float, *, multiplier_1: float = 1, multiplier_2: float = 1, num_iter: int = 0
) -> Value:
    """multiplier_1 while t < num_iter, then multiplier_2."""
    return _until(t, num_iter, multiplier_1, multiplier_2)


@policy
def alter(
    t: Value, base: float, *, active_period: int, inactive_period: int, active_first: bool = True
) -> Value:
    """1 for active_period steps and 0 for inactive_period steps, in turn."""
    if min(active_period, inactive_period) < 0 or not active_period + inactive_period:
        raise ModelError(
            f"The policy's active_period and inactive_period are {active_period} and {inactive_period}. "
            "Neither may be negative, and one must be above 0."
        )
    phase = t % (active_period + inactive_period)
    return _until(phase, active_period, 1, 0) if active_first else _until(phase, inactive_period, 0, 1)


@policy
def linearWarmup(t: Value, base: float, *, start_multiplier: float = 0, num_iter: int = 0) -> Value:
    """A line from start_multiplier at t = 0 to 1 at t = num_iter, then 1."""
    return _until(t, num_iter, start_multiplier + (1 - start_multiplier) * t / max(num_iter, 1), 1)


@policy
def constantWarmup(t: Value, base: float, *, multiplier: float = 0.5, num_iter: int = 0) -> Value:
    """multiplier while t < num_iter, then 1."""
    return _until(t, num_iter, multiplier, 1)


@policy
def pieceWarmup(
    t: Value, base: float, *, m1: float = 0.5, n1: int = 0, m2: float = 0.5, n2: int = 0, m3: float = 0.5
) -> Value:
    """m1 while t < n1, m2 while t < n2, then m3."""
    return _until(t, n1, m1, _until(t, n2, m2, m3))


@policy
def hill(
    t: Value,
    base: float,
    *,
    num_iter: int,
    start_multiplier: float = 0,
    gamma: float,
    power: float,
    end_multiplier: float = 0,
) -> Value:
    """linearWarmup for num_iter steps, then inv counted from there, but no less than end_multiplier."""
    rise = linearWarmup(t, base, start_multiplier=start_multiplier, num_iter=num_iter)
    fall = ops.maximum(inv(t - num_iter, base, gamma=gamma, power=power), end_multiplier)
    return _until(t, num_iter, rise, fall)


@policy
def slope(
    t: Value, base: float, *, num_iter_1: int, multiplier_1: float, num_iter_2: int, multiplier_2: float
) -> Value:
    """multiplier_1 until num_iter_1, a line to multiplier_2 at num_iter_2, then multiplier_2."""
    if num_iter_2 <= num_iter_1:
        raise ModelError(
            f"The policy's num_iter_2 is {num_iter_2}. It must be above num_iter_1, {num_iter_1}."
        )
    progress = ops.clip((t - num_iter_1) / (num_iter_2 - num_iter_1), 0, 1)
    return multiplier_1 + (multiplier_2 - multiplier_1) * progress


@policy
def cyclical(t: Value, base: float, *, max_lr: float = 0.005, stepsize: int, decay: float = 1) -> Value:
    """The rate climbs to max_lr in stepsize steps and returns in as many; each peak shrinks by decay."""
    _positive(stepsize=stepsize)
    cycle = ops.floor(t / (2 * stepsize))
    height = ops.maximum(1 - abs(t / stepsize - 2 * cycle - 1), 0)
    return 1 + (max_lr / base - 1 if base else 0) * height * decay**cycle


@policy
def cosine(
    t: Value,
    base: float,
    *,
    max_lr: float = 0.5,
    min_lr: float = 0.1,
    period: int = 50,
    t_mult: float = 1,
    lr_shrink: float = 0.99,
) -> Value:
    """Half cosines from max_lr to min_lr. Number i lasts period t_mult^i and is scaled by lr_shrink^i."""
    _positive(period=period)
    if t_mult < 1:
        raise ModelError(
            f"The policy's t_mult is {t_mult}. It must be 1 or more, or the cycles would run out."
        )
    if t_mult == 1:
        cycle = ops.floor(t / period)
        progress = t / period - cycle
    else:
        # The nudge keeps a step that starts a cycle from being rounded into the cycle before.
        cycle = ops.floor(ops.log1p(t / period * (t_mult - 1)) / math.log(t_mult) + 1e-12)
        progress = (t / period - (t_mult**cycle - 1) / (t_mult - 1)) / t_mult**cycle
    return lr_shrink**cycle * (min_lr + (max_lr - min_lr) * (1 + ops.cos(math.pi * progress)) / 2)


def _after_warmup(t: Value, start: float, constant: int, linear: int, then: Callable[[Value], Any]) -> Value:
    rise = linearWarmup(t - constant, 1, start_multiplier=start, num_iter=linear)
    return _until(t, constant, start, _until(t, constant + linear, rise, then(t - constant - linear)))


@policy
def constantThenLinearWarmup(
    t: Value,
    base: float,
    *,
    start_warmup_multiplier: float = 0.1,
    constant_warmup_num_iter: int = 10**7,
    linear_warmup_num_iter: int = 10**7,
) -> Value:
    """start_warmup_multiplier for a while, then a line up to 1, then 1."""
    warmup = start_warmup_multiplier, constant_warmup_num_iter, linear_warmup_num_iter
    return _after_warmup(t, *warmup, lambda t: 1)


@policy
def compositeCyclical(
    t: Value,
    base: float,
    *,
    start_warmup_multiplier: float = 0.1,
    constant_warmup_num_iter: int = 10**7,
    linear_warmup_num_iter: int = 10**7,
    cyclical_max_lr: float = 0.05,
    cyclical_step_size: int = 10**6,
    cyclical_decay: float = 1,
) -> Value:
    """constantThenLinearWarmup, then cyclical counted from its end."""
    warmup = start_warmup_multiplier, constant_warmup_num_iter, linear_warmup_num_iter
    options = {"max_lr": cyclical_max_lr, "stepsize": cyclical_step_size, "decay": cyclical_decay}
    return _after_warmup(t, *warmup, lambda t: cyclical(t, base, **options))


@policy
def compositeCosine(
    t: Value,
    base: float,
    *,
    start_warmup_multiplier: float = 0.1,
    constant_warmup_num_iter: int = 10**7,
    linear_warmup_num_iter: int = 10**7,
    cosine_max_lr: float = 0.5,
    cosine_min_lr: float = 0.1,
    cosine_period: int = 50,
    cosine_t_mult: float = 1,
    cosine_lr_shrink: float = 0.99,
) -> Value:
    """constantThenLinearWarmup, then cosine counted from its end."""
    warmup = start_warmup_multiplier, constant_warmup_num_iter, linear_warmup_num_iter
    heights = {"max_lr": cosine_max_lr, "min_lr": cosine_min_lr, "lr_shrink": cosine_lr_shrink}
    return _after_warmup(
        t, *warmup, lambda t: cosine(t, base, period=cosine_period, t_mult=cosine_t_mult, **heights)
    )


@policy
def composite(t: Value, base: float, *, sub_policy_num_iters: Sequence[int], **options: Any) -> Value:
    """Policies in turn, the last without end. Each sees the global t.

    Number i is set by `sub_policy_<i>_policy`, `sub_policy_<i>_lr_scale` and `sub_policy_<i>_<option>`.
    """
    if not np.ndim(sub_policy_num_iters) or not len(sub_policy_num_iters) or min(sub_policy_num_iters) <= 0:
        raise ModelError(
            f"sub_policy_num_iters is {sub_policy_num_iters}. Give a list of positive step counts."
        )
    result, start = _number(0), 1
    for i, steps in enumerate(sub_policy_num_iters):
        prefix = f"sub_policy_{i}_"
        own = {key.removeprefix(prefix): options.pop(key) for key in list(options) if key.startswith(prefix)}
        name, scale = own.pop("policy", None), own.pop("lr_scale", 1)
        if name in (None, "composite"):
            raise ModelError(f"{prefix}policy is {name!r}. Name a policy other than 'composite'.")
        value = scale * multiplier(name, t, base, own)
        result, start = _until(t, start, result, value) if i else value, start + steps
    if options:
        raise ArgumentError(f"{min(options)} belongs to none of the {i + 1} spans in sub_policy_num_iters.")
    return result
