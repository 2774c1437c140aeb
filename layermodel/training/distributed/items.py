"""Plain data as bytes and back: JSON, with arrays and tables after it. Nothing is ever unpickled."""

import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from layermodel.graph import Array
from layermodel.ops.primitives.libraries import CACHE_LINE
from layermodel.training.distributed.buffers import cut_rows, padded


def _new_bytes(size: int) -> Array:
    return np.empty(size, np.uint8)


def to_bytes(item: Any, allocate: Callable[[int], Array] = _new_bytes) -> Array:
    """`item` is a nest of tuples, lists and dicts, around JSON's values and NumPy's and Arrow's arrays."""
    blobs: list[Array] = []

    def blob(data: Any) -> int:
        blobs.append(np.frombuffer(data, np.uint8))
        return len(blobs) - 1

    def described(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return ["list" if isinstance(x, list) else "tuple", *map(described, x)]
        if isinstance(x, dict):
            return ["dict", *map(described, x.items())]
        if isinstance(x, np.ndarray) and x.dtype.hasobject:
            return ["objects", x.shape, *map(described, x.flat)]
        if isinstance(x, np.ndarray):
            return ["array", x.shape, x.dtype.str, blob(x.ravel().view(np.uint8))]
        if isinstance(x, bytes):
            return ["bytes", blob(x)]
        arrow = sys.modules.get("pyarrow")
        if arrow and isinstance(x, arrow.Array):
            return ["column", described(arrow.table([x], [""]))]
        if arrow and isinstance(x, arrow.Table):
            with arrow.ipc.new_stream(sink := arrow.BufferOutputStream(), x.schema) as writer:
                writer.write_table(x)
            return ["table", blob(sink.getvalue())]
        return x

    text = np.frombuffer(json.dumps([described(item), list(map(len, blobs))]).encode(), np.uint8)
    parts = [np.array([len(text)], np.int64).view(np.uint8), text, *blobs]
    spans = [padded(len(part)) for part in parts]
    data = allocate(sum(spans))
    for place, part in zip(cut_rows(data, spans), parts):
        place[: len(part)], place[len(part) :] = part, 0
    return data


def from_bytes(data: Array) -> Any:
    """The item that `to_bytes` was given. Its arrays are copies, so that one does not hold all of `data`."""
    length, data = int(data[:8].view(np.int64)[0]), data[CACHE_LINE:]
    description, sizes = json.loads(data[:length].tobytes())
    blobs = [
        x[:size].copy() for x, size in zip(cut_rows(data[padded(length) :], list(map(padded, sizes))), sizes)
    ]

    def restored(x: Any) -> Any:
        match x:
            case ["list" | "tuple" | "dict" as kind, *items]:
                return {"list": list, "tuple": tuple, "dict": dict}[kind](map(restored, items))
            case ["objects", shape, *items]:
                return np.fromiter(map(restored, items), object).reshape(shape)
            case ["array", shape, dtype, number]:
                return blobs[number].view(dtype).reshape(shape)
            case ["bytes", number]:
                return blobs[number].tobytes()
            case ["column", table]:
                return restored(table).column(0).combine_chunks()
            case ["table", number]:
                import pyarrow as pa

                return pa.ipc.open_stream(pa.py_buffer(blobs[number])).read_all()
        return x

    return restored(description)
