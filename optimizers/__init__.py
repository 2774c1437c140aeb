"""Optimizers. Each is one update rule, which serves dense parameters and embedding tables alike."""

from layermodel.model.optimizer import AuxiliaryParameters, Optimizer, ParameterInfo, State
from layermodel.ops.updating import row_mean, row_sum
from layermodel.optimizers.adagrad import AdagradOptimizer, DecayAdagradOptimizer
from layermodel.optimizers.adam import AdadeltaOptimizer, AdamOptimizer, RmsPropOptimizer
from layermodel.optimizers.sgd import FP16SgdOptimizer, MultiPrecisionSgdOptimizer, SgdOptimizer

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "AuxiliaryParameters",
    "DecayAdagradOptimizer",
    "FP16SgdOptimizer",
    "MultiPrecisionSgdOptimizer",
    "Optimizer",
    "ParameterInfo",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "State",
    "row_mean",
    "row_sum",
]
