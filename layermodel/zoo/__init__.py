"""Ready models. Each is a short function over public layers, and `build` makes it a whole model."""

from layermodel.zoo.building import MODELS, Architecture, Built, build, find, name_of
from layermodel.zoo.histories import din, sasrec
from layermodel.zoo.inputs import Embedded, Inputs, flatten, join, total
from layermodel.zoo.recipe import Recipe
from layermodel.zoo.retrieval import Towers, two_tower
from layermodel.zoo.tabular import dcn, deepfm, default, dlrm, final_mlp, fm, listwise, mmoe, wide_deep
from layermodel.zoo.tasks import LOSSES, Task

__all__ = [
    "LOSSES",
    "MODELS",
    "Architecture",
    "Built",
    "Embedded",
    "Inputs",
    "Recipe",
    "Task",
    "Towers",
    "build",
    "dcn",
    "deepfm",
    "default",
    "din",
    "dlrm",
    "final_mlp",
    "find",
    "flatten",
    "fm",
    "join",
    "listwise",
    "mmoe",
    "sasrec",
    "name_of",
    "total",
    "two_tower",
    "wide_deep",
]
