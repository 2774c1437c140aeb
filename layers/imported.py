"""A network from another framework as a layer."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from layermodel.core import BlobReference, CreateOperator, Net
from layermodel.core.wire import Message, arguments_of, array_to_tensor, input_names
from layermodel.errors import did_you_mean
from layermodel.graph import Array
from layermodel.model import LayerModelHelper, ModelLayer, NoOptim, OptimizerLike, RegularizerLike
from layermodel.model.id_lists import describe
from layermodel.ops import get_operator
from layermodel.runtime.program import Program
from layermodel.schema import Field, Struct

_SMALL = 4096  # elements; fixed weights up to this size may be shapes or axes, which tracing must know


class Imported(ModelLayer):
    """Run a network that is given as an init net and a predict net, such as those of `onnx.to_nets`.

    The input is a Struct with a field for each of the network's inputs, or a Scalar or Tuple that has them
    in order. The output is a Scalar, or a Struct by name if the network has several. The fields of
    `x:0`, `x:1` and `lengths` are `x`, `x_1` and `_lengths`; the names in the predict net's input record
    serve too.

    `trainable` is True to fine-tune the network, False to freeze it, or the names of the weights to train.
    True leaves out single numbers and batch-norm statistics. A weight is named `<layer name>/<its name>`,
    and only a table's rows that a batch uses are updated. The network runs as it does for prediction.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        input_record: Field,
        init_net: Net,
        predict_net: Net,
        trainable: bool | Iterable[str] = True,
        weight_optim: OptimizerLike | None = None,
        weight_reg: RegularizerLike | None = None,
        name: str = "imported",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if not isinstance(init_net, Net) or not isinstance(predict_net, Net):
            raise self.error("it takes two nets. Get them from a file with layermodel.interop.onnx.to_nets.")
        net = predict_net.Proto()
        read = list(dict.fromkeys([*net.external_input, *input_names(net)]))
        filled = Program(init_net, executor="array").run(())
        weights = {blob: filled[blob] for blob in read if blob in filled}
        self._blobs = self._bound([blob for blob in read if blob not in weights], predict_net.input_record())
        raw = set(model.input_feature_schema.field_blobs())
        self._wanting_gradient = {blob for blob in self._blobs.values() if blob not in raw}
        self._ops: list[Message] = []
        trained = self._chosen(trainable, _differentiable(net, weights))
        with self.scope():
            for blob, array in weights.items():
                self._add_weight(
                    blob, array, *((weight_optim, weight_reg) if blob in trained else (NoOptim, None))
                )
            self._wanting_gradient.update(self._blobs[blob] for blob in trained)
            for op in net.op:
                self._add_operator(op)
            outputs = {blob: self.inferred_output(f"output/{blob}") for blob in net.external_output}
            self._ops += [self._copy(self._blobs[blob], output()) for blob, output in outputs.items()]
        if not outputs:
            raise self.error("the predict net has no outputs. Declare them with AddExternalOutput.")
        fields = [(_field_name(blob), output) for blob, output in outputs.items()]
        self.output_schema = fields[0][1] if len(fields) == 1 else Struct(*fields)

    def add_ops(self, net: Net) -> None:
        for op in self._ops:
            net.add_operator(op)

    def _bound(self, inputs: list[str], declared: Field | None) -> dict[str, BlobReference]:
        record = self.input_record
        children = dict(record.get_children()) if isinstance(record, Struct) else {"field_0": record}
        own = {} if declared is None else dict(zip(declared.field_blobs(), declared.field_names()))
        names = list(map(_field_name, inputs))
        for keys in names, [own.get(blob, "") for blob in inputs], [f"field_{i}" for i in range(len(inputs))]:
            if sorted(children) == sorted(keys) and len(record.field_blobs()) == len(inputs):
                return {blob: children[key].field_blobs()[0] for blob, key in zip(inputs, keys)}
        raise self.error(
            f"the network takes {', '.join(map(repr, names))}, but got {describe(record)}. Give one "
            "Scalar for each: in a Struct under those names, or in a Tuple in that order."
        )

    def _chosen(self, trainable: bool | Iterable[str], possible: dict[str, Array]) -> Collection[str]:
        if isinstance(trainable, bool):
            return [blob for blob, array in possible.items() if trainable and array.ndim]
        names = [trainable] if isinstance(trainable, str) else list(trainable)
        names = [f"{name}:0" if f"{name}:0" in possible else name for name in names]
        for name in names:
            if name not in possible:
                raise self.error(
                    f"the network has no weight {name!r} to train.{did_you_mean(name, possible)}"
                )
        return names

    def _add_weight(
        self, blob: str, array: Array, optimizer: OptimizerLike | None, regularizer: RegularizerLike | None
    ) -> None:
        value = array_to_tensor(array)
        if optimizer is NoOptim and array.size <= _SMALL and (array.dtype.kind != "f" or not array.ndim):
            self._blobs[blob] = self.get_next_blob_reference(blob)
            self._ops.append(CreateOperator("TensorFill", [], self._blobs[blob], value=value))
        else:
            fill = ("TensorFill", {"value": value})
            self._blobs[blob] = self.create_param(blob, None, fill, optimizer, regularizer=regularizer)

    def _add_operator(self, op: Message) -> None:
        """The backward pass is kept out of what needs no gradient, where it may be impossible."""
        inputs = [self._blobs[blob] for blob in op.input]
        outputs = [self.get_next_blob_reference(blob) for blob in op.output]
        wanting = [blob in self._wanting_gradient for blob in inputs]
        if any(wanting):
            for position, blob in enumerate(inputs):
                if not wanting[position]:
                    inputs[position] = self.get_next_blob_reference(f"{op.input[position]}/fixed")
                    self._ops.append(self._copy(blob, inputs[position]))
            passes = wanting if op.type == "ExpectInputs" else [True] * len(outputs)
            self._wanting_gradient.update(blob for blob, wants in zip(outputs, passes) if wants)
        self._blobs.update(zip(op.output, outputs))
        self._ops.append(CreateOperator(op.type, inputs, outputs, arg=op.arg))

    def _copy(self, source: BlobReference, target: BlobReference) -> Message:
        return CreateOperator("Copy" if source in self._wanting_gradient else "StopGradient", source, target)


def _field_name(blob: str) -> str:
    """A colon would nest the field, and `lengths` is reserved for lists."""
    return re.sub(":|^(?=lengths$)", "_", blob.removesuffix(":0"))


def _differentiable(net: Message, weights: dict[str, Array]) -> dict[str, Array]:
    reached = {
        blob
        for op in net.op
        for blob, kind in zip(op.input, get_operator(op.type).gradient_kinds(len(op.input), arguments_of(op)))
        if kind
    }
    return {blob: array for blob, array in weights.items() if blob in reached and array.dtype == np.float32}
