"""Numbers for distinct keys. Unlike Arrow's hash tables, this one lasts from chunk to chunk."""

from __future__ import annotations

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from layermodel.data import native
from layermodel.errors import FormatError
from layermodel.graph import Array
from layermodel.ops.primitives.strings import CodedStrings, Vocabulary

_SLACK = 8  # bytes; keys are copied in whole words


class Spans(NamedTuple):
    """Key i is `data[starts[i] + gap : ends[i]]`."""

    data: Array
    starts: Array
    ends: Array
    gap: int = 0

    @staticmethod
    def of(keys: Any) -> Spans:
        """The texts of an Arrow array without nulls, or the bytes of each number of a NumPy array."""
        if isinstance(keys, np.ndarray):
            data, offsets = keys.view(np.uint8), np.arange(len(keys) + 1) * keys.itemsize
        elif len(keys):
            _, offsets, data = keys.buffers()
            kind = np.dtype(np.int64 if pa.types.is_large_string(keys.type) else np.int32)
            offsets = np.frombuffer(offsets, kind, len(keys) + 1, keys.offset * kind.itemsize)
            data = np.frombuffer(data or b"", np.uint8)
        else:
            data, offsets = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        return Spans(data, offsets[:-1], offsets[1:])


class KeyTable:
    """Gives keys the ids 0, 1, 2... in the order in which they first come. Threads may share `find`."""

    def __init__(self) -> None:
        self._size = 0
        self._slots, self._offsets = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._data = np.empty(_SLACK, np.uint8)

    def __len__(self) -> int:
        return self._size

    def add(self, keys: Spans) -> Array:
        """Each key's id, as int32."""
        count, used = self._size + len(keys.starts), int(self._offsets[self._size])
        size = used + int((keys.ends - keys.starts).sum()) + _SLACK
        if size > len(self._data):
            self._data = _grown(self._data[:used], size)
        if count >= len(self._offsets):
            self._offsets = _grown(self._offsets[: self._size + 1], count + 1)
        if 3 * count > 2 * len(self._slots) - 1:
            known = Spans(self._data, self._offsets[: self._size], self._offsets[1 : self._size + 1])
            self._slots, self._size = np.zeros(1 << (3 * count // 2).bit_length(), np.int64), 0
            self._data = np.empty_like(self._data)
            self._size = self._number(known, True)[1]
        ids, self._size = self._number(keys, True)
        return ids

    def find(self, keys: Spans) -> Array:
        """Each key's id, or -1."""
        return self._number(keys, False)[0]

    def texts(self) -> Any:
        """The keys as an Arrow array."""
        parts = self._offsets[: self._size + 1], self._data[: self._offsets[self._size]]
        return pa.LargeStringArray.from_buffers(self._size, *(pa.py_buffer(part.copy()) for part in parts))

    def numbers(self, dtype: Any) -> Array:
        """The keys, if they came as numbers of this type."""
        return self._data[: self._offsets[self._size]].view(dtype)

    def _number(self, keys: Spans, adds: bool) -> tuple[Array, int]:
        from layermodel.runtime.cpu.kernels.text import NumberKeys

        data, starts, ends, gap = keys
        ids = np.empty(len(starts), np.int32)
        table = self._slots, len(self._slots), self._data, self._offsets, self._size
        if not len(ids):
            return ids, self._size
        kernel = NumberKeys(starts.dtype.str)
        return ids, native.call(kernel, data, len(data), starts, ends, gap, len(ids), ids, *table, adds)


def _grown(array: Array, least: int) -> Array:
    grown = np.empty(max(least, 2 * len(array)), array.dtype)
    grown[: len(array)] = array
    return grown


def dictionary_of(texts: Spans, nulls: Array | None = None) -> Any:
    """An Arrow array that lists each distinct text once. Narrow codes halve what is kept of a file."""
    table = KeyTable()
    codes = table.add(texts).astype(np.min_scalar_type(-len(table) - 1), copy=False)
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=nulls), table.texts(), safe=False)


class Texts(CodedStrings):
    """Coded strings that find their ids in a table of the vocabulary, which is built once."""

    _tables: WeakKeyDictionary[Vocabulary, KeyTable] = WeakKeyDictionary()

    def ids_in(self, vocabulary: Vocabulary) -> Array:
        if (table := self._tables.get(vocabulary)) is None:
            table, (data, offsets) = KeyTable(), map(np.ascontiguousarray, vocabulary.arrays)
            table.add(Spans(data, offsets[:-1], offsets[1:]))
            if len(table) < len(vocabulary):
                raise FormatError("A vocabulary is damaged: it holds a key twice.")
            self._tables[vocabulary] = table
        return (table.find(Spans.of(self.distinct)) + np.int64(1)).take(self.codes)

    def merged(self) -> Texts:
        """With equal values listed once."""
        table = KeyTable()
        codes = table.add(Spans.of(self.distinct))
        return Texts(table.texts(), codes.take(self.codes))
