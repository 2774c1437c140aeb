"""Primitives that make, join, split and fingerprint strings of any shape. They run on the CPU.

Bytes that are no UTF-8 are held in a str as lone surrogates, so that they come back unchanged.
"""

import re
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from layermodel.errors import DataError, ModelError
from layermodel.graph import Array, Primitive, Type, sizes
from layermodel.graph.types import STRING, broadcast_shapes
from layermodel.ops.primitives.base import BadOperand, Namespace, register
from layermodel.ops.primitives.farmhash import fingerprint64


def _texts(x: Array, operand: int) -> list[str]:
    items = x.ravel().tolist()
    if all(map(isinstance, items, repeat(str))):
        return list(items)
    for position, item in enumerate(items):
        if not isinstance(item, str | bytes):
            raise BadOperand(operand, f"holds {item!r} at position {position}. Pass str or bytes.")
    return [item if isinstance(item, str) else item.decode(errors="surrogateescape") for item in items]


def _array(texts: Sequence[str], shape: tuple[int, ...]) -> Array:
    return np.fromiter(texts, STRING, len(texts)).reshape(shape)


def _expect_strings(*operands: Type) -> None:
    for x in operands:
        if x.dtype != STRING:
            raise DataError(f"Expected strings, not {x}. Convert it to text first.")


class Format(Primitive):
    """Each element as a str, by a `%` pattern. Bytes are read as UTF-8."""

    @staticmethod
    def infer(x: Type, *, pattern: str) -> Type:
        return Type(STRING, x.shape)

    @staticmethod
    def compute(xp: Namespace, x: Array, *, pattern: str) -> Array:
        items = _texts(x, 0) if x.dtype == STRING else x.ravel().tolist()
        return _array(items if pattern == "%s" else [pattern % item for item in items], x.shape)


class Join(Primitive):
    """The operands' strings at each position, one after another."""

    @staticmethod
    def infer(*parts: Type, separator: str) -> Type:
        _expect_strings(*parts)
        return Type(STRING, broadcast_shapes(*(part.shape for part in parts)))

    @staticmethod
    def compute(xp: Namespace, *parts: Array, separator: str) -> Array:
        spread = np.broadcast_arrays(*parts)
        columns = [_texts(part, operand) for operand, part in enumerate(spread)]
        return _array(list(map(separator.join, zip(*columns))), spread[0].shape)


class Fingerprint(Primitive):
    """FarmHash's Fingerprint64 of each string's bytes, unsigned, modulo `buckets`."""

    @staticmethod
    def infer(x: Type, *, buckets: int) -> Type:
        _expect_strings(x)
        if buckets < 1:
            raise ModelError(f"The bucket count is {buckets}. Use 1 or more.")
        return Type(np.int64, x.shape)

    @staticmethod
    def compute(xp: Namespace, x: Array, *, buckets: int) -> Array:
        try:
            encoded = [text.encode("utf-8", "surrogateescape") for text in _texts(x, 0)]
        except UnicodeEncodeError as error:
            raise BadOperand(0, f"holds {error.object!r}, which has no UTF-8 form. Pass bytes.") from None
        return (fingerprint64(encoded) % np.uint64(buckets)).astype(np.int64).reshape(x.shape)


class SplitText(Primitive):
    """Each string's parts, padded with empty ones to `width` or else to the most; and their number.

    Without a delimiter, runs of spaces separate, and those at the ends are dropped.
    """

    @staticmethod
    def infer(x: Type, *, delimiter: str, cuts: int, width: int | None) -> tuple[Type, Type]:
        _expect_strings(x)
        return Type(STRING, (*x.shape, width or sizes.unknown("parts"))), Type(np.int64, x.shape)

    @staticmethod
    def compute(
        xp: Namespace, x: Array, *, delimiter: str, cuts: int, width: int | None
    ) -> tuple[Array, Array]:
        def parts_of(text: str) -> list[str]:
            if delimiter or not (text := text.strip(" ")):
                return text.split(delimiter, cuts) if text else []
            return re.split(" +", text, maxsplit=max(cuts, 0)) if cuts else [text]

        rows = list(map(parts_of, _texts(x, 0)))
        most = width or max(map(len, rows), default=0)
        padded = [part for row in rows for part in row + [""] * (most - len(row))]
        return _array(padded, (*x.shape, most)), np.array(list(map(len, rows)), np.int64).reshape(x.shape)


FORMAT, JOIN, FINGERPRINT = register(Format), register(Join), register(Fingerprint)
SPLIT_TEXT = register(SplitText)
