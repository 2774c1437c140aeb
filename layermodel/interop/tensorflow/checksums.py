"""CRC-32C, which guards a SavedModel's variables and which the standard library lacks.

The sum is linear, so whole rows of 32-bit words are advanced at once, and then folded in halves.
"""

from functools import cache

import numpy as np

from layermodel.graph import Array

_POLYNOMIAL = np.uint32(0x82F63B78)
_START = bytes.fromhex("54641f64")  # takes an empty register to all ones, where the sum begins
_WIDEST = 15  # rows of 2^15 words stay in the cache


def masked_crc32c(data: Array) -> int:
    """The sum of a vector of bytes, rotated and offset as TensorFlow stores it."""
    level = min(_WIDEST, (len(data) // 4 + 1).bit_length())
    row_bytes = 4 << level
    ragged = len(data) % row_bytes
    head = (_START + data[:ragged].tobytes()).rjust(2 * row_bytes, b"\0")
    words = np.zeros(1 << level, np.uint32)
    for part in (np.frombuffer(head, np.uint8), data[ragged:]):
        for row in part.view("<u4").reshape(-1, 1 << level):
            words = _advanced(words, level) ^ row
    for half in reversed(range(level)):
        words = _advanced(words[: 1 << half], half) ^ words[1 << half :]
    crc = int(_advanced(words, 0)[0]) ^ 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _advanced(words: Array, level: int) -> Array:
    """The registers after 2^level further words of zeros."""
    low, high = _tables(level)
    return low.take(words & 0xFFFF) ^ high.take(words >> 16)


@cache
def _tables(level: int) -> Array:
    if level:
        return _advanced(_tables(level - 1), level - 1)
    words = np.arange(1 << 16, dtype=np.uint32) << np.array([[0], [16]], np.uint32)
    for _ in range(32):
        words = words >> 1 ^ (words & 1) * _POLYNOMIAL
    return words
