"""Rewriting: a graph is copied node by node, and rules may replace each node as it is added."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from layermodel.graph import sizes
from layermodel.graph.dataflow import Graph, Primitive, Value, resolved

Rule = Callable[..., "Value | tuple[Value, ...] | None"]
_R = TypeVar("_R", bound=Rule)


class RuleSet:
    """Rules by the primitive that they replace.

    A rule takes the node's inputs and attributes and returns its replacement, or None to decline. It
    matches a pattern by looking at `value.op` and `value.inputs`. What it builds is rewritten in turn.
    """

    def __init__(self, *bases: RuleSet) -> None:
        self.rules: dict[Primitive, list[Rule]] = {}
        for base in bases:
            for op, rules in base.rules.items():
                self.rules.setdefault(op, []).extend(rules)

    def __call__(self, *primitives: Primitive) -> Callable[[_R], _R]:
        def register(rule: _R) -> _R:
            for op in primitives:
                self.rules.setdefault(op, []).append(rule)
            return rule

        return register


class _RewritingGraph(Graph):
    """Applies rules to new nodes, and reuses an equal node where there is one."""

    def __init__(self, rules: RuleSet) -> None:
        super().__init__()
        self._rules = rules.rules
        self._seen: dict[Hashable, tuple[Value, ...]] = {}

    def add(self, op: Primitive, inputs: Sequence[Value], attrs: dict[str, Any]) -> tuple[Value, ...]:
        key = (op, tuple(inputs), self.origin.device, *((name, _key(attrs[name])) for name in sorted(attrs)))
        if key not in self._seen:
            self._seen[key] = self._rewrite(op, inputs, attrs)
        return self._seen[key]

    def _rewrite(self, op: Primitive, inputs: Sequence[Value], attrs: dict[str, Any]) -> tuple[Value, ...]:
        for rule in self._rules.get(op, ()):
            result = rule(*inputs, **attrs)
            if result is not None:
                return result if isinstance(result, tuple) else (result,)
        return super().add(op, inputs, attrs)


def rebuild(graph: Graph, rules: RuleSet, finish: Callable[[Value], Value] = lambda value: value) -> Graph:
    """A copy with the rules applied, equal nodes merged and dead nodes dropped.

    `finish` may replace each value once its node has been rewritten.
    """
    result = _RewritingGraph(rules)
    new = {value: result.add_input(value.name, value.type) for value in graph.inputs}
    with result.building():
        for node in graph.nodes:
            result.origin = node.origin
            attrs = resolved(node.attrs)
            outputs = result.add(node.op, [new[value] for value in node.inputs], attrs)
            for old, value in zip(node.outputs, map(finish, outputs)):
                new[old] = value
                value.name = value.name or old.name
                _carry_sizes(old, value)
    result.outputs = {name: new[value] for name, value in graph.outputs.items()}
    result.prune()
    return result


def _carry_sizes(old: Value, new: Value) -> None:
    """A size that depends on data gets a new symbol in the copy; later attributes still name the old one."""
    if old.shape != new.shape:
        for before, after in zip(old.shape, new.shape):
            sizes.unify(before, after)


def _key(attr: Any) -> Hashable:
    if isinstance(attr, np.ndarray):
        small = attr.nbytes <= 1024 and attr.dtype != object
        return (attr.dtype, attr.shape, attr.tobytes()) if small else id(attr)
    if isinstance(attr, list | tuple):
        return tuple(map(_key, attr))
    return attr if isinstance(attr, Hashable) else id(attr)
