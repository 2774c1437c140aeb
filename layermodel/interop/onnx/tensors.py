"""ONNX's tensors and types as arrays and specs. A declared size is checked before anything is allocated."""

from collections import Counter
from pathlib import Path

import numpy as np
from onnx import TensorProto, TypeProto, helper, numpy_helper

from layermodel.errors import FormatError
from layermodel.graph import Array
from layermodel.graph.types import STRING, DType
from layermodel.interop.importing import TensorSpec, Unsupported, limits
from layermodel.interop.onnx.files import Opened
from layermodel.ops.primitives.libraries import aligned_copy, aligned_empty

EXTERNAL_MARK = b"__EXTERNAL"
_SUPPORTED = "BOOL DOUBLE FLOAT FLOAT16 INT8 INT16 INT32 INT64 STRING UINT8 UINT16 UINT32 UINT64"
_DTYPES = {n: helper.tensor_dtype_to_np_dtype(n) for n in map(TensorProto.DataType.Value, _SUPPORTED.split())}


def dtype_of(number: int) -> DType:
    if number not in _DTYPES:
        known = number in TensorProto.DataType.values()
        raise Unsupported(f"element type {TensorProto.DataType.Name(number).lower() if known else number}")
    return _DTYPES[number]


def spec_of(type: TypeProto) -> TensorSpec:
    if (kind := type.WhichOneof("value")) not in (None, "tensor_type"):
        raise Unsupported(f"{kind.removesuffix('_type')} instead of a tensor")
    tensor = type.tensor_type
    shape = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else str(size.dim_param) or None
        for size in tensor.shape.dim
    )
    return TensorSpec(
        dtype_of(tensor.elem_type) if tensor.elem_type else None, shape if tensor.HasField("shape") else None
    )


class TensorReader:
    def __init__(self, model: Opened) -> None:
        self._model = model
        self._external: dict[tuple[Path, int, DType, int], Array] = {}
        self._bytes_read: Counter[Path] = Counter()

    def __call__(self, tensor: TensorProto) -> Array:
        dtype, data = dtype_of(tensor.data_type), tensor.raw_data
        if tensor.data_location == TensorProto.EXTERNAL:
            flat = self._from_file(tensor, dtype)
        elif tensor.HasField("raw_data") and dtype != STRING:
            data = self._raw_value(tensor.name) if data == EXTERNAL_MARK else data
            flat = aligned_copy(
                np.frombuffer(data, dtype.newbyteorder("<"), _count(tensor, dtype, len(data)))
            )
        else:
            items = getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type))
            _count(tensor, dtype, len(items) * dtype.itemsize)
            if dtype != STRING:
                return aligned_copy(numpy_helper.to_array(tensor))
            flat = np.array([item.decode(errors="surrogateescape") for item in items], STRING)
        # Any byte but 0 is true, and kernels expect 1.
        return (flat.view(np.uint8) > 0 if dtype == np.bool_ else flat).reshape(tuple(tensor.dims))

    def _raw_value(self, name: str) -> bytes:
        if (data := self._model.raw_value(name)) is None:
            raise FormatError(f"Tensor {name!r} is stored outside the model. Give it in raw_values_dict.")
        return bytes(data)

    def _from_file(self, tensor: TensorProto, dtype: DType) -> Array:
        if self._model.folder is None:
            raise FormatError(
                f"Tensor {tensor.name!r} is stored in another file. Pass the model's path, not its contents."
            )
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        path = limits.inside(self._model.folder, entries.get("location", ""))
        size, numbers = path.stat().st_size, [entries.get("offset", "0"), entries.get("length", "0")]
        if dtype == STRING or not all(n.isdecimal() and len(n) < 20 for n in numbers):
            raise FormatError(f"Tensor {tensor.name!r} has the impossible external data {entries!r:.200}.")
        offset, length = map(int, numbers)
        count = limits.require_size(
            tensor.name, dtype, tensor.dims, max(min(size - offset, length or size), 0)
        )
        key = (path, offset, dtype, count)
        if key not in self._external:  # tied weights share their bytes
            self._bytes_read[path] += count * dtype.itemsize
            if self._bytes_read[path] > size:
                raise FormatError(f"The tensors in {path} overlap: together they are larger than the file.")
            self._external[key] = aligned_empty((count,), dtype.newbyteorder("<"))
            with path.open("rb") as file:
                file.seek(min(offset, size))
                file.readinto(self._external[key].view(np.uint8))
        return self._external[key]


def _count(tensor: TensorProto, dtype: DType, available: int) -> int:
    count = limits.require_size(tensor.name, dtype, tensor.dims, available)
    if count * dtype.itemsize != available:
        raise FormatError(f"Tensor {tensor.name!r} holds more data than its shape {list(tensor.dims)} takes.")
    return count
