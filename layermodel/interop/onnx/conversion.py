"""From an ONNX model to a draft: graphs, bodies and functions, node by node."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, defs, helper

from layermodel.errors import FormatError
from layermodel.interop.importing import Draft, Source, TensorSpec, Unsupported
from layermodel.interop.onnx import nodes, structure
from layermodel.interop.onnx.files import Opened
from layermodel.interop.onnx.patterns import rewrite_patterns
from layermodel.interop.onnx.tensors import TensorReader, spec_of

OLDEST = 6
_SPARSE_AND_TYPES = ("SPARSE_TENSOR", "SPARSE_TENSORS", "TYPE_PROTO", "TYPE_PROTOS", "TENSORS", "GRAPHS")
_UNUSED_KINDS = {AttributeProto.UNDEFINED, *map(AttributeProto.AttributeType.Value, _SPARSE_AND_TYPES)}


@dataclass(frozen=True)
class _Scope:
    """The model's own graph, or one call of a function, in which values get names of their own."""

    opsets: Mapping[str, int]
    rename: Callable[[str], str] = str
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    prefix: str = ""

    def attributes_of(self, node: NodeProto) -> dict[str, AttributeProto]:
        given = {
            a.name: self.attributes.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute
        }
        return {name: attribute for name, attribute in given.items() if attribute is not None}


def to_draft(model: Opened) -> Draft:
    proto = model.proto
    opsets = structure.opsets_of(proto)
    if not proto.graph.output or not opsets:
        raise FormatError("This is no complete ONNX model: it has no outputs or no opset. Export it again.")
    structure.check_size(proto)
    versions = ", ".join(f"{domain or 'opset'} {version}" for domain, version in opsets.items())
    taken = [name for graph in (proto.graph, *proto.functions) for name in structure.names_in(graph)]
    draft = Draft(proto.graph.name or "imported", f"ONNX ({versions})", taken)
    _Converter(model).add_graph(draft, proto.graph, _Scope(opsets))
    for value in (*proto.graph.value_info, *proto.graph.output):
        with suppress(Unsupported):
            draft.declared[value.name] = spec_of(value.type)
    for value in proto.graph.input:
        try:
            if value.name in draft.inputs:
                draft.inputs[value.name] = spec_of(value.type)
        except Unsupported as reason:
            del draft.inputs[value.name]
            draft.refuse([], [value.name], Source("input", value.name), str(reason))
    _refuse_sequence_outputs(draft, proto.graph)
    rewrite_patterns(draft)
    return draft


def _refuse_sequence_outputs(draft: Draft, graph: GraphProto) -> None:
    for position, value in enumerate(graph.output):
        if value.name not in draft.declared:
            draft.outputs[position] = draft.fresh(value.name)
            reason = "only tensors of NumPy's types can be outputs"
            draft.refuse([value.name], [draft.outputs[position]], Source("output", value.name), reason)


class _Converter:
    def __init__(self, model: Opened) -> None:
        self._read = TensorReader(model)
        self._functions = structure.functions_of(model.proto)

    def add_graph(self, draft: Draft, graph: GraphProto, scope: _Scope) -> Draft:
        stored = {tensor.name for tensor in graph.initializer}
        for tensor in graph.initializer:
            try:
                draft.weights[scope.rename(tensor.name)] = self._read(tensor)
            except Unsupported as reason:
                draft.refuse([], [scope.rename(tensor.name)], Source("initializer", tensor.name), str(reason))
        for name in (str(sparse.values.name) for sparse in graph.sparse_initializer):
            stored.add(name)
            draft.refuse([], [scope.rename(name)], Source("initializer", name), "sparse")
        draft.inputs = {scope.rename(x.name): TensorSpec() for x in graph.input if x.name not in stored}
        draft.outputs = [scope.rename(value.name) for value in graph.output]
        for node in graph.node:
            self._add_node(draft, node, scope)
        return draft

    def _add_node(self, draft: Draft, node: NodeProto, scope: _Scope) -> None:
        domain = structure.domain_of(node)
        label = scope.prefix + (node.name or next(filter(None, node.output), node.op_type))
        source = Source(f"{domain}.{node.op_type}" if domain else node.op_type, label)
        inputs, outputs = ([name and scope.rename(name) for name in x] for x in (node.input, node.output))
        for names in (inputs, outputs) if node.op_type != "Split" else (inputs,):
            while names and not names[-1]:
                names.pop()
        if function := self._functions.get(structure.called_by(node)):
            self._add_call(draft, function, inputs, outputs, scope.attributes_of(node), source)
            return
        try:
            if (op_type := nodes.operator_for(node.op_type)) is None:
                raise Unsupported
            attributes = scope.attributes_of(node)
            version = _checked_version(node, attributes, inputs, scope.opsets.get(domain, 0))
            arguments = {name: self._value(draft, value, scope) for name, value in attributes.items()}
            call = nodes.Call(draft, version, op_type, list(inputs), outputs, arguments)
            nodes.update(node.op_type, call)
        except Unsupported as reason:
            draft.refuse(inputs, outputs, source, str(reason))
        else:
            draft.add(call.op_type, call.inputs, outputs, source, **call.arguments)

    def _add_call(
        self,
        draft: Draft,
        function: FunctionProto,
        inputs: list[str],
        outputs: list[str],
        attributes: dict[str, AttributeProto],
        source: Source,
    ) -> None:
        given = dict.fromkeys(function.input, "") | dict(zip(function.input, inputs))
        rename = cache(lambda name: given[name] if name in given else draft.fresh(f"{source.node}/{name}"))
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        scope = _Scope(structure.opsets_of(function), rename, defaults | attributes, f"{source.node}/")
        for node in function.node:
            self._add_node(draft, node, scope)
        for inner, outer in zip(function.output, outputs):
            draft.add("Copy", [rename(inner)], [outer], Source("Identity", source.node))

    def _value(self, draft: Draft, attribute: AttributeProto, scope: _Scope) -> Any:
        if attribute.type in _UNUSED_KINDS:
            raise Unsupported(f"attribute {attribute.name}")
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.TENSOR:
                return self._read(value)
            case AttributeProto.GRAPH:
                return self.add_graph(draft.nested(), value, scope)
            case AttributeProto.STRING:
                return value.decode(errors="surrogateescape")
            case AttributeProto.STRINGS:
                return [item.decode(errors="surrogateescape") for item in value]
        return value


def _checked_version(
    node: NodeProto, attributes: Mapping[str, AttributeProto], inputs: list[str], opset: int
) -> int:
    """The opset in which the node's operator last changed, if the node is what that opset describes."""
    domain = structure.domain_of(node)
    if (domain, node.op_type) == ("com.microsoft", "MurmurHash3") and opset == 1:
        return opset
    if not 0 < opset <= structure.NEWEST.get(domain, 0) or not defs.has(node.op_type, opset, domain):
        raise Unsupported(f"not known in opset {opset}")
    schema = defs.get_schema(node.op_type, opset, domain)
    if not domain and schema.since_version != defs.get_schema(node.op_type, max(opset, OLDEST)).since_version:
        raise Unsupported(f"its form before opset {OLDEST}")
    kinds: dict[str, Any] = {name: known.type for name, known in schema.attributes.items()}
    for name, attribute in attributes.items():
        if name not in kinds or attribute.type != int(kinds[name]):
            raise Unsupported(f"attribute {name}")
    if missing := [
        name for name, known in schema.attributes.items() if known.required and name not in attributes
    ]:
        raise Unsupported(f"attribute {missing[0]} is missing")
    required = [
        i for i, x in enumerate(schema.inputs) if x.option == defs.OpSchema.FormalParameterOption.Single
    ]
    if len(inputs) > schema.max_input or not all(inputs[i : i + 1] and inputs[i] for i in required):
        raise Unsupported(f"{len(inputs)} inputs")
    if not schema.min_output <= len(node.output) <= schema.max_output:
        raise Unsupported(f"{len(node.output)} outputs")
    return int(schema.since_version)
