"""FarmHash's Fingerprint64, by which TensorFlow hashes strings.

Each formula works alike on Python integers, for a few strings, and on uint64 arrays, for many at once.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layermodel.graph import Array

Fetch = Callable[[Any, int], Any]  # (offset, bytes) -> the little-endian number there

_MASK = (1 << 64) - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED = 81
_BLOCK = 64
_FEW = 16  # strings of one class; up to here a Python loop beats NumPy's overhead


def _rotate(x: Any, bits: int) -> Any:
    x = x & _MASK
    return (x >> bits | x << 64 - bits) & _MASK


def _mix(x: Any) -> Any:
    x = x & _MASK
    return x ^ x >> 47


def _combine(u: Any, v: Any, factor: Any) -> Any:
    return _mix((v ^ _mix((u ^ v) * factor)) * factor) * factor & _MASK


def _empty(fetch: Fetch, n: Any) -> Any:
    return n + _K2


def _up_to_3(fetch: Fetch, n: Any) -> Any:
    y, z = fetch(0, 1) + (fetch(n >> 1, 1) << 8), n + (fetch(n - 1, 1) << 2)
    return _mix(y * _K2 ^ z * _K0) * _K2 & _MASK


def _up_to_7(fetch: Fetch, n: Any) -> Any:
    return _combine(n + (fetch(0, 4) << 3), fetch(n - 4, 4), _K2 + 2 * n)


def _up_to_16(fetch: Fetch, n: Any) -> Any:
    factor, a, b = _K2 + 2 * n, fetch(0, 8) + _K2, fetch(n - 8, 8)
    return _combine(_rotate(b, 37) * factor + a, (_rotate(a, 25) + b) * factor, factor)


def _four_words(a: Any, b: Any, c: Any, d: Any, offset: Any, factor: Any) -> tuple[Any, Any]:
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    return y, _combine(y, a + _rotate(b + offset, 18) + c, factor)


def _up_to_32(fetch: Fetch, n: Any) -> Any:
    factor = _K2 + 2 * n
    words = fetch(0, 8) * _K1, fetch(8, 8), fetch(n - 8, 8) * factor, fetch(n - 16, 8) * _K2
    return _four_words(*words, _K2, factor)[1]


def _up_to_64(fetch: Fetch, n: Any) -> Any:
    factor, a = _K2 + 2 * n, fetch(0, 8) * _K2
    y, z = _four_words(a, fetch(8, 8), fetch(n - 8, 8) * factor, fetch(n - 16, 8) * _K2, _K2, factor)
    c, d = (y + fetch(n - 32, 8)) * factor, (z + fetch(n - 24, 8)) * factor
    return _four_words(fetch(16, 8) * factor, fetch(24, 8), c, d, a, factor)[1]


def _absorb(words: Sequence[Any], a: Any, b: Any) -> tuple[Any, Any]:
    first = a + words[0]
    total = first + words[1] + words[2]
    return (total + words[3]) & _MASK, (
        _rotate(b + first + words[3], 21) + _rotate(total, 44) + first
    ) & _MASK


def _longer(fetch: Fetch, n: Any) -> Any:
    """All the strings have the same number of whole blocks before their last 64 bytes."""
    zero, blocks = n * 0, (int(np.max(n)) - 1) // _BLOCK
    x, y = fetch(0, 8) + (_SEED * _K2 & _MASK), zero + ((_SEED * _K1 + 113) & _MASK)
    z = _mix(y * _K2 + 113) * _K2 & _MASK
    v0 = v1 = w0 = w1 = zero
    for block in range(blocks + 1):
        start, factor, weight = block * _BLOCK, _K1, 1
        if block == blocks:
            start, factor, weight = n - _BLOCK, _K1 + ((z & 255) << 1), 9
            w0 = w0 + ((n - 1) & 63)
            v0 = v0 + w0
            w0 = w0 + v0
        words = [fetch(start + offset, 8) for offset in range(0, _BLOCK, 8)]
        x = _rotate(x + y + v0 + words[1], 37) * factor ^ w1 * weight
        y = _rotate(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
        z = _rotate(z + w0, 33) * factor
        (v0, v1), (w0, w1) = _absorb(words[:4], v1 * factor, x + w0), _absorb(words[4:], z + w1, y + words[2])
        x, z = z & _MASK, x & _MASK
    low, high = _combine(v0, w0, factor), _combine(v1, w1, factor)
    return _combine(low + _mix(y) * _K0 + z, high + x, factor)


_FORMULAS = (_empty, _up_to_3, _up_to_7, _up_to_16, _up_to_32, _up_to_64, _longer)
_CLASS_BY_LENGTH = np.searchsorted([0, 3, 7, 16, 32, 64], np.arange(_BLOCK + 2)).tolist()


def _one(data: bytes) -> int:
    formula = _FORMULAS[_CLASS_BY_LENGTH[min(len(data), _BLOCK + 1)]]
    return int(formula(lambda at, size: int.from_bytes(data[at : at + size], "little"), len(data)))


def fingerprint64(strings: Sequence[bytes]) -> Array:
    """Each string's hash, as uint64."""
    if len(strings) <= _FEW:
        return np.array(list(map(_one, strings)), np.uint64)
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    starts, joined = np.cumsum(lengths) - lengths, b"".join([*strings, bytes(8)])
    word_at = np.ndarray(len(joined) - 7, "<u8", joined, strides=(1,))
    classes = np.take(_CLASS_BY_LENGTH, np.minimum(lengths, _BLOCK)) + np.maximum(lengths - 1, 0) // _BLOCK
    hashes = np.empty(len(strings), np.uint64)
    for number in np.unique(classes):
        chosen = np.flatnonzero(classes == number)
        if len(chosen) <= _FEW:
            hashes[chosen] = [_one(strings[position]) for position in chosen.tolist()]
            continue

        def fetch(at: Any, size: int, first: Array = starts[chosen]) -> Array:
            return word_at[first + np.asarray(at, np.int64)] & (1 << 8 * size) - 1

        hashes[chosen] = _FORMULAS[min(number, len(_FORMULAS) - 1)](fetch, lengths[chosen].astype(np.uint64))
    return hashes
