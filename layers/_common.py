"""Small things that several layers need."""

import math
from typing import Any

import numpy as np

from layermodel.core import BlobReference, DataType, Net
from layermodel.model import Initializer, ModelLayer, NoOptim
from layermodel.model.id_lists import describe, metadata_of
from layermodel.schema import Field, Scalar, Struct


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


def expect_scalars(layer: ModelLayer, at_least: int) -> list[Scalar]:
    """The children of an input that must be a flat Struct."""
    record: Field = layer.input_record
    children = [child for _, child in record.get_children()] if isinstance(record, Struct) else []
    scalars = [child for child in children if isinstance(child, Scalar)]
    if len(scalars) < max(at_least, len(children)):
        raise layer.error(f"it takes a Struct of {at_least} or more Scalars, but got {describe(record)}.")
    return scalars


def expect_limit(layer: ModelLayer, leaf: Scalar) -> int:
    """The `categorical_limit` of a leaf that must have one."""
    limit = metadata_of(leaf).categorical_limit
    if limit is None:
        raise layer.error(
            f"{str(leaf())!r} needs a categorical_limit, its largest value plus one. Declare it as "
            "schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=n)), or hash the ids."
        )
    return layer.expect_positive(f"the categorical_limit of {str(leaf())!r}", limit)
