"""ONNX's operators in their newest form, each registered as `Onnx` and its name. None needs that package."""
