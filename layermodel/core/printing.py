"""A net as text for people: one line per operator."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from layermodel.core.backward import GradientCall
from layermodel.core.scope import device_name
from layermodel.core.wire import Message, NetDef, arguments_of
from layermodel.graph import Type

_MOST_ITEMS = 8  # of a list or tensor that is shown in full


def net_text(net: Message) -> str:
    """Lines of `outputs = Operator(inputs, arguments)`, under the name of the layer that added them."""
    lines = [f"net {_name(net.name)}"]
    if net.external_input:
        lines.append(f"  inputs: {_names(net.external_input)}")
    layer = ""
    for op in net.op:
        if op.name != layer:
            layer = op.name
            lines.append(f"  # {_name(layer)}" if layer else "")
        lines.append(f"  {operator_text(op)}")
    if net.external_output:
        lines.append(f"  outputs: {_names(net.external_output)}")
    return "\n".join(lines)


def operator_text(op: Message) -> str:
    arguments = {} if GradientCall.parse(op) else arguments_of(op)  # a gradient's are only bookkeeping
    items = [*map(_name, op.input), *(f"{_name(name)}={_value(value)}" for name, value in arguments.items())]
    device = device_name(op.device_option)
    call = f"{_name(op.type)}({', '.join(items)})" + ("" if device == "cpu" else f" on {device}")
    return f"{_names(op.output)} = {call}" if op.output else call


def _name(name: str) -> str:
    return name if name.isprintable() and name and not set(name) & set(" ,=()") else repr(name)


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_name, names))


def _value(value: Any) -> str:
    match value:
        case np.ndarray() if value.size > _MOST_ITEMS:
            return str(Type(value.dtype, value.shape))
        case np.ndarray():
            return _value(value.tolist())
        case list() if len(value) > _MOST_ITEMS:
            return f"[{_value(value[0])}, ... {len(value)} items]"
        case list():
            return f"[{', '.join(map(_value, value))}]"
        case float():
            return f"{value:.7g}"
    return f"<net of {len(value.op)} operators>" if isinstance(value, NetDef) else repr(value)
