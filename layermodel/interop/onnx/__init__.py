"""ONNX models, in and out. The module is also an `onnx.backend`. It needs the `onnx` extra."""

from layermodel.interop.onnx.backend import (
    Prepared,
    describe,
    is_compatible,
    load,
    onnx_graph_to_caffe2_net,
    prepare,
    prepare_zip_archive,
    run_model,
    run_node,
    supports_device,
    to_nets,
)
from layermodel.interop.onnx.exporting import export
from layermodel.interop.onnx.files import is_onnx

__all__ = [
    "Prepared",
    "describe",
    "export",
    "is_compatible",
    "is_onnx",
    "load",
    "onnx_graph_to_caffe2_net",
    "prepare",
    "prepare_zip_archive",
    "run_model",
    "run_node",
    "supports_device",
    "to_nets",
]
