"""Small graphs beside a module: parts of it, patterns to look for in it, and graphs of anything."""

import shutil
import subprocess
from collections.abc import Iterable
from typing import Any

from layermodel.core.pictures import Box, Picture, draw_graph
from layermodel.core.wire import Message, OperatorDef
from layermodel.errors import ArgumentError, ModelError
from layermodel.graph import Node, Value
from layermodel.nomnigraph.matching import Pattern
from layermodel.nomnigraph.nodes import Edge, NeuralNetData, NeuralNetOperator, NodeRef


class Drawable:
    """`str` gives DOT text, and notebooks show the picture."""

    def picture(self) -> Picture:
        """A drawing of the nodes and edges."""
        raise NotImplementedError

    def __str__(self) -> str:
        return self.picture().dot

    def _repr_svg_(self) -> str | None:
        return self.picture().svg_if_cheap()


class NNSubgraph(Drawable):
    """Some nodes of a module. Its picture shows edges once `induceEdges` has been called."""

    def __init__(self, nodes: Iterable[NodeRef] = ()) -> None:
        self._nodes: dict[NodeRef, None] = {}
        self._edges: list[Edge] = []
        for node in nodes:
            self.addNode(node)

    @property
    def nodes(self) -> list[NodeRef]:
        """The nodes in the order they were added, which for a match is the pattern's."""
        return list(self._nodes)

    def addNode(self, node: NodeRef) -> None:
        """Add a node, unless it is there."""
        if not isinstance(node, NodeRef):
            raise ArgumentError(f"A subgraph holds a module's nodes, not {node!r}.")
        self._nodes[node] = None

    def hasNode(self, node: NodeRef) -> bool:
        """Whether the node belongs to the subgraph."""
        return node in self._nodes

    def induceEdges(self) -> None:
        """Take on the module's edges between these nodes."""
        self._edges = []
        for op in filter(NodeRef.isOperator, self._nodes):
            self._edges += [Edge(x, op) for x in op.inputs if x in self._nodes]
            self._edges += [Edge(op, x) for x in op.outputs if x in self._nodes]

    def picture(self) -> Picture:
        return draw_graph({node: Box([node.name], node.isOperator()) for node in self._nodes}, self._edges)

    def __len__(self) -> int:
        return len(self._nodes)


class Graph(Drawable):
    """A graph of any objects, for drawing."""

    def __init__(self) -> None:
        self._boxes: dict[Any, Box] = {}
        self._edges: list[Edge] = []

    def createNode(self, data: object) -> Any:
        """A node that shows `str(data)`."""
        node = object()
        self._boxes[node] = Box([str(data)], is_step=True)
        return node

    def createEdge(self, tail: Any, head: Any) -> Edge:
        """Join two of this graph's nodes."""
        if tail not in self._boxes or head not in self._boxes:
            raise ModelError("An edge joins two nodes that this graph's createNode returned.")
        self._edges.append(Edge(tail, head))
        return self._edges[-1]

    def picture(self) -> Picture:
        return draw_graph(self._boxes, self._edges)


class NNMatchGraph(Graph):
    """A pattern for `NNModule.match`, which starts at its one node without incoming edges."""

    def createNode(self, data: NeuralNetOperator | NeuralNetData | Message, strict: bool = False) -> Pattern:
        """An operator matches by type, and a tensor matches any tensor.

        A strict node needs exactly the pattern's successors. At any other, matching stops.
        """
        if isinstance(data, NeuralNetData):
            name, pattern = data.name, Pattern(lambda item: isinstance(item, Value), strict)
        else:
            name = definition_of(data).type
            pattern = Pattern(
                lambda item: isinstance(item, Node) and item.attrs["definition"].type == name, strict
            )
        self._boxes[pattern] = Box([name], is_step=not isinstance(data, NeuralNetData))
        return pattern

    def createEdge(self, tail: Pattern, head: Pattern) -> Edge:
        """Make `head` the next successor of `tail`. One is an operator, and the other a tensor."""
        if (
            tail in self._boxes
            and head in self._boxes
            and self._boxes[tail].is_step == self._boxes[head].is_step
        ):
            raise ModelError("An edge joins an operator and a tensor, so this one could never match.")
        edge = super().createEdge(tail, head)
        tail.successors.append(head)
        return edge

    def source(self) -> Pattern:
        """The one node without incoming edges."""
        heads = {edge.head for edge in self._edges}
        sources: list[Pattern] = [pattern for pattern in self._boxes if pattern not in heads]
        if len(sources) != 1:
            raise ModelError(f"A pattern needs one node without incoming edges; this has {len(sources)}.")
        return sources[0]


def definition_of(data: NeuralNetOperator | Message) -> Message:
    if isinstance(data, NeuralNetOperator):
        return OperatorDef(type=data.name)
    if not isinstance(data, OperatorDef):
        raise ArgumentError(
            f"A node is a NeuralNetOperator, a NeuralNetData or an OperatorDef, not {data!r}."
        )
    return data


def render(graph: object) -> None:
    """Print a graph: as text art if the program `graph-easy` is installed, else as DOT."""
    text = str(graph)
    if program := shutil.which("graph-easy"):
        text = subprocess.run([program], input=text, capture_output=True, encoding="utf-8", check=True).stdout
    print(text)
