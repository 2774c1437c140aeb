"""Net modifiers: they add operators to a finished net, to clip its gradients or to watch its blobs."""

from layermodel.model.modifier import NetModifier
from layermodel.modifiers.clipping import GradientClipping
from layermodel.modifiers.monitors import (
    ComputeHistogramForBlobs,
    ComputeNormForBlobs,
    ComputeStatisticsForBlobs,
    GetEntryFromBlobs,
)

__all__ = [
    "ComputeHistogramForBlobs",
    "ComputeNormForBlobs",
    "ComputeStatisticsForBlobs",
    "GetEntryFromBlobs",
    "GradientClipping",
    "NetModifier",
]
