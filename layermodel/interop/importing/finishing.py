"""From a draft to a model that runs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from layermodel.core import BlobReference, Net, NetDef, OperatorDef
from layermodel.core.wire import Message, array_to_tensor, make_argument, tensor_fill
from layermodel.errors import FormatError, ModelError
from layermodel.graph import Array
from layermodel.interop.importing.draft import Draft, TensorSpec
from layermodel.interop.importing.selection import InputShapes, Selection, select
from layermodel.ops.operators.imported import declaration
from layermodel.schema import Struct
from layermodel.serving import Predictor, SavedModel
from layermodel.serving.folding import evaluate
from layermodel.serving.leaves import flat_record
from layermodel.serving.pruning import nested_nets, pruned

_NODES_SHOWN = 20


@dataclass(frozen=True)
class Imported:
    """A model from another framework, under its own names."""

    model: SavedModel

    def predictor(self, precision: str = "float32") -> Predictor:
        return Predictor.from_model(self.model, precision)

    def nets(self) -> tuple[Net, Net]:
        """A net that fills the weights, and the predict net with its input and output records."""
        init, predict = Net(f"{self.model.net.name}_init"), Net(self.model.net)
        for name, array in self.model.parameters.items():
            init.TensorFill([], BlobReference(name), value=array_to_tensor(array))
        predict.set_input_record(self.model.inputs.clone())
        predict.set_output_record(self.model.outputs.clone())
        return init, predict


def finish(
    draft: Draft,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    input_shapes: InputShapes | None = None,
    bypass: Iterable[str] = (),
) -> Imported:
    """Keep what the outputs need, without copies and with work on constants done."""
    chosen = select(draft, inputs, outputs, input_shapes, bypass)
    _refuse_unsupported(chosen)
    if not chosen.outputs:
        raise ModelError("The model has no outputs. Name some with outputs=[...].")
    weights = {name: array for name, array in draft.weights.items() if name not in chosen.inputs}
    ops = _folded(_without_copies([step.op for step in chosen.steps], chosen.outputs), weights)
    # Such a tensor is a mask or a bound, whereas a saved model takes an infinite weight for a fault.
    masks = [name for name, array in weights.items() if array.dtype.kind == "f" and _reaches_infinity(array)]
    ops[:0] = [tensor_fill(name, weights.pop(name)) for name in masks]
    if chosen.inputs:
        ops.insert(0, _expectation(chosen.inputs))
    net = pruned(NetDef(name=draft.name, op=ops), chosen.inputs, chosen.outputs)
    parameters = {name: weights[name] for name in net.external_input if name not in chosen.inputs}
    records = _input_record(chosen.inputs), flat_record(chosen.outputs)
    return Imported(SavedModel(net, parameters, *records, metadata={"imported_from": draft.source}))


def _refuse_unsupported(chosen: Selection) -> None:
    lines = []
    for what, nodes in chosen.unsupported().items():
        more = f" and {len(nodes) - _NODES_SHOWN} more" if nodes[_NODES_SHOWN:] else ""
        lines.append(f"\n  {what}: {', '.join(map(repr, nodes[:_NODES_SHOWN]))}{more}")
    if lines:
        raise FormatError(
            f"The model needs what layermodel does not support:{''.join(lines)}\n"
            "Export it without these nodes, or choose inputs and outputs that leave them out."
        )


def _without_copies(ops: list[Message], outputs: list[str]) -> list[Message]:
    source: dict[str, str] = {}
    for op in ops:
        op.input[:] = [source.get(name, name) for name in op.input]
        if op.type == "Copy":
            source[op.output[0]] = op.input[0]
    return [op for op in ops if op.type != "Copy" or op.output[0] in outputs]


def _folded(ops: list[Message], weights: dict[str, Array]) -> list[Message]:
    """What comes from a weight becomes a weight, and what comes from constants alone a constant."""
    uses = Counter(name for op in ops for name in op.input)
    values, result = dict(weights), []
    for op in ops:
        trained = [name for name in op.input if name in weights and weights[name].dtype.kind == "f"]
        # A weight with several uses must stay one parameter, or fine-tuning would let them drift apart.
        is_tied = any(uses[name] > 1 and weights[name].ndim for name in trained)
        if is_tied or nested_nets(op) or not evaluate(op, values):  # a loop might never end
            result.append(op)
        elif trained:
            weights.update((name, values[name]) for name in op.output)
        else:
            result += [tensor_fill(name, values[name]) for name in op.output]
    return result


def _reaches_infinity(array: Array) -> bool:
    return bool(np.isinf([array.min(initial=0), array.max(initial=0)]).any())


def _expectation(specs: Mapping[str, TensorSpec]) -> Message:
    arguments = declaration({name: (spec.dtype, spec.shape) for name, spec in specs.items()})
    return OperatorDef(
        type="ExpectInputs", input=specs, output=specs, arg=[make_argument(*x) for x in arguments.items()]
    )


def _input_record(specs: Mapping[str, TensorSpec]) -> Struct:
    """A leaf's type describes one row of a batch, so only inputs that have a row per example get one."""
    record = flat_record(specs)
    first_sizes = Counter(spec.shape[0] for spec in specs.values() if spec.shape)
    for scalar, (dtype, shape) in zip(record.all_scalars(), specs.values()):
        if dtype is not None and shape and shape[0] == first_sizes.most_common(1)[0][0]:
            row = tuple(size for size in shape[1:] if isinstance(size, int) and size > 0)
            if len(row) == len(shape) - 1 and np.prod(row, dtype=float) * dtype.itemsize < 1 << 31:
                scalar.set_type(np.dtype((dtype, row)))
    return record
