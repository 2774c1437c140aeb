"""The step counter, and the learning rate that follows from it."""

from typing import Any

import numpy as np

from layermodel import ops
from layermodel.ops import Value, operator
from layermodel.ops.policies import multiplier


@operator(no_gradient=True)
def LearningRate(t: Value, *, base_lr: float, policy: str = "fixed", **options: Any) -> Value:
    """base_lr times the policy's multiplier at step t, as a 0-d float32."""
    step = ops.cast(ops.reshape(t, ()), np.float64)
    return ops.cast(base_lr * multiplier(policy, step, abs(base_lr), options), np.float32)


@operator(no_gradient=True)
def Iter(t: Value) -> Value:
    """The step counter plus one."""
    return t + 1


@operator(no_gradient=True)
def AtomicIter(mutex: Value, t: Value) -> Value:
    """The step counter plus one. A run is one step, so the mutex is not needed."""
    return Iter(t)


@operator()
def CreateMutex() -> Value:
    """A placeholder for the operators that take a mutex. None of them needs one."""
    return ops.full([1], 0, np.int32)
