"""Cutting a net down to what its outputs need."""

from collections.abc import Iterable

from layermodel.core import NetDef
from layermodel.core.wire import Message


def pruned(net: Message, inputs: Iterable[str], outputs: Iterable[str]) -> Message:
    """A copy without unneeded operators. Its external inputs are `inputs`, then the parameters it reads."""
    outputs = list(dict.fromkeys(outputs))
    needed = set(outputs)
    kept: list[Message] = []
    for op in reversed(net.op):
        if needed.intersection(op.output):
            needed = needed.difference(op.output).union(op.input)
            kept.insert(0, op)
    read = [name for op in kept for name in op.input if name in needed]
    return NetDef(
        name=net.name,
        op=kept,
        device_option=net.device_option if net.HasField("device_option") else None,
        external_input=dict.fromkeys([*inputs, *read, *(name for name in outputs if name in needed)]),
        external_output=outputs,
    )


def anonymised(net: Message) -> Message:
    """A copy that says nothing of the machine it was made on: no source lines, and no devices."""
    copy = NetDef()
    copy.CopyFrom(net)
    for inner in with_bodies(copy):
        for owner in (inner, *inner.op):
            for field in ("device_type", "device_id", "node_name", "numa_node_id", "extra_info"):
                if owner.HasField("device_option"):
                    owner.device_option.ClearField(field)
        for op in inner.op:
            op.ClearField("debug_info")
    return copy


def with_bodies(net: Message) -> list[Message]:
    """The net, and the bodies of its control-flow operators at any depth."""
    nets = [net]
    for inner in nets:
        nets.extend(body for op in inner.op for body in nested_nets(op))
    return nets


def nested_nets(op: Message) -> list[Message]:
    """The bodies of a control-flow operator."""
    return [net for argument in op.arg for net in ([argument.n] if argument.HasField("n") else argument.nets)]
