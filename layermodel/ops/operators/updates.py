"""Operators that update a parameter and its optimizer's state."""

from collections.abc import Sequence

from layermodel import ops
from layermodel.ops import Value, operator
from layermodel.ops.data_types import DataType, dtype_for_core_type
from layermodel.ops.updating import stored_shape


@operator(no_gradient=True)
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
