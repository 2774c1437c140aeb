"""Operators that make new tensors."""

from layermodel import ops
from layermodel.graph import Array
from layermodel.ops import Value, operator


@operator()
def TensorFill(*, value: Array) -> Value:
    """A given tensor of any element type and shape, stored exactly."""
    return ops.constant(value)
