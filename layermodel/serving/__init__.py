"""Saved models, and scoring with them."""

from layermodel.serving.predictor import Outputs, Predictor
from layermodel.serving.saved_model import SavedModel, check_destination

__all__ = ["Outputs", "Predictor", "SavedModel", "check_destination"]
