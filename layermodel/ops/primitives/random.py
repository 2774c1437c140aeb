"""Counter-based random numbers: each is a hash of a key and its position, whoever computes it and when."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from layermodel.graph import Array, Primitive, Shape, Size, Type, Value
from layermodel.graph.dataflow import Operand
from layermodel.ops.primitives.base import Namespace, register
from layermodel.ops.primitives.elementwise import cast
from layermodel.ops.primitives.libraries import aligned_empty

# The 64-bit key is stirred once per block of 2^32 positions; 32-bit rounds then hash each position.
KEY_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
ROUNDS = ((16, 0x21F0AAAD), (15, 0x735A2D97))
FRACTION_BITS = 24
_CHUNK = 1 << 15

_key_source: ContextVar[Callable[[], Value]] = ContextVar("key_source")


def stir(key: int) -> int:
    for shift, factor in KEY_ROUNDS:
        key %= 1 << 64
        key = (key ^ key >> shift) * factor
    return key % (1 << 64)


def fractions(key: int, start: int, stop: int) -> Array:
    """Uniform float32 in [0, 1) for positions that lie in one block of 2^32."""
    return _hashed(
        key + (start >> 32), np.arange(stop - start, dtype=np.uint32) + np.uint32(start % (1 << 32))
    )


def fractions_at(key: int, positions: Array) -> Array:
    """As `fractions`, for any int64 positions."""
    flat = positions.reshape(-1)
    result = _hashed(key, flat.astype(np.uint32))
    for block in range(1, 1 + (int(flat.max(initial=0)) >> 32)):
        within = flat >> 32 == block
        result[within] = _hashed(key + block, flat[within].astype(np.uint32))
    return result.reshape(positions.shape)


def _hashed(key: int, bits: Array) -> Array:
    key = stir(key)
    for (shift, factor), half in zip(ROUNDS, (key % (1 << 32), key >> 32)):
        bits += np.uint32(half)
        bits ^= bits >> np.uint32(shift)
        bits *= np.uint32(factor)
    bits ^= bits >> np.uint32(15)
    return (bits >> np.uint32(32 - FRACTION_BITS)).view(np.int32).astype(np.float32) * 2.0**-FRACTION_BITS


class Random(Primitive):
    """`offset + scale * x`, with x uniform in [0, 1) or standard normal.

    Scale, offset and type are part of the primitive so that filling a table needs no second copy of it.
    """

    @staticmethod
    def infer(
        key: Type, *, shape: Shape, normal: bool, offset: float, scale: float, dtype: str = "float32"
    ) -> Type:
        return Type(dtype, shape)

    @staticmethod
    def compute(
        xp: Namespace,
        key: Array,
        *,
        shape: tuple[int, ...],
        normal: bool,
        offset: float,
        scale: float,
        dtype: str = "float32",
    ) -> Array:
        result = aligned_empty((math.prod(shape),), np.dtype(dtype))
        for start in range(0, len(result), _CHUNK):
            stop = min(start + _CHUNK, len(result))
            x = fractions(int(key), start, stop)
            if normal:
                x = np.sqrt(-2 * np.log(1 - x)) * np.cos(2 * math.pi * fractions(~int(key), start, stop))
            np.add(x * scale, offset, out=result[start:stop])
        return xp.asarray(result.reshape(shape))

    def fold(self, *known: Array, **attrs: Any) -> None:
        return None


RANDOM = register(Random)


@contextmanager
def keys_from(source: Callable[[], Value]) -> Iterator[None]:
    """While tracing an operator, each draw takes a new 0-d int64 key from `source`."""
    token = _key_source.set(source)
    try:
        yield
    finally:
        _key_source.reset(token)


def random_uniform(shape: Iterable[Size], low: float = 0.0, high: float = 1.0) -> Value:
    """New numbers at each run, fixed by the operator's seed, its output's name and the step."""
    return RANDOM(
        _key_source.get()(), shape=tuple(shape), normal=False, offset=float(low), scale=float(high - low)
    )


def random_half(shape: Iterable[Size], low: float, high: float) -> Value:
    """`random_uniform`, rounded to float16."""
    attrs = {"normal": False, "offset": float(low), "scale": float(high - low), "dtype": "float16"}
    return RANDOM(_key_source.get()(), shape=tuple(shape), **attrs)


def random_normal(shape: Iterable[Size], mean: float = 0.0, std: float = 1.0) -> Value:
    """Normal float32, which follow the seed as those of `random_uniform` do."""
    return RANDOM(_key_source.get()(), shape=tuple(shape), normal=True, offset=float(mean), scale=float(std))


def random_integers(shape: Iterable[Size], count: Operand) -> Value:
    """Uniform int64 from 0 to `count` - 1. One draw has too few bits to reach every row of a large table."""
    shape, whole = tuple(shape), 1 << FRACTION_BITS
    high, low = (cast(random_uniform(shape, 0, whole), np.int64) for _ in range(2))
    return (high * whole + low) % count
