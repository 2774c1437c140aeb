"""From raw rows to a net's inputs: readers, column types, fitted features and batches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layermodel.data.chunks import Chunk
    from layermodel.data.datasets import Batch, Dataset
    from layermodel.data.features import Features, without_preprocessing
    from layermodel.data.preparation import Prepared, prepare
    from layermodel.data.rows import RowConverter
    from layermodel.data.sources import Join, Source, open_source
    from layermodel.data.specs import DataSpec, FeatureSpec, InputLeaf, LabelSpec
    from layermodel.data.stored import UnknownCounter, matching_rows
    from layermodel.data.targets import Targets, read_targets
    from layermodel.data.values import MISSING_ID

# Each is imported on first use, so that scoring dicts loads neither Arrow nor the layers.
_HOMES = {
    "chunks": ["Chunk"],
    "datasets": ["Batch", "Dataset"],
    "features": ["Features", "without_preprocessing"],
    "preparation": ["Prepared", "prepare"],
    "rows": ["RowConverter"],
    "sources": ["Join", "Source", "open_source"],
    "specs": ["DataSpec", "FeatureSpec", "InputLeaf", "LabelSpec"],
    "stored": ["UnknownCounter", "matching_rows"],
    "targets": ["Targets", "read_targets"],
    "values": ["MISSING_ID"],
}
__all__ = [
    "MISSING_ID",
    "Batch",
    "Chunk",
    "DataSpec",
    "Dataset",
    "FeatureSpec",
    "Features",
    "InputLeaf",
    "Join",
    "LabelSpec",
    "Prepared",
    "RowConverter",
    "Source",
    "Targets",
    "UnknownCounter",
    "matching_rows",
    "open_source",
    "prepare",
    "read_targets",
    "without_preprocessing",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
