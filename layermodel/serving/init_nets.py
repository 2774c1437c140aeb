"""A model given as two nets: one that fills the parameters, and one that predicts."""

from itertools import takewhile

from layermodel.core import Net
from layermodel.core.tracing import input_names
from layermodel.core.wire import Message
from layermodel.errors import ModelError
from layermodel.runtime.program import Program
from layermodel.serving.pruning import pruned
from layermodel.serving.saved_model import SavedModel, as_net_def, require_known_operators


def model_from_nets(init_net: Net | Message | bytes, predict_net: Net | Message | bytes) -> SavedModel:
    init, predict = as_net_def(init_net), as_net_def(predict_net)
    read = list(dict.fromkeys([*predict.external_input, *input_names(predict)]))
    filled = {name for op in init.op for name in op.output}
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
    if filled.issuperset(read):
        # Caffe2's exporter fills each input with a single zero too, and lists the inputs first.
        for name in list(takewhile(lambda n: parameters[n].size == 1 and not parameters[n].any(), read)):
            del parameters[name]
    return SavedModel.from_net(predict_net, parameters)
