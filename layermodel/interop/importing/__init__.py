"""What importers share. Each fills a `Draft`, which `finish` turns into nets and `describe` into facts."""

from layermodel.interop.importing import limits
from layermodel.interop.importing.description import describe
from layermodel.interop.importing.draft import Draft, Source, TensorSpec, Unsupported
from layermodel.interop.importing.finishing import Imported, finish
from layermodel.interop.importing.selection import InputShapes

__all__ = [
    "Draft",
    "Imported",
    "InputShapes",
    "Source",
    "TensorSpec",
    "Unsupported",
    "describe",
    "finish",
    "limits",
]
