"""Nets, blob references, scopes and the protobuf messages behind them."""

from layermodel.core import control_flow as _control_flow  # noqa: F401  (registers operators with bodies)
from layermodel.core.blobs import BlobReference, GradientSlice, ScopedBlobReference
from layermodel.core.net import Net
from layermodel.core.operator_defs import CreateOperator, IsOperator
from layermodel.core.scope import (
    CurrentDeviceScope,
    CurrentNameScope,
    DeviceOption,
    DeviceScope,
    NameScope,
    ScopedName,
)
from layermodel.core.wire import (
    CPU,
    CUDA,
    HIP,
    IDEEP,
    MKLDNN,
    OPENCL,
    OPENGL,
    Argument,
    BlobProto,
    MetaNetDef,
    NetDef,
    OperatorDef,
    TensorProto,
    TensorProtos,
)
from layermodel.ops import operators as _operators  # noqa: F401  (registers the built-in operators)
from layermodel.ops.data_types import DataType

__all__ = [
    "Argument",
    "BlobProto",
    "BlobReference",
    "CPU",
    "CUDA",
    "CreateOperator",
    "CurrentDeviceScope",
    "CurrentNameScope",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "GradientSlice",
    "HIP",
    "IDEEP",
    "IsOperator",
    "MKLDNN",
    "MetaNetDef",
    "NameScope",
    "Net",
    "NetDef",
    "OPENCL",
    "OPENGL",
    "OperatorDef",
    "ScopedBlobReference",
    "ScopedName",
    "TensorProto",
    "TensorProtos",
]
