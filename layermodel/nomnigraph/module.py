"""`NNModule`: a net as a graph to edit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from layermodel.core import Net, NetDef
from layermodel.core.pictures import Picture
from layermodel.core.wire import Message
from layermodel.errors import ArgumentError, ModelError, did_you_mean
from layermodel.graph import Node, Value
from layermodel.nomnigraph import matching
from layermodel.nomnigraph.conversion import NetGraph, unused_name
from layermodel.nomnigraph.nodes import Edge, Handles, NeuralNetData, NeuralNetOperator, NodeRef
from layermodel.nomnigraph.patterns import Drawable, NNMatchGraph, NNSubgraph, definition_of


class NNModule(Drawable):
    """A copy of a net as operator and tensor nodes. Each write to a blob is a tensor of its own.

    `device_map` gives blobs a DeviceOption. It annotates their tensors, and places the operators that
    write them unless those have a device already.
    """

    def __init__(self, net: Net | Message = None, device_map: Mapping[Any, Message] | None = None) -> None:
        if not isinstance(net, Net | NetDef | None):
            raise ArgumentError(f"A module is made from a core.Net or a NetDef, not from {net!r}.")
        self._graph = NetGraph(net.Proto() if isinstance(net, Net) else net or NetDef())
        self._handles = Handles(self._graph)
        self._place({str(name): option for name, option in (device_map or {}).items()})

    @property
    def dataFlow(self) -> NNModule:
        """The graph of nodes and edges, which is the module itself."""
        return self

    @property
    def operators(self) -> list[NodeRef]:
        """The operators in order of creation."""
        return self._handles.of(self._graph.ranks)

    @property
    def tensors(self) -> list[NodeRef]:
        """The tensors in order of creation."""
        return self._handles.of(self._graph.readers)

    @property
    def nodes(self) -> list[NodeRef]:
        """The operators, then the tensors."""
        return self.operators + self.tensors

    @property
    def controlFlow(self) -> list[NodeRef]:
        """The operators in an order in which they can run."""
        self._graph.sort()
        return self._handles.of(self._graph.nodes)

    def getMutableNodes(self) -> list[NodeRef]:
        """The same as `nodes`."""
        return self.nodes

    def createNode(self, data: NeuralNetOperator | NeuralNetData | Message) -> NodeRef:
        """A node without edges, whatever inputs and outputs an OperatorDef names."""
        if isinstance(data, NeuralNetData):
            return self._handles[self._graph.add_tensor(str(data.name))]
        return self._handles[self._graph.add_operator(definition_of(data))]

    def createUniqueDataNode(self, prefix: str = "_unique") -> NodeRef:
        """A tensor with an unused name that starts with the prefix."""
        return self.createNode(NeuralNetData(unused_name(prefix, self._graph.blob_names())))

    def deleteNode(self, node: NodeRef) -> None:
        """Delete a node with its edges."""
        self._graph.remove(self._handles.item(node))

    def replaceNode(self, old: NodeRef, new: NodeRef) -> None:
        """Move all edges of one node to another of its kind. The old one stays until it is deleted."""
        graph, item = self._graph, self._handles.item(old)
        if isinstance(item, Value):
            value = self._handles.tensor(new)
            graph.replace_uses(item, value)
            graph.replace_writes(item, value)
            graph.outputs = {name: value if out is item else out for name, out in graph.outputs.items()}
        elif (node := self._handles.operator(new)) is not item:
            self.replaceAsConsumer(old, new)
            graph.set_outputs(node, (*node.outputs, *item.outputs))
            graph.set_outputs(item, ())
            graph.ranks[node] = graph.ranks[item]

    def createEdge(self, tail: NodeRef, head: NodeRef) -> Edge:
        """Give an operator a further input, or a further output."""
        node, value, is_input = self._ends(tail, head)
        if is_input:
            self._graph.set_inputs(node, (*node.inputs, value))
        else:
            self._graph.set_outputs(node, (*node.outputs, value))
        return Edge(tail, head)

    def deleteEdge(self, tail: NodeRef | Edge, head: NodeRef | None = None) -> None:
        """Delete an edge, given as itself or as its two ends."""
        edge = tail if isinstance(tail, Edge) else Edge(tail, head)
        node, value, is_input = self._ends(*edge)
        values = list(node.inputs if is_input else node.outputs)
        if value not in values:
            raise ModelError(f"There is no edge from {edge.tail} to {edge.head}.")
        values.remove(value)
        (self._graph.set_inputs if is_input else self._graph.set_outputs)(node, values)

    def replaceProducer(self, tensor: NodeRef, op: NodeRef) -> None:
        """Make the tensor the operator's next output, and no other operator's."""
        value, node = self._handles.tensor(tensor), self._handles.operator(op)
        for writer in set(self._graph.writers[value]) - {node}:
            self._graph.set_outputs(writer, [out for out in writer.outputs if out is not value])
        if value.node is None:
            self.createEdge(op, tensor)

    def replaceAllUsesWith(self, old: NodeRef, new: NodeRef) -> None:
        """Make each reader of one tensor read another in its place."""
        self._graph.replace_uses(self._handles.tensor(old), self._handles.tensor(new))

    def replaceAsConsumer(self, old_op: NodeRef, new_op: NodeRef) -> None:
        """Move all inputs of one operator to another."""
        old, new = self._handles.operator(old_op), self._handles.operator(new_op)
        inputs = old.inputs
        self._graph.set_inputs(old, ())
        self._graph.set_inputs(new, (*new.inputs, *inputs))

    def deleteSubgraph(self, subgraph: NNSubgraph) -> None:
        """Delete all the subgraph's nodes. Tensors that lose their writer become inputs of the net."""
        for item in [self._handles.item(node) for node in subgraph.nodes]:
            self._graph.remove(item)

    def replaceSubgraph(
        self, subgraph: NNSubgraph, op: NodeRef, inputs: Sequence[NodeRef], outputs: Sequence[NodeRef]
    ) -> None:
        """Put one operator, with these inputs and outputs, in place of the subgraph's other nodes."""
        graph, node = self._graph, self._handles.operator(op)
        reads, writes = [*map(self._handles.tensor, inputs)], [*map(self._handles.tensor, outputs)]
        removed = {self._handles.item(member) for member in subgraph.nodes} - {node, *reads, *writes}
        for value in (item for item in removed if isinstance(item, Value)):
            if outside := [reader for reader in graph.readers[value] if reader not in removed | {node}]:
                raise ModelError(
                    f"{self._handles[outside[0]]} still reads {value.name!r}. List that tensor as an input "
                    "or output, or leave it out of the subgraph."
                )
        ranks = [graph.ranks[item] for item in removed if isinstance(item, Node)]
        graph.ranks[node] = min(ranks, default=graph.ranks[node])
        for item in removed:
            graph.remove(item)
        graph.set_inputs(node, reads)
        graph.set_outputs(node, ())
        for tensor in outputs:
            self.replaceProducer(tensor, op)

    def match(self, pattern: NNMatchGraph) -> Iterator[NNSubgraph]:
        """A subgraph for each node at which the pattern fits. The module may be edited between matches."""
        source = pattern.source()
        starts: list[Node | Value] = [*self._graph.ranks, *self._graph.readers]
        for start in starts:
            if start in self._graph and (found := matching.match(source, start, self._graph.readers)):
                subgraph = NNSubgraph(self._handles.of(found.values()))
                subgraph.induceEdges()
                yield subgraph

    def convertToCaffe2Proto(self, old_proto: Message = None) -> Message:
        """The graph as a NetDef, in running order. It has a name only if `old_proto` gives it one."""
        if not isinstance(old_proto, NetDef | None):
            raise ArgumentError(f"old_proto is a NetDef, such as net.Proto(), not {old_proto!r}.")
        return self._graph.to_net(old_proto)

    def picture(self) -> Picture:
        whole = NNSubgraph(self.nodes)
        whole.induceEdges()
        return whole.picture()

    def _ends(self, tail: NodeRef, head: NodeRef) -> tuple[Node, Value, bool]:
        a, b = self._handles.item(tail), self._handles.item(head)
        if isinstance(a, Node) and isinstance(b, Value):
            return a, b, False
        if isinstance(a, Value) and isinstance(b, Node):
            return b, a, True
        raise ModelError(f"An edge joins an operator and a tensor, not {tail} and {head}.")

    def _place(self, devices: Mapping[str, Message]) -> None:
        names = self._graph.blob_names()
        for name in devices.keys() - names:
            raise ModelError(f"device_map names {name!r}, which the net lacks.{did_you_mean(name, names)}")
        for tensor in self._handles.of(value for value in self._graph.readers if value.name in devices):
            tensor.annotation.device_option = devices[tensor.name]
            if tensor.hasProducer():
                option = tensor.producer.annotation.device_option
                if not option.HasField("device_type"):
                    option.MergeFrom(devices[tensor.name])
