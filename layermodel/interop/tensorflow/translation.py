"""From the nodes that the outputs need to a draft, in which each branch is a nested one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.graph.types import STRING
from layermodel.interop.importing import Draft, Source, TensorSpec, Unsupported
from layermodel.interop.tensorflow.branches import ALWAYS, CHOICE, Conditions, Liveness, Outcome
from layermodel.interop.tensorflow.messages import spec_of
from layermodel.interop.tensorflow.nodes import COPIES, SWITCHES, Graph, Node, index_of
from layermodel.interop.tensorflow.rules import Op, Operand, Output, translated

_LARGEST_CONSTANT = 256  # elements; anything larger is stored with the weights


def input_specs(node: Node) -> list[TensorSpec]:
    """The types of the node's outputs if the caller feeds them, else nothing."""
    if node.op in ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault"):
        return [spec_of(node.attr("dtype", "type"), node.attr("shape", "shape", None))]
    if node.op in ("IteratorGetNext", "IteratorGetNextSync"):
        return list(
            map(spec_of, node.attr("output_types", "list.type"), node.attr("output_shapes", "list.shape"))
        )
    return []


class Translation:
    """The caller feeds the tensors `fed`, and with `open_inputs` may feed any that has a default."""

    def __init__(
        self, graph: Graph, draft: Draft, fed: Mapping[str, TensorSpec | None], open_inputs: bool
    ) -> None:
        self._graph, self._draft, self._fed, self._open_inputs = graph, draft, fed, open_inputs
        self.defaults: dict[str, Array] = {}
        self._decoded: dict[str, str] = {}
        self._liveness = Liveness(graph, draft.outputs, fed)
        for tensor in draft.outputs:
            if (conditions := self._liveness.of(tensor)) != ALWAYS:
                when = "never computed" if conditions is None else "computed only on one side of a Switch"
                raise ModelError(f"The output {tensor!r} is {when}. Name the Merge that follows it.")
        wanted = [tensor for tensor in draft.outputs if tensor not in fed]
        nodes = list(graph.in_order(wanted, self._liveness.reads))
        self._read: dict[Node, set[str]] = defaultdict(set)
        for tensor in (*wanted, *(tensor for node in nodes for tensor in self._liveness.reads(node))):
            self._read[graph.producer(tensor)].add(tensor)
        for tensor, spec in fed.items():
            self._add_input(graph.producer(tensor), tensor, spec)
        # Inputs and constants are the same whichever branch reads them.
        self._placed = {
            node for node in graph.nodes.values() if node in self._read and self._add_source(node)
        }
        self._add_nodes(draft, ALWAYS, nodes)

    def _add_input(self, node: Node, tensor: str, spec: TensorSpec | None = None) -> None:
        specs = input_specs(node)[index_of(tensor) :]
        self._draft.inputs[tensor] = spec = spec or (specs[0] if specs else TensorSpec())
        if (default := self._default(node)) is not None:
            self.defaults[tensor] = default
        if spec.dtype == STRING:  # TensorFlow's users pass bytes, and layermodel's pass str
            self._decoded[tensor] = self._draft.fresh(f"{tensor}/text")
            self._draft.add("TfAsString", [tensor], [self._decoded[tensor]], Source(node.op, node.name))

    def _default(self, node: Node) -> Array | None:
        if node.op != "PlaceholderWithDefault":
            return None
        value = self._graph.producer(self._graph.origin(node.expect_inputs(1)[0])).value
        return value() if value else None

    def _add_source(self, node: Node) -> bool:
        try:
            if node.value:
                array = node.value()
                # Scalars and masks of infinities are part of the formula, not something to train or to check.
                learnt = array.dtype.kind == "f" and array.ndim
                finite = array.dtype.kind != "f" or np.isfinite(array).all()
                if finite and (learnt or array.size > _LARGEST_CONSTANT):
                    self._draft.weights[node.output()] = array
                else:
                    self._draft.constant(array, node.output())
                return True
            if node.op == "PlaceholderWithDefault" and not (
                self._open_inputs and self._default(node) is not None
            ):
                return False
            tensors = [node.output(index) for index in range(len(input_specs(node)))]
            for tensor in (tensor for tensor in tensors if tensor in self._read[node]):
                self._add_input(node, tensor)
            return bool(tensors)
        except Unsupported as reason:
            node.problem = str(reason)
            return False

    def _add_nodes(self, draft: Draft, given: Conditions, nodes: Iterable[Node]) -> None:
        """Those of the nodes that are sure to run under the conditions."""
        choices: dict[tuple[str, int, Conditions], list[Node]] = defaultdict(list)
        for node in nodes:
            conditions = self._liveness.of_node[node]
            if node in self._placed or conditions is None or not conditions <= given:
                continue
            if node.op == CHOICE:
                choices[node.inputs[0], self._liveness.level[node], conditions].append(node)
            else:
                self._add_node(draft, node)
        for (predicate, _, _), group in choices.items():
            if_false, if_true = (
                self._branch(
                    draft, given, Outcome(predicate, value), [node.inputs[1 + value] for node in group]
                )
                for value in (False, True)
            )
            outputs, source = [node.output() for node in group], Source("Merge", group[0].name)
            draft.add("Branch", [predicate], outputs, source, then_net=if_true, else_net=if_false)

    def _branch(self, outer: Draft, given: Conditions, outcome: Outcome, results: Sequence[str]) -> Draft:
        def within(tensors: Iterable[str]) -> list[str]:
            computed = (tensor for tensor in tensors if tensor not in self._fed)
            return [x for x in computed if outcome in (self._liveness.of_node[self._graph.producer(x)] or ())]

        body = outer.nested()
        body.outputs = [self._decoded.get(tensor, tensor) for tensor in results]
        nodes = self._graph.in_order(within(results), lambda node: within(self._liveness.reads(node)))
        self._add_nodes(body, given | {outcome}, nodes)
        return body

    def _add_node(self, draft: Draft, node: Node) -> None:
        source, read = Source(node.op, node.name), sorted(self._read[node])
        try:
            if node.problem:
                raise Unsupported(node.problem)
            if node.op in COPIES or node.op in SWITCHES:
                copied = node.inputs[:1] * 2 if node.op in SWITCHES else node.inputs
                parts: Sequence[Op] = [Op("Copy", tensor) for tensor in copied]
            else:
                parts = translated(node, self._constant)
        except Unsupported as reason:
            draft.refuse(self._liveness.reads(node), read, source, str(reason))
            return
        first = 0
        added: dict[Op, list[str]] = {}
        for op in parts:
            outputs = [node.output(first + index) for index in range(op.outputs)]
            if self._read[node].intersection(outputs):
                self._add_op(
                    draft, op, ["" if name in self._fed else name for name in outputs], source, added
                )
            first += op.outputs
        if missing := [tensor for tensor in read if index_of(tensor) >= first]:
            draft.refuse([], missing, source, f"it has no output {index_of(missing[0])} here")

    def _constant(self, tensor: str) -> Array:
        origin = self._graph.origin(tensor, self._fed)
        if origin in self._fed or not (value := self._graph.producer(origin).value):
            raise Unsupported("an axis or a window that is no constant")
        return value()

    def _add_op(
        self, draft: Draft, op: Op, outputs: Sequence[str], source: Source, added: dict[Op, list[str]]
    ) -> None:
        def name_of(operand: Operand) -> str:
            if isinstance(operand, str):
                return self._decoded.get(operand, operand)
            if not isinstance(operand, Op | Output):
                name = draft.fresh(f"{source.node}/constant")
                draft.add("TensorFill", [], [name], source, value=np.asarray(operand))
                return name
            inner, position = operand.output(0) if isinstance(operand, Op) else operand
            if inner not in added:
                added[inner] = [draft.fresh(f"{source.node}/{inner.type}") for _ in range(inner.outputs)]
                self._add_op(draft, inner, added[inner], source, added)
            return added[inner][position]

        draft.add(op.type, list(map(name_of, op.inputs)), outputs, source, **op.arguments)
