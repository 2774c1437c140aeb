"""Primitives that turn raw values into integers: vocabulary lookup and hashing. They run on the CPU.

Each takes many columns at once, because for a small request the cost is per operator, not per value.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from itertools import repeat
from struct import unpack
from typing import Any

import numpy as np

from layermodel.errors import DataError, FormatError, ModelError
from layermodel.graph import Array, Primitive, Type, sizes
from layermodel.graph.types import STRING, DType
from layermodel.ops.primitives.base import BadOperand, Namespace, register

INT64, FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)
_FEW = 24  # values; up to here a Python loop beats NumPy's overhead
_MASK = 0xFFFFFFFF
_STACKED_ROWS = 1024


class CodedStrings(ABC):
    """A string column as an Arrow array of distinct values and each row's position in it.

    It can stand in for an object array here, so that bulk encoding handles each distinct value once.
    """

    dtype, base = STRING, None

    def __init__(self, distinct: Any, codes: Array) -> None:
        self.distinct, self.codes, self.shape = distinct, codes, codes.shape

    def __len__(self) -> int:
        return len(self.codes)

    def decoded(self) -> Array:
        return self.distinct.to_numpy(zero_copy_only=False)[self.codes]

    @abstractmethod
    def ids_in(self, vocabulary: Vocabulary) -> Array:
        """As `Vocabulary.ids`."""


def string_bytes(strings: Any) -> tuple[Array, Array]:
    """The UTF-8 bytes and the int64 offsets of an Arrow string array, or of Python strings."""
    if not hasattr(strings, "buffers"):
        encoded = [text.encode(errors="surrogatepass") for text in strings]
        return np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)], dtype=INT64)
    if not len(strings):
        return np.zeros(0, np.uint8), np.zeros(1, INT64)
    strings = strings if strings.type == "large_string" else strings.cast("large_string")
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, INT64)[strings.offset :][: len(strings) + 1]
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


class Vocabulary:
    """Distinct keys. Key i has the id i + 1, and everything else the id 0.

    Strings are held as UTF-8 bytes plus offsets. Numbers (int64 or float32) ascend, with NaN last.
    """

    def __init__(self, data: Array, offsets: Array | None = None) -> None:
        if offsets is None:
            known = data[:-1] if data.ndim == 1 and len(data) and data[-1] != data[-1] else data
            sound = data.ndim == 1 and data.dtype in (INT64, FLOAT32) and (known[1:] > known[:-1]).all()
        else:
            sound = (data.dtype, data.ndim, offsets.dtype, offsets.ndim) == (np.uint8, 1, INT64, 1)
            sound = sound and len(offsets) and offsets[0] == 0 and offsets[-1] == len(data)
            sound = sound and (offsets[1:] >= offsets[:-1]).all()
        if not sound:
            raise FormatError("A vocabulary is damaged: it must be ascending numbers, or bytes with offsets.")
        self.arrays: tuple[Array, ...] = (data,) if offsets is None else (data, offsets)
        self.dtype: DType = data.dtype if offsets is None else STRING

    @classmethod
    def of(cls, keys: Iterable[Any]) -> Vocabulary:
        """From strings, which keep their order, or from integers or floats, which are sorted."""
        keys = keys if isinstance(keys, np.ndarray) else list(keys)
        if getattr(keys, "dtype", STRING).kind in "OU" and all(isinstance(key, str) for key in keys):
            return cls(*string_bytes(dict.fromkeys(keys)))
        array = np.asarray(keys)
        if array.dtype.kind not in "if":
            raise ModelError(f"A vocabulary holds strings, int64 or floats of one type, not {keys[:5]}.")
        return cls(np.unique(array.astype(INT64 if array.dtype.kind == "i" else FLOAT32)))

    def __len__(self) -> int:
        return len(self.arrays[-1]) - (self.dtype == STRING)

    def keys(self) -> Array:
        if self.dtype != STRING:
            return self.arrays[0]
        data, offsets = self.arrays[0].tobytes(), self.arrays[1].tolist()
        return np.array([data[a:b].decode(errors="replace") for a, b in zip(offsets, offsets[1:])], STRING)

    def ids(self, column: Array) -> Array:
        """Each value's id, as int64."""
        if isinstance(column, CodedStrings):
            return column.ids_in(self)
        if self.dtype == STRING:
            return np.fromiter(map(self.by_key.get, column.tolist(), repeat(0)), INT64, len(column))
        keys = self.arrays[0]
        if not len(keys):
            return np.zeros(len(column), INT64)
        position = self._slots.take(self._slot_of(column)).astype(INT64)
        shared = np.flatnonzero(position < 0)
        position[shared] = np.minimum(np.searchsorted(keys, column[shared]), len(keys) - 1)
        ids = (position + 1) * (keys.take(position) == column)
        return ids + len(keys) * (column != column) if keys[-1] != keys[-1] else ids

    @cached_property
    def _slots(self) -> Array:
        """A hash table of the keys' positions. Only where keys collide (-1) is a binary search needed."""
        slots = self._slot_of(self.arrays[0])
        table = np.zeros(8 << len(self).bit_length(), np.int32)
        table[slots] = np.arange(len(self))
        table[slots[table[slots] != np.arange(len(self))]] = -1
        return table

    def _slot_of(self, numbers: Array) -> Array:
        bits = (numbers + 0).view(f"u{self.dtype.itemsize}")  # adding 0 turns -0.0 into 0.0
        return (bits * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(61 - len(self).bit_length())).view(INT64)

    @cached_property
    def by_key(self) -> dict[Any, int]:
        """NaN equals nothing, so its id is filed under None."""
        return {key if key == key else None: id for id, key in enumerate(self.keys().tolist(), 1)}


def _rotate(x: Any, bits: int) -> Any:
    return (x << bits | x >> 32 - bits) & _MASK


def _scramble(word: Any) -> Any:
    return _rotate(word * 0xCC9E2D51 & _MASK, 15) * 0x1B873593 & _MASK


def _absorb(state: Any, word: Any) -> Any:
    return _rotate(state ^ _scramble(word), 13) * 5 + 0xE6546B64 & _MASK


def _finish(state: Any, tail: Any, length: Any) -> Any:
    state = state ^ _scramble(tail) ^ length
    state = (state ^ state >> 16) * 0x85EBCA6B & _MASK
    state = (state ^ state >> 13) * 0xC2B2AE35 & _MASK
    return state ^ state >> 16


def _hash_one(value: Any, seed: int) -> int:
    is_number = isinstance(value, int)
    data = value.to_bytes(8, "little", signed=True) if is_number else value.encode(errors="surrogatepass")
    words = len(data) >> 2
    state = reduce(_absorb, unpack(f"<{words}I", data[: words * 4]), seed)
    return int(_finish(state, int.from_bytes(data[words * 4 :], "little"), len(data)))


def murmur3(column: Array, seed: int = 0) -> Array:
    """MurmurHash3 (x86, 32 bit) of each string's UTF-8 bytes or each int64's eight bytes, as int64."""
    if column.dtype == INT64:
        low, high = column.astype(np.uint32), (column >> 32).astype(np.uint32)
        return _finish(_absorb(_absorb(np.uint32(seed), low), high), 0, 8).astype(INT64)
    coded = isinstance(column, CodedStrings)
    data, offsets = string_bytes(column.distinct if coded else column)
    padded = np.concatenate([data, np.zeros(4, np.uint8)])
    word_at = np.ndarray(len(data) + 1, "<u4", padded, strides=(1,))
    starts, lengths = offsets[:-1], np.diff(offsets)
    state = np.full(len(starts), seed, np.uint32)
    active = np.arange(len(starts))
    for done in range(0, int(lengths.max(initial=0)) - 3, 4):
        active = active[lengths[active] >= done + 4]
        state[active] = _absorb(state[active], word_at[starts[active] + done])
    tail = word_at[starts + (lengths & ~3)] & ((1 << 8 * (lengths & 3)) - 1).astype(np.uint32)
    hashes = _finish(state, tail, lengths.astype(np.uint32)).astype(INT64)
    return hashes.take(column.codes) if coded else hashes


def _matrix_type(columns: Sequence[Type], allowed: Sequence[Sequence[DType]]) -> Type:
    for column, dtypes in zip(columns, allowed, strict=True):
        if column.ndim != 1 or column.dtype not in dtypes:
            names = " or ".join("strings" if dtype == STRING else dtype.name for dtype in dtypes)
            raise DataError(f"Expected a vector of {names}, not {column}.")
    return Type(INT64, (reduce(sizes.unify, (column.shape[0] for column in columns)), len(columns)))


def _are_few(columns: Sequence[Array], limit: int) -> bool:
    return len(columns[0]) <= limit and all(type(column) is np.ndarray for column in columns)


def _side_by_side(columns: Sequence[Array]) -> Array:
    """As `np.stack(columns, 1)`, in blocks of rows that stay in the cache while each column is written."""
    matrix = np.empty((len(columns[0]), len(columns)), INT64)
    for start in range(0, len(matrix), _STACKED_ROWS):
        rows = slice(start, start + _STACKED_ROWS)
        matrix[rows] = np.array([column[rows] for column in columns]).T
    return matrix


def _check_strings(columns: Sequence[Array]) -> None:
    for operand, column in enumerate(columns):
        if type(column) is np.ndarray and column.dtype == STRING:
            items = column.tolist()
            if not all(map(isinstance, items, repeat(str))):
                position = next(i for i, item in enumerate(items) if not isinstance(item, str))
                problem = f"holds {items[position]!r} at position {position}. Pass str, and '' if missing."
                raise BadOperand(operand, problem)


class Lookup(Primitive):
    """F columns [n] -> int64 [n, F]: each value's id in its column's vocabulary."""

    @staticmethod
    def infer(*columns: Type, vocabularies: tuple[Vocabulary, ...]) -> Type:
        return _matrix_type(columns, [[vocabulary.dtype] for vocabulary in vocabularies])

    @staticmethod
    def compute(xp: Namespace, *columns: Array, vocabularies: tuple[Vocabulary, ...]) -> Array:
        if not _are_few(columns, _FEW):
            _check_strings(columns)
            return _side_by_side([v.ids(column) for v, column in zip(vocabularies, columns)])
        ids = []
        for vocabulary, column in zip(vocabularies, columns):
            by_key, kind = vocabulary.by_key, column.dtype.kind
            for value in column.tolist():
                if kind == "O" and type(value) is not str:
                    _check_strings(columns)
                ids.append(by_key.get(value if value == value else None, 0))
        return np.ascontiguousarray(np.array(ids, INT64).reshape(len(columns), -1).T)


class Hash(Primitive):
    """F columns [n] -> int64 [n, F]: the unsigned MurmurHash3 of each value."""

    @staticmethod
    def infer(*columns: Type, seed: int) -> Type:
        if not 0 <= seed <= _MASK:
            raise ModelError(f"The hash seed is {seed}. Use a number from 0 to {_MASK}.")
        return _matrix_type(columns, [[STRING, INT64]] * len(columns))

    @staticmethod
    def compute(xp: Namespace, *columns: Array, seed: int) -> Array:
        _check_strings(columns)
        if not _are_few(columns, _FEW):
            return _side_by_side([murmur3(column, seed) for column in columns])
        hashes = [_hash_one(value, seed) for row in zip(*(c.tolist() for c in columns)) for value in row]
        return np.array(hashes, INT64).reshape(-1, len(columns))


LOOKUP, HASH = register(Lookup), register(Hash)
