"""What is checked of a whole ONNX model before any of it is translated."""

from collections.abc import Iterable, Iterator

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, defs

from layermodel.errors import FormatError
from layermodel.interop.importing import limits

FunctionKey = tuple[str, str, str]
# The newest versions whose meaning the operators have.
NEWEST = {"": min(29, defs.onnx_opset_version()), "ai.onnx.ml": 5, "com.microsoft": 1}


def domain_of(owner: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    return "" if owner.domain == "ai.onnx" else owner.domain


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    opsets = {domain_of(entry): entry.version for entry in owner.opset_import}
    if not 0 < opsets.get("", 1) <= NEWEST[""]:
        raise FormatError(
            f"The model uses ONNX opset {opsets['']}, but the newest that is known here is {NEWEST['']}. "
            "Export it with an older opset_version, or upgrade layermodel and onnx."
        )
    return opsets


def functions_of(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(domain_of(f), f.name, f.overload): f for f in model.functions}


def called_by(node: NodeProto) -> FunctionKey:
    return domain_of(node), node.op_type, node.overload


def bodies_of(node: NodeProto) -> list[GraphProto]:
    return [g for a in node.attribute for g in ([a.g] if a.type == AttributeProto.GRAPH else a.graphs)]


def names_in(graph: GraphProto | FunctionProto) -> Iterator[str]:
    """The names of all values, those in bodies too."""
    names = [name for node in graph.node for name in (*node.input, *node.output)]
    if isinstance(graph, GraphProto):
        names += [value.name for part in (graph.input, graph.output, graph.initializer) for value in part]
    labels = [label for node in graph.node for label in (node.name, node.op_type, node.domain)]
    if not all(isinstance(name, str) for name in (*names, *labels, graph.name)):
        raise FormatError("The model is damaged: a name in it is not UTF-8. Export it again.")
    yield from names
    for body in (body for node in graph.node for body in bodies_of(node)):
        yield from names_in(body)


def check_size(model: ModelProto) -> None:
    """Functions that call one another can stand for any number of nodes, so count before writing them out."""
    functions, counts = functions_of(model), dict[tuple[FunctionKey, int], int]()

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > limits.MAX_DEPTH:
            raise FormatError(
                f"The model nests branches, loops and functions more than {limits.MAX_DEPTH} deep."
            )
        total = 0
        for node in nodes:
            key = called_by(node), depth
            if key[0] in functions and key not in counts:
                counts[key] = count(functions[key[0]].node, depth + 1)
            total += 1 + counts.get(key, 0) + sum(count(body.node, depth + 1) for body in bodies_of(node))
        return total

    limits.require_node_count(count(model.graph.node, 0))
