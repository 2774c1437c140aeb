"""TensorFlow's operators that have no equal among ONNX's, each registered as `Tf` and its name."""
