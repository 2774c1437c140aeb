"""A model given as two nets: one that fills the parameters, and one that predicts."""

from collections.abc import Mapping
from itertools import takewhile

from layermodel.core import Net
from layermodel.core.wire import Message, input_names
from layermodel.errors import ModelError
from layermodel.graph import Array
from layermodel.runtime.program import Program
from layermodel.serving.pruning import pruned
from layermodel.serving.saved_model import SavedModel, as_net_def, require_known_operators


def model_from_nets(init_net: Net | Message | bytes, predict_net: Net | Message | bytes) -> SavedModel:
    init, predict = as_net_def(init_net), as_net_def(predict_net)
    read = list(dict.fromkeys([*predict.external_input, *input_names(predict)]))
    filled = [name for op in init.op for name in op.output]
    init = pruned(init, [], [name for name in read if name in filled])
    require_known_operators(init, "The init net")
    if not isinstance(predict_net, Net):
        require_known_operators(predict, "The predict net")
    if init.external_input:
        raise ModelError(
            f"The init net reads {init.external_input[0]!r}, which it has not filled. "
            "Pass the init net first and the predict net second."
        )
    parameters = dict(Program(init, keep=[], executor="array").run(()))
    if set(filled).issuperset(read):
        for name in _placeholders(read, filled, parameters):
            del parameters[name]
    return SavedModel.from_net(predict_net, parameters)


def _placeholders(read: list[str], filled: list[str], values: Mapping[str, Array]) -> list[str]:
    """Caffe2's exporter fills each input with one zero, after the parameters, and lists the inputs first."""

    def is_one_zero(name: str) -> bool:
        return name not in values or (values[name].size == 1 and not values[name].any())

    listed_first, filled_last = list(takewhile(is_one_zero, read)), set(takewhile(is_one_zero, filled[::-1]))
    return [name for name in listed_first if name in filled_last] or listed_first
