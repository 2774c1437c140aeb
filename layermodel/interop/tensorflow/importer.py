"""From a file and the caller's choices to a model, under the names that TensorFlow gave."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from layermodel.core.fields import Field, Struct
from layermodel.errors import ArgumentError, FormatError, ModelError, did_you_mean
from layermodel.interop.importing import Draft, Imported, InputShapes, Unsupported, describe, finish
from layermodel.interop.tensorflow.dilations import restore_dilations
from layermodel.interop.tensorflow.models import read_model
from layermodel.interop.tensorflow.nodes import node_name, tensor_name
from layermodel.interop.tensorflow.outputs import final_tensors
from layermodel.interop.tensorflow.translation import Translation
from layermodel.serving.leaves import field_name

Names = Iterable[str] | None


class Importer:
    """A blob is named `node:index`, as its tensor is, or by its key in the signature."""

    def __init__(
        self,
        path: Path,
        outputs: Names,
        inputs: Names,
        input_shapes: InputShapes | None,
        signature: str | None,
    ) -> None:
        self._model = model = read_model(path, signature)
        if not isinstance(input_shapes, Mapping | None):
            raise ArgumentError(f"input_shapes is {input_shapes!r}. Give a dict of shapes by input name.")
        self._cuts = list(self._named("inputs", inputs or (), model.inputs).values())
        shapes = input_shapes or {}
        self._shapes = {self._tensor("input_shapes", name, model.inputs): shapes[name] for name in shapes}
        fed = {tensor: model.specs.get(tensor) for tensor in (*self._cuts, *model.inputs.values())}
        self._whole_signature = bool(model.outputs) and outputs is None and inputs is None
        try:
            if outputs is None:
                self._outputs = model.outputs or {name: name for name in final_tensors(model.graph, fed)}
            else:
                self._outputs = self._named("outputs", outputs, model.outputs)
            restore_dilations(model.graph, fed)
            self._draft = Draft(path.resolve().stem, model.kind, (f"{name}:0" for name in model.graph.nodes))
            self._draft.outputs = list(dict.fromkeys(self._outputs.values()))
            self._defaults = Translation(model.graph, self._draft, fed, not model.outputs).defaults
        except Unsupported as reason:
            raise FormatError(f"{path} needs what layermodel does not support: {reason}.") from None
        self._use_keys()

    def _use_keys(self) -> None:
        """An input and an output may share a key, and two keys a tensor. The first then names the blob."""
        draft, names = self._draft, dict[str, str]()
        taken = {*draft.inputs, *draft.weights, *(blob for step in draft.steps for blob in step.op.output)}
        for key, tensor in (*self._model.inputs.items(), *self._outputs.items()):
            if key and key not in taken and tensor not in draft.weights:
                taken.add(names.setdefault(tensor, key))

        def blob(tensor: str) -> str:
            return names.get(tensor, tensor)

        for step in draft.steps:
            step.op.input[:], step.op.output[:] = (
                list(map(blob, step.op.input)),
                list(map(blob, step.op.output)),
            )
        draft.inputs = {blob(tensor): spec for tensor, spec in draft.inputs.items()}
        draft.outputs, self._cuts = list(map(blob, draft.outputs)), list(map(blob, self._cuts))
        self._shapes = {blob(tensor): shape for tensor, shape in self._shapes.items()}
        self._defaults = {blob(tensor): array for tensor, array in self._defaults.items()}
        self._outputs = {key: blob(tensor) for key, tensor in self._outputs.items()}

    def imported(self) -> Imported:
        outputs = None if self._whole_signature else self._draft.outputs
        model = finish(self._draft, self._cuts or None, outputs, self._shapes).model
        blobs = [leaf.blob for leaf in model.input_leaves]
        # Optional inputs come last, so that a list of arrays can leave them out.
        inputs = {blob: blob for blob in sorted(blobs, key=self._defaults.__contains__)}
        defaults = {blob: self._defaults[blob] for blob in blobs if blob in self._defaults}
        takes, gives = _renamed(model.inputs, inputs), _renamed(model.outputs, self._outputs)
        return Imported(replace(model, inputs=takes, outputs=gives, defaults=defaults))

    def described(self) -> dict[str, Any]:
        facts = describe(self._draft, self._shapes)
        entries = {entry["name"]: entry for entry in facts["outputs"]}
        return facts | {"outputs": [entries[blob] | {"name": key} for key, blob in self._outputs.items()]}

    def _named(self, option: str, names: Iterable[str], keys: Mapping[str, str]) -> dict[str, str]:
        listed = [names] if isinstance(names, str) else list(names)
        tensors = [self._tensor(option, name, keys) for name in listed]
        return {name if name in keys else tensor: tensor for name, tensor in zip(listed, tensors)}

    def _tensor(self, option: str, name: str, keys: Mapping[str, str]) -> str:
        if not isinstance(name, str):
            raise ArgumentError(f"{option} holds {name!r}. Give the names of tensors, such as 'scores:0'.")
        tensor = keys.get(name) or tensor_name(name)
        if tensor is None or node_name(tensor) not in self._model.graph.nodes:
            known = [*keys, *self._model.graph.nodes]
            advice = did_you_mean(node_name(name), known) or " `layermodel inspect` shows what it has."
            raise ModelError(f"{option} names {name!r}, which the model lacks.{advice}")
        return tensor


def _renamed(record: Field, blobs: Mapping[str, str]) -> Struct:
    scalars = {str(scalar()): scalar for scalar in record.all_scalars()}
    return Struct(*((field_name(name), scalars[blob].clone()) for name, blob in blobs.items()))
