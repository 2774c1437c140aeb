"""The two kinds of file: a frozen GraphDef, and a SavedModel's folder."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from layermodel.core.wire import Message
from layermodel.errors import FormatError, ModelError, did_you_mean
from layermodel.interop.importing import TensorSpec, limits
from layermodel.interop.tensorflow import messages
from layermodel.interop.tensorflow.flattening import flattened
from layermodel.interop.tensorflow.nodes import Graph, node_name, tensor_name
from layermodel.interop.tensorflow.resources import bind_tables, restore
from layermodel.interop.tensorflow.variables import Variables

SAVED_MODEL_FILE = "saved_model.pb"
DEFAULT_SIGNATURE = "serving_default"
_FIRST_NODE = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\n")  # field 1, its length, and its own field 1


@dataclass
class Model:
    """Only a SavedModel declares its inputs and outputs, as tensors by the keys of its signature."""

    kind: str
    graph: Graph
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    specs: dict[str, TensorSpec] = field(default_factory=dict)


def is_saved_model(path: Path) -> bool:
    """Whether the path is a SavedModel's folder, or the saved_model.pb in it."""
    return (path if path.name == SAVED_MODEL_FILE else path / SAVED_MODEL_FILE).is_file()


def is_graph_def(path: Path) -> bool:
    """Whether the file begins as a binary GraphDef does."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_FIRST_NODE.match(file.read(8)))


def read_model(path: Path, signature: str | None) -> Model:
    if is_saved_model(path):
        return _saved_model(path if path.is_dir() else path.parent, signature)
    if not path.is_file():
        problem = f"holds no {SAVED_MODEL_FILE}" if path.exists() else "does not exist"
        raise FormatError(f"{path} {problem}. Name a frozen graph's file, or a SavedModel's folder.")
    if signature is not None:
        raise ModelError(f"{path} is a frozen graph, which has no signatures. Name its outputs instead.")
    graph_def = messages.read_message(messages.GraphDef, path)
    if not graph_def.node or not graph_def.node[0].op:
        raise FormatError(f"{path} holds no TensorFlow graph: it is empty, or something else.")
    graph = flattened(graph_def)
    bind_tables(graph, [], {})
    return Model("TensorFlow GraphDef", graph)


def _saved_model(folder: Path, signature: str | None) -> Model:
    file = partial(limits.inside, folder)
    graphs = messages.read_message(messages.SavedModel, file(SAVED_MODEL_FILE)).meta_graphs
    served = [graph for graph in graphs if list(graph.meta_info_def.tags) == ["serve"]] or graphs
    if len(served) != 1:
        raise FormatError(f"{folder} holds {len(graphs)} graphs, and not just one with the tag 'serve'.")
    meta = served[0]
    model = Model("TensorFlow SavedModel", flattened(meta.graph_def))
    restore_op = meta.saver_def.restore_op_name
    restoring = restore(model.graph, restore_op, Variables(file)) if restore_op else []
    bind_tables(model.graph, restoring, dict(_assets(meta, file)))
    offered = sorted(name for name in meta.signature_def if not name.startswith("__"))
    name = signature or (offered[0] if len(offered) == 1 else DEFAULT_SIGNATURE)
    if name in offered:
        chosen = meta.signature_def[name]
        model.inputs, model.outputs = dict(_tensors(chosen.inputs)), dict(_tensors(chosen.outputs))
        model.specs = {
            model.inputs[key]: messages.spec_of(info.dtype, info.tensor_shape)
            for key, info in chosen.inputs.items()
            if info.name and info.dtype in messages.DTYPES and info.HasField("tensor_shape")
        }
    elif offered or signature:
        advice = did_you_mean(name, offered) or f" Give signature= one of: {', '.join(offered)}."
        raise ModelError(f"{folder} has no signature {name!r}.{advice}")
    return model


def _tensors(infos: Message) -> Iterator[tuple[str, str]]:
    for key, info in sorted(infos.items()):
        parts = ("indices", "values", "dense_shape") if info.HasField("coo_sparse") else ()
        names = {f"{key}/{part}": getattr(info.coo_sparse, f"{part}_tensor_name") for part in parts}
        for name, reference in (names or {key: info.name}).items():
            if not reference or not (tensor := tensor_name(reference)):
                raise FormatError(f"The signature's {key!r} is neither a tensor nor a sparse tensor.")
            yield name, tensor


def _assets(meta: Message, file: Callable[[str], Path]) -> Iterator[tuple[str, Callable[[], Path]]]:
    packed = meta.collection_def["saved_model_assets"].any_list.value  # where TensorFlow 1 lists them
    older = [messages.parsed(messages.MetaGraphDef.Asset, x.value, "The list of assets") for x in packed]
    for asset in (*meta.asset_file_def, *older):
        yield node_name(asset.tensor_info.name), partial(file, f"assets/{asset.filename}")
