"""`SavedModel`: all that prediction needs, in memory and as a folder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layermodel import schema, workspace
from layermodel.core import Net, NetDef
from layermodel.core.fields import Field
from layermodel.core.wire import Message, input_names
from layermodel.errors import ArgumentError, FormatError, ModelError, did_you_mean
from layermodel.graph import Array
from layermodel.ops import OPERATORS
from layermodel.runtime.program import as_blob
from layermodel.serving import checking
from layermodel.serving.folding import fold
from layermodel.serving.leaves import Batch, Leaf, flat_record, leaves_of
from layermodel.serving.parsing import parsed
from layermodel.serving.pruning import anonymised, pruned, with_bodies
from layermodel.serving.storage import MANIFEST, TENSORS, FolderFormat, PathLike, require_finite

if TYPE_CHECKING:
    from layermodel.data import DataSpec

FORMAT = FolderFormat("model", version=1)
NET_FILE = "net.pb"
FILES = (MANIFEST, NET_FILE, TENSORS)
_DEFAULT = "#default"  # ends the name of the tensor that an optional input takes
# These call functions of the process that made them, so no file can hold them.
_UNSTORABLE = {"Python"}
_COMPARING = {"NumberBuckets", "VocabularyLookup"}  # a vocabulary of numbers may hold NaN, for "missing"


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A predict net with its parameters and records.

    `features` says how raw columns become the inputs. `metadata` is any JSON, and is only carried along.
    `defaults` are the values, by blob, of inputs that callers may leave out.
    """

    net: Message
    parameters: Mapping[str, Array]
    inputs: Field
    outputs: Field
    features: DataSpec | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def from_net(
        cls,
        net: Net | Message | bytes,
        parameters: Mapping[str, Array] | None = None,
        features: DataSpec | None = None,
        metadata: Mapping[str, Any] | None = None,
        inputs: Iterable[str] | None = None,
    ) -> SavedModel:
        """The part of a net that its outputs need. Parameters are not copied.

        They come from `parameters`, by default from the workspace. If the net has no input record, its
        inputs are the blobs named in `inputs`, by default those that are not found among the parameters.
        """
        proto = as_net_def(net)
        has: Callable[[str], bool] = workspace.HasBlob if parameters is None else parameters.__contains__
        get = workspace.current().view_blob if parameters is None else parameters.__getitem__
        takes, gives = (net.input_record(), net.output_record()) if isinstance(net, Net) else (None, None)
        if gives is None:
            gives = flat_record(proto.external_output or _unread_outputs(proto))
        results = list(map(str, gives.field_blobs()))
        if takes is None:
            read = dict.fromkeys([*proto.external_input, *input_names(proto)])
            takes = flat_record([n for n in read if not has(n)] if inputs is None else map(str, inputs))
        fields = list(dict.fromkeys(map(str, takes.field_blobs())))
        if not results or not fields:
            raise ModelError(
                f"Net {proto.name!r} has no {'inputs' if results else 'outputs'}. "
                "Declare them with set_input_record and set_output_record."
            )
        proto = pruned(proto, fields, results)
        names = proto.external_input[len(fields) :]
        for name in names:
            if not has(name):
                raise ModelError(
                    f"Net {proto.name!r} reads {name!r}, which is no input and has no value. "
                    "Run the init net first."
                )
        values = {name: as_blob(get(name)) for name in names}
        return cls(proto, values, takes.clone(), gives.clone(), features, dict(metadata or {}))

    @classmethod
    def load(cls, folder: PathLike, verify: bool = True) -> SavedModel:
        """Open a saved model. `verify=False` skips reading the tensors to check them against their sum."""
        stored = FORMAT.read(folder, verify)
        net = parsed(NetDef, stored.read_file(NET_FILE), stored.path / NET_FILE)
        require_known_operators(net, stored.path / NET_FILE)
        try:
            contents = stored.contents
            model = cls(
                net,
                {name: array for name, array in stored.tensors.items() if not name.endswith(_DEFAULT)},
                schema.from_dict(contents.get("inputs")),
                schema.from_dict(contents.get("outputs")),
                _features(contents.get("features")),
                dict(contents.get("metadata", {})),
                {
                    n.removesuffix(_DEFAULT): array
                    for n, array in stored.tensors.items()
                    if n.endswith(_DEFAULT)
                },
            )
            fields = {leaf.blob for leaf in model.input_leaves}
            results = {leaf.blob for leaf in model.output_leaves}
        except (TypeError, ValueError) as error:
            raise FormatError(f"{stored.path / MANIFEST} is damaged. {error}") from None
        if lacking := sorted(results.difference(net.external_output)):
            raise FormatError(f"{stored.path} is damaged: its net does not give the output {lacking[0]!r}.")
        for name in sorted(set(input_names(net)) - fields):
            if name not in model.parameters:
                raise FormatError(f"{stored.path / TENSORS} lacks {name!r}, which the model reads.")
        return model

    def save(
        self,
        folder: PathLike,
        sample: Batch | None = None,
        attachments: Mapping[str, str | bytes] | None = None,
    ) -> None:
        """Fold the model and write it. It replaces an earlier one only once it has scored the same.

        `sample` is a batch for that check; by default one is made up from the inputs' types. It is not
        stored. `attachments` are further files for the folder, by name.
        """
        files = {
            n: data.encode() if isinstance(data, str) else data for n, data in (attachments or {}).items()
        }
        if NET_FILE in files:
            raise ArgumentError(f"An attachment cannot be named {NET_FILE}. Rename it.")
        require_known_operators(self.net, "The model")
        self.require_finite()
        probes = checking.probes(self, sample)
        if probes:
            # Folding rarely changes a score, so the stored folder's own check is left to find that out.
            with suppress(checking.CheckFailed):
                return self._folded()._write(folder, files, probes)
        return self._write(folder, files, probes)

    def _write(self, folder: PathLike, files: Mapping[str, bytes], probes: list[checking.Probe]) -> None:
        contents = {
            "inputs": schema.to_dict(self.inputs),
            "outputs": schema.to_dict(self.outputs),
            "features": self.features and self.features.to_json(),
            "metadata": self.metadata,
        }
        net = anonymised(self.net).SerializeToString(deterministic=True)

        def check(draft: Path) -> None:
            reopened = SavedModel.load(draft, verify=False)
            checking.require_same(probes, checking.interpreter(reopened), "saved model")

        tensors = {**self.parameters, **{blob + _DEFAULT: array for blob, array in self.defaults.items()}}
        FORMAT.write(folder, contents, tensors, {**files, NET_FILE: net}, check)

    def require_finite(self) -> None:
        """Refuse NaN and infinite parameters, other than lone constants and values that are only compared."""
        computed_with = {name for op in self.net.op if op.type not in _COMPARING for name in op.input}
        require_finite(
            {n: array for n, array in self.parameters.items() if n in computed_with and array.ndim}
        )

    def folded(self, probes: Iterable[checking.Probe]) -> SavedModel:
        """With constants and batch norm folded, if the probes show that this keeps the scores."""
        model = self._folded()
        score = checking.interpreter(model)
        verdicts = [checking.agree(p.expected, score(p.arrays)) for p in probes]
        return model if verdicts and all(verdicts) else self

    def _folded(self) -> SavedModel:
        net, parameters = fold(self.net, self.parameters, [leaf.blob for leaf in self.input_leaves])
        return replace(self, net=net, parameters=parameters)

    @cached_property
    def input_leaves(self) -> list[Leaf]:
        """One per array that the net takes."""
        leaves = [replace(leaf, default=self.defaults.get(leaf.blob)) for leaf in leaves_of(self.inputs)]
        if self.features is None:
            return leaves
        if [leaf.path for leaf in leaves] != [leaf.field for leaf in self.features.inputs]:
            raise ModelError("The feature specs do not describe the net's input record.")
        return [replace(leaf, name=raw.name) for leaf, raw in zip(leaves, self.features.inputs)]

    @cached_property
    def output_leaves(self) -> list[Leaf]:
        """One per array that the net gives."""
        return leaves_of(self.outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """For passing a model to another process. The message classes have no module to be found in."""
        rest = (
            dict(self.parameters),
            self.inputs,
            self.outputs,
            self.features,
            self.metadata,
            dict(self.defaults),
        )
        return _from_parts, (self.net.SerializeToString(), *rest)


def _from_parts(net: bytes, *rest: Any) -> SavedModel:
    return SavedModel(as_net_def(net), *rest)


def check_destination(folder: PathLike) -> None:
    """Raise what `save` would raise about this folder, so that a long training run is not wasted."""
    FORMAT.check_destination(folder)


def as_net_def(net: Net | Message | bytes) -> Message:
    if isinstance(net, bytes):
        return parsed(NetDef, net, "What was passed as a net")
    if not isinstance(net, Net | NetDef):
        raise ArgumentError(
            f"Expected a core.Net, a NetDef or its bytes, not {net!r:.80}. To open a folder, use "
            "Predictor.load; to get a model's net, instantiator.generate_predict_net."
        )
    return net.Proto() if isinstance(net, Net) else net


def require_known_operators(net: Message, source: object) -> None:
    """One error for all the operators that a stored net cannot use."""
    types = {op.type for inner in with_bodies(net) for op in inner.op}
    if unstorable := sorted(types & _UNSTORABLE):
        raise FormatError(
            f"{source} uses the operator {unstorable[0]}, but a stored model holds no code. "
            "Write that step as an operator with layermodel.ops."
        )
    if unknown := sorted(types - set(OPERATORS)):
        raise FormatError(
            f"{source} uses operators that are not defined: {', '.join(unknown)}."
            f"{did_you_mean(unknown[0], OPERATORS)} If they are your own, import their module first."
        )


def _unread_outputs(net: Message) -> list[str]:
    unread: dict[str, None] = {}
    for op in net.op:
        unread = {name: None for name in unread if name not in op.input} | dict.fromkeys(op.output[:1])
    return list(unread)


def _features(stored: Any) -> DataSpec | None:
    if stored is None:
        return None
    from layermodel.data import DataSpec

    return DataSpec.from_json(stored)
