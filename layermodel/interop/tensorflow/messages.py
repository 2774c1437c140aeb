"""TensorFlow's protobuf messages, and the types, shapes and tensors in them."""

from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from layermodel.core.wire import Message
from layermodel.errors import FormatError
from layermodel.graph import Array
from layermodel.graph.types import STRING, DType
from layermodel.interop.importing import TensorSpec, Unsupported, limits
from layermodel.ops.primitives.libraries import aligned_empty
from layermodel.proto import message_classes

_messages = message_classes("tensorflow")
AttrValue = _messages["AttrValue"]
BundleEntry = _messages["BundleEntry"]
BundleHeader = _messages["BundleHeader"]
GraphDef = _messages["GraphDef"]
MetaGraphDef = _messages["MetaGraphDef"]
SavedModel = _messages["SavedModel"]

FLOAT32, INT32, INT64, BOOL, BFLOAT16 = 1, 3, 9, 10, 14
REFERENCE = 100  # is added to the number of a TF1 variable's type
# Each type's NumPy form, and the list in a Tensor that holds its elements.
_TYPES = {
    FLOAT32: ("float32", "float_val"),
    2: ("float64", "double_val"),
    INT32: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    7: ("object", "string_val"),
    INT64: ("int64", "int64_val"),
    BOOL: ("bool", "bool_val"),
    17: ("uint16", "int_val"),
    19: ("float16", "half_val"),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
}
DTYPES = {number: np.dtype(name) for number, (name, _) in _TYPES.items()}
_OTHER_TYPES = {8: "complex64", BFLOAT16: "bfloat16", 18: "complex128", 20: "resource", 21: "variant"}


def parsed(kind: Message, data: bytes, source: object) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise FormatError(
            f"{source} holds no binary {kind.DESCRIPTOR.name}: it is damaged, cut short or something else."
        ) from None


def read_message(kind: Message, path: Path) -> Message:
    if path.stat().st_size > limits.MAX_MESSAGE_BYTES:
        raise FormatError(f"{path} has 2 GiB or more, which no {kind.DESCRIPTOR.name} can have.")
    return parsed(kind, path.read_bytes(), path)


def dtype_of(number: int) -> DType:
    if (number := number % REFERENCE) not in DTYPES:
        raise Unsupported(f"element type {_OTHER_TYPES.get(number, number)}")
    return DTYPES[number]


def stored_dtype(number: int) -> DType:
    """bfloat16 is read as its bit patterns, which `widened` then turns into float32."""
    return np.dtype(np.uint16) if number == BFLOAT16 else dtype_of(number)


def widened(array: Array, number: int) -> Array:
    return np.asarray(array.astype(np.uint32) << 16).view(np.float32) if number == BFLOAT16 else array


def spec_of(number: int, shape: Message | None) -> TensorSpec:
    if shape is None or shape.unknown_rank:
        return TensorSpec(dtype_of(number))
    return TensorSpec(dtype_of(number), tuple(dim.size if dim.size >= 0 else None for dim in shape.dim))


def text_of(data: bytes) -> str:
    """Bytes that are no UTF-8 survive the way there and back."""
    return data.decode(errors="surrogateescape")


class TensorReader:
    """Reads a file's constants. A few bytes can describe a large one, so all share one allowance."""

    def __init__(self) -> None:
        self._allowance = limits.MAX_FILLED_BYTES

    def read(self, name: str, tensor: Message) -> Array:
        dtype, shape = stored_dtype(tensor.dtype), [dim.size for dim in tensor.tensor_shape.dim]
        if content := tensor.tensor_content:
            if dtype == STRING:
                raise Unsupported("strings packed into tensor_content")
            count = limits.require_size(name, dtype, shape, len(content))
            given = np.frombuffer(content, dtype.newbyteorder("<"), count)
            surplus = len(content) > given.nbytes
        else:
            given = _listed(tensor, dtype)
            count = limits.require_size(name, dtype, shape, given.nbytes + self._allowance)
            surplus = len(given) > max(count, 1)
            self._allowance -= max(count - len(given), 0) * dtype.itemsize
        if surplus:
            raise FormatError(
                f"Tensor {name!r} holds more than its shape {shape} has room for: it is damaged."
            )
        array = aligned_empty((count,), dtype)
        array[: len(given)] = given[:count]
        array[len(given) :] = given[-1] if len(given) else "" if dtype == STRING else 0
        return widened(array.reshape(shape), tensor.dtype)


def _listed(tensor: Message, dtype: DType) -> Array:
    field = "half_val" if tensor.dtype == BFLOAT16 else _TYPES[tensor.dtype % REFERENCE][1]
    items = getattr(tensor, field)
    if dtype == STRING:
        return np.array(list(map(text_of, items)), STRING)
    if field == "half_val":
        return np.array(items, np.int32).astype(np.uint16).view(dtype)
    return np.array(items, np.int32 if field == "int_val" else dtype).astype(dtype, copy=False)
