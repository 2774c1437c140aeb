"""Options that Caffe2's constructors take, but that have no working form."""

from layermodel.errors import ModelError
from layermodel.model.optimizer import Optimizer

_INSTEAD = {
    "ema_options": "Average the weights between steps instead.",
    "swa_options": "Average the weights between steps instead.",
    "pruning_options": "For weights that become exactly zero, use FtrlOptimizer or SparseL1Norm.",
    "use_lr_adaption": "Change the rate with a policy or add_lr_multiplier instead.",
}


def refuse_unsupported(optimizer: Optimizer) -> None:
    for name, instead in _INSTEAD.items():
        if getattr(optimizer, name, None):
            raise ModelError(f"{type(optimizer).__name__} does not support {name}. {instead}")
