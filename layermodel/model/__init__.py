"""`LayerModelHelper`, and what layers are written with."""

from layermodel.model.helper import LayerModelHelper
from layermodel.model.id_lists import (
    AccessedFeatures,
    IdList,
    IdListWithEvicted,
    IdScoreList,
    IdScoreListWithEvicted,
    almost_equal_schemas,
    get_avg_length,
    get_categorical_limit,
    get_key,
    is_request_only_scalar,
    set_request_only,
)
from layermodel.model.layer import ModelLayer
from layermodel.model.parameters import (
    Initializer,
    LayerParameter,
    LayerPsParam,
    NoOptim,
    OptimizerLike,
    RegularizerLike,
)
from layermodel.model.registry import create_layer, get_layer_class, layer_exists, register_layer
from layermodel.model.sharing import ParameterSharing, parameter_sharing_context
from layermodel.model.tags import InstantiationContext, TagContext, Tags

__all__ = [
    "AccessedFeatures",
    "IdList",
    "IdListWithEvicted",
    "IdScoreList",
    "IdScoreListWithEvicted",
    "Initializer",
    "InstantiationContext",
    "LayerModelHelper",
    "LayerParameter",
    "LayerPsParam",
    "ModelLayer",
    "NoOptim",
    "OptimizerLike",
    "ParameterSharing",
    "RegularizerLike",
    "TagContext",
    "Tags",
    "almost_equal_schemas",
    "create_layer",
    "get_avg_length",
    "get_categorical_limit",
    "get_key",
    "get_layer_class",
    "is_request_only_scalar",
    "layer_exists",
    "parameter_sharing_context",
    "register_layer",
    "set_request_only",
]
