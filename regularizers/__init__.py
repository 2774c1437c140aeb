"""Regularizers: terms added to the loss, and constraints applied after the optimizer's step."""

from layermodel.model.regularizer import RegularizationBy, Regularizer
from layermodel.regularizers.constraints import (
    BoundedGradientProjection,
    ConstantNorm,
    MaxNorm,
    SparseL1Norm,
    SparseL2Norm,
    SparseLpNorm,
)
from layermodel.regularizers.context import RegularizerContext, UseRegularizer
from layermodel.regularizers.penalties import (
    ElasticNet,
    ElasticNetL1NormTrimmed,
    GroupL1Norm,
    L0ApproxNorm,
    L1Norm,
    L1NormTrimmed,
    L2Norm,
    LogBarrier,
    LpNorm,
)

__all__ = [
    "BoundedGradientProjection",
    "ConstantNorm",
    "ElasticNet",
    "ElasticNetL1NormTrimmed",
    "GroupL1Norm",
    "L0ApproxNorm",
    "L1Norm",
    "L1NormTrimmed",
    "L2Norm",
    "LogBarrier",
    "LpNorm",
    "MaxNorm",
    "RegularizationBy",
    "Regularizer",
    "RegularizerContext",
    "SparseL1Norm",
    "SparseL2Norm",
    "SparseLpNorm",
    "UseRegularizer",
]
