"""Training: `Trainer` for any model, `Ranker` for the zoo, and metrics."""

from layermodel.training import metrics
from layermodel.training.callbacks import ProgressBar, TensorBoard
from layermodel.training.progress import Callback, Check, Progress
from layermodel.training.ranker import Ranker
from layermodel.training.settings import Settings
from layermodel.training.trainer import Trainer
from layermodel.training.warm_start import WarmStart

__all__ = [
    "Callback",
    "Check",
    "Progress",
    "ProgressBar",
    "Ranker",
    "Settings",
    "TensorBoard",
    "Trainer",
    "WarmStart",
    "metrics",
]
