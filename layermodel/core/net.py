"""A net: a list of operators over named blobs, held as a NetDef."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from layermodel.core.backward import Gradient, backward_pass
from layermodel.core.blobs import Blob, BlobReference, GradientSlice, blob_list
from layermodel.core.fields import Field, Struct
from layermodel.core.operator_defs import CreateOperator
from layermodel.core.pictures import Picture, Step, draw_steps
from layermodel.core.printing import net_text
from layermodel.core.scope import ScopedName
from layermodel.core.wire import Message, NetDef, arguments_of, array_to_tensor, set_argument
from layermodel.errors import ArgumentError, ModelError, did_you_mean
from layermodel.ops import OPERATORS
from layermodel.ops.operators.python import register_functions

_net_names: set[str] = set()
_name_counts: Counter[str] = Counter()


def _unique_net_name(base: str) -> str:
    name = base
    while name in _net_names:
        _name_counts[base] += 1
        name = f"{base}_{_name_counts[base]}"
    _net_names.add(name)
    return name


class Net:
    """`net.Op(inputs, outputs, **arguments)` appends an operator and returns references to its outputs."""

    def __init__(self, name_or_proto: str | Message) -> None:
        if not isinstance(name_or_proto, str | NetDef):
            raise ArgumentError(f"A net is made from a name or a NetDef, not from {name_or_proto!r}.")
        self._proto = NetDef()
        self._proto.MergeFrom(NetDef(name=name_or_proto) if isinstance(name_or_proto, str) else name_or_proto)
        self._proto.name = _unique_net_name(self._proto.name or "net")
        self._input_record: Field | None = None
        self._output_record: Field | None = None
        self._defined: set[str] | None = None  # None after the proto has been handed out for editing
        self._counts = (0, 0)  # of the operators and external inputs that `_defined` covers
        self._reserved: set[str] = set()
        self._suffixes: Counter[str] = Counter()

    def Proto(self) -> Message:
        """The NetDef itself. Edits to it change the net."""
        self._defined = None
        return self._proto

    def Name(self) -> str:
        """The net's name, which is unique in this process."""
        return str(self._proto.name)

    def BlobIsDefined(self, blob: Blob) -> bool:
        """Whether the blob is an external input, or an operator writes it."""
        return str(blob) in self._defined_blobs()

    def UsesBlob(self, blob: Blob) -> bool:
        """Whether the blob is an external input, or an operator reads it."""
        return str(blob) in self._proto.external_input or any(str(blob) in op.input for op in self._proto.op)

    def GetBlobRef(self, blob: Blob) -> BlobReference:
        """A reference to a blob that the net must have."""
        if not self.BlobIsDefined(blob):
            advice = did_you_mean(str(blob), self._defined_blobs())
            raise ModelError(f"Net {self.Name()!r} has no blob {str(blob)!r}.{advice}")
        return BlobReference(blob, self)

    def NextBlob(self, prefix: str = "unnamed") -> BlobReference:
        """A name that this net has not used: the prefix, then `prefix_auto_0` and so on."""
        name = prefix = str(prefix)
        while name in self._reserved or self.BlobIsDefined(name):
            name = f"{prefix}_auto_{self._suffixes[prefix]}"
            self._suffixes[prefix] += 1
        self._reserved.add(name)
        return BlobReference(name, self)

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        """`NextBlob` in the current name scope."""
        return self.NextBlob(ScopedName(prefix))

    def AddExternalInput(self, *blobs: Blob) -> Any:
        """Declare blobs that must exist before the net runs, and return references to them."""
        for name in map(str, blobs):
            if not self.BlobIsDefined(name):
                self._proto.external_input.append(name)
        return _one_or_many([BlobReference(blob, self) for blob in blobs])

    def AddExternalOutput(self, *blobs: Blob) -> None:
        """Declare results, which stay fetchable whatever `keep` says."""
        declared = set(self._proto.external_output)
        names = dict.fromkeys(str(self.GetBlobRef(blob)) for blob in blobs)
        self._proto.external_output.extend(name for name in names if name not in declared)

    @property
    def external_inputs(self) -> list[BlobReference]:
        """The blobs that must exist before the net runs, parameters included."""
        return [BlobReference(name, self) for name in self._proto.external_input]

    @property
    def external_outputs(self) -> list[BlobReference]:
        """The declared results."""
        return [BlobReference(name, self) for name in self._proto.external_output]

    def input_record(self) -> Any:
        """What `set_input_record` declared, or None."""
        return self._input_record

    def output_record(self) -> Any:
        """What `set_output_record` declared, or None."""
        return self._output_record

    def set_input_record(self, record: Field) -> Field:
        """Declare the inputs that change with each batch. Fed arrays are checked against their types."""
        if not record.has_blobs():
            record = record.clone_schema()
            for path, scalar in zip(record.field_names(), record.all_scalars()):
                scalar.set_value(self.NextScopedBlob(path or "unnamed_scalar"))
        self.AddExternalInput(*record.field_blobs())
        self._input_record = record
        return record

    def set_output_record(self, record: Field) -> None:
        """Declare the outputs, which stay fetchable whatever `keep` says."""
        self.AddExternalOutput(*record.field_blobs())
        self._output_record = record

    def AppendOutputRecordField(self, name: str, record: Field) -> None:
        """Add a field to the output record."""
        added = Struct((name, record))
        self.set_output_record(added if self._output_record is None else self.output_record() + added)

    def add_operator(self, op: Message) -> Any:
        """Append a copy of an OperatorDef. Inputs that nothing has written become external inputs."""
        self.AddExternalInput(*op.input)
        self._proto.op.append(op)
        return _one_or_many([BlobReference(name, self) for name in op.output])

    def Const(self, array: ArrayLike, blob_out: Blob | None = None, dtype: DTypeLike | None = None) -> Any:
        """A blob that the net fills with the array. float64 becomes float32, unless `dtype` asks for it."""
        values = np.asarray(array, dtype)
        if dtype is None and values.dtype == np.float64:
            values = values.astype(np.float32)
        return self.TensorFill([], blob_out, value=array_to_tensor(values))

    def Python(
        self,
        f: Callable[..., object],
        grad_f: Callable[..., object] | None = None,
        *,
        output_types: Sequence[tuple[DTypeLike, Sequence[int | None]]] | None = None,
    ) -> Callable[..., Any]:
        """An operator that calls `f(inputs, outputs)`. Add it with `net.Python(f)(inputs, outputs)`.

        `f` reads `inputs[i].data` and calls `outputs[i].feed(array)`. `grad_f` gets the inputs, the outputs
        and their gradients, and gives the inputs' gradients. Without `output_types`, such as
        `[(np.float32, [None, 4])]`, outputs must keep the types of the first call, row counts apart.
        """
        if not callable(f) or not (grad_f is None or callable(grad_f)):
            raise ArgumentError(f"net.Python takes functions of (inputs, outputs), not {f!r} and {grad_f!r}.")

        def add(inputs: Any = (), outputs: Any = None, **arguments: Any) -> Any:
            inputs, outputs = blob_list(inputs), self._outputs("Python", outputs)
            token = register_functions(f, grad_f, output_types, [*map(str, inputs)], [*map(str, outputs)])
            return self._call_operator("Python", inputs, outputs, token=token, **arguments)

        return add

    def AppendNet(self, net: Net) -> Net:
        """Append copies of another net's operators, and take on its inputs, outputs and losses."""
        for op in list(net._proto.op):
            self.add_operator(op)
        self.AddExternalInput(*net._proto.external_input)
        self.AddExternalOutput(*net._proto.external_output)
        self._add_losses(net.losses())
        if counter := arguments_of(net._proto).get("random_step"):
            self.count_random_steps_in(arguments_of(self._proto).get("random_step", counter))
        return self

    def Clone(self, name: str, blob_remap: Mapping[Any, Blob] | None = None) -> Net:
        """A copy, with the blobs in `blob_remap` renamed."""
        new = {str(old): str(blob) for old, blob in (blob_remap or {}).items()}
        proto = NetDef()
        proto.CopyFrom(self._proto)
        proto.name = name
        lists = itertools.chain.from_iterable((op.input, op.output, op.control_input) for op in proto.op)
        for blobs in (*lists, proto.external_input, proto.external_output):
            blobs[:] = [new.get(blob, blob) for blob in blobs]
        if self.losses():
            set_argument(proto, "losses", [new.get(blob, blob) for blob in self.losses()])
        if counter := arguments_of(proto).get("random_step"):
            set_argument(proto, "random_step", new.get(counter, counter))
        clone = Net(proto)
        clone._input_record = _renamed(self._input_record, new, clone)
        clone._output_record = _renamed(self._output_record, new, clone)
        return clone

    def set_rand_seed(self, seed: int = 100, sequence_seed: bool = True) -> None:
        """Make the present operators' random numbers repeatable. Operator i gets `seed + i`, or `seed`."""
        for position, op in enumerate(self._proto.op):
            op.device_option.random_seed = (seed + position * sequence_seed) % (1 << 32)

    def count_random_steps_in(self, blob: Blob) -> None:
        """Count this net's runs in an int64 [1] blob, so that a checkpoint also holds the random state."""
        self.AddExternalInput(blob)
        set_argument(self._proto, "random_step", str(blob))

    def losses(self) -> list[str]:
        """The blobs that gradients were taken of. They stay fetchable, and are checked to be finite."""
        return list(arguments_of(self._proto).get("losses", []))

    def AddGradientOperators(
        self, ys: Blob | Field | Iterable[Blob] | Mapping[Any, Blob | None]
    ) -> dict[Any, Gradient]:
        """Append the backward pass of the sum of `ys`, or of a dict from blob to its seed gradient."""
        listed = ys.field_blobs() if isinstance(ys, Field) else [ys] if isinstance(ys, Blob) else ys
        given = listed if isinstance(listed, Mapping) else dict.fromkeys(listed)
        for y, seed in given.items():
            if not isinstance(seed, Blob | None):
                raise ArgumentError(
                    f"The seed gradient of {str(y)!r} is {seed!r:.200}. Use one blob or None."
                )
        seeds = {str(self.GetBlobRef(y)): None if seed is None else str(seed) for y, seed in given.items()}
        ops, gradients = backward_pass(self._proto, seeds)
        for op in ops:
            self.add_operator(op)
        self._add_losses(seeds)
        found = {
            BlobReference(blob, self): [BlobReference(name, self) for name in names]
            for blob, names in gradients.items()
        }
        return {blob: GradientSlice(*parts) if len(parts) == 2 else parts[0] for blob, parts in found.items()}

    def DeduplicateGradientSlices(self, g: GradientSlice, aggregator: str = "sum") -> GradientSlice:
        """The gradient with each id once, and the sum or mean of its rows."""
        if aggregator.lower() not in ("sum", "mean"):
            raise ModelError(f"The aggregator is {aggregator!r}. Use 'sum' or 'mean'.")
        outputs = [self.NextBlob(f"{blob}_merged") for blob in g]
        return GradientSlice(
            *self.MergeGradientSlices(list(g), outputs, average=aggregator.lower() == "mean")
        )

    def picture(self) -> Picture:
        """A drawing of the operators and blobs."""
        return draw_steps(Step([op.type], op.input, op.output) for op in self._proto.op)

    def _repr_svg_(self) -> str | None:
        return self.picture().svg_if_cheap()

    def __str__(self) -> str:
        return net_text(self._proto)

    def __repr__(self) -> str:
        return f"<Net {self.Name()!r} of {len(self._proto.op)} operators>"

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type not in OPERATORS:
            advice = "" if op_type.startswith("_") else did_you_mean(op_type, dir(self))
            raise AttributeError(f"There is no operator {op_type!r}.{advice}")
        return partial(self._call_operator, op_type)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *OPERATORS})

    def _call_operator(self, op_type: str, /, inputs: Any = (), outputs: Any = None, **arguments: Any) -> Any:
        outputs = self._outputs(op_type, outputs)
        self.add_operator(CreateOperator(op_type, inputs, outputs, **arguments))
        return _one_or_many([BlobReference(blob, self) for blob in outputs])

    def _outputs(self, op_type: str, outputs: Any) -> list[BlobReference]:
        if outputs is None or isinstance(outputs, int):
            prefix = ScopedName(f"{self.Name()}/{op_type}")
            return [self.NextBlob(prefix) for _ in range(1 if outputs is None else outputs)]
        return blob_list(outputs)

    def _add_losses(self, blobs: Iterable[str]) -> None:
        if losses := list(dict.fromkeys([*self.losses(), *blobs])):
            set_argument(self._proto, "losses", losses)

    def _defined_blobs(self) -> set[str]:
        ops, inputs = self._proto.op, self._proto.external_input
        counts = len(ops), len(inputs)
        if self._defined is None or counts[0] < self._counts[0] or counts[1] < self._counts[1]:
            self._defined, self._counts = set(), (0, 0)
        if counts != self._counts:
            self._defined.update(inputs[self._counts[1] :], *(op.output for op in ops[self._counts[0] :]))
            self._counts = counts
        return self._defined


def _one_or_many(blobs: list[BlobReference]) -> Any:
    return blobs[0] if len(blobs) == 1 else tuple(blobs) or None


def _renamed(record: Field | None, new: Mapping[str, str], net: Net) -> Field | None:
    if record is None:
        return None
    record = record.clone()
    for scalar in record.all_scalars():
        scalar.set_value(BlobReference(new.get(str(scalar()), str(scalar())), net))
    return record
