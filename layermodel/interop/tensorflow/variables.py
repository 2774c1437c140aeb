"""A SavedModel's variables: an index in LevelDB's table format, which points into data files."""

import io
import itertools
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from layermodel.core.wire import Message
from layermodel.errors import FormatError
from layermodel.graph import Array
from layermodel.graph.types import STRING
from layermodel.interop.importing import Unsupported, limits
from layermodel.interop.tensorflow.checksums import masked_crc32c
from layermodel.interop.tensorflow.messages import (
    BundleEntry,
    BundleHeader,
    parsed,
    stored_dtype,
    text_of,
    widened,
)
from layermodel.ops.primitives.libraries import aligned_empty

_INDEX = "variables/variables.index"
_MAGIC, _FOOTER_SIZE = bytes.fromhex("57fb808b247547db"), 48
_LONGEST_KEY = 4096  # keys share their beginnings, so a small file could otherwise spell out huge ones
_PART = re.compile(r"-|(\d{1,18}),(\d{1,18})")


class Variables:
    """`file` gives the path of one of the model's files."""

    def __init__(self, file: Callable[[str], Path]) -> None:
        self._file = file
        self._arrays: dict[bytes, Array] = {}
        self._bytes_read: dict[Path, int] = {}

    def read(self, name: str, part: str = "") -> Array:
        """A variable. `part` is the whole shape and then a range per axis, as in `10 4 5,5:-`."""
        key = name.encode(errors="surrogateescape")
        if part:
            *shape, axes = part.split(" ")
            matches = [_PART.fullmatch(axis) for axis in axes.split(":")]
            if not all(matches) or len(matches) > limits.MAX_AXES:
                raise FormatError(f"The model is damaged: it asks for the part {part!r} of {name!r}.")
            ranges = [(int(match[1] or 0), int(match[2] or -1)) for match in matches if match]
            if any(str(length) not in ("-1", size) for (_, length), size in zip(ranges, shape)):
                key = _part_key(key, ranges)
        if key not in self._entries:
            raise FormatError(f"{self._file(_INDEX)} lacks the variable {name!r} {part}".rstrip() + ".")
        if key not in self._arrays:
            self._arrays[key] = self._array(name, parsed(BundleEntry, self._entries[key], self._file(_INDEX)))
        return self._arrays[key]

    @cached_property
    def _entries(self) -> dict[bytes, bytes]:
        path = self._file(_INDEX)
        try:
            return dict(_table(path.read_bytes()))
        except ValueError as error:
            raise FormatError(f"{path} is damaged: {error}. Copy or export the model again.") from None

    def _array(self, name: str, entry: Message) -> Array:
        header = parsed(BundleHeader, self._entries.get(b"", b""), self._file(_INDEX))
        if header.endianness or entry.slices:
            raise Unsupported("big-endian variables" if header.endianness else "stored in other parts")
        path = self._file(f"variables/variables.data-{entry.shard_id:05}-of-{header.num_shards:05}")
        dtype, shape = stored_dtype(entry.dtype), [dim.size for dim in entry.shape.dim]
        # Entries that overlap could make a small file fill the memory.
        total = self._bytes_read[path] = self._bytes_read.get(path, 0) + entry.size
        if min(entry.offset, entry.size) < 0 or max(entry.offset + entry.size, total) > path.stat().st_size:
            raise FormatError(f"{path} is cut short: it ends before the variable {name!r} does.")
        count = limits.require_size(name, np.dtype(np.uint8) if dtype == STRING else dtype, shape, entry.size)
        data = aligned_empty((entry.size,), np.dtype(np.uint8))
        with path.open("rb") as file:
            file.seek(entry.offset)
            file.readinto(data)
        try:
            array, summed = _strings(data, count) if dtype == STRING else (data.view(dtype), data)
            if masked_crc32c(summed) == entry.crc32c:
                return widened(array.reshape(shape), entry.dtype)
        except ValueError:
            pass
        raise FormatError(f"{path} is damaged: the variable {name!r} does not match its size and checksum.")


def _strings(data: Array, count: int) -> tuple[Array, Array]:
    """The lengths come first, then their checksum. The entry's checksum sees each length as four bytes."""
    stream = io.BytesIO(data)
    lengths = [_number(stream) for _ in range(count)]
    rest = stream.read()
    if 4 + sum(lengths) != len(rest):
        raise ValueError("the lengths do not add up")
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=4))
    strings = np.array([text_of(rest[start:stop]) for start, stop in bounds], STRING)
    return strings, np.frombuffer(np.array(lengths, "<u4").tobytes() + rest, np.uint8)


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    if len(data) < _FOOTER_SIZE or not data.endswith(_MAGIC):
        raise ValueError("it does not end as an index does")
    footer = io.BytesIO(data[-_FOOTER_SIZE:])
    *_, start, size = (_number(footer) for _ in range(4))
    end = 0
    for _, place in _block(data, start, size):
        stream = io.BytesIO(place)
        start, size = _number(stream), _number(stream)
        if start < end:
            raise ValueError("its blocks overlap")
        end = start + size
        yield from _block(data, start, size)


def _block(data: bytes, start: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """Entries, then the places where a search may start, then a byte for compression and a checksum."""
    block, checksum = data[start : start + size + 1], data[start + size + 1 : start + size + 5]
    if masked_crc32c(np.frombuffer(block, np.uint8)).to_bytes(4, "little") != checksum or block[-1]:
        raise ValueError("a block does not match its checksum, or is compressed")
    end = size - 4 - 4 * int.from_bytes(block[-5:-1], "little")
    stream, key = io.BytesIO(block), b""
    while stream.tell() < end:
        shared, own, length = (_number(stream) for _ in range(3))
        if shared + own > _LONGEST_KEY or stream.tell() + own + length > end:
            raise ValueError("an entry is too long")
        key = key[:shared] + stream.read(own)
        yield key, stream.read(length)


def _number(stream: io.BytesIO) -> int:
    """Seven bits to the byte, the lowest first."""
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise ValueError("a number has no end")


def _part_key(name: bytes, ranges: list[tuple[int, int]]) -> bytes:
    """A part's key is spelt so that keys sort by name, and then by each axis's start and length."""

    def signed(number: int) -> bytes:
        size = max(number, ~number).bit_length() // 7 + 1
        return (number % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size)

    return b"\0" + name + b"\0\1\1" + bytes([len(ranges)]) + b"".join(map(signed, itertools.chain(*ranges)))
