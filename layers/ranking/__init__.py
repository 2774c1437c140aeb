"""The layers of ranking models: embeddings, interactions, attention and losses over lists."""

from layermodel.layers.ranking.attention import SequenceEncoder, TargetAttention
from layermodel.layers.ranking.embeddings import EmbeddingLookup, FieldwiseFC, IdDropout
from layermodel.layers.ranking.interactions import MLP, CrossNetwork, DotInteraction, FactorizationMachine
from layermodel.layers.ranking.losses import (
    InBatchSoftmaxLoss,
    LambdaRankLoss,
    ListwiseSoftmaxLoss,
    PairwiseLoss,
)
from layermodel.model import register_layer

__all__ = [
    "MLP",
    "CrossNetwork",
    "DotInteraction",
    "EmbeddingLookup",
    "FactorizationMachine",
    "FieldwiseFC",
    "IdDropout",
    "InBatchSoftmaxLoss",
    "LambdaRankLoss",
    "ListwiseSoftmaxLoss",
    "PairwiseLoss",
    "SequenceEncoder",
    "TargetAttention",
]

for _name in __all__:
    register_layer(_name, globals()[_name])
