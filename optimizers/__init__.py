"""Optimizers. Each is one update rule, which serves dense parameters and embedding tables alike."""

from layermodel.model.optimizer import AuxiliaryParameters, Optimizer, ParameterInfo, State
from layermodel.ops.updating import row_mean, row_sum
from layermodel.optimizers.adagrad import AdagradOptimizer, DecayAdagradOptimizer
from layermodel.optimizers.adam import AdadeltaOptimizer, AdamOptimizer, RmsPropOptimizer
from layermodel.optimizers.context import DEFAULT_OPTIM, OptimizerContext, UseOptimizer
from layermodel.optimizers.ftrl import FtrlOptimizer, GFtrlOptimizer
from layermodel.optimizers.self_tuning import StormOptimizer, WngradOptimizer, YellowFinOptimizer
from layermodel.optimizers.sgd import FP16SgdOptimizer, MultiPrecisionSgdOptimizer, SgdOptimizer

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "AuxiliaryParameters",
    "DEFAULT_OPTIM",
    "DecayAdagradOptimizer",
    "FP16SgdOptimizer",
    "FtrlOptimizer",
    "GFtrlOptimizer",
    "MultiPrecisionSgdOptimizer",
    "Optimizer",
    "OptimizerContext",
    "ParameterInfo",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "State",
    "StormOptimizer",
    "UseOptimizer",
    "WngradOptimizer",
    "YellowFinOptimizer",
    "row_mean",
    "row_sum",
]
