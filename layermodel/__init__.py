"""Ranking models from one layer graph, compiled to fast native code."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("layermodel.layers") is None:
    raise ImportError("layermodel was imported from a checkout that is not installed. Run `pip install -e .`")

if TYPE_CHECKING:
    from layermodel.errors import LayerModelError
    from layermodel.model import LayerModelHelper, ParameterSharing
    from layermodel.runtime.profile import profiling
    from layermodel.serving import Predictor
    from layermodel.training import Ranker, Trainer

__version__ = "0.1.0"
__all__ = [
    "LayerModelError",
    "LayerModelHelper",
    "ParameterSharing",
    "Predictor",
    "Ranker",
    "Trainer",
    "profiling",
]

# Each is imported on first use, so that a server that only predicts never loads the training stack.
_HOMES = {
    "LayerModelError": "errors",
    "LayerModelHelper": "model",
    "ParameterSharing": "model",
    "Predictor": "serving",
    "Ranker": "training",
    "Trainer": "training",
    "profiling": "runtime.profile",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        if _HOMES[name] == "model":
            import_module("layermodel.layers")  # registers the layers that the helper offers
        return getattr(import_module(f"layermodel.{_HOMES[name]}"), name)
    if name.isidentifier() and not name.startswith("_") and find_spec(f"layermodel.{name}"):
        return import_module(f"layermodel.{name}")
    raise AttributeError(f"module 'layermodel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
