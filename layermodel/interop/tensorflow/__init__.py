"""TensorFlow's frozen graphs and SavedModels, read without TensorFlow."""

from collections.abc import Iterable
from typing import Any

from layermodel.core import Net
from layermodel.interop.importing import InputShapes
from layermodel.interop.tensorflow.importer import Importer
from layermodel.interop.tensorflow.models import is_graph_def, is_saved_model
from layermodel.serving import Predictor
from layermodel.serving.storage import PathLike, as_path

__all__ = ["describe", "is_graph_def", "is_saved_model", "load", "to_nets"]


def load(
    path: PathLike,
    outputs: Iterable[str] | None = None,
    inputs: Iterable[str] | None = None,
    input_shapes: InputShapes | None = None,
    *,
    signature: str | None = None,
    precision: str = "float32",
) -> Predictor:
    """Open a frozen GraphDef's file or a SavedModel's folder.

    A tensor is named `node`, `node:index` or by its key in the signature. `outputs` are by default those of
    the signature, or a frozen graph's final tensors. `inputs` names tensors to feed in place of computing
    them. `input_shapes` replaces declared shapes, with None for a size that varies.
    """
    return Importer(as_path(path), outputs, inputs, input_shapes, signature).imported().predictor(precision)


def to_nets(
    path: PathLike,
    outputs: Iterable[str] | None = None,
    inputs: Iterable[str] | None = None,
    input_shapes: InputShapes | None = None,
    *,
    signature: str | None = None,
) -> tuple[Net, Net]:
    """As `load`, but gives an init net and a predict net, such as for the layer `Imported`."""
    return Importer(as_path(path), outputs, inputs, input_shapes, signature).imported().nets()


def describe(
    path: PathLike,
    outputs: Iterable[str] | None = None,
    inputs: Iterable[str] | None = None,
    input_shapes: InputShapes | None = None,
    *,
    signature: str | None = None,
) -> dict[str, Any]:
    """Inputs, outputs, the shape of each value, operators, parameters and what is unsupported."""
    return Importer(as_path(path), outputs, inputs, input_shapes, signature).described()
