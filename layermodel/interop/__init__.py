"""Models in other frameworks' formats, and one function that opens whatever layermodel reads."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from layermodel.errors import FormatError
from layermodel.interop import caffe2, onnx, tensorflow
from layermodel.serving import Predictor
from layermodel.serving.saved_model import FORMAT
from layermodel.serving.storage import TENSORS, PathLike, as_path

__all__ = ["LOADERS", "Loader", "load", "loader_for"]


class Loader(NamedTuple):
    """One format. `recognises` looks only at names and first bytes; `load` refuses a damaged model."""

    name: str
    recognises: Callable[[Path], bool]
    load: Callable[[Path], Predictor]
    describe: Callable[[Path], dict[str, Any]] | None = None  # for `inspect`, also where `load` would refuse


LOADERS = [
    Loader("saved model", lambda path: FORMAT.exists(path) or (path / TENSORS).exists(), Predictor.load),
    Loader("Caffe2 init_net.pb and predict_net.pb", caffe2.is_net_pair, caffe2.load),
    Loader("Caffe2 minidb", caffe2.is_minidb, caffe2.load),
    Loader("TensorFlow SavedModel", tensorflow.is_saved_model, tensorflow.load, tensorflow.describe),
    Loader("TensorFlow GraphDef", tensorflow.is_graph_def, tensorflow.load, tensorflow.describe),
    Loader("ONNX", onnx.is_onnx, onnx.load, onnx.describe),
]


def loader_for(path: PathLike) -> Loader:
    """The first of `LOADERS` that recognises the file or folder."""
    for loader in LOADERS:
        if loader.recognises(as_path(path)):
            return loader
    problem = "is no model that layermodel reads" if as_path(path).exists() else "does not exist"
    raise FormatError(f"{path} {problem}. Name one of: {'; '.join(loader.name for loader in LOADERS)}.")


def load(path: PathLike) -> Predictor:
    """Open a model in any format of `LOADERS`."""
    return loader_for(path).load(as_path(path))
