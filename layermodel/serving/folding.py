"""Work that a predict net can do once, when it is saved: constants, copies and batch norm."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from layermodel.core import NetDef, OperatorDef
from layermodel.core.tracing import trace
from layermodel.core.wire import Message, arguments_of, input_names, make_argument
from layermodel.graph import Array
from layermodel.runtime.array import ArrayExecutable
from layermodel.serving.pruning import nested_nets, pruned

_COPIES = {"Alias", "Copy", "CopyFromCPUInput", "EnsureCPUOutput", "StopGradient"}
_GROWTH_ALLOWED = (
    1 << 16
)  # bytes; a result that much larger than its sources is cheaper to compute than to store


def fold(
    net: Message, parameters: Mapping[str, Array], fields: Sequence[str]
) -> tuple[Message, dict[str, Array]]:
    """An equivalent net and its parameters. The arguments are left as they are."""
    values = dict(parameters)
    overwritten = {name for op in net.op for name in op.output}.intersection(input_names(net))
    # Renaming would have to reach into bodies, or to rename a declared output.
    if any(map(nested_nets, net.op)) or overwritten.intersection(net.external_output):
        return net, values
    ops = _single_assignment(net)
    ops = _without_copies(ops)
    ops = [op for op in ops if not evaluate(op, values)]
    ops = _merge_batch_norms(ops, values, net.external_output)
    result = pruned(NetDef(name=net.name, op=ops), fields, net.external_output)
    return result, {name: values[name] for name in result.external_input if name in values}


def _single_assignment(net: Message) -> list[Message]:
    """Copies of the operators, in which only a blob's first read or last write has its name."""
    inputs = set(input_names(net))
    writes_left = Counter(name for op in net.op for name in op.output)
    taken = inputs | set(writes_left)
    current: dict[str, str] = {}
    ops = list(NetDef(op=net.op).op)
    for op in ops:
        op.input[:] = [current.get(name, name) for name in op.input]
        for name in op.output:
            writes_left[name] -= 1
            current[name] = _fresh(name, taken) if writes_left[name] or name in inputs else name
        op.output[:] = [current[name] for name in op.output]
    return ops


def _fresh(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "'"
    taken.add(name)
    return name


def _without_copies(ops: list[Message]) -> list[Message]:
    """Readers of a copy read its source. Pruning then drops the copy, unless it is an output."""
    source: dict[str, str] = {}
    for op in ops:
        op.input[:] = [source.get(name, name) for name in op.input]
        if op.type in _COPIES or (op.type == "Dropout" and arguments_of(op).get("is_test")):
            source[op.output[0]] = op.input[0]
    return ops


def evaluate(op: Message, values: dict[str, Array]) -> bool:
    """If the operator reads only constants, add its outputs to them."""
    if not all(name in values for name in op.input):
        return False
    graph = trace(NetDef(op=[op]), {}, op.output, values)
    if graph.inputs or not all(value.type.is_static for value in graph.outputs.values()):
        return False  # random numbers, or a size that depends on the contents
    size = sum(int(value.size) * value.dtype.itemsize for value in graph.outputs.values())
    if size > op.ByteSize() + sum(values[name].nbytes for name in op.input) + _GROWTH_ALLOWED:
        return False
    results = ArrayExecutable(graph).run((), {})
    if not all(np.isfinite(array).all() for array in results.values() if array.dtype.kind == "f"):
        return False  # such as a mask of -inf, which as a parameter would look like failed training
    values.update(results)
    return True


def _merge_batch_norms(ops: list[Message], values: dict[str, Array], outputs: Sequence[str]) -> list[Message]:
    """With fixed statistics, batch norm scales and shifts each column, which the product before it can do."""
    producer = {name: op for op in ops for name in op.output}
    uses = Counter([*outputs, *(name for op in ops for name in op.input)])
    taken = {*producer, *uses}
    for norm in ops:
        arguments = arguments_of(norm) if norm.type == "SpatialBN" else {}
        if not arguments.get("is_test") or not all(name in values for name in norm.input[1:]):
            continue
        scale, bias, mean, variance = (values[name].astype(np.float64) for name in norm.input[1:])
        product = _product_before(norm.input[0], producer, uses)
        affine = None if product is None else _as_affine(product, values)
        if product is None or affine is None or len(affine[0]) != len(scale):
            continue
        factor = scale / np.sqrt(variance + arguments.get("epsilon", 1e-5))
        weight, offset = affine
        names = [_fresh(f"{product.output[0]}/folded_{part}", taken) for part in "wb"]
        values[names[0]] = (weight * factor[:, None]).astype(weight.dtype)
        values[names[1]] = ((offset - mean) * factor + bias).astype(weight.dtype)
        product.CopyFrom(
            OperatorDef(
                type="FC",
                name=product.name,
                input=[product.input[0], *names],
                output=product.output,
                arg=[make_argument("axis", 1)],
            )
        )
        norm.CopyFrom(OperatorDef(type="Copy", input=norm.input[:1], output=norm.output[:1]))
    return _without_copies(ops)


def _product_before(name: str, producer: Mapping[str, Message], uses: Mapping[str, int]) -> Message | None:
    """The operator whose result only the batch norm reads, past any added axes of size 1."""
    while name in producer and uses[name] == 1:
        if producer[name].type != "ExpandDims":
            return producer[name]
        name = producer[name].input[0]
    return None


def _as_affine(op: Message, values: Mapping[str, Array]) -> tuple[Array, Array] | None:
    """The weights [outputs, inputs] and the bias of a product of rows with a constant matrix."""
    arguments = arguments_of(op)
    if op.type not in ("FC", "FCTransposed", "MatMul") or not all(name in values for name in op.input[1:]):
        return None
    weight = values[op.input[1]]
    if weight.ndim != 2 or arguments.get("axis", 1) != 1 or arguments.get("trans_a"):
        return None
    weight = weight if op.type == "FC" or arguments.get("trans_b") else weight.T
    return np.ascontiguousarray(weight), values[op.input[2]].ravel() if op.input[2:] else np.zeros(1)
