"""Cuts one process's graph at its collectives, so that each stage compiles as an ordinary graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from layermodel.compiler.segments import VIEWS, symbols_of
from layermodel.graph import Graph, Node, Symbol, Value, sizes
from layermodel.ops.primitives.collectives import ALL_GATHER, ALL_REDUCE, Collective
from layermodel.ops.primitives.effects import WRITES
from layermodel.ops.primitives.indexing import GATHER

Needs = Mapping[Node, list[Value]]


@dataclass
class Stage:
    """Its graph shares nodes and values with the whole. The `collectives` follow it, in one round."""

    graph: Graph
    collectives: list[Node]


def cut(graph: Graph, private: Collection[str]) -> list[Stage]:
    """The stages in running order. `private` names the inputs that differ from process to process.

    The last stage makes the outputs and has all writes. Its checks read only what is equal everywhere, so
    once the round before it has passed, every process writes or none does.
    """
    needs = _needs(graph)
    levels, last = _levels(graph, needs, private)
    stages, wanted = [], dict[Value, None]()
    for level in reversed(range(last + 1)):
        own = [node for node in needs if levels[node] == level]
        collectives = [node for node in own if isinstance(node.op, Collective)]
        sent = [value for node in collectives for value in node.inputs]
        chosen = {node for node in own if not isinstance(node.op, Collective) and not _is_view(node)}
        results = [
            *(value for value in sent if value.node in chosen or _is_view(value.node)),
            *(value for value in wanted if value.node in chosen),
        ]
        part = Graph()
        part.outputs = {str(i): value for i, value in enumerate(dict.fromkeys(results))}
        if level == last:
            part.outputs = dict(graph.outputs)
        _fill(part, chosen, needs)
        wanted.update(dict.fromkeys([*(value for value in sent if value not in results), *part.inputs]))
        stages.append(Stage(part, collectives))
    return stages[::-1]


def _is_view(node: Node | None) -> bool:
    """Each stage makes its own, as kernels read through them for nothing."""
    return node is not None and node.op in VIEWS and node.op is not GATHER


def _fill(part: Graph, chosen: set[Node], needs: Needs) -> None:
    inputs: dict[Value, None] = {}

    def require(value: Value) -> None:
        if value.node and _is_view(value.node):
            chosen.add(value.node)
        elif value.node not in chosen:
            inputs[value] = None

    for value in part.outputs.values():
        require(value)
    for node in reversed(list(needs)):
        for value in needs[node] if node in chosen else ():
            require(value)
    part.nodes, part.inputs = [node for node in needs if node in chosen], list(inputs)[::-1]


def _needs(graph: Graph) -> dict[Node, list[Value]]:
    """For each node that matters, in order: its inputs, and the values that show its other sizes."""
    sources: dict[Symbol, Value] = {}
    for value in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
        for symbol in filter(None, map(sizes.lone_symbol, value.shape)):
            sources.setdefault(symbol, value)
    needs: dict[Node, list[Value]] = {}
    live = {value.node for value in graph.outputs.values()}
    for node in reversed(graph.nodes):
        if node.op.has_effect or node in live:
            shown = {sizes.lone_symbol(size) for value in node.inputs for size in value.shape}
            hidden = () if isinstance(node.op, Collective) else set(symbols_of(node)) - shown
            sized = [sources[symbol] for symbol in sorted(hidden, key=lambda symbol: symbol.serial)]
            needs[node] = [*node.inputs, *(value for value in sized if value.node is not node)]
            live.update(value.node for value in needs[node])
    return dict(reversed(needs.items()))


def _levels(graph: Graph, needs: Needs, private: Collection[str]) -> tuple[dict[Node, int], int]:
    """Collectives and checks run as early as they can, and the rest as late, so that an update fuses."""
    levels: dict[Node, int] = {}
    differing = {value for value in graph.inputs if value.name in private}
    last = 0
    for node, values in needs.items():
        sources = filter(None, (value.node for value in values))
        levels[node] = max((levels[x] + isinstance(x.op, Collective) for x in sources), default=0)
        differs = node.op not in (ALL_REDUCE, ALL_GATHER) and not differing.isdisjoint(values)
        differing.update(node.outputs if differs else ())
        must_report = differs and node.op.has_effect and node.op not in WRITES
        last = max(last, levels[node] + (must_report or isinstance(node.op, Collective)))
    latest = dict.fromkeys(needs, last)
    for node in reversed(levels):
        if not isinstance(node.op, Collective) and (node.op in WRITES or not node.op.has_effect):
            levels[node] = latest[node]
        for source in filter(None, (value.node for value in needs[node])):
            latest[source] = min(latest[source], levels[node])
    return levels, last
