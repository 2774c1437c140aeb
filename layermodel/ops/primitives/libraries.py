"""What the array API lacks. These are NumPy's forms; the PyTorch executor registers its own."""

import math
from functools import singledispatch
from typing import Any

import numpy as np

from layermodel.graph import Array
from layermodel.graph.types import DType

CACHE_LINE = 64
UFUNCS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply}


def aligned_empty(shape: tuple[int, ...], dtype: DType, zeroed: bool = False) -> Array:
    """An array that starts on a cache line, so that a table's row spans as few lines as it can."""
    allocate = np.zeros if zeroed else np.empty
    size = math.prod(shape) * dtype.itemsize
    if size < 4096 or dtype.hasobject:
        return allocate(shape, dtype)
    memory = allocate(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def aligned_copy(array: Array) -> Array:
    if array.nbytes < 4096 or array.dtype.hasobject:
        return np.array(array, order="C")
    # Fresh pages are zero already, and cost no memory until a row of the optimizer's state is touched.
    all_zero = not any(array.strides) and not any(array.flat[:1].tobytes())
    result = aligned_empty(array.shape, array.dtype, all_zero)
    if not all_zero:
        result[...] = array
    return result


def library_dtype(xp: Any, dtype: DType) -> Any:
    return dtype if xp is np else getattr(xp, dtype.name)


@singledispatch
def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


@singledispatch
def scatter_add(values: Array, ids: Array, size: int) -> Array:
    """`size` rows of zeros, with `values[i]` added to row `ids[i]`."""
    width = math.prod(values.shape[1:])
    result = np.zeros(size * width, values.dtype)
    # `add.at` has a fast path only for one axis.
    np.add.at(result, (ids.astype(np.int64)[:, None] * width + np.arange(width)).ravel(), values.ravel())
    return result.reshape(size, *values.shape[1:])


@singledispatch
def segment_reduce(values: Array, lengths: Array, kind: str) -> Array:
    """One row per run of `lengths[i]` rows; zeros for an empty run."""
    result = np.zeros((len(lengths), *values.shape[1:]), values.dtype)
    lengths = lengths.astype(np.int64)
    filled, starts = lengths > 0, np.cumsum(lengths) - lengths
    if len(values):
        result[filled] = UFUNCS[kind].reduceat(values, starts[filled], axis=0)
    return result


@singledispatch
def unique_in_order(x: Array) -> tuple[Array, Array]:
    """The distinct values in order of first appearance, and each element's position among them."""
    values, first, inverse = np.unique(x, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return values[order], np.argsort(order)[inverse]
