"""Picks the largest scores in one native call; NumPy's sorts would cost a small model a fifth of its time."""

import ctypes
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from layermodel.graph import Array
from layermodel.runtime.cpu import driver
from layermodel.runtime.cpu.codegen import jit
from layermodel.runtime.cpu.codegen.builder import FLOAT, INT, Code, Num, Pointer

_SIGNATURE = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object)
_LOW_HALF, _LEAST = 2**32 - 1, -(2**63)


def top_k(scores: Array, k: int) -> tuple[Array, Array]:
    """The positions and values of the k largest float32 scores. Ties keep their order, and NaN comes last."""
    scores = scores.ravel()
    k = min(k, len(scores))
    positions, values = np.empty(k, INT), np.empty(k, FLOAT)
    if k:
        _entry()((scores, positions, values))
    return positions, values


@cache
def _entry() -> Any:
    return _SIGNATURE(*jit.addresses([_TopK()]))


@dataclass(frozen=True)
class _TopK:
    """A heap sort of keys that hold a score's rank above its position. The heap's root is the worst kept."""

    object_layout: tuple[int, int] = driver.Driver.object_layout

    def emit(self, module: Any, name: str) -> None:
        code = Code(module, name, 1)
        arrays = code.pointer(code.parameters[0])
        (scores, count), (heap, k), (values, _) = (_vector(code, arrays, i) for i in range(3))
        with code.loop(0, k) as i:
            heap[i] = _LEAST
        with code.loop(0, count) as i:
            key = _ordered((scores + i * FLOAT.itemsize).load(FLOAT)) << 32 | (_LOW_HALF - i)
            with code.when(key > heap[0], likely=False):
                _replace_root(code, heap, k, key)
        with code.loop(0, k) as done:
            last = k - 1 - done
            position = _LOW_HALF - (heap[0] & _LOW_HALF)
            _replace_root(code, heap, last, heap[last])
            heap[last] = position
            (values + last * FLOAT.itemsize).store((scores + position * FLOAT.itemsize).load(FLOAT))
        code.finish(0)


def _vector(code: Code, arrays: Pointer, index: int) -> tuple[Pointer, Num]:
    array = code.pointer((arrays + driver._TUPLE_ITEMS)[index])
    return code.pointer((array + driver._DATA)[0]), code.pointer((array + driver._SHAPE)[0])[0]


def _ordered(score: Num) -> Num:
    """A whole number of 32 bits that is larger for a larger score, the same for both zeros, least for NaN."""
    bits = score.bits_as(np.int32).to(INT)
    size = bits & 2**31 - 1
    return score.differs(score).select(-(2**31), (bits < 0).select(-size, size))


def _replace_root(code: Code, heap: Pointer, size: Num, key: Num) -> None:
    place, child = code.variable(0), code.variable(0)

    def has_worse_child() -> Num:
        left = place.get() * 2 + 1
        inside = left < size
        first, second = inside.select(left, 0), (left + 1 < size).select(left + 1, inside.select(left, 0))
        child.set((heap[second] < heap[first]).select(second, first))
        return inside & (heap[child.get()] < key)

    with code.repeat_while(has_worse_child):
        heap[place.get()] = heap[child.get()]
        place.set(child.get())
    heap[place.get()] = key
