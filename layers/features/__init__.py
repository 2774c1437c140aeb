"""Layers that turn raw columns into ids and scaled numbers, inside the predict net."""

from layermodel.layers.features.categories import (
    CrossFeatures,
    FixedValue,
    HashFeatures,
    JoinIds,
    LastItems,
    VocabularyIds,
)
from layermodel.layers.features.numbers import BucketIds, PiecewiseLinear, StandardizeNumbers
from layermodel.model import register_layer
from layermodel.ops.primitives.strings import Vocabulary

__all__ = [
    "BucketIds",
    "CrossFeatures",
    "FixedValue",
    "HashFeatures",
    "JoinIds",
    "LastItems",
    "PiecewiseLinear",
    "StandardizeNumbers",
    "Vocabulary",
    "VocabularyIds",
]

for _name in __all__:
    if _name != "Vocabulary":
        register_layer(_name, globals()[_name])
