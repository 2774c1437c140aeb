"""From a GraphDef to one flat graph: calls are written out, and every choice becomes Switch and Merge."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

import numpy as np

from layermodel.core.wire import Message
from layermodel.errors import FormatError
from layermodel.interop.importing import limits
from layermodel.interop.tensorflow.messages import BOOL, AttrValue, TensorReader
from layermodel.interop.tensorflow.nodes import Graph, Node, all_sources, tensor_name

GRAPH_VERSION = 2474  # that of TensorFlow 2.22
_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_BATCH_NORM = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3")
# A function names outputs where a graph numbers them. Other operators have one name for all of theirs.
_OUTPUT_NAMES: Mapping[str, Sequence[str]] = {
    "FusedBatchNorm": _BATCH_NORM,
    "FusedBatchNormV2": _BATCH_NORM,
    "FusedBatchNormV3": _BATCH_NORM,
    "Merge": ("output", "value_index"),
    "SparseFillEmptyRows": ("output_indices", "output_values", "empty_row_indicator", "reverse_index_map"),
    "SparseReshape": ("output_indices", "output_shape"),
    "Switch": ("output_false", "output_true"),
    "TopKV2": ("values", "indices"),
    "Unique": ("y", "idx"),
}


def flattened(graph_def: Message) -> Graph:
    if graph_def.versions.min_consumer > GRAPH_VERSION:
        raise FormatError(
            f"The graph needs a reader of version {graph_def.versions.min_consumer}, and this one has "
            f"{GRAPH_VERSION}. Upgrade layermodel, or export with TensorFlow 2.22 or earlier."
        )
    limits.require_node_count(len(graph_def.node))
    flattener = _Flattener(graph_def)
    for node in map(flattener.node_from, graph_def.node):
        inputs = [tensor_name(reference) for reference in node.inputs]
        if None in inputs or ":" in node.name or node.name in flattener.graph.nodes:
            raise node.damaged("its name is not unique, or it or an input has an impossible name")
        node.inputs = list(filter(None, inputs))
        flattener.add(node, 0)
    for node in flattener.graph.nodes.values() if flattener.replaced else ():
        node.inputs = [flattener.replaced.get(tensor, tensor) for tensor in node.inputs]
        node.after = [flattener.replaced.get(source, source) for source in node.after]
    return flattener.graph


class _Flattener:
    def __init__(self, graph_def: Message) -> None:
        self.graph = Graph(node.name for node in graph_def.node)
        self.replaced: dict[str, str] = {}
        self._functions = {function.signature.name: function for function in graph_def.library.function}
        self._tensors = TensorReader()
        self._tests: dict[tuple[str, int], str] = {}

    def node_from(self, definition: Message, arguments: Mapping[str, Message] | None = None) -> Node:
        attrs = definition.attr
        if arguments and any(attr.placeholder for attr in attrs.values()):
            attrs = {name: arguments.get(attr.placeholder, attr) for name, attr in attrs.items()}
        inputs = [name for name in definition.input if not name.startswith("^")]
        after = [name[1:] for name in definition.input if name.startswith("^")]
        return Node(definition.name, definition.op, inputs, after, attrs)

    def add(self, node: Node, depth: int) -> None:
        self.graph.add(node)
        if node.op == "Const":
            node.value = cache(partial(self._tensors.read, node.name, node.attr("value", "tensor")))
        elif node.op == "_SwitchN":
            data, index = node.expect_inputs(2)
            outputs = self._switched(node, data, index, node.count("num_outs"))
            self.replaced.update((node.output(position), tensor) for position, tensor in enumerate(outputs))
            node.op, node.inputs, node.after = "NoOp", [], all_sources(node)
        elif node.op in ("If", "StatelessIf") and node.inputs:
            condition = node.inputs[0]
            if node.attr("Tcond", "type", BOOL) != BOOL:
                to_bool = {"DstT": AttrValue(type=BOOL)}
                condition = self.graph.new(
                    f"{node.name}/condition", "Cast", condition, attrs=to_bool
                ).output()
            switch = self.graph.new(f"{node.name}/switch", "Switch", condition, condition, after=node.after)
            branches = [node.attr("else_branch", "func"), node.attr("then_branch", "func")]
            self._choose(node, branches, [switch.output(0), switch.output(1)], depth)
        elif node.op in ("Case", "StatelessCase") and node.inputs:
            branches, index = node.attr("branches", "list.func"), node.inputs[0]
            self._choose(node, branches, self._switched(node, index, index, len(branches)), depth)
        elif node.op in _CALLS or node.op in self._functions:
            called = node.attr("f", "func") if node.op in _CALLS else None
            name, arguments = (called.name, called.attr) if called is not None else (node.op, node.attrs)
            results, effects = self._write_out(node, name, arguments, node.inputs, node.after, depth)
            node.op, node.inputs, node.after = "IdentityN", results, [*node.inputs, *node.after, *effects]
            node.attrs = {}

    def _switched(self, node: Node, data: str, index: str, count: int) -> list[str]:
        """One copy of the data per value of the index. Any index out of range takes the last."""
        if count > limits.MAX_DEPTH:
            raise FormatError(f"Node {node.name!r} has {count} branches. The limit is {limits.MAX_DEPTH}.")
        outputs = []
        for position in range(count - 1):
            if (index, position) not in self._tests:
                number = self.graph.constant(f"{node.name}/case", np.array(position, np.int32))
                self._tests[index, position] = self.graph.new(
                    f"{node.name}/is", "Equal", index, number
                ).output()
            test = self._tests[index, position]
            switch = self.graph.new(f"{node.name}/switch", "Switch", data, test, after=node.after)
            data = switch.output(0)
            outputs.append(switch.output(1))
        return [*outputs, data]

    def _choose(self, node: Node, branches: Sequence[Message], pivots: Sequence[str], depth: int) -> None:
        sides, effects = [], []
        for branch, pivot in zip(branches, pivots):
            results, more = self._write_out(node, branch.name, branch.attr, node.inputs[1:], [pivot], depth)
            sides.append(
                [self.graph.new(f"{node.name}/result", "Identity", x, after=[pivot]) for x in results]
            )
            effects.append(self.graph.new(f"{node.name}/effects", "NoOp", after=[pivot, *more]).output())
        if len(set(map(len, sides))) != 1:
            raise node.damaged("its branches differ in their number of results")
        merges = [
            self.graph.new(f"{node.name}/merge", "Merge", *(x.output() for x in xs)) for xs in zip(*sides)
        ]
        done = self.graph.new(f"{node.name}/done", "Merge", *effects)
        node.op, node.inputs, node.after = (
            "IdentityN",
            [x.output() for x in merges],
            [*node.inputs, done.name],
        )
        node.attrs = {}

    def _write_out(
        self,
        call: Node,
        name: str,
        arguments: Mapping[str, Message],
        inputs: Sequence[str],
        after: Sequence[str],
        depth: int,
    ) -> tuple[list[str], list[str]]:
        """Add a function's nodes. Gives its results, and the nodes that it runs for their effects."""
        if name not in self._functions:
            raise call.damaged(f"it calls the function {name!r}, which the file lacks")
        if depth >= limits.MAX_DEPTH:
            raise FormatError(
                f"The function {name!r} calls itself, or lies over {limits.MAX_DEPTH} calls deep."
            )
        function = self._functions[name]
        if len(inputs) != len(function.signature.input_arg):
            raise call.damaged(f"it passes {len(inputs)} inputs to {name!r}, which takes another number")
        bound = {parameter.name: tensor for parameter, tensor in zip(function.signature.input_arg, inputs)}
        nodes = {definition.name: self.node_from(definition, arguments) for definition in function.node_def}
        output_names = {own: self._output_names(node.op) for own, node in nodes.items()}
        for node in nodes.values():
            node.name = self.graph.fresh(f"{call.name}/{node.name}".replace(":", "_"))

        def resolve(reference: str) -> str:
            match reference.split(":"):
                case [own] if own in bound or own in nodes:
                    return bound.get(own) or nodes[own].name
                case [own, output, index] if own in nodes and tensor_name(f":{index}"):
                    names = output_names[own]
                    if not names or output in names:
                        return nodes[own].output(int(index) + (names.index(output) if names else 0))
            raise call.damaged(f"its function {name!r} reads {reference!r}, which nothing in it provides")

        def resolve_tensor(reference: str) -> str:
            return tensor_name(resolve(reference)) or reference

        results = [resolve_tensor(function.ret.get(x.name, "")) for x in function.signature.output_arg]
        effects = [resolve(own) for own in sorted(function.control_ret.values())]
        start = [self.graph.new(f"{call.name}/start", "NoOp", after=list(after)).name] if after else []
        for node in nodes.values():
            node.inputs, node.after = (
                list(map(resolve_tensor, node.inputs)),
                [*map(resolve, node.after), *start],
            )
            self.add(node, depth + 1)
        return results, effects

    def _output_names(self, op: str) -> Sequence[str]:
        if op in self._functions:
            return [result.name for result in self._functions[op].signature.output_arg]
        return _OUTPUT_NAMES.get(op, ())
