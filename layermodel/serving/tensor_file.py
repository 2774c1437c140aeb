"""Named arrays as one safetensors file, written without copies and read as memory maps."""

import itertools
import json
import math
import mmap
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors

from layermodel.errors import FormatError, ModelError, NonFiniteError
from layermodel.graph import Array
from layermodel.graph.types import STRING
from layermodel.ops.primitives.libraries import CACHE_LINE

_DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_HEADER_SIZE = struct.Struct("<Q")
# safetensors has no strings, so an array of them is two tensors: all bytes, and where each string ends.
_BYTES, _ENDS = "#utf8", "#ends"
_CHUNK = 1 << 20  # elements


def require_finite(tensors: Mapping[str, Array]) -> None:
    """Refuse tensors that hold NaN or an infinity."""
    for name, array in tensors.items():
        if array.dtype.kind != "f":
            continue
        flat = array.reshape(-1)
        for start in range(0, flat.size, _CHUNK):
            finite = np.isfinite(flat[start : start + _CHUNK])
            if not finite.all():
                position = start + int(finite.argmin())
                raise NonFiniteError(
                    f"Parameter {name!r} holds {flat[position]} at position {position}, so nothing was "
                    "saved. Train again with a lower learning rate or scaled features."
                )


def write_tensors(path: Path, tensors: Mapping[str, Array]) -> None:
    plain: dict[str, Array] = {}
    for name, array in tensors.items():
        if name.endswith((_BYTES, _ENDS)) or name == "__metadata__":
            raise ModelError(f"The name {name!r} is reserved in stored tensors. Rename that blob.")
        if array.dtype.kind in "OSUT":
            plain[name + _BYTES], plain[name + _ENDS] = _encode_strings(array)
        elif array.dtype.newbyteorder("<") in _DTYPE_NAMES:
            plain[name] = array.astype(array.dtype.newbyteorder("<"), copy=False)
        else:
            raise ModelError(f"Tensor {name!r} is {array.dtype}. Only numbers, bool and str can be stored.")
    # The format allows no gaps. In this order, each tensor starts at least as aligned as its rows are long.
    names = sorted(plain, key=lambda name: (-math.gcd(plain[name].nbytes, CACHE_LINE), name))
    spans = itertools.pairwise(itertools.accumulate((plain[name].nbytes for name in names), initial=0))
    entries = {
        name: {"dtype": _DTYPE_NAMES[plain[name].dtype], "shape": plain[name].shape, "data_offsets": span}
        for name, span in zip(names, spans)
    }
    header = json.dumps(entries).encode()
    header += b" " * (-(_HEADER_SIZE.size + len(header)) % CACHE_LINE)
    with path.open("wb") as file:
        file.write(_HEADER_SIZE.pack(len(header)) + header)
        for name in names:
            file.write(plain[name].ravel().view(np.uint8))


def map_tensors(path: Path) -> dict[str, Array]:
    """Read-only arrays. Numbers stay in the file; strings are read into memory."""
    try:
        with safetensors.safe_open(path, "np"):  # checks that shapes, offsets and the file's size agree
            pass
        with path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        start = _HEADER_SIZE.size + _HEADER_SIZE.unpack_from(memory)[0]
        entries = json.loads(memory[_HEADER_SIZE.size : start])
        entries.pop("__metadata__", None)
        tensors = {name: _mapped(memory, start, **entry) for name, entry in entries.items()}
        for name in [name.removesuffix(_ENDS) for name in tensors if name.endswith(_ENDS)]:
            tensors[name] = _decode_strings(tensors.pop(name + _BYTES), tensors.pop(name + _ENDS))
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FormatError(f"{path} is no valid tensor file: {error}") from None
    return tensors


def _mapped(memory: mmap.mmap, start: int, dtype: str, shape: list[int], data_offsets: list[int]) -> Array:
    array = np.frombuffer(memory, _DTYPES[dtype], math.prod(shape), start + data_offsets[0]).reshape(shape)
    return array if array.flags.aligned else array.copy()


def _encode_strings(array: Array) -> tuple[Array, Array]:
    items = [x if isinstance(x, bytes) else x.encode(errors="surrogateescape") for x in array.flat]
    ends = np.cumsum([len(item) for item in items], dtype="<i8").reshape(array.shape)
    return np.frombuffer(b"".join(items), np.uint8), ends


def _decode_strings(data: Array, ends: Array) -> Array:
    text, bounds = data.tobytes(), [0, *ends.ravel().tolist()]
    if bounds != sorted(bounds) or bounds[-1] != len(text):
        raise ValueError("the offsets of its strings do not fit their bytes")
    items = [text[start:stop].decode(errors="surrogateescape") for start, stop in itertools.pairwise(bounds)]
    return np.array(items, STRING).reshape(ends.shape)
