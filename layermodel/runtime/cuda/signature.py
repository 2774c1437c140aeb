"""Input types and sizes, taken apart in advance: the GPU waits while a step works them out."""

from collections.abc import Callable, Sequence

import numpy as np

from layermodel.graph import Array, Dim, Size, Value, sizes
from layermodel.runtime.array import Known
from layermodel.runtime.resident import Resident

_KINDS = (np.ndarray, Resident)


def evaluator(wanted: Sequence[Size]) -> Callable[[Known], list[int]]:
    """A function that evaluates the sizes. Nearly all are a symbol, or one more than a symbol."""
    extras = [int(sizes.lone_symbol(size) is None) for size in wanted]
    parts = [(sizes.lone_symbol(size - extra), extra, size) for size, extra in zip(wanted, extras)]
    return lambda known: [
        known[symbol] + extra if symbol else sizes.evaluate(size, known) for symbol, extra, size in parts
    ]


class Signature:
    def __init__(self, inputs: Sequence[Value]) -> None:
        self._dtypes = [value.dtype for value in inputs]
        self._ranks = [value.ndim for value in inputs]
        axes = [(i, axis, size) for i, value in enumerate(inputs) for axis, size in enumerate(value.shape)]
        self._fixed = [(i, axis, size) for i, axis, size in axes if not isinstance(size, Dim)]
        self._symbols = [(i, axis, symbol) for i, axis, size in axes if (symbol := sizes.lone_symbol(size))]
        self._formulas = [x for x in axes if isinstance(x[2], Dim) and not sizes.lone_symbol(x[2])]

    def bind(self, arrays: Sequence[Array]) -> Known | None:
        """The symbols' values, or None if the arrays do not fit."""
        if not all(type(array) in _KINDS for array in arrays) or [a.dtype for a in arrays] != self._dtypes:
            return None
        shapes = [array.shape for array in arrays]
        if list(map(len, shapes)) != self._ranks:
            return None
        known = {symbol: shapes[i][axis] for i, axis, symbol in self._symbols}
        fits = (
            all(shapes[i][axis] == size for i, axis, size in self._fixed)
            and all(shapes[i][axis] == known[symbol] for i, axis, symbol in self._symbols)
            and all(shapes[i][axis] == sizes.evaluate(size, known) for i, axis, size in self._formulas)
        )
        return known if fits else None
