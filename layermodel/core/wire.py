"""The protobuf messages that nets are made of, and conversion of their arguments to and from Python."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from layermodel.errors import ArgumentError, FormatError
from layermodel.graph import Array
from layermodel.graph.types import STRING
from layermodel.ops.data_types import data_type_for_dtype, dtype_for_core_type
from layermodel.proto import message_classes

type Message = Any  # the classes are made at run time, which works with every protobuf version

_messages = message_classes("net")
Argument = _messages["Argument"]
BlobProto = _messages["BlobProto"]
DeviceOptionProto = _messages["DeviceOption"]
MetaNetDef = _messages["MetaNetDef"]
NetDef = _messages["NetDef"]
OperatorDef = _messages["OperatorDef"]
TensorProto = _messages["TensorProto"]
TensorProtos = _messages["TensorProtos"]

CPU, CUDA, MKLDNN, OPENGL, OPENCL, IDEEP, HIP = range(7)


def make_argument(name: str, value: Any) -> Message:
    """Numbers, text, nets and lists of them. Arrays are flattened; a TensorProto keeps type and shape."""
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "fi":
        return Argument(
            name=name, **{"floats" if value.dtype.kind == "f" else "ints": value.ravel().tolist()}
        )
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist() if value.ndim else value.item()
    single = isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)
    items = [_plain(item) for item in ([value] if single else value)]
    kinds = set(map(type, items))
    for allowed, one, many in (
        (int, "i", "ints"),
        (int | float, "f", "floats"),
        (bytes, "s", "strings"),
        (NetDef, "n", "nets"),
        (TensorProto, "t", "tensors"),
    ):
        if all(issubclass(kind, allowed) for kind in kinds):
            try:
                return Argument(name=name, **({one: items[0]} if single else {many: items}))
            except ValueError:
                raise ArgumentError(
                    f"Argument {name!r} is {value!r:.200}, which does not fit int64."
                ) from None
    raise ArgumentError(
        f"Argument {name!r} is {value!r:.200}. Use a number, a string, a net or a flat list of them."
    )


def _plain(item: Any) -> Any:
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, int | float):
        return int(item) if isinstance(item, int) else item
    if isinstance(item, str) or hasattr(type(item), "GetNameScope"):  # a blob reference stands for its name
        return str(item).encode(errors="surrogateescape")
    return item.Proto() if hasattr(type(item), "Proto") else item


def argument_value(argument: Message) -> Any:
    for field, value in argument.ListFields():
        match field.name:
            case "f":  # the shortest decimal for the float32, so that 1 - 0.999 is 0.001 again
                return float(str(np.float32(value)))
            case "i" | "n":
                return value
            case "s":
                return _text(value)
            case "t":
                return tensor_to_array(value)
            case "floats" | "ints" | "nets":
                return list(value)
            case "strings":
                return list(map(_text, value))
            case "tensors":
                return list(map(tensor_to_array, value))
    return []


def arguments_of(owner: Message) -> dict[str, Any]:
    """The arguments of an OperatorDef or a NetDef."""
    return {argument.name: argument_value(argument) for argument in owner.arg}


def set_argument(owner: Message, name: str, value: Any) -> None:
    for position in reversed([i for i, argument in enumerate(owner.arg) if argument.name == name]):
        del owner.arg[position]
    owner.arg.append(make_argument(name, value))


def input_names(net: Message) -> list[str]:
    """The blobs that a net reads before it writes them."""
    seen: set[str] = set()
    found = []
    counter = arguments_of(net).get("random_step")
    if not isinstance(counter, str | None):
        raise FormatError(f"Net {net.name!r}: random_step is {counter!r:.60}, but must name a blob.")
    uses = [(op.input, op.output) for op in net.op] + [
        (net.external_output, ()),
        ([counter] if counter else [], ()),
    ]
    for inputs, outputs in uses:
        for name in inputs:
            if name not in seen:
                seen.add(name)
                found.append(name)
        seen.update(outputs)
    return found


def array_to_tensor(array: Array) -> Message:
    if array.dtype.kind in "OSU":
        items = [x if isinstance(x, bytes) else x.encode(errors="surrogateescape") for x in array.flat]
        return TensorProto(dims=array.shape, data_type=TensorProto.STRING, string_data=items)
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return TensorProto(dims=array.shape, data_type=data_type_for_dtype(array.dtype.name), raw_data=data)


def tensor_fill(blob: str, array: Array) -> Message:
    """The operator that fills a blob with exactly this array."""
    return OperatorDef(type="TensorFill", output=[blob], arg=[make_argument("value", array_to_tensor(array))])


def tensor_elements(tensor: Message) -> Array:
    """The elements that a TensorProto holds, flat. For a chunk, that is fewer than its shape says."""
    dtype = dtype_for_core_type(tensor.data_type)
    if dtype == STRING:
        return np.array(list(map(_text, tensor.string_data)), STRING)
    if data := tensor.raw_data or tensor.byte_data:
        return np.frombuffer(data, dtype.newbyteorder("<"), len(data) // dtype.itemsize)
    if dtype == np.float16:
        return np.array(tensor.int32_data, np.int64).astype(np.uint16).view(dtype)
    field = {"float32": "float_data", "float64": "double_data", "int64": "int64_data"}.get(
        dtype.name, "int32_data"
    )
    return np.array(getattr(tensor, field)).astype(dtype)


def tensor_to_array(tensor: Message) -> Array:
    elements = tensor_elements(tensor)
    if min(tensor.dims, default=0) < 0 or elements.size != math.prod(tensor.dims):
        raise FormatError(
            f"Tensor {tensor.name!r} has shape {list(tensor.dims)} but {elements.size} elements."
        )
    return elements.reshape(tuple(tensor.dims))


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
