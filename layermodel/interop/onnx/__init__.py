"""ONNX models. Needs the `onnx` extra."""

from layermodel.interop.onnx.exporting import export

__all__ = ["export"]
