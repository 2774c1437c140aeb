"""Small things that several layers need."""

import math
from typing import Any

import numpy as np

from layermodel.core import BlobReference, DataType, Net
from layermodel.model import Initializer, ModelLayer, NoOptim


def uniform(fan_in: int, numerator: float = 1.0) -> tuple[str, dict[str, float]]:
    bound = math.sqrt(numerator / fan_in)
    return "UniformFill", {"min": -bound, "max": bound}


def filled(value: float) -> Initializer:
    return "ConstantFill", {"value": float(value)}


def given_or(initializer: Initializer | None, default: Initializer) -> Initializer:
    """The initializer of float weights. Whole numbers count as floats."""
    if isinstance(initializer, np.ndarray):
        return initializer.astype(np.float32, copy=False)
    match initializer:
        case ["ConstantFill", {"value": int(value), **others}]:
            return "ConstantFill", {"value": float(value), **others}
    return default if initializer is None else initializer


def step(net: Net, op_type: str, *inputs: Any, **arguments: Any) -> BlobReference:
    """Add an operator that makes one intermediate blob, named after it."""
    blob = net.NextScopedBlob(op_type.lower())
    getattr(net, op_type)(list(inputs), blob, **arguments)
    return blob


def number(net: Net, value: float) -> BlobReference:
    return step(net, "ConstantFill", shape=[], value=float(value))


def create_counter(layer: ModelLayer, name: str, *shape: int) -> BlobReference:
    """A frozen int64 parameter that starts at 0."""
    return layer.create_param(name, shape, ("ConstantFill", {"value": 0, "dtype": DataType.INT64}), NoOptim)


def advance(net: Net, counter: BlobReference) -> None:
    net.Iter(counter, counter)


def schedule(net: Net, counter: BlobReference, policy: str, **settings: float) -> BlobReference:
    """The value of a learning-rate policy at the counter's step, as a 0-d constant."""
    return step(
        net, "StopGradient", step(net, "LearningRate", counter, base_lr=1.0, policy=policy, **settings)
    )


def expect_order(layer: ModelLayer, order: str) -> str:
    if order not in ("NCHW", "NHWC"):
        raise layer.error(f"order is {order!r}. Use 'NCHW' for channels first, or 'NHWC' for channels last.")
    return order
