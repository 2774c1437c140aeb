"""The numbers by which nets name element types."""

from enum import IntEnum

import numpy as np
from numpy.typing import DTypeLike

from layermodel.errors import ArgumentError
from layermodel.graph.types import STRING, DType


class DataType(IntEnum):
    """An element type, numbered as in Caffe2's TensorProto."""

    UNDEFINED = 0
    FLOAT = 1
    INT32 = 2
    BYTE = 3
    STRING = 4
    BOOL = 5
    UINT8 = 6
    INT8 = 7
    UINT16 = 8
    INT16 = 9
    INT64 = 10
    FLOAT16 = 12
    DOUBLE = 13
    UINT32 = 101
    UINT64 = 102


_SPELT_DIFFERENTLY = {"FLOAT": "float32", "BYTE": "uint8", "STRING": "object"}
_DTYPES = {int(t): np.dtype(_SPELT_DIFFERENTLY.get(t.name, t.name.lower())) for t in DataType if t}
_NUMBERS = {dtype: DataType(number) for number, dtype in _DTYPES.items()}


def dtype_for_core_type(core_type: int) -> DType:
    """The NumPy type of a `DataType`."""
    if core_type not in _DTYPES:
        raise ArgumentError(f"{core_type!r} is no element type. Use one of core.DataType.")
    return _DTYPES[core_type]


def data_type_for_dtype(dtype: DTypeLike) -> DataType:
    """The `DataType` of a NumPy type."""
    base = np.dtype(dtype).base
    base = STRING if base.kind in "SU" else base
    if base not in _NUMBERS:
        raise ArgumentError(f"Nets cannot hold elements of type {base}. Use a number type, bool or str.")
    return _NUMBERS[base]
