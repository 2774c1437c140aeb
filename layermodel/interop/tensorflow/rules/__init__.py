"""For each of TensorFlow's operators, the operators here that mean the same."""

from layermodel.interop.tensorflow.rules import arithmetic, images, indexing, shapes  # noqa: F401 (registers them)
from layermodel.interop.tensorflow.rules.base import RULES, Op, Operand, Output, translated

__all__ = ["RULES", "Op", "Operand", "Output", "translated"]
