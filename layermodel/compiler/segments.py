"""Cuts a graph into stretches that have kernels and stretches that run their array implementations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from layermodel.graph import Dim, Graph, Node, Symbol, Value, sizes
from layermodel.ops.primitives.effects import WRITES
from layermodel.ops.primitives.indexing import GATHER
from layermodel.ops.primitives.shapes import BROADCAST, RESHAPE, SPLIT, TRANSPOSE
from layermodel.ops.primitives.sources import CONSTANT, IOTA, SIZES

# Kernels read through these, so each segment repeats the ones that it needs.
VIEWS = (RESHAPE, TRANSPOSE, BROADCAST, SPLIT, GATHER, CONSTANT, IOTA, SIZES)


@dataclass
class Segment:
    """Its graph shares nodes and values with the whole; its inputs may come from earlier segments."""

    graph: Graph
    native: bool


def partition(graph: Graph, has_kernel: Callable[[Node], bool]) -> list[Segment]:
    native = {node for node in graph.nodes if has_kernel(node)}
    passed_on = [value for value in graph.outputs.values() if value.node is None]
    if len(native) == len(graph.nodes) and all(map(_is_plain_data, passed_on)):
        return [Segment(graph, True)]
    level: dict[Node | None, int] = {None: 0}  # native nodes have odd levels
    carriers = {s: value for value in graph.inputs for size in value.shape if (s := sizes.lone_symbol(size))}
    needs: dict[Node, list[Value]] = {}
    for node in graph.nodes:
        # A size reaches a segment as the size of some array.
        needs[node] = [*node.inputs, *(carriers[s] for s in dict.fromkeys(symbols_of(node)) if s in carriers)]
        level[node] = max([0, *(level[value.node] for value in needs[node])])
        if node.op not in VIEWS or node not in native:
            level[node] += level[node] % 2 != (node in native)
        for value in node.outputs:
            for symbol in filter(None, map(sizes.lone_symbol, value.shape)):
                carriers.setdefault(symbol, value)
    writes = [node for node in graph.nodes if node.op in WRITES]
    last = max(level.values())
    level |= dict.fromkeys(writes, last + (last % 2 != native.issuperset(writes)))

    floating = {node for node in native if node.op in VIEWS}
    wanted = set(graph.outputs.values())
    final = {value.node for value in wanted}
    segments = []
    for number in reversed(range(max(level.values()) + 1)):
        chosen = {n for n in graph.nodes if level[n] == number and (n not in floating or n in final)}
        part, inputs = Graph(), dict[Value, None]()
        for node in reversed(graph.nodes):
            for value in needs[node] if node in chosen else ():
                if value.node in floating:
                    chosen.add(value.node)
                elif value.node not in chosen:
                    inputs[value] = None
        part.nodes, part.inputs = [node for node in graph.nodes if node in chosen], list(inputs)
        made = [value for node in part.nodes if level[node] == number for value in node.outputs]
        part.outputs = {str(i): value for i, value in enumerate(made) if value in wanted}
        wanted.update(inputs)
        if part.nodes:
            segments.append(Segment(part, number % 2 == 1))
    return segments[::-1]


def _is_plain_data(value: Value) -> bool:
    """Whether a kernel can copy it. One that copied strings would not count its references to them."""
    return value.dtype.kind in "fiub" and all(isinstance(size, int) for size in value.shape[1:])


def symbolic_sizes(node: Node) -> Iterator[Dim]:
    """Every symbolic size in a node's types and attributes."""

    def within(item: Any) -> Iterator[Dim]:
        if isinstance(item, Dim):
            yield item
        elif isinstance(item, tuple):
            for part in item:
                yield from within(part)
        elif isinstance(item, Graph):
            for inner in item.nodes:
                yield from symbolic_sizes(inner)

    yield from within((*(value.shape for value in (*node.inputs, *node.outputs)), *node.attrs.values()))


def symbols_of(node: Node) -> Iterator[Symbol]:
    for size in symbolic_sizes(node):
        yield from sizes.symbols(size)
