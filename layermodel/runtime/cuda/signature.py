"""Input types and sizes, taken apart in advance: the GPU waits while a step works them out."""

from collections.abc import Callable, Sequence
from itertools import chain
from operator import itemgetter

import numpy as np

from layermodel.graph import Array, Dim, Size, Value, sizes
from layermodel.runtime.array import Known
from layermodel.runtime.resident import Resident

_KINDS = frozenset({np.ndarray, Resident})


def picker(slots: Sequence[int]) -> Callable[[Sequence[Array]], Sequence[Array]]:
    return itemgetter(*slots) if len(slots) > 1 else lambda arrays: [arrays[slot] for slot in slots]


def evaluator(wanted: Sequence[Size]) -> Callable[[Known], list[int]]:
    """A function that evaluates the sizes. Nearly all are a symbol, or one more than a symbol."""
    extras = [int(sizes.lone_symbol(size) is None) for size in wanted]
    parts = [(sizes.lone_symbol(size - extra), extra, size) for size, extra in zip(wanted, extras)]
    return lambda known: [
        known[symbol] + extra if symbol else sizes.evaluate(size, known) for symbol, extra, size in parts
    ]


class Signature:
    def __init__(self, inputs: Sequence[Value]) -> None:
        self._dtypes, self._ranks = [value.dtype for value in inputs], [value.ndim for value in inputs]
        axes = [size for value in inputs for size in value.shape]
        self._symbols = {symbol: i for i, size in enumerate(axes) if (symbol := sizes.lone_symbol(size))}
        self._axes = [size if isinstance(size, int) else 0 for size in axes]
        self._varying = [i for i, size in enumerate(axes) if isinstance(size, Dim)]
        self._evaluate = evaluator([axes[i] for i in self._varying])
        self._latest: tuple[object, Known] = None, {}

    def bind(self, arrays: Sequence[Array]) -> Known | None:
        """The symbols' values, which the caller must not change, or None if the arrays do not fit."""
        if not _KINDS.issuperset(map(type, arrays)) or [array.dtype for array in arrays] != self._dtypes:
            return None
        shapes = [array.shape for array in arrays]
        latest, known = self._latest
        if shapes == latest:
            return known
        if list(map(len, shapes)) != self._ranks:
            return None
        axes, wanted = list(chain.from_iterable(shapes)), self._axes.copy()
        known = {symbol: axes[i] for symbol, i in self._symbols.items()}
        for i, size in zip(self._varying, self._evaluate(known)):
            wanted[i] = size
        if axes != wanted:
            return None
        self._latest = shapes, known
        return known
