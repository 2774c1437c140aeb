"""Saved models, and scoring with them."""

from layermodel.serving.predictor import Outputs, Predictor
from layermodel.serving.quantization import Quantized, quantize
from layermodel.serving.ranking import Ranking
from layermodel.serving.saved_model import SavedModel, check_destination

__all__ = ["Outputs", "Predictor", "Quantized", "Ranking", "SavedModel", "check_destination", "quantize"]
