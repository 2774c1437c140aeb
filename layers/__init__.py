"""The layers, and what is needed to write one. Each is called on a model: `model.FC(record, 16)`."""

from importlib import import_module as _import_module

from layermodel.layers.collectors import LastNWindowCollector, ReservoirSampling
from layermodel.layers.conv import Conv
from layermodel.layers.dropout import (
    Dropout,
    SparseDropoutWithReplacement,
    SparseItemwiseDropoutWithReplacement,
)
from layermodel.layers.functional import Functional, SelectRecordByContext
from layermodel.layers.id_maps import MapToRange, MergeIdLists, SparseFeatureHash
from layermodel.layers.id_weights import BucketWeighted, PositionWeighted
from layermodel.layers.imported import Imported
from layermodel.layers.interactions import BlobWeightedSum, PairwiseSimilarity
from layermodel.layers.linear import FC, AddBias, FCWithBootstrap, FCWithoutBias, SamplingTrainableMixin
from layermodel.layers.loss_weights import AdaptiveWeight, ConstantWeight, HomotopyWeight
from layermodel.layers.losses import (
    BatchHuberLoss,
    BatchMSELoss,
    BatchSigmoidCrossEntropyLoss,
    BPRLoss,
    MarginRankLoss,
)
from layermodel.layers.lr_loss import BatchLRLoss
from layermodel.layers.normalization import BatchNormalization, LayerNormalization
from layermodel.layers.normalizers import (
    BatchNormalizer,
    LayerNormalizer,
    Normalizer,
    NormalizerContext,
    UseNormalizer,
)
from layermodel.layers.random_features import ArcCosineFeatureMap, RandomFourierFeatures, SemiRandomFeatures
from layermodel.layers.sampling import SamplingTrain, UniformSampling
from layermodel.layers.shapes import Concat, GatherRecord, Split
from layermodel.layers.softmax_loss import BatchSoftmaxLoss, LabelSmooth
from layermodel.layers.sparse_lookup import SparseLookup
from layermodel.layers.sparse_to_dense import FeatureSparseToDense
from layermodel.model import (
    AccessedFeatures,
    IdList,
    IdListWithEvicted,
    IdScoreList,
    IdScoreListWithEvicted,
    InstantiationContext,
    LayerParameter,
    LayerPsParam,
    ModelLayer,
    TagContext,
    Tags,
    almost_equal_schemas,
    create_layer,
    get_avg_length,
    get_categorical_limit,
    get_key,
    get_layer_class,
    is_request_only_scalar,
    layer_exists,
    register_layer,
    set_request_only,
)

__all__ = [
    "AccessedFeatures",
    "AdaptiveWeight",
    "AddBias",
    "ArcCosineFeatureMap",
    "BPRLoss",
    "BatchHuberLoss",
    "BatchLRLoss",
    "BatchMSELoss",
    "BatchNormalization",
    "BatchNormalizer",
    "BatchSigmoidCrossEntropyLoss",
    "BatchSoftmaxLoss",
    "BlobWeightedSum",
    "BucketWeighted",
    "Concat",
    "ConstantWeight",
    "Conv",
    "Dropout",
    "FC",
    "FCWithBootstrap",
    "FCWithoutBias",
    "FeatureSparseToDense",
    "Functional",
    "GatherRecord",
    "HomotopyWeight",
    "IdList",
    "IdListWithEvicted",
    "IdScoreList",
    "IdScoreListWithEvicted",
    "Imported",
    "InstantiationContext",
    "LabelSmooth",
    "LastNWindowCollector",
    "LayerNormalization",
    "LayerNormalizer",
    "LayerParameter",
    "LayerPsParam",
    "MapToRange",
    "MarginRankLoss",
    "MergeIdLists",
    "ModelLayer",
    "Normalizer",
    "NormalizerContext",
    "PairwiseSimilarity",
    "PositionWeighted",
    "RandomFourierFeatures",
    "ReservoirSampling",
    "SamplingTrain",
    "SamplingTrainableMixin",
    "SelectRecordByContext",
    "SemiRandomFeatures",
    "SparseDropoutWithReplacement",
    "SparseFeatureHash",
    "SparseItemwiseDropoutWithReplacement",
    "SparseLookup",
    "Split",
    "TagContext",
    "Tags",
    "UniformSampling",
    "UseNormalizer",
    "almost_equal_schemas",
    "create_layer",
    "get_avg_length",
    "get_categorical_limit",
    "get_key",
    "get_layer_class",
    "is_request_only_scalar",
    "layer_exists",
    "register_layer",
    "set_request_only",
]

for _name in __all__:
    _member = globals()[_name]
    if isinstance(_member, type) and ModelLayer in _member.__mro__[1:]:
        register_layer(_name, _member)

for _family in "features", "ranking":  # these register their own layers
    _import_module(f"{__name__}.{_family}")


def __getattr__(name: str) -> type[ModelLayer]:
    if not layer_exists(name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return get_layer_class(name)
