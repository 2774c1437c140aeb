"""The handles by which users see a graph's operators and tensors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from layermodel.core.wire import DeviceOptionProto, Message, OperatorDef
from layermodel.errors import ArgumentError, ModelError
from layermodel.graph import Node, Value
from layermodel.nomnigraph.conversion import NetGraph, copy_of


@dataclass(frozen=True)
class _Named:
    name: str

    def getName(self) -> str:
        """The operator's type, or the tensor's name."""
        return self.name


class NeuralNetOperator(_Named):
    """An operator of the given type, for `createNode`."""


class NeuralNetData(_Named):
    """A tensor of the given name, for `createNode`."""


class Edge(NamedTuple):
    """An arrow from the node `tail` to the node `head`."""

    tail: Any
    head: Any


class Annotation:
    """Facts attached to a node. Only `operator_def` and its `device_option` reach the converted net."""

    def __init__(self) -> None:
        self._definition = OperatorDef()
        self._device = ""
        self._device_type = 0
        self._key_node: NodeRef | None = None
        self._length_node: NodeRef | None = None
        self._component_levels: list[str] = []

    @property
    def operator_def(self) -> Message:
        """The operator's arguments, engine and so on. Its inputs and outputs come from the edges."""
        return self._definition

    @operator_def.setter
    def operator_def(self, definition: Message) -> None:
        if not isinstance(definition, OperatorDef):
            raise ArgumentError(f"operator_def is an OperatorDef, not {definition!r}.")
        op_type = definition.type or self._definition.type
        self._definition.CopyFrom(definition)
        self._definition.type = op_type

    @property
    def device_option(self) -> Message:
        """Where the operator runs."""
        return self._definition.device_option

    @device_option.setter
    def device_option(self, option: Message) -> None:
        if not isinstance(option, DeviceOptionProto):
            raise ArgumentError(f"A device is given as core.DeviceOption(...), not as {option!r}.")
        self._definition.device_option.CopyFrom(option)
        self._definition.device_option.SetInParent()

    def hasDeviceOption(self) -> bool:
        """Whether `device_option` has been set."""
        return bool(self._definition.HasField("device_option"))

    def getDevice(self) -> str:
        """The label that `setDevice` stored."""
        return self._device

    def setDevice(self, device: str) -> None:
        """Store a label for a device. To place the operator, set `device_option`."""
        self._device = device

    def getDeviceType(self) -> int:
        """The number that `setDeviceType` stored."""
        return self._device_type

    def setDeviceType(self, device_type: int) -> None:
        """Store a device type. To place the operator, set `device_option`."""
        self._device_type = device_type

    def getKeyNode(self) -> NodeRef | None:
        """The node that `setKeyNode` stored."""
        return self._key_node

    def setKeyNode(self, node: NodeRef) -> None:
        """Store the node that holds a lookup's ids."""
        self._key_node = node

    def getLengthNode(self) -> NodeRef | None:
        """The node that `setLengthNode` stored."""
        return self._length_node

    def setLengthNode(self, node: NodeRef) -> None:
        """Store the node that holds a lookup's lengths."""
        self._length_node = node

    def getComponentLevels(self) -> list[str]:
        """The labels that `setComponentLevels` stored."""
        return list(self._component_levels)

    def setComponentLevels(self, levels: Iterable[str]) -> None:
        """Store labels for the parts of the model that the node belongs to."""
        self._component_levels = list(levels)


class Handles(dict[Node | Value, "NodeRef"]):
    """The one handle of each node and value of a graph."""

    def __init__(self, graph: NetGraph) -> None:
        self.graph = graph

    def __missing__(self, item: Node | Value) -> NodeRef:
        self[item] = NodeRef(item, self)
        return self[item]

    def of(self, items: Iterable[Node | Value]) -> list[NodeRef]:
        return [self[item] for item in items]

    def item(self, node: NodeRef) -> Node | Value:
        if not isinstance(node, NodeRef):
            raise ArgumentError(f"Expected a node, such as createNode returns, not {node!r}.")
        if node._item not in self.graph:
            raise ModelError(f"{node} has been deleted, or belongs to another module.")
        return node._item

    def operator(self, node: NodeRef) -> Node:
        item = self.item(node)
        if not isinstance(item, Node):
            raise ModelError(f"An operator is needed here, not {node}.")
        return item

    def tensor(self, node: NodeRef) -> Value:
        item = self.item(node)
        if not isinstance(item, Value):
            raise ModelError(f"A tensor is needed here, not {node}.")
        return item


class NodeRef:
    """An operator or a tensor. Each `getX()` is also the property `x`."""

    def __init__(self, item: Node | Value, handles: Handles) -> None:
        self._item, self._handles, self._annotation = item, handles, Annotation()
        if isinstance(item, Node):
            self._annotation._definition = item.attrs["definition"]

    def isOperator(self) -> bool:
        """Whether the node is an operator."""
        return isinstance(self._item, Node)

    def isTensor(self) -> bool:
        """Whether the node is a tensor."""
        return isinstance(self._item, Value)

    def getName(self) -> str:
        """An operator's type, or a tensor's blob name."""
        return self._item.name if isinstance(self._item, Value) else str(self._item.attrs["definition"].type)

    def getType(self) -> str:
        """`Operator` or `Tensor`."""
        return "Operator" if self.isOperator() else "Tensor"

    def getInputs(self) -> list[NodeRef]:
        """The tensors that an operator reads, in argument order."""
        return self._handles.of(self._handles.operator(self).inputs)

    def getOutputs(self) -> list[NodeRef]:
        """The tensors that an operator writes, in order."""
        return self._handles.of(self._handles.operator(self).outputs)

    def hasProducer(self) -> bool:
        """Whether an operator writes the tensor."""
        return self._handles.tensor(self).node is not None

    def getProducer(self) -> NodeRef:
        """The operator that writes a tensor. An input of the net has none, which is an error."""
        producer = self._handles.tensor(self).node
        if producer is None:
            raise ModelError(f"{self} is an input, so it has no producer. Check hasProducer() first.")
        return self._handles[producer]

    def getConsumers(self) -> list[NodeRef]:
        """The operators that read the tensor, once per use."""
        return self._handles.of(self._handles.graph.readers[self._handles.tensor(self)])

    def getOperatorPredecessors(self) -> list[NodeRef]:
        """The operators that write an operator's inputs, each once."""
        return list(dict.fromkeys(x.getProducer() for x in self.getInputs() if x.hasProducer()))

    def getOperatorSuccessors(self) -> list[NodeRef]:
        """The operators that read an operator's outputs, each once."""
        return list(dict.fromkeys(op for x in self.getOutputs() for op in x.getConsumers()))

    def getOperator(self) -> NeuralNetOperator:
        """An operator's type, as `createNode` takes it."""
        self._handles.operator(self)
        return NeuralNetOperator(self.getName())

    def getTensor(self) -> NeuralNetData:
        """A tensor's name, as `createNode` takes it."""
        return NeuralNetData(self._handles.tensor(self).name)

    def getAnnotation(self) -> Annotation:
        """The node's own annotation: changing it changes the node."""
        return self._annotation

    def setAnnotation(self, annotation: Annotation) -> None:
        """Copy an annotation. One that names no operator leaves this one's arguments as they are."""
        if not isinstance(annotation, Annotation):
            raise ArgumentError(f"Expected an Annotation, not {annotation!r}.")
        own, given = self._annotation._definition, copy_of(annotation.operator_def)
        vars(self._annotation).update(vars(annotation), _definition=own)
        if given.type:
            own.CopyFrom(given)
        else:
            own.MergeFrom(given)

    name = property(getName)
    type = property(getType)
    inputs = property(getInputs)
    outputs = property(getOutputs)
    producer = property(getProducer)
    consumers = property(getConsumers)
    operator = property(getOperator)
    tensor = property(getTensor)
    annotation = property(getAnnotation, setAnnotation)

    def __repr__(self) -> str:
        return f"{self.getType()} {self.getName()!r}"
