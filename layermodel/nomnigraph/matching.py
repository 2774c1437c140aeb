"""Finding a pattern in a graph by following edges forwards, from nodes to values to their readers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from layermodel.graph import Node, Value

Item = Node | Value
Match = dict["Pattern", Item]


@dataclass(eq=False)
class Pattern:
    """Stands for one node or value.

    A strict pattern needs exactly its `successors`: a node's outputs in order, a value's readers in any
    order. Nothing is asked of what follows one that is not strict.
    """

    accepts: Callable[[Item], bool]
    strict: bool = False
    successors: list[Pattern] = field(default_factory=list)


def match(pattern: Pattern, start: Item, readers: Mapping[Value, Sequence[Node]]) -> Match | None:
    """What each part of the pattern stands for, if it fits at `start`."""

    def extend(pattern: Pattern, item: Item, found: Match) -> Iterator[Match]:
        if pattern in found:
            if found[pattern] is item:
                yield found
        elif pattern.accepts(item):
            successors = item.outputs if isinstance(item, Node) else readers[item]
            if not pattern.strict:
                yield found | {pattern: item}
            elif len(successors) == len(pattern.successors):
                yield from pair(
                    pattern.successors, successors, isinstance(item, Node), found | {pattern: item}
                )

    def pair(patterns: list[Pattern], items: Sequence[Item], in_order: bool, found: Match) -> Iterator[Match]:
        if not patterns:
            yield found
            return
        for i in range(1 if in_order else len(items)):
            for longer in extend(patterns[0], items[i], found):
                yield from pair(patterns[1:], [*items[:i], *items[i + 1 :]], in_order, longer)

    return next(extend(pattern, start, {}), None)
