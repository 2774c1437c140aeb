"""Writing a predict net as an ONNX model that onnxruntime runs without layermodel."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from layermodel import __version__
from layermodel.compiler.simplify import simplify
from layermodel.core import Net
from layermodel.core.tracing import trace
from layermodel.errors import ModelError
from layermodel.graph import Array, Graph, Size, Type, sizes
from layermodel.ops.primitives.sources import NeedsContents
from layermodel.serving import Predictor, SavedModel, checking
from layermodel.serving.leaves import Batch
from layermodel.serving.pruning import anonymised
from layermodel.serving.rows import gaps_of
from layermodel.serving.storage import PathLike, as_path, replacing_file

if TYPE_CHECKING:
    import onnx_ir as ir

EXTERNAL_ABOVE = 1_800_000_000  # bytes; a protobuf ends at 2 GiB, and also holds nodes and vocabularies


class Trained(Protocol):
    """A `Ranker`, which this package may not import."""

    @property
    def predictor_(self) -> Predictor: ...


type Exportable = Trained | Predictor | SavedModel | Net | PathLike


@dataclass(frozen=True)
class Exported:
    """The files written, the names in them, and the largest difference that the export's check saw."""

    files: tuple[Path, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    largest_difference: float


def export(source: Exportable, path: PathLike, sample: Batch | None = None) -> Exported:
    """Write a ranker, a predictor, a saved model or its folder, or a predict net of the workspace.

    The file appears only if onnxruntime scores made-up batches, and `sample` if given, as the net does.
    A net whose inputs have no declared types needs `sample`. Above 2 GB, tensors go to `<path>.data`.
    """
    if missing := [name for name in ("onnx", "onnx_ir", "onnxruntime") if find_spec(name) is None]:
        raise ModelError(f"ONNX export needs {missing[0]}. Run: pip install 'layermodel[onnx]'")
    import onnx_ir as ir

    from layermodel.interop.onnx.exporting.translation import translate

    model = _as_model(source)
    model.require_finite()
    probes = checking.probes(model, sample)
    if not probes:
        raise ModelError(
            "The export cannot be checked: the net draws random numbers, or no valid input could be made up "
            "for it. Pass a sample batch (sample=... in Python, --data on the command line)."
        )
    inputs = {leaf.blob: leaf.name for leaf in model.input_leaves}
    outputs = _output_names(model)
    graph = _graph(model.folded(probes), probes[0].arrays)
    exported = translate(
        graph, inputs, [(leaf.blob, outputs[leaf.name]) for leaf in model.output_leaves], gaps_of(model)
    )
    exported.producer_name, exported.producer_version = "layermodel", __version__
    if model.features is not None:
        exported.metadata_props["layermodel.features"] = json.dumps(model.features.to_json())
    files = [as_path(path)]
    if _tensor_bytes(exported) > EXTERNAL_ABOVE:
        files.append(as_path(f"{path}.data"))
    with replacing_file(path) as draft:
        ir.save(exported, draft, format="protobuf", external_data=files[1].name if files[1:] else None)
        difference = _check(draft, probes, list(inputs.values()), outputs)
    return Exported(tuple(files), tuple(inputs.values()), tuple(outputs.values()), difference)


def _as_model(source: Exportable) -> SavedModel:
    # Asked of the class, since a ranker that is not trained denies having a predictor.
    if hasattr(type(source), "predictor_"):
        source = cast(Trained, source).predictor_
    if isinstance(source, Predictor):
        return source.model
    if isinstance(source, SavedModel):
        return source
    if isinstance(source, str | os.PathLike):
        return SavedModel.load(source)
    return SavedModel.from_net(cast(Net, source))


def _output_names(model: SavedModel) -> dict[str, str]:
    """Inputs and outputs share one namespace in ONNX, and a column may well be called `score`."""
    taken = {leaf.name for leaf in model.input_leaves}
    names = {}
    for leaf in model.output_leaves:
        name = leaf.name
        while name in taken:
            name += "_output"
        taken.add(name)
        names[leaf.name] = name
    return names


def _graph(model: SavedModel, arrays: Sequence[Array]) -> Graph:
    """The graph for any number of rows and of list items."""
    counts: dict[str, Size] = {}
    types = {}
    for leaf, array in zip(model.input_leaves, arrays):
        label = f"items of {leaf.name.rpartition(':')[0]}" if leaf.lengths else "rows"
        declared = leaf.is_typed and not leaf.path.endswith("_evicted_values")
        key, label = (leaf.lengths or "", label) if declared else (f"<{leaf.blob}>", f"rows of {leaf.name}")
        leading = [counts.setdefault(key, sizes.unknown(label, len(array)))] if array.ndim else []
        types[leaf.blob] = Type(array.dtype, (*leading, *array.shape[1:]))
    try:
        return simplify(trace(anonymised(model.net), types, model.net.external_output, model.parameters))
    except NeedsContents as need:
        raise ModelError(f"The net cannot be exported. {need}") from None


def _tensor_bytes(model: ir.Model) -> int:
    return sum(
        value.const_value.nbytes
        for value in model.graph.initializers.values()
        if value.const_value is not None
    )


def _check(path: Path, probes: list[checking.Probe], inputs: list[str], outputs: dict[str, str]) -> float:
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as state

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its failures come back as exceptions

    def score(arrays: list[Array]) -> dict[str, Array]:
        return dict(zip(outputs, session.run(list(outputs.values()), dict(zip(inputs, arrays)))))

    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return checking.require_same(probes, score, "ONNX export")
    except (
        state.Fail,
        state.InvalidArgument,
        state.InvalidGraph,
        state.NotImplemented,
        state.RuntimeException,
    ) as error:
        raise ModelError(f"The ONNX export failed its check and was not written: {error}") from None
