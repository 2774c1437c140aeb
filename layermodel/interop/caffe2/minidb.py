"""Reading Caffe2's minidb files: a run of entries, the first with the nets and the rest with tensors."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from layermodel import workspace
from layermodel.core import BlobProto, MetaNetDef, Net
from layermodel.core.wire import Message, tensor_elements
from layermodel.errors import FormatError, LayerModelError, ModelError
from layermodel.graph import Array
from layermodel.serving import SavedModel
from layermodel.serving.parsing import parsed
from layermodel.serving.saved_model import require_known_operators
from layermodel.serving.storage import PathLike, as_path

_LENGTHS = struct.Struct("<ii")  # of an entry's key and value
_META_KEY = b"!!META_NET_DEF"


def is_minidb(path: Path) -> bool:
    """Whether the file is named or begins like a minidb."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".minidb" or file.read(64)[_LENGTHS.size :].startswith(_META_KEY)


def read_minidb(path: Path) -> SavedModel:
    """The predict net with its parameters."""
    meta = load_from_db(path)
    names = {entry.key: list(entry.value) for entry in meta.blobs}
    nets = {entry.key: entry.value for entry in meta.nets}
    if "PREDICT_NET_TYPE" not in nets:
        raise FormatError(f"{path} holds no predict net.")
    net = nets["PREDICT_NET_TYPE"]
    require_known_operators(net, path)
    tensors = _tensors(path)
    for name in names.get("PARAMETERS_BLOB_TYPE", ()):
        if name not in tensors:
            raise FormatError(f"{path} is truncated: it lacks the parameter {name!r}.")
    net.external_output[:] = names.get("OUTPUTS_BLOB_TYPE") or list(net.external_output)
    try:
        return SavedModel.from_net(net, tensors, inputs=names.get("INPUTS_BLOB_TYPE"))
    except ModelError as error:
        raise FormatError(f"{path} cannot be loaded. {error}") from None


def load_from_db(filename: PathLike, db_type: str = "minidb") -> Message:
    """The database's MetaNetDef, which holds its nets and names its inputs, outputs and parameters."""
    if db_type != "minidb":
        raise ModelError(f"The database type {db_type!r} cannot be read. Only 'minidb' can.")
    for key, blob in _entries(as_path(filename)):
        if key.startswith(_META_KEY):
            # Caffe2 stores it as a blob's content, or as a tensor of one string.
            return parsed(
                MetaNetDef,
                blob.content or b"".join(blob.tensor.string_data),
                f"The first entry of {filename}",
            )
    raise FormatError(f"{filename} holds no nets. It is truncated, or a checkpoint rather than a model.")


def prepare_prediction_net(filename: PathLike, db_type: str = "minidb") -> Net:
    """Put the parameters into the workspace, and return the predict net, created and ready to be fed."""
    load_from_db(filename, db_type)
    model = read_minidb(as_path(filename))
    for name, array in model.parameters.items():
        workspace.FeedBlob(name, array)
    for leaf in model.input_leaves:
        if not workspace.HasBlob(leaf.blob):
            workspace.FeedBlob(leaf.blob, np.zeros(0, np.float32))
    net = Net(model.net)
    workspace.CreateNet(net)
    return net


def _entries(path: Path) -> Iterator[tuple[bytes, Message]]:
    size = path.stat().st_size
    with path.open("rb") as file:
        while head := file.read(_LENGTHS.size):
            lengths = _LENGTHS.unpack(head) if len(head) == _LENGTHS.size else (-1, -1)
            if min(lengths) < 0 or file.tell() + sum(lengths) > size:
                start = file.tell() - len(head)
                raise FormatError(
                    f"{path} is truncated or no minidb: the entry at byte {start} does not fit."
                )
            yield file.read(lengths[0]), parsed(BlobProto, file.read(lengths[1]), f"An entry of {path}")


def _tensors(path: Path) -> dict[str, Array]:
    """A large tensor is stored in chunks, in any order."""
    chunks: dict[str, list[tuple[int, Array]]] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    for key, blob in _entries(path):
        if blob.HasField("tensor") and not key.startswith(_META_KEY):
            name = key.decode(errors="replace").partition("#%")[0]
            shapes[name] = tuple(blob.tensor.dims)
            try:
                chunks.setdefault(name, []).append((blob.tensor.segment.begin, tensor_elements(blob.tensor)))
            except LayerModelError as error:
                raise FormatError(f"{path}: tensor {name!r} cannot be read. {error}") from None
    return {
        name: _joined(chunks.pop(name), shape, f"{path}: tensor {name!r}") for name, shape in shapes.items()
    }


def _joined(chunks: list[tuple[int, Array]], shape: tuple[int, ...], what: str) -> Array:
    starts, parts = zip(*sorted(chunks, key=lambda chunk: chunk[0]))
    bounds = np.cumsum([0, *map(len, parts)]).tolist()
    if [*starts, math.prod(shape)] != bounds or min(shape, default=0) < 0:
        raise FormatError(f"{what} is truncated: it has the shape {list(shape)}, but {bounds[-1]} elements.")
    return np.concatenate(parts).reshape(shape)
