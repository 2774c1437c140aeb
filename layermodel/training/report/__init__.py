"""`report.html`: one self-contained page about a trained model."""

from layermodel.training.report.page import render

__all__ = ["render"]
