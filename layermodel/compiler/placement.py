"""Cuts a graph into stages that each run on one device. What passes between two stages is copied."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from layermodel.compiler.segments import symbols_of
from layermodel.graph import Dim, Graph, Node, Symbol, Type, Value, sizes
from layermodel.ops.primitives.effects import REQUIRE, REQUIRE_FINITE, WRITES
from layermodel.ops.primitives.sources import CONSTANT, IOTA, SIZES

HOST = "cpu"
_SOURCES = (CONSTANT, IOTA, SIZES)  # each stage makes its own, which is cheaper than a copy


@dataclass
class Stage:
    """Its graph shares nodes and values with the whole; its inputs may come from earlier stages.

    `carriers` are inputs of shape [size, 0] that nothing reads. They tell the CPU the sizes that it needs.
    """

    graph: Graph
    device: str
    carriers: list[Value]


def place(graph: Graph, device_of: Callable[[Node], str]) -> list[Stage]:
    """The stages in running order.

    A device's writes to state are all in its last stage, and the CPU's are in the very last. So when the
    other devices put their writes off until the end, every check comes before any write.
    """
    kept = set(graph.outputs.values())
    devices = {n: device_of(n) for n in graph.nodes if n.op not in _SOURCES or n.outputs[0] in kept}
    needs = _needs(graph)
    stages, wanted = [], set(kept)
    for device, own in reversed(_turns(devices, needs)):
        read = dict.fromkeys(value for node in own for value in node.inputs)
        chosen = {*own, *(value.node for value in read if value.op in _SOURCES)}
        part = Graph()
        part.nodes = [node for node in graph.nodes if node in chosen]
        part.inputs = [value for value in read if value.node not in chosen]
        made = [value for node in own for value in node.outputs]
        part.outputs = {str(i): value for i, value in enumerate(made) if value in wanted}
        wanted.update(v for node in own for v in needs[node] if v.node not in chosen)
        carriers = _carriers(part, graph) if device == HOST else []
        part.inputs += carriers
        stages.append(Stage(part, device, carriers))
    return stages[::-1]


def _size_sources(graph: Graph) -> dict[Symbol, Value]:
    """The first value whose shape shows each symbol."""
    sources: dict[Symbol, Value] = {}
    for value in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
        for symbol in filter(None, map(sizes.lone_symbol, value.shape)):
            sources.setdefault(symbol, value)
    return sources


def _needs(graph: Graph) -> dict[Node, list[Value]]:
    """What must exist before each node runs: its inputs, and the values that its sizes are found with."""
    sources = _size_sources(graph)
    needs: dict[Node, list[Value]] = {}
    for node in graph.nodes:
        sized = [sources[symbol] for symbol in symbols_of(node) if symbol in sources]
        through = [value for x in node.inputs if x.node and x.op in _SOURCES for value in needs[x.node]]
        needs[node] = [*node.inputs, *through, *(value for value in sized if value.node is not node)]
    return needs


def _turns(devices: Mapping[Node, str], needs: Mapping[Node, list[Value]]) -> list[tuple[str, list[Node]]]:
    """Each node runs as late as it can, so that a table's whole update stays in one stage, and fuses."""
    depth = dict.fromkeys(devices, 0)  # changes of device between a node and the end
    next_effect = 0
    for node in reversed(depth):
        if node.op.has_effect and node.op not in (*WRITES, REQUIRE, REQUIRE_FINITE):  # these keep their order
            depth[node] = next_effect = max(depth[node], next_effect)
        for source in (value.node for value in needs[node]):
            if source is not None and source in depth and source.op not in _SOURCES:
                depth[source] = max(depth[source], depth[node] + (devices[source] != devices[node]))
    turns: list[tuple[str, list[Node]]] = []
    for level in sorted(set(depth.values()), reverse=True):
        nodes = [node for node in devices if depth[node] == level]
        previous = turns[-1][0] if turns else None
        present = dict.fromkeys(devices[node] for node in nodes)
        for device in sorted(present, key=lambda d: (d == HOST and level == 0, d != previous)):
            if not turns or turns[-1][0] != device:
                turns.append((device, []))
            turns[-1][1].extend(node for node in nodes if devices[node] == device)
    return turns


def _carriers(part: Graph, whole: Graph) -> list[Value]:
    shown = {sizes.lone_symbol(size) for value in part.inputs for size in value.shape}
    sources, own = _size_sources(whole), set(part.nodes)
    used = dict.fromkeys(symbol for node in part.nodes for symbol in symbols_of(node))
    return [
        Value(Type(np.bool_, [Dim({(symbol,): 1}), 0]), name=symbol.name)
        for symbol in used
        if symbol not in shown and symbol in sources and sources[symbol].node not in own
    ]
