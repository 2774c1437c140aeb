"""Caffe2's model files: the pair init_net.pb and predict_net.pb, and minidb databases."""

from dataclasses import replace

from layermodel.errors import FormatError
from layermodel.interop.caffe2.minidb import is_minidb, load_from_db, prepare_prediction_net, read_minidb
from layermodel.interop.caffe2.net_pair import Export, is_net_pair, read_net_pair, save
from layermodel.serving import Predictor, SavedModel
from layermodel.serving.leaves import flat_record
from layermodel.serving.pruning import pruned
from layermodel.serving.storage import PathLike, as_path

__all__ = ["Export", "is_minidb", "is_net_pair", "load", "load_from_db", "prepare_prediction_net", "save"]

_WITH_SIZES_AS_SECOND_OUTPUT = ("Concat", "Reshape")


def load(path: PathLike, precision: str = "float32") -> Predictor:
    """Open a minidb file, or a pair of nets given as their folder or as either file."""
    path = as_path(path)
    if not is_net_pair(path) and not path.is_file():
        raise FormatError(f"{path} is no minidb file, and no folder with init_net.pb and predict_net.pb.")
    model = _without_bookkeeping(read_net_pair(path)) if is_net_pair(path) else read_minidb(path)
    return Predictor.from_model(model, precision)


def _without_bookkeeping(model: SavedModel) -> SavedModel:
    """Caffe2's exporter declares every unread blob an output, such as the sizes that Concat joined."""
    sizes = {name for op in model.net.op if op.type in _WITH_SIZES_AS_SECOND_OUTPUT for name in op.output[1:]}
    outputs = [name for name in model.net.external_output if name not in sizes] or model.net.external_output
    net = pruned(model.net, [leaf.blob for leaf in model.input_leaves], outputs)
    return replace(model, net=net, outputs=flat_record(outputs))
