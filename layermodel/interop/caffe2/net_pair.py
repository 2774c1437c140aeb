"""A model as two NetDef files: an init net that holds the parameters, and the predict net."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from layermodel.core import Argument, Net, NetDef, OperatorDef
from layermodel.core.blobs import Blob
from layermodel.core.wire import Message, make_argument, tensor_fill
from layermodel.errors import FormatError, LayerModelError, ModelError
from layermodel.graph import Array
from layermodel.interop.importing.limits import MAX_MESSAGE_BYTES
from layermodel.serving import Predictor, SavedModel, checking
from layermodel.serving.init_nets import model_from_nets
from layermodel.serving.leaves import Batch
from layermodel.serving.parsing import parsed
from layermodel.serving.pruning import anonymised
from layermodel.serving.saved_model import require_known_operators
from layermodel.serving.storage import PathLike, replacing_file

INIT, PREDICT = "init_net.pb", "predict_net.pb"
_WITH_WEIGHTS = ("Conv", "FC", "FCTransposed", "SpatialBN")
_FILLS = {"int32": "Int", "int64": "Int64", "bool": "Bool", "object": "String"}


def is_net_pair(path: Path) -> bool:
    """Whether this is one of the two files, perhaps with a prefix to its name, or a folder with one."""
    return (
        path.name.endswith((INIT, PREDICT))
        if path.is_file()
        else any((path / n).is_file() for n in (INIT, PREDICT))
    )


def read_net_pair(path: Path) -> SavedModel:
    """The model in a folder, or in one of the two files and its sibling."""
    folder, prefix = (
        (path, "") if path.is_dir() else (path.parent, path.name.removesuffix(INIT).removesuffix(PREDICT))
    )
    files = [folder / (prefix + name) for name in (INIT, PREDICT)]
    nets = list(map(_read_net, files))
    if not nets[1].external_output:
        raise FormatError(f"{files[1]} declares no outputs. It may be truncated.")
    try:
        model = model_from_nets(*nets)
    except LayerModelError as error:
        raise FormatError(f"{files[0]} and {files[1].name} cannot be loaded. {error}") from None
    # The files have no checksum, and one that is cut between two operators still parses.
    weights = {name for op in model.net.op if op.type in _WITH_WEIGHTS for name in op.input[1:]}
    for leaf in model.input_leaves:
        if leaf.blob in weights:
            raise FormatError(f"{files[0]} does not fill the parameter {leaf.blob!r}. It may be truncated.")
    return model


def Export(workspace: Any, net: Net | Message, params: Iterable[Blob]) -> tuple[Message, Message]:
    """The init net and the predict net, as Caffe2's `mobile_exporter.Export` makes them.

    Unlike that function, this one keeps the net's declared outputs.
    """
    return _nets(SavedModel.from_net(net, {str(name): workspace.FetchBlob(name) for name in params}))


def save(source: Predictor | SavedModel, folder: PathLike, sample: Batch | None = None) -> None:
    """Write init_net.pb and predict_net.pb into a folder, once they have scored as the model does.

    The files hold no feature specs or types, so they take arrays only. Caffe2 itself runs them if it has
    all their operators.
    """
    model = source.model if isinstance(source, Predictor) else source
    init, predict = (net.SerializeToString() for net in _nets(model))
    reread = model_from_nets(init, predict)
    interpret = checking.interpreter(reread)

    def score(arrays: list[Array]) -> dict[str, Array]:
        by_blob = {leaf.blob: array for leaf, array in zip(model.input_leaves, arrays)}
        results = interpret([by_blob[leaf.blob] for leaf in reread.input_leaves])
        return {leaf.name: results[leaf.blob] for leaf in model.output_leaves}

    checking.require_same(checking.probes(model, sample), score, "Caffe2 export")
    with replacing_file(Path(folder) / PREDICT) as draft:
        draft.write_bytes(predict)
        draft.with_name(INIT).write_bytes(init)


def _read_net(path: Path) -> Message:
    if not path.is_file():
        raise FormatError(f"{path} is missing. A Caffe2 model needs both of its files, side by side.")
    return parsed(NetDef, path.read_bytes(), path)


def _nets(model: SavedModel) -> tuple[Message, Message]:
    require_known_operators(model.net, "The model")
    model.require_finite()
    # Each float takes a tag byte too.
    if (size := sum(array.nbytes for array in model.parameters.values())) * 5 // 4 > MAX_MESSAGE_BYTES:
        raise ModelError(
            f"The parameters take {size:,} bytes, too many for an init net. Save or export to ONNX."
        )
    placeholders = {leaf.blob: np.zeros((1, 1), np.float32) for leaf in model.input_leaves}
    values: Mapping[str, Array] = {**model.parameters, **placeholders}
    init = NetDef(name="init", op=[_fill(name, array) for name, array in values.items()])
    return init, anonymised(model.net)


def _fill(name: str, array: Array) -> Message:
    if array.dtype == np.uint8:
        kind, values = "ByteStringToUInt8", Argument(name="values", strings=[array.tobytes()])
    elif array.dtype == np.float32:
        kind, values = "", Argument(name="values", floats=array.ravel().tolist())
    elif array.dtype.name in _FILLS:
        kind, values = _FILLS[array.dtype.name], make_argument("values", array.ravel())
    else:  # Caffe2's fills would round it
        return tensor_fill(name, array)
    return OperatorDef(
        type=f"GivenTensor{kind}Fill", output=[name], arg=[make_argument("shape", array.shape), values]
    )
