"""Switch and Merge. A Switch leaves one of its outputs dead, and all that waits for that, until a Merge.

This works out under which conditions each tensor is alive, and turns each Merge into choices by condition.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from layermodel.errors import FormatError
from layermodel.interop.importing import limits
from layermodel.interop.tensorflow.nodes import SWITCHES, Graph, Node, all_sources, index_of

# Its inputs are a predicate and what to give if that is false and true. Only the chosen one is computed.
CHOICE = "Merge of two"
# What lies behind these is not looked at: a dataset, or the cycle of a loop.
ENDS = frozenset({"Exit", "IteratorGetNext", "IteratorGetNextSync", "NextIteration", "RefExit"})
_WRITERS = ("Apply", "Assign", "LookupTableInsert", "LookupTableRemove", "ResourceApply", "ResourceScatter")


class Outcome(NamedTuple):
    predicate: str
    value: bool


type Conditions = frozenset[Outcome]
ALWAYS: Conditions = frozenset()


class Liveness:
    """Looks at all that `outputs` wait for. Conditions of None mean that a node never runs."""

    def __init__(self, graph: Graph, outputs: Iterable[str], fed: Collection[str]) -> None:
        self._graph, self._fed = graph, fed
        self.of_node: dict[Node, Conditions | None] = {}
        self.level: dict[Node, int] = {}  # choices of one level do not depend on one another
        self._writer: dict[Node, Node] = {}
        self._read = {*outputs, *(tensor for node in graph.nodes.values() for tensor in node.inputs)}
        for node in graph.in_order([tensor for tensor in outputs if tensor not in fed], self._waits_for):
            self._visit(node)

    def reads(self, node: Node) -> list[str]:
        """The inputs that must be computed."""
        return [] if node.op in ENDS else [tensor for tensor in node.inputs if tensor not in self._fed]

    def of(self, reference: str) -> Conditions | None:
        if reference in self._fed:
            return ALWAYS
        node = self._graph.producer(reference)
        conditions = self.of_node[node]
        if conditions is None or node.op not in SWITCHES or reference == node.name:
            return conditions
        predicate, value = self._graph.origin(node.expect_inputs(2)[1], self._fed), bool(index_of(reference))
        constant = None if predicate in self._fed else self._graph.producer(predicate).value
        if constant is None:
            return _all_of([conditions, frozenset({Outcome(predicate, value)})])
        if constant().dtype != bool or constant().size != 1:
            raise node.damaged("its predicate is not one boolean")
        return conditions if constant().item() == value else None

    def _waits_for(self, node: Node) -> list[str]:
        fed_whole = (name for name in node.after if name in self._fed or f"{name}:0" in self._fed)
        return [] if node.op in ENDS else [*self.reads(node), *sorted(set(node.after).difference(fed_whole))]

    def _visit(self, node: Node) -> None:
        sources = self._waits_for(node)
        if node.op in ("Merge", "RefMerge"):
            self._merge(node)
            sources = self.reads(node)
        else:
            self.of_node[node] = _all_of(map(self.of, sources))
        self._set_level(node, sources)
        if self.of_node[node] is not None:
            self._note_writers(node)

    def _set_level(self, node: Node, sources: Iterable[str]) -> None:
        below = max((self.level[self._graph.producer(source)] for source in sources), default=0)
        self.level[node] = below + (node.op == CHOICE)

    def _note_writers(self, node: Node) -> None:
        """Control inputs are dropped, so one that changes what the node reads must not pass unnoticed."""
        for source in self._waits_for(node):
            if writer := self._writer.get(self._graph.producer(source)):
                self._writer[node] = writer
                if source in node.after:
                    node.problem = f"waits for {writer.op} {writer.name!r}, which changes the model"
        if node.op.startswith(_WRITERS):
            self._writer[node] = node

    def _merge(self, node: Node) -> None:
        options = [
            (i, alive) for i, tensor in enumerate(node.inputs) if (alive := self.of(tensor)) is not None
        ]
        tensors = [node.inputs]
        if node.output(1) in self._read:
            numbers = np.arange(len(node.inputs), dtype=np.int32)
            tensors.append([self._graph.constant(f"{node.name}/index", np.asarray(i)) for i in numbers])
            for constant in map(self._graph.producer, tensors[1]):
                self._visit(constant)
        self.of_node[node] = _shared(options) if options else None
        chosen = self._chosen(node, options, tensors) if options else []
        if chosen is None:
            node.problem = "inputs that do not come from the two sides of a Switch"
            node.inputs = []
        else:
            node.op, node.inputs, node.after = "IdentityN", chosen, all_sources(node)

    def _chosen(
        self, merge: Node, options: Sequence[tuple[int, Conditions]], tensors: list[list[str]]
    ) -> list[str] | None:
        """From each list of tensors, the one at the position of the option that is alive."""
        if len(options) == 1:
            return [listed[options[0][0]] for listed in tensors]
        shared = _shared(options)
        for predicate in sorted({outcome.predicate for outcome in options[0][1] - shared}):
            outcomes = Outcome(predicate, False), Outcome(predicate, True)
            sides = [[option for option in options if outcome in option[1]] for outcome in outcomes]
            known_in_time = (alive := self.of(predicate)) is not None and alive <= shared
            splits = all(side and _shared(side) == shared | {x} for side, x in zip(sides, outcomes))
            if known_in_time and splits and sum(map(len, sides)) == len(options):
                if_false, if_true = (self._chosen(merge, side, tensors) for side in sides)
                if if_false is None or if_true is None:
                    return None
                choices = [
                    self._graph.new(f"{merge.name}/choice", CHOICE, predicate, *pair)
                    for pair in zip(if_false, if_true)
                ]
                for choice in choices:
                    self.of_node[choice] = shared
                    self._set_level(choice, self.reads(choice))
                return [choice.output() for choice in choices]
        return None


def _shared(options: Sequence[tuple[int, Conditions]]) -> Conditions:
    return frozenset.intersection(*(conditions for _, conditions in options))


def _all_of(parts: Iterable[Conditions | None]) -> Conditions | None:
    total = ALWAYS
    for conditions in parts:
        if conditions is None:
            return None
        total = total if conditions <= total else total | conditions
    if len(total) > limits.MAX_DEPTH:
        raise FormatError(f"The model nests branches more than {limits.MAX_DEPTH} deep.")
    return total if len({outcome.predicate for outcome in total}) == len(total) else None
