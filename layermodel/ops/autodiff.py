"""Reverse-mode differentiation of a run of nodes, by their primitives' gradient rules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from layermodel.graph import Array, Node, Primitive, Type, Value
from layermodel.ops.primitives import shapes
from layermodel.ops.primitives.base import Grads, Namespace, Rows, register
from layermodel.ops.primitives.indexing import scatter_add


def differentiate(
    nodes: Sequence[Node], seeds: Mapping[Value, Value], inputs: Sequence[Value]
) -> list[Value | Rows | None]:
    """The gradient of each input, given those of some outputs of `nodes`. None stands for zero."""
    active = {value for value in inputs if value.dtype.kind == "f"}
    for node in nodes:
        if type(node.op).gradient and not active.isdisjoint(node.inputs):
            active.update(value for value in node.outputs if value.dtype.kind == "f")
    parts: dict[Value, list[Value | Rows]] = {
        value: [seed] for value, seed in seeds.items() if value in active
    }
    for node in reversed(nodes):
        rule = type(node.op).gradient
        if rule is None or not any(out in parts for out in node.outputs):
            continue
        grads = tuple(densify(_total(parts.get(out, []), out), out) for out in node.outputs)
        ends = (grads, node.outputs) if len(grads) > 1 else (grads[0], node.outputs[0])
        for value, grad in zip(node.inputs, rule(*ends, *node.inputs, **node.attrs)):
            if grad is not None and value in active:
                parts.setdefault(value, []).append(grad)
    return [_total(parts.get(value, []), value) for value in inputs]


def densify(grad: Value | Rows | None, like: Value) -> Value:
    if grad is None:
        return shapes.zeros_like(like)
    return scatter_add(grad.rows, grad.ids, like.shape[0]) if isinstance(grad, Rows) else grad


def _total(parts: list[Value | Rows], like: Value) -> Value | Rows | None:
    if len(parts) < 2:
        return parts[0] if parts else None
    sparse = [part for part in parts if isinstance(part, Rows)]
    if len(sparse) == len(parts) and len({part.ids.dtype for part in sparse}) == 1:
        return Rows(
            shapes.concat([part.ids for part in sparse], 0), shapes.concat([p.rows for p in sparse], 0)
        )
    first, *rest = (densify(part, like) for part in parts)
    return sum(rest, first)


class WithGradient(Primitive):
    """Passes on its first input, and sends the gradient to the others by a given rule."""

    @staticmethod
    def infer(result: Type, *inputs: Type, rule: Any) -> Type:
        return result

    @staticmethod
    def gradient(grad: Value, out: Value, result: Value, *inputs: Value, rule: Any) -> Grads:
        return (None, *rule(grad))

    @staticmethod
    def compute(xp: Namespace, result: Array, *inputs: Array, rule: Any) -> Array:
        return result


WITH_GRADIENT = register(WithGradient)


def with_gradient(
    result: Value, inputs: Sequence[Value], rule: Callable[[Value], Sequence[Value | None]]
) -> Value:
    """`result`, with `rule(grad)` as the gradients of `inputs`: for when the derived ones are unstable."""
    return WITH_GRADIENT(result, *inputs, rule=rule)
