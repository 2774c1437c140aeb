"""From a dataflow graph to an ONNX model, primitive by primitive."""

from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from layermodel.errors import ModelError
from layermodel.graph import Graph, Node, Type
from layermodel.interop.onnx.exporting import arithmetic, movement, strings
from layermodel.interop.onnx.exporting.builder import OPSETS, Builder, Tensor, data_type
from layermodel.serving.rows import Gaps

# By primitive: `rule(builder, node, *inputs)` returns the node's output, or a sequence of them.
RULES: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = arithmetic.RULES | movement.RULES | strings.RULES
REFUSALS = {
    "Assign": "it changes state",
    "AssignRows": "it changes state",
    "CallPython": "it calls Python",
    "CallPythonGradient": "it calls Python",
    "Fingerprint": "onnxruntime has no FarmHash",
    "Format": "ONNX cannot format numbers as text in the same way",
    "If": "branches are not exported",
    "Join": "joined text is not exported",
    "Loop": "loops are not exported",
    "Random": "it draws random numbers",
    "SplitText": "split text is not exported",
}
IR_VERSION = 9


def translate(
    graph: Graph, inputs: Mapping[str, str], outputs: Sequence[tuple[str, str]], gaps: Mapping[str, Gaps]
) -> ir.Model:
    """`inputs` gives each input blob's name in ONNX, and `outputs` lists pairs of blob and name.

    The inputs in `gaps` are raw columns, which are cleaned first.
    """
    _refuse_untranslatable(graph)
    names = [*inputs.values(), *(name for _, name in outputs)]
    b = Builder(prefix="~" * (1 + max(len(name) - len(name.lstrip("~")) for name in names)))
    tensors = {value: _typed(ir.Value(name=inputs[value.name]), value.type) for value in graph.inputs}
    b.scope = "inputs"
    for value, tensor in tensors.items():
        b.learn_sizes(tensor, value.shape)
    _require_sizes_agree(b, [(tensor, value.type) for value, tensor in tensors.items()])
    fed = list(tensors.values())
    for value in graph.inputs:
        if value.name in gaps:
            tensors[value] = strings.cleaned(b, tensors[value], gaps[value.name])
    for node in graph.nodes:
        b.scope = node.origin.layer or node.origin.operator
        made = RULES[node.op.name](b, node, *(tensors[value] for value in node.inputs))
        for value, tensor in zip(node.outputs, [made] if isinstance(made, ir.Value) else made):
            tensors[value] = tensor
            b.learn_sizes(tensor, value.shape)
    b.scope = "outputs"
    results = [
        _output(b, tensors[graph.outputs[blob]], graph.outputs[blob].type, name) for blob, name in outputs
    ]
    domains = {"", *(node.domain for node in b.nodes)}
    onnx_graph = ir.Graph(
        fed,
        results,
        nodes=b.nodes,
        initializers=[tensor for tensor in b.initializers if tensor.uses()],
        opset_imports={domain: version for domain, version in OPSETS.items() if domain in domains},
        name="predict_net",
    )
    return ir.Model(onnx_graph, ir_version=IR_VERSION)


def _refuse_untranslatable(graph: Graph) -> None:
    def reason(node: Node) -> str:
        return REFUSALS.get(node.op.name, f"its primitive {node.op.name} has no ONNX form")

    problems = dict.fromkeys(f"{n.origin}: {reason(n)}" for n in graph.nodes if n.op.name not in RULES)
    if problems:
        raise ModelError(f"The net cannot be exported to ONNX. {'. '.join(problems)}.")


def _typed(tensor: Tensor, type: Type) -> Tensor:
    tensor.type = ir.TensorType(data_type(type.dtype))
    tensor.shape = ir.Shape([size if isinstance(size, int) else str(size) for size in type.shape])
    return tensor


def _require_sizes_agree(b: Builder, inputs: list[tuple[Tensor, Type]]) -> None:
    """onnxruntime does not compare sizes of one name, and would stretch a column of one row."""
    varying = [(tensor, type.shape[0]) for tensor, type in inputs if not type.is_static]
    if len(varying) > 1:
        found = b("Concat", *(b("Shape", tensor, start=0, end=1) for tensor, _ in varying), axis=0)
        b.require(b("Equal", found, b.sizes(size for _, size in varying)), "the inputs differ in length")


def _output(b: Builder, tensor: Tensor, type: Type, name: str) -> Tensor:
    if b.checks:  # a runtime may skip a node that no output depends on
        zero = b("ReduceSum", b("Concat", *b.checks, axis=0), keepdims=0)
        tensor = b("Reshape", tensor, b("Add", b("Shape", tensor), zero), allowzero=1)
    b.nodes.append(ir.node("Identity", [tensor], name=f"outputs/{name}"))
    result = b.nodes[-1].outputs[0]
    result.name = name
    return _typed(result, type)
