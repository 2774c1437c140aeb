"""Models in other frameworks' formats: Caffe2's files and ONNX."""
