"""Field trees, whose leaves are columns. A record is a tree whose leaves hold blobs or arrays."""

from layermodel.core.fields.base import FIELD_SEPARATOR, FeatureSpec, Field, Metadata, Scalar
from layermodel.core.fields.containers import (
    List,
    ListWithEvicted,
    Map,
    MapWithEvicted,
    NamedTuple,
    RawTuple,
    Struct,
    Tuple,
)

__all__ = [
    "FIELD_SEPARATOR",
    "FeatureSpec",
    "Field",
    "List",
    "ListWithEvicted",
    "Map",
    "MapWithEvicted",
    "Metadata",
    "NamedTuple",
    "RawTuple",
    "Scalar",
    "Struct",
    "Tuple",
]
