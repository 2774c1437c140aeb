"""Between a net, where blobs are overwritten, and a dataflow graph, where each value is written once."""

import itertools
from collections import Counter
from collections.abc import Collection

import numpy as np

from layermodel.core.wire import Message, OperatorDef, arguments_of, set_argument
from layermodel.errors import ModelError
from layermodel.graph import Node, Origin, Primitive, Type, Value
from layermodel.nomnigraph.editing import EditableGraph


class NetOperator(Primitive):
    """An operator of a net that is not yet expanded. Its attribute `definition` is the OperatorDef."""


_NET_OPERATOR = NetOperator()
_UNTYPED = Type(np.void, ())  # a net's blobs get their types only when it is traced


class NetGraph(EditableGraph):
    """A net's operators as nodes. Every write to a blob is a new value, so names repeat."""

    def __init__(self, net: Message) -> None:
        super().__init__()
        self._settings = copy_of(net, without=("name", "op"))
        latest: dict[str, Value] = {}

        def read(name: str) -> Value:
            if name not in latest:
                latest[name] = self.add_tensor(name)
            return latest[name]

        for op in net.op:
            node = self.add_operator(op)
            self.set_inputs(node, map(read, op.input))
            self.set_outputs(node, map(self.add_tensor, op.output))
            latest.update(zip(op.output, node.outputs))
        self.outputs = {name: read(name) for name in net.external_output}
        self._unused_inputs = set(net.external_input) - set(latest)

    def add_operator(self, definition: Message) -> Node:
        node = Node(_NET_OPERATOR, (), {"definition": copy_of(definition)}, (), Origin())
        self.insert(node)
        return node

    def add_tensor(self, name: str) -> Value:
        value = Value(_UNTYPED, name=name)
        self.insert(value)
        return value

    def blob_names(self) -> set[str]:
        return {value.name for value in self.readers} | self._unused_inputs

    def to_net(self, old_net: Message) -> Message:
        """The operators in running order. Settings come from `old_net` if given, else from the source."""
        self.sort()
        net = copy_of(old_net or self._settings, without=("op", "external_input", "external_output"))
        # An output whose tensor was deleted passes to another tensor of that name.
        present = {value.name: value for node in self.nodes for value in node.outputs}
        kept = (value if value in self else present.get(name) for name, value in self.outputs.items())
        outputs = {value.name: value for value in kept if value is not None}
        net.op.extend(self._definitions(outputs))
        inputs = dict.fromkeys(v.name for v in (*self.inputs, *outputs.values()) if v.node is None)
        declared = [n for n in self._settings.external_input if n in inputs or n in self._unused_inputs]
        net.external_input.extend(dict.fromkeys([*declared, *inputs]))
        net.external_output.extend(outputs)
        if losses := arguments_of(net).get("losses"):
            set_argument(net, "losses", [name for name in losses if name in present or name in inputs])
        return net

    def _definitions(self, outputs: dict[str, Value]) -> list[Message]:
        """Blobs keep their names. A value that would be overwritten before its last use is copied first."""
        taken = self.blob_names()
        uses_left = Counter(value for node in self.nodes for value in node.inputs)
        blob_of = {value: value.name for value in self.inputs}
        held: dict[str, list[Value]] = {}
        for value in self.inputs:
            held.setdefault(value.name, []).append(value)
        final = {name for name, value in outputs.items() if value.node is None}
        definitions = []
        for node in self.nodes:
            reads = [blob_of[value] for value in node.inputs]
            uses_left.subtract(node.inputs)
            for value in node.outputs:
                name = value.name
                others = [v for v in node.outputs if v.name == name and v is not value]
                is_output = outputs.get(name) is value
                if not is_output and (name in final or (others and uses_left[value])):
                    name = unused_name(name, taken)
                elif needed := [old for old in held.get(name, ()) if uses_left[old]]:
                    spare = unused_name(name, taken)
                    definitions.append(OperatorDef(type="Copy", input=[name], output=[spare]))
                    blob_of |= dict.fromkeys(needed, spare)
                    taken.add(spare)
                if is_output:
                    final.add(name)
                blob_of[value], held[name] = name, [value]
                taken.add(name)
            definition = copy_of(node.attrs["definition"])
            if not definition.type:
                raise ModelError("An operator has no type. Give its OperatorDef one.")
            definition.input[:], definition.output[:] = reads, [blob_of[value] for value in node.outputs]
            definitions.append(definition)
        return definitions


def unused_name(prefix: str, taken: Collection[str]) -> str:
    return next(name for number in itertools.count() if (name := f"{prefix}_{number}") not in taken)


def copy_of(message: Message, without: Collection[str] = ()) -> Message:
    copy = type(message)()
    copy.CopyFrom(message)
    for name in without:
        copy.ClearField(name)
    return copy
