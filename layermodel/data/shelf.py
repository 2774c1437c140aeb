"""Where rows and spare weights wait: in memory while they are few, and then in a temporary file."""

import ctypes
import os
import platform
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from layermodel.data.chunks import Chunk
from layermodel.errors import DataError, ModelError
from layermodel.graph import Array
from layermodel.ops.primitives.libraries import aligned_copy

MEMORY_BUDGET = 1 << 24  # bytes


@contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Data cannot be kept in the temporary folder {tempfile.gettempdir()}: {error.strerror}. "
            "Free some space, or set TMPDIR to another folder."
        ) from None


def return_free_memory() -> None:
    """Allocators keep what one thread or library has freed, where the next cannot use it."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def set_aside(array: Array) -> Array:
    """A copy that is seldom read. A large one is a read-only map of a file, and takes no memory till then."""
    if array.nbytes <= MEMORY_BUDGET or array.dtype.hasobject:
        return aligned_copy(array)
    with _explaining_a_full_disk(), tempfile.TemporaryFile(prefix="layermodel-") as file:
        file.write(np.ascontiguousarray(array).data)
        file.flush()
        return np.asarray(np.memmap(file, array.dtype, "r", shape=array.shape))


class Shelf:
    """Byte strings by number, for any thread. The file has no name, so it is gone even after a kill."""

    def __init__(self) -> None:
        self._items: list[Any] = []  # the bytes, or their offset in the file
        self._in_memory = 0
        self._file: Any = None
        self._lock, self._closed = threading.Lock(), False

    def put(self, data: Any) -> int:
        with self._lock:
            self._check_open()
            if self._in_memory + len(data) <= MEMORY_BUDGET:
                self._in_memory += len(data)
                self._items.append(data)
                return len(self._items) - 1
            with _explaining_a_full_disk():
                self._file = self._file or tempfile.TemporaryFile(prefix="layermodel-")  # noqa: SIM115
                self._items.append(self._file.seek(0, os.SEEK_END))
                self._file.write(data)
                self._file.flush()
            return len(self._items) - 1

    def read_into(self, number: int, buffers: Iterable[Any]) -> None:
        """Fill the buffers, one after the other, from the start of an item."""
        with self._lock:
            self._check_open()
            item = self._items[number]
            if isinstance(item, int):
                self._file.seek(item)
            file = self._file if isinstance(item, int) else pa.BufferReader(item)
            for buffer in buffers:
                file.readinto(buffer)

    def close(self) -> None:
        with self._lock:
            self._closed, self._items = True, []
            if self._file:
                self._file.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ModelError("These rows have been closed. Use them inside the `with prepare(...)` block.")


def _write(table: Any, sink: Any) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


class Spool:
    """Chunks that have been parsed once and can be read again without parsing."""

    def __init__(self) -> None:
        self._shelf = Shelf()
        self._chunks: list[tuple[int, int, int, Chunk]] = []  # shelf number, bytes, first position, origin
        self.rows = 0

    def add(self, chunk: Chunk) -> None:
        table = chunk.table.append_column("", pa.array(chunk.rows))  # no column of a source has this name
        # Measuring first spares a growing buffer its copies.
        _write(table, measure := pa.MockOutputStream())
        _write(table, pa.FixedSizeBufferWriter(data := pa.allocate_buffer(measure.size())))
        self._chunks.append(
            (self._shelf.put(data), len(data), self.rows, replace(chunk, table=None, rows=None))
        )
        self.rows += len(chunk)

    def __iter__(self) -> Iterator[tuple[Chunk, Any]]:
        """Each chunk, with its rows' positions among all rows."""
        for number, size, start, origin in self._chunks:
            data = pa.allocate_buffer(size)
            self._shelf.read_into(number, [data])
            table = pa.ipc.open_stream(data).read_all()
            chunk = replace(origin, table=table.drop_columns([""]), rows=table[""].to_numpy())
            yield chunk, np.arange(start, start + len(chunk))

    def close(self) -> None:
        self._shelf.close()
