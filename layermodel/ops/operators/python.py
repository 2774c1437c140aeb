"""The operator behind `net.Python`. A net holds only a token for the function, never its code."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layermodel.errors import ArgumentError, ModelError
from layermodel.ops import Value, operator
from layermodel.ops.data_types import data_type_for_dtype, dtype_for_core_type
from layermodel.ops.primitives.python import CALL_PYTHON, Callback, Layout

_functions: dict[str, tuple[Callback, Callback | None, tuple[Layout, ...] | None]] = {}


def register_functions(
    f: Callable[..., object],
    grad_f: Callable[..., object] | None,
    output_types: Sequence[Any] | None,
    inputs: Sequence[str],
    outputs: Sequence[str],
) -> str:
    """The token for one operator. It is random, so a net from another process finds no function here."""
    if output_types is not None and len(output_types) != len(outputs):
        raise ModelError(f"There are {len(outputs)} outputs but {len(output_types)} output_types.")
    forward = Callback(f, [inputs.index(name) if name in inputs else None for name in outputs])
    token = f"{forward.name}:{secrets.token_hex(8)}"
    _functions[token] = (
        forward,
        None if grad_f is None else Callback(grad_f, [None] * len(inputs)),
        None if output_types is None else tuple(map(_layout, output_types)),
    )
    return token


@operator()
def Python(*inputs: Value, token: str, num_outputs: int) -> tuple[Value, ...]:
    """Call a Python function. `net.Python(f, grad_f)(inputs, outputs)` adds it."""
    if token not in _functions:
        raise ModelError(f"The function {token!r} belongs to another process. Build the net again here.")
    f, grad_f, layouts = _functions[token]
    if layouts is None:
        layouts = f.observe_layouts(inputs) if num_outputs else ()
    return CALL_PYTHON.outputs(*inputs, f=f, grad_f=grad_f, layouts=layouts)


def _layout(output_type: Any) -> Layout:
    match output_type:
        case (dtype, [*shape]) if all(size is None or isinstance(size, int | np.integer) for size in shape):
            return dtype_for_core_type(data_type_for_dtype(dtype)), tuple(shape)
    raise ArgumentError(f"An output type is a pair such as (np.float32, [None, 4]), not {output_type!r}.")
